"""The lower-case calls. Each returns `DECLINED` to leave the call to MPI.

An object is encoded before the call begins, so that one which cannot be pickled raises on its own
rank alone, as it does in mpi4py.
"""

from __future__ import annotations

import sys
from typing import Any

from mpi4py import MPI

from pycoll import ops
from pycoll._adapters.mpi4py import encoding
from pycoll._adapters.mpi4py.state import State
from pycoll._calls import door as doors
from pycoll._calls.door import Door
from pycoll._system import stacks
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.text import at_site
from pycoll.errors import PeerError
from pycoll.transport import pickled
from pycoll.transport.pickled import Pickled

DECLINED = object()
# A reduction to all opens with a record from each rank: its scalar, or a pair. That is an array's
# type number and the hash of its shape, or _ENCODED and a length.
_ENCODED = -1
# A rank that folds decodes all the objects, so past these MPI's tree is quicker.
_MOST_RANKS, _MOST_NBYTES = 16, 64 << 10
# The ops that mean the same on arrays here as in Python, and for which kinds of dtype.
_KINDS = {"SUM": "iufc", "PROD": "iufc", "BAND": "biu", "BOR": "biu", "BXOR": "biu"}
_ON_ARRAYS = {
    getattr(MPI, meaning.mpi_name).handle: (function, _KINDS[meaning.mpi_name])
    for function, meaning in ops.MEANINGS.items()
    if meaning.mpi_name in _KINDS
}
_Op, _SUM, _OWN = MPI.Op, MPI.SUM, "a function"
_NAMES = {
    op.handle: sys.intern(name.lower()) for name, op in vars(MPI).items() if type(op) is MPI.Op
}


def run(state: State, name: str, obj: Any, op: Any, root: Any) -> Any:
    """mpi4py has threads take turns at these calls."""
    rank = state.root_of(root)
    if rank < 0 or not state.takes():
        return DECLINED
    door = state.door
    door.take_turn()
    try:
        result = _run(door, name, obj, op, rank)
    finally:
        door.end_turn()
    state.accelerated -= result is DECLINED
    return result


def _run(door: Door, name: str, obj: Any, op: Any, root: int) -> Any:
    if name == "bcast":
        return encoding.decode(door.bcast_pickle(_encode(obj) if root == door.rank else None, root))
    if name == "allreduce" or name == "scan" or name == "exscan":
        return _fold(door, name, obj, op)
    if name == "gather" or name == "allgather":
        return _gather(door, name, _encode(obj), root, door.size)
    if name == "barrier":
        return door.barrier(True)
    if name == "reduce":
        return _reduce(door, obj, op, root)
    if name == "alltoall":
        parts = door.alltoall_pickles(encoding.encode_each(obj, door.size))
        return encoding.decode_each(parts, door.size)
    each = encoding.encode_each(obj, door.size) if root == door.rank else None
    return encoding.decode(door.scatter_pickles(each, root))


def _encode(obj: Any) -> Pickled:
    return encoding.encode(obj, pickled.ALL)


def _gather(door: Door, name: str, data: Pickled, root: int, how_many: int) -> Any:
    return encoding.decode_each(door.gather_pickles(name, data, root), how_many)


def _reduce(door: Door, obj: Any, op: Any, root: int) -> Any:
    """By mpi4py's own tree. So floats round alike, and no rank waits where it would not there."""
    rank, mask = door.rank, 1
    message = _as_message(obj)
    has_children = not rank & 1 and rank + 1 < door.size
    tag = door.begin_exchange("reduce", _name_of(op), root)
    if has_children or door.size == 1:
        is_shared = has_children and _op_on(obj, op) is not None  # that op makes a new one
        total = obj if is_shared else _copy(message, obj)
        while not rank & mask and rank + mask < door.size:
            total = _combine(op, total, _from_message(door.receive_part(tag, rank + mask)))
            mask <<= 1
        if not rank and not root:
            return total
        message = _as_message(total)
    door.send_part(tag, message, rank & rank - 1 if rank else root)
    return _from_message(door.receive_part(tag, 0)) if rank == root else None


def _as_message(obj: Any) -> Any:
    """Itself, if that arrives as a pickle would."""
    if _is_scalar(obj) or encoding.is_bare_array(obj):
        return obj
    return encoding.encode(obj, doors.most_buffers())


def _from_message(message: Any) -> Any:
    return encoding.decode(message) if type(message) is Pickled else message


def _copy(message: Any, obj: Any) -> Any:
    if message is not obj:
        encoded = message
        return encoding.decode(encoded.as_received())
    return obj.copy() if nd.is_array(obj) else obj


