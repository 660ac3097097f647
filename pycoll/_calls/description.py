"""What a receiver must be told before the data: its dtype and shape, or a lone value."""

from __future__ import annotations

import functools
import importlib
import pickle
import struct
from typing import Any, NamedTuple

import numpy as np

from pycoll._calls.arrays import as_array, is_number, plain
from pycoll.ops import DType
from pycoll.transport import compiled
from pycoll.transport.signals import Array

# Four words. Usually NumPy's type number and ndim, then the shape; transport/core/arrays.pxi
# reads and writes that form. Otherwise -1, then the length of a pickle that follows.
HEAD = struct.Struct("4q")
_BY_NUMBER = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefdgFDG"}
_BFLOAT16 = 24  # NumPy's own numbers end before this, and its number for bfloat16 varies


def _number_of(dtype: DType) -> int | None:
    if dtype.isnative and dtype.num in _BY_NUMBER:
        return dtype.num
    is_bfloat16 = (dtype.type.__module__, dtype.type.__name__) == ("ml_dtypes", "bfloat16")
    return _BFLOAT16 if is_bfloat16 and dtype == _bfloat16() else None


@functools.cache
def _bfloat16() -> DType:
    """It is optional, so the compiled core hears of it only once it is in use."""
    dtype: DType = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    if not compiled.missing:
        compiled.core.set_bfloat16(dtype)
    return dtype


class Description(NamedTuple):
    dtype: DType | None = None  # `None` if `value` is all there is
    shape: tuple[int, ...] = ()
    axis: int = 0  # the axis that was moved to the front
    counts: tuple[int, ...] | None = None
    value: Any = None  # a scalar, or the error for which the sender has nothing to send

    def pack(self) -> tuple[bytes, bytes]:
        """The head, and the pickle if one is needed."""
        dtype, shape = self.dtype, self.shape
        simple = 1 <= len(shape) <= 3 and not self.axis and not self.counts
        if simple and dtype is not None and (number := _number_of(dtype)) is not None:
            return HEAD.pack(number | len(shape) << 8, *(*shape, 0, 0)[:3]), b""
        rest = pickle.dumps(tuple(self), protocol=5)
        return HEAD.pack(-1, len(rest), 0, 0), rest

    @staticmethod
    def rest_nbytes(head: bytes) -> int:
        code, nbytes, _, _ = HEAD.unpack(head)
        return int(nbytes) if code < 0 else 0

    @classmethod
    def unpack(cls, head: bytes, rest: bytes) -> Description:
        code, *shape = HEAD.unpack(head)
        if code < 0:
            return cls(*pickle.loads(rest))
        number = code & 255
        return cls(
            _bfloat16() if number == _BFLOAT16 else _BY_NUMBER[number], tuple(shape[: code >> 8])
        )


def describe(x: Any) -> tuple[Description, Array | None]:
    """A scalar travels in its description; an array follows it, in native byte order."""
    if is_number(x) or isinstance(x, str):
        if isinstance(x, np.generic):
            as_array(x)
        return Description(value=x), None
    array = as_array(x)
    return Description(array.dtype, array.shape), plain(array)
