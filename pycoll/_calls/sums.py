"""The arithmetic of the exact sum: a rank's partial sum, its record, and the one rounding."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pycoll._calls import arguments
from pycoll._util import floats
from pycoll._util.ndarrays import Array, DType
from pycoll.transport.core import accumulator
from pycoll.transport.core.reducer import QUIET

_DOUBLE = np.dtype(float)
_UNIT = floats.format_of(_DOUBLE).unit
_RUN, _BUFFERED_RUN = 1 << 22, 1 << 15  # elements that are summed at a time

# A partial sum's flags: the floats that are not finite in each part, and Python's own numbers.
_OTHERS, _IMAGINARY_AT = 7, 3
_INTS, _FLOATS, _COMPLEXES = 1 << 6, 1 << 7, 1 << 8
_UNFIT, _FLAGS = 1 << 9, 10  # the sum is in no record
_NUMBERS: dict[type, int] = {bool: _INTS, int: _INTS, float: _FLOATS, complex: _COMPLEXES}
_LISTS, _MOST_DEPTH = (list, tuple, range), 64

# A record is one long integer, so the ranks' fields add up side by side. Lowest come counters: the
# ranks that have a dtype, the sum of its codes and that of their squares, and one for each flag.
_DTYPES = tuple(map(np.dtype, "?bBhHiIqQefdFD"))
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_COUNTERS = struct.Struct(f"<{3 + _FLAGS}I")
_HEAD_BITS, _PART_BITS, _CARRY_BITS = 8 * _COUNTERS.size, 70 * 32, 33
_RECORD_NBYTES = (_HEAD_BITS + 2 * _PART_BITS) // 8


class Partial(NamedTuple):
    """The sum of some elements is `(real + imag * 1j) * 2**unit`."""

    real: int
    imag: int
    unit: int
    flags: int
    dtype: DType | None  # Python's numbers have none

    def rounded(self) -> Any:
        """Python's numbers take the others' dtype where it is of their kind, as in NumPy."""
        return floats.by_ieee_defaults(self._rounded)

    def _rounded(self) -> Any:
        real, imag, unit, flags, given = self
        if given is None or given.kind in "biu":
            if not flags & (_FLOATS | _COMPLEXES) and (given is not None or flags & _INTS):
                return real >> -unit
            dtype = _DOUBLE
        else:
            dtype = given
        if dtype.kind != "c" and not flags & _COMPLEXES:
            value = floats.rounded(real, unit, flags & _OTHERS, dtype)
            return value if given is None else QUIET.copy().run(dtype.type, value)
        result = np.zeros((), np.result_type(dtype, 1j))
        for part, units, others in (
            (result.real, real, flags),
            (result.imag, imag, flags >> _IMAGINARY_AT),
        ):
            value = floats.rounded(units, unit, others & _OTHERS, part.dtype)
            QUIET.copy().run(part.fill, value)
        return complex(result) if given is None else result[()]


def partial_of(x: Any) -> tuple[Partial, int]:
    """And the bytes of `x`."""
    return floats.by_ieee_defaults(_partial_of, x)


def _partial_of(x: Any) -> tuple[Partial, int]:
    numbers: dict[type, list[Any]] = {}
    if type(x) is np.ndarray or not _sort([x], numbers, _MOST_DEPTH):
        array = arguments.as_array(x, "x")
        dtype = arguments.native(array.dtype)
        real, imag, unit, flags = QUIET.copy().run(_add_up, array, dtype)
        return Partial(real, imag, unit, flags, dtype), array.nbytes
    real = imag = flags = 0
    for kind, values in numbers.items():
        if kind in (float, complex):
            more, more_imag, _, others = _add_up(np.array(values, kind), np.dtype(kind))
        else:  # of any length
            more, more_imag, others = sum(values) << -_UNIT, 0, 0
        real, imag, flags = real + more, imag + more_imag, flags | others | _NUMBERS[kind]
    return Partial(real, imag, _UNIT, flags, None), 8 * sum(map(len, numbers.values()))


def _sort(items: Any, numbers: dict[type, list[Any]], depth: int) -> bool:
    """Python's own numbers, by type, out of nested lists. False if there is anything else."""
    kinds = set(map(type, items))
    for kind in kinds:
        some = items if len(kinds) == 1 else [item for item in items if type(item) is kind]
        if kind in _NUMBERS:
            numbers.setdefault(kind, []).extend(some)
        elif not (
            depth and kind in _LISTS and all(_sort(each, numbers, depth - 1) for each in some)
        ):
            return False
    return True


