"""The exact sum, against `math.fsum` and against fractions."""

import ctypes
import ctypes.util
import math
import platform
import struct
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pycoll
from pycoll._util import floats
from pycoll.transport.core import accumulator
from tests.support import LAYOUTS, laid_out

LARGEST, TINIEST = sys.float_info.max, 5e-324


def exactly(values):
    return sum((Fraction(*value.as_integer_ratio()) for value in values), Fraction())


def fsum(values):
    """`math.fsum`, which raises if even a partial sum overflows."""
    try:
        return math.fsum(values)
    except OverflowError:
        total = exactly(values.tolist())
        try:
            return float(total)
        except OverflowError:
            return math.inf if total > 0 else -math.inf


def drawn(rng):
    """Exponents in a band of any width and place. Some cancel wholly, or all but a few."""
    count = int(rng.choice([0, 1, 7, 100, 1024, 5000]))
    width = int(rng.choice([1, 30, 49, 53, 101, 105, 153, 157, 400, 2098]))
    low = int(rng.choice([-1074, -1000, -900, 1024 - width, rng.integers(-1074, 1025 - width)]))
    exponents = rng.integers(low, min(low + width, 1024), count) + 1
    values = np.ldexp(rng.uniform(-1, 1, count), exponents)
    kind = rng.integers(5)
    if kind == 0:
        values = np.concatenate([values, -values[3:]])
    elif kind == 1:
        values = np.abs(values)
    elif kind == 2:
        values[rng.random(count) < 0.5] = rng.choice([0.0, -0.0])
    return rng.permutation(values)


def dealt(comm, rng, values):
    cuts = np.sort(rng.integers(0, len(values) + 1, comm.size - 1))
    return np.split(values, cuts)[comm.rank]


def bits(value):
    return struct.pack("d", value)


@pytest.mark.parametrize("level", range(3))
def test_the_compiled_accumulator_loses_no_bit(level):
    rng = np.random.default_rng(level)
    for values in [drawn(rng) for _ in range(300)] + [np.full(9000, -LARGEST), np.full(9000, 1.0)]:
        expected = sum(n * (1 << 1074) // d for n, d in map(float.as_integer_ratio, values))
        assert accumulator.sum_exactly(values, level) == (expected, 0)
        assert floats.sum_exactly(values) == (expected, 0)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from([1, 8, 1024]))
