"""argmin, argmax and cumsum of arrays, and the exact sum: a few reductions under one name."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._calls import arguments, collective, pickles, reductions, scalars, sums
from pycoll._calls.collective import Collective
from pycoll._calls.reductions import Fold
from pycoll._faults.control import DisagreementError
from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._util import dtypes, system
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, DType
from pycoll.ops import Op
from pycoll.transport import buffers, typemaps
from pycoll.transport.core.reducer import QUIET

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.int64)
_NOBODY, _ALL_AXES = 255, (1 << 64) - 1
_equal, _not_equal, _add = np.equal, np.not_equal, np.add
_sum_dtypes: dict[object, DType] = {}


class ArgExtreme(Collective):
    """The extremes, then the lowest rank that holds each. As in NumPy, a NaN beats any number."""

    def __init__(self) -> None:
        super().__init__()
        self.holders: Fold | None = None

    def bind(self, engine: Engine, name: str, source: Array) -> None:
        route = engine.router.along_axis(name, nd.dtype(source), 0, None)
        self.open(engine, route, None)
        self.source = self.signed = source
        op = "min" if name == "argmin" else "max"
        self.extremes: Fold = reductions.fold_array(engine, "allreduce", source, op, 0, None, None)

    def advance(self) -> bool:
        if self.holders is None:
            if not self.extremes.advance():
                return False
            claims = self._claims(self.extremes.value)
            self.holders = reductions.fold_array(
                self.engine, "allreduce", claims, "min", 0, claims, None
            )
        if not self.holders.advance():
            return False
        self.value = self.extremes.value, self.holders.value.astype(_WORD, copy=False)
        self.extremes.release()
        return True

    def _claims(self, extremes: Array) -> Array:
        """This rank where it holds the extreme, and elsewhere a number above every rank."""
        source, count = self.source, nd.size(self.source)
        flat = nd.typed(source, nd.dtype(source), 0, count)
        holds = _equal(flat, nd.typed(extremes, nd.dtype(source), 0, count))
        if source.dtype.kind not in "biu":
            holds |= _not_equal(flat, flat)
        rank, size = self.engine.rank, self.engine.size
        if size >= _NOBODY:
            return np.where(holds, rank, size).reshape(source.shape)
        claims = nd.empty(_BYTE, nd.ndim(source), nd.dims(source))
        nd.choose_bytes(claims, holds, rank, _NOBODY)
        return claims


def arg_extreme(engine: Engine, name: str, x: Any) -> Call:
    if arguments.is_number(x):
        return scalars.arg_extreme(engine, name, x)
    call = system.new(ArgExtreme)
    call.bind(engine, name, arguments.plain(arguments.as_array(x, "x")))
    collective.heed_labels(call, x, 0)
    return call


class Cumsum(Collective):
    """Each rank sums its own rows, and adds what the ranks before it carry."""

    def bind(self, engine: Engine, array: Array, axis: int) -> None:
        dtype = arguments.native(nd.dtype(array))
        self.open(engine, engine.router.along_axis("cumsum", dtype, 0, axis), None)
        self.source, self.signed, self.omitted = array, array, 1
        self.omitted <<= axis
        self.axis, self.dtype = axis, _sum_dtype(dtype)
        summing = engine.router.reduction("exscan", self.dtype, "sum", 0)
        self.accumulator = summing.reducer.accumulator
        # A left fold is serial: each rank's "op" in the chain is its own whole cumulative sum.
        self.is_serial = engine.settings.ordered and self.accumulator.kind in "fc"
        if self.is_serial:
            start = self._nothing() if engine.rank else self.accumulate(None, None)
            op = Op(self.accumulate)
            self.carries: Fold = reductions.fold_array(engine, "scan", start, op, 0, None, "chain")
        else:
            total = self.accumulate(None, None)
            self.carries = reductions.fold_array(engine, "exscan", total, "sum", 0, None, None)

    def _nothing(self) -> Array:
        """Negative zero is the one value that changes no float when added."""
        shape = list(self.source.shape)
        shape[self.axis] = 1
        total = np.zeros(shape, self.accumulator)
        return np.negative(total) if self.accumulator.kind in "fc" else total

    def accumulate(self, carry: Any, _: Any) -> Any:
        """Sum this rank's rows onto `carry`, and return the last."""
        source, axis, run = self.source, self.axis, QUIET.copy().run
        rows = nd.dims(source)[axis]
        self.output = nd.empty(self.accumulator, nd.ndim(source), nd.dims(source))
        if not rows:
            return self._nothing() if carry is None else carry
        if carry is not None or nd.code_of(nd.dtype(source)) < 0:
            source = source.astype(self.accumulator)
        if carry is not None:
            first = source[(*[slice(None)] * axis, slice(1))]
            run(_add, first, carry, out=first)
        run(
            _add.accumulate,
            source,
            axis,
            None if self.accumulator.kind == "m" else self.accumulator,
            self.output,
        )
        shape = nd.zero_words(nd.ndim(source))
        dims = nd.words(shape, 0)
        for other in range(nd.ndim(source)):
            dims[other] = 1 if other == axis else nd.dims(source)[other]
        last = nd.empty(self.accumulator, nd.ndim(source), dims)
        offset = nd.strides(self.output)[axis] * (rows - 1)
        if axis:
            slab = buffers.within(self.output, offset, buffers.slab_of(self.output, axis, 1))
            typemaps.pack(slab, 0, last, 0, nd.nbytes(last))
        else:
            nd.copy_bytes(last, self.output, offset)
        return last

    def advance(self) -> bool:
        if not self.carries.advance():
            return False
        if self.output is None:  # the op is not called for empty operands
            self.accumulate(None, None)
        rows, run = self.output, QUIET.copy().run
        if self.engine.rank and not self.is_serial:
            carry = self.carries.value  # NumPy broadcasts a lone value with no iterator
            run(_add, rows, carry.reshape(()) if nd.size(carry) == 1 else carry, rows)
        self.value = rows if arguments.has_dtype(rows, self.dtype) else run(rows.astype, self.dtype)
        self.carries.release()
        return True


