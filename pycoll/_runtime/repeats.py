"""Bound plans: the inline case of the queue, for a call that repeats an earlier one.

A short call takes less time than making an object for it. So a call that comes down to one plan
leaves that plan behind, bound to its dtypes and shapes. If the same call comes again while the
queue is empty, the plan is run at once, and becomes an object only if it has to wait. Nothing is
decided here: whatever differs from last time is worked out by the call itself.
"""

from __future__ import annotations

from typing import Any

from pycoll._runtime.engine import Engine
from pycoll._runtime.progress import Call
from pycoll._runtime.router import Route
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array, DType, Words
from pycoll.transport.core.executor import Program
from pycoll.transport.layout import Layout

MISSED = object()
REPEAT = 1  # flips a bit of the signature, to say that a root's header is as before
_SLOTS, _MAX_NDIM = 64, 6


class Form:
    """The dtype and shape of an array."""

    def __init__(self) -> None:
        self._memory = nd.zero_words(_MAX_NDIM)
        self.dims = nd.words(self._memory, 0)
        self.dtype: Any = None
        self.ndim = 0

    def take(self, dtype: DType, ndim: int, dims: Words) -> None:
        self.dtype, self.ndim, self._names = dtype, ndim, nd.names(dtype)
        for axis in range(ndim):
            self.dims[axis] = dims[axis]

    def is_intact(self) -> bool:
        """Fields can be renamed in place."""
        return self._names is None or self._names is nd.names(self.dtype)

    def fits(self, x: Any) -> bool:
        return nd.is_packed_as(x, self.dtype, self.ndim, self.dims) and self.is_intact()


class Bound:
    def __init__(self) -> None:
        self.source, self.output, self.layout = Form(), Form(), Layout()
        self.name = ""
        self.lent = False  # a call may still be running on its layout

    def bind(self, name: str, op: Any, root: int, route: Route, program: Program) -> None:
        self.name, self.op, self.root, self.route, self.program = name, op, root, route, program
        self.reads = self.receives = self.in_place = False
        self.headers_seen = -1  # unless it holds only while the roots' headers are these


class Resumed(Call):
    """A bound plan that has to wait."""

    def bind(self, engine: Engine, bound: Bound, source: Any, output: Any) -> None:
        self.engine, self.signature = engine, bound.route.signature
        self.layout, self.signed, self.value = bound.layout, source, output

    def advance(self) -> bool:
        return self.engine.executor.run()


def _slot(name: str, op: Any, root: int, source: Any) -> int:
    if source is None:
        return system.scatter(name, op, None, None, root) & _SLOTS - 1
    return system.scatter(name, op, nd.dtype(source), None, root + nd.size(source)) & _SLOTS - 1


def remember(
    engine: Engine, name: str, op: Any, root: int, route: Route, program: Program, source: Any, ndim: int
) -> Bound | None:
    """A place for a call's plan, if it could be run inline. The caller says what its output is."""
    if not (engine.allows_inline and program.is_self_contained):
        return None
    if ndim > _MAX_NDIM:
        return None
    if not engine.bound:
        engine.bound = [None] * _SLOTS
    slot = _slot(name, op, root, source)
    bound = engine.bound[slot]
    if bound is None or bound.lent:
        bound = engine.bound[slot] = Bound()
    bound.bind(name, op, root, route, program)
    if source is not None:
        bound.reads = True
        bound.source.take(nd.dtype(source), nd.ndim(source), nd.dims(source))
    return bound


def run(engine: Engine, name: str, op: Any, root: int, x: Any, out: Any, blocking: bool) -> Any:
    """The call's result, or the call if it has to wait, or `MISSED`."""
    if not engine.bound or not (x is None or nd.is_array(x)):
        return MISSED
    bound = engine.bound[_slot(name, op, root, x)]
    if bound is None or bound.name is not name or bound.op is not op or bound.root != root:
        return MISSED
    if not (bound.source.fits(x) if bound.reads else x is None):
        return MISSED
    if out is not None:
        if not (bound.output.fits(out) and nd.is_writable(out)):
            return MISSED
        if x is not None and nd.overlap(out, x) and not (bound.in_place and nd.coincide(out, x)):
            return MISSED
    has_header = bound.headers_seen >= 0
    if has_header and not (bound.headers_seen == engine.headers_seen and bound.output.is_intact()):
        return MISSED
    if not engine.is_clear():
        return MISSED
    output = None if not bound.receives else out if out is not None else _make(bound.output)
    executor = engine.executor
    engine.begin(bound.route.signature, None if has_header else x, blocking)
    if has_header:
        executor.signature ^= REPEAT
        if x is None and executor.peek(root) != executor.signature:
            executor.signature ^= REPEAT
            return MISSED  # the call has its number, and its own object goes on from there
    engine.busy = True
    done = executor.attempt(bound.program, bound.layout, x, output)
    engine.busy, engine.begun, bound.lent = False, not done, not done
    if done:
        return output
    call = system.new(Resumed)
    call.bind(engine, bound, x, output)
    return call


def _make(form: Form) -> Array:
    return nd.empty(nd.unshared(form.dtype), form.ndim, form.dims)
