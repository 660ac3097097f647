"""One communicator's ways to its peers."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pycoll._setup.family import Family, Member
from pycoll.transport.channel import Lane, Mixed
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.group import Group

if TYPE_CHECKING or COMPILED:
    from pycoll.transport.core.link import Link
    from pycoll.transport.shm.pipes import PipeLane


class Connection:
    """It owns `group`. `rows` says which part of the family's arena each rank has taken for it.

    Making it is collective, unless all its ranks share their memory.
    """

    def __init__(
        self,
        family: Family,
        group: Group,
        members: Sequence[Member],
        rows: Sequence[int],
        token: int,
    ) -> None:
        self.family, self.group, self.members, self.settings = (
            family,
            group,
            members,
            family.settings,
        )
        self.crowded = family.crowded_here
        self.token = token  # the same on all its ranks, and unlike any other communicator's
        self.placement = family.placement(group.rank, members)
        self.topology = topology = self.placement.topology
        self._row, self._arena = rows[group.rank], family.arena
        here = topology.hosts.members[topology.hosts.of[group.rank]]
        self.stream_from = family.cache_share // 2  # a rank reads as much as it writes
        self._near = here if topology.shared else []
        self.neighbours = {peer: members[peer].pid for peer in self._near if peer != group.rank}
        self.link: Any = self._open_link(rows) if COMPILED else None
        # The user may send on `group`, so lanes get one of their own.
        self._far = None if topology.one_memory else group.for_lanes()

    @functools.cached_property
    def ranks(self) -> dict[int, int]:
        """By their ranks in the world."""
        return {member.world_rank: rank for rank, member in enumerate(self.members)}

    def _open_link(self, rows: Sequence[int]) -> Link:
        arena = self._arena
        parts: list[Any] = [None] * len(self.members)
        for peer in self._near:
            assert arena is not None
            parts[peer] = arena.part(rows[peer], self.members[peer].place)
        pids = [member.pid for member in self.members]
        return Link(
            self.group.rank, parts, pids, arena.sizes if arena else None, self.family.crowded_here
        )

    def open_lane(self, index: int) -> Lane:
        tally = np.zeros(2 * len(self.members), np.int64)
        far = self._far.lane(index, tally) if self._far else None
        if far and not self._near:
            return far
        near = PipeLane(self.link, index, tally, self.topology.single_copy)
        return Mixed(tally, near, far, frozenset(self._near)) if far else near

    def lost(self) -> Collection[int]:
        return self._far.lost() if self._far else ()

    def close(self) -> None:
        if self._arena and self._near:
            self.link.leave()
            self._arena.retire(self._row, self.link)
        elif self._arena:
            self._arena.give_back(self._row)
        for group in filter(None, (self._far, self.group)):
            group.free()
        del self.family, self._arena, self.link, self.placement
