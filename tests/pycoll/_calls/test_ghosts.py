"""Ghost plans, against indexing and `ufunc.at` on the whole array."""

import time

import numpy as np
import pytest

import pycoll
from tests.pycoll._calls.test_layouts import View
from tests.support import same


def twice_less(total, value):
    return 2 * total - value


OPS = [
    *[("sum", np.add)] * 3,
    ("max", np.maximum),
    (np.subtract, np.subtract),
    (pycoll.Op(twice_less, elementwise=True), None),
    (twice_less, None),
]


def drawn(comm, rng, scale):
    """Each rank's first row, and each rank's indices."""
    starts = np.cumsum([0, *rng.choice([0, 1, scale, 2 * scale], comm.size - 1), scale])
    wanted = []
    for count in rng.choice([0, 3, scale, 3 * scale], comm.size):
        low, high = np.sort(rng.integers(0, starts[-1], 2))
        indices = rng.integers(low, high + 1, count)
        wanted.append(np.sort(indices) if rng.random() < 0.3 else indices)
    return starts, wanted


def numbers(rng, shape, dtype):
    """Their sums round, so the order shows."""
    parts = rng.standard_normal((2, *shape)) * 100
    return (parts[0] + 1j * parts[1] if dtype == "c8" else parts[0]).astype(dtype)


@pytest.mark.ranks(1, 2, 3, 7)
@pytest.mark.parametrize("scale", [5, 400, 40_000])
def test_drawn_plans(anyway, scale):
    comm = anyway()
    for seed in range(2 if scale > 1000 else 6):
        rng, own = np.random.default_rng([seed, scale]), np.random.default_rng([seed, comm.rank])
        starts, wanted = drawn(comm, rng, scale)
        mine = slice(*starts[comm.rank : comm.rank + 2])
        plan = comm.ghosts(mine.stop - mine.start, wanted[comm.rank])
        for op, ufunc in OPS[: 7 if scale < 10 else 5]:
            row = [(), (), (3,), (2, 2), (0,)][rng.integers(5)]
            dtype = str(rng.choice(["f8", "f4", "c8", "i4", "i8", "i2", ">f8"]))
            whole = numbers(rng, (starts[-1], *row), dtype)
            expected = whole[wanted[comm.rank]]
            same(plan.forward(whole[mine]), expected)
            owned, out = View.holding(own, whole[mine]), View(own, expected)
            assert plan.iforward(owned.array, out=out.array).wait() is out.array
            out.check(expected)

            values = [numbers(rng, (len(indices), *row), dtype) for indices in wanted]
            into = whole[mine].copy()
            for indices, rows in zip(wanted, values, strict=True):
                if ufunc:
                    ufunc.at(whole, indices, rows)
                    continue
                for index, value in zip(indices[:, None], rows, strict=True):
                    whole[index] = twice_less(whole[index], value)
            assert plan.reverse(values[comm.rank], into, op) is into
            same(into, whole[mine])
            plan.ireverse(View.holding(own, values[comm.rank]).array, owned.array, op).wait()
            owned.check(whole[mine])


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("scale", [5, 40_000])
def test_repeats_on_some_ranks_match_first_calls_on_others(anyway, scale):
    comm, rng = anyway(), np.random.default_rng(scale)
    own = np.random.default_rng(comm.rank)
    for _ in range(2):
        starts, wanted = drawn(comm, rng, scale)
        mine = slice(*starts[comm.rank : comm.rank + 2])
        plan = comm.ghosts(mine.stop - mine.start, wanted[comm.rank])
        for _ in range(24):
            row, dtype = [((), "f8"), ((3,), "f8"), ((3,), "f4")][rng.integers(3)]
            whole = numbers(rng, (starts[-1], *row), dtype)
            expected, into = whole[wanted[comm.rank]], whole[mine].copy()
            owned = into if own.random() < 0.7 else View.holding(own, into).array
            out = [None, np.empty_like(expected), View(own, expected).array][own.integers(3)]
            time.sleep(0.002 * (own.random() < 0.2))
            if own.random() < 0.7:
                same(plan.forward(owned, out=out), expected)
            else:
                same(plan.iforward(owned, out=out).wait(), expected)

            op, ufunc = OPS[rng.integers(4)]
            values = [numbers(rng, (len(indices), *row), dtype) for indices in wanted]
            for indices, rows in zip(wanted, values, strict=True):
                ufunc.at(whole, indices, rows)
            same(plan.reverse(values[comm.rank], owned, op), whole[mine])