def test_any_floats_are_rounded_as_by_fsum(listed, copies):
    values = np.tile(np.array(listed, float), copies)
    units, others = accumulator.sum_exactly(values)
    assert bits(floats.rounded(units, -1074, others, values.dtype)) == bits(fsum(values) + 0.0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modes' numbers are x86's")
@pytest.mark.parametrize("mode", [0x400, 0x800, 0xC00])
def test_the_compiled_accumulator_is_exact_in_any_rounding_mode(mode):
    values = np.ldexp(np.random.default_rng(0).uniform(-1, 1, 4000), np.arange(4000) % 90)
    expected, library = accumulator.sum_exactly(values), ctypes.CDLL(ctypes.util.find_library("m"))
    assert library.fesetround(mode) == 0
    try:
        found = accumulator.sum_exactly(values)
    finally:
        library.fesetround(0)
    assert found == expected


@pytest.mark.ranks(2)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the environment's layout is x86's")
def test_subnormal_numbers_count_even_if_the_processor_flushes_them(fast):
    inputs = [np.full(5000, 1e-40, "f"), np.array([3e-308, -2.9e-308]), [TINIEST] * 3]
    expected, library = [fast.sum(x).hex() for x in map(np.asarray, inputs[1:])], ctypes.CDLL(None)
    narrow, saved = fast.sum(inputs[0]), (ctypes.c_uint32 * 8)()
    library.fegetenv(saved)
    library.fesetenv((ctypes.c_uint32 * 8)(*saved[:7], saved[7] | 0x8040))
    try:
        found, still_flushes = [fast.sum(x) for x in inputs], inputs[2][0] * 2 == 0
    finally:
        library.fesetenv(saved)
    assert still_flushes and found[0] == narrow > 0 and [x.hex() for x in found[1:]] == expected


@pytest.mark.ranks(1, 2, 3, 4, 5, 6, 7)
def test_any_split_gives_the_bits_of_fsum(fast):
    rng = np.random.default_rng(fast.size)
    for _ in range(60):
        values = drawn(rng)
        found = fast.sum(laid_out(dealt(fast, rng, values), LAYOUTS[fast.rank % 5]))
        assert type(found) is np.float64 and bits(found) == bits(fsum(values) + 0.0)


EDGES = [
    ([1e100, 1.0, -1e100], 1.0),
    ([1.0, 2.0**-53], 1.0),  # a tie goes to even
    ([1.0, 2.0**-53, TINIEST], 1 + 2.0**-52),
    ([1 + 2.0**-52, 2.0**-53], 1 + 2.0**-51),
    ([TINIEST] * 3, 3 * TINIEST),
    ([LARGEST, LARGEST, -LARGEST], LARGEST),
    ([LARGEST, 2.0**970, -TINIEST], LARGEST),
    ([LARGEST, 2.0**970], math.inf),
    ([-LARGEST] * 3, -math.inf),
    ([-0.0, -0.0], 0.0),
    ([math.inf, -LARGEST, -LARGEST], math.inf),
    ([1.0, -math.inf], -math.inf),
    ([math.inf, 1.0, -math.inf], math.nan),
    ([1.0, math.nan, math.inf], math.nan),
]


@pytest.mark.ranks(1, 3)
def test_edges(anyway):
    comm = anyway()
    for listed, expected in EDGES:
        own = np.array(listed[comm.rank :: comm.size])
        for values in (own, np.concatenate([own, np.zeros(2000)])):
            assert bits(comm.sum(values)) == bits(expected), listed


def is_nearest(found, total):
    """No neighbour of it is nearer."""
    wide = np.longdouble
    neighbours = [np.nextafter(found, type(found)(end)) for end in (-np.inf, np.inf)]
    errors = [abs(exactly([wide(each)]) - total) for each in (found, *neighbours)]
    return errors[0] == min(errors)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("dtype", ["e", "f", ">f4", "g", "F", "D", "G", ml_dtypes.bfloat16])
def test_other_floats_are_rounded_once_to_their_dtype(fast, dtype):
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    for count in (0, 1, 9, 300):
        parts = np.ldexp(rng.uniform(-1, 1, (2, count)), rng.integers(-20, 8, (2, count)))
        values = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
        values = (values / dtype.type(3)).astype(dtype)
        found = fast.sum(dealt(fast, rng, values))
        assert type(found) is dtype.type
        for part in (np.real, np.imag) if dtype.kind == "c" else (lambda x: x,):
            assert is_nearest(part(found), exactly(part(values).astype(np.longdouble)))


@pytest.mark.ranks(3)
def test_narrow_floats_are_not_rounded_twice_and_may_overflow(fast):
    assert fast.sum(np.float32([1, 2**-24, 2**-100][fast.rank])) == np.float32(1 + 2**-23)
    assert fast.sum(np.float16([60_000, 60_000, -60_000][fast.rank])) == 60_000
    assert fast.sum(np.float16(60_000)) == np.inf
    assert fast.sum(np.full(2, np.finfo("g").max)) == np.inf
    assert fast.sum(np.finfo("g").smallest_subnormal) == 3 * np.finfo("g").smallest_subnormal
    found = fast.sum(np.complex64([complex(1, np.inf), 2, complex(0, -np.inf)][fast.rank]))
    assert found.real == 3 and np.isnan(found.imag)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("dtype", [*"?bBhHiIqQ", ">i8"])
def test_integers_give_an_int_that_never_wraps(fast, dtype):
    rng, dtype = np.random.default_rng(2), np.dtype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    mixed = rng.integers(low, high, 100_000, dtype.type, endpoint=True)
    for values in (mixed.astype(dtype), np.full(999, low, dtype), np.full(999, high, dtype)):
        found = fast.sum(dealt(fast, rng, values)[::-1])
        assert type(found) is int and found == sum(values.tolist())


MIXES = [
    ([[], np.float32([0.5, 1]), 2], np.float32(3.5)),
    ([[1, 2], [0.25], ()], 3.25),
    ([np.int8([1]), 0.5, True], np.float64(2.5)),
    ([[], [], []], 0.0),
    ([[], np.zeros((0, 3), int), []], 0),
    ([10**400, -(10**400), range(4)], 6),
    ([10**400, 0.5, 1], math.inf),
    ([[2**63, 1], [[10**30], [-1]], 0], 10**30 + 2**63),
    ([[2**53 + 1, 0.5], [], -(2**53)], 1.5),
    ([np.float32(1), 2j, 3], np.complex64(4 + 2j)),
    ([1j, 0.5, 1], 1.5 + 1j),
    ([np.longdouble(1), 0.5, 2], np.longdouble(3.5)),
    ([np.ones((2, 3, 4)), np.broadcast_to(1.0, (70_000,)), np.array(1.0)], np.float64(70_025)),
]


@pytest.mark.ranks(3)
def test_pythons_numbers_take_the_other_ranks_dtype(fast):
    for inputs, expected in MIXES:
        found = fast.sum(inputs[fast.rank])
        assert (type(found), found) == (type(expected), expected), inputs


@pytest.mark.ranks(3)
@pytest.mark.parametrize("dtypes", ["ffd", "iqd", "dgd", "fed"])
def test_dtypes_must_agree(make, dtypes):
    comm = make()
    with pytest.raises(pycoll.MismatchError, match=r"sum\(float64\)"), comm.guard():
        comm.sum(np.ones(2, dtypes[comm.rank]))


@pytest.mark.ranks(2)
def test_what_is_no_number_is_refused(fast):
    for x in (np.array(["a"]), np.zeros(1, "m8[s]"), None, np.ma.masked_all(2)):
        with pytest.raises(TypeError):
            fast.sum(x)
    assert fast.sum(1) == 2


@pytest.mark.ranks(2)
def test_units_must_agree_and_labels_need_not(make):
    import pandas
    from astropy import units

    comm = make()
    assert comm.sum(pandas.Series([1.0, 2.0], index=[comm.rank, 7])) == 6
    with pytest.raises(pycoll.MismatchError, match="km"), comm.guard():
        comm.sum(np.ones(2) * (units.m, units.km)[comm.rank])
