"""Collectives on scalars.

Every rank gets every value, and does what one process would do. That is how `0` on one rank meets
`2.5` on another, and how integers never overflow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments, arithmetic, collective, pickles
from pycoll._calls.collective import Collective
from pycoll._faults.control import DisagreementError
from pycoll._runtime import header
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import casts, system
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import DType
from pycoll.transport import pickled
from pycoll.transport.core import executor

# A rank's record is a code, and two words of value. Rank 0's `initial` goes in a further one.
_PICKLED = -1  # as a code: the values follow in a second exchange
_WITH_INITIAL = 1 << 16
_WORD = np.dtype(np.int64)


class Scalars(Collective):
    def __init__(self) -> None:
        super().__init__()
        self.initial: Any = None
        self.alike = False  # every rank's value came in its record, and all have one type
        self.pickled: Collective | None = None

    def bind(self, engine: Engine, route: Route, x: Any, out: Any) -> None:
        """If the inline case has begun the exchange, it goes on from there."""
        self.open(engine, route, out)
        self.source, self.phase = x, collective.HEADER if engine.queue.begun else collective.START

    def conclude(self, values: list[Any]) -> Any:
        return values

    def own_nbytes(self) -> int:
        return np.asarray(self.source).nbytes if arguments.is_number(self.source) else 0

    def advance(self) -> bool:
        if self.phase == collective.START:
            self._start_exchange(self.source, 0 if self.initial is None else _WITH_INITIAL)
            self.phase = collective.HEADER
        if self.phase == collective.HEADER:
            if not self.engine.executor.run():
                return False
            self._read_records()
        if self.phase == collective.MORE_HEADER:
            if not self.engine.executor.run():
                return False
            self._read_initial()
        if self.pickled is not None:
            if not self.pickled.advance():
                return False
            self.values = [value for value, _ in self.pickled.value]
            self.initial = self.pickled.value[0][1]
        self.value = self.conclude(self.values)
        return True

    def _start_exchange(self, value: Any, mark: int) -> None:
        engine = self.engine
        sent = nd.words(engine.scratch.sent, 0)
        code = header.store_scalar(value, sent, 1)
        sent[0] = _PICKLED if code < 0 else code | mark
        engine.executor.start(
            self.route.header,
            engine.scratch.records,
            engine.scratch.sent,
            engine.scratch.received,
            0,
        )

    def _read_records(self) -> None:
        received, fit = nd.words(self.engine.scratch.received, 0), True
        for peer in range(self.engine.size):
            fit &= received[3 * peer] != _PICKLED
        self.phase = collective.DATA
        if not fit:
            self._start_pickles()
        elif received[0] & _WITH_INITIAL:
            self.values = load(self.engine, self.engine.size)
            self._start_exchange(0 if self.initial is None else self.initial, 0)
            self.phase = collective.MORE_HEADER
        else:
            self.values, self.alike = load(self.engine, self.engine.size), _are_alike(self.engine)

    def _read_initial(self) -> None:
        received = nd.words(self.engine.scratch.received, 0)
        self.phase = collective.DATA
        if received[0] == _PICKLED:
            self._start_pickles()
        else:
            self.initial = header.load_scalar(received[0], received, 1)

    def _start_pickles(self) -> None:
        data = pickled.dump((self.source, self.initial), 0)
        self.pickled = pickles.gather_pickle(self.engine, "allgather_object", data, 0)

    def common_dtype(self) -> DType | None:
        """What the values promote to, or `None` if all are Python's numbers."""
        if self.alike:
            return header.numpy_dtype(nd.words(self.engine.scratch.received, 0)[0])
        typed = {rank: v.dtype for rank, v in enumerate(self.values) if nd.is_scalar(v)}
        if len({dtype.kind if dtype.kind in "SU" else dtype for dtype in typed.values()}) > 1:
            engine, said = self.engine, {}
            for rank, dtype in typed.items():
                text = engine.text_of(engine.faults.current) or ""
                said[rank] = text.replace("scalar", f"{dtype} scalar", 1)
            raise DisagreementError(said)
        untyped = {type(v): v for v in self.values if not nd.is_scalar(v)}
        dtypes = set(typed.values())
        if len(dtypes) < 2 and not (dtypes and untyped):
            return dtypes.pop() if dtypes else None
        try:
            return np.result_type(*dtypes, *untyped.values())
        except TypeError:
            raise LateError(casts.no_common_dtype(self.values)) from None


def share(engine: Engine, route: Route, value: Any) -> Call:
    call = system.new(Scalars)
    call.bind(engine, route, value, None)
    return call


def stack(engine: Engine) -> Any:
    """The values that have come, which all have one type."""
    return header.stack_scalars(nd.words(engine.scratch.received, 0), engine.size)


def _are_alike(engine: Engine) -> bool:
    received = nd.words(engine.scratch.received, 0)
    for peer in range(1, engine.size):  # noqa: SIM110 (a generator would cost more than the call)
        if received[3 * peer] != received[0]:
            return False
    return True


