"""A lane over mpi4py's point-to-point calls. All framing and pacing over MPI is here.

A frame's head and an eager payload are one MPI message, which is received into an inbox of the
largest size that such a message can have. A rendezvous payload follows on another tag. It is
claimed by a matched probe and received once its length is known: some MPIs write past a buffer that
is too short.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Words
from pycoll.transport import channel
from pycoll.transport.channel import Frame, GaveUp, Lane, Transfer
from pycoll.transport.mpi.library import MPI

# Not every MPI counts past 2**31, and each finished fragment shows a waiter that things move.
FRAGMENT_NBYTES = 4 << 20
_EAGER_NBYTES = channel.COPIED_NBYTES
_PREFIX = 2  # words: the head's length and the payload's
# MPI buffers short sends without limit. Among steps, every so many one is synchronous, and a rank
# does not get further than two of those ahead of its reader.
_PACE = 64
_UNATTENDED_NBYTES = 1024  # every MPI delivers a send this short without its sender's further help


class _Requests(Transfer):
    """MPI requests, tested oldest first. `expected` more are yet to be added."""

    def __init__(self, lane: Lane, expected: int) -> None:
        self.lane, self.expected = lane, expected
        self.requests: list[Any] = []
        self._finished = 0

    def test(self) -> bool:
        while self._finished < len(self.requests):
            if not self.requests[self._finished].Test():
                return False
            self._finished += 1
            self.lane.moved += 1
        return not self.expected


class _Eager(Frame):
    """The frame in the inbox."""

    def __init__(self, inbox: Array) -> None:
        self._inbox = inbox

    def read(self, into: Array | None) -> Transfer | None:
        if into is not None:
            nd.copy_bytes(into, self._inbox, 8 * (_PREFIX + self.count))
        return None


class _Rendezvous(Frame):
    def open(self, lane: MpiLane, frame: Frame) -> None:
        self.copy_head(frame)
        self._lane = lane
        self.unclaimed = (self.nbytes + FRAGMENT_NBYTES - 1) // FRAGMENT_NBYTES
        self._transfer = _Requests(lane, self.unclaimed)
        self._claimed: list[Any] = []
        self._into: Array | None = None
        self._at = 0

    def claim(self, message: Any) -> None:
        self.unclaimed -= 1
        self._claimed.append(message)
        self._receive()

    def read(self, into: Array | None) -> Transfer | None:
        self._into, self.waiting = into, False
        self._receive()
        self._lane.watch(self._transfer)
        return self._transfer

    def _receive(self) -> None:
        if self._into is not None:
            for message in self._claimed:
                length = min(FRAGMENT_NBYTES, self.nbytes - self._at)
                fragment = nd.span(self._into, self._at, length)
                self._transfer.requests.append(message.Irecv((fragment, MPI.BYTE)))
                self._transfer.expected -= 1
                self._at += length
            self._claimed.clear()


class MpiLane(Lane):
    def __init__(self, comm: Any, index: int, tally: Array, gave_up: GaveUp) -> None:
        Lane.__init__(self, tally)
        self._comm, self._rank, self._gave_up = comm, comm.rank, gave_up
        self._tag, self._payload_tag = 2 * index, 2 * index + 1
        self._for_steps = index == channel.STEPS
        self._outbox = nd.zero_words(_PREFIX + channel.HEAD_WORDS)
        self._inbox = nd.zero_words(_PREFIX + channel.HEAD_WORDS + _EAGER_NBYTES // 8)
        self._frame = _Eager(self._inbox)
        self._status = MPI.Status()
        self._receives: dict[int, Any] = {}  # persistent, into the inbox, by source
        self._posted: Any = None  # the one that has been started
        self._posted_for = channel.ANY
        self._unclaimed: dict[int, deque[_Rendezvous]] = {}  # by source
        self._pacers: dict[int, Any] = {}
        self._transfers: list[Transfer] = []
        self._sweep_at = _PACE

    def send(
        self, peer: int, head: Words, count: int, payload: Array | None, attended: bool
    ) -> Transfer | None:
        nbytes = nd.nbytes(payload)
        words = nd.words(self._outbox, 0)
        words[0], words[1] = count, nbytes
        for index in range(count):
            words[_PREFIX + index] = head[index]
        message = nd.join(words, _PREFIX + count, payload if nbytes <= _EAGER_NBYTES else None)
        self.sent[peer] += 1
        self.moved += 1
        if not self._for_steps or self.sent[peer] % _PACE:
            request = self._comm.Isend(message, peer, self._tag)
        else:
            request = self._comm.Issend(message, peer, self._tag)
            if len(message) <= _UNATTENDED_NBYTES:
                request, self._pacers[peer] = self._pacers.get(peer), request
        if nbytes <= _EAGER_NBYTES and (request is None or request.Test()):
            return None
        transfer = _Requests(self, 0)
        if request is not None:
            transfer.requests.append(request)
        if payload is not None and nbytes > _EAGER_NBYTES:
            for start in range(0, nbytes, FRAGMENT_NBYTES):
                fragment = nd.span(payload, start, min(FRAGMENT_NBYTES, nbytes - start))
                request = self._comm.Isend((fragment, MPI.BYTE), peer, self._payload_tag)
                transfer.requests.append(request)
        self.watch(transfer)
        # Some MPIs finish a send to oneself only once it has been received.
        return None if peer == self._rank and nbytes <= _EAGER_NBYTES else transfer

    def watch(self, transfer: Transfer) -> None:
        """Keep it, and so its buffer, until MPI is done with it."""
        self._transfers.append(transfer)
        if len(self._transfers) > self._sweep_at:
            self._sweep()

    def _sweep(self) -> None:
        unfinished = []
        for transfer in self._transfers:
            if not transfer.test():
                unfinished.append(transfer)
        self._transfers, self._sweep_at = unfinished, 2 * len(unfinished) + _PACE

    def next(self, source: int) -> Frame | None:
        named = self._for_steps and source != channel.ANY
        if self._for_steps and self._posted is not None and self._posted_for != source:
            if not self._withdraw():  # only while draining
                return self._open_inbox()
        if self._posted is None:
            if not named:
                # Between hosts, MPICH 5.0.2 over UCX never completes a receive from any source
                # whose message came before it. So a probe finds the source.
                if not self._comm.Iprobe(MPI.ANY_SOURCE, self._tag, self._status):
                    return None
                source = self._status.source
            self._post(source)
        return self._open_inbox() if self._posted.Test() else None

    def _post(self, source: int) -> None:
        receive = self._receives.get(source)
        if receive is None:
            receive = self._comm.Recv_init((self._inbox, MPI.BYTE), source, self._tag)
            self._receives[source] = receive
        receive.Start()
        self._posted, self._posted_for = receive, source

    def _withdraw(self) -> bool:
        """False if a message got into the inbox first."""
        self._posted.Cancel()
        self._posted.Wait(self._status)
        self._posted = None
        return bool(self._status.Is_cancelled())

    def _open_inbox(self) -> Frame:
        source = self._posted_for
        prefix = nd.words(self._inbox, 0)
        self._posted = None
        self.received[source] += 1
        self.moved += 1
        head = nd.words(self._inbox, _PREFIX)
        self._frame.describe(source, head, prefix[0], prefix[1], prefix[1] > _EAGER_NBYTES)
        if not self._frame.lent:
            return self._frame
        frame = _Rendezvous()
        frame.open(self, self._frame)
        self._unclaimed.setdefault(source, deque()).append(frame)
        self.advance()
        return frame

    def advance(self) -> None:
        """Payloads are claimed in the order of their heads, so they may be read in any order."""
        for source in list(self._unclaimed) if self._unclaimed else ():
            frames = self._unclaimed[source]
            while frames and (message := self._comm.Improbe(source, self._payload_tag)):
                frame = frames[0]
                frame.claim(message)
                if not frame.unclaimed:
                    frames.popleft()
            if not frames:
                del self._unclaimed[source]

    def is_idle(self) -> bool:
        self.advance()
        self._sweep()
        return not self._transfers and MPI.Request.Testall(list(self._pacers.values()))

    def has_frame(self, peer: int) -> bool:
        return bool(self._comm.Iprobe(peer, self._tag))

    def gave_up(self, peer: int, number: int) -> bool:
        return self._gave_up(peer, number)

    def restart(self) -> None:
        if self._posted is not None:
            self._withdraw()

    def close(self) -> None:
        self.restart()
        for receive in self._receives.values():
            receive.Free()
        self._receives.clear()
