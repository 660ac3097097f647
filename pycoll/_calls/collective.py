"""What the collectives share: an input, a place for the result, and phases that each run a plan.

Each kind has a function that checks the arguments and returns a call for the engine. Those
that may run inline make or start the call themselves, as `blocking` says. `advance` picks up in the
phase where it last had to wait.
"""

from __future__ import annotations

from typing import Any

from pycoll._faults import calllog
from pycoll._runtime import buffers, repeats, router
from pycoll._runtime.engine import Engine
from pycoll._runtime.progress import Call
from pycoll._runtime.router import Route
from pycoll._util import labels, system
from pycoll._util.ndarrays import Array, DType

START, HEADER, MORE_HEADER, DATA = 0, 1, 2, 3


class Collective(Call):
    def __init__(self) -> None:
        super().__init__()
        self.phase = START
        self.out: Any = None
        self.target: Any = None  # `out` as an ndarray
        self.source: Any = None  # packed, and in native byte order
        self.output: Any = None  # where the plan stores, which may be the target itself
        self.like: DType | None = None  # the input's dtype, if that is not native

    def open(self, engine: Engine, route: Route, out: Any) -> None:
        self.engine, self.route, self.signature = engine, route, route.signature
        if out is not None:
            self.out, self.target = out, buffers.target_of(out, "out")

    def deliver(self, output: Array) -> Any:
        return buffers.deliver(output, self.target, self.out, self.like)

    def release(self) -> None:
        self.signed = self.script = self.out = self.target = self.source = self.output = None


def heed_labels(call: Call, x: Any, out: Any, cut: int) -> None:
    """Ranks must agree on the unit and labels of `x` too. `cut` marks axes where `out` may not."""
    found = buffers.labels_of(x)
    if found and (found := labels.without_axes(found, call.omitted)):
        labels.require_like(labels.without_axes(found, cut), out, "out")
        assert call.signature is not None
        call.signature = calllog.qualified(call.signature, labels.text_of(found))


class Barrier(Collective):
    def advance(self) -> bool:
        if self.phase == START:
            self.engine.start_barrier(self.route)
            self.phase = DATA
        return self.engine.executor.run()


def barrier(engine: Engine, blocking: bool) -> Any:
    flushes = engine.server is not None and engine.server.must_flush()
    if not flushes:
        result = repeats.run(engine, "barrier", None, 0, None, None, blocking)
        if result is not repeats.MISSED:
            return result
    call = system.new(Barrier)
    call.open(engine, engine.router.route("barrier", None, router.NO_OP, 0, None), None)
    bound = repeats.remember(engine, "barrier", None, 0, call.route, call.route.program(0), None, 0)
    if bound is not None:
        bound.layout.even(1, 0, 1, True, True)
    if flushes:
        call.script = engine.server.after_flush(engine.steps_of(call))
    return engine.make(call, blocking)


def meeting(engine: Engine, name: str) -> Call:
    """A barrier under another name, which is free of injected time."""
    call = system.new(Barrier)
    call.open(engine, engine.router.route(name, None, router.NO_OP, 0, "meeting"), None)
    return call
