"""The `mpi` back end: a schedule's writes and reads as mpi4py point-to-point calls.

Every message starts with a header, which is received into scratch of the largest size that a header
can have. A short payload rides in it. A long one follows on its own, and its receive is posted only
once the header has matched: some MPIs write past a buffer that is too short.
"""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from pycoll._mpi import MPI
from pycoll.errors import Error
from pycoll.transport.mailbox import BULK_TAG, HEADER_TAG, Pending, fragments
from pycoll.transport.signals import Bytes, Entry, ForeignMessageError, UnreadablePeerError

EAGER_NBYTES = 64 << 10
_TEXT_NBYTES = 160
# Call number and digest, payload length, timing stamp, and the call in words for error messages.
_HEADER = struct.Struct(f"<QQQd{_TEXT_NBYTES}s")
# MPI buffers short sends without limit. Every so many, one is synchronous, and a rank does not get
# further than two of those ahead of its reader.
_PACE = 64
_UNATTENDED_NBYTES = 1024  # every MPI delivers a send this short without its sender's further help
_KEEP_NBYTES = 8 << 20


def require_main_thread() -> None:
    """Unless MPI's thread level lets any thread call it."""
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED and not MPI.Is_thread_main():
        raise Error(
            "MPI was started at a thread level that lets only the main thread communicate; "
            "leave mpi4py.rc.thread_level at its default"
        )


