# mypy: no-warn-return-any
"""Memory in any layout, as a call's operand: bytes in blocks, one for each rank or one in all.

A call works on a buffer where it lies. If that is not one run of bytes, a type map says where.
"""

from __future__ import annotations

from typing import Any

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Words
from pycoll.transport import typemaps
from pycoll.transport.typemaps import Mapped, Memory, TypeMap

# A shorter view is copied, since a call on packed arrays can run inline.
MAPPED_FROM_NBYTES = 4096
_SLOTS, _MASK = 61, (1 << 40) - 1


class Buffer:
    def view(self) -> Any:
        """All its bytes where they lie, as `Memory`; `None` if they must be copied."""
        return None

    def packed(self) -> Array | None:
        """A packed array of any dtype that has just its bytes, if they are one run."""
        view = self.view()
        return view if nd.is_array(view) else None

    def read(self) -> Any:
        """All its bytes, as `Memory`: where they lie, or a copy."""
        raise NotImplementedError

    def lengths(self) -> list[int] | None:
        """Of its blocks, in bytes, unless those are all alike."""
        return None

    def length_of(self, block: int) -> int:
        """-1 if it takes any."""
        return -1

    def misfit(self, block: int, nbytes: int) -> tuple[str, str] | None:
        """If another length for a block means that the ranks disagree: words for each of them."""
        return None

    def is_apart(self, view: Memory, source: Memory) -> bool:
        """Whether a call may store into its `view` while it reads `source`."""
        return not typemaps.may_overlap(view, source)

    def write(self, data: Array, lengths: list[int]) -> Any:
        """Store the blocks that have come. What it returns is the call's result."""
        raise NotImplementedError


class Arrays(Buffer):
    """The bytes of some arrays of any strides, one after the other.

    `lengths` cuts them into blocks, which must then be filled exactly. `item` names their dtype.
    """

    def __init__(self, arrays: list[Array], lengths: list[int] | None, item: str) -> None:
        self._arrays, self._lengths, self._item = arrays, lengths, item

    def view(self) -> Any:
        return of_all(self._arrays)

    def read(self) -> Any:
        return of_all(self._arrays)

    def lengths(self) -> list[int] | None:
        return self._lengths

    def length_of(self, block: int) -> int:
        return -1 if self._lengths is None else self._lengths[block]

    def misfit(self, block: int, nbytes: int) -> tuple[str, str] | None:
        itemsize = nd.itemsize(nd.dtype(self._arrays[0]))
        sent, expected = nbytes // itemsize, self.length_of(block) // itemsize
        return f"{self._item}[{sent}]", f"{self._item}[{expected}]"

    def write(self, data: Array, lengths: list[int]) -> Any:
        typemaps.unpack(of_all(self._arrays), 0, data, 0, nd.nbytes(data))


# The memory of arrays. Their bytes go in C order.


class _Recent:
    """A type map with all that it was made from. Making one takes as long as a short call."""

    def __init__(self, array: Array, axis: int, rows: list[int], typemap: TypeMap) -> None:
        self.typemap, self.axis, self.count = typemap, axis, len(rows)
        self.ndim, self.itemsize = nd.ndim(array), nd.itemsize(nd.dtype(array))
        self._memory = nd.zero_words(2 * self.ndim + self.count)
        self._words, self.rows = nd.words(self._memory, 0), nd.words(self._memory, 2 * self.ndim)
        for each in range(self.ndim):
            self._words[each] = nd.dims(array)[each]
            self._words[self.ndim + each] = nd.strides(array)[each]
        for part in range(self.count):
            self.rows[part] = rows[part]

    def is_for(self, array: Array, axis: int) -> bool:
        if axis != self.axis or nd.ndim(array) != self.ndim:
            return False
        dims, strides, words = nd.dims(array), nd.strides(array), self._words
        for each in range(self.ndim):
            if dims[each] != words[each] or strides[each] != words[self.ndim + each]:
                return False
        return nd.itemsize(nd.dtype(array)) == self.itemsize

    def has_rows(self, rows: Words, step: int, count: int) -> bool:
        for part in range(min(count, self.count)):
            if rows[part * step] != self.rows[part]:
                return False
        return count == self.count


