"""What a communicator shares with its splits and duplicates, so that those are cheap."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from pycoll._setup.settings import Settings
from pycoll._setup.station import Station
from pycoll._tuning.table import Table
from pycoll._util.interrupts import is_interrupt
from pycoll._util.warnings import warn_once
from pycoll.collectives import selection
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Topology, Tuned
from pycoll.errors import ConfigError
from pycoll.transport.hardware import Caches

if TYPE_CHECKING:
    from pycoll.transport.shm.arena import Arena

_CACHED_PLACEMENTS = 256

# For a new communicator: the row of the arena that a rank has taken, and how many it has mapped.
Offer: TypeAlias = tuple[int, int]
NO_OFFER: Offer = (0, sys.maxsize)


class Member(NamedTuple):
    """A rank of the family's first communicator."""

    host: int
    place: int  # among the ranks of its host
    pid: int
    world_rank: int
    domain: int = 0  # within its host; see `hardware.domains`


@dataclass
class Placement:
    """Where one rank stands in a communicator. Many communicators may have the same."""

    topology: Topology
    tuning: Mapping[tuple[str, int], Tuned]
    router: Any = None  # made by the first communicator that needs it


@dataclass
class Family:
    settings: Settings
    members: list[Member]
    caches: Caches
    crowded: bool  # any of its hosts
    crowded_here: bool
    cache_share: int  # the bytes of last cache that fall to this rank
    has_spare_core: bool = False  # this host has one for each rank's progress thread
    is_intel: bool = False  # all its hosts
    arena: Arena | None = None
    single_copy: bool = False
    table: Table | None = None
    station: Station | None = None  # if there is a timing
    clock_offset: float = 0.0  # from this rank's clock to rank 0's, in seconds
    _placements: dict[Hashable, Placement] = field(default_factory=dict)

    def offer(self) -> Offer:
        if self.arena is None:
            return NO_OFFER
        row = self.arena.take()
        if row >= self.arena.mapped:
            self._map(row)
        return row, self.arena.mapped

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
        self, offers: Sequence[Offer], rank: int, share: Callable[[Any], list[Any]]
    ) -> Family:
        """Itself, or if some rank cannot map what the child needs, one without shared memory.

        Collective, though the ranks seldom need to `share` anything.
        """
        rows, mapped = zip(*offers, strict=True)
        if max(rows) < min(mapped):
            return self
        problems = {peer: why for peer, why in enumerate(share(self._map(max(rows)))) if why}
        if not problems:
            return self
        if self.arena is not None and offers[rank] != NO_OFFER:
            self.arena.give_back(rows[rank])
        obstacle = "rank {} cannot map shared memory ({})".format(*min(problems.items()))
        if self.settings.transport == "shm":
            raise ConfigError(f'transport "shm" cannot be used: {obstacle}')
        if rank == 0:
            warn_once(f"using the slower mpi transport, because {obstacle}")
        return replace(self, arena=None, _placements={})

    def placement(self, rank: int, members: Sequence[Member]) -> Placement:
        hosts = _numbered([member.host for member in members])
        domains = _numbered([member.domain for member in members])
        modelled = self.modelled_hosts(members)
        if (found := self._placements.get(key := (rank, hosts, modelled, domains))) is None:
            if len(self._placements) >= _CACHED_PLACEMENTS:
                self._placements.clear()
            topology = self.topology(hosts, modelled, domains)
            tuning = self.table.choices_for(topology) if self.table else {}
            found = self._placements[key] = Placement(topology, tuning)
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
