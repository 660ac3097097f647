"""A window's calls: their arguments, and what the engine runs for each."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from pycoll import ops
from pycoll._calls.arguments import as_array, integer, labels_of, native, rank_in, target_of
from pycoll._calls.windows.access import Access, carry_out
from pycoll._calls.windows.exposure import POST_INDICES, Exposure, agree_on_shape
from pycoll._runtime import router
from pycoll._runtime.call import Scripted
from pycoll._runtime.engine import Engine
from pycoll._runtime.observer import Operation
from pycoll._util import casts, labels
from pycoll._util.ndarrays import Array
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.signals import Work

_FOLDS = ("read_reduce", "write_reduce", "fetch_add")


def expose(engine: Engine, share: Callable[[Any], list[Any]], n: Any, dtype: Any) -> Exposure:
    length, kind = agree_on_shape(engine, n, dtype)
    try:
        return Exposure(engine, share, length, kind)
    except BaseException as error:
        if not isinstance(error, MemoryError):  # which all ranks raise together
            engine.fail_if_cut_short(error)
        raise


def check(part: Array, kind: str, local: Any, at: Any, op: Any) -> Access:
    """`part` is this rank's part of the window."""
    dtype, length, at = part.dtype, len(part), integer(at, "at")
    name = "dst" if kind.startswith("read") else "value" if kind == "fetch_add" else "src"
    array = target_of(local, name) if name == "dst" else as_array(local, name)
    if array is None:
        raise TypeError("dst must be an array to write into, not None")
    if array is not local:
        _require_bare(kind, name, labels_of(local) or {})
    if isinstance(local, list | tuple | int | float | complex) and not isinstance(
        local, np.generic
    ):
        array = _from_python(array, dtype)
    if native(array.dtype) != dtype:
        raise TypeError(f"{name} has dtype {array.dtype}, but the window has dtype {dtype}")
    if not 0 <= at <= length - array.size:
        raise ValueError(f"{array.size} elements at {at} are out of range: the window has {length}")
    reducer = _reducer(kind, op, dtype) if kind in _FOLDS else None
    before = np.empty(array.size, dtype) if kind == "fetch_add" else None
    return Access(kind, array, at, reducer, before)


def _reducer(kind: str, op: Any, dtype: ops.DType) -> Reducer:
    operation = router.operation_of(op)
    if kind == "write_reduce" and operation.own:
        raise TypeError(
            f"write_reduce runs at the peer, so it takes named ops and ufuncs, not {op!r}"
        )
    reduction = ops.bind(operation, dtype, 2)
    if reduction.divisor or reduction.dtypes[1] != dtype:
        raise TypeError(f"op {operation.name} cannot fold into {dtype}, one value at a time")
    return Reducer(reduction, operation.function or router.function_of(op), None)


def _require_bare(kind: str, name: str, found: labels.Labels) -> None:
    """A window's values have no unit or labels. Only a plain write may drop those of its source."""
    if (found and kind in _FOLDS) or (kind == "read" and "unit" in found):
        raise ValueError(
            f"{name} of {kind} has {labels.text_of(found)}, but a window holds bare values; pass a "
            "plain array, in the unit and order that all ranks use"
        )


def _from_python(array: Array, dtype: ops.DType) -> Array:
    """Python numbers have no dtype of their own, so they take the window's if they fit it."""
    if array.dtype == dtype or dtype.kind not in "biufc":
        return array
    whole = array.dtype.kind in "iu" and dtype.kind in "iu"
    if whole or not array.size or np.can_cast(array.dtype, dtype, "same_kind"):
        return casts.store(array, dtype, "the window")
    return array


def _run(
    engine: Engine, text: str, peers: Collection[int], work: Work[None], waits: bool = False
) -> None:
    others = [peer for peer in peers if peer != engine.rank]
    engine.call(Scripted(None, work, f"window.{text}", others, waits))


def _now_ns(engine: Engine) -> int:
    return 0 if engine.observer is None else engine.observer.now_ns()


def flush(engine: Engine, exposure: Exposure) -> None:
    _run(engine, "flush()", exposure.server.unflushed, exposure.server.flush())


def notify(engine: Engine, exposure: Exposure, kind: str, peer: Any, index: Any) -> None:
    peer, index = rank_in(engine.size, peer, "peer"), integer(index, "index")
    if not 0 <= index < POST_INDICES:
        raise ValueError(f"index {index} is out of range: it is 0 to {POST_INDICES - 1}")
    began = _now_ns(engine)
    work = exposure.post(peer, index) if kind == "post" else exposure.wait(peer, index)
    _run(engine, f"{kind}(peer={peer}, index={index})", [peer], work, kind == "wait")
    if engine.observer is not None:
        whole = Operation(kind, peer, 0, began, _now_ns(engine))
        engine.observer.accessed(whole, [], exposure.is_shared(peer))


def access(
    engine: Engine, exposure: Exposure, peer: Any, accesses: list[Access], batched: bool
) -> None:
    peer, part = rank_in(engine.size, peer, "peer"), exposure.array
    kind, began = "batch" if batched else accesses[0].kind, _now_ns(engine)
    _run(engine, f"{kind}(peer={peer})", [peer], carry_out(exposure, peer, accesses, batched))
    if engine.observer is not None:
        times, parts = (began, _now_ns(engine)), []
        for each, local, at, reducer, _ in accesses:
            offsets = (_offset_in(part, local), at * part.itemsize)
            reduction = None if reducer is None else reducer.reduction
            parts.append(Operation(each, peer, local.nbytes, *times, offsets, reduction))
        whole = Operation(kind, peer, sum(each.nbytes for each in parts), *times)
        engine.observer.accessed(whole, parts, exposure.is_shared(peer))


def _offset_in(part: Array, local: Array) -> int:
    return local.ctypes.data - part.ctypes.data if np.may_share_memory(local, part) else 0
