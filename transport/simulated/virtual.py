"""Runs every rank's plan in virtual time, with no data and no MPI."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycoll.timing.model import Model
from pycoll.transport.clock import Clock
from pycoll.transport.plan import Plan
from pycoll.transport.steps import Region
from pycoll.transport.tiling import Tiling


class Messages:
    """The messages of plans whose blocks have `lengths` bytes."""

    def __init__(self, lengths: Sequence[int], tiling: Tiling, slices: int) -> None:
        # Running totals, so that a run of thousands of blocks costs one subtraction.
        self._ends = [
            [0, *itertools.accumulate(tiling.piece(length, index)[1] for length in lengths)]
            for index in range(slices)
        ]

    def of(self, plan: Plan) -> Iterator[tuple[bool, int, int]]:
        """In order: whether it is a write, the peer, and the bytes."""
        steps = [
            (step.extent, list(step.remotes()), step.to)
            for step in plan.steps
            if step.to or any(step.remotes())
        ]
        for index, ends in enumerate(self._ends):
            kept = False
            for extent, remotes, peers in steps:
                nbytes = _nbytes(extent, ends) if extent else 0
                if nbytes or not index:
                    for remote in remotes:
                        if not kept:
                            yield False, remote.peer, nbytes
                        kept = remote.keep
                    for peer in peers:
                        yield True, peer, nbytes


def _nbytes(region: Region, ends: list[int]) -> int:
    blocks = region.blocks
    if isinstance(blocks, range):
        return ends[blocks.stop] - ends[blocks.start]
    return sum(ends[block + 1] - ends[block] for block in blocks)


class Outcome(NamedTuple):
    seconds: tuple[float, ...]  # when each rank finishes
    transfers: int
    nbytes: int


def run(plans: Sequence[Plan], messages: Messages, model: Model) -> Outcome:
    """All ranks enter at time zero."""
    transfers = total = 0
    clocks = [Clock(model, rank, now=lambda: 0.0) for rank in range(len(plans))]
    stamps: defaultdict[tuple[int, int], deque[float]] = defaultdict(deque)
    waiting_for: dict[int, int] = {}
    ready = deque(range(len(plans)))

    def play(rank: int) -> Iterator[None]:
        nonlocal transfers, total
        clock = clocks[rank]
        clock.begin_call()
        for writes, peer, nbytes in messages.of(plans[rank]):
            if writes:
                transfers, total = transfers + 1, total + nbytes
                stamps[rank, peer].append(clock.send(nbytes))
                if waiting_for.get(peer) == rank:
                    del waiting_for[peer]
                    ready.append(peer)
                continue
            if not stamps[peer, rank]:
                waiting_for[rank] = peer
                yield
            clock.receive(nbytes, clock.arrival(nbytes, stamps[peer, rank].popleft()))
        clock.end_call()

    players = [play(rank) for rank in range(len(plans))]
    while ready:
        next(players[ready.popleft()], None)
    if waiting_for:
        raise RuntimeError(f"the schedule deadlocks: {waiting_for}")
    return Outcome(tuple(clock.time for clock in clocks), transfers, total)
