"""All splitting: items across ranks, and a message into slices. It counts in elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

NEVER = 1 << 62  # a length that no block reaches
CACHE_LINE = 64
# A block that is read where it lies needs no slot, so its slices are only as short as it takes to
# answer Ctrl-C and to see progress.
DIRECT_SLICE_NBYTES = 8 << 20


class Split(NamedTuple):
    """`front` parts of `front_size` items, then parts of `tail_size`, `used` parts in all."""

    used: int
    front_size: int
    tail_size: int
    front: int


def split(items: int, parts: int) -> Split:
    """Deal `items` out as `numpy.array_split` does."""
    used = min(items, parts)
    if used == 0:
        return Split(0, 0, 0, 0)
    front_size = -(-items // used)
    return Split(used, front_size, front_size - 1, items - (front_size - 1) * used)


def part_lengths(items: int, parts: int) -> list[int]:
    """The length of each part of `split`, empty ones included."""
    used, front_size, tail_size, front = split(items, parts)
    return [front_size] * front + [tail_size] * (used - front) + [0] * (parts - used)


class Layout(NamedTuple):
    """Where the blocks of a call lie. Each field is indexed by buffer, then by block."""

    lengths: tuple[Sequence[int], Sequence[int], Sequence[int]]  # input, output, scratch
    offsets: tuple[Sequence[int], Sequence[int]]  # input, output

    @classmethod
    def of(
        cls, lengths: Sequence[int], whole_input: bool = True, whole_output: bool = True
    ) -> Layout:
        """Blocks of these lengths. A buffer holds them all in order, or just this rank's."""
        lengths = tuple(lengths)
        starts, alone = _starts(lengths), (0,) * len(lengths)
        offsets = (starts if whole_input else alone, starts if whole_output else alone)
        return cls((lengths, lengths, lengths), offsets)

    @classmethod
    def exchange(cls, sent: Sequence[int], received: Sequence[int], padded: int) -> Layout:
        """An alltoall, whose scratch blocks carry anyone's data and so are all `padded` long."""
        lengths = (tuple(sent), tuple(received), (padded,) * len(sent))
        return cls(lengths, (_starts(sent), _starts(received)))


def _starts(lengths: Sequence[int]) -> tuple[int, ...]:
    return (0, *itertools.accumulate(lengths[:-1]))


class Tiling(NamedTuple):
    """How blocks are cut: slice i holds piece i of every block."""

    piece_length: int
    window: int = 2  # slices in flight over MPI
    direct_from: int = NEVER  # blocks this long, in bytes, are read where they lie

    @classmethod
    def fit(
        cls, slice_nbytes: int, blocks: int, itemsize: int, window: int, direct_from: int = NEVER
    ) -> Tiling:
        """The longest pieces, in whole cache lines, that keep a slice within `slice_nbytes`."""
        piece_nbytes = max(slice_nbytes // blocks // CACHE_LINE, 1) * CACHE_LINE
        return cls(max(piece_nbytes // itemsize, 1), window, direct_from)

    def stride(self, length: int) -> int:
        """The length of every piece but the last, in a block of `length`."""
        return DIRECT_SLICE_NBYTES if length >= self.direct_from else self.piece_length

    def piece(self, length: int, index: int) -> tuple[int, int]:
        """The start and length of piece `index` in a block of `length`; empty past its end."""
        stride = self.stride(length)
        start = min(index * stride, length)
        return start, min(stride, length - start)

    def slices(self, layout: Layout) -> int:
        """How many slices cover the layout. Even an empty call has one, to carry its signature."""
        lengths = set(itertools.chain(*layout.lengths))
        return max(1, *(-(-length // self.stride(length)) for length in lengths))
