"""reduce, allreduce, scan, exscan and reduce_scatter on arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments, collective, inline, root_refusal, scalars
from pycoll._calls.collective import Collective
from pycoll._runtime import router
from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import labels, system
from pycoll._util import ndarrays as nd
from pycoll._util.interrupts import is_interrupt
from pycoll._util.ndarrays import Array, Words
from pycoll.transport import layout
from pycoll.transport.core.executor import Program
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.layout import Layout

# An `initial`, its route and its conversion, which takes as long as the rest of a short call.
_last_number: list[tuple[Any, Route | None, Any]] = [(None, None, None)]


class Fold(Collective):
    def __init__(self) -> None:
        super().__init__()
        self.reducer: Reducer | None = None  # in place of the program's
        self.initial: Array | None = None
        self.closing: Program | None = None  # a bcast of rank 0's result

    def bind(
        self, engine: Engine, route: Route, op: Any, x: Array, source: Array, out: Any
    ) -> None:
        """The algorithm is chosen now, so that an unsuitable one is refused with the call."""
        self.open(engine, route, out)
        self.source = self.signed = source
        self.program = route.program(nd.nbytes(source))
        if source is not x:
            self.like = arguments.swapped(x)
        if route.may_diverge:
            self.closing = route.closing_bcast(system.bit_length(max(nd.nbytes(source) - 1, 0)))
        if route.own:
            self.reducer = reducer = router.reducer_for(route, op, source.shape)
            if route.has_identity and route.signature.name == "exscan":
                _broadcast(reducer.identity, route, reducer.shape or (), "identity")

    def lay_out(self, blocks: Layout) -> None:
        blocks.whole(self.program.blocks, nd.size(self.source), 1)

    def advance(self) -> bool:
        executor = self.engine.executor
        if self.phase == collective.START:
            self.lay_out(self.engine.scratch.layout)
            executor.start(self.program, self.engine.scratch.layout, self.source, self.output, 0)
            if self.reducer is not None:
                executor.use(self.reducer)
            self.phase = collective.DATA
        if not executor.run():
            return False
        if self.closing is not None:
            program, self.closing, blocks = self.closing, None, self.engine.scratch.layout
            blocks.whole(program.blocks, nd.nbytes(self.output), 1)
            executor.start(program, blocks, self.output, self.output, 0)
            if not executor.run():
                return False
        if self.initial is not None:
            self.output[...] = self.initial
        if self.output is not None:
            self.value = self.deliver(self.output)
        return True

    def release(self) -> None:
        Collective.release(self)
        self.reducer = self.initial = None


def _require_fit(target: Array, route: Route, ndim: int, dims: Words) -> None:
    error = arguments.misfit(target, route.reducer.output, ndim, dims)
    if error is not None:
        raise error


def _place(route: Route, source: Array, target: Array | None) -> Array | None:
    """Where this rank's result goes, if it gets one. The input's very memory means in place."""
    dtype, ndim, dims = route.reducer.output, nd.ndim(source), nd.dims(source)
    if target is not None:
        if not arguments.takes(target, dtype, ndim, dims):
            # Off the root an empty `out` is a mere placeholder, so the root judges one on delivery.
            if nd.size(target) or route.signature.name != "reduce":
                _require_fit(target, route, ndim, dims)
        elif route.folded >= 0 and (
            not arguments.overlap(target, source)
            or (nd.coincide(target, source) and arguments.has_dtype(source, dtype))
        ):
            return target
    return None if route.folded < 0 else nd.empty(nd.unshared(dtype), ndim, dims)


def operand(name: str, x: Any, op: Any) -> Array:
    array = arguments.as_array(x, "x")
    if type(op) is not str and name == "exscan":
        _require_like(x, router.identity_of(op), "identity")
    return arguments.operand(array) if arguments.swapped(array) is None else array


def fold(engine: Engine, name: str, x: Array, labelled: Any, op: Any, root: int, out: Any) -> Fold:
    """All but reduce_scatter, and an exscan with `initial`. `labelled` is `x` as it was given."""
    call = fold_array(engine, name, x, op, root, out, None)
    collective.heed_labels(call, labelled, 0)
    if labelled is not None:
        return call
    source, ndim, dtype = call.source, nd.ndim(call.source), call.route.reducer.output
    bound = inline.remember(engine, name, op, root, call.route, call.program, source, ndim)
    if bound is not None:
        call.lay_out(bound.layout)
        bound.in_place = arguments.has_dtype(source, dtype)
        bound.takes_placeholder = name == "reduce" and engine.rank != root
        dtype = nd.dtype(source) if bound.in_place else dtype
        bound.gives(dtype, ndim, nd.dims(source), call.output is not None)
    return call


def fold_array(
    engine: Engine, name: str, x: Array, op: Any, root: int, out: Any, variant: router.Variant
) -> Fold:
    source = arguments.operand(x)
    route = engine.router.reduction(name, nd.dtype(source), op, root, variant)
    call = system.new(Fold)
    call.bind(engine, route, op, x, source, out)
    call.output = _place(route, source, call.target)
    return call


def exscan(engine: Engine, x: Any, op: Any, initial: Any, out: Any) -> Call:
    if arguments.is_number(x):
        return _exscan_scalar(engine, x, op, initial, out)
    _require_like(x, initial, "initial")
    return _exscan_array(engine, x, op, initial, out)


def _require_like(x: Any, operand: Any, name: str) -> None:
    theirs = arguments.labels_of(operand)
    if theirs and (error := labels.objection(arguments.labels_of(x), theirs, name)):
        raise error


def _exscan_scalar(engine: Engine, x: Any, op: Any, initial: Any, out: Any) -> Call:
    call = scalars.fold(engine, "exscan", x, op, 0, out)
    if arguments.is_number(initial):
        call.initial = None if engine.rank else initial
        return call
    error = TypeError(f"initial must be a scalar, as x is, not {initial!r}")
    return root_refusal.unless_refused(engine, call, error, _withhold(call))


def _exscan_array(engine: Engine, x: Any, op: Any, initial: Any, out: Any) -> Call:
    array = arguments.as_array(x, "x")
    route = engine.router.reduction("exscan", arguments.native(nd.dtype(array)), op, 0)
    try:
        values = _broadcast(initial, route, array.shape, "initial")
    except Exception as error:
        if is_interrupt(error):
            raise
        call = fold_array(engine, "exscan", array, op, 0, out, None)
        collective.heed_labels(call, x, 0)
        return root_refusal.unless_refused(engine, call, error, _withhold(call))
    call = fold_array(engine, "exscan", array, op, 0, out, None if engine.rank else "initial")
    collective.heed_labels(call, x, 0)
    if engine.rank == 0:  # it folds `initial` into each slice as it loads it: still a left fold
        call.reducer = router.reducer_for(call.route, op, array.shape)
        call.initial = call.reducer.initial = values
    return call


def _withhold(call: Collective) -> Any:
    """Have the call leave `out` alone. Returns what it takes to put a result there after all."""
    target, out, like = call.target, call.out, call.like
    call.target = call.out = call.like = None
    if call.output is not None:
        call.output = np.empty_like(call.output, order="C")
    return (target, out, like)


def _broadcast(value: Any, route: Route, shape: tuple[int, ...], name: str) -> Array:
    """A copy in the accumulator's dtype: 0-d, or packed in the given shape."""
    known = _last_number[0]
    if known[0] is value and known[1] is route:
        return known[2]  # type: ignore[no-any-return]
    converted = arguments.to_accumulator(value, route.reducer, name)
    if type(value) in (int, float) and not route.own:  # nothing can change either
        _last_number[0] = value, route, converted
    if not nd.ndim(converted):
        return converted.copy() if converted is value else converted
    whole = np.empty(shape, route.reducer.accumulator)
    try:
        if nd.ndim(converted) > len(shape):
            raise ValueError
        whole[...] = converted
    except ValueError:
        raise ValueError(
            f"{name} of shape {converted.shape} does not broadcast to {shape}"
        ) from None
    return whole


