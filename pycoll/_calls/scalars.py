"""Collectives on scalars.

Every rank gets every value, and does what one process would do. That is how `0` on one rank meets
`2.5` on another, and how integers never overflow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arithmetic, collective, pickles
from pycoll._calls.collective import Collective
from pycoll._calls.pickles import GatherObjects
from pycoll._util import system
from pycoll._runtime import buffers, header, router
from pycoll._runtime.engine import Engine
from pycoll._runtime.progress import Call, LateError
from pycoll._runtime.router import Route
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import DType
from pycoll._util.text import disagreement, name_call
from pycoll.errors import MismatchError

# A rank's record is a code, and two words of value. Rank 0's `initial` goes in a further one.
_PICKLED = -1  # as a code: the values follow in a second exchange
_WITH_INITIAL = 1 << 16
_WORD = np.dtype(np.int64)


class Scalars(Collective):
    def __init__(self) -> None:
        super().__init__()
        self.initial: Any = None
        self.pickled: GatherObjects | None = None

    def bind(self, engine: Engine, route: Route, x: Any, out: Any) -> None:
        self.open(engine, route, out)
        self.source = x
        self.values: list[Any] = []

    def conclude(self, values: list[Any], dtype: DType | None) -> Any:
        """`dtype` is what the values promote to, or `None` if all are Python's numbers."""
        raise NotImplementedError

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
        self.value = self.conclude(self.values, self._common_dtype())
        return True

    def _start_exchange(self, value: Any, mark: int) -> None:
        engine = self.engine
        sent = nd.words(engine.sent, 0)
        code = header.store_scalar(value, sent, 1)
        sent[0] = _PICKLED if code < 0 else code | mark
        engine.header_layout.even(engine.size, engine.size, 24, False, True)
        engine.executor.start(
            self.route.header, engine.header_layout, engine.sent, engine.received, 0
        )

    def _read_records(self) -> None:
        received = nd.words(self.engine.received, 0)
        self.phase = collective.DATA
        for peer in range(self.engine.size):
            code = received[3 * peer]
            if code == _PICKLED:
                self._start_pickles()
                break
            self.values.append(header.load_scalar(code & ~_WITH_INITIAL, received, 3 * peer + 1))
        if self.pickled is None and received[0] & _WITH_INITIAL:
            self._start_exchange(0 if self.initial is None else self.initial, 0)
            self.phase = collective.MORE_HEADER

    def _read_initial(self) -> None:
        received = nd.words(self.engine.received, 0)
        self.phase = collective.DATA
        if received[0] == _PICKLED:
            self._start_pickles()
        else:
            self.initial = header.load_scalar(received[0], received, 1)

    def _start_pickles(self) -> None:
        data = pickles.pickled((self.source, self.initial))
        self.pickled = pickles.gather_pickle(self.engine, "allgather_object", data, 0, False)

    def _common_dtype(self) -> DType | None:
        received, alike = nd.words(self.engine.received, 0), self.pickled is None
        for peer in range(self.engine.size):
            alike &= received[3 * peer] == received[0]
        if alike and self.initial is None:
            return header.numpy_dtype(received[0])
        typed = {rank: v.dtype for rank, v in enumerate(self.values) if nd.is_scalar(v)}
        if len({dtype.kind if dtype.kind in "SU" else dtype for dtype in typed.values()}) > 1:
            engine, said = self.engine, {}
            for rank, dtype in typed.items():
                text = engine.text_of(engine.current) or ""
                said[rank] = text.replace("scalar", f"{dtype} scalar", 1)
            raise MismatchError(disagreement(name_call(engine.current, engine.name), said))
        untyped = {type(v): v for v in self.values if not nd.is_scalar(v)}
        dtypes = set(typed.values())
        if len(dtypes) < 2 and not (dtypes and untyped):
            return dtypes.pop() if dtypes else None
        try:
            return np.result_type(*dtypes, *untyped.values())
        except TypeError as error:
            raise LateError(error) from None