def _sum_dtype(dtype: DType) -> DType:
    key = dtypes.key_of(dtype)
    found = _sum_dtypes.get(key)
    if found is None:
        if dtype.kind not in "biufcm" and dtype.name != "bfloat16":
            raise TypeError(f"cumsum is not defined for {dtype}")
        found = _sum_dtypes[key] = np.zeros(0, dtype).cumsum().dtype
    return found


def cumsum(engine: Engine, x: Any, axis: Any) -> Call:
    array = arguments.as_array(x, "x")
    if axis is None or not nd.ndim(array):
        array, axis = array.reshape(-1), axis or 0
    call = system.new(Cumsum)
    call.bind(engine, array, arguments.axis_of(array, axis, "axis"))
    collective.heed_labels(call, x, 0)
    return call


class ExactSum(Collective):
    """An allreduce of the ranks' partial sums. Those that fit no record are gathered after it."""

    def bind(self, engine: Engine, x: Any) -> None:
        self.open(engine, engine.router.along_axis("sum", _WORD, 0, None), None)
        self.omitted = _ALL_AXES
        self.partial, self.nbytes = sums.partial_of(x)
        record = sums.record_of(self.partial)
        self.inner_call: Collective = reductions.fold_array(
            engine, "allreduce", record, "sum", 0, None, None
        )

    def advance(self) -> bool:
        if self.phase == collective.START:
            if not self.inner_call.advance():
                return False
            total = sums.total_in(self.inner_call.value)
            if total is not None:
                self.value = total.rounded()
                return True
            self.inner_call = pickles.gather(self.engine, "allgather_object", self.partial, 0)
            self.phase = collective.DATA
        if not self.inner_call.advance():
            return False
        typed = sums.dtypes_of(self.inner_call.value)
        if len(set(typed.values())) > 1:
            raise DisagreementError({rank: f"sum({dtype})" for rank, dtype in typed.items()})
        self.value = sums.total_of(self.inner_call.value).rounded()
        return True

    def own_nbytes(self) -> int:
        return self.nbytes


def exact_sum(engine: Engine, x: Any) -> Call:
    call = system.new(ExactSum)
    call.bind(engine, x)
    collective.heed_labels(call, x, 0)
    return call
