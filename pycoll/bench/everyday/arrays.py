"""The arrays of a cell: their values on each rank, and how they lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycoll.bench.everyday.cell import Scope
from pycoll.bench.pages import placed

Array = NDArray[Any]
Shape = tuple[int, ...]

RECORD = np.dtype([("id", np.int64), ("mass", np.float64), ("kind", np.int32)], align=True)
IN_PLACE = "x"  # as a value of `out`, beside None, "array" and "strided"

# Where in a page each kind of array starts.
INPUT, PACKED, RECEIVED, RESULT = 0, 1024, 2048, 3072


def _laid_out(shape: Shape, dtype: np.dtype[Any], layout: str, offset: int) -> Array:
    if layout == "strided":
        return placed((*shape[:-1], 2 * shape[-1]), dtype, offset)[..., ::2]
    if layout == "fortran":
        return placed(shape[::-1], dtype, offset).T
    array = placed(shape, dtype, offset)
    return array[::-1] if layout == "reversed" else array


class Form(NamedTuple):
    """What a rank passes as `x`.

    layout: "" for a plain array; or strided, reversed, fortran, swapped (bytes), readonly, list,
        or memoryview.
    """

    dtype: np.dtype[Any]
    shape: Shape
    layout: str = ""

    def __str__(self) -> str:
        name = "records" if self.dtype.names else str(self.dtype).lstrip("<|")
        return f"{name}[{'x'.join(map(str, self.shape))}] {self.layout}".rstrip()

    @property
    def stored(self) -> np.dtype[Any]:
        return self.dtype.newbyteorder() if self.layout == "swapped" else self.dtype

    def along(self, axis: int, length: int) -> Form:
        shape = list(self.shape)
        shape[axis] = length
        return self._replace(shape=tuple(shape))

    def values(self, scope: Scope, rank: int, below: int = 100) -> Array:
        """Whole numbers, so that every order of folding gives the same result."""
        random = scope.random(rank)
        values = np.zeros(self.shape, self.dtype)
        for field in [values[name] for name in self.dtype.names or ()] or [values]:
            field[...] = random.integers(0, 2 if field.dtype.kind == "b" else below, self.shape)
        if self.dtype.kind == "c":
            values += 1j * random.integers(0, below, self.shape)
        return values

    def holding(self, values: Array) -> Any:
        if self.layout == "list":
            return values.tolist()
        array = _laid_out(self.shape, self.stored, self.layout, INPUT)
        array[...] = values
        array.flags.writeable = self.layout != "readonly"
        return array.data if self.layout == "memoryview" else array

    def transposes(self, out: str | None) -> bool:
        """Whether a twin can stay in Fortran order throughout, and so spare itself a copy."""
        return self.layout == "fortran" and out in (None, IN_PLACE)

    def target(self, shape: Shape, dtype: np.dtype[Any], out: str | None) -> Array:
        """Where a twin leaves its result. If there is an `out`, pycoll does too."""
        return _laid_out(shape, dtype, "fortran" if self.transposes(out) else out or "", RESULT)


def even_counts(length: int, size: int) -> list[int]:
    """The lengths of the parts of `np.array_split`."""
    return [length // size + (rank < length % size) for rank in range(size)]


def ragged_counts(length: int, size: int, turn: int = 0) -> list[int]:
    """A length near `length` for each rank. Neighbours' lengths differ."""
    step = max(length // 10, 1)
    return [length + step * (-1, 1, 0)[(rank + turn) % 3] for rank in range(size)]


def parts_of(array: Array, counts: Sequence[int], axis: int) -> list[Array]:
    return np.split(array, np.cumsum(counts)[:-1], axis)
