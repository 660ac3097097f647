"""An engine's parts, as fault handling sees them: the `View` of `_faults/view.py`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pycoll._faults.calllog import CallLog
from pycoll._runtime.connection import Connection
from pycoll._runtime.lanes import Lanes
from pycoll._runtime.queue import Queue
from pycoll._runtime.worker import Worker
from pycoll.transport.channel import Lane
from pycoll.transport.core.executor import Executor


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
