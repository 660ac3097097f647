"""A lane over Gloo, for ranks on several hosts that have no MPI. Every payload is eager."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Words
from pycoll.transport import channel, typemaps
from pycoll.transport.channel import Frame, Lane, Transfer
from pycoll.transport.typemaps import Memory

if TYPE_CHECKING:
    from pycoll.transport.group import Address
    from pycoll.transport.torch.wire import Wire

_COUNT, _NBYTES, _HEAD_AT = 2, 3, 4  # in words, after the wire's own
# A peer's thread takes in whatever comes. So among steps, a rank gets only so far ahead of its
# reader, who sends credit for what it has read.
_AHEAD_NBYTES, _LEAST_NBYTES = 8 << 20, 16 << 10
_WORD = np.dtype(np.int64)


def _payload_at(count: int) -> int:
    """In bytes. It may be folded where it lies, so it is aligned for any dtype."""
    return 8 * (_HEAD_AT + count + 1 & ~1)


class _Message(Frame):
    def read(self, into: Memory | None) -> Transfer | None:
        if into is not None:
            typemaps.unpack(into, 0, self.holder, self.offset, self.nbytes)
        return None

    def hold(self) -> Frame:
        return self

    def keep(self) -> Frame:
        return self


class _Paced(Transfer):
    def __init__(self, wire: Wire, inbox: int, peer: int, credit: int) -> None:
        self._wire, self._inbox, self._peer, self._credit = wire, inbox, peer, credit

    def test(self) -> bool:
        credit: int = self._wire.credits[self._inbox, self._peer]
        return credit >= self._credit or self._peer in self._wire.ended


class GlooLane(Lane):
    def __init__(
        self, wire: Wire, index: int, tally: Array, rank: int, addresses: Sequence[Address]
    ) -> None:
        Lane.__init__(self, tally)
        self._wire, self._index = wire, index
        # For each peer: its rank on the wire, and the number of its inboxes for this lane.
        self._ranks = [address.rank for address in addresses]
        self._theirs = [address.slot * (channel.CONTROL + 1) + index for address in addresses]
        self._own = self._theirs[rank]
        self._inboxes = [wire.inbox(self._own, peer) for peer in self._ranks]
        for peer in self._ranks:
            wire.credits[self._own, peer] = 0
        self._last = [0] * self.size  # the place on the wire of the last message to each
        self._written, self._read = [0] * self.size, [0] * self.size
        self._credited = [0] * self.size
        self._turn = 0
        # Each peer's last two messages. A step may still be reading the one before the next.
        self._held: list[deque[Array]] = [deque(maxlen=2) for _ in range(self.size)]

    def send(
        self, peer: int, head: Words, count: int, payload: Memory | None, attended: bool
    ) -> Transfer | None:
        at, nbytes = _payload_at(count), typemaps.nbytes(payload)
        message = nd.vector(_WORD, (at + nbytes + 7) // 8)
        words = nd.words(message, 0)
        words[_COUNT], words[_NBYTES] = count, nbytes
        for index in range(count):
            words[_HEAD_AT + index] = head[index]
        if payload is not None:
            typemaps.pack(payload, 0, message, at, nbytes)
        self._last[peer] = self._wire.send(self._ranks[peer], self._theirs[peer], message)
        self.sent[peer] += 1
        self.moved += 1
        if self._index != channel.STEPS:
            return None
        paced = _Paced(
            self._wire, self._own, self._ranks[peer], self._written[peer] - _AHEAD_NBYTES
        )
        self._written[peer] += max(nbytes, _LEAST_NBYTES)
        return None if paced.test() else paced

    def next(self, source: int) -> Frame | None:
        if source != channel.ANY:
            return self._next_from(source) if self._inboxes[source] else None
        for _ in range(self.size):
            self._turn = (self._turn + 1) % self.size  # so that no peer starves another
            if self._inboxes[self._turn]:
                return self._next_from(self._turn)
        return None

    def _next_from(self, peer: int) -> Frame:
        frame = _Message()
        frame.holder = self._inboxes[peer].popleft()
        words = nd.words(frame.holder, 0)
        frame.describe(peer, nd.words(frame.holder, _HEAD_AT), words[_COUNT], words[_NBYTES], False)
        frame.offset = _payload_at(frame.count)
        self.received[peer] += 1
        self.moved += 1
        if self._index == channel.STEPS:
            self._note_step(peer, frame)
        return frame

    def _note_step(self, peer: int, frame: Frame) -> None:
        self._held[peer].append(frame.holder)
        self._read[peer] += max(frame.nbytes, _LEAST_NBYTES)
        if self._read[peer] - self._credited[peer] > _AHEAD_NBYTES // 2:
            self._credited[peer] = self._read[peer]
            self._wire.send_credit(self._ranks[peer], self._theirs[peer], self._read[peer])

    def advance(self) -> None:
        pass

    def is_idle(self) -> bool:
        """Gloo drops what is under way when its process ends. A frozen peer would never confirm a
        control message, which says what went wrong.
        """
        is_idle = True
        if self._index != channel.CONTROL:
            for peer in range(self.size):
                is_idle &= self._wire.has_arrived(self._ranks[peer], self._last[peer])
        return is_idle

    def has_frame(self, peer: int) -> bool:
        return len(self._inboxes[peer]) > 0

    def gave_up(self, peer: int) -> bool:
        return False
