"""Finding out whether a rank that is stuck is in a deadlock.

It reads the reports of the ranks that it waits for, then of those that they wait for, and so on:
from their status files on this host, and by asking on other hosts. Reports are made at different
moments. So those that show a deadlock are read twice more, and each must have been renewed,
unchanged, between the last two readings. Then all have held at once.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from pycoll._faults import deadlocks, reports
from pycoll._faults.control import Failure
from pycoll._faults.reports import Operation, Report, State
from pycoll._runtime.worker import Worker
from pycoll._system import status

T = TypeVar("T")
Steps = Generator[None, None, T]

# Past so many reports a rank reads on only if it comes first among the stuck ones that it has met.
# So a wait for a straggler costs most ranks the same in any job.
_FEW = 8
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _SECONDS_PER_REPORT = 0.2, 1.5, 0.001
_ANSWER_SECONDS = 0.3  # for the next answer from another host
_RENEWAL_SECONDS, _RENEWALS = 0.25, 6


class Detection:
    """`use` runs an action on a worker, if that is to be had. `conclude` is given a deadlock."""

    def __init__(
        self,
        workers: Collection[Worker],
        use: Callable[[Worker, Callable[[Any], object]], bool],
        conclude: Callable[[Failure], None],
    ) -> None:
        self._workers, self._use, self._conclude = workers, use, conclude
        self.report: Report | None = None  # this rank's
        self._steps: Iterator[None] | None = None
        self._pids: dict[int, int] = {}  # of ranks of this host, as reports have given them

    def advance(self) -> None:
        state = self.report and self.report.state
        if state and state.is_stuck and not state.has_ended and _timeout(state, True) >= 0:
            self._steps = self._steps or self._rounds()
            next(self._steps)
        else:
            self._steps = None

    def _rounds(self) -> Steps[None]:
        pause = _PAUSE_SECONDS
        while True:
            states, stuck = yield from self._explore()
            if self._is_to_raise(states, stuck) and (yield from self._confirm(states, stuck)):
                # Ranks that blocked a moment later belong in the message too.
                later, more = yield from self._explore()
                if more > stuck and self._is_to_raise(later, more):
                    if (yield from self._confirm(later, more)):
                        states, stuck = later, more
                self._conclude(_failure(self._own().rank, states, stuck))
            yield from _pause(max(pause, _SECONDS_PER_REPORT * len(states)))
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    def _own(self) -> Report:
        assert self.report is not None
        return self.report

    def _is_to_raise(self, states: dict[int, State], stuck: set[int]) -> bool:
        """Those whose timeouts would come first raise now. That may set the others free."""
        if (rank := self._own().rank) not in stuck:
            return False
        return _timeout(states[rank], True) == min(_timeout(states[each]) for each in stuck)

    def _explore(self) -> Steps[tuple[dict[int, State], set[int]]]:
        """The states that it has read, and the ranks that are deadlocked by those."""
        own = self._own()
        found, tried = {own.rank: own}, {own.rank}
        wanted = list(_needed(own))
        while len(tried) <= _FEW and (rank := next((r for r in wanted if r not in tried), -1)) >= 0:
            tried.add(rank)
            for report in (yield from self._read([rank])).values():
                found[rank], wanted = report, [*_needed(report), *wanted]
        if own.rank not in (verdict := _judge(found))[1] and (
            tried.issuperset(wanted) or min(map(_order, found.values())) < _order(own)
        ):
            return verdict
        news = dict(found)
        while ranks := _members(news.values()) - tried:
            tried |= ranks
            found |= (news := (yield from self._read(ranks)))
        return _judge(found)

    def _confirm(self, states: dict[int, State], stuck: set[int]) -> Steps[bool]:
        def is_unchanged(found: dict[int, Report], ranks: Collection[int]) -> bool:
            return all(rank in found and found[rank].state == states[rank] for rank in ranks)

        before, left = (yield from self._read(stuck)), set(stuck)
        for _ in range(_RENEWALS if is_unchanged(before, stuck) else 0):
            yield from _pause(_RENEWAL_SECONDS)
            if not is_unchanged(after := (yield from self._read(left)), left):
                break
            if not (left := {r for r in left if after[r].checked_at == before[r].checked_at}):
                return True
        return False

    def _read(self, ranks: Collection[int]) -> Steps[dict[int, Report]]:
        """The reports of those that are stuck."""
        own, asked = self._own(), dict[int, tuple[Any, int]]()
        found = {own.rank: own} if own.rank in ranks else {}
        self._note_pids(own)
        for rank in set(ranks) - {own.rank}:
            worker, peer = self._way_to(rank)
            if worker is not None and not _is_near(worker, peer):
                if self._use(worker, partial(_ask, peer)):
                    asked[rank] = worker.faults.control, peer
            elif pid := worker.connection.members[peer].pid if worker else self._pids.get(rank):
                if (file := status.read(pid)) and file.waits:
                    found[rank] = reports.parse(file.waits)
                    self._note_pids(found[rank])
        deadline = time.monotonic() + _ANSWER_SECONDS
        while asked and time.monotonic() < deadline:
            yield None
            for rank, (control, peer) in list(asked.items()):
                if peer not in control.asked:
                    del asked[rank]
                    deadline = time.monotonic() + _ANSWER_SECONDS
                    if waits := control.answers.pop(peer, (b"", b""))[1]:
                        found[rank] = reports.parse(waits)
        return {r: each for r, each in found.items() if each.rank == r and each.state.is_stuck}

    def _note_pids(self, report: Report) -> None:
        for operation in _operations(report.state):
            self._pids.update((rank, pid) for rank, pid in operation.pids)

    def _way_to(self, rank: int) -> tuple[Any, int]:
        """A communicator that has it, and its rank there."""
        workers: list[Any] = list(self._workers)
        for worker in sorted(workers, key=lambda worker: not worker.is_mine()):
            if rank in worker.connection.ranks and worker.inspection().is_in_use():
                return worker, worker.connection.ranks[rank]
        return None, 0


def _judge(found: dict[int, Report]) -> tuple[dict[int, State], set[int]]:
    states = {rank: report.state for rank, report in found.items()}
    return states, deadlocks.find(states)


def _is_near(worker: Any, peer: int) -> bool:
    members = worker.connection.members
    return bool(members[peer].host == members[worker.rank].host)


def _ask(peer: int, worker: Any) -> None:
    worker.faults.whereabouts.ask(peer, [peer])


def _pause(seconds: float) -> Steps[None]:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield None


def _operations(state: State) -> Iterator[Operation]:
    return (operation for wait in state.waits for operation in wait.operations)


def _timeout(state: State, raises: bool = False) -> float:
    """The shortest. If it must be of a wait that `raises` and there is none, it is negative."""
    waits = [wait for wait in state.waits if wait.may_raise or not raises]
    timeouts = [operation.timeout for wait in waits for operation in wait.operations]
    return min(timeouts, default=-1.0 if raises else math.inf)


def _order(report: Report) -> tuple[bool, float, int]:
    """Shuffled, so that in a chain of waits few ranks come before all those ahead of them."""
    timeout = _timeout(report.state, True)
    return report.state.has_ended or timeout < 0, timeout, report.rank * 0x9E3779B1 % (1 << 32)


def _needed(report: Report) -> Iterator[int]:
    for operation in _operations(report.state):
        yield from operation.peers
        if operation.is_collective:
            yield from sorted(operation.members, key=lambda rank: rank < report.rank)


def _members(found: Iterable[Report]) -> set[int]:
    comms = {each.comm: each for report in found for each in _operations(report.state)}
    return {rank for operation in comms.values() for rank in operation.members}


def _failure(own: int, states: dict[int, State], stuck: set[int]) -> Failure:
    edges = {rank: deadlocks.edges_of(rank, states, stuck) for rank in stuck}
    text = deadlocks.describe(edges, {rank: deadlocks.place_of(states[rank]) for rank in stuck})
    timeout, comms = _timeout(states[own], True), dict[tuple[int, int], set[int]]()
    for rank in stuck:
        for wait in states[rank].waits:
            for each in wait.operations if wait.may_raise else ():
                if each.timeout == timeout and (comm := (states[rank].comms or {}).get(each.comm)):
                    ranks = comms.setdefault((each.comm, comm.epoch), set())
                    ranks.update(deadlocks.awaited(rank, each, states, stuck))
    named = tuple((*comm, tuple(ranks)) for comm, ranks in comms.items())
    return Failure("deadlock", text, 1, comms=named)
