"""reduce, allreduce, scan, exscan and reduce_scatter on arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pycoll import ops
from pycoll._calls import blocks, scalars, veto
from pycoll._calls.arrays import (
    Destination,
    as_array,
    counts_for,
    is_number,
    native,
    plain,
    rank_in,
    require_total,
    to_front,
)
from pycoll._engine import Engine
from pycoll._ledger import Signature, sign
from pycoll._protocols import Call
from pycoll._routing import Route
from pycoll.collectives.selection import size_class
from pycoll.ops import Operation, Reduction
from pycoll.transport.signals import Array, Work
from pycoll.transport.tiling import Layout, part_lengths


def operation_for(collective: str, op: object) -> Operation:
    operation = ops.resolve(op)
    if operation.name == "mean" and collective in ("scan", "exscan"):
        raise ValueError(f"op 'mean' is for reduce, allreduce and reduce_scatter, not {collective}")
    return operation


def details(collective: str, operation: Operation, root: int) -> str:
    return f"op={operation.name}, root={root}" if collective == "reduce" else f"op={operation.name}"


def signature(
    collective: str, reduction: Reduction, root: int, shape: tuple[int, ...]
) -> Signature:
    return sign(
        collective, reduction.dtypes[0], shape, details(collective, reduction.operation, root)
    )


def scalar_signature(collective: str, operation: Operation, root: int) -> Signature:
    return sign(collective, details=f"scalar, {details(collective, operation, root)}")


def route_for(
    engine: Engine, collective: str, reduction: Reduction, root: int, source: Array
) -> Route:
    route = engine.router.route(collective, size_class(source.nbytes), root, reduction)
    if reduction.operation.elementwise:
        return route
    return route._replace(job=route.job._replace(reduction=reduction.of_shape(source.shape)))


def run(engine: Engine, route: Route, source: Array, result: Array | None) -> Work[None]:
    return engine.run(route, blocks.even(source.size, route.job.plan.blocks), source, result)


def fold(
    engine: Engine, collective: str, x: Any, op: object, root: Any, out: Any, initial: Any = None
) -> Call:
    """All but reduce_scatter. `initial` is rank 0's, and has been converted."""
    root = rank_in(engine.size, root)
    operation = operation_for(collective, op)
    destination = Destination(out)
    if is_number(x):
        text = scalar_signature(collective, operation, root)
        return scalars.fold(engine, text, x, operation, root, destination, initial)
    array = as_array(x)
    source = plain(array)
    reduction = ops.bind(operation, source.dtype, engine.size)
    shape, dtype = source.shape, reduction.dtypes[1]
    receives = collective != "reduce" or engine.rank == root
    # Off the root an empty `out` is a mere placeholder, so the root judges such a one on delivery.
    if destination.array is not None and (destination.array.size or collective != "reduce"):
        destination.require(shape, dtype)
    route = route_for(engine, collective, reduction, root, source)

    if initial is not None:
        route = _starting_from(initial, route, engine)
    result: Array | None
    nothing_before = collective == "exscan" and engine.rank == 0 and initial is None
    if not receives or (nothing_before and reduction.identity is None):
        result = None
    elif destination.is_exactly(source):
        assert destination.array is not None
        source = result = destination.array
    else:
        result = destination.place(shape, dtype, source)

    def work() -> Work[Any]:
        yield from run(engine, route, source, result)
        if result is None:
            return None
        if initial is not None:
            result[...] = initial
        return destination.deliver(result, like=array.dtype)

    if collective == "exscan" and reduction.identity is not None and operation.own:
        _initial(
            reduction.identity, reduction, shape if not operation.elementwise else (), "identity"
        )
    return Call(signature(collective, reduction, root, shape), work())


def exscan(engine: Engine, collective: str, x: Any, op: object, out: Any, initial: Any) -> Call:
    if initial is None:
        return fold(engine, collective, x, op, 0, out)
    operation, destination = operation_for(collective, op), Destination(out)
    deliver: Callable[[Any], Any] = destination.deliver_scalar
    if is_number(x):
        destination.require_scalar()
        initial, doubt = veto.judge(engine, initial, _scalar_initial)
    else:
        x = as_array(x)
        reduction = ops.bind(operation, native(x.dtype), engine.size)
        destination.require(x.shape, reduction.dtypes[1])
        deliver = functools.partial(destination.deliver, like=x.dtype)
        initial, doubt = veto.judge(engine, initial, lambda v: _initial(v, reduction, x.shape))
    if doubt is None:
        return fold(engine, collective, x, op, 0, out, initial)
    return veto.doubtful(engine, fold(engine, collective, x, op, 0, None), doubt, deliver)


def _scalar_initial(value: Any) -> Any:
    if not is_number(value):
        raise TypeError(f"initial must be a scalar, as x is, not {value!r}")
    return value


def _initial(
    value: Any, reduction: Reduction, shape: tuple[int, ...], name: str = "initial"
) -> Array:
    converted = scalars.to_accumulator(value, reduction, name)
    try:
        return np.broadcast_to(converted, shape)
    except ValueError:
        raise ValueError(
            f"{name} of shape {converted.shape} does not broadcast to {shape}"
        ) from None


def _starting_from(initial: Array, route: Route, engine: Engine) -> Route:
    """Rank 0 folds `initial` into its input as it loads each slice, which keeps a left fold."""
    assert route.job.reduction
    plan = engine.router.plan(route.choice.algorithm, 0, fills=False, widens=True)
    job = route.job._replace(plan=plan, reduction=replace(route.job.reduction, initial=initial))
    return route._replace(job=job, program=None)


def reduce_scatter(engine: Engine, x: Any, op: object, counts: Any, out: Any) -> Call:
    array, _ = to_front(as_array(x), 0)
    source = plain(array)
    reduction = ops.bind(ops.resolve(op), source.dtype, engine.size)
    text = details("reduce_scatter", reduction.operation, 0)
    rows = tuple(part_lengths(len(source), engine.size))
    if counts is not None and (counts := counts_for(engine.size, counts)) != rows:
        require_total(counts, len(source))
        rows, text = counts, f"{text}, counts={list(counts)}"
    shape, dtype = (rows[engine.rank], *source.shape[1:]), reduction.dtypes[1]
    destination = Destination(out)
    destination.require(shape, dtype)
    result = destination.place(shape, dtype, source)
    elementwise = reduction.operation.elementwise
    route = route_for(
        engine, "reduce_scatter" if elementwise else "allreduce", reduction, 0, source
    )

    def work() -> Work[Any]:
        if elementwise:
            lengths = [count * math.prod(shape[1:]) for count in rows]
            yield from engine.run(route, Layout.of(lengths, whole_output=False), source, result)
        else:  # the op needs whole arrays, so every rank folds them all and keeps its part
            whole = np.empty(source.shape, dtype)
            yield from run(engine, route, source, whole)
            result[...] = whole[sum(rows[: engine.rank]) :][: shape[0]]
        return destination.deliver(result, like=array.dtype)

    return Call(sign("reduce_scatter", native(array.dtype), source.shape, text), work())
