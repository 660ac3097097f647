"""Running marked tests from a plain pytest session, on a pool of ranks for each count."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator

import pytest

import pycoll
from pycoll._pytest import markers, reruns, torch_groups, verdict
from pycoll._pytest.pool import Pool
from pycoll._pytest.protocol import Began, Exited, Outcome, Reported, Run, Stray, Warned
from pycoll._pytest.runner import Runner


class LaunchingRunner(Runner):
    def __init__(self, session: pytest.Session, first: pytest.Item) -> None:
        super().__init__(session)
        self._pools: dict[int, Pool] = {}
        self._unlaunchable: dict[int, str] = {}
        self._items: dict[int, list[pytest.Item]] = {}
        # For each test, the next on as many ranks: fixtures that both use stay set up.
        self._next: dict[pytest.Item, pytest.Item] = {}
        for item in session.items:
            if ranks := markers.ranks_of(item):
                if peers := self._items.setdefault(ranks, []):
                    self._next[peers[-1]] = item
                peers.append(item)
        # The last test of each family on each count stands for those that only the ranks collect.
        last = {
            (self._catalog.identify(item).family, ranks): item
            for ranks, items in self._items.items()
            for item in items
        }
        self._last_of_family = set(last.values())
        self._latest = first
        self._known_warnings: set[Warned] = set()
        self._config.pluginmanager.register(self)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        """pytest replays those from before this was registered."""
        if when != "runtest":
            self._known_warnings.add(Warned.of(warning_message))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._latest = item
        return (yield)

    def close(self) -> None:
        """Ranks still hold fixtures if a test never came: after -x, or under pytest-xdist."""
        try:
            while self._pools:
                self._pools.popitem()[1].leave(outcome := Outcome(), after_failure=False)
                for report in verdict.parting_errors(self._latest, outcome):
                    self._latest.ihook.pytest_runtest_logreport(report=report)
        finally:
            for pool in self._pools.values():
                pool.kill()

    def _obstacle(self, item: pytest.Item, ranks: int) -> None:
        return None

    def _tear_down(self, item: pytest.Item, nextitem: pytest.Item | None) -> Outcome:
        state = self._session._setupstate
        return Outcome({0: verdict.errors_of(item, lambda: state.teardown_exact(nextitem))})

    def _runs(
        self, item: pytest.Item, ranks: int, seconds: float, timing: str | None, again: bool
    ) -> Iterator[Outcome]:
        identity = self._catalog.identify(item)
        following = item if again else self._next.get(item)
        keep = tuple(node.nodeid for node in following.listchain()[:-1]) if following else ()
        known = None
        if item in self._last_of_family:
            known = frozenset(self._catalog.members(identity.family))
        turn, turns, attempt = 0, 1, reruns.attempt_of(item)
        adopted = markers.is_adopted(item)
        while turn < turns:
            with torch_groups.reserved_port() as port:
                order = Run(identity, adopted, timing, keep, known, turn, attempt, port)
                outcome = self._on_pool(ranks, order, seconds)
            yield outcome
            turn += 1
            turns = max((began.turns for _, began in outcome.of_kind(Began)), default=0)

    def _on_pool(self, ranks: int, order: Run, seconds: float) -> Outcome:
        if ranks not in self._pools and ranks not in self._unlaunchable:
            self._launch(ranks)
        if ranks in self._unlaunchable:
            return Outcome(trouble=self._unlaunchable[ranks])
        pool = self._pools.pop(ranks)
        try:
            outcome = pool.run(order, seconds)
        except BaseException:
            pool.kill()
            raise
        if _is_clean(outcome, order.adopted):
            self._pools[ranks] = pool
        else:
            pool.leave(outcome, after_failure=True)
        return outcome

    def _launch(self, ranks: int) -> None:
        try:
            self._pools[ranks] = pool = Pool(self._config, ranks, self._items[ranks])
        except pycoll.Error as error:
            self._unlaunchable[ranks] = str(error)
            return
        news = [pair for pair in pool.start.of_kind(Warned) if pair[1] not in self._known_warnings]
        self._known_warnings.update(warning for _, warning in news)
        self._warn(news, "", "collect")


def _is_clean(outcome: Outcome, adopted: bool) -> bool:
    """Ranks that did not all end the same way may have left calls for the next test to find.

    After any failure our own tests get new ranks. A suite written for mpirun expects none.
    """
    if outcome.trouble or any(outcome.of_kind(kind) for kind in (Stray, Exited)):
        return False
    endings: dict[int, list[object]] = {rank: [] for rank in outcome.events}
    for rank, event in outcome.of_kind(Reported):
        if event.data["outcome"] == "failed":
            if not adopted or event.place is None:
                return False
            endings[rank].append(event.place)
        elif not event.is_subtest:
            endings[rank].append(event.data["outcome"])
    return len(set(map(tuple, endings.values()))) == 1
