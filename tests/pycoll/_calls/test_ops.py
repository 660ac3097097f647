"""Ops and numbers: NumPy is the oracle, down to the bit where that is promised."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest

import pycoll
from pycoll.collectives.registry import ALGORITHMS, REDUCTIONS, Order
from pycoll.transport.mpi.library import MPI
from tests.support import call, everyone, oracle, same, values

HALVES = [np.float16, ml_dtypes.bfloat16]


def wild(rank, count, dtype):
    """Values that overflow integers, and that floats cannot add exactly."""
    rng = np.random.default_rng(rank)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(0, 2**64, count, np.uint64).astype(dtype)
    real = rng.normal(size=count) * 10.0 ** rng.integers(-2, 2, count)
    return (real + 1j * rng.normal(size=count) if np.dtype(dtype).kind == "c" else real).astype(
        dtype
    )


@pytest.mark.ranks(3)
@pytest.mark.parametrize("function", [np.add, np.multiply, np.minimum, np.maximum], ids=repr)
def test_every_dtype_gives_numpys_bits_when_ordered(make, function):
    comm = make(ordered=True)
    for dtype in "bBhHiIlLqQfdgFDG":
        for count in (1, 1029, 40_001):
            xs = [wild(rank, count, dtype) for rank in range(3)]
            same(comm.allreduce(xs[comm.rank], function), functools.reduce(function, xs))


@pytest.mark.ranks(5, 8)
@pytest.mark.parametrize("collective", REDUCTIONS)
def test_ordered_is_the_left_fold_whatever_the_algorithm(make, collective):
    left = [name for name, a in ALGORITHMS[collective].items() if a.order is Order.LEFT]
    for forced in [{}, *({collective: name} for name in left)]:
        with make(ordered=True, algorithms=forced) as comm:
            for count, dtype in [(9, "f4"), (150_000, "f4"), (5000, "f2")]:
                xs = [wild(rank, count, dtype) for rank in range(comm.size)]
                expected = oracle(collective, [x.astype("f4") for x in xs], comm.rank, 2)
                expected = expected if expected is None else expected.astype(dtype)
                same(call(comm, collective, xs[comm.rank], 2), expected)


@pytest.mark.ranks(5)
def test_allreduce_has_the_same_bits_on_every_rank_and_run(make):
    for name in ALGORITHMS["allreduce"]:
        comm = make(algorithms={"allreduce": name})
        x = wild(comm.rank, 30_011, "f4")
        runs = {comm.allreduce(x).tobytes(), comm.iallreduce(x).wait().tobytes()}
        assert len(set().union(*comm.allgather_object(runs))) == 1


@pytest.mark.ranks(3)
def test_exscan(fast):
    mine = [3, 4, 2][fast.rank]
    assert fast.exscan(mine) == [0, 3, 7][fast.rank]
    assert fast.exscan(mine, initial=10) == [10, 13, 17][fast.rank]
    same(fast.exscan([mine]), [[0, 3, 7][fast.rank]])
    for op, dtype, identity in [
        *(("prod", "f4", 1), ("min", "i2", 32767), ("max", "i2", -32768), ("max", "u1", 0)),
        *(("min", "f8", np.inf), ("max", "f2", -np.inf), ("and", "u2", 65535), ("all", "?", True)),
    ]:
        found = fast.exscan(np.ones(5000, dtype), op)
        same(found, np.full(5000, 1 if fast.rank else identity, dtype))
    x = values(fast.rank, (40_000, 3))
    initial = [1, 2, 3] if fast.rank == 0 else "ignored"
    expected = oracle("exscan", everyone(fast, x.shape), fast.rank) + np.array([1, 2, 3])
    same(fast.exscan(x, initial=initial, out=x), expected)


@pytest.mark.ranks(4)
def test_an_op_that_does_not_commute(fast):
    def append(left, right):
        return left * 10 ** np.ceil(np.log10(right + 1)).astype(int) + right

    digit, scans = fast.rank + 1, [None, 1, 12, 123, 1234]
    for op in (append, pycoll.Op(append, elementwise=True)):
        assert fast.scan(digit, op) == scans[fast.rank + 1]
        assert fast.exscan(digit, op) == scans[fast.rank]
        same(fast.scan([digit], op), [scans[fast.rank + 1]])
        same(fast.exscan([digit], op), [scans[fast.rank]] if fast.rank else None)
        same(fast.exscan([digit], op, initial=9), [int(f"9{scans[fast.rank] or ''}")])
        same(fast.reduce_scatter([digit] * 4, op), [1234])


@pytest.mark.ranks(3, 5)
@pytest.mark.parametrize("side", [3, 300])
def test_an_op_on_whole_arrays(fast, side):
    xs = everyone(fast, (side, side), "i8")
    same(fast.allreduce(xs[fast.rank], np.matmul), functools.reduce(np.matmul, xs))
    op = pycoll.Op(np.matmul, identity=np.eye(side, dtype=int))
    same(fast.exscan(xs[fast.rank], op), functools.reduce(np.matmul, xs[: fast.rank], op.identity))


@pytest.mark.ranks(3)
def test_a_function_may_change_its_operands(fast):
    def add_in_place(left, right):
        left += right
        right[:] = 0
        return left

    xs = everyone(fast, 50)
    x = xs[fast.rank].copy()
    same(fast.allreduce(x, add_in_place), sum(xs))
    same(x, xs[fast.rank])


@pytest.mark.ranks(5)
def test_any_ufunc_and_mpi4pys_ops(fast):
    xs = [x + 1 for x in everyone(fast, 3000, "i4")]
    for op, function in [
        *((f, f) for f in (np.subtract, np.floor_divide, np.gcd, np.left_shift, np.fmax)),
        *(("and", np.bitwise_and), ("or", np.bitwise_or), ("xor", np.bitwise_xor)),
        *((MPI.SUM, np.add), (MPI.MIN, np.minimum), (MPI.BXOR, np.bitwise_xor)),
        (np.frompyfunc(max, 2, 1), np.maximum),
    ]:
        same(fast.allreduce(xs[fast.rank], op), functools.reduce(function, xs))
    days = [x.astype("datetime64[D]") for x in xs]
    same(fast.allreduce(days[fast.rank], "max"), np.max(days, axis=0))
    with pytest.raises(ValueError, match="argmin"):
        fast.allreduce(xs[0], MPI.MINLOC)


@pytest.mark.ranks(4)
def test_nan_and_extremes(fast):
    for holder in range(4):
        mine = (
            math.nan if fast.rank == holder else [1.0, 3.0, 4.0][fast.rank - (fast.rank > holder)]
        )
        for x in (mine, np.full(67, mine), np.full(67, mine, "f4"), np.full(67, mine, "f2")):
            assert np.isnan(fast.allreduce(x, "min")).all()
            assert np.isnan(fast.allreduce(x, "max")).all()
            assert np.all(fast.allreduce(x, np.fmin) == 1)
    x = np.array([0, 2**64 - 1][fast.rank % 2], np.uint64)
    assert fast.allreduce(x, "min") == fast.allreduce(x[()], "min") == 0
    assert fast.allreduce(np.full(3, 3e38, "f4"))[0] == np.inf  # and no warning, on any rank


@pytest.mark.ranks(5)
@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_rounds_once(make, dtype):
    big = 2048 if dtype is np.float16 else 256
    for name in ALGORITHMS["allreduce"]:
        comm = make(algorithms={"allreduce": name})
        x = np.full(19, 1 if comm.rank else big, dtype)
        same(comm.allreduce(x), np.full(19, big + 4, dtype))
    same(comm.scan(x), np.full(19, big + comm.rank, "f4").astype(dtype))
    assert comm.allreduce(x[0]) == big + 4


@pytest.mark.ranks(2)
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("length", [7, 1 << 16])  # the scalar tail, and the vector body
def test_half_precision_kernels_on_every_bit_pattern(make, transport, dtype, length):
    comm = make()
    patterns = np.arange(1 << 16, dtype=np.uint16)
    xs = [patterns.view(dtype), np.random.default_rng(0).permutation(patterns).view(dtype)]
    stride = 1 if transport == "shm" else 40
    with np.errstate(all="ignore"):
        for op, function in (("sum", np.add), ("prod", np.multiply)):
            expected = function(*(x.astype("f4") for x in xs)).astype(dtype).astype("f4")
            for at in range(0, 1 << 16, length * stride):
                found = comm.allreduce(xs[comm.rank][at : at + length], op).astype("f4")
                assert np.array_equal(found, expected[at : at + length], equal_nan=True)


@pytest.mark.ranks(3)
def test_result_dtypes(fast):
    flags, numbers = everyone(fast, 70_000, "?"), everyone(fast, 70_000, "i1")
    same(fast.allreduce(flags[fast.rank]), np.sum(flags, axis=0))
    same(fast.allreduce(flags[fast.rank], "any"), np.any(flags, axis=0))
    same(fast.allreduce(numbers[fast.rank], "all"), np.all(numbers, axis=0))
    same(fast.allreduce(numbers[fast.rank] + 100, "mean"), np.mean(np.add(numbers, 100), axis=0))
    for dtype in ("f2", "f4", "f8", "c8"):
        xs = everyone(fast, 1001, dtype)
        expected = (sum(x.astype(np.promote_types(dtype, "f4")) for x in xs) / 3).astype(dtype)
        same(fast.allreduce(xs[fast.rank], "mean"), expected)
        same(fast.reduce_scatter(xs[fast.rank], "mean"), np.array_split(expected, 3)[fast.rank])
    assert fast.allreduce(np.ones(2, ">i4")).dtype == ">i4"


@pytest.mark.ranks(3)
def test_scalars_behave_as_in_one_process(fast):
    def check(inputs, op, expected):
        for found in (
            fast.allreduce(inputs[fast.rank], op),
            fast.iallreduce(inputs[fast.rank], op).wait(),
        ):
            assert (found, type(found)) == (expected, type(expected))

    check([1, 2, 3], "sum", 6)
    check([0, 2.5, 0], "sum", 2.5)
    check([2**62] * 3, "sum", 3 * 2**62)
    check([2**70, 1, -(2**69)], "prod", -(2**139))
    check([2**70, 1, 2], np.subtract, 2**70 - 3)
    check([2**70, 1, 3], "xor", 2**70 + 2)
    check([True, True, False], "sum", 2)
    check([True, 2, 0.0], "all", False)
    check([1, 2j, 0.5], "sum", 1.5 + 2j)
    check([1, 2, 4], "mean", 7 / 3)
    check([3, -1.5, 2], "min", -1.5)
    check([np.float64(1)] * 3, "sum", np.float64(3))
    check([0, np.float32(1.5), np.float32(1)], "sum", np.float32(2.5))
    check([np.uint8(200)] * 3, "sum", np.uint8(88))
    check([np.longdouble(1)] * 3, "sum", np.longdouble(3))
    assert fast.reduce(1.5, root=2) == (4.5 if fast.rank == 2 else None)
    assert fast.scan(1.5) == 1.5 * (fast.rank + 1)
    same(fast.allgather([0, 2.5, 1][fast.rank]), [0, 2.5, 1])
    same(fast.gather(np.int8(fast.rank)), None if fast.rank else np.arange(3, dtype="i1"))
    for value in (2**80, 1.5, np.float32(2), np.datetime64("2020"), "text"):
        found = fast.bcast(value if fast.rank == 1 else None, 1)
        assert (found, type(found)) == (value, type(value))


@pytest.mark.ranks(1, 3, 5)
def test_offset_cumsum_and_arg_extremes(make):
    comm = make()
    lengths = [3, 0, 5, 1, 0][: comm.size]
    assert comm.offset(np.int32(lengths[comm.rank])) == (sum(lengths[: comm.rank]), sum(lengths))
    mine = slice(sum(lengths[: comm.rank]), sum(lengths[: comm.rank + 1]))
    for dtype in ("?", "i1", "u2", "f4", "c16", "m8[s]"):
        whole = values(0, (sum(lengths), 2), dtype)
        same(comm.cumsum(whole[mine]), np.cumsum(whole, axis=0)[mine])
    whole = wild(0, sum(lengths), "f4")
    same(make(ordered=True).cumsum(whole[mine]), np.cumsum(whole)[mine])

    xs = np.array(everyone(comm, 200))
    xs[comm.size // 2 :, 7] = np.nan
    for name in ("min", "max"):
        found, ranks = getattr(comm, f"arg{name}")(xs[comm.rank])
        same(found, getattr(xs, name)(axis=0))
        same(ranks, getattr(xs, f"arg{name}")(axis=0))
    assert comm.argmax(min(comm.rank, 1) + 2**70) == (
        2**70 + min(comm.size - 1, 1),
        min(comm.size - 1, 1),
    )


@pytest.mark.ranks(1, 3)
def test_objects(fast):
    things = [{"rank": rank, "data": bytes(rank * 1_500_000)} for rank in range(fast.size)]
    root, mine = fast.size - 1, things[fast.rank]
    assert fast.bcast_object(mine, root) == things[root]
    assert fast.scatter_object(things if fast.rank == root else None, root) == mine
    assert fast.gather_object(mine, root) == (things if fast.rank == root else None)
    assert fast.allgather_object(mine) == things
