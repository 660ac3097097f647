# mypy: no-warn-return-any
"""The objects of lower-case calls as bytes: pickled as `MPI.pickle` says, but for NumPy's numbers.

Those take ten times as long to pickle as to send. An array or a scalar that a pickle would give
back just as it is travels as a mark, its type number, its dimensions and its bytes.
"""

from __future__ import annotations

import gc
import pickle
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array

_MARK = int.from_bytes(b"\x7fpycoll\x7f")  # no format of pickle starts like this
_HEAD_WORDS, _SCALAR, _MAX_NDIM = 3, -1, 64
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
        array, ndim = value, nd.ndim(value)
    elif is_bare_scalar(value):
        array, ndim = _asarray(value), _SCALAR
    else:
        return _dumps(value)
    count = _HEAD_WORDS + max(ndim, 0)
    head = nd.zero_words(count)
    words = nd.words(head, 0)
    words[0], words[1], words[2] = _MARK, nd.code_of(nd.dtype(array)), ndim
    for axis in range(ndim):
        words[_HEAD_WORDS + axis] = nd.dims(array)[axis]
    return nd.join(words, count, array)


def encode_each(values: Any, size: int) -> tuple[Array, list[int]]:
    items = [None] * size if values is None else list(values)
    if len(items) != size:
        raise ValueError(f"expecting {size} items, got {len(items)}")
    parts = [encode(item) for item in items]
    return nd.from_bytes(b"".join(parts)), [len(part) for part in parts]


def decode(data: Array) -> Any:
    nbytes = nd.nbytes(data)
    if nbytes < 8 * _HEAD_WORDS or nd.octets(data)[0] != _MARK & 255:
        return _loads(nd.memory_of(data)) if nbytes else None
    head = nd.zero_words(min(nbytes // 8, _HEAD_WORDS + _MAX_NDIM))
    nd.copy_bytes(head, data, 0)
    words = nd.words(head, 0)
    if words[0] != _MARK:
        return _loads(nd.memory_of(data))
    ndim = max(words[2], 0)
    array = nd.empty(nd.dtype_of(words[1]), ndim, nd.words(head, _HEAD_WORDS))
    nd.copy_bytes(array, data, 8 * (_HEAD_WORDS + ndim))
    return array[()] if words[2] == _SCALAR else array


def decode_each(data: Array, counts: Array, how_many: int) -> list[Any]:
    values, at, lengths = [], 0, nd.words(counts, 0)
    for index in range(how_many):
        values.append(decode(nd.span(data, at, lengths[index])))
        at += lengths[index]
    return values
