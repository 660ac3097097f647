"""Writing a twin: the buffers of an mpi4py call, and the copies that it cannot do without."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycoll.bench.everyday.arrays import PACKED, RECEIVED, Array, parts_of
from pycoll.bench.everyday.cell import Code, Scope
from pycoll.bench.pages import placed
from pycoll.transport.mpi.library import MPI


def _datatype(dtype: np.dtype[Any]) -> tuple[MPI.Datatype, int]:
    """MPI's type for a dtype, and how many of it make an element."""
    if dtype.isnative and dtype.kind in "biufc" and dtype != np.float16:
        return MPI.Datatype.fromcode(dtype.char), 1
    return MPI.BYTE, dtype.itemsize


def _memory(array: Array) -> memoryview:
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8).data


def _blocks(flat: Array, array: Array, counts: Sequence[int], axis: int) -> list[list[Array]]:
    """Pairs of views, of `flat` and of `array`, that put the parts of `array` one after another."""
    if len(set(counts)) == 1:  # one copy does it
        shape = (*array.shape[:axis], len(counts), counts[0], *array.shape[axis + 1 :])
        cut = np.moveaxis(array.reshape(shape), axis, 0)
        return [[flat.reshape(cut.shape), cut]]
    parts = parts_of(array, counts, axis)
    blocks = parts_of(flat, [part.size for part in parts], 0)
    return [[block.reshape(part.shape), part] for block, part in zip(blocks, parts, strict=True)]


class Twin:
    """Buffers, views, counts and message specifications are made here, outside the timed loop.

    transposed: the arrays are in Fortran order, so MPI is given their transposes.
    """

    def __init__(self, scope: Scope, transposed: bool = False) -> None:
        self._scope, self._transposed = scope, transposed
        self.before: list[str] = []
        self.after: list[str] = []

    def code(self, call: str, result: str = "r") -> Code:
        return Code("\n".join([*self.before, call, *self.after]), result)

    def message(self, array: Array | None, counts: Sequence[int] | None = None) -> str:
        """The form that mpi4py reads fastest. `counts` are elements, for a v-form."""
        if array is None:
            return "None"
        datatype, factor = _datatype(array.dtype)
        if counts is None:
            return self._scope.name([_memory(array), datatype], "message")
        lengths = [count * factor for count in counts]
        starts = [0, *itertools.accumulate(lengths[:-1])]
        return self._scope.name([_memory(array), lengths, starts, datatype], "message")

    def copy(self, target: Array, source: object) -> str:
        return f"{self._scope.name(target, 'to')}[...] = {self._scope.name(source, 'source')}"

    def view(self, x: Any) -> Array:
        """`x` as an array, in the order that MPI is to see."""
        array = np.asarray(x)
        if isinstance(x, list):
            array = placed(array.shape, array.dtype, PACKED)
            self.before.append(self.copy(array, x))
        return array.T if self._transposed else array

    def pack(self, x: Any, dtype: np.dtype[Any] | None = None) -> Array:
        """A contiguous array that holds `x` by the time of the call; `x` itself if that will do."""
        array = self.view(x)
        dtype = array.dtype if dtype is None else dtype
        if array.flags.c_contiguous and array.dtype == dtype:
            return array
        packed = placed(array.shape, dtype, PACKED)
        self.before.append(self.copy(packed, array))
        return packed

    def unpack(self, target: Array, dtype: np.dtype[Any] | None = None) -> Array:
        """A contiguous array whose contents are in `target` after the call."""
        array = self.view(target)
        dtype = array.dtype if dtype is None else dtype
        if array.flags.c_contiguous and array.dtype == dtype:
            return array
        received = placed(array.shape, dtype, RECEIVED)
        self.after.append(self.copy(array, received))
        return received

    def pack_parts(self, x: Any, counts: Sequence[int], axis: int, ragged: bool) -> str:
        """The message that sends each rank its part of `x`, cut along `axis`."""
        return self._parts(self.view(x), counts, axis, ragged, sending=True)

    def unpack_parts(self, target: Array, counts: Sequence[int], axis: int, ragged: bool) -> str:
        """The message that joins the ranks' parts in `target`, along `axis`."""
        return self._parts(self.view(target), counts, axis, ragged, sending=False)

    def _parts(
        self, array: Array, counts: Sequence[int], axis: int, ragged: bool, sending: bool
    ) -> str:
        axis = (~axis if self._transposed else axis) % array.ndim
        row = math.prod(array.shape[:axis] + array.shape[axis + 1 :])
        flat = array
        in_order = axis == 0 or len(counts) == 1
        if not (in_order and array.flags.c_contiguous):
            flat = placed([array.size], array.dtype, PACKED if sending else RECEIVED)
            for block, part in _blocks(flat, array, [len(array)] if axis == 0 else counts, axis):
                if sending:
                    self.before.append(self.copy(block, part))
                else:
                    self.after.append(self.copy(part, block))
        return self.message(flat, [count * row for count in counts] if ragged else None)