class MpiLink:
    """Reads are taken one at a time: call `read` with the same arguments until it delivers."""

    def __init__(self, comm: MPI.Intracomm, gave_up: Callable[[int, int], bool]) -> None:
        self._comm, self._gave_up = comm, gave_up
        self._main_only = MPI.Query_thread() < MPI.THREAD_SERIALIZED
        self._inbox = memoryview(bytearray(_HEADER.size + EAGER_NBYTES))
        self._call = (0, 0, b"")
        self._header: tuple[int, MPI.Request] | None = None  # the posted receive, and from whom
        self._withdrawn: list[tuple[int, MPI.Request]] = []
        self._bulk = Pending()
        self._sends = Pending()
        self._pacers: dict[int, MPI.Request] = {}
        self._outrun = Pending()
        self._messages = 0
        self._buffers: dict[object, Bytes] = {}
        self._slice_ends: deque[int] = deque()  # how many sends had started as each slice ended
        self._slice_ended = False
        self._slot = self._staged = 0
        self.stamp = 0.0  # of the last message read
        self.sent = [0] * comm.size  # MPI messages, for draining
        self.received = [0] * comm.size
        self._headers = [0] * comm.size

    @property
    def moves(self) -> int:
        return self._messages + self._bulk.finished + self._sends.finished

    def begin(self, number: int, digest: int, text: bytes) -> None:
        self._call = (number, digest, text)
        if self._main_only:
            require_main_thread()

    def spare(self, key: object, nbytes: int) -> Bytes:
        """A temporary that is reused from call to call, unless it is very large."""
        buffer = self._buffers.get(key)
        if buffer is None or len(buffer) < nbytes:
            if nbytes > _KEEP_NBYTES:
                return np.empty(nbytes, np.uint8)
            buffer = self._buffers[key] = np.empty(nbytes + 1, np.uint8)
        return buffer[:nbytes]

    def outgoing(self, nbytes: int) -> Bytes:
        """A temporary that stays put until this slice's sends are done."""
        if nbytes <= EAGER_NBYTES:  # which `write` copies at once
            return self.spare("short", nbytes)
        self._staged += 1
        return self.spare((self._slot, self._staged), nbytes)

    def write(self, peers: Sequence[int], data: Bytes, stamp: float) -> None:
        """Start sending. Data longer than `EAGER_NBYTES` must stay put until it has been sent."""
        comm, sends, nbytes = self._comm, self._sends.requests, len(data)
        number, digest, text = self._call
        header = _HEADER.pack(number, digest, nbytes, stamp, text)
        if nbytes <= EAGER_NBYTES:
            header += data.data
        for peer in peers:
            self.sent[peer] += 1
            self._headers[peer] += 1
            if self._headers[peer] % _PACE:
                sends.append(comm.Isend(header, peer, HEADER_TAG))
            elif len(header) > _UNATTENDED_NBYTES:
                sends.append(comm.Issend(header, peer, HEADER_TAG))
            else:
                if peer in self._pacers:
                    self._outrun.requests.append(self._pacers[peer])
                self._pacers[peer] = comm.Issend(header, peer, HEADER_TAG)
            if nbytes > EAGER_NBYTES:
                for fragment in fragments(data):
                    sends.append(comm.Isend((fragment, MPI.BYTE), peer, BULK_TAG))
                    self.sent[peer] += 1
        self._messages += 1

    def read(self, peer: int, into: Bytes) -> bool:
        """Whether the peer's next message is now in `into`."""
        if self._bulk.requests:
            return self._has_bulk(peer)
        if self._header is None:
            self._header = peer, self._comm.Irecv(self._inbox, peer, HEADER_TAG)
        if not self._header[1].Test():
            return False
        self._header = None
        self._messages += 1
        self.received[peer] += 1
        number, digest, nbytes, self.stamp, text = _HEADER.unpack_from(self._inbox)
        if digest != self._call[1] or nbytes != len(into):
            words = text.rstrip(b"\0").decode(errors="replace")
            raise ForeignMessageError(peer, Entry(number, digest, words))
        if nbytes <= EAGER_NBYTES:
            into.data[:] = self._inbox[_HEADER.size : _HEADER.size + nbytes]
            return True
        for fragment in fragments(into):
            self._bulk.requests.append(self._comm.Irecv((fragment, MPI.BYTE), peer, BULK_TAG))
            self.received[peer] += 1
        return self._has_bulk(peer)

    def _has_bulk(self, peer: int) -> bool:
        if not self._bulk.test():
            return False
        # A send cannot be withdrawn, so it goes on even after its buffer is back with its owner.
        if self._gave_up(peer, self._call[0]):
            raise UnreadablePeerError(peer)
        return True

    def next_slice(self, window: int) -> bool:
        """Whether the next slice may start: at most `window` have sends in flight."""
        sends, ends = self._sends, self._slice_ends
        started = sends.finished + len(sends.requests)
        if not self._slice_ended:
            self._slice_ended = True
            ends.append(started)
        if len(ends) >= window:
            if not (sends.test(leaving=started - ends[0]) and self._outrun.test()):
                return False
            ends.popleft()
        self._slice_ended = False
        self._slot, self._staged = (self._slot + 1) % window, 0
        return True

    def settled(self) -> bool:
        """Whether every send is done, and no reader is far behind."""
        if not self._sends.test() or (self._outrun.requests and not self._outrun.test()):
            return False
        self._slice_ends.clear()
        self._slice_ended, self._slot, self._staged = False, 0, 0
        return True

    def has_message(self, peer: int) -> bool:
        """Whether something from `peer` is on its way in."""
        return self._comm.Iprobe(peer, HEADER_TAG)

    def drain(self, expected: Sequence[int]) -> bool:
        """Discard messages until each peer's count is `expected`; true once nothing is in flight.

        A receive can be cancelled, but a send cannot, portably.
        """
        status = MPI.Status()
        if self._header is not None:
            peer, request = self._header
            self._header = None
            request.Cancel()
            self._withdrawn.append((peer, request))
        for peer, request in self._withdrawn:
            if request and request.Test(status):
                self.received[peer] += not status.Is_cancelled()
        self._withdrawn = [pair for pair in self._withdrawn if pair[1]]
        for peer, count in enumerate(expected):
            for tag in (HEADER_TAG, BULK_TAG):
                while self.received[peer] < count and (
                    message := self._comm.Improbe(peer, tag, status)
                ):
                    waste = np.empty(status.Get_count(MPI.BYTE), np.uint8)
                    self._bulk.requests.append(message.Irecv((waste, MPI.BYTE)))
                    self.received[peer] += 1
                    self._bulk.test()
        self._outrun.requests.extend(self._pacers.values())
        self._pacers.clear()
        idle = all([self._bulk.test(), self.settled()])
        return idle and not self._withdrawn and self.received == list(expected)
