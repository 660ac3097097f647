"""Long payloads over mpi4py. They follow their heads in fragments, on a tag of their own.

A head gives the payload's length, so every receive is exactly as long as its message: some MPIs
write past a buffer that is too short. MPI can withdraw neither a send nor a receive that has begun,
so a call that fails leaves them running. Two rules make that harmless:

- A payload that is sent from a caller's buffer is followed by a *trailer*. That says `_GOOD` once
  MPI has read all of the buffer, or `_VOID` if its owner got it back before.
- A payload for a caller's buffer is received into stages of our own, and copied from there.

A mapped payload passes through stages at its sender too.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array
from pycoll.transport import typemaps
from pycoll.transport.channel import Frame, Lane, Transfer
from pycoll.transport.mpi.library import MPI
from pycoll.transport.typemaps import Memory

# A short fragment is still in the cache when it is copied from its stage. But MPI may send the
# start of each before it is asked for, so a very long payload has longer ones.
_SHORT_FRAGMENT_NBYTES, _LONG_FRAGMENT_NBYTES, _LONG_FROM_NBYTES = 1 << 20, 4 << 20, 32 << 20
_STAGES = 3  # for each payload
_AT_ONCE = 2  # payloads from one peer
_GOOD, _VOID = b"\x01", b"\x00"
_BYTE = np.dtype(np.uint8)


def _fragment_nbytes(nbytes: int) -> int:
    return _SHORT_FRAGMENT_NBYTES if nbytes < _LONG_FROM_NBYTES else _LONG_FRAGMENT_NBYTES


class Sending(Transfer):
    """MPI's requests for one frame, which are tested oldest first."""

    def __init__(self) -> None:
        self.finished = 0
        self.earlier: Sending | None = None  # those for the frame's pieces before this one
        self.awaits_trailer_of: Payloads | None = None  # until that is sent

    def bind(self, lane: Lane, request: Any) -> None:
        self._lane = lane
        self.requests: list[Any] = [] if request is None else [request]

    def has_left(self) -> bool:
        if self.earlier is not None and not self.earlier.has_left():
            return False
        self.earlier = None
        while self.finished < len(self.requests):
            if not self.requests[self.finished].Test():
                return False
            self.finished += 1
            self._lane.moved += 1
        return True

    def test(self) -> bool:
        if self.awaits_trailer_of is not None:
            self.awaits_trailer_of.confirm()
        return self.awaits_trailer_of is None and self.has_left()


class _Packing:
    """A mapped payload that is being sent, and the stages of its fragments that are in flight."""

    def __init__(self, sending: Sending, payload: Memory) -> None:
        self.sending, self._payload = sending, payload
        self.start, self.nbytes = 0, typemaps.nbytes(payload)
        self.stages: deque[Array] = deque()

    def next_fragment(self, stage: Array, packs: bool) -> Array:
        length = min(_fragment_nbytes(self.nbytes), self.nbytes - self.start)
        if packs:
            typemaps.pack(self._payload, self.start, stage, 0, length)
        self.start += length
        return nd.span(stage, 0, length)


class _Arriving(Transfer):
    def __init__(self, payloads: Payloads, nbytes: int) -> None:
        self._payloads, self._nbytes, self._fragment = payloads, nbytes, _fragment_nbytes(nbytes)
        self.unmatched = (nbytes + self._fragment - 1) // self._fragment
        self.claimed: deque[Any] = deque()  # fragments that stood in the way of a later payload's
        self.into: Any = None
        self.is_staged = self.is_whole = False
        self.trailer: Any = None  # its request, until it has come
        self.verdict = bytearray(1)
        self._open: deque[tuple[Any, Array | None]] = deque()  # requests, with their stages
        self._posted = self._landed = 0  # in bytes

    def _post(self) -> None:
        payloads = self._payloads
        while self._posted < self._nbytes and not (self.is_staged and len(self._open) >= _STAGES):
            if not (self.claimed or payloads.is_next(self)):
                return
            length, stage = min(self._fragment, self._nbytes - self._posted), None
            if self.is_staged:
                stage = payloads.take_stage(self._fragment)
                fragment = nd.span(stage, 0, length)
            else:
                fragment = nd.span(self.into, self._posted, length)
            if self.claimed:
                request = self.claimed.popleft().Irecv((fragment, MPI.BYTE))
            else:
                request = payloads.receive(self, fragment)
            self._open.append((request, stage))
            self._posted += length

    def advance(self) -> None:
        self._post()
        while self._open and self._open[0][0].Test():
            stage = self._open.popleft()[1]
            length = min(self._fragment, self._nbytes - self._landed)
            if stage is not None:
                if self.into is not None:
                    typemaps.unpack(self.into, self._landed, stage, 0, length)
                self._payloads.stages.append(stage)
            self._landed += length
            self._payloads.lane.moved += 1
            self._post()
        if self._landed == self._nbytes:
            self.is_whole, self.into = True, None

    def test(self) -> bool:
        if not self.is_whole or self.trailer is not None:
            self._payloads.advance()
        return self.is_whole and self.trailer is None


class Announced(Frame):
    """A frame whose payload is still with its sender."""

    def open(self, frame: Frame, payloads: Payloads) -> None:
        self.copy_head(frame)
        self.waiting, self._payloads = True, payloads
        self._arriving = payloads.expect(self.nbytes, self.lent)

    def read(self, into: Memory | None) -> Transfer | None:
        self._arriving.is_staged = True
        return self.fill(into)

    def fill(self, into: Memory | None) -> Transfer | None:
        self.waiting, self._arriving.into = False, into
        self._arriving.is_staged |= not nd.is_array(into)
        self._payloads.fetch(self._arriving)
        return self._arriving


