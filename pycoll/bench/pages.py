"""Where the benchmarks' arrays lie in their pages.

Some processors copy several times more slowly if the target lies just past the source, modulo a
page, as two arrays from one heap often do. That would hold back whichever side copies directly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pycoll._util.ndarrays import Array, DType

_PAGE = 4096
# Aligned only as malloc's are, which is to 16 bytes.
INPUT_OFFSET, OUTPUT_OFFSET = 16, _PAGE // 2 + 16


def placed(shape: Sequence[int], dtype: DType, offset: int) -> Array:
    """A C-ordered array that starts `offset` bytes into a page, filled with no cell's result."""
    nbytes = math.prod(shape) * dtype.itemsize
    memory = np.full(nbytes + _PAGE, 1 if dtype.kind == "b" else 0x5A, np.uint8)
    start = (offset - memory.ctypes.data) % _PAGE
    return memory[start : start + nbytes].view(dtype).reshape(shape)


def placed_copy(array: Array, offset: int, dtype: DType | None = None) -> Array:
    copy = placed(array.shape, array.dtype if dtype is None else dtype, offset)
    copy[...] = array
    return copy