def _add_up(array: Array, dtype: DType) -> tuple[int, int, int, int]:
    if dtype.kind in "biu":
        return _add_integers(array) << -_UNIT, 0, _UNIT, 0
    if dtype.kind == "c":
        (real, unit, low), (imag, _, high) = _add_floats(array.real), _add_floats(array.imag)
        return real, imag, unit, low | high << _IMAGINARY_AT
    if not (issubclass(dtype.type, np.floating) or dtype.name == "bfloat16"):
        raise TypeError(f"sum is for integers, floats and complex numbers, not {dtype}")
    real, unit, others = _add_floats(array)
    return real, 0, unit, others


def _runs(array: Array, dtype: DType) -> Iterable[Array]:
    """Its elements in any order, as packed vectors of a dtype that holds them."""
    flags = array.flags
    if array.dtype == dtype and flags.forc and flags.aligned:
        flat = array.ravel("K")
        return [flat[at : at + _RUN] for at in range(0, len(flat), _RUN)]
    walk: Any = np.nditer(
        array,
        ["external_loop", "buffered", "zerosize_ok"],
        ["readonly", "aligned"],
        [dtype],
        buffersize=_BUFFERED_RUN,
    )
    return map(np.ascontiguousarray, walk)


def _add_integers(array: Array) -> int:
    """The sum of the high halves cannot wrap, and tells how often the whole sum has."""
    total = 0
    for run in _runs(array, np.dtype(np.uint64 if array.dtype.kind == "u" else np.int64)):
        high = int((run >> 32).sum()) << 32 if array.itemsize > 4 else int(run.sum())
        total += high + (int(run.sum()) - high) % (1 << 64)
    return total


def _add_floats(array: Array) -> tuple[int, int, int]:
    is_long, total, others = array.itemsize > 8, 0, 0
    dtype = np.dtype(np.longdouble) if is_long else _DOUBLE
    for run in _runs(array, dtype):
        units, found = floats.sum_exactly(run) if is_long else accumulator.sum_exactly(run)
        total, others = total + units, others | found
    return total, floats.format_of(dtype).unit, others


def record_of(partial: Partial) -> Array:
    """Each word holds 32 bits of it, and has room for the carries of an allreduce."""
    real, imag, unit, flags, dtype = partial
    code = -1 if dtype is None else _CODES.get(dtype)
    if code is None or max(real.bit_length(), imag.bit_length()) > _PART_BITS - _CARRY_BITS:
        real, imag, code, flags = 0, 0, -1, _UNFIT
    assert unit == _UNIT or flags == _UNFIT
    number = (imag << _PART_BITS) + real << _HEAD_BITS | _head_of(code, flags)
    data = number.to_bytes(_RECORD_NBYTES, "little", signed=True)
    return np.frombuffer(data, "<u4").astype(np.uint64)


@functools.cache
def _head_of(code: int, flags: int) -> int:
    typed = (0, 0, 0) if code < 0 else (1, code, code * code)
    counters = _COUNTERS.pack(*typed, *(flags >> bit & 1 for bit in range(_FLAGS)))
    return int.from_bytes(counters, "little")


def total_in(words: Array) -> Partial | None:
    """From the sum of all records. `None` if some rank's did not fit, or if dtypes differ."""
    halves = words.astype("<u8", copy=False).view("<u4")
    low, high = (int.from_bytes(halves[first::2].tobytes(), "little") for first in (0, 1))
    number = low + (high << 32)
    if (head := _read_head(number & (1 << _HEAD_BITS) - 1)) is None:
        return None
    real = _signed(number >> _HEAD_BITS)
    return Partial(real, _signed((number >> _HEAD_BITS) - real >> _PART_BITS), _UNIT, *head)


def _signed(number: int) -> int:
    """Its lowest part, as two's complement."""
    part = number & (1 << _PART_BITS) - 1
    return part - (1 << _PART_BITS) if part.bit_length() == _PART_BITS else part


@functools.lru_cache(maxsize=256)
def _read_head(head: int) -> tuple[int, DType | None] | None:
    """The codes are all equal if their variance is zero."""
    typed, codes, squares, *counts = _COUNTERS.unpack(head.to_bytes(_COUNTERS.size, "little"))
    flags = sum(1 << bit for bit, count in enumerate(counts) if count)
    if flags & _UNFIT or typed * squares != codes * codes:
        return None
    return flags, _DTYPES[codes // typed] if typed else None


def dtypes_of(partials: list[Partial]) -> dict[int, DType]:
    """By rank, for those that have one."""
    return {rank: each.dtype for rank, each in enumerate(partials) if each.dtype is not None}


def total_of(partials: list[Partial]) -> Partial:
    unit = min(each.unit for each in partials)
    return Partial(
        sum(each.real << each.unit - unit for each in partials),
        sum(each.imag << each.unit - unit for each in partials),
        unit,
        functools.reduce(operator.or_, (each.flags for each in partials)),
        next(iter(dtypes_of(partials).values()), None),
    )
