"""Memory in any layout, as a call's operand: bytes in blocks, one for each rank or one in all.

A call works on a buffer where it lies if it is one run of bytes, and otherwise on a packed copy.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array

_BYTE = np.dtype(np.uint8)


class Buffer:
    def view(self) -> Array | None:
        """All its bytes where they lie, if they are one run."""
        return None

    def read(self) -> Array:
        """All its bytes: where they lie, or a copy."""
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

    def write(self, data: Array, lengths: list[int]) -> Any:
        """Store the blocks that have come. What it returns is the call's result."""
        raise NotImplementedError


class Arrays(Buffer):
    """The bytes of some arrays of any strides, one after the other.

    `lengths` cuts them into blocks, which must then be filled exactly. `item` names their dtype.
    """

    def __init__(self, arrays: list[Array], lengths: list[int] | None, item: str) -> None:
        self._arrays, self._lengths, self._item = arrays, lengths, item

    def view(self) -> Array | None:
        if len(self._arrays) == 1 and nd.is_packed(self._arrays[0]):
            return nd.span(self._arrays[0], 0, nd.nbytes(self._arrays[0]))
        return None

    def read(self) -> Array:
        data = self.view()
        if data is None:
            nbytes = at = 0
            for array in self._arrays:
                nbytes += nd.nbytes(array)
            data = nd.vector(_BYTE, nbytes)
            for array in self._arrays:
                nd.pack(array, -1, 0, 0, data, at)
                at += nd.nbytes(array)
        return data

    def lengths(self) -> list[int] | None:
        return self._lengths

    def length_of(self, block: int) -> int:
        return -1 if self._lengths is None else self._lengths[block]

    def misfit(self, block: int, nbytes: int) -> tuple[str, str] | None:
        itemsize = nd.itemsize(nd.dtype(self._arrays[0]))
        sent, expected = nbytes // itemsize, self.length_of(block) // itemsize
        return f"{self._item}[{sent}]", f"{self._item}[{expected}]"

    def write(self, data: Array, lengths: list[int]) -> Any:
        at = 0
        for array in self._arrays:
            nd.unpack(array, -1, 0, 0, data, at)
            at += nd.nbytes(array)
