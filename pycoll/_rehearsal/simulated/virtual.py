"""Runs every rank's plan in virtual time, with no data and no MPI."""

from __future__ import annotations

import heapq
import itertools
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pycoll._rehearsal.clock import Clock, Message
from pycoll.timing.model import Model
from pycoll.transport.plan import Plan
from pycoll.transport.steps import Region
from pycoll.transport.tiling import Tiling


class Messages:
    """The messages of plans whose blocks have `lengths` bytes."""

    def __init__(self, lengths: Sequence[int], tiling: Tiling, slices: int) -> None:
        # Slices are alike, but for the first and those in which or after which a block ends.
        last = {length // tiling.stride(length) for length in set(lengths)}
        edges = {0, 1, slices, *last, *(index + 1 for index in last)}
        self._runs = [
            range(*pair) for pair in itertools.pairwise(sorted(edges)) if pair[0] < slices
        ]
        # Running totals, so that a run of thousands of blocks costs one subtraction.
        self._ends = [
            [0, *itertools.accumulate(tiling.piece(length, run.start)[1] for length in lengths)]
            for run in self._runs
        ]

    def of(self, plan: Plan) -> Iterator[Message]:
        """All ranks' are held at once, so this packs them and lets go of the plan."""
        steps = [
            (step.extent, remotes, step.to)
            for step in plan.steps
            if (remotes := list(step.remotes())) or step.to
        ]
        packed = []
        for run, ends in zip(self._runs, self._ends, strict=True):
            words, kept = array("q"), False
            for extent, remotes, peers in steps:
                nbytes = _nbytes(extent, ends) if extent else 0
                if nbytes or not run.start:
                    for remote in remotes:
                        if not kept:
                            words.extend((remote.peer, nbytes))
                        kept = remote.keep
                    for peer in peers:
                        words.extend((~peer, nbytes))
            if words:
                packed.append((run, words))
        return _unpacked(packed)


def _unpacked(packed: Sequence[tuple[range, Sequence[int]]]) -> Iterator[Message]:
    for run, words in packed:
        for _ in run:
            for at in range(0, len(words), 2):
                peer = words[at]
                yield peer < 0, ~peer if peer < 0 else peer, words[at + 1]


def _nbytes(region: Region, ends: list[int]) -> int:
    blocks = region.blocks
    if isinstance(blocks, range):
        return ends[blocks.stop] - ends[blocks.start]
    return sum(ends[block + 1] - ends[block] for block in blocks)


class Outcome(NamedTuple):
    seconds: tuple[float, ...]  # when each rank finishes
    transfers: int
    nbytes: int


class _Uplink:
    def __init__(self) -> None:
        self._free_at = 0.0

    def reserve(self, moment: float, seconds: float) -> float:
        start = max(moment, self._free_at)
        self._free_at = start + seconds
        return start


def run(
    hosts: Sequence[int], messages_of: Callable[[int], Iterator[Message]], model: Model
) -> Outcome:
    """All ranks enter at time zero. `hosts` has each one's, and those of a host are consecutive."""
    transfers = total = 0
    ranks = len(hosts)
    seconds = [0.0] * ranks
    # For each reader, by writer. Most pairs have one stamp, which a queue would dwarf.
    stamps: list[dict[int, float | deque[float]]] = [{} for _ in range(ranks)]
    waiting_for: dict[int, int] = {}
    ready = deque(range(ranks))
    queueing: list[tuple[float, int]] = []  # for a shared link, which goes to the earliest
    lags = dict(model.stragglers)

    def play(rank: int, near: range, uplink: _Uplink | None) -> Iterator[None]:
        nonlocal transfers, total
        clock, inbox = Clock(model, rank, near, uplink), stamps[rank]
        clock.begin_call(lags.get(rank, 0.0))
        for writes, peer, nbytes in messages_of(rank):
            if writes:
                if uplink is not None and peer not in near:
                    heapq.heappush(queueing, (clock.time, rank))
                    yield
                transfers, total = transfers + 1, total + nbytes
                _put(stamps[peer], rank, clock.send(peer, nbytes))
                if waiting_for.get(peer) == rank:
                    del waiting_for[peer]
                    ready.append(peer)
                continue
            if peer not in inbox:
                waiting_for[rank] = peer
                yield
            clock.receive(peer, nbytes, _take(inbox, peer))
        clock.end_call()
        seconds[rank] = clock.time

    players: list[Iterator[None]] = []
    for _, group in itertools.groupby(hosts):
        near = range(len(players), len(players) + len(list(group)))
        uplink = _Uplink() if len(near) > 1 else None
        players += [play(rank, near, uplink) for rank in near]
    while ready or queueing:
        next(players[ready.popleft() if ready else heapq.heappop(queueing)[1]], None)
    if waiting_for:
        raise RuntimeError(f"the schedule deadlocks: {waiting_for}")
    return Outcome(tuple(seconds), transfers, total)


def _put(inbox: dict[int, float | deque[float]], writer: int, stamp: float) -> None:
    earlier = inbox.get(writer)
    if isinstance(earlier, deque):
        earlier.append(stamp)
    else:
        inbox[writer] = stamp if earlier is None else deque((earlier, stamp))


def _take(inbox: dict[int, float | deque[float]], writer: int) -> float:
    held = inbox[writer]
    if not isinstance(held, deque):
        del inbox[writer]
        return held
    if len(held) == 1:
        del inbox[writer]
    return held.popleft()
