"""What the collectives share: an input, a place for the result, and phases that each run a plan.

Each kind has a function that checks the arguments and returns a call, which the engine then starts
or makes. `advance` picks up in the phase where it last had to wait.
"""

from __future__ import annotations

from typing import Any

from pycoll._runtime import buffers, router
from pycoll._runtime.engine import Engine
from pycoll._runtime.progress import Call
from pycoll._runtime.router import Route
from pycoll._util.ndarrays import Array, DType

START, HEADER, MORE_HEADER, DATA = 0, 1, 2, 3


class Collective(Call):
    def open(self, engine: Engine, route: Route, out: Any) -> None:
        self.reset(route.signature)
        self.engine, self.route, self.phase = engine, route, START
        self.out, self.target = out, buffers.target_of(out, "out")
        self.source: Any = None  # packed, and in native byte order
        self.output: Any = None  # where the plan stores, which may be the target itself
        self.like: DType | None = None  # the input's dtype, if that is not native

    def deliver(self, output: Array) -> Any:
        return buffers.deliver(output, self.target, self.out, self.like)

    def release(self) -> None:
        self.signed = self.script = self.out = self.target = self.source = self.output = None


class Barrier(Collective):
    def advance(self) -> bool:
        if self.phase == START:
            self.engine.start_barrier(self.route)
            self.phase = DATA
        return self.engine.executor.run()


def barrier(engine: Engine) -> Call:
    call = Barrier.__new__(Barrier)
    call.open(engine, engine.router.route("barrier", None, router.NO_OP, 0, None), None)
    if engine.server is not None and engine.server.must_flush():
        call.script = engine.server.after_flush(engine.steps_of(call))
    return call


def meeting(engine: Engine, name: str) -> Call:
    """A barrier under another name, which is free of injected time."""
    call = Barrier.__new__(Barrier)
    call.open(engine, engine.router.route(name, None, router.NO_OP, 0, "meeting"), None)
    return call