@pytest.mark.ranks(3)
def test_ghosts_may_be_the_tail_of_the_array(fast):
    first, indices = 4 * fast.rank, [11, 0, 5, 0]
    plan, u = fast.ghosts(4, indices), np.r_[first : first + 4, np.zeros(4)]
    plan.forward(u[:4], out=u[4:])
    same(u[4:], np.array(indices, float))
    plan.reverse(u[4:], u[:4])
    same(u[:4], (np.arange(12.0) * (1 + 3 * np.bincount(indices)))[first : first + 4])
    swap = fast.ghosts(4, np.arange(first, first + 4)[::-1])
    before = u[:4].copy()
    same(swap.forward(u[:4], out=u[:4]), before[::-1])
    same(swap.forward(u[:4], out=u[:4]), before)


@pytest.mark.ranks(3)
def test_only_neighbours_wait(fast):
    plan = fast.ghosts(1, [[1], [0], []][fast.rank])
    if fast.rank == 2:  # it takes part only once the others are done
        fast.recv(0), fast.recv(1)
    same(plan.forward(np.array([fast.rank])), np.array([[1], [0], []][fast.rank], int))
    if fast.rank < 2:
        fast.send(0, 2)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("index", [-1, 6, 2**63])
def test_an_index_out_of_range_raises_on_every_rank(fast, index):
    indices = np.array([0, index] if fast.rank == 1 else [5], "u8" if index > 6 else "i8")
    with pytest.raises(ValueError, match=f"index {index}, which rank 1 gave, .* own 6 rows"):
        fast.ghosts(2, indices)
    assert fast.allreduce(1) == 3


@pytest.mark.ranks(2)
def test_bad_arguments_are_refused_and_change_nothing(fast):
    plan, owned, values = fast.ghosts(2, [0, 3, 3]), np.zeros(2), np.ones(3)
    plan.reverse(plan.forward(owned), owned)  # so that each call below might pass for a repeat
    for error, words, call in [
        (TypeError, "vector of integers", lambda: fast.ghosts(2, [0.5])),
        (TypeError, "vector of integers", lambda: fast.ghosts(2, [True])),
        (TypeError, "vector of integers", lambda: fast.ghosts(2, [[0]])),
        (ValueError, "cannot own -1", lambda: fast.ghosts(-1, [])),
        (ValueError, "has 2 rows of its own", lambda: plan.forward(values)),
        (ValueError, "out has shape", lambda: plan.forward(owned, out=owned)),
        (ValueError, "has 3 ghosts", lambda: plan.reverse(owned, owned)),
        (ValueError, r"into is float64\[1\]", lambda: plan.reverse(values, np.zeros(1))),
        (ValueError, "read-only", lambda: plan.reverse(values, np.frombuffer(bytes(16)))),
        (ValueError, "broadcast", lambda: plan.reverse(values, np.ndarray(2, float, owned, 0, 0))),
        (ValueError, "into is int64", lambda: plan.reverse(values, np.zeros(2, int))),
        (TypeError, "into must be an array", lambda: plan.reverse(values, [0.0, 0.0])),
        (TypeError, "op mean cannot fold", lambda: plan.reverse(values, owned, "mean")),
    ]:
        with pytest.raises(error, match=words):
            call()
    same(plan.reverse(values, owned), [[2.0, 0], [0, 4.0]][fast.rank])
    plan = fast.ghosts(1, [0] * fast.rank)
    same(plan.reverse([5] * fast.rank, np.zeros(1, int)), [5 - 5 * fast.rank])


@pytest.mark.ranks(2)
@pytest.mark.parametrize("difference", ["plan", "dtype", "row"])
def test_ranks_that_differ_are_told(make, difference):
    comm = make()
    plans = [comm.ghosts(2, [3 - 2 * comm.rank]) for _ in range(2)]
    differs = {difference: comm.rank}
    owned = np.zeros(
        (2, 2, 1) if differs.get("row") else (2, 1, 2), ["f8", "i8"][differs.get("dtype", 0)]
    )
    with pytest.raises(pycoll.MismatchError, match=r"forward\(float64"):
        plans[differs.get("plan", 0)].forward(owned)
