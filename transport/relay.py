"""A plan's writes and reads as frames on a lane, for the peers that cells do not reach.

Between hosts this is what turns the UB operations into mpi4py's point-to-point calls.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Bytes
from pycoll.transport import channel
from pycoll.transport.channel import Frame, Lane, Transfer
from pycoll.transport.signals import ForeignMessageError, UnreadablePeerError

# A head is the message's signature, its stamp for injected timing, and then the call's label, from
# which a peer that expected another call learns what this one is.
LABEL_AT = 2
_LABEL_WORDS = 48
_KEEP_NBYTES = 8 << 20
_BYTE = np.dtype(np.uint8)


class Relay:
    """Reads are taken one at a time: call `read` with the same arguments until it delivers."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self._head_memory = nd.zero_words(LABEL_AT + _LABEL_WORDS)
        self.head = nd.words(self._head_memory, 0)
        self.label_words = self.number = 0  # of the current call
        self.stamp = 0.0  # of the last message read
        self._frame: Frame | None = None  # looked at, and not yet read
        self._arriving: Transfer | None = None
        self._lent = False
        self._sends: deque[Transfer] = deque()
        self._started = 0
        self._slice_ends: deque[int] = deque()  # how many sends had started as each slice ended
        self._slice_ended = False
        self._slot = self._staged = 0
        self._spares: dict[object, Bytes] = {}
        self._oversized = False

    def spare(self, key: object, nbytes: int) -> Bytes:
        """A temporary that is reused from call to call, unless it is very large."""
        buffer = self._spares.get(key)
        if buffer is None or nd.nbytes(buffer) < nbytes:
            buffer = self._spares[key] = nd.vector(_BYTE, nbytes + 1)
            self._oversized |= nbytes > _KEEP_NBYTES
        return nd.span(buffer, 0, nbytes)

    def outgoing(self, nbytes: int) -> Bytes:
        """A temporary that stays put until this slice's sends are done."""
        if nbytes <= channel.COPIED_NBYTES:
            return self.spare("short", nbytes)
        self._staged += 1
        return self.spare((self._slot, self._staged), nbytes)

    def write(self, peer: int, signature: int, data: Array, stamp: float) -> None:
        self.head[0], self.head[1] = signature, nd.bits_of(stamp)
        transfer = self.lane.send(peer, self.head, LABEL_AT + self.label_words, data, False)
        if transfer is not None:
            self._sends.append(transfer)
            self._started += 1

    def peek(self, peer: int) -> int:
        """The signature of the peer's next message, or -1 until that has come."""
        if self._frame is None:
            self._frame = self.lane.next(peer)
        return -1 if self._frame is None else self._frame.words[0]

    def is_waiting_for(self, peer: int) -> bool:
        """Whether a `read` would find that nothing has come."""
        return self._arriving is None and self.peek(peer) < 0

    def read(self, peer: int, signature: int, into: Array) -> bool:
        """Whether the peer's next message is now in `into`."""
        if self._arriving is None:
            if self.peek(peer) < 0:
                return False
            frame = self._frame
            assert frame is not None
            if frame.words[0] != signature or frame.nbytes != nd.nbytes(into):
                label = nd.read_bytes(frame.words, LABEL_AT, 8 * (frame.count - LABEL_AT))
                self._frame = frame.keep()
                raise ForeignMessageError(peer, label)
            self._frame, self._lent, self.stamp = None, frame.lent, nd.float_of(frame.words[1])
            self._arriving = frame.read(into)
        if self._arriving is not None:
            self.lane.advance()
            if not self._arriving.test():
                return False
            self._arriving = None
        # A send cannot be withdrawn, so it goes on even after its buffer is back with its owner.
        if self._lent and self.lane.gave_up(peer, self.number):
            raise UnreadablePeerError(peer)
        return True

    def has_sent(self, leaving: int) -> bool:
        """Whether all sends are done but the newest `leaving`."""
        if len(self._sends) > leaving:
            self.lane.advance()
        while len(self._sends) > leaving:
            oldest = self._sends[0]
            if not oldest.test():
                return False
            self._sends.popleft()
        return True

    def next_slice(self, in_flight: int) -> bool:
        """Whether the next slice may start: at most `in_flight` have sends on their way."""
        ends = self._slice_ends
        if not self._slice_ended:
            self._slice_ended = True
            ends.append(self._started)
        if len(ends) >= in_flight:
            if not self.has_sent(self._started - ends[0]):
                return False
            ends.popleft()
        self._slice_ended = False
        self._slot, self._staged = (self._slot + 1) % in_flight, 0
        return True

    def settled(self) -> bool:
        """At the end of a plan: whether every send is done."""
        if not self.has_sent(0):
            return False
        if self._slice_ends:
            self._slice_ends.clear()
        if self._oversized:
            self._spares.clear()
        self._slice_ended, self._oversized, self._slot, self._staged = False, False, 0, 0
        return True

    def has_message(self, peer: int) -> bool:
        """Whether something from `peer` is on its way in."""
        return self.lane.has_frame(peer)

    def discard(self) -> None:
        """After a failure: take in and drop whatever has come."""
        self._arriving, self.number = None, -1
        while self.peek(channel.ANY) >= 0:
            frame, self._frame = self._frame, None
            assert frame is not None
            channel.store(frame)
        self.settled()
