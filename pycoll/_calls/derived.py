"""barrier, and the calls that are a few collectives under one name."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll import ops
from pycoll._calls import reductions, scalars
from pycoll._calls.arrays import as_array, integer, is_number, plain, to_front
from pycoll._engine import Engine
from pycoll._ledger import sign
from pycoll._protocols import Call
from pycoll.ops import Operation, Reduction
from pycoll.transport.signals import Array, Work


def barrier(engine: Engine) -> Call:
    def work() -> Work[None]:
        for service in engine.services:
            yield from service.flush()
        yield from engine.barrier()

    return Call(sign("barrier"), work())


def offset(engine: Engine, n: Any) -> Call:
    length = integer(n, "n")

    def work() -> Work[tuple[int, int]]:
        lengths = yield from scalars.exchange(engine, length)
        return sum(lengths[: engine.rank]), sum(lengths)

    return Call(sign("offset"), work())


def _fold(engine: Engine, collective: str, reduction: Reduction, source: Array) -> Work[Array]:
    """Choose the algorithm now, so that an unsuitable one is refused with the call."""
    route = reductions.route_for(engine, collective, reduction, 0, source)

    def work() -> Work[Array]:
        result = np.empty(source.shape, reduction.dtypes[1])
        yield from reductions.run(engine, route, source, result)
        return result

    return work()


def arg_extreme(engine: Engine, name: str, x: Any) -> Call:
    """argmin and argmax. As in NumPy, a NaN beats any number."""
    operation = ops.resolve(name.removeprefix("arg"))
    if is_number(x):
        return Call(sign(name, details="scalar"), _arg_extreme_scalar(engine, x, operation))
    source = plain(as_array(x))
    extremes = _fold(engine, "allreduce", ops.bind(operation, source.dtype, engine.size), source)

    def work() -> Work[tuple[Array, Array]]:
        values = yield from extremes
        holds = (source == values) | (source != source)
        claims = np.asarray(np.where(holds, engine.rank, engine.size), np.int64)
        lowest = ops.bind(ops.resolve("min"), claims.dtype, engine.size)
        return values, (yield from _fold(engine, "allreduce", lowest, claims))

    return Call(sign(name, source.dtype, source.shape), work())


def _arg_extreme_scalar(engine: Engine, x: Any, operation: Operation) -> Work[tuple[Any, int]]:
    values = yield from scalars.exchange(engine, x)
    dtype = scalars.common_dtype(engine, values)
    exact = dtype is None and not any(isinstance(v, complex) or v != v for v in values)
    array = np.array(values, object if exact else dtype)
    rank = int(array.argmin() if operation.name == "min" else array.argmax())
    return values[rank] if dtype is None else array[rank], rank


def cumsum(engine: Engine, x: Any, axis: Any) -> Call:
    array = as_array(x)
    if axis is None or not array.ndim:
        array, axis = array.reshape(-1), axis or 0
    array, axis = to_front(array, axis)
    source = plain(array)
    if source.dtype.kind not in "biufcm" and source.dtype.name != "bfloat16":
        raise TypeError(f"cumsum is not defined for {source.dtype}")
    dtype = np.cumsum(source[:0]).dtype
    reduction = ops.bind(ops.resolve("sum"), dtype, engine.size)
    accumulator = reduction.dtypes[2]
    sums = source.astype(accumulator)
    # Negative zero is the one value that changes no float when added.
    total = np.zeros(source.shape[1:], accumulator)
    if accumulator.kind in "fc":
        np.negative(total, out=total)

    def accumulate(carry: Array | None, _: object = None) -> Array:
        """Sum this rank's rows onto `carry`, and return the last."""
        if not len(sums):
            return total if carry is None else carry
        with np.errstate(all="ignore"):
            if carry is not None:
                sums[:1] += carry
            np.cumsum(sums, axis=0, out=sums)
        return np.array(sums[-1])

    carries: Work[Array | None]
    if engine.settings.ordered and accumulator.kind in "fc":
        # A left fold is serial: each rank's "op" in the chain is its own whole cumulative sum.
        operation = Operation("cumsum", accumulate, "none", elementwise=False, own=True)
        chain = Reduction(operation, (accumulator,) * 3, None, shape=total.shape)
        route = engine.router.chain(chain, total.nbytes)
        start = accumulate(None) if engine.rank == 0 else total
        carries = reductions.run(engine, route, start, np.empty_like(total))
    else:
        summing = ops.bind(ops.resolve("sum"), accumulator, engine.size)
        carries = _fold(engine, "exscan", summing, accumulate(None))

    def work() -> Work[Array]:
        carry = yield from carries
        with np.errstate(all="ignore"):
            if carry is not None and engine.rank:
                np.add(sums, carry, out=sums)
            return np.asarray(np.moveaxis(sums, 0, axis), dtype, order="C")

    details = f"axis={axis}" if axis else ""
    return Call(sign("cumsum", source.dtype, source.shape[1:], details, ragged=True), work())
