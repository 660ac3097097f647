"""A plan's writes and reads as frames on a lane, for the peers that cells do not reach.

Between hosts this is what turns the UB operations into mpi4py's point-to-point calls.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Bytes, Words
from pycoll.transport import channel
from pycoll.transport.channel import Frame, Lane, Stored, Transfer
from pycoll.transport.signals import ForeignMessageError, UnreadablePeerError

# A head is the message's signature, its stamp for injected timing, a slot, and the call's label,
# from which a peer that expected another call learns what this one is. Past its first two words a
# label is cached: it is left out if the peer has it in that slot already.
_SIGNATURE, _STAMP, _SLOT, _LABEL_AT, _CACHED_AT = 0, 1, 2, 3, 5
_LABEL_WORDS, _KEY_WORDS, _SLOTS = 48, 7, 16
# A piggyback is a very short message that travels at the end of the next one's head, which then
# has a flag beside its slot. It is a signature, a stamp, a length and the bytes.
_HAS_PIGGYBACK, _LENGTH, _PIGGYBACK_AT, _PIGGYBACK_WORDS = _SLOTS, 2, 3, 6
# Long messages are received into buffers of this size, and may be fetched before their turn.
BUFFER_NBYTES, _BUFFERS = 1 << 20, 8
_SHORT_NBYTES, _KEEP_NBYTES = channel.COPIED_NBYTES, 8 << 20
_BYTE = np.dtype(np.uint8)


class Labeller:
    def label(self, number: int, into: Words, first: int, is_whole: bool) -> int:
        """Write a call's label, or just enough to tell it from others. Returns how many words."""
        raise NotImplementedError


class _Peer:
    def __init__(self) -> None:
        self.frame: Any = None  # its next, once that has come
        self.is_fetched = False  # its payload is in the frame's holder, or on its way there
        self.arriving: Transfer | None = None
        self.labels = [b""] * _SLOTS
        self.keys = nd.zero_words(_SLOTS * _KEY_WORDS)  # of the labels that it has from us
        self.piggyback_out, self.piggyback_in = (
            nd.zero_words(_PIGGYBACK_WORDS),
            nd.zero_words(_PIGGYBACK_WORDS),
        )
        self.has_piggyback_out = self.has_piggyback_in = False


