"""gather, allgather and alltoall. Parts may differ in length, so the lengths go first."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pycoll._calls import blocks, scalars
from pycoll._calls.arrays import (
    Destination,
    as_array,
    counts_for,
    is_number,
    plain,
    rank_in,
    require_total,
    to_front,
)
from pycoll._engine import Engine
from pycoll._ledger import Signature, sign
from pycoll._protocols import Call, LateError
from pycoll.ops import DType
from pycoll.transport.signals import Array, Work
from pycoll.transport.tiling import part_lengths


def signature(
    collective: str, dtype: DType, root: int | None, axis: int = 0, rest: tuple[int, ...] = ()
) -> Signature:
    details = [f"root={root}"] * (root is not None) + [f"axis={axis}"] * (axis != 0)
    return sign(collective, dtype, rest, ", ".join(details), ragged=True)


def _row_nbytes(array: Array) -> int:
    return math.prod(array.shape[1:]) * array.itemsize


def gather(
    engine: Engine, collective: str, x: Any, root: Any, axis: Any, out: Any, return_counts: bool
) -> Call:
    """gather and allgather."""
    root = rank_in(engine.size, root) if collective == "gather" else None
    receives = root in (None, engine.rank)
    destination = Destination(out)
    if is_number(x):
        to_front(np.empty(1), axis)
        text = sign(collective, details="scalar" if root is None else f"scalar, root={root}")
        return Call(text, _gather_scalars(engine, x, receives, destination, return_counts))
    array, axis = to_front(np.atleast_1d(as_array(x)), axis)
    source = plain(array)

    def work() -> Work[Any]:
        rows = yield from blocks.gather_lengths(engine, len(source), root)
        shape = (sum(rows), *source.shape[1:])
        result = destination.place(shape, source.dtype, source, axis) if receives else None
        yield from blocks.gather(
            engine, source, result, [n * _row_nbytes(source) for n in rows], root
        )
        if result is None:
            return (None, None) if return_counts else None
        delivered = destination.deliver(result, axis, like=array.dtype)
        return (delivered, np.array(rows)) if return_counts else delivered

    return Call(signature(collective, source.dtype, root, axis, source.shape[1:]), work())


def _gather_scalars(
    engine: Engine, x: Any, receives: bool, destination: Destination, return_counts: bool
) -> Work[Any]:
    values = yield from scalars.exchange(engine, x)
    dtype = scalars.common_dtype(engine, values)
    if not receives:
        return (None, None) if return_counts else None
    try:
        result = np.array(values, dtype)
    except OverflowError as error:
        raise LateError(ValueError(f"the scalars do not all fit {dtype}: {error}")) from None
    if result.dtype.kind == "f" and all(isinstance(value, int) for value in values):
        result = np.array(values, object)  # NumPy would round a mix of huge and negative integers
    delivered = destination.deliver(result)
    return (delivered, np.ones(engine.size, np.int64)) if return_counts else delivered


def alltoall(engine: Engine, x: Any, counts: Any, out: Any, return_counts: bool) -> Call:
    array, _ = to_front(as_array(x), 0)
    source, destination = plain(array), Destination(out)
    sent = tuple(part_lengths(len(source), engine.size))
    if counts is not None:
        require_total(sent := counts_for(engine.size, counts), len(source))

    def work() -> Work[Any]:
        rows, longest = yield from blocks.swap_lengths(engine, sent)
        row = _row_nbytes(source)
        result = destination.place((sum(rows), *source.shape[1:]), source.dtype, source)
        yield from blocks.alltoall(
            engine, source, result, [n * row for n in sent], [n * row for n in rows], longest * row
        )
        delivered = destination.deliver(result, like=array.dtype)
        return (delivered, np.array(rows)) if return_counts else delivered

    return Call(signature("alltoall", source.dtype, None, 0, source.shape[1:]), work())
