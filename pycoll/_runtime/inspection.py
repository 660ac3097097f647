"""An engine's parts, as fault handling sees them: the `View` of `_faults/view.py`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from pycoll._faults.calllog import CLOSES, NEEDS_EVERYONE, CallLog
from pycoll._faults.faults import Faults
from pycoll._faults.reports import Comm, Operation, Traffic, as_runs
from pycoll._faults.view import Member
from pycoll._runtime.call import Call
from pycoll._runtime.connection import Connection
from pycoll._runtime.lanes import Lanes
from pycoll._runtime.queue import Queue
from pycoll._runtime.worker import Worker
from pycoll._system import status
from pycoll.transport.channel import Lane
from pycoll.transport.core.executor import Executor

_MOST_PIDS = 8


class Inspection:
    def __init__(
        self,
        worker: Worker,
        connection: Connection,
        log: CallLog,
        queue: Queue,
        lanes: Lanes,
        executor: Executor,
    ) -> None:
        self._worker, self._connection, self._queue = worker, connection, queue
        self._lanes, self._executor = lanes, executor
        self.name, self.log = worker.name, log
        self.rank, self.size = connection.group.rank, connection.group.size
        self.members: Sequence[Member] = connection.members
        self.token = connection.token

    @property
    def link(self) -> Any:
        return self._worker.link if self._connection.topology.shared else None

    @property
    def timeout(self) -> float:
        return self._worker.timeout

    @property
    def has_failed(self) -> bool:
        return self._worker.has_failed

    @property
    def current(self) -> int:
        first = self._queue.first
        return self.log.count + 1 - self._queue.begun if first is None else first.number

    def is_closing(self) -> bool:
        return self._queue.is_closing()

    def has_calls(self) -> bool:
        return self._queue.first is not None

    def neighbours(self) -> dict[int, int]:
        return self._connection.neighbours

    def lost(self) -> Collection[int]:
        return self._connection.lost()

    def log_of(self, neighbour: int) -> CallLog:
        return CallLog(self.link.log_of(neighbour))

    def lane(self, index: int) -> Lane:
        return self._lanes.get(index)

    def counts_for(self, peer: int) -> tuple[int, ...]:
        return self._lanes.counts_for(peer)

    def has_all_from(self, peer: int, counts: tuple[int, ...]) -> bool:
        return self._lanes.has_all_from(peer, counts, first=1)

    def unheard(self) -> Collection[int]:
        needs, relay, first = self._executor.still_needs(), self._executor.relay, self._queue.first
        if first is not None and first.awaited_peers():
            needs = set(first.awaited_peers())
        return [peer for peer in needs if relay is None or not relay.has_message(peer)]

    def drop_calls(self, error: BaseException) -> None:
        self._worker.drop_calls(error)

    # For the report of a wait that has lasted.

    def is_in_use(self) -> bool:
        """As against failed, closed, or kept for another communicator.

        Reports name ranks as the process's first world does. So nor is one that has spawned ranks,
        or in which torch numbers this process otherwise than MPI.
        """
        if self._connection.ranks.get(status.rank()) != self.rank:
            return False
        if len(self._connection.ranks) < self.size:
            return False
        last = self.log.entry(self.log.count)
        is_closed = last is not None and last.traits & CLOSES and self._queue.first is None
        return bool(self.token) and not (is_closed or self.has_failed or self._worker.shut)

    def state(self, epoch: int) -> Comm:
        members, moves = self.members, self._executor.moves() + self._lanes.message_moves()
        traffic = {members[p].world_rank: Traffic(*n) for p, n in self._lanes.traffic().items()}
        return Comm(self.log.count, epoch, self.is_closing(), moves, traffic)

    def operation(self, text: str, kind: Any, number: int, peers: Collection[int]) -> Operation:
        members, host = self.members, self.members[self.rank].host
        first = dict.fromkeys([*peers, *range(self.size)][:_MOST_PIDS])
        return Operation(
            text,
            kind,
            self.token,
            self.name,
            self.timeout,
            number,
            [members[peer].world_rank for peer in peers],
            as_runs(member.world_rank for member in members),
            [[members[p].world_rank, members[p].pid] for p in first if members[p].host == host],
        )

    def describe(self, call: Call, is_unmatched: bool, faults: Faults) -> Operation:
        """Under injected timing a call may also be waiting for its time to come."""
        is_timed, first, peers = self._worker.is_timed(), self._queue.first, call.awaited_peers()
        kind, number = "other", 0
        if call.number and first is not None:
            logs, number = faults.whereabouts.logs, first.number
            peers = [
                peer for peer in self.unheard() if peer not in logs or logs[peer].count < number
            ]
            if first.traits() & NEEDS_EVERYONE:
                kind = "meeting"
            else:
                kind = "timed collective" if is_timed else "collective"
        elif call.is_receive() and (is_unmatched or (peers and not is_timed)):
            has_left, is_finished = faults.control.is_gone, faults.monitor.is_finished
            staying = [peer for peer in peers if not (has_left(peer) or is_finished(peer, call))]
            kind, peers = "receive", staying if peers else [self.rank]
        elif peers and not (call.is_receive() or is_timed):
            sends = [each for each in self._queue.others if not each.is_receive()]
            kind, number = "send", max(sum(each.awaited_peers() == peers for each in sends), 1)
        if faults.is_concluding or not self.is_in_use() or (kind == "send" and len(peers) > 1):
            kind = "other"
        return self.operation(call.text(), kind, number, sorted(peers))
