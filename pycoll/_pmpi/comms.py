"""What timing and tracing need to know of the program's communicators, windows and files."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from pycoll._pmpi.layer import Operation
from pycoll._session.context import Context
from pycoll._trace.recording import Recording
from pycoll.collectives.selection import Topology

_CACHED = 4096


class Comm:
    """`places` has the context's number for each peer, and then for each of a local group."""

    def __init__(
        self, context: Context, key: int, rank: int, peers: int, places: list[int]
    ) -> None:
        self._context, self.key, self.rank, self.peers, self.places = (
            context,
            key,
            rank,
            peers,
            places,
        )
        self.is_inter = peers < len(places)

    @cached_property
    def topology(self) -> Topology:
        members = [self._context.members[place] for place in self.places]
        return self._context.placement(self.rank, members).topology


class Comms:
    def __init__(
        self, context: Context, recording: Recording | None, leave_out: Callable[[str], None]
    ) -> None:
        self.context, self._recording, self.leave_out = context, recording, leave_out
        self.places = {member.world_rank: place for place, member in enumerate(context.members)}
        self._comms: dict[int, Comm | None] = {}
        self._tags: dict[int, int] = {}  # in the trace
        self._numbers: dict[int, int] = {}

    def of(self, operation: Operation) -> Comm | None:
        """`None` if some of its ranks are not observed."""
        if (key := operation.comm) not in self._comms:
            if len(self._comms) >= _CACHED:
                self._comms.clear()
            self._comms[key] = self._describe(operation)
        return self._comms[key]

    def _describe(self, operation: Operation) -> Comm | None:
        name, rank, peers, ranks = operation.about_comm()
        if not (ranks and all(each in self.places for each in ranks)):
            return None
        key = operation.comm
        if self._recording is not None and key not in self._tags:
            self._tags[key] = self._recording.add_communicator(name, key >> 16, ranks)
        return Comm(self.context, key, rank, peers, [self.places[each] for each in ranks])

    def next_number(self, comm: Comm) -> int:
        """For a collective's records."""
        self._numbers[comm.key] = number = self._numbers.get(comm.key, 0) + 1
        return number

    @property
    def is_recording(self) -> bool:
        return self._recording is not None

    def note(
        self,
        comm: Comm,
        kind: str,
        peer: int,
        nbytes: int,
        begin_ns: int,
        end_ns: int,
        call: int,
        site: int = 0,
    ) -> None:
        if self._recording is not None:
            tag = self._tags[comm.key]
            self._recording.log.note(tag, kind, peer, nbytes, begin_ns, end_ns, call, site)
