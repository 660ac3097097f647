"""Python's numbers beside NumPy's: gathers are exact or refused, and folds are one process's."""

import functools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

import pycoll
from tests.support import same

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")

INTEGERS = [0, 1, -1, 3, 127, 200, 255, 300, 2049, 70_000, 2**24, 2**24 + 1, 2**53, 2**53 + 1]
INTEGERS += [-(2**53) - 1, 2**63 - 1, 2**63 + 1, -(2**63), 2**70 + 1]
FLOATS = [0.5, -2.5, 0.1, 1e-50, 65504.0, 1e30, 1e300, 2.0**53, math.inf, math.nan]
NUMBERS = [True, False, *INTEGERS, *FLOATS, 1j, 0.1 - 2j]


def draw(rng, size):
    """Some of Python's numbers, and some scalars of one dtype."""
    kind = np.dtype(rng.choice("?bBhiIlLefdgFD")).type
    values, share = [], rng.choice([0, 0.3, 0.6])
    while len(values) < size:
        value = rng.choice(NUMBERS[:8] if rng.random() < 0.4 else NUMBERS)
        try:
            values.append(kind(value) if rng.random() < share else value)
        except (OverflowError, TypeError, ValueError):
            continue
    return values


def exactly(value):
    def part(real):
        if isinstance(real, float | np.floating):
            return Fraction(*real.as_integer_ratio()) if np.isfinite(real) else float(real)
        return int(real)

    return part(value.real), part(value.imag)


def equal(first, second):
    pairs = zip(exactly(first), exactly(second), strict=True)
    return all(a == b or (a != a and b != b) for a, b in pairs)


def best_of(values, choose):
    nans = [rank for rank, value in enumerate(values) if value != value]
    return nans[0] if nans else choose(range(len(values)), key=lambda rank: exactly(values[rank]))


def fold_of(values, function):
    """With the guide's two rules: bools are counted, and half precision rounds once."""
    if function is operator.add and isinstance(values[0], bool | np.bool_):
        values = [values[0] + 0, *values[1:]]
    first = next((i for i, value in enumerate(values) if type(value) is np.float16), None)
    if first is None:
        return functools.reduce(function, values)
    rest = [functools.reduce(function, values[:first]), *values[first:]] if first else values
    return np.float16(functools.reduce(function, [np.float32(np.float16(v)) for v in rest]))


def outcome(function, *arguments):
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except OverflowError:
        return None


def add(left, right):
    return left + right


@pytest.mark.ranks(2, 3, 5)
def test_drawn_scalars(anyway):
    comm, rng = anyway(), random.Random(0)
    rank, refused = comm.rank, 0
    for _ in range(250):
        values = draw(rng, comm.size)
        mine, typed = values[rank], [v for v in values if isinstance(v, np.generic)]
        try:
            gathered = comm.allgather(mine)
        except TypeError:
            refused += 1
            assert any(abs(int(v)) > 2**53 for v in values if isinstance(v, int | np.integer))
        else:
            assert all(map(equal, gathered, values)), (values, gathered)

        has_complex = any(isinstance(v, complex | np.complexfloating) for v in values)
        for name, choose in (("min", min), ("max", max)):
            best = best_of(values, choose)
            value, holder = getattr(comm, f"arg{name}")(mine)
            assert holder == best and equal(value, values[best]), (name, values)
            if not has_complex:
                assert equal(comm.allreduce(mine, name), values[best]), (name, values)
        assert comm.allreduce(mine, "all") == all(values), values
        assert comm.scan(mine, "any") == any(values[: rank + 1]), values

        if has_complex and typed:
            continue  # NumPy's scalars and its loops may round a complex product differently
        for op, function in (("sum", operator.add), ("prod", operator.mul)):
            for call, count in ((comm.allreduce, comm.size), (comm.scan, rank + 1)):
                found, expected = (
                    outcome(call, mine, op),
                    outcome(fold_of, values[:count], function),
                )
                assert found is expected or equal(found, expected), (op, values, found, expected)
        if len(typed) < comm.size:
            found = outcome(comm.allreduce, mine, add)
            expected = outcome(functools.reduce, add, values)
            assert found is expected or equal(found, expected), (values, found, expected)
    assert 0 < refused < 100


