# mypy: no-warn-return-any
"""The objects of lower-case calls as bytes: pickled as `MPI.pickle` says, but for NumPy's numbers.

Those take ten times as long to pickle as to send. An array or a scalar that a pickle would give
back just as it is travels as its header and its bytes.
"""

from __future__ import annotations

import gc
import pickle
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._calls import door
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array
from pycoll.transport.buffers import Buffer

_SERIALIZER, _PICKLE, _UNPICKLE, _held_by = MPI.pickle, pickle.dumps, pickle.loads, gc.get_referents
_dumps, _loads, _asarray = MPI.pickle.dumps, MPI.pickle.loads, np.asarray
_NUMBERS = "?bBhHiIlLqQefdgFDG"
# A pickle names a dtype by its kind and size, so `longlong` comes back as `int64`.
_COMES_BACK: dict[int, bool] = {
    kind.num: np.dtype(kind.str).num == kind.num for kind in map(np.dtype, _NUMBERS)
}


def is_bare_array(value: Any) -> bool:
    """A pickle keeps Fortran order, metadata and being read-only, and so we leave those to it."""
    if not (nd.is_simple(value) and nd.is_writable(value)):
        return False
    dtype = nd.dtype(value)
    code = nd.code_of(dtype)
    is_plain = dtype is nd.dtype_of(code) or dtype.metadata is None
    return is_plain and _COMES_BACK[code] and is_pickled_plainly()


def is_bare_scalar(value: Any) -> bool:
    if not nd.is_scalar(value):
        return False
    dtype = value.dtype
    code = nd.code_of(dtype)
    return code >= 0 and _COMES_BACK[code] and type(value) is dtype.type and is_pickled_plainly()


def is_pickled_plainly() -> bool:
    """Other functions may give other values back. `MPI.pickle` shows its own only to `gc`."""
    found = 0
    for held in _held_by(_SERIALIZER):
        found += held is _PICKLE or held is _UNPICKLE
    return found == 2


def encode(value: Any) -> bytes:
    if is_bare_array(value):
        return door.pack(value, False)
    return door.pack(_asarray(value), True) if is_bare_scalar(value) else _dumps(value)


def encode_each(values: Any, size: int) -> tuple[Array, list[int]]:
    items = [None] * size if values is None else list(values)
    if len(items) != size:
        raise ValueError(f"expecting {size} items, got {len(items)}")
    parts = [encode(item) for item in items]
    return nd.from_bytes(b"".join(parts)), [len(part) for part in parts]


def decode(data: Array) -> Any:
    value = door.unpack(data)
    if value is None and nd.nbytes(data):
        return _loads(nd.memory_of(data))
    return value


class Decoded(Buffer):
    """It takes an object from each rank, and gives a list of the first `count`."""

    def __init__(self, count: int) -> None:
        self._count = count

    def write(self, data: Array, lengths: list[int]) -> Any:
        values, at = [], 0
        for nbytes in lengths[: self._count]:
            values.append(decode(nd.span(data, at, nbytes)))
            at += nbytes
        return values


class Encoded(Buffer):
    """An object for each rank."""

    def __init__(self, values: Any, size: int) -> None:
        self._data, self._lengths = encode_each(values, size)

    def read(self) -> Array:
        return self._data

    def lengths(self) -> list[int] | None:
        return self._lengths
