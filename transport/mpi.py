"""The `mpi` back end: a schedule's writes and reads as mpi4py point-to-point calls.

Every message starts with a header, which is received into scratch of the largest size that a header
can have. A short payload rides in it. A long one follows on its own, and its receive is posted only
once the header has matched: some MPIs write past a buffer that is too short.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from pycoll._mpi import MPI
from pycoll.transport.mailbox import BULK_TAG, HEADER_TAG, Pending, fragments
from pycoll.transport.signals import Bytes, Entry, ForeignMessageError

EAGER_NBYTES = 64 << 10
_TEXT_NBYTES = 160
# Call number and digest, payload length, timing stamp, and the call in words for error messages.
_HEADER = struct.Struct(f"<QQQd{_TEXT_NBYTES}s")
# MPI buffers short sends without limit. Every so many, one is synchronous, and a rank does not get
# further than two of those ahead of its reader.
_PACE = 64


class MpiLink:
    """Reads are taken one at a time: call `read` with the same arguments until it delivers."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._inbox = np.empty(_HEADER.size + EAGER_NBYTES, np.uint8)
        self._call = (0, 0, b"")
        self._header: tuple[int, MPI.Request] | None = None  # the posted receive, and from whom
        self._withdrawn: list[tuple[int, MPI.Request]] = []
        self._bulk = Pending()
        self._sends = Pending()
        self._pacers: dict[int, MPI.Request] = {}
        self._outrun = Pending()
        self._messages = 0
        self.stamp = 0.0  # of the last message read
        self.sent = [0] * comm.size  # MPI messages, for draining
        self.received = [0] * comm.size
        self._headers = [0] * comm.size

    @property
    def moves(self) -> int:
        return self._messages + self._bulk.finished + self._sends.finished

    @property
    def started(self) -> int:
        """How many sends have been started, for `settled`."""
        return self._sends.finished + len(self._sends.requests)

    def begin(self, entry: Entry) -> None:
        self._call = (entry.number, entry.digest, entry.text.encode())

    def write(self, peers: Sequence[int], data: Bytes, stamp: float) -> None:
        """Start sending. Data longer than `EAGER_NBYTES` must stay put until it has settled."""
        comm, sends = self._comm, self._sends.requests
        number, digest, text = self._call
        nbytes = len(data)
        header = _HEADER.pack(number, digest, nbytes, stamp, text)
        if nbytes <= EAGER_NBYTES:
            header, bulk = b"".join((header, data.data)), []
        else:
            bulk = fragments(data)
        for peer in peers:
            self._headers[peer] += 1
            if self._headers[peer] % _PACE or len(header) > 1024:
                sends.append(comm.Isend((header, MPI.BYTE), peer, HEADER_TAG))
            else:
                if peer in self._pacers:
                    self._outrun.requests.append(self._pacers[peer])
                self._pacers[peer] = comm.Issend((header, MPI.BYTE), peer, HEADER_TAG)
            for fragment in bulk:
                sends.append(comm.Isend((fragment, MPI.BYTE), peer, BULK_TAG))
            self.sent[peer] += 1 + len(bulk)
        self._messages += 1

    def read(self, peer: int, into: Bytes) -> bool:
        """Whether the peer's next message is now in `into`."""
        if self._bulk.requests:
            return self._bulk.test()
        if self._header is None:
            self._header = peer, self._comm.Irecv((self._inbox, MPI.BYTE), peer, HEADER_TAG)
        if not self._header[1].Test():
            return False
        self._header = None
        self._messages += 1
        self.received[peer] += 1
        number, digest, nbytes, self.stamp, text = _HEADER.unpack_from(self._inbox.data)
        if digest != self._call[1] or nbytes != len(into):
            words = text.rstrip(b"\0").decode(errors="replace")
            raise ForeignMessageError(peer, Entry(number, digest, words))
        if nbytes <= EAGER_NBYTES:
            into[:] = self._inbox[_HEADER.size : _HEADER.size + nbytes]
            return True
        for fragment in fragments(into):
            self._bulk.requests.append(self._comm.Irecv((fragment, MPI.BYTE), peer, BULK_TAG))
            self.received[peer] += 1
        return self._bulk.test()

    def settled(self, started: int) -> bool:
        """Whether the first `started` sends are done, and no reader is far behind."""
        return self._sends.test(self.started - started) and self._outrun.test()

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
        idle = all([self._bulk.test(), self._sends.test(), self._outrun.test()])
        return idle and not self._withdrawn and self.received == list(expected)
