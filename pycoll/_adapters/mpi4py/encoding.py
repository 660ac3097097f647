# mypy: no-warn-return-any
"""The objects of lower-case calls as bytes: pickled as `MPI.pickle` says, but for NumPy's numbers.

Those take ten times as long to pickle as to send. An array or a scalar that a pickle would give
back just as it is travels as its header and its bytes. With pickle's own functions and
protocol 5, long buffers are out of band.
"""

from __future__ import annotations

import gc
import pickle
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._calls import door
from pycoll._util import ndarrays as nd
from pycoll.transport import pickled
from pycoll.transport.pickled import Pickled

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


def encode(value: Any, most: int) -> Pickled:
    """With at most so many buffers out of band."""
    if is_bare_array(value):
        return door.pack(value, False)
    if is_bare_scalar(value):
        return door.pack(_asarray(value), True)
    if _SERIALIZER.PROTOCOL in (5, -1) and is_pickled_plainly():
        return pickled.dump(value, most)
    return pickled.of(_dumps(value), None)


def encode_each(values: Any, size: int) -> list[Pickled]:
    items = [None] * size if values is None else list(values)
    if len(items) != size:
        raise ValueError(f"expecting {size} items, got {len(items)}")
    parts = []
    for item in items:
        parts.append(encode(item, pickled.ALL))
    if pickled.reuse_memory(parts):
        return [encode(item, 0) for item in items]
    return parts


def decode(part: Pickled) -> Any:
    value = door.unpack(part)
    if value is not None or not nd.nbytes(part.data):
        return value
    return _loads(nd.memory_of(part.data)) if part.table is None else part.load()


def decode_each(parts: Any, count: int) -> Any:
    """The first so many, if any have come."""
    if parts is None:
        return None
    values = []
    for index in range(count):
        values.append(decode(parts[index]))
    return values