class FoldScalars(Scalars):
    def choose(self, op: Any, typed: Route | None, root: int) -> None:
        self.op, self.typed, self.root = op, typed, root

    def conclude(self, values: list[Any], dtype: DType | None) -> Any:
        count = self.route.folded
        if count < 0:
            return None
        sample = values[0]
        if count < len(values):
            del values[count:]
        try:
            if dtype is None:
                if self.initial is not None:
                    values.insert(0, self.initial)
                result = arithmetic.fold_numbers(self.route, self.op, values, sample)
            else:
                typed = self.typed
                if typed is None or typed.folder.input is not dtype:
                    name = self.route.signature.name
                    typed = self.engine.router.route(name, dtype, self.op, self.root, None)
                result = arithmetic.fold_typed(typed, self.op, self.initial, values)
        except Exception as error:  # all data has moved, so the communicator is none the worse
            raise LateError(error) from None
        return buffers.deliver_scalar(result, self.target, self.out)

    def release(self) -> None:
        Collective.release(self)
        self.op = None


def fold(
    engine: Engine, name: str, x: Any, op: Any, root: int, out: Any, initial: Any
) -> Collective:
    call = system.new(FoldScalars)
    call.bind(engine, engine.router.route(name, None, op, root, None), x, out)
    # Looked up now, so that an op which is not defined for this dtype is refused with the call.
    typed = engine.router.route(name, _dtype_of(x), op, root, None) if nd.is_scalar(x) else None
    call.choose(op, typed, root)
    buffers.require_scalar(call.target)
    if initial is not None:
        call.initial = initial
    return call


def _dtype_of(scalar: Any) -> DType:
    dtype = scalar.dtype
    return dtype if nd.code_of(dtype) >= 0 else buffers.as_array(scalar, "x").dtype


class GatherScalars(Scalars):
    def choose(self, receives: bool, counted: bool) -> None:
        self.receives, self.counted = receives, counted

    def conclude(self, values: list[Any], dtype: DType | None) -> Any:
        if not self.receives:
            return (None, None) if self.counted else None
        delivered = self.deliver(self._stack(values, dtype))
        if not self.counted:
            return delivered
        counts = nd.vector(_WORD, len(values))
        for peer in range(len(values)):
            nd.words(counts, 0)[peer] = 1
        return delivered, counts

    def _stack(self, values: list[Any], dtype: DType | None) -> Any:
        if self.pickled is None:
            stacked = header.stack_scalars(nd.words(self.engine.received, 0), len(values))
            if stacked is not None:
                return stacked
        try:
            stacked = np.array(values, dtype)
        except OverflowError as error:
            raise LateError(ValueError(f"the scalars do not all fit {dtype}: {error}")) from None
        if stacked.dtype.kind == "f" and all([isinstance(value, int) for value in values]):
            return np.array(values, object)  # NumPy would round a mix of huge and negative integers
        return stacked


def gather(
    engine: Engine, name: str, x: Any, root: int, axis: Any, out: Any, counted: bool
) -> Call:
    if buffers.integer(axis, "axis") not in (0, -1):
        raise ValueError(f"axis {axis} is out of range for x of shape (1,)")
    call = system.new(GatherScalars)
    call.bind(engine, engine.router.route(name, None, router.NO_OP, root, None), x, out)
    call.choose(name == "allgather" or engine.rank == root, counted)
    return call


class Offset(Scalars):
    def conclude(self, values: list[Any], dtype: DType | None) -> Any:
        start = total = 0
        for peer, length in enumerate(values):
            start = total if peer == self.engine.rank else start
            total += length
        return start, total


def offset(engine: Engine, n: Any) -> Call:
    try:
        length = buffers.integer(n, "n")
    except Exception as error:
        engine.refuse("offset", error)
        raise
    call = system.new(Offset)
    call.bind(engine, engine.router.route("offset", None, router.NO_OP, 0, None), length, None)
    return call


class ArgExtreme(Scalars):
    """As in NumPy, a NaN beats any number."""

    def conclude(self, values: list[Any], dtype: DType | None) -> Any:
        least = self.route.signature.name == "argmin"
        if dtype is not None:
            values = [value if type(value) is dtype.type else dtype.type(value) for value in values]
        best = 0
        for peer, value in enumerate(values):
            leader = values[best]
            if isinstance(value, complex) or isinstance(leader, complex):
                value, leader = np.complex128(value), np.complex128(leader)  # NumPy orders them
            if leader == leader and (
                value != value or (value < leader if least else value > leader)
            ):
                best = peer
        return values[best], best


def arg_extreme(engine: Engine, name: str, x: Any) -> Call:
    call = system.new(ArgExtreme)
    call.bind(engine, engine.router.route(name, None, router.NO_OP, 0, None), x, None)
    return call
