"""A marked test from start to finish, wherever its ranks are: its runs, and what is logged."""

from __future__ import annotations

import abc
import warnings
from collections.abc import Iterable, Iterator

import pytest
from _pytest.junitxml import xml_key

from pycoll._pytest import markers, reruns, verdict
from pycoll._pytest.catalog import catalog_key
from pycoll._pytest.protocol import Began, Exited, Outcome, Stray, SuiteProperty, Warned


class Runner(abc.ABC):
    def __init__(self, session: pytest.Session) -> None:
        self._session, self._config = session, session.config
        self._catalog = self._config.stash[catalog_key]
        self._suite_properties: set[tuple[int, SuiteProperty]] = set()

    @abc.abstractmethod
    def _obstacle(self, item: pytest.Item, ranks: int) -> str | None:
        """Why the test must be skipped."""

    @abc.abstractmethod
    def _runs(
        self, item: pytest.Item, ranks: int, seconds: float, timing: str | None, again: bool
    ) -> Iterator[Outcome]:
        """Run what the test stands for. With `again`, its fixtures will be needed once more."""

    @abc.abstractmethod
    def _tear_down(self, item: pytest.Item, nextitem: pytest.Item | None) -> Outcome:
        """Tear down the fixtures of this process that `nextitem` must not see."""

    @abc.abstractmethod
    def close(self) -> None:
        """After the last test."""

    def run(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if reruns.run(item, nextitem, lambda: self._attempt(item, nextitem)):
            return
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._attempt(item, nextitem):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _attempt(self, item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        reports = self._decide(item)
        teardown = reports[-1]
        for error in verdict.parting_errors(item, self._tear_down(item, nextitem)):
            if teardown.failed:
                verdict.annotate(teardown, "and then", error.longreprtext)
            else:
                teardown.outcome, teardown.longrepr = error.outcome, error.longrepr
        return reports

    def _decide(self, item: pytest.Item) -> list[pytest.TestReport]:
        """The reports of the first run that fails, else those of the last."""
        try:
            ranks = markers.checked_ranks_of(item)
            seconds, attempts = markers.seconds_of(item), markers.attempts_of(item)
        except markers.MarkerError as error:
            return verdict.not_run(item, "failed", str(error))
        assert ranks
        if why := self._obstacle(item, ranks):
            return verdict.not_run(item, "skipped", why)
        warned: dict[tuple[int, Warned], None] = {}
        for attempt in attempts:
            again = attempt is not attempts[-1]
            for outcome in self._runs(item, ranks, seconds, attempt.timing, again):
                for rank, stop in outcome.of_kind(Exited):
                    pytest.exit(f"{stop.reason} (on rank {rank})", stop.status)
                self._add_suite_properties(outcome)
                warned |= dict.fromkeys([*outcome.of_kind(Warned), *_doubts(item, outcome)])
                reports = verdict.merge(item, outcome)
                if failed := [report for report in reports if report.failed]:
                    for report in failed:
                        self._say_which_run(report, item, outcome, attempt.seed)
                    break
            if failed or all(report.when != "call" or report.skipped for report in reports):
                break
        self._warn(warned, item.nodeid, "runtest")
        return reports

    def _say_which_run(
        self, report: pytest.TestReport, item: pytest.Item, outcome: Outcome, seed: int | None
    ) -> None:
        known = self._catalog.members(self._catalog.identify(item).family)
        for _, began in outcome.of_kind(Began)[:1]:
            if began.name not in known:
                verdict.annotate(report, f"this was {began.name}, which only the ranks collect")
        if seed is not None:
            verdict.annotate(report, f"shaken with seed {seed}; repeat it with --shake-seed {seed}")

    def _add_suite_properties(self, outcome: Outcome) -> None:
        junit = self._config.stash.get(xml_key, None)
        for rank, event in outcome.of_kind(SuiteProperty):
            if junit and (rank, event) not in self._suite_properties:  # each job records it anew
                self._suite_properties.add((rank, event))
                junit.add_global_property(verdict.labelled(event.name, rank), event.value)

    def _warn(self, warned: Iterable[tuple[int, Warned]], nodeid: str, when: str) -> None:
        ranks: dict[Warned, set[int]] = {}
        for rank, warning in warned:
            ranks.setdefault(warning, set()).add(rank)
        for (text, category, filename, lineno), where in ranks.items():
            text = f"{text} (on {verdict.name_ranks(where)})"
            message = warnings.WarningMessage(category(text), category, filename, lineno)
            self._config.hook.pytest_warning_recorded.call_historic(
                kwargs={
                    "warning_message": message,
                    "nodeid": nodeid,
                    "when": when,
                    "location": None,
                }
            )


def _doubts(item: pytest.Item, outcome: Outcome) -> list[tuple[int, Warned]]:
    """Our own warnings. In a suite written for mpirun, a stray message warns and does not fail."""
    if markers.is_adopted(item):
        texts = [(rank, event.text) for rank, event in outcome.of_kind(Stray)]
    else:
        began = outcome.of_kind(Began)
        texts = [
            (rank, "the parameters differ from rank 0's; are they random?")
            for rank, event in began
            if event.fingerprint != began[0][1].fingerprint
        ]
    line = (item.location[1] or 0) + 1
    return [(rank, Warned(text, UserWarning, str(item.path), line)) for rank, text in texts]
