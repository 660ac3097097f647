"""Type maps: where in memory each byte of a message lies, counted from an origin.

This is the plain form, which copies through NumPy's views. `typemaps.pyx` has the same interface,
over `core/src/typemap.h`. Offsets and strides are in bytes, and may be negative.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array

_BYTE = np.dtype(np.uint8)


class TypeMap:
    """A run of `nbytes` bytes. Its subclasses are the other kinds.

    Every byte lies in [low, high).
    """

    def __init__(self, nbytes: int, low: int, high: int) -> None:
        self.nbytes, self.low, self.high = nbytes, low, high

    def views(self, origin: int, start: int, end: int) -> Iterator[Array]:
        """Arrays of bytes that hold a range of the map's, each in C order."""
        yield nd.at(origin + start, _BYTE, (end - start,), None, None)


class _Strided(TypeMap):
    def __init__(self, count: int, stride: int, item: TypeMap) -> None:
        reach = (count - 1) * stride
        super().__init__(count * item.nbytes, item.low + min(reach, 0), item.high + max(reach, 0))
        self.count, self.stride, self.item = count, stride, item

    def views(self, origin: int, start: int, end: int) -> Iterator[Array]:
        size, strides, inner = self.item.nbytes, [self.stride], self.item
        shape: list[int] = []
        while type(inner) is _Strided and len(shape) < 32:
            shape.append(inner.count)
            strides.append(inner.stride)
            inner = inner.item
        while start < end:
            index, skipped = divmod(start, size)
            at, whole = origin + index * self.stride, (end - start) // size
            if whole and not skipped and type(inner) is TypeMap:
                yield nd.at(at, _BYTE, (whole, *shape, inner.nbytes), (*strides, 1), None)
                start += whole * size
            else:
                span = min(size - skipped, end - start)
                yield from self.item.views(at, skipped, skipped + span)
                start += span


class _Listed(TypeMap):
    """Without `items`, all are runs."""

    def __init__(self, offsets: Array, lengths: Array, items: list[TypeMap] | None) -> None:
        lows, highs = offsets, offsets + lengths
        if items is not None:
            lows, highs = offsets + [i.low for i in items], offsets + [i.high for i in items]
        bounds = (lows[lengths > 0].min(), highs[lengths > 0].max()) if lengths.any() else (0, 0)
        super().__init__(int(lengths.sum()), *map(int, bounds))
        self.offsets, self.ends, self.items = offsets, lengths.cumsum(), items

    def views(self, origin: int, start: int, end: int) -> Iterator[Array]:
        while start < end:
            index = int(self.ends.searchsorted(start, "right"))
            skipped = start - (int(self.ends[index - 1]) if index else 0)
            span = min(int(self.ends[index]), end) - start
            item = _NOTHING if self.items is None else self.items[index]
            yield from item.views(origin + int(self.offsets[index]), skipped, skipped + span)
            start += span


_NOTHING = TypeMap(0, 0, 0)


def run(nbytes: int) -> TypeMap:
    return TypeMap(nbytes, 0, nbytes)


def is_run(typemap: TypeMap) -> bool:
    return type(typemap) is TypeMap


def strided(count: int, stride: int, item: TypeMap) -> TypeMap:
    """The i-th of `count` items lies at `i * stride`. Axes are merged where that moves no byte."""
    if count == 1:
        return item
    if not count * item.nbytes or (is_run(item) and stride == item.nbytes):
        return run(count * item.nbytes)
    if type(item) is _Strided and stride == item.count * item.stride:
        return _Strided(count * item.count, item.stride, item.item)
    return _Strided(count, stride, item)


def indexed(indices: Array, stride: int, item: TypeMap) -> TypeMap:
    """The i-th item lies at `indices[i] * stride`. It keeps `indices`, a packed int64 vector."""
    items = None if is_run(item) else [item] * len(indices)
    return _Listed(indices * stride, np.full(len(indices), item.nbytes), items)


def listed(offsets: list[int], items: list[TypeMap]) -> TypeMap:
    lengths = np.array([item.nbytes for item in items], np.int64)
    return _Listed(np.array(offsets, np.int64), lengths, items)


def runs(offsets: Array, lengths: Array) -> TypeMap:
    """`listed`, for runs alone. It keeps `offsets`, a packed int64 vector."""
    return _Listed(offsets, lengths, None)


class Mapped:
    """The memory that a type map describes. It keeps `owner` alive."""

    def __init__(self, origin: int, typemap: TypeMap, owner: object, is_writable: bool) -> None:
        self.origin, self.typemap, self.owner = origin, typemap, owner
        self.is_writable = is_writable


Memory: TypeAlias = "Array | Mapped"  # an array here is a packed one


def mapped(origin: int, typemap: TypeMap, owner: object, is_writable: bool) -> Mapped:
    return Mapped(origin, typemap, owner, is_writable)


def is_mapped(memory: object) -> bool:
    return type(memory) is Mapped


def _as_mapped(memory: Memory) -> Mapped:
    if isinstance(memory, Mapped):
        return memory
    return Mapped(nd.start_of(memory), run(memory.nbytes), memory, nd.is_writable(memory))


def nbytes(memory: Memory | None) -> int:
    return memory.typemap.nbytes if isinstance(memory, Mapped) else nd.nbytes(memory)


def is_writable(memory: Memory) -> bool:
    return _as_mapped(memory).is_writable


def _pairs(memory: Memory, start: int, array: Array, at: int, length: int) -> Iterator[Any]:
    known = _as_mapped(memory)
    for view in known.typemap.views(known.origin, start, start + length) if length else ():
        yield view, nd.span(array, at, view.size).reshape(view.shape)
        at += view.size


def pack(memory: Memory, start: int, into: Array, at: int, length: int) -> None:
    """Copy `length` of the memory's bytes, from `start` on, to byte `at` of a packed array."""
    for view, packed in _pairs(memory, start, into, at, length):
        packed[...] = view


def unpack(memory: Memory, start: int, source: Array, at: int, length: int) -> None:
    """The reverse of `pack`."""
    for view, packed in _pairs(memory, start, source, at, length):
        view[...] = packed


def copy_of(memory: Memory) -> Array:
    """Its bytes, in a vector of their own."""
    copy = nd.vector(_BYTE, nbytes(memory))
    pack(memory, 0, copy, 0, len(copy))
    return copy


def may_overlap(first: Memory, second: Memory) -> bool:
    """False if the two are known to share no byte."""
    one, other = _as_mapped(first), _as_mapped(second)
    low = max(one.origin + one.typemap.low, other.origin + other.typemap.low)
    return low < min(one.origin + one.typemap.high, other.origin + other.typemap.high)


def add_at(into: Array, indices: Array, values: Array) -> bool:
    """`np.add.at` for packed arrays of one dtype and indices in range, if there is a kernel."""
    return False
