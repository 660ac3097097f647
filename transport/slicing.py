"""A plan's steps as byte ranges, for one slice of one layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pycoll.transport.plan import Plan
from pycoll.transport.steps import SCRATCH, Region, Remote, Step
from pycoll.transport.tiling import Layout, Tiling


class Place(NamedTuple):
    """Byte ranges of one buffer, with neighbours merged."""

    buffer: int
    spans: list[slice]


class Move(NamedTuple):
    step: Step
    position: int  # in the plan
    sources: list[Place | Remote]
    into: Place | None
    pieces: list[tuple[int, int]]  # where each block's piece starts in its buffer, and its length
    nbytes: int  # as it travels
    direct: bool


def scratch_nbytes(plan: Plan, layout: Layout, tiling: Tiling, itemsize: int) -> int:
    """The size of each of the plan's scratch buffers."""
    return plan.blocks * _scratch_stride(layout, tiling) * itemsize


def _scratch_stride(layout: Layout, tiling: Tiling) -> int:
    return min(max(map(max, layout.lengths)), tiling.piece_length)


def moves_of_slice(
    plan: Plan, layout: Layout, tiling: Tiling, itemsizes: Sequence[int], index: int
) -> list[Move]:
    """Steps with nothing left to move are dropped, except in the first slice."""
    stride = _scratch_stride(layout, tiling) if plan.scratch_buffers else 0

    def place(region: Region, pieces: list[tuple[int, int]]) -> Place:
        buffer = region.buffer
        itemsize = itemsizes[min(buffer, SCRATCH)]
        spans: list[slice] = []
        for block, (start, length) in zip(region.blocks, pieces, strict=True):
            if length:
                at = block * stride if buffer >= SCRATCH else layout.offsets[buffer][block] + start
                first, end = at * itemsize, (at + length) * itemsize
                if spans and spans[-1].stop == first:
                    first = spans.pop().start
                spans.append(slice(first, end))
        return Place(buffer, spans or [slice(0, 0)])

    moves = []
    for position, step in enumerate(plan.steps):
        extent = step.extent or Region(SCRATCH, ())
        lengths = [layout.lengths[min(extent.buffer, SCRATCH)][block] for block in extent.blocks]
        pieces = [tiling.piece(length, index) for length in lengths]
        count = sum(length for _, length in pieces)
        if count or not index:
            offsets = layout.offsets[min(extent.buffer, SCRATCH - 1)]
            starts = [offsets[block] for block in extent.blocks]
            moves.append(
                Move(
                    step,
                    position,
                    [s if isinstance(s, Remote) else place(s, pieces) for s in step.sources],
                    place(step.into, pieces) if step.into else None,
                    [(at + start, n) for at, (start, n) in zip(starts, pieces, strict=True)],
                    count * itemsizes[SCRATCH],
                    direct=bool(lengths) and lengths[0] >= tiling.direct_from,
                )
            )
    return moves