_slabs: list[Any] = [None] * _SLOTS
_cuts: list[Any] = [None] * _SLOTS


def _slot_of(array: Array, axis: int, rows: int) -> int:
    mixed = axis + 1 + 7 * rows
    for each in range(nd.ndim(array)):
        mixed = mixed * 31 + nd.dims(array)[each] + 5 * nd.strides(array)[each] & _MASK
    return mixed % _SLOTS


def slab_of(array: Array, axis: int, length: int) -> TypeMap:
    """Of the first `length` indices along an axis, or with axis -1 of the whole array."""
    slot = _slot_of(array, axis, length)
    recent = _slabs[slot]
    if recent is not None and recent.is_for(array, axis) and recent.rows[0] == length:
        return recent.typemap
    typemap = _make_slab(array, axis, length)
    _slabs[slot] = _Recent(array, axis, [length], typemap)
    return typemap


def _make_slab(array: Array, axis: int, length: int) -> TypeMap:
    typemap = typemaps.run(nd.itemsize(nd.dtype(array)))
    dims, strides = nd.dims(array), nd.strides(array)
    for inner in range(nd.ndim(array) - 1, -1, -1):
        count = length if inner == axis else dims[inner]
        typemap = typemaps.strided(count, strides[inner], typemap)
    return typemap


def within(array: Array, offset: int, typemap: TypeMap) -> Mapped:
    """`offset` counts from the array's first element."""
    return typemaps.mapped(nd.start_of(array) + offset, typemap, array, nd.is_writable(array))


def of(given: Any) -> Any:
    """An array of any strides as `Memory`. What is that already, or `None`, stays as it is."""
    if not nd.is_array(given) or nd.is_packed(given):
        return given
    return within(given, 0, slab_of(given, -1, 0))


def of_all(arrays: list[Array]) -> Any:
    """One after the other, as `Memory` whose items are bytes."""
    if len(arrays) == 1 and nd.is_packed(arrays[0]):
        return nd.span(arrays[0], 0, nd.nbytes(arrays[0]))
    origin, is_writable = nd.start_of(arrays[0]) if arrays else 0, True
    offsets, items = [], []
    for array in arrays:
        offsets.append(nd.start_of(array) - origin)
        items.append(_make_slab(array, -1, 0))
        is_writable &= nd.is_writable(array)
    return typemaps.mapped(origin, typemaps.listed(offsets, items), tuple(arrays), is_writable)


def of_parts(array: Array, axis: int, rows: Words, step: int, count: int) -> Mapped:
    """The parts of a cut along an axis, one after the other. Part i has `rows[i * step]` rows."""
    slot = _slot_of(array, axis, rows[0])
    recent = _cuts[slot]
    if recent is None or not (recent.is_for(array, axis) and recent.has_rows(rows, step, count)):
        listed = []
        for part in range(count):
            listed.append(rows[part * step])
        recent = _cuts[slot] = _Recent(array, axis, listed, _make_parts(array, axis, listed))
    return within(array, 0, recent.typemap)


def _make_parts(array: Array, axis: int, rows: list[int]) -> TypeMap:
    offsets, items, start = [], [], 0
    for length in rows:
        offsets.append(start * nd.strides(array)[axis])
        items.append(_make_slab(array, axis, length))
        start += length
    return typemaps.listed(offsets, items)


def pack(array: Array, into: Array) -> None:
    """Copy an array of any strides to a packed one of as many bytes."""
    typemaps.pack(of(array), 0, into, 0, nd.nbytes(array))


def unpack(array: Array, source: Array) -> None:
    typemaps.unpack(of(array), 0, source, 0, nd.nbytes(array))
