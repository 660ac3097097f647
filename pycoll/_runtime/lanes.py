"""A communicator's lanes, and what reads each: the relay, the matcher and the windows' server.

Each is opened on first use. Here they are also counted, drained and begun afresh.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from pycoll._faults.calllog import CallLog
from pycoll._runtime.call import Call
from pycoll._runtime.connection import Connection
from pycoll._runtime.matcher import Matcher
from pycoll._runtime.observer import Observer
from pycoll._util.ndarrays import Words
from pycoll.transport import channel
from pycoll.transport.channel import Lane
from pycoll.transport.core.executor import Executor
from pycoll.transport.relay import Labeller, Relay
from pycoll.transport.signals import T, Work

DATA_LANES = (channel.STEPS, channel.MESSAGES, channel.WINDOWS)


class Server(Protocol):
    """Of windows."""

    lane: Lane

    def serve(self) -> None: ...

    def must_flush(self) -> bool: ...

    def after_flush(self, work: Work[T]) -> Work[T]: ...

    def drain(self) -> None: ...

    def is_idle(self) -> bool: ...

    def restart(self) -> None: ...


class _FromLog(Labeller):
    def __init__(self, log: CallLog) -> None:
        self._log = log

    def label(self, number: int, into: Words, first: int, is_whole: bool) -> int:
        return self._log.label(number, into, first, is_whole)


class Lanes:
    """`matched` is where the matcher puts the open receives whose messages have come."""

    def __init__(self, connection: Connection, log: CallLog, matched: deque[Call]) -> None:
        self._connection, self._log, self._matched = connection, log, matched
        self._link: Any = connection.link if connection.topology.one_memory else None
        self._open: dict[int, Lane] = {}
        self.executor = Executor(self._open_relay, connection.link, connection.stream_from)
        self.timer: Observer | None = None  # the observer, if messages carry stamps
        self.messages: Matcher | None = None
        self.server: Server | None = None
        self.serving = False  # it has windows that peers cannot reach directly

    def get(self, index: int) -> Lane:
        if index not in self._open:
            self._open[index] = self._connection.open_lane(index)
        return self._open[index]

    def matcher(self) -> Matcher:
        if self.messages is None:
            self.messages = Matcher(self.get(channel.MESSAGES), self.timer, self._matched)
        return self.messages

    def may_have_messages(self) -> bool:
        """Asking opens no lane."""
        if self.messages is not None or self._link is None:
            return True
        return bool(self._link.is_written_to(channel.MESSAGES))

    def _open_relay(self) -> Relay:
        return Relay(self.get(channel.STEPS), _FromLog(self._log))

    # Progress.

    def advance(self) -> None:
        if self.messages is not None:
            self.messages.advance()
        if self.serving and self.server is not None:
            self.server.serve()

    def has_work(self) -> bool:
        """Whether a peer may be waiting for this rank to do something that no call will."""
        return self.serving or (self.messages is not None and self.messages.lane.has_work())

    def message_moves(self) -> int:
        """A count that grows while anything moves for point to point or windows."""
        moves = 0 if self.messages is None else self.messages.lane.moves()
        if self.serving and self.server is not None:
            moves += self.server.lane.moves()
        return moves

    def moves(self) -> int:
        """The same for all lanes."""
        return sum([lane.moves() for lane in self._open.values()])

    def traffic(self) -> dict[int, list[int]]:
        """By peer, what `reports.Traffic` has."""
        found: dict[int, list[int]] = {}
        for index in DATA_LANES:
            lane, at = self._open.get(index), 0 if index == channel.STEPS else 2
            for peer in range(self._connection.group.size) if lane is not None else ():
                assert lane is not None
                if lane.sent_to(peer) or lane.received_from(peer):
                    counts = found.setdefault(peer, [0] * 5)
                    counts[at] += lane.sent_to(peer)
                    counts[at + 1] += lane.received_from(peer)
        for peer, count in self.messages.blocked_senders().items() if self.messages else ():
            found[peer][4] = count
        return found

    def are_idle(self) -> bool:
        for lane in self._open.values():  # noqa: SIM110 (a generator would slow each close)
            if not lane.is_idle():
                return False
        return True

    # Draining.

    def counts_for(self, peer: int) -> tuple[int, ...]:
        """The frames sent to a peer, on each lane but the one for control."""
        lanes = self._open
        return tuple([lanes[index].sent_to(peer) if index in lanes else 0 for index in DATA_LANES])

    def has_all_from(self, peer: int, counts: tuple[int, ...], first: int = 0) -> bool:
        """Whether as many have come as the peer counted, on the lanes from `first` on."""
        pairs = zip(DATA_LANES[first:], counts[first:], strict=True)
        return all(self.get(index).received_from(peer) >= count for index, count in pairs)

    def fetch_messages(self) -> None:
        """All that have come, however long, so that their senders are free."""
        if self.may_have_messages():
            self.matcher().take_in()
            self.matcher().relieve(channel.ANY, False)

    def drain(self, expected: dict[int, tuple[int, ...]]) -> bool:
        """When no more is to be sent: read every frame whole, and say whether all have come."""
        self.matcher().answers = False
        self.fetch_messages()
        self.executor.use_relay()
        assert self.executor.relay is not None
        self.executor.relay.discard()
        done = True
        if self.server is not None:
            self.server.drain()
            done = self.server.is_idle()
        for index in DATA_LANES:
            done &= self.get(index).is_idle()
        return done and all(self.has_all_from(*pair) for pair in expected.items())

    def unreceived(self) -> list[tuple[int, int]]:
        """The source and tag of each message that has come, and that no receive has matched."""
        return self.matcher().unmatched() if self.may_have_messages() else []

    def abandon(self) -> None:
        for lane in self._open.values():
            lane.abandon()
        if self.messages is not None:
            self.messages.forget_receives()
        self.executor.stop()

    def restart(self, is_void: Callable[[int, int], bool]) -> None:
        """Begin afresh, once all ranks have drained. `is_void` is as for `Matcher.restart`."""
        for index in DATA_LANES:
            self.get(index).restart()
        self.matcher().restart(is_void)
        if self.server is not None:
            self.server.restart()

    def close(self) -> None:
        for lane in self._open.values():
            lane.close()
        self._open.clear()
        self.executor.close()
        self.messages = self.server = self.timer = self._link = None
        self.serving = False