class FoldAndScatter(Fold):
    def cut(self, counts: list[int] | None) -> None:
        engine, source = self.engine, self.source
        self.counts, self.start = counts, 0
        for rank in range(engine.rank):
            self.start += self.rows_of(rank)
        shape = nd.zero_words(nd.ndim(source))
        dims, whole = nd.words(shape, 0), nd.dims(source)
        for axis in range(nd.ndim(source)):
            dims[axis] = whole[axis] if axis else self.rows_of(engine.rank)
        if self.target is not None:
            _require_fit(self.target, self.route, nd.ndim(source), dims)
        dtype = self.route.reducer.output
        self.part: Any = arguments.place(self.target, dtype, nd.ndim(source), dims, source)
        self.output = self.part
        if not self.is_elementwise():  # every rank folds the whole arrays, and keeps its part
            self.output = nd.empty(dtype, nd.ndim(source), whole)

    def is_elementwise(self) -> bool:
        return self.reducer is None or self.reducer.shape is None

    def rows_of(self, rank: int) -> int:
        if self.counts is not None:
            return self.counts[rank]
        return layout.part_length(nd.dims(self.source)[0], self.engine.size, rank)

    def lay_out(self, blocks: Layout) -> None:
        row = arguments.row_length(self.source, 0)
        if not self.is_elementwise():
            Fold.lay_out(self, blocks)
        elif self.counts is None:
            blocks.scattered(self.engine.size, nd.dims(self.source)[0], row)
        else:
            blocks.open(self.engine.size)
            for rank in range(self.engine.size):
                blocks.lengths[rank] = self.rows_of(rank) * row
            blocks.end_scattered()

    def deliver(self, output: Array) -> Any:
        part, self.part = self.part, None
        if output is not part:
            part[...] = output[self.start : self.start + len(part)]
        return Collective.deliver(self, part)


def reduce_scatter(engine: Engine, x: Any, op: Any, counts: Any, out: Any) -> Call:
    array = arguments.as_array(x, "x")
    arguments.axis_of(array, 0, "axis")
    source, listed = arguments.operand(array), None
    if counts is not None:
        listed = arguments.counts_for(engine.size, counts)
        arguments.require_total(listed, nd.dims(source)[0])
    signed = None if listed is None else tuple(listed)
    route = engine.router.reduce_scatter(nd.dtype(source), op, signed)
    call = system.new(FoldAndScatter)
    call.bind(engine, route, op, array, source, out)
    call.cut(listed)
    collective.heed_labels(call, x, 1)
    if call.signature is route.signature and call.is_elementwise():
        ndim, dtype = nd.ndim(source), route.reducer.output
        bound = inline.remember(engine, "reduce_scatter", op, 0, route, call.program, source, ndim)
        if bound is not None:
            call.lay_out(bound.layout)
            dtype = nd.dtype(source) if arguments.has_dtype(source, dtype) else dtype
            bound.gives(dtype, ndim, nd.dims(call.part), True)
            bound.counts = listed
    return call