class Relay:
    def __init__(self, lane: Lane, labeller: Labeller) -> None:
        self.lane, self._labeller = lane, labeller
        self._head = nd.zero_words(_LABEL_AT + _LABEL_WORDS + _PIGGYBACK_WORDS)
        self._corked = False
        self._held: list[int] = []  # the peers that were given a piggyback
        self.number = 0  # of the current call
        self.attended = False  # its caller waits for it
        # The last message that was read: its stamp, and where its bytes lie.
        self.stamp, self.offset = 0.0, 0
        self.holder: Any = None
        self._peers: list[Any] = [None] * self.lane.size
        self._buffers: list[Bytes] = []  # the free ones
        self._read: dict[int, Bytes] = {}  # those that a step may still be reading, by position
        self._ahead = 0  # how many are being filled
        self._sends: deque[Transfer] = deque()
        self._started = self._finished = 0
        self._slice_ends: deque[int] = deque()  # how many sends had started as each slice ended
        self._slice_ended = self._is_long = False
        self._slot = self._staged = 0
        self._spares: dict[object, Bytes] = {}
        self._short = nd.vector(_BYTE, _SHORT_NBYTES)
        self._oversized = False

    def _peer(self, rank: int) -> _Peer:
        peer = self._peers[rank]
        return self._new_peer(rank) if peer is None else peer

    def _new_peer(self, rank: int) -> _Peer:
        peer = self._peers[rank] = _Peer()
        return peer

    # Writing.

    def outgoing(self, nbytes: int) -> Bytes:
        """A temporary of at least this length, which stays put until the slice's sends are done."""
        if nbytes <= _SHORT_NBYTES:
            return self._short
        self._staged += 1
        self._is_long = True
        key = (self._slot, self._staged)
        buffer = self._spares.get(key)
        if buffer is None or nd.nbytes(buffer) < nbytes:
            buffer = self._spares[key] = nd.vector(_BYTE, nbytes)
            self._oversized |= nbytes > _KEEP_NBYTES
        return buffer

    def cork(self) -> None:
        """Until `uncork`, in the same call, a very short write waits to ride with the next."""
        self._corked = True

    def uncork(self) -> None:
        self._corked = False
        while self._held:
            peer = self._held.pop()
            other = self._peer(peer)
            if other.has_piggyback_out:
                other.has_piggyback_out, piggyback = False, nd.words(other.piggyback_out, 0)
                data = nd.span(other.piggyback_out, 8 * _PIGGYBACK_AT, piggyback[_LENGTH])
                self._send(peer, piggyback[_SIGNATURE], data, nd.float_of(piggyback[_STAMP]))

    def write(self, peer: int, signature: int, data: Array, stamp: float) -> None:
        other, nbytes = self._peer(peer), nd.nbytes(data)
        if (
            self._corked
            and not other.has_piggyback_out
            and nbytes <= 8 * (_PIGGYBACK_WORDS - _PIGGYBACK_AT)
        ):
            piggyback = nd.words(other.piggyback_out, 0)
            piggyback[_SIGNATURE], piggyback[_STAMP], piggyback[_LENGTH] = (
                signature,
                nd.bits_of(stamp),
                nbytes,
            )
            nd.put_bytes(other.piggyback_out, 8 * _PIGGYBACK_AT, data)
            other.has_piggyback_out = True
            self._held.append(peer)
        else:
            self._send(peer, signature, data, stamp)

    def _send(self, peer: int, signature: int, data: Array, stamp: float) -> None:
        other, head = self._peer(peer), nd.words(self._head, 0)
        head[_SIGNATURE], head[_STAMP], head[_SLOT] = signature, nd.bits_of(stamp), 0
        if not self._labeller.label(self.number, head, _LABEL_AT, False):
            count = _LABEL_AT
        elif self._has_label(other):
            count = _CACHED_AT
        else:
            count = _LABEL_AT + self._labeller.label(self.number, head, _LABEL_AT, True)
        if other.has_piggyback_out:
            other.has_piggyback_out = False
            nd.put_bytes(self._head, 8 * count, other.piggyback_out)
            head[_SLOT] |= _HAS_PIGGYBACK
            count += _PIGGYBACK_WORDS
        transfer = self.lane.send(peer, head, count, data, self.attended)
        if transfer is not None:
            self._sends.append(transfer)
            self._started += 1

    def _has_label(self, peer: _Peer) -> bool:
        """Whether the peer has cached this call's label. From now on it counts as having it."""
        head, known = nd.words(self._head, 0), True
        # The call's kind, its site and a length.
        mixed = head[_CACHED_AT] ^ head[_CACHED_AT + 1] >> 16 ^ head[_CACHED_AT + 2] % 251
        head[_SLOT] = slot = mixed & _SLOTS - 1
        key = nd.words(peer.keys, slot * _KEY_WORDS)
        for index in range(_KEY_WORDS):
            known &= key[index] == head[_CACHED_AT + index]
            key[index] = head[_CACHED_AT + index]
        return known

    def has_sent(self, count: int) -> bool:
        """Whether the first so many sends are done."""
        if self._finished < count:
            self.lane.advance()
        while self._finished < count:
            oldest = self._sends[0]
            if not oldest.test():
                return False
            self._sends.popleft()
            self._finished += 1
        return True

    # Reading.

    def peek(self, peer: int) -> int:
        """The signature of the peer's next message, or -1 until that has come."""
        other = self._peer(peer)
        if other.frame is None:
            frame = self.lane.next(peer)
            if frame is None:
                return -1
            self._take_head(other, frame)
            other.frame = frame.hold()
        if other.has_piggyback_in:
            return nd.words(other.piggyback_in, 0)[_SIGNATURE]  # type: ignore[no-any-return]
        return other.frame.words[_SIGNATURE]  # type: ignore[no-any-return]

    def _take_head(self, peer: _Peer, frame: Frame) -> None:
        peer.has_piggyback_in = frame.words[_SLOT] & _HAS_PIGGYBACK != 0
        if peer.has_piggyback_in:
            frame.count -= _PIGGYBACK_WORDS
            piggyback = nd.words(peer.piggyback_in, 0)
            for index in range(_PIGGYBACK_WORDS):
                piggyback[index] = frame.words[frame.count + index]
        if frame.count > _CACHED_AT:
            label = nd.read_bytes(frame.words, _CACHED_AT, 8 * (frame.count - _CACHED_AT))
            peer.labels[frame.words[_SLOT] & _SLOTS - 1] = label

    def _label_of(self, peer: _Peer) -> bytes:
        frame = peer.frame
        if frame.count < _CACHED_AT:
            return b""
        start = nd.read_bytes(frame.words, _LABEL_AT, 8 * (_CACHED_AT - _LABEL_AT))
        return start + peer.labels[frame.words[_SLOT] & _SLOTS - 1]  # type: ignore[no-any-return]

    def read(self, peer: int, signature: int, nbytes: int, position: int, into: Any) -> bool:
        """Whether the peer's next message now lies in `holder`, from `offset` on.

        It stays until the next read from that peer or for that position among a step's sources.
        `into` may offer a place for one that is longer than a buffer.
        """
        if self.peek(peer) < 0:
            return False
        other = self._peer(peer)
        if other.has_piggyback_in:
            piggyback = nd.words(other.piggyback_in, 0)
            if piggyback[_SIGNATURE] != signature or piggyback[_LENGTH] != nbytes:
                raise ForeignMessageError(peer, self._label_of(other))
            self.holder, self.offset = other.piggyback_in, 8 * _PIGGYBACK_AT
            self.stamp, other.has_piggyback_in = nd.float_of(piggyback[_STAMP]), False
            return True
        frame = other.frame
        if frame.words[_SIGNATURE] != signature or frame.nbytes != nbytes:
            raise ForeignMessageError(peer, self._label_of(other))
        if frame.waiting:
            self._fetch(other, into)
        if not frame.has_come() or (other.arriving is not None and not self._has_arrived(other)):
            self.lane.advance()
            return False
        if frame.lent and self.lane.gave_up(peer):
            raise UnreadablePeerError(peer)
        self.holder, self.offset = frame.holder, frame.offset
        self.stamp, other.frame = nd.float_of(frame.words[_STAMP]), None
        if other.is_fetched or isinstance(frame, Stored):  # nothing else keeps its holder alive
            self._recycle(self._read.pop(position, None))
            self._read[position], self._is_long = self.holder, True
        if other.is_fetched:
            other.is_fetched = False
            self._ahead -= 1
            self._fetch_ahead(peer, signature)  # it travels while this one is folded
        return True

    def _has_arrived(self, peer: _Peer) -> bool:
        assert peer.arriving is not None
        if peer.arriving.test():
            peer.arriving = None
        return peer.arriving is None

    def _fetch(self, peer: _Peer, into: Any) -> None:
        frame = peer.frame
        frame.offset = 0
        if frame.nbytes > BUFFER_NBYTES and into is not None:
            frame.holder, peer.arriving = into, frame.read(into)
            return
        if frame.nbytes > BUFFER_NBYTES or not self._buffers:
            frame.holder = nd.vector(_BYTE, max(frame.nbytes, BUFFER_NBYTES))
        else:
            frame.holder = self._buffers.pop()
        peer.is_fetched, peer.arriving = True, frame.fill(nd.span(frame.holder, 0, frame.nbytes))
        self._ahead += 1

    def _fetch_ahead(self, peer: int, signature: int) -> None:
        if self._ahead < _BUFFERS and self.peek(peer) == signature:
            other = self._peer(peer)
            if other.frame.waiting and other.frame.nbytes <= BUFFER_NBYTES:
                self._fetch(other, None)

    def _recycle(self, buffer: Bytes | None) -> None:
        if buffer is not None and nd.nbytes(buffer) == BUFFER_NBYTES:
            if len(self._buffers) < _BUFFERS:
                self._buffers.append(buffer)

    # The plan's progress.

    def attend(self, sources: list[int] | None, signature: int) -> None:
        """While the plan is blocked. The next messages of `sources` are received ahead."""
        self.has_sent(self._started)
        if sources is not None:
            for peer in sources:
                self._fetch_ahead(peer, signature)
            self.lane.advance()

    def next_slice(self, in_flight: int) -> bool:
        """Whether the next slice may start: at most `in_flight` have sends on their way."""
        ends = self._slice_ends
        if not self._slice_ended:
            self._slice_ended = self._is_long = True
            ends.append(self._started)
        if len(ends) >= in_flight:
            if not self.has_sent(ends[0]):
                return False
            ends.popleft()
        self._slice_ended = False
        self._slot, self._staged = (self._slot + 1) % in_flight, 0
        return True

    def settled(self) -> bool:
        """At the end of a plan: whether every send is done."""
        if not self.has_sent(self._started):
            return False
        self.holder = None
        if self._is_long:
            self._slice_ends.clear()
            while self._read:
                self._recycle(self._read.popitem()[1])
            if self._oversized:
                self._spares.clear()
            self._slice_ended = self._oversized = self._is_long = False
            self._slot = self._staged = 0
        return True

    def has_message(self, peer: int) -> bool:
        """Whether something from `peer` is on its way in."""
        other = self._peer(peer)
        return (other.frame is not None and other.arriving is None) or self.lane.has_frame(peer)

    def discard(self) -> None:
        """After a failure: take in and drop whatever has come."""
        self.number, self._ahead, self._corked = -1, 0, False
        for peer in self._peers:
            if peer is not None:
                if peer.frame is not None and peer.frame.waiting:
                    channel.store(peer.frame)
                peer.frame, peer.arriving = None, None
                peer.is_fetched = peer.has_piggyback_out = False
        while (frame := self.lane.next(channel.ANY)) is not None:
            self._take_head(self._peer(frame.source), frame)
            channel.store(frame)
        self.settled()
