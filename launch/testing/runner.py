"""Runs marked tests: on launched workers, or on this job's own ranks if pytest was launched."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
from collections.abc import Iterator

import pytest
from _pytest.junitxml import xml_key

import pycoll
from pycoll.transport.mpi.library import MPI
from pycoll.launch.testing import verdict
from pycoll.launch.testing.plugin import mpi_comm_key, ranks_of
from pycoll.launch.testing.pool import Outcome, Pool
from pycoll.transport import platform


class Runner:
    def __init__(self, session: pytest.Session) -> None:
        self._session, config = session, session.config
        self._pools: dict[int, Pool] = {}
        self._unlaunchable: dict[int, str] = {}
        self._world: pycoll.Communicator | None = None
        # For each test, the next on as many ranks: fixtures that both use stay set up.
        self._next: dict[pytest.Item, str] = {}
        last: dict[int, pytest.Item] = {}
        for item in session.items:
            if ranks := ranks_of(item):
                if ranks in last:
                    self._next[last[ranks]] = item.nodeid
                last[ranks] = item
        config.add_cleanup(self._close)
        if config.getoption("--with-mpi", False) or (platform.launched_size() or 1) > 1:
            self._world = pycoll.Communicator()
            if self._world.rank and (junit := config.stash.get(xml_key, None)):
                junit.logfile = os.devnull  # there is one file, and rank 0 writes it

    def _close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, ranks: int) -> None:
        config = item.config
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        seeds = [None, *range(1, config.getoption("--shake") + 1)]
        if (chosen := config.getoption("--shake-seed")) is not None:
            seeds = [chosen]
        for seed in seeds:
            reports = self._attempt(item, ranks, seed, again=seed != seeds[-1])
            if not all(report.passed for report in reports):
                break
        for report in reports:
            if report.failed and seed is not None:
                verdict.annotate(
                    report, f"shaken with seed {seed}; repeat it with --shake-seed {seed}"
                )
            item.ihook.pytest_runtest_logreport(report=report)
        # This process ran none of it, but may hold fixtures that the next test must not see.
        call = pytest.CallInfo.from_call(
            lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
        )
        if call.excinfo:
            item.ihook.pytest_runtest_logreport(
                report=pytest.TestReport.from_item_and_call(item, call)
            )
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _attempt(
        self, item: pytest.Item, ranks: int, seed: int | None, again: bool
    ) -> list[pytest.TestReport]:
        if self._world is None:
            return verdict.merge(item, *self._on_workers(item, ranks, seed, again))
        if ranks > self._world.size:
            why = f"Skipped: needs {ranks} ranks, but the job has {self._world.size}"
            skip = (str(item.path), (item.location[1] or 0) + 1, why)
            return [
                verdict.make_report(item, "setup", "skipped", skip),
                verdict.make_report(item, "teardown"),
            ]
        return verdict.merge(item, self._on_own_ranks(self._world, item, ranks, seed), {})

    def _on_workers(self, item: pytest.Item, ranks: int, seed: int | None, again: bool) -> Outcome:
        if ranks not in self._pools and ranks not in self._unlaunchable:
            files = dict.fromkeys(i.path for i in self._session.items if ranks_of(i) == ranks)
            try:
                self._pools[ranks] = Pool(item.config, ranks, files)
            except pycoll.Error as error:
                self._unlaunchable[ranks] = str(error)
        if ranks in self._unlaunchable:
            return Outcome({}, {}, self._unlaunchable[ranks])
        pool = self._pools.pop(ranks)
        try:
            keep_id = item.nodeid if again else self._next.get(item)
            outcome = pool.run(item.nodeid, keep_id, seed, _timeout(item))
        except BaseException:
            pool.kill()
            raise
        # Ranks that did not all end the same way may have left messages for the next test to find.
        endings = {tuple(r["outcome"] for r in reports) for reports in outcome.reports.values()}
        if outcome.trouble or len(endings) > 1 or "failed" in endings.pop():
            pool.kill()
        else:
            self._pools[ranks] = pool
        if item.config.getoption("capture") == "no":
            for rank, text in outcome.output.items():
                sys.stdout.writelines(f"[rank {rank}] {line}\n" for line in text.splitlines())
            return outcome._replace(output={})
        return outcome

    def _on_own_ranks(
        self, world: pycoll.Communicator, item: pytest.Item, ranks: int, seed: int | None
    ) -> dict[int, verdict.Reports]:
        world.barrier()
        group = MPI.COMM_WORLD.Split(0 if world.rank < ranks else MPI.UNDEFINED, world.rank)
        reports = None
        if group != MPI.COMM_NULL:
            item.stash[mpi_comm_key] = group
            with _time_limit(item):
                reports = verdict.run_here(item, item.parent, seed)
            group.Free()
        return dict(enumerate(world.allgather_object(reports)[:ranks]))


def _timeout(item: pytest.Item) -> float:
    marker, config = item.get_closest_marker("ranks"), item.config
    assert marker
    given = marker.kwargs.get("timeout") or config.getoption("--ranks-timeout")
    return float(given or config.getini("ranks_timeout"))


@contextlib.contextmanager
def _time_limit(item: pytest.Item) -> Iterator[None]:
    """Under the user's own launcher a hung rank cannot be replaced, so its test is interrupted."""
    seconds = _timeout(item)

    def interrupt(*_: object) -> None:
        pytest.fail(f"timed out after {seconds:g} s")

    handler = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    # Inside an MPI call Python takes no signals. Then all that is left is to end the job.
    terminal = os.dup(2)
    faulthandler.dump_traceback_later(seconds + 10, exit=True, file=terminal)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        os.close(terminal)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
