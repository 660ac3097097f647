"""What one rank holds for a communicator: its lanes and open calls, and who may use them.

Here they are opened, dropped after a failure, started afresh and freed. `engine.py` runs the calls.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from typing import Any

from pycoll._faults import calllog
from pycoll._faults.calllog import CallLog
from pycoll._faults.faults import Faults
from pycoll._runtime import progress
from pycoll._runtime.matcher import Matcher
from pycoll._runtime.progress import Call, Worker
from pycoll._setup.connection import Connection
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll.errors import Error
from pycoll.transport import channel, relay
from pycoll.transport.channel import Lane
from pycoll.transport.core.executor import Executor
from pycoll.transport.relay import Relay

DATA_LANES = (channel.STEPS, channel.MESSAGES, channel.WINDOWS)


class Endpoint(Worker):
    """What is needed only for point to point, windows or trouble is made on first use."""

    def __init__(self, connection: Connection, name: str) -> None:
        Worker.__init__(self, connection.family.crowded_here)
        self.connection, self.name = connection, name
        self.settings, self.topology = connection.settings, connection.topology
        self.rank, self.size = connection.group.rank, connection.group.size
        self.no_rank, self.timeout = connection.group.no_rank, self.settings.timeout
        self.link: Any = connection.link if self.topology.shared else None
        self.one_memory = self.topology.one_memory
        self.log = CallLog(None if self.link is None else self.link.log_of(self.rank))
        self.executor = Executor(self._open_relay, connection.link, connection.stream_from)

        self._first: Call | None = None
        self._last: Call | None = None
        self._started = 0  # the number of the last that has come to the front
        self._others: deque[Call] = deque()  # not collectives. Some may be done
        self._kept = 0  # how many those are
        self._lanes: dict[int, Lane] = {}
        self._matcher: Matcher | None = None
        self._faults: Faults | None = None
        self.server: Any = None  # of windows
        self.profiler: Any = None
        self.serving = False  # it has windows that peers cannot reach directly
        self.shut: str | None = None  # why no call may be made any more
        self._failed = self._suspicious = self._troubled = False
        self.begun = False  # a collective has a number, and is not in the queue

    # Entering and leaving.

    def admit(self) -> None:
        if self.shut is not None:
            raise Error(f'communicator "{self.name}" {self.shut}')
        thread = system.thread()
        if thread != self.thread:
            progress.heed_eviction()
            if self.driver is None:
                self.connection.group.admit_thread()
            else:
                self.driver.recall()
        if self.busy:
            raise Error(
                f'communicator "{self.name}" is already in a call, in another thread or around '
                "this callback or signal handler; give each its own with comm.dup()"
            )
        self.thread = thread

    def recall(self) -> None:
        """Before touching it outside a call: take it from the progress thread, until `leave`."""
        if self.driver is not None:
            self.driver.recall()

    def leave(self) -> None:
        if self.driver is not None:
            self.driver.leave(self.needs_thread())
        else:
            self.busy = False
            if not self.listed and self.shut is None and self.has_work():
                progress.enlist(self)
        if self.entered is not None:
            timeline, self.entered = self.entered, None
            timeline.leave()

    def has_work(self) -> bool:
        return self._first is not None or self.serving or self._kept > 0

    def needs_thread(self) -> bool:
        return self.has_work() and self.shut is None and not self._failed

    # Lanes, and their users.

    def lane(self, index: int) -> Lane:
        if index not in self._lanes:
            self._lanes[index] = self.connection.open_lane(index)
        return self._lanes[index]

    def matcher(self) -> Matcher:
        if self._matcher is None:
            self._matcher = Matcher(self.lane(channel.MESSAGES), self.clock)
        return self._matcher

    def _open_relay(self) -> Relay:
        opened = self.executor.relay
        if opened is None:
            opened = Relay(self.lane(channel.STEPS))
        opened.number = self.executor.number
        opened.label_words = self.log.label(opened.number, opened.head, relay.LABEL_AT)
        return opened

    def are_lanes_idle(self) -> bool:
        for lane in self._lanes.values():  # noqa: SIM110 (a generator would slow each close)
            if not lane.is_idle():
                return False
        return True

    def lane_moves(self) -> int:
        """A count that grows while anything moves on a lane."""
        return sum([lane.moves() for lane in self._lanes.values()])

    def data_moves(self) -> int:
        """The same for calls alone, since ranks that are stuck send control messages too."""
        lanes = self._lanes
        return self.executor.moves() + sum([lanes[i].moves() for i in DATA_LANES if i in lanes])

    def unreceived(self) -> list[tuple[int, int]]:
        """The source and tag of each message that has come, and that no receive has matched."""
        if self._matcher is None and self.one_memory:
            if not self.link.is_written_to(channel.MESSAGES):
                return []
        return self.matcher().unmatched()

    def take_in_everything(self) -> None:
        """When no more is to be sent: read every frame whole, so that the lanes can drain."""
        matcher = self.matcher()
        matcher.answers = False
        matcher.take_in()
        matcher.relieve(channel.ANY, False)
        self.executor.label_relay()
        assert self.executor.relay is not None
        self.executor.relay.discard()
        if self.server is not None:
            self.server.drain()

    # Trouble. With its attributes, this is a `View`.

    @property
    def faults(self) -> Faults:
        if self._faults is None:
            self._faults = Faults(self)
        return self._faults

    @property
    def has_failed(self) -> bool:
        return self._failed

    def _heed_faults(self) -> None:
        self._suspicious = self.faults.monitor.suspects
        self._troubled = self.faults.control.troubled

    def abandon(self, error: BaseException) -> None:
        self.recall()
        if not self._failed and self.shut is None and error is not progress.EVICTION:
            self.faults.abandon(error)

    def note_reported(self, error: BaseException) -> None:
        if self._faults is not None:
            self._faults.reported(error)

    def text_of(self, number: int) -> str | None:
        entry = self.log.entry(number)
        return entry.text if entry else None

    @property
    def current(self) -> int:
        return self.log.last() + 1 - self.begun if self._first is None else self._first.number

    @property
    def running(self) -> Call | None:
        return self._first

    def is_closing(self) -> bool:
        return self._last is not None and bool(self._last.traits() & calllog.CLOSES)

    def has_calls(self) -> bool:
        return self._first is not None

    def neighbours(self) -> dict[int, int]:
        return self.connection.neighbours

    def lost(self) -> Collection[int]:
        return self.connection.lost()

    def log_of(self, neighbour: int) -> CallLog:
        assert self.link is not None
        return CallLog(self.link.log_of(neighbour))

    def counts_for(self, peer: int) -> tuple[int, ...]:
        lanes = self._lanes
        return tuple([lanes[index].sent_to(peer) if index in lanes else 0 for index in DATA_LANES])

    def has_all_from(self, peer: int, counts: tuple[int, ...]) -> bool:
        pairs = zip(DATA_LANES[1:], counts[1:], strict=True)
        return all(self.lane(index).received_from(peer) >= count for index, count in pairs)

    def unheard(self) -> Collection[int]:
        needs, opened = self.executor.still_needs(), self.executor.relay
        if self._first is not None and self._first.awaited_peers():
            needs = set(self._first.awaited_peers())
        return [peer for peer in needs if opened is None or not opened.has_message(peer)]

    def drop_calls(self, error: BaseException) -> None:
        self._failed = True
        if self.link is not None:
            self.link.abandon()
        for lane in self._lanes.values():
            lane.abandon()
        if self._matcher is not None:
            self._matcher.forget_receives()
        self.executor.stop()
        calls = list(self._others)
        while (call := self._first) is not None:
            calls.append(call)
            self._first, call.next = call.next, None
        self._last, self._started, self.begun, self._kept, self.wake_at = None, 0, False, 0, 0.0
        self._others.clear()
        for call in calls:
            if not call.done:
                self.end_call(call, error)

    def end_call(self, call: Call, error: BaseException | None) -> None:
        call.error, call.worker, call.done = error, self, True
        call.release()
        if call.hooks is not None:
            call.call_hooks()

    # Beginning again, and ending.

    def restart(self, first_void_call: int, count: int) -> None:
        """Begin afresh, once all ranks have drained their lanes."""
        if self.link is not None:
            self.link.reset()
        for index in DATA_LANES:
            self.lane(index).restart()
        self.matcher().restart(first_void_call)
        self.matcher().answers = True
        if self.server is not None:
            self.server.restart()
        self.log.restart(count)

    def recover(self) -> None:
        self.faults.recover()
        self._failed = False
        self._heed_faults()

    def dismantle(self) -> None:
        """Memory goes back now, not at some later garbage collection."""
        progress.forget(self)
        self._close_calls()
        for lane in self._lanes.values():
            lane.close()
        self._lanes.clear()
        self.executor.close()
        if self._faults is not None:
            self._faults.close()
        self._matcher = self.server = self.profiler = self.link = None
        self.log, self.serving = CallLog(nd.zero_words(calllog.HEAD_NBYTES // 8)), False
        self.connection.close()

    def let_go(self) -> None:
        """At exit. A traceback or a function holds the program's variables, its open files too."""
        self.profiler = self.executor.callback = None
        if self.has_work() and not self.busy:
            self.drop_calls(Error(f'communicator "{self.name}" was closed during a call'))
        if self._faults is not None and self._faults.failure is not None:
            self._faults.cause = self._faults.failure.error(self.rank)

    def _close_calls(self) -> None:
        for call in list(self._others):
            if not self.drive(call):
                closed = Error(f'communicator "{self.name}" was closed during {call.text()}')
                self.end_call(call, closed)
        self._others.clear()
        self._kept = 0
