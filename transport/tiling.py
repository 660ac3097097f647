"""All splitting: items across ranks, and a message into slices. It counts in elements."""

from __future__ import annotations

from collections.abc import Iterable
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


class Tiling(NamedTuple):
    """How blocks are cut: slice i holds piece i of every block."""

    piece_length: int
    in_flight: int = 2  # slices whose sends may be on their way through the relay
    direct_from: int = NEVER  # blocks this long, in bytes, are read where they lie

    @classmethod
    def fit(
        cls, slice_nbytes: int, blocks: int, itemsize: int, in_flight: int, direct_from: int = NEVER
    ) -> Tiling:
        """The longest pieces, in whole cache lines, that keep a slice within `slice_nbytes`."""
        piece_nbytes = max(slice_nbytes // blocks // CACHE_LINE, 1) * CACHE_LINE
        return cls(max(piece_nbytes // itemsize, 1), in_flight, direct_from)

    def stride(self, length: int) -> int:
        """The length of every piece but the last, in a block of `length`."""
        return DIRECT_SLICE_NBYTES if length >= self.direct_from else self.piece_length

    def piece(self, length: int, index: int) -> tuple[int, int]:
        """The start and length of piece `index` in a block of `length`; empty past its end."""
        stride = self.stride(length)
        start = min(index * stride, length)
        return start, min(stride, length - start)

    def slices(self, lengths: Iterable[int]) -> int:
        """How many slices cover these blocks. Even an empty call has one, for its signature."""
        return max(1, *(-(-length // self.stride(length)) for length in set(lengths)))
