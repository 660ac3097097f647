"""Who talks to whom: the trees and exchanges that several collectives share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pycoll.collectives.schedule import Hosts, Schedule
from pycoll.transport.steps import Region


class Edge(NamedTuple):
    """A link of a tree, and the consecutive ranks that hang below it."""

    peer: int
    below: slice


def binomial_tree(s: Schedule) -> tuple[Edge | None, list[Edge]]:
    """This rank's parent, and its children from the smallest subtree to the largest.

    Aligned runs of 1, 2, 4, ... ranks merge in pairs. The root leads any run that holds it,
    and the lowest rank leads any other. So subtrees are consecutive ranks, whatever the root.
    """

    def leader(first: int, width: int) -> int:
        return s.root if first <= s.root < first + width else first

    children: list[Edge] = []
    for width in doubling(s.size):
        mine = s.rank - s.rank % width
        other = mine ^ width
        if other >= s.size:
            continue
        parent = leader(min(mine, other), 2 * width)
        if parent != s.rank:
            return Edge(parent, slice(mine, mine + width)), children
        children.append(Edge(leader(other, width), slice(other, other + width)))
    return None, children


def doubling(size: int) -> list[int]:
    """The powers of two below `size`."""
    return [1 << bit for bit in range((size - 1).bit_length())]


def _power_of_two(size: int) -> int:
    return 1 << size.bit_length() - 1


def block_per_corner(hosts: Hosts) -> int:
    return _power_of_two(hosts.size)


class Hypercube:
    """Fits any number of ranks to a power of two: the first few pair up, and one of each sits out.

    The ranks that remain are the cube's *corners*. Neighbours pair, so rank order survives.
    The root never sits out.
    """

    def __init__(self, s: Schedule) -> None:
        self._s = s
        self.size = _power_of_two(s.size)
        self._pairs = s.size - self.size
        self.partner = s.rank ^ 1 if s.rank < 2 * self._pairs else None
        self.corner = self.corner_of(s.rank)
        self.sits_out = self.rank_at(self.corner) != s.rank

    def corner_of(self, rank: int) -> int:
        return rank // 2 if rank < 2 * self._pairs else rank - self._pairs

    def rank_at(self, corner: int) -> int:
        if corner == self.corner_of(self._s.root):
            return self._s.root
        return 2 * corner if corner < self._pairs else corner + self._pairs

    def across(self, distance: int) -> int:
        return self.rank_at(self.corner ^ distance)

    def enter(self, work: Region) -> Region:
        """Fold each pair into one corner. Returns where this corner's operand lies."""
        s = self._s
        if self.partner is None:
            return s.input
        if self.sits_out:
            s.write(self.partner, s.input)
        else:
            s.read_reduce(self.partner, s.input, into=work)
        return work

    def leave(self) -> None:
        """Hand the result to the ranks that sat out."""
        if self.partner is not None and self.sits_out:
            self._s.read(self.partner, into=self._s.output)
        elif self.partner is not None:
            self._s.write(self.partner, self._s.output)

    def halves(self) -> Iterator[tuple[int, slice, slice]]:
        """For each round of recursive halving: the distance, the blocks kept, those given away."""
        first, count = 0, self.size
        for distance in doubling(self.size):
            count //= 2
            low, high = slice(first, first + count), slice(first + count, first + 2 * count)
            kept, given = (high, low) if self.corner & distance else (low, high)
            first = kept.start
            yield distance, kept, given

    def halve(self, mine: Region, work: Region) -> None:
        """Leave each corner with one finished block in `work`."""
        if self.size == 1:
            self._s.copy(mine, into=work)
        for distance, kept, given in self.halves():
            self._s.write(self.across(distance), mine[given])
            self._s.read_reduce(self.across(distance), mine[kept], into=work[kept])
            mine = work


def pass_round_ring(s: Schedule) -> None:
    """Each rank has its own block of the output and has sent it on; circulate the rest."""
    for distance in range(1, s.size):
        onward = [s.ahead(1)] if distance + 1 < s.size else []
        s.read(s.ahead(-1), into=s.output[s.ahead(-distance)], to=onward)


def fold_round_ring(s: Schedule, share: bool) -> None:
    """Finish block r on rank r by passing partial results round; with `share`, send it on."""
    if s.size == 1:
        s.copy(s.input, into=s.output)
        return
    before, after = s.ahead(-1), s.ahead(1)
    s.write(after, s.input[before])
    for distance in range(2, s.size):
        s.fold([before, s.input[s.ahead(-distance)]], to=after)
    s.fold([before, s.input[s.rank]], into=s.output[s.rank], to=after if share else ())


def fold_own_block(s: Schedule, into: Region | None, to: list[int]) -> None:
    """Send every block to its owner, and fold all ranks' shares of this one in a single pass."""
    for peer in s.others:
        s.write(peer, s.input[peer])
    s.fold_ranks(range(s.size), s.input[s.rank], into, to)
