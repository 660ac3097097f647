"""A reduction carried out by NumPy or by the user's function, where the core has no kernel."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from pycoll._util import casts
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Bytes
from pycoll.ops import Reduction
from pycoll.transport import buffers

# An overflow warning would come on whichever rank happened to fold, or on none. NumPy keeps its
# error state in a context variable, and running in a copy of this costs far less than `errstate`.
QUIET: Any = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


class Reducer:
    """It takes arrays as flat bytes, except in `apply` and `combine`."""

    def __init__(
        self, reduction: Reduction, function: Callable[..., Any] | None, identity: Any
    ) -> None:
        self.reduction, self.identity = reduction, identity
        self.function: Any = function
        self.input, self.output, self.accumulator = reduction.dtypes
        self._own = reduction.operation.own
        self.shape: tuple[int, ...] | None = None  # of the operands, if it takes whole arrays
        self.initial: Array | None = None  # one value, or one for each element of the input

    def fold(self, left: Array, right: Array, into: Array) -> None:
        if self._own:  # it gets copies, since an operand may be a peer's memory or the caller's
            self._call(self._copy_of(left), self._copy_of(right), into)
        else:
            self.apply(self._values(left), self._values(right), self._values(into))

    def _copy_of(self, data: Array) -> Array:
        copy = nd.vector(self.accumulator, nd.nbytes(data) // nd.itemsize(self.accumulator))
        nd.copy_bytes(copy, data, 0)
        return copy if self.shape is None or len(self.shape) == 1 else copy.reshape(self.shape)

    def _values(self, data: Bytes) -> Array:
        return nd.typed(data, self.accumulator, 0, nd.nbytes(data) // nd.itemsize(self.accumulator))

    def apply(self, left: Array, right: Array, into: Array) -> None:
        """On flat arrays. If the function is the user's, they are packed and of one dtype."""
        if self._own:
            self.fold(left, right, into)
        else:
            QUIET.copy().run(self.function, left, right, out=into)

    def _call(self, left: Array, right: Array, into: Array) -> None:
        shape, result = left.shape, self.function(left, right)
        if not (nd.is_array(result) and nd.dtype(result) is self.accumulator):
            result = self._convertible(result)
        if result.shape != shape:
            name = self.reduction.operation.name
            raise ValueError(f"op {name} gave shape {result.shape} for operands of {shape}")
        buffers.pack(result, into)

    def _convertible(self, result: Any) -> Array:
        if isinstance(self.function, np.ufunc) and result.dtype == object:
            result = result.tolist()
        array, dtype = np.asarray(result), self.accumulator
        if array.dtype == dtype:
            return array
        if np.can_cast(array.dtype, dtype, "same_kind"):
            converted = array.astype(dtype)
            if dtype.kind in "iu" or casts.keeps(array, converted):  # integers wrap
                return converted
        name = self.reduction.operation.name
        raise TypeError(f"op {name} gave {array.dtype} for operands of {dtype}")

    def combine(self, left: Array, right: Array, into: Array | None = None) -> Array:
        """One whole fold of two flat arrays of the input's dtype, which is also the output's."""
        if self._own:
            wide = [np.array(operand, self.accumulator) for operand in (left, right)]
            self.fold(wide[0], wide[1], wide[0])
            return wide[0].astype(self.output)
        into = np.empty(left.shape, self.output) if into is None else into
        self.apply(left, right, into)  # NumPy's own half precision goes through float32
        return into

    def fill(self, into: Bytes) -> None:
        values = self._values(into)
        (values if self.shape is None else values.reshape(self.shape))[...] = self.identity

    def load(self, source: Bytes, into: Bytes, first: int) -> None:
        """Convert the input's elements from `first` on, and fold `initial` in on their left."""
        values = self._values(into)
        count = nd.size(values)
        values[...] = nd.typed(source, self.input, 0, count)
        if self.initial is None:
            return
        if nd.size(self.initial) > 1:
            self.apply(nd.typed(self.initial, self.accumulator, first, count), values, values)
        else:
            one = nd.typed(self.initial, self.accumulator, 0, 1)
            self.apply(one.repeat(count) if self._own else one, values, values)

    def store(self, source: Bytes, into: Bytes) -> None:
        values, run = self._values(source), QUIET.copy().run
        if self.reduction.divisor:
            values = run(np.divide, values, self.reduction.divisor)
        run(nd.typed(into, self.output, 0, nd.size(values)).__setitem__, ..., values)
