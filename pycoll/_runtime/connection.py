"""One communicator's ranks, and this rank's ways to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pycoll._runtime.settings import Settings
from pycoll.collectives.selection import Topology
from pycoll.transport.channel import Lane, Mixed
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.group import Address, Group

if TYPE_CHECKING or COMPILED:
    from pycoll.transport.shm.pipes import PipeLane


class Member(NamedTuple):
    """A rank, as all the communicators that are made from one know it."""

    host: int
    place: int  # among the ranks of its host
    pid: int
    world_rank: int
    domain: int = 0  # within its host; see `hardware.domains`


@dataclass(eq=False)
class Connection:
    """It owns `group`."""

    group: Group
    members: Sequence[Member]
    token: int  # the same on all its ranks, and unlike any other communicator's
    settings: Settings
    topology: Topology
    crowded: bool  # this host
    stream_from: int  # the length of output from which it is stored past the cache
    link: Any  # `None` without the compiled core
    neighbours: dict[int, int]  # the other ranks that share this one's memory, with their pids
    far: Group | None  # carries the lanes to the rest. Other communicators may use it too
    addresses: Sequence[Address]  # in `far`
    give_back: Callable[[], None]  # what it has taken of the memory and the addresses
    children: int = 0  # how many have been made from it
    origin: tuple[str, int] | None = None  # the call that made it, and its parent's token

    @functools.cached_property
    def ranks(self) -> dict[int, int]:
        """By their ranks in the world."""
        return {member.world_rank: rank for rank, member in enumerate(self.members)}

    def open_lane(self, index: int) -> Lane:
        rank, tally = self.group.rank, np.zeros(2 * len(self.members), np.int64)
        far = self.far.lane(index, tally, rank, self.addresses) if self.far else None
        if far and not self.topology.shared:
            return far
        near = PipeLane(self.link, index, tally, self.topology.single_copy, self.stream_from)
        return Mixed(tally, near, far, frozenset({rank, *self.neighbours})) if far else near

    def lost(self) -> Collection[int]:
        lost = self.far.lost() if self.far else ()
        return [rank for rank, address in enumerate(self.addresses) if address.rank in lost]

    def close(self) -> None:
        self.give_back()
        self.group.free()
        del self.give_back, self.link
