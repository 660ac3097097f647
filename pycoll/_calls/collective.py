"""What the collectives share: an input, a place for the result, and phases that each run a plan.

Each kind has a function that checks the arguments and returns a call, for the door to make.
`advance` picks up in the phase where it last had to wait.
"""

from __future__ import annotations

from typing import Any

from pycoll._calls import arguments, inline
from pycoll._faults import calllog
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import labels, system
from pycoll._util.labels import Labels
from pycoll._util.ndarrays import Array, DType
from pycoll.transport.buffers import Buffer

START, HEADER, MORE_HEADER, DATA = 0, 1, 2, 3
_JUDGE_OUT_ALONE = ("gather", "allgather", "alltoall")


class Collective(Call):
    def __init__(self) -> None:
        super().__init__()
        self.phase = START
        self.out: Any = None
        self.target: Any = None  # `out` as an ndarray
        self.out_labels: Labels | None = None
        self.source: Any = None  # an array in native byte order, or mapped memory
        self.output: Any = None  # where the plan stores, which may be the target itself
        self.sink: Buffer | None = None  # takes the result in place of `out`
        self.view: Any = None  # where that lies
        self.like: DType | None = None  # the input's dtype, if that is not native

    def open(self, engine: Engine, route: Route, out: Any) -> None:
        self.engine, self.route, self.signature = engine, route, route.signature
        if out is not None:
            self.out, self.target = out, arguments.target_of(out, "out")
            if out is not self.target:
                self.out_labels = arguments.labels_of(out)

    def deliver(self, output: Array) -> Any:
        return arguments.deliver(output, self.target, self.out, self.like)

    def pour(self, sink: Buffer, lengths: list[int]) -> Any:
        """The result, for a call that has a sink and could not store straight into it."""
        try:
            return sink.write(self.output, lengths)
        except Exception as error:  # all data has moved, so the communicator is none the worse
            raise LateError(error) from None

    def release(self) -> None:
        self.signed = self.script = self.out = self.target = self.source = self.output = None
        self.sink = self.view = None


def heed_labels(call: Collective, x: Any, cut: int) -> None:
    """Ranks must agree on the unit and labels of `x`, and so must `out` but on the `cut` axes."""
    found = arguments.labels_of(x)
    if found is not None or call.out_labels is not None:
        _compare_labels(call, found, cut)


def _compare_labels(call: Collective, found: Labels | None, cut: int) -> None:
    assert call.signature is not None
    found = labels.without_axes(found, call.omitted)
    error = labels.objection(labels.without_axes(found, cut), call.out_labels, "out")
    if error is None and call.route.operation is not None:
        error = labels.objection_to_op(call.route.operation.name, call.out_labels)
    if error is not None:
        if call.signature.name not in _JUDGE_OUT_ALONE:
            raise error
        call.refusal, call.out, call.target = error, None, None  # the peers still get their parts
    if found:
        call.signature = calllog.qualified(call.signature, labels.text_of(found))


class Barrier(Collective):
    def advance(self) -> bool:
        if self.phase == START:
            self.engine.start_barrier(self.route)
            self.phase = DATA
        return self.engine.executor.run()


def barrier(engine: Engine) -> Call:
    call = system.new(Barrier)
    call.open(engine, engine.router.untyped("barrier", 0), None)
    bound = inline.remember(engine, "barrier", None, 0, call.route, call.route.program(0), None, 0)
    if bound is not None:
        bound.layout.whole(1, 0, 1)
    if (server := engine.lanes.server) is not None and server.must_flush():
        call.script = server.after_flush(engine.steps_of(call))
    return call


def meeting(engine: Engine, name: str) -> Call:
    """A barrier under another name, which is free of injected time."""
    call = system.new(Barrier)
    call.open(engine, engine.router.meeting(name), None)
    return call
