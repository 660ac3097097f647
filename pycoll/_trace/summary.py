"""Where a traced job's time went: by call, source line and late rank, and between which ranks."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from pycoll._util.text import format_seconds

T = TypeVar("T")

_MOST_LINES = 5  # that a late rank is said to have run
_NOTABLE = 0.1  # of the time by which it is late


@dataclass
class Share:
    """Seconds, added up over the ranks."""

    calls: int = 0
    waiting: float = 0.0
    moving: float = 0.0
    caused: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))  # by rank

    @property
    def latest(self) -> str:
        """The rank that causes most of the waiting, if one does."""
        late = [rank for rank, seconds in self.caused.items() if seconds > self.waiting / 2]
        return str(late[0]) if late and self.waiting > 0.1 * self.moving else ""


class Line(NamedTuple):
    """Calls of one kind, from one source line, on communicators of one name."""

    site: str
    name: str
    communicator: str


@dataclass
class Summary:
    ranks: list[int]
    complete: bool
    dropped: int
    seconds: float = 0.0
    injected: float = 0.0
    computing: float = 0.0
    is_running: bool = False
    messages: Share = field(default_factory=Share)  # point to point
    collectives: defaultdict[str, Share] = field(default_factory=lambda: defaultdict(Share))
    caused: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    waited: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    traffic: Counter[tuple[int, int]] = field(default_factory=Counter)
    lines: defaultdict[Line, Share] = field(default_factory=lambda: defaultdict(Share))
    # The waiting that each rank caused, by the sites of its collective before and of the late one.
    delays: defaultdict[tuple[int, str, str], float] = field(
        default_factory=lambda: defaultdict(float)
    )
    ran: dict[int, dict[str, float]] = field(default_factory=dict)  # each rank's seconds by site

    @property
    def by_line(self) -> list[tuple[Line, Share]]:
        """The longest first. A released trace has no sites."""
        lines = self.lines.items() if any(line.site for line in self.lines) else ()
        return sorted(lines, key=lambda item: -item[1].waiting - item[1].moving)

    @property
    def shares(self) -> list[tuple[str, Share]]:
        """Each kind of call, the longest first."""
        shares = [
            *self.collectives.items(),
            *[("point to point", self.messages)] * self.has_messages,
        ]
        return sorted(shares, key=lambda item: -item[1].waiting - item[1].moving)

    @property
    def has_messages(self) -> bool:
        return self.messages.calls > 0

    @property
    def waiting(self) -> float:
        return sum(self.caused.values())

    @property
    def _waiting_matters(self) -> bool:
        return self.waiting > 0.1 * (self.waiting + sum(share.moving for _, share in self.shares))

    def _causes_most(self, rank: int) -> bool:
        return self.caused[rank] / self.waiting >= max(0.5, 1.75 / len(self.ranks))

    @property
    def late_rank(self) -> int | None:
        """It causes most of the waiting. Or it heads a chain: it causes some, and hardly waits."""
        if not self._waiting_matters:
            return None
        mean = self.waiting / len(self.ranks)
        heads = [r for r in self.ranks if self.waited[r] < _NOTABLE * mean < self.caused[r] / 5]
        if len(heads) == 1 and len(self.ranks) > 2:
            return heads[0]
        rank = max(self.caused, key=self.caused.__getitem__)
        return rank if self._causes_most(rank) else None

    @property
    def verdict(self) -> str:
        if (rank := self.late_rank) is not None and self._causes_most(rank):
            share = self.caused[rank] / self.waiting
            return f"Rank {rank} is late: it causes {share:.0%} of the waiting."
        if rank is not None:
            return f"Rank {rank} is late: the others wait for it, some of them through each other."
        if self._waiting_matters:
            return "No one rank is late: the ranks take turns."
        return "No rank is late: little of the time in calls is spent waiting."

    @property
    def explanation(self) -> list[str]:
        """Sentences on what was run before the waiting."""
        late, delays, said = self.late_rank, defaultdict[tuple[str, str], float](float), []
        for (rank, before, site), seconds in self.delays.items():
            if site and late in (rank, None) and self._waiting_matters:
                delays[before, site] += seconds
        for (before, site), seconds in _largest(delays, 1):
            who = "The ranks fall" if late is None else "It falls"
            way = f"between the calls at {before} and {site}" if before else f"before {site}"
            way = f"between one call at {site} and the next" if before == site else way
            if seconds > _NOTABLE * self.waiting:
                said.append(f"{who} behind mostly {way}.")
        if late is not None and (excess := self._excess(late)):
            lines = ", ".join(f"{site} (by {format_seconds(seconds)})" for site, seconds in excess)
            said.append(f"It runs longer than the other ranks at {lines}.")
        return said

    def _excess(self, late: int) -> list[tuple[str, float]]:
        """Its lines, by how much longer it computes there than the others do on average."""
        excess, others = dict(self.ran.get(late, {})), len(self.ranks) - 1
        for rank in self.ran.keys() - {late}:
            for site in excess.keys() & self.ran[rank].keys():
                excess[site] -= self.ran[rank][site] / others
        least = _NOTABLE * self.waiting / max(others, 1)
        return [
            (site, seconds) for site, seconds in _largest(excess, _MOST_LINES) if seconds > least
        ]

    @property
    def computing_note(self) -> str:
        if not self.computing or not self.seconds:
            return ""
        share = self.computing / self.seconds / len(self.ranks)
        return f" They spend {format_seconds(self.computing)} computing, {share:.0%} of their time."

    @property
    def caveats(self) -> list[str]:
        state = "is still running" if self.is_running else "failed"
        return [f"The job {state}, so the trace may be partial."] * (not self.complete) + [
            f"{self.dropped:,} later records were dropped."
        ] * (self.dropped > 0)


def _largest(seconds: Mapping[T, float], count: int) -> list[tuple[T, float]]:
    return heapq.nlargest(count, seconds.items(), key=lambda item: item[1])