class Payloads:
    """The long payloads to and from one peer. `busy` and `stages` are the whole lane's."""

    def __init__(
        self,
        lane: Lane,
        comm: Any,
        peer: int,
        tags: tuple[int, int],
        busy: dict[Payloads, None],
        stages: list[Array],
    ) -> None:
        self.lane, self._comm, self._peer, self._busy, self.stages = lane, comm, peer, busy, stages
        self._sent_tag, self._tag = tags  # of fragments. A trailer's is the next
        self.voided = False  # the peer has taken back a payload
        # Each is in the order of the heads, but for the last.
        self._loans: deque[Sending] = deque()
        self._unmatched: deque[_Arriving] = deque()
        self._unconfirmed: deque[_Arriving] = deque()
        self._wanted: deque[_Arriving] = deque()
        self._packing: _Packing | None = None

    def send(self, sending: Sending, payload: Any, lent: bool) -> None:
        nbytes, start = typemaps.nbytes(payload), 0
        self._finish_packing(True)  # for the order of the fragments
        if typemaps.is_mapped(payload):  # and so it is lent
            self._packing = _Packing(sending, payload)
            self._pack()
        else:
            while start < nbytes:
                fragment = nd.span(payload, start, min(_fragment_nbytes(nbytes), nbytes - start))
                self._send_fragment(sending, fragment)
                start += nd.nbytes(fragment)
        if lent:
            sending.awaits_trailer_of, self._busy[self] = self, None
            self._loans.append(sending)

    def _send_fragment(self, sending: Sending, fragment: Array) -> None:
        sending.requests.append(self._comm.Isend((fragment, MPI.BYTE), self._peer, self._sent_tag))

    def _pack(self) -> None:
        """Send what there are free stages for. Each is kept by its request while that is open."""
        packing = self._packing
        while packing is not None:
            sending, is_whole = packing.sending, packing.start == packing.nbytes
            sending.has_left()
            while len(packing.stages) > len(sending.requests) - sending.finished:
                self.stages.append(packing.stages.popleft())
            if is_whole and not packing.stages:
                self._packing = None
            if is_whole or len(packing.stages) >= _STAGES:
                return
            packing.stages.append(self.take_stage(_fragment_nbytes(packing.nbytes)))
            self._send_fragment(sending, packing.next_fragment(packing.stages[-1], True))

    def _finish_packing(self, packs: bool) -> None:
        """Send the rest at once. If it is void, one stage will do, with whatever it holds."""
        packing, stage, self._packing = self._packing, None, None
        while packing is not None and packing.start < packing.nbytes:
            if stage is None or packs:
                stage = np.zeros(_fragment_nbytes(packing.nbytes), _BYTE)
            self._send_fragment(packing.sending, packing.next_fragment(stage, packs))

    def confirm(self) -> None:
        self._pack()
        while self._loans:
            oldest = self._loans[0]
            if (self._packing is not None and self._packing.sending is oldest) or (
                not oldest.has_left()
            ):
                break
            self._send_trailer(_GOOD)

    def _send_trailer(self, verdict: bytes) -> None:
        oldest = self._loans.popleft()
        oldest.requests.append(self._comm.Isend(verdict, self._peer, self._sent_tag + 1))
        oldest.awaits_trailer_of = None

    def expect(self, nbytes: int, lent: bool) -> _Arriving:
        arriving = _Arriving(self, nbytes)
        self._unmatched.append(arriving)
        if lent:
            arriving.trailer = self._comm.Irecv(arriving.verdict, self._peer, self._tag + 1)
            self._unconfirmed.append(arriving)
            self._busy[self] = None
        return arriving

    def fetch(self, arriving: _Arriving) -> None:
        self._wanted.append(arriving)
        self._busy[self] = None
        if len(self._wanted) <= _AT_ONCE:
            arriving._post()

    def is_next(self, arriving: _Arriving) -> bool:
        """Payloads may be read in any order, so the fragments of earlier ones are claimed."""
        while (first := self._unmatched[0]) is not arriving:
            message = self._comm.Improbe(self._peer, self._tag)
            if not message:
                return False
            first.claimed.append(message)
            self._note_match(first)
        return True

    def receive(self, arriving: _Arriving, fragment: Array) -> Any:
        self._note_match(arriving)
        return self._comm.Irecv((fragment, MPI.BYTE), self._peer, self._tag)

    def _note_match(self, first: _Arriving) -> None:
        first.unmatched -= 1
        if not first.unmatched:
            self._unmatched.popleft()

    def take_stage(self, nbytes: int) -> Array:
        while self.stages:
            stage = self.stages.pop()
            if nd.nbytes(stage) >= nbytes:
                return stage
        return nd.vector(_BYTE, nbytes)

    def advance(self) -> None:
        self.confirm()
        index = 0
        while index < min(len(self._wanted), _AT_ONCE):
            arriving = self._wanted[index]
            arriving.advance()
            if arriving.is_whole:
                del self._wanted[index]
            else:
                index += 1
        while self._unconfirmed:
            arriving = self._unconfirmed[0]
            if not arriving.trailer.Test():
                break
            self._unconfirmed.popleft()
            arriving.trailer = None
            self.voided |= arriving.verdict != _GOOD
            self.lane.moved += 1
        if not (self._loans or self._wanted or self._unconfirmed):
            self._busy.pop(self, None)
            del self.stages[_STAGES * _AT_ONCE :]

    def has_work(self) -> bool:
        return len(self._loans) + len(self._wanted) > 0

    def abandon(self) -> None:
        self.confirm()
        self._finish_packing(False)
        while self._loans:
            self._send_trailer(_VOID)
        for arriving in self._wanted:
            if arriving.is_staged:
                arriving.into = None
