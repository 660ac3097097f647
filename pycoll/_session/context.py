"""What a communicator shares with its splits and duplicates, so that those are cheap.

That is its shared memory, and the one communicator of MPI's that carries the lanes between hosts.
A child takes a *row* of the first, and a *slot* of tags in the second. Each rank picks its own.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pycoll._runtime.connection import Connection, Member
from pycoll._runtime.planner import Planner
from pycoll._runtime.router import Router
from pycoll._runtime.settings import Settings
from pycoll._session.spares import Spares
from pycoll._system.hardware import Caches
from pycoll._tuning.table import Table
from pycoll._util.interrupts import is_interrupt
from pycoll._util.warnings import warn_once
from pycoll.collectives import selection
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Topology
from pycoll.errors import ConfigError
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.group import Address, Group

if TYPE_CHECKING:
    from pycoll._rehearsal.timed_rank import TimedRank
if TYPE_CHECKING or COMPILED:
    from pycoll.transport.core.link import Link
    from pycoll.transport.shm.arena import Arena

_CACHED_PLACEMENTS = 256


Share = Callable[[Any], list[Any]]  # gives every rank's value


class Offer(NamedTuple):
    """What a rank has set aside for a new communicator."""

    row: int
    mapped: int  # how many rows it has mapped
    slot: int


_ALL_ROWS = 1 << 62
NO_OFFER = Offer(0, _ALL_ROWS, 0)


class _Slots:
    """Slot 0 is the first communicator's. Once none is taken, the lanes' group is freed."""

    def __init__(self) -> None:
        self.groups: list[Group] = []
        self._free: list[int] = []
        self._next = self._taken = 1
        self._lock = threading.RLock()

    def take(self) -> int:
        with self._lock:
            self._taken += 1
            if self._free:
                return self._free.pop()
            self._next += 1
            return self._next - 1

    def give_back(self, slot: int) -> None:
        with self._lock:
            self._free.append(slot)
            self._taken -= 1
            while self.groups and not self._taken:
                self.groups.pop().free()


class Placement(NamedTuple):
    """Where one rank stands in a communicator. Many communicators may have the same."""

    topology: Topology
    router: Router


@dataclass(eq=False)
class Context:
    settings: Settings
    members: list[Member]  # the ranks of its first communicator
    own_index: int  # among those
    caches: Caches
    crowded: bool  # any of its hosts
    crowded_here: bool
    cache_share: int  # the bytes of last cache that fall to this rank
    has_spare_core: bool = False  # this host has one for each rank's progress thread
    is_intel: bool = False  # all its hosts
    arena: Arena | None = None
    single_copy: bool = False
    table: Table | None = None
    timed_rank: TimedRank | None = None  # if there is a timing
    clock_offset: float = 0.0  # from this rank's clock to rank 0's, in seconds
    may_keep_spares: bool = False
    spares: Spares = field(default_factory=Spares)
    sessions: dict[object, None] = field(default_factory=dict)  # that are open
    _far: Group | None = None
    _far_ranks: Mapping[Member, int] = field(default_factory=dict)
    _slots: _Slots = field(default_factory=_Slots)
    _placements: dict[Hashable, Placement] = field(default_factory=dict)

    def open_lanes(self, group: Group, members: Sequence[Member]) -> None:
        """Collective. The program may send on `group`, so lanes get one of their own."""
        self._far = group.for_lanes()
        self._far_ranks = {member: rank for rank, member in enumerate(members)}
        self._slots.groups.append(self._far)

    def offer(self) -> Offer:
        if self.arena is None:
            return Offer(0, _ALL_ROWS, self._slots.take())
        row = self.arena.take()
        if row >= self.arena.mapped:
            self._map(row)
        return Offer(row, self.arena.mapped, self._slots.take())

    def _map(self, row: int) -> str | None:
        """Map the arena up to `row`. Returns the reason if it cannot."""
        assert self.arena is not None
        try:
            self.arena.map_up_to(row)
        except OSError as error:
            if is_interrupt(error):
                raise
            return str(error)
        return None

    def for_child(
        self,
        offers: Sequence[Offer],
        mine: Offer,
        group: Group,
        members: Sequence[Member],
        share: Share | None,
    ) -> Context:
        """Itself, or if some rank cannot map what the child needs, one without shared memory.

        Collective on `group`, though the ranks seldom need to `share` anything. Where they may not
        wait for each other there is no `share`, and a rank that cannot map raises.
        """
        rows, mapped, _ = zip(*offers, strict=True)
        if max(rows) < min(mapped):
            return self
        if share is None:
            if why := self._map(max(rows)):
                raise MemoryError(f"rank {group.rank} cannot map shared memory ({why})")
            return self
        problems = {peer: why for peer, why in enumerate(share(self._map(max(rows)))) if why}
        if not problems:
            return self
        if self.arena is not None and mine is not NO_OFFER:
            self.arena.give_back(mine.row)
        obstacle = "rank {} cannot map shared memory ({})".format(*min(problems.items()))
        if self.settings.transport == "shm":
            if mine is not NO_OFFER:
                self._slots.give_back(mine.slot)
            raise ConfigError(f'transport "shm" cannot be used: {obstacle}')
        if group.rank == 0:
            warn_once(f"using the slower mpi transport, because {obstacle}")
        return self.over_lanes(group, members)

    def over_lanes(self, group: Group, members: Sequence[Member], **changes: Any) -> Context:
        """The like of it, without shared memory. Collective."""
        fresh: dict[str, Any] = {"spares": Spares(), "sessions": {}, "_placements": {}}
        other = replace(self, arena=None, may_keep_spares=False, **fresh | changes)
        other.open_lanes(group, members)
        return other

    def connect_first(self, group: Group, token: int) -> Connection:
        return self.connect(group, self.members, [NO_OFFER] * group.size, token)

    def connect(
        self, group: Group, members: Sequence[Member], offers: Sequence[Offer], token: int
    ) -> Connection:
        rank, topology = group.rank, self.placement(group.rank, members).topology
        near = topology.hosts.members[topology.hosts.of[rank]] if topology.shared else []
        link = self._open_link(rank, members, offers, near) if COMPILED else None
        far = None if topology.one_memory else self._far
        pairs = zip(members, offers, strict=True) if far else ()
        return Connection(
            group,
            members,
            token,
            self.settings,
            topology,
            crowded=self.crowded_here,
            stream_from=self.cache_share // 2,  # a rank reads as much as it writes
            link=link,
            neighbours={peer: members[peer].pid for peer in near if peer != rank},
            far=far,
            addresses=[Address(self._far_ranks[member], offer.slot) for member, offer in pairs],
            give_back=functools.partial(self._give_back, offers[rank], link if near else None),
        )

    def _open_link(
        self, rank: int, members: Sequence[Member], offers: Sequence[Offer], near: Sequence[int]
    ) -> Link:
        parts: list[Any] = [None] * len(members)
        for peer in near:
            assert self.arena is not None
            parts[peer] = self.arena.part(offers[peer].row, members[peer].place)
        pids, sizes = [member.pid for member in members], self.arena.sizes if self.arena else None
        return Link(rank, parts, pids, sizes, self.crowded_here)

    def _give_back(self, offer: Offer, used: Link | None) -> None:
        if self.arena is not None and used is not None:
            used.leave()
            self.arena.retire(offer.row, used)
        elif self.arena is not None:
            self.arena.give_back(offer.row)
        self._slots.give_back(offer.slot)

    def placement(self, rank: int, members: Sequence[Member]) -> Placement:
        hosts = _numbered([member.host for member in members])
        domains = _numbered([member.domain for member in members])
        modelled = self.modelled_hosts(members)
        if (found := self._placements.get(key := (rank, hosts, modelled, domains))) is None:
            if len(self._placements) >= _CACHED_PLACEMENTS:
                self._placements.clear()
            topology = self.topology(hosts, modelled, domains)
            tuning = self.table.choices_for(topology) if self.table else {}
            router = Router(Planner(rank, topology, self.settings, tuning))
            found = self._placements[key] = Placement(topology, router)
        return found

    def modelled_hosts(self, members: Sequence[Member]) -> tuple[int, ...] | None:
        if self.settings.timing is None:
            return None
        ranks, hosts = [m.world_rank for m in members], [m.host for m in members]
        return self.settings.timing._model.hosts_of(ranks, hosts)

    def topology(
        self,
        hosts: tuple[int, ...],
        modelled: tuple[int, ...] | None,
        domains: tuple[int, ...] = (),
    ) -> Topology:
        shared = self.arena is not None and can_share(hosts)
        timing = self.settings.timing
        large_host = shared and not any(hosts) and len(hosts) > selection.MANY_RANKS
        nested = large_host and not timing and 1 < len(set(domains)) <= len(hosts) // 2
        return Topology(
            Hosts(hosts),
            shared=shared,
            caches=self.caches,
            crowded=self.crowded,
            single_copy=shared and self.single_copy,
            injected_link=timing._model.break_even_on(modelled) if timing else None,
            modelled=Hosts(modelled) if modelled else None,
            domains=Hosts(domains) if nested else None,
            is_intel=self.is_intel,
        )


def _numbered(labels: list[int]) -> tuple[int, ...]:
    """From 0, in order of appearance."""
    numbers: dict[int, int] = {}
    return tuple([numbers.setdefault(label, len(numbers)) for label in labels])


def can_share(hosts: Sequence[int]) -> bool:
    """Whether shared memory is of any use to ranks on these hosts."""
    return len(set(hosts)) < max(len(hosts), 2)