@pytest.mark.ranks(2)
def test_a_gather_widens_or_refuses(fast):
    for values, dtype in [
        ([16777217, np.float32(1)], "f8"),
        ([70000, np.float16(1)], "f8"),
        ([0.1, np.float32(1)], "f8"),
        ([-1, np.uint8(3)], "i8"),
        ([2, np.float32(1)], "f4"),
    ]:
        same(fast.allgather(values[fast.rank]), np.array(values, dtype))
        same(
            fast.igather(values[fast.rank], 1).wait(),
            np.array(values, dtype) if fast.rank else None,
        )
    refused(fast, [2**53 + 1, 0.5], "9007199254740993 would be changed")


def refused(comm, values, text):
    """By each rank that gets them."""
    with pytest.raises(TypeError, match=text):
        comm.allgather(values[comm.rank])
    if comm.rank:
        assert comm.gather(values[comm.rank]) is None
    else:
        with pytest.raises(TypeError, match=text):
            comm.gather(values[comm.rank])


@pytest.mark.ranks(2)
def test_a_gather_makes_no_time_or_text_of_a_number(fast):
    for number in (3, 0, True):
        refused(fast, [np.timedelta64(5, "s"), number], "would be changed to fit timedelta64")
    for other in ("a", np.bytes_(b"a"), np.datetime64("2020"), np.timedelta64(5, "s")):
        refused(fast, [other, 0.5], r"no one dtype holds: .* on rank 0, 0.5 on rank 1")
    refused(fast, ["a", 3], "no one dtype holds")
    assert fast.allreduce(1) == 2


@pytest.mark.ranks(2)
def test_extremes_and_prefixes_are_not_rounded(fast):
    assert fast.argmin([-1, np.uint8(3)][fast.rank]) == (-1, 0)
    assert fast.allreduce([-1, np.uint8(3)][fast.rank], "mean") == 1
    assert int(fast.scan([16777217, np.float32(-1)][fast.rank])) == [16777217, 16777215][fast.rank]
    with pytest.raises(TypeError):
        fast.argmax([1.5, np.datetime64("2020")][fast.rank])
    assert fast.allreduce(1) == 2


@pytest.mark.ranks(3)
def test_an_out_holds_a_number_or_refuses_it(fast):
    for value, dtype in [(16777217, "f4"), (70000, "f2"), (1e300, "f4"), (300, "u1"), (1, "U3")]:
        for call in (fast.bcast, functools.partial(fast.allreduce, op="max")):
            with pytest.raises(ValueError, match="out"):
                call(value, out=np.zeros((), dtype))
    assert fast.bcast(0.1 + fast.rank, out=np.zeros((), "f4")) == np.float32(0.1)


@pytest.mark.ranks(2, 5)
@pytest.mark.parametrize("unit", [1, 10**30, np.float32(1)], ids=repr)
def test_a_rank_waits_only_for_the_values_that_it_needs(anyway, unit):
    """The last rank comes only once the others have finished."""
    comm, turns = anyway(), pycoll.Communicator(timeout=60)
    last, own = comm.size - 1, (comm.rank + 1) * unit
    total = sum(range(1, comm.rank + 2)) * unit
    with turns:
        if comm.rank == last:
            turns.barrier()
        assert comm.scan(own) == total and comm.exscan(own, initial=unit) == total - own + unit
        assert comm.reduce(own, root=last) == (total if comm.rank == last else None)
        gathered = comm.igather(np.str_(comm.rank), last).wait()
        assert gathered.tolist() == list("01234"[: last + 1]) if comm.rank == last else not gathered
        if comm.rank != last:
            turns.barrier()


@pytest.mark.ranks(3, 6)
def test_some_values_fit_no_record(anyway):
    comm, rng = anyway(), np.random.default_rng(0)
    for _ in range(20):
        xs = [3 ** int(n) for n in rng.choice([2, 70, 30_000], comm.size)]
        initial, root = 7 ** int(rng.choice([1, 60])), int(rng.integers(comm.size))
        x = xs[comm.rank]
        assert comm.scan(x) == sum(xs[: comm.rank + 1]) and comm.allreduce(x) == sum(xs)
        assert comm.exscan(x, initial=initial) == initial + sum(xs[: comm.rank])
        assert comm.reduce(x, root=root) == (sum(xs) if comm.rank == root else None)
