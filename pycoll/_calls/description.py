"""What a receiver must be told before the data: its dtype and shape, or a lone value."""

from __future__ import annotations

import pickle
import struct
from typing import Any, NamedTuple

import numpy as np

from pycoll._calls.arrays import as_array, is_number, plain
from pycoll.ops import DType
from pycoll.transport.signals import Array

# Four words. Usually NumPy's type number and ndim, then the shape; transport/core/arrays.pxi
# reads and writes that form. Otherwise -1, then the length of a pickle that follows.
HEAD = struct.Struct("4q")
_BY_NUMBER = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefdgFDG"}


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
        if simple and dtype is not None and dtype.num in _BY_NUMBER and dtype.isnative:
            return HEAD.pack(dtype.num | len(shape) << 8, *(*shape, 0, 0)[:3]), b""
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
        return cls(_BY_NUMBER[code & 255], tuple(shape[: code >> 8]))


def describe(x: Any) -> tuple[Description, Array | None]:
    """A scalar travels in its description; an array follows it, in native byte order."""
    if is_number(x) or isinstance(x, str):
        if isinstance(x, np.generic):
            as_array(x)
        return Description(value=x), None
    array = as_array(x)
    return Description(array.dtype, array.shape), plain(array)