def _combine(op: Any, left: Any, right: Any) -> Any:
    """`right` has just come, so it can take the result."""
    if nd.is_array(left) and nd.is_array(right) and (function := _op_on(right, op)) is not None:
        if encoding.is_bare_array(left) and left.dtype == right.dtype and left.shape == right.shape:
            return function(left, right, right)
    return op(left, right)


def _fold(door: Door, name: str, obj: Any, op: Any) -> Any:
    on_arrays, op_name, data, record = _op_on(obj, op), _name_of(op), None, obj
    if on_arrays is not None:
        record = (nd.code_of(nd.dtype(obj)), hash(obj.shape))
    elif op_name is _OWN or not _is_scalar(obj):
        data = _encode(obj) if door.size <= _MOST_RANKS else None
        record = (_ENCODED, 0 if data is None else len(data.data) + data.buffer_nbytes())
    values = door.share(name, record, op_name)
    count = door.size if name == "allreduce" else door.rank + (name == "scan")
    if _has_pair(values):
        if on_arrays is not None and _are_equal(values):
            result = door.fold(name, obj, on_arrays, 0, None, True)
            return result if count else None
        if _are_too_many(values):
            return DECLINED
        data = _encode(obj) if data is None else data
        if name == "allreduce":
            return _fold_once(door, op, data)
        values = _gather(door, "allgather", data, 0, count)
    if not count:
        return None
    if name == "allreduce":
        return _tree(op, values, 0, count)
    return _prefix(op, values[:count], door.rank)


def _fold_once(door: Door, op: Any, data: Pickled) -> Any:
    """The user's code may draw random numbers, say, and all ranks must get one result."""
    values, result = _gather(door, "gather", data, 0, door.size), None
    if not door.rank:
        try:
            result = _encode(_tree(op, values, 0, door.size))
        except Exception:
            door.bcast_pickle(pickled.of(b"", None), 0)
            raise
    result = door.bcast_pickle(result, 0)
    if not nd.nbytes(result.data):
        raise PeerError(
            f"the op of {at_site('an allreduce', stacks.here())} raised an exception on rank 0", 0
        )
    return encoding.decode(result)


def _name_of(op: Any) -> str:
    """Ranks must agree on it. Unless it is `_OWN`, each may then fold for itself."""
    if op is _SUM:
        return "sum"
    if type(op) is _Op:
        return _NAMES.get(op.handle, _OWN)
    return sys.intern(op.__name__) if ops.is_pure(op) else _OWN


def _has_pair(records: list[Any]) -> bool:
    for record in records:  # noqa: SIM110 (a generator would cost more than the call)
        if type(record) is tuple:
            return True
    return False


def _are_equal(records: list[Any]) -> bool:
    for record in records:
        if type(record) is not tuple or type(records[0]) is not tuple or record != records[0]:
            return False
    return True


def _are_too_many(records: list[Any]) -> bool:
    nbytes = 0
    for record in records:
        nbytes += record[1] if type(record) is tuple and record[0] == _ENCODED else 0
    return len(records) > _MOST_RANKS or (len(records) > 2 and nbytes > _MOST_NBYTES)


def _is_scalar(obj: Any) -> bool:
    kind = type(obj)
    is_pythons = kind is float or kind is int or kind is bool or kind is complex
    is_bare = encoding.is_pickled_plainly() if is_pythons else encoding.is_bare_scalar(obj)
    return is_bare and doors.is_short(obj)


def _op_on(obj: Any, op: Any) -> Any:
    """The native op, if `obj` is an array that it folds as `op` would."""
    if not (type(op) is _Op and encoding.is_bare_array(obj) and nd.ndim(obj)):
        return None
    function, kinds = _ON_ARRAYS.get(op.handle, (None, ""))
    return function if obj.dtype.kind in kinds and obj.dtype.char != "e" else None


# Operands are grouped as mpi4py groups them, so that floats round alike.


def _tree(op: Any, values: list[Any], first: int, count: int) -> Any:
    if count == 1:
        return values[first]
    half = 1 << system.bit_length(count - 1) - 1
    return op(_tree(op, values, first, half), _tree(op, values, first + half, count - half))


def _prefix(op: Any, values: list[Any], rank: int) -> Any:
    """The fold of the ranks before `rank`, and of that one too if its value is there."""
    is_open, end = len(values) > rank, rank
    total = values[rank] if is_open else None
    while end:
        count = end & -end
        end -= count
        block = _tree(op, values, end, count)
        total, is_open = op(block, total) if is_open else block, True
    return total
