"""Exact arithmetic on floats of any width, by way of Python's integers."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pycoll._util.ndarrays import Array, DType

HAS_NAN, HAS_INFINITY, HAS_MINUS_INFINITY = 1, 2, 4  # as in the core's accumulator.h
_PIECE_BITS = 26  # so that a float64 holds the sum of 2**27 pieces
_LEAST, _LITTLE = 5e-324, 2.0**-60
_FENV_NBYTES, _FE_DFL_ENV = 64, ctypes.c_void_p(-1)  # as in Linux's C libraries

T = TypeVar("T")


def by_ieee_defaults(function: Callable[..., T], *given: Any) -> T:
    """A library may have changed the rounding, or have subnormal numbers flushed to zero."""
    if _LEAST + _LEAST > 0 and 1 + _LITTLE == 1 - _LITTLE:
        return function(*given)
    library, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_NBYTES)
    library.fegetenv(saved)
    try:
        library.fesetenv(_FE_DFL_ENV)
        return function(*given)
    finally:
        library.fesetenv(saved)


class Format(NamedTuple):
    precision: int  # in bits
    unit: int  # the least positive value is 2**unit


@functools.cache
def format_of(dtype: DType) -> Format:
    if dtype.name == "bfloat16":  # which NumPy does not know
        return Format(8, -133)
    known = np.finfo(dtype)
    return Format(int(known.nmant) + 1, int(known.minexp - known.nmant))


def sum_exactly(values: Array) -> tuple[int, int]:
    """Of at most 2**27 values: the sum of the finite ones in their unit, and which others exist."""
    is_finite, others = np.isfinite(values), 0
    if not is_finite.all():
        others = HAS_NAN * int(np.isnan(values).any())
        others |= HAS_INFINITY * int(np.isposinf(values).any())
        others |= HAS_MINUS_INFINITY * int(np.isneginf(values).any())
        values = values[is_finite]
    fractions, exponents = np.frexp(values)
    precision, unit = format_of(values.dtype)
    lowest, total, pieces = int(exponents.min(initial=0)), 0, -(-precision // _PIECE_BITS)
    for _ in range(pieces):
        fractions, whole = np.modf(np.ldexp(fractions, _PIECE_BITS))
        sums = np.bincount(exponents - lowest, whole.astype(float))
        total <<= _PIECE_BITS
        total += sum(int(sums[shift]) << shift for shift in np.flatnonzero(sums).tolist())
    shift = lowest - pieces * _PIECE_BITS - unit
    return total << shift if shift > 0 else total >> -shift, others


def rounded(units: int, unit: int, others: int, dtype: DType) -> Any:
    """`units * 2**unit` to the precision of `dtype`, with ties to even, in at least a float64."""
    if others:
        return {HAS_INFINITY: math.inf, HAS_MINUS_INFINITY: -math.inf}.get(others, math.nan)
    precision, least = format_of(dtype)
    magnitude = abs(units)
    dropped = max(magnitude.bit_length() - precision, least - unit, 0)
    kept = magnitude >> dropped
    kept += 2 * (magnitude - (kept << dropped)) + (kept & 1) > 1 << dropped
    value: Any
    if dtype.itemsize > 8:
        with np.errstate(all="ignore"):
            value = np.ldexp(dtype.type(kept), unit + dropped)
    else:
        is_finite = not kept or kept.bit_length() + unit + dropped <= 1024
        value = math.ldexp(kept, unit + dropped) if is_finite else math.inf
    return -value if units < 0 else value
