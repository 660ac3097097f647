"""The stamps that travel beside MPI's messages, and pairing each with the receive that MPI does."""

from __future__ import annotations

import bisect
import math
import struct
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pycoll._pmpi import layer
from pycoll._pmpi.comms import Comm
from pycoll._pmpi.layer import ANY, NONE
from pycoll._rehearsal.timed_rank import Actions
from pycoll._system import stacks
from pycoll.transport.mpi.library import MPI

MESSAGE, RECEIPT, STEP, GIVEN_UP = range(4)
_FORMAT = struct.Struct("qQqqqd")


class Stamp(NamedTuple):
    place: int  # of its sender
    kind: int
    comm: int
    tag: int  # or a collective's number
    serial: int  # of a send that wants a receipt; or which start of a persistent collective
    nbytes: int
    time: float


class Mail:
    """It owns its communicator."""

    def __init__(self, comm: Any) -> None:
        self._comm, self._inbox, self._status = comm, bytearray(_FORMAT.size), MPI.Status()
        self._sends: deque[Any] = deque()
        self._sent, self._received, self._place = [0] * comm.size, 0, comm.rank
        self._own: deque[Stamp] = deque()  # to this rank

    def send(self, place: int, *fields: Any) -> None:
        if place == self._place:
            self._own.append(Stamp(place, *fields))
            return
        self._sent[place] += 1
        self._sends.append(self._comm.Isend(_FORMAT.pack(*fields), place))
        while self._sends and self._sends[0].Test():
            self._sends.popleft()

    def take(self) -> Iterator[Stamp]:
        while self._own:
            yield self._own.popleft()
        # A probe that finds nothing may have taken a message in for the next.
        while self._comm.Iprobe(status=self._status) or self._comm.Iprobe(status=self._status):
            self._comm.Recv(self._inbox, place := self._status.source)
            self._received += 1
            yield Stamp(place, *_FORMAT.unpack(self._inbox))

    def close(self) -> None:
        """Collective. What was left would turn up on the next communicator that MPI makes."""
        expected = np.zeros(1, np.int64)
        self._comm.Reduce_scatter_block(np.array(self._sent, np.int64), expected)
        while self._received < expected[0] or not MPI.Request.Testall(list(self._sends)):
            deque(self.take(), 0)
        self._comm.Free()


@dataclass(eq=False, slots=True)
class Part:
    """A send, a receive or a collective, as the model has it."""

    comm: Comm
    kind: str  # of its record, if it has one
    began: float
    at: float = math.inf  # when it ends, once that is known
    transferring: float = 0.0  # so many seconds before that are no waiting
    overhead: float = 0.0  # which the rank pays once it has waited
    peer: int = NONE
    tag: int = 0
    nbytes: int = 0
    serial: int = 0
    request: int = 0
    stamp: Stamp | None = None  # that a receive has been given
    finished_at: float = 0.0  # when MPI was found to be done with it, on the real clock
    free_at: list[float] | None = None
    entry: Any = None  # in the journal
    actions: Actions = None
    site: int = field(default_factory=stacks.index_here)

    @property
    def done(self) -> bool:
        return self.at < math.inf


class Matcher:
    """Messages between two ranks keep their order, so this can work out what MPI does.

    The exception is a receive from any source that is left open. MPI is asked what that has got.
    """

    def __init__(self, on_match: Callable[[Part, Stamp], None]) -> None:
        self._on_match = on_match
        self._early: defaultdict[int, dict[int, list[Stamp]]] = defaultdict(dict)  # by their places
        self._posted: dict[tuple[int, int], list[Part]] = {}
        self._wildcards: dict[int, list[Part]] = {}

    def arrive(self, stamp: Stamp) -> None:
        self._early[stamp.comm].setdefault(stamp.place, []).append(stamp)
        self._pair(stamp.comm, stamp.place)

    def post(self, receive: Part) -> None:
        comm = receive.comm.key
        if receive.peer == ANY:
            self._wildcards.setdefault(comm, []).append(receive)
            return
        place = receive.comm.places[receive.peer]
        posted = self._posted.setdefault((comm, place), [])
        bisect.insort(posted, receive, key=lambda part: part.serial)
        self._pair(comm, place)

    def withdraw(self, receive: Part) -> None:
        """It has been cancelled, or given up on."""
        comm = receive.comm.key
        if (stamp := receive.stamp) is not None:
            receive.stamp = None
            self._early[comm].setdefault(stamp.place, []).insert(0, stamp)
        elif receive.peer == ANY:
            _remove(self._wildcards, comm, receive)
        else:
            _remove(self._posted, (comm, receive.comm.places[receive.peer]), receive)
        self._pair_all(comm)

    def drop(self, stamp: Stamp | None) -> None:
        """Its message has been cancelled."""
        if stamp is not None:
            _remove(self._early[stamp.comm], stamp.place, stamp)

    def resolve(self, receive: Part, source: int, tag: int) -> None:
        """MPI has said what a receive from any source has got."""
        _remove(self._wildcards, receive.comm.key, receive)
        receive.peer, receive.tag = source, tag
        self.post(receive)
        self._pair_all(receive.comm.key)

    def ask_wildcards(self) -> bool:
        """Whether any has had its message."""
        has_moved = False
        for comm in [comm for comm in self._wildcards if comm in self._early]:
            for receive in list(self._wildcards.get(comm, ())):
                if receive.request and (found := layer.ask(receive.request)) and found[0] >= 0:
                    self.resolve(receive, *found)
                    has_moved = True
        return has_moved

    def candidates(self, comm: Comm, source: int, tag: int) -> list[Stamp]:
        """From each sender, the message that a receive would get if it were posted now."""
        early = self._early.get(comm.key, {})
        queues = early.values() if source == ANY else [early.get(comm.places[source], [])]
        return [stamp for queue in queues if (stamp := _first(queue, tag))]

    def _pair_all(self, comm: int) -> None:
        for place in list(self._early.get(comm, ())):
            self._pair(comm, place)

    def _pair(self, comm: int, place: int) -> None:
        posted, early = self._posted.get((comm, place)), self._early.get(comm, {}).get(place)
        at = 0
        while posted and early and at < len(posted):
            receive = posted[at]
            stamp = _first(early, receive.tag)
            if stamp is None or self._is_contested(stamp, receive):
                at += 1
                continue
            _remove(self._posted, (comm, place), receive)
            _remove(self._early[comm], place, stamp)
            if not self._early[comm]:
                del self._early[comm]
            receive.stamp = stamp
            self._on_match(receive, stamp)

    def _is_contested(self, stamp: Stamp, receive: Part) -> bool:
        return any(
            other.serial < receive.serial and other.tag in (ANY, stamp.tag)
            for other in self._wildcards.get(stamp.comm, ())
        )


def _first(stamps: list[Stamp], tag: int) -> Stamp | None:
    for stamp in stamps:
        if tag in (ANY, stamp.tag):
            return stamp
    return None


def _remove(lists: dict[Any, list[Any]], key: object, item: object) -> None:
    if item in lists.get(key, ()):
        lists[key].remove(item)
        if not lists[key]:
            del lists[key]
