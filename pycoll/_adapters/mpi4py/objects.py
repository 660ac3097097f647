"""The lower-case calls. Each returns `DECLINED` to leave the call to MPI.

An object is encoded before the call begins, so that one which cannot be pickled raises on its own
rank alone, as it does in mpi4py.
"""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

from pycoll import ops
from pycoll._adapters.mpi4py import encoding
from pycoll._adapters.mpi4py.state import State
from pycoll._calls import ragged, reductions, scalars, spread
from pycoll._runtime import header, router
from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll.errors import PeerError

DECLINED = object()
# A reduction opens with a record of three words from each rank: a scalar's code and its value,
# or _ARRAY, a type number and the shape's hash, or _ENCODED, a length and 0.
_ARRAY, _ENCODED = -1, -2
# A rank that folds decodes all the objects, so past these MPI's tree is quicker.
_MOST_RANKS, _MOST_NBYTES = 16, 64 << 10
# The ops that mean the same on arrays here as in Python, and for which kinds of dtype.
_ON_ARRAYS = {
    MPI.SUM.handle: ("sum", "iufc"),
    MPI.PROD.handle: ("prod", "iufc"),
    MPI.BAND.handle: ("and", "biu"),
    MPI.BOR.handle: ("or", "biu"),
    MPI.BXOR.handle: ("xor", "biu"),
}
_Op, _SUM, _MIN, _MAX = MPI.Op, MPI.SUM, MPI.MIN, MPI.MAX


def bcast(state: State, obj: Any, root: Any) -> Any:
    rank = state.root_of(root)
    if rank < 0 or state.is_young():
        return DECLINED
    data = nd.from_bytes(encoding.encode(obj)) if rank == state.rank else None
    if not state.takes(0):
        return DECLINED
    return encoding.decode(spread.spread(state.engine, False, data, rank, None, 0, None, True))


def scatter(state: State, objects: Any, root: Any) -> Any:
    rank, data, counts = state.root_of(root), None, None
    if rank < 0 or state.is_young():
        return DECLINED
    if rank == state.rank:
        data, counts = encoding.encode_each(objects, state.size)
    if not state.takes(0):
        return DECLINED
    return encoding.decode(spread.spread(state.engine, True, data, rank, counts, 0, None, True))


def _gather(engine: Engine, name: str, data: bytes, root: int, how_many: int) -> Any:
    joined, counts = engine.call(
        ragged.gather(engine, name, nd.from_bytes(data), root, 0, None, True)
    )
    return None if joined is None else encoding.decode_each(joined, counts, how_many)


def gather(state: State, name: str, obj: Any, root: Any) -> Any:
    rank = state.root_of(root)
    if rank < 0 or state.is_young():
        return DECLINED
    data = encoding.encode(obj)
    return _gather(state.engine, name, data, rank, state.size) if state.takes(0) else DECLINED


def alltoall(state: State, objects: Any) -> Any:
    if state.is_young():
        return DECLINED
    data, counts = encoding.encode_each(objects, state.size)
    if not state.takes(0):
        return DECLINED
    engine = state.engine
    joined, lengths = engine.call(ragged.alltoall(engine, data, counts, 0, None, None, True))
    return encoding.decode_each(joined, lengths, state.size)


def fold(state: State, name: str, obj: Any, op: Any, root: Any) -> Any:
    rank = state.root_of(root)
    if rank < 0 or state.is_young():
        return DECLINED
    on_arrays, is_scalar, data = _op_on(obj, op), _is_scalar(obj) and _is_pure(op), None
    if on_arrays is None and not is_scalar and state.size <= _MOST_RANKS:
        data = encoding.encode(obj)
    if not state.takes(0):
        return DECLINED
    engine = state.engine
    sent = nd.words(engine.sent, 0)
    sent[0] = header.store_scalar(obj, sent, 1) if is_scalar else -1
    if on_arrays is not None:
        sent[0], sent[1], sent[2] = _ARRAY, nd.code_of(nd.dtype(obj)), hash(obj.shape)
    elif sent[0] < 0:
        sent[0], sent[1], sent[2] = _ENCODED, 0 if data is None else len(data), 0
    route = engine.router.route(name, None, router.NO_OP, rank, None)
    scalars.exchange_records(engine, route)
    count = max(route.folded, 0)
    if _are_scalars(engine):
        values = scalars.load(engine, count)
    elif on_arrays is not None and _are_equal(engine):
        result = reductions.fold(engine, name, obj, on_arrays, rank, None, True)
        return result if count else None
    elif _are_too_many(engine):
        state.accelerated -= 1
        return DECLINED
    else:
        data = encoding.encode(obj) if data is None else data
        if name == "allreduce":
            return _fold_once(engine, op, data)
        values = _gather(engine, "gather" if name == "reduce" else "allgather", data, rank, count)
    if not count:
        return None
    is_prefix = name in ("scan", "exscan")
    return _prefix(op, values, state.rank) if is_prefix else _tree(op, values, 0, count)


def _fold_once(engine: Engine, op: Any, data: bytes) -> Any:
    """The user's code may draw random numbers, say, and all ranks must get one result."""
    values, result = _gather(engine, "gather", data, 0, engine.size), None
    if not engine.rank:
        try:
            result = nd.from_bytes(encoding.encode(_tree(op, values, 0, engine.size)))
        except Exception:
            spread.spread(engine, False, nd.from_bytes(b""), 0, None, 0, None, True)
            raise
    result = spread.spread(engine, False, result, 0, None, 0, None, True)
    if not nd.nbytes(result):
        raise PeerError("the op of an allreduce raised an exception on rank 0", 0)
    return encoding.decode(result)


def _is_pure(op: Any) -> bool:
    """Whether every rank may fold for itself. The usual ops are spared a lookup."""
    if type(op) is _Op:
        return op is _SUM or op is _MIN or op is _MAX or op.is_predefined
    return ops.is_pure(op)


def _are_scalars(engine: Engine) -> bool:
    received, least = nd.words(engine.received, 0), 0
    for peer in range(engine.size):
        least = min(least, received[3 * peer])
    return least >= 0


def _are_equal(engine: Engine) -> bool:
    received, equal = nd.words(engine.received, 0), True
    for word in range(3, 3 * engine.size):
        equal &= received[word] == received[word - 3]
    return equal


def _are_too_many(engine: Engine) -> bool:
    received, nbytes = nd.words(engine.received, 0), 0
    for peer in range(engine.size):
        nbytes += received[3 * peer + 1] if received[3 * peer] == _ENCODED else 0
    return engine.size > _MOST_RANKS or (engine.size > 2 and nbytes > _MOST_NBYTES)


def _is_scalar(obj: Any) -> bool:
    kind = type(obj)
    is_pythons = kind is float or kind is int or kind is bool or kind is complex
    return encoding.is_pickled_plainly() if is_pythons else encoding.is_bare_scalar(obj)


def _op_on(obj: Any, op: Any) -> str | None:
    """The native op, if `obj` is an array that it folds as `op` would."""
    if not (type(op) is _Op and encoding.is_bare_array(obj) and nd.ndim(obj)):
        return None
    name, kinds = _ON_ARRAYS.get(op.handle, (None, ""))
    return name if obj.dtype.kind in kinds and obj.dtype.char != "e" else None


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
