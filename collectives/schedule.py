"""What an algorithm writes on: one rank's transfers, in block indices."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pycoll.transport.steps import INPUT, OUTPUT, SCRATCH, Region, Remote, Step

Peers = int | Iterable[int]
Operand = Region | Remote | int  # an int is a peer: its next message


@dataclass(frozen=True)
class Hosts:
    """Where the ranks are: `of[rank]` is its host. Hosts are numbered in order of appearance."""

    of: tuple[int, ...]

    @classmethod
    def one(cls, size: int) -> Hosts:
        return cls((0,) * size)

    @property
    def size(self) -> int:
        return len(self.of)

    @cached_property
    def members(self) -> list[list[int]]:
        members: list[list[int]] = [[] for _ in range(max(self.of) + 1)]
        for rank, host in enumerate(self.of):
            members[host].append(rank)
        return members

    @cached_property
    def consecutive(self) -> bool:
        """Whether folding host by host keeps rank order."""
        return list(self.of) == sorted(self.of)


class Schedule:
    """Records one rank's steps.

    A write never waits for its reader, and its region may be overwritten at once. Wherever a
    method takes `to`, the result also goes to those peers, in the same pass over memory. Peers
    that lie outside the group are skipped there, so the ends of a chain need no special case.
    """

    def __init__(self, rank: int, hosts: Hosts, root: int, blocks: int) -> None:
        self.rank = rank
        self.size = hosts.size
        self.hosts = hosts
        self.root = root
        self.input = Region(INPUT, range(blocks))
        self.output = Region(OUTPUT, range(blocks))
        self.steps: list[Step] = []
        self._members: Sequence[int] = range(hosts.size)
        self._buffers = itertools.count(SCRATCH)

    @property
    def others(self) -> list[int]:
        """Every other rank, starting after this one, so that ranks do not all pick one first."""
        return [*range(self.rank + 1, self.size), *range(self.rank)]

    def ahead(self, distance: int) -> int:
        """The rank `distance` further round the ring."""
        return (self.rank + distance) % self.size

    def scratch(self) -> Region:
        """A new buffer with the input's blocks. It takes the memory of one slice."""
        return Region(next(self._buffers), self.input.blocks)

    def group(
        self, members: Sequence[int], input: Region, output: Region, root: int = 0
    ) -> Schedule:
        """A view for running another algorithm among `members`, this rank being one of them."""
        view = copy.copy(self)
        view.rank, view.size, view.root = members.index(self.rank), len(members), root
        view.input, view.output = input, output
        if isinstance(members, range) and members.step == 1:  # with no list of all ranks on each
            view._members = self._members[members.start : members.stop]
        else:
            view._members = [self._members[member] for member in members]
        return view

    def fold(self, operands: Iterable[Operand], into: Region | None = None, to: Peers = ()) -> None:
        """Fold the operands from left to right; none at all give the op's identity."""
        sources = tuple(map(self._source, operands))
        wanted = (to,) if isinstance(to, int) else to
        peers = tuple(self._members[peer] for peer in wanted if 0 <= peer < self.size)
        if len(sources) == 1 and sources[0] == into:
            into = None
        if into is not None or peers:
            self.steps.append(Step(sources, into, peers))

    def fold_ranks(
        self, ranks: Iterable[int], mine: Region, into: Region | None = None, to: Peers = ()
    ) -> None:
        """Fold one message from each of `ranks`, with `mine` in this rank's place."""
        self.fold([mine if rank == self.rank else rank for rank in ranks], into, to)

    def copy(self, source: Region, into: Region, to: Peers = ()) -> None:
        self.fold([source], into, to)

    def write(self, to: Peers, source: Region) -> None:
        """Offer `source` to one peer or several. Within a host it is staged once for them all."""
        self.fold([source], None, to)

    def read(self, peer: int, into: Region, to: Peers = ()) -> None:
        self.fold([peer], into, to)

    def read_reduce(
        self, peer: int, mine: Region, into: Region | None = None, to: Peers = ()
    ) -> None:
        """Fold the peer's message with `mine`, the lower rank's on the left."""
        self.fold_ranks(sorted((peer, self.rank)), mine, into, to)

    def post(self, to: Peers) -> None:
        self.fold([], None, to)

    def wait(self, peer: int) -> None:
        self.steps.append(Step((self._source(peer),)))

    def peek(self, peer: int) -> Remote:
        """The peer's next message as an operand, left in place for the next step to take."""
        return Remote(self._members[peer], keep=True)

    def _source(self, operand: Operand) -> Region | Remote:
        return Remote(self._members[operand]) if isinstance(operand, int) else operand
