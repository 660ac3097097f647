"""Collectives on scalars.

A rank gets all the values that its result needs, and does what one process would do. That is how
`0` on one rank meets `2.5` on another, and how integers never overflow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments, arithmetic, collective
from pycoll._calls.collective import Collective
from pycoll._faults.control import DisagreementError
from pycoll._runtime import header, router
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import casts, system
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import DType
from pycoll.collectives.neighbours import Neighbours
from pycoll.transport import pickled
from pycoll.transport.core import executor

# A rank's record is a code, and two words of value. Rank 0's `initial` goes in a further one.
_PICKLED = -1  # as a code: a pickle of the value and of `initial` follows, of the length given
_WITH_INITIAL = 1 << 16
_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.int64)
_new_tuple = tuple.__new__


class Scalars(Collective):
    def __init__(self) -> None:
        super().__init__()
        self.initial: Any = None
        self.alike = False  # every value came in its record, and all have one type
        self.pickle: Any = None  # this rank's, if its value fits no record
        self.lengths: Any = None  # of the pickles
        self.senders: list[int] | None = None  # of the pickles that are on their way

    def bind(self, engine: Engine, route: Route, x: Any, out: Any) -> None:
        """If the inline case has begun the exchange, it goes on from there."""
        self.open(engine, route, out)
        self.source, self.phase = x, collective.HEADER if engine.queue.begun else collective.START

    def conclude(self, values: list[Any]) -> Any:
        return values

    def own_nbytes(self) -> int:
        return np.asarray(self.source).nbytes if arguments.is_number(self.source) else 0

    def advance(self) -> bool:
        executor = self.engine.executor
        if self.phase == collective.START:
            self._send_record()
            self.phase = collective.HEADER
        if self.phase == collective.HEADER:
            if not executor.run():
                return False
            self._read_records()
        if self.phase == collective.MORE_HEADER:
            if not executor.run():
                return False
            received = nd.words(self.engine.scratch.received, 0)
            self.initial = header.load_scalar(received[0], received, 1)
            self._start_pickles()
        if self.senders is not None:
            if not executor.run():
                return False
            self._read_pickles(self.senders)
        self.value = self.conclude(self.values)
        return True

    def _send_record(self) -> None:
        sent = nd.words(self.engine.scratch.sent, 0)
        code = header.store_scalar(self.source, sent, 1)
        if code < 0 or not (self.initial is None or header.fits_record(self.initial)):
            self.pickle = nd.from_bytes(pickled.dump((self.source, self.initial), 0).data)
            sent[0], sent[1] = _PICKLED, nd.nbytes(self.pickle)
        else:
            sent[0] = code if self.initial is None else code | _WITH_INITIAL
        self._start_records()

    def _start_records(self) -> None:
        scratch = self.engine.scratch
        self.engine.executor.start(
            self.route.header, scratch.records, scratch.sent, scratch.received, 0
        )

    def _read_records(self) -> None:
        engine, heard = self.engine, self.route.heard
        received = nd.words(engine.scratch.received, 0)
        self.values, self.lengths = load(engine, heard), None
        for peer in range(heard):
            if received[3 * peer] == _PICKLED:
                self.lengths = self.lengths or [0] * heard
                self.lengths[peer] = received[3 * peer + 1]
        if heard and received[0] != _PICKLED and received[0] & _WITH_INITIAL:
            sent = nd.words(engine.scratch.sent, 0)
            sent[0] = header.store_scalar(0 if self.initial is None else self.initial, sent, 1)
            self._start_records()
            self.phase = collective.MORE_HEADER
        else:
            self.alike = heard > 0 and self.lengths is None and _are_alike(engine, heard)
            self._start_pickles()

    def _start_pickles(self) -> None:
        """Each goes straight to the ranks that got its record."""
        self.phase = collective.DATA
        if self.pickle is None and self.lengths is None:
            return
        engine, listeners, senders, lengths = self.engine, self.route.listeners, [], []
        for peer in range(self.route.heard):
            if listeners is None or (self.lengths is not None and self.lengths[peer]):
                senders.append(peer)
                lengths.append(self.lengths[peer])
        blocks, self.senders, self.lengths = engine.scratch.layout, senders, lengths
        self.output = nd.vector(_BYTE, sum(lengths))
        if listeners is None:
            program = self.route.program(nd.nbytes(self.output))
            blocks.open(engine.size)
            for peer in range(engine.size):
                blocks.lengths[peer] = lengths[peer]
            blocks.end_gathered()
        else:
            dests = () if self.pickle is None else listeners
            peers = _new_tuple(Neighbours, (dests, tuple(senders), engine.size, "", True))
            program = engine.router.among_neighbours("gather", None, router.NO_OP, peers).program(0)
            blocks.among(program.blocks, [nd.nbytes(self.pickle)], lengths, 1)
        engine.executor.start(program, blocks, self.pickle, self.output, 0)

    def _read_pickles(self, senders: list[int]) -> None:
        start = 0
        for index in range(len(senders)):
            peer, nbytes = senders[index], self.lengths[index]
            if nbytes:
                try:
                    value, initial = pickled.of(nd.span(self.output, start, nbytes), None).load()
                except Exception as error:  # such as a class that this rank cannot import
                    raise LateError(error) from None
                self.values[peer], start = value, start + nbytes
                self.initial = self.initial if peer else initial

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


def _are_alike(engine: Engine, count: int) -> bool:
    received = nd.words(engine.scratch.received, 0)
    for peer in range(1, count):  # noqa: SIM110 (a generator would cost more than the call)
        if received[3 * peer] != received[0]:
            return False
    return True


def load(engine: Engine, count: int) -> list[Any]:
    """The values in the records, and `None` for any that is pickled."""
    received, values = nd.words(engine.scratch.received, 0), []
    for peer in range(count):
        code, first = received[3 * peer], 3 * peer + 1
        is_there = code != _PICKLED
        values.append(
            header.load_scalar(code & ~_WITH_INITIAL, received, first) if is_there else None
        )
    return values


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
        if self.route.folded < 0:
            return None
        dtype = self.common_dtype()
        try:
            result = self._fold(values, dtype)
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
        if not self.receives:
            return (None, None) if self.counted else None
        delivered = self.deliver(self._stack(values, self.common_dtype()))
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
