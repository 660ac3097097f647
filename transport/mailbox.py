"""Messages of any length from anyone, over mpi4py: notices, point to point, window requests."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from pycoll._mpi import MPI
from pycoll.transport.signals import Bytes

# Tags on pycoll's own duplicate of the communicator. MPI promises at least 32767.
HEADER_TAG, BULK_TAG, NOTICE_TAG, LETTER_TAG, WINDOW_TAG, CLOCK_TAG, FIRST_PARCEL_TAG = range(7)
PARCEL_TAGS = 32000

# Long messages go in fragments: not every MPI counts past 2**31, and each finished fragment shows
# a waiter that things move, so that it keeps polling.
FRAGMENT_NBYTES = 4 << 20


def fragments(data: Bytes) -> list[Bytes]:
    return [data[at : at + FRAGMENT_NBYTES] for at in range(0, len(data), FRAGMENT_NBYTES)]


class Pending:
    """MPI requests that are waited for oldest first. Each keeps its buffer alive."""

    def __init__(self) -> None:
        self.requests: deque[MPI.Request] = deque()
        self.finished = 0

    def test(self, leaving: int = 0) -> bool:
        """Whether all are done but the newest `leaving`."""
        requests = self.requests
        while len(requests) > leaving:
            if not requests[0].Test():
                return False
            requests.popleft()
            self.finished += 1
        return True


class Mailbox:
    """One tag's messages. Each is sized by a matched probe, so MPI never has to truncate one."""

    def __init__(self, comm: MPI.Intracomm, tag: int) -> None:
        self._comm, self._tag = comm, tag
        self._status = MPI.Status()
        self._arriving: dict[int, deque[tuple[MPI.Request, Bytes]]] = {}
        self.outgoing = Pending()
        self.sent = [0] * comm.size
        self.received = [0] * comm.size

    def post(self, peer: int, message: bytes) -> MPI.Request:
        """Start a send that the caller sees to the end."""
        self.sent[peer] += 1
        return self._comm.Isend([message, MPI.BYTE], peer, self._tag)

    def send(self, peer: int, message: bytes) -> None:
        self.outgoing.requests.append(self.post(peer, message))
        self.outgoing.test()

    def poll(self, tries: int = 2) -> Iterator[tuple[int, Bytes]]:
        """What has arrived, with its sender, in each sender's order. This drives MPI's progress.

        A probe that misses is what makes MPI take in its next message, so it is tried again.
        """
        self.outgoing.test()
        status, misses = self._status, 0
        while misses < tries:
            misses += 1
            if message := self._comm.Improbe(MPI.ANY_SOURCE, self._tag, status):
                misses = 0
                data = np.empty(status.Get_count(MPI.BYTE), np.uint8)
                queue = self._arriving.setdefault(status.source, deque())
                queue.append((message.Irecv([data, MPI.BYTE]), data))
        for peer, queue in list(self._arriving.items()):
            while queue and queue[0][0].Test():
                self.received[peer] += 1
                yield peer, queue.popleft()[1]
            if not queue:
                del self._arriving[peer]
