"""The time of one-sided calls. An access costs its origin alone, who waits for it in a flush."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from pycoll._pmpi.comms import Comm, Comms
from pycoll._pmpi.flights import Flights
from pycoll._pmpi.layer import NONE, Operation
from pycoll._pmpi.stamps import Part
from pycoll._rehearsal.timed_rank import TimedRank
from pycoll.transport.records import ONE_SIDED

_POSTED, _COMPLETED = (-1, 0), (-2, 0)  # in place of a collective's key


@dataclass
class _Window:
    """For each target: when the origin's buffers are free, and when it knows all has landed."""

    local: dict[int, float] = field(default_factory=dict)
    remote: dict[int, float] = field(default_factory=dict)
    targets: list[int] = field(default_factory=list)  # since its Start
    exposure: Part | None = None  # since its Post


class Windows:
    def __init__(self, comms: Comms, rank: TimedRank, flights: Flights) -> None:
        self._comms, self._rank, self._flights, self._timeline = comms, rank, flights, rank.timeline
        self._windows: defaultdict[int, _Window] = defaultdict(_Window)

    def start(self, operation: Operation, comm: Comm) -> list[Part]:
        """What the call, or its request, has to wait for."""
        window, pattern = self._windows[comm.key], operation.pattern
        if pattern in ("PUT", "GET"):
            return self._access(operation, comm, window)
        if pattern in ("FLUSH", "FLUSH_LOCAL"):
            self.flush(comm, None if operation.name.endswith("_all") else operation.dest, pattern)
        elif pattern == "EXPOSE":
            origins = self._group(operation, comm)
            self._signal(comm, _POSTED, True, origins)
            window.exposure = self._signal(comm, _COMPLETED, False, origins)
        elif pattern == "ACCESS":
            window.targets = self._group(operation, comm)
            return [self._signal(comm, _POSTED, False, window.targets)]
        elif pattern == "END_ACCESS":
            self.flush(comm, None, "FLUSH_LOCAL")
            self._signal(comm, _COMPLETED, True, window.targets)
            window.remote.clear()
        elif window.exposure is not None:
            return [window.exposure]
        return []

    def end_exposure(self, operation: Operation) -> None:
        self._windows[operation.comm].exposure = None

    def flush(self, comm: Comm, target: int | None = None, pattern: str = "FLUSH") -> None:
        window = self._windows[comm.key]
        times = window.remote if pattern == "FLUSH" else window.local
        for each in list(times) if target is None else [target]:
            self._rank.skip(times.pop(each, 0.0), float("inf"))

    def _group(self, operation: Operation, comm: Comm) -> list[int]:
        places = (self._comms.places.get(rank) for rank in operation.group)
        return [comm.places.index(place) for place in places if place in comm.places]

    def _signal(self, comm: Comm, key: tuple[int, int], writes: bool, peers: list[int]) -> Part:
        part = Part(comm, "", self._timeline.time)
        messages = [(writes, peer, 0) for peer in peers if peer != comm.rank]
        self._flights.start(part, key, messages, 0, False)
        return part

    def _access(self, operation: Operation, comm: Comm, window: _Window) -> list[Part]:
        target, nbytes, flights = operation.dest, operation.nbytes, self._flights
        reads, began = operation.pattern == "GET", self._timeline.time
        # Which of two atomic calls comes first decides who gets a lock, or the next task.
        if reads and not operation.name.endswith(("Get", "Rget")) and flights.waiter.board:
            flights.waiter.take_turn(lambda: began)
        if target in (NONE, comm.rank):
            return []
        clock, place = flights.clock, comm.places[target]
        clock.time, out = began, 0 if reads else nbytes
        landed = clock.arrival(place, out, clock.send(place, out, "access"), 0.0)
        self._rank.skip(clock.time, float("inf"))
        back = flights.cost(nbytes if reads else 0, place)
        # The answers to several reads follow one another on the link.
        answered = max(landed + back.latency, window.remote.get(target, 0.0) * reads) + back.wire
        free = answered if reads else landed - flights.cost(out, place).latency
        window.local[target] = max(window.local.get(target, 0.0), free)
        window.remote[target] = max(window.remote.get(target, 0.0), answered)
        span = round(began * 1e9), round((answered if reads else landed) * 1e9)
        self._comms.note(comm, "read" if reads else "write", target, nbytes, *span, ONE_SIDED)
        return [] if operation.is_blocking else [Part(comm, "", began, free, free - began)]