def load(engine: Engine, count: int) -> list[Any]:
    received = nd.words(engine.scratch.received, 0)
    return [
        header.load_scalar(received[3 * peer] & ~_WITH_INITIAL, received, 3 * peer + 1)
        for peer in range(count)
    ]


def fold_alike(engine: Engine, route: Route, typed: Route | None, op: Any, x: Any) -> Any:
    """Fold the records that have come, which all hold a value of the same type as `x`."""
    received, count = nd.words(engine.scratch.received, 0), route.folded
    if count < 0:
        return None
    if typed is None:
        return arithmetic.fold_numbers(route, op, load(engine, count), x)
    if count and executor.fold_records(typed.header, received, count):
        return header.load_scalar(received[0], received, 1)
    return arithmetic.fold_typed(typed, op, None, load(engine, count))


class FoldScalars(Scalars):
    def choose(self, op: Any, typed: Route | None, root: int) -> None:
        self.op, self.typed, self.root = op, typed, root

    def conclude(self, values: list[Any]) -> Any:
        dtype = self.common_dtype()
        try:
            result = None if self.route.folded < 0 else self._fold(values, dtype)
        except Exception as error:  # all data has moved, so the communicator is none the worse
            raise LateError(error) from None
        return arguments.deliver_scalar(result, self.target, self.out)

    def _fold(self, values: list[Any], dtype: DType | None) -> Any:
        engine, route = self.engine, self.route
        if self.alike:
            return fold_alike(engine, route, self.typed, self.op, self.source)
        operands = ([] if self.initial is None else [self.initial]) + values[: route.folded]
        if dtype is None:
            return arithmetic.fold_numbers(route, self.op, operands, values[0])
        typed = engine.router.reduction(route.signature.name, dtype, self.op, self.root)
        if operands and [value for value in values if not nd.is_scalar(value)]:
            return arithmetic.fold_mixed(typed, self.op, operands)
        return arithmetic.fold_typed(typed, self.op, self.initial, values[: route.folded])

    def release(self) -> None:
        Collective.release(self)
        self.op = None


def fold(engine: Engine, name: str, x: Any, op: Any, root: int, out: Any) -> FoldScalars:
    call = system.new(FoldScalars)
    call.bind(engine, engine.router.reduction(name, None, op, root), x, out)
    call.choose(op, typed_route(engine, name, x, op, root), root)
    arguments.require_scalar(call.target)
    collective.heed_labels(call, None, 0)
    return call


def typed_route(engine: Engine, name: str, x: Any, op: Any, root: int) -> Route | None:
    """Looked up early, so that an op that is not defined for the dtype is refused at once."""
    return engine.router.reduction(name, _dtype_of(x), op, root) if nd.is_scalar(x) else None


def _dtype_of(scalar: Any) -> DType:
    dtype = scalar.dtype
    return dtype if nd.code_of(dtype) >= 0 else arguments.as_array(scalar, "x").dtype


class GatherScalars(Scalars):
    def choose(self, receives: bool, counted: bool) -> None:
        self.receives, self.counted = receives, counted

    def conclude(self, values: list[Any]) -> Any:
        stacked = self._stack(
            values, self.common_dtype()
        )  # on every rank, so that all refuse alike
        if not self.receives:
            return (None, None) if self.counted else None
        delivered = self.deliver(stacked)
        if not self.counted:
            return delivered
        counts = nd.vector(_WORD, len(values))
        for peer in range(len(values)):
            nd.words(counts, 0)[peer] = 1
        return delivered, counts

    def _stack(self, values: list[Any], dtype: DType | None) -> Any:
        if self.alike:
            return stack(self.engine)
        try:
            if dtype is not None and not [value for value in values if not nd.is_scalar(value)]:
                return np.array(values, dtype)
            return casts.stack(values, dtype)
        except TypeError as error:
            raise LateError(error) from None


def gather(engine: Engine, route: Route, x: Any, out: Any, receives: bool, counted: bool) -> Call:
    call = system.new(GatherScalars)
    call.bind(engine, route, x, out)
    call.choose(receives, counted)
    collective.heed_labels(call, None, 0)
    return call


def start_and_total(lengths: list[int], rank: int) -> tuple[int, int]:
    start = total = 0
    for peer in range(len(lengths)):
        start = total if peer == rank else start
        total += lengths[peer]
    return start, total


class ArgExtreme(Scalars):
    def conclude(self, values: list[Any]) -> Any:
        dtype = self.common_dtype()
        try:
            best = arithmetic.extreme(values, self.route.signature.name == "argmin")
        except TypeError as error:
            raise LateError(error) from None
        value = values[best]
        return value if dtype is None or self.alike else casts.scalar_in(dtype, value), best


def arg_extreme(engine: Engine, name: str, x: Any) -> Call:
    call = system.new(ArgExtreme)
    call.bind(engine, engine.router.untyped(name, 0), x, None)
    return call
