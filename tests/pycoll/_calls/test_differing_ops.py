"""Functions as ops: none is taken for another, and those that differ by rank split no result."""

import functools
import logging
import operator
import random

import numpy as np
import pytest

import pycoll
from pycoll.collectives.registry import ALGORITHMS
from tests.pycoll._calls.compiled import ufunc_of
from tests.pycoll._calls.test_answers import mismatches
from tests.support import everyone, same

pytestmark = pytest.mark.ranks(3)


def weighted(a, b, weight):
    return a + b * weight


class Weighted:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, a, b):
        return a + b * self.weight


def weighted_ops(weight):
    """Each has the same name and code, whatever the weight."""
    return {
        "closure": lambda a, b: a + b * weight,
        "default": lambda a, b, weight=weight: a + b * weight,
        "partial": functools.partial(weighted, weight=weight),
        "object": Weighted(weight),
        "method": Weighted(weight).__call__,
        "global": eval("lambda a, b: a + b * weight", {"weight": weight}),
        "frompyfunc": np.frompyfunc(lambda a, b: a + b * weight, 2, 1),
        "Op": pycoll.Op(Weighted(weight), elementwise=True, commutative=True),
    }


def assert_all_have(comm, result):
    __tracebackhide__ = True
    results = comm.allgather_object(np.asarray(result).tolist())
    assert results == results[:1] * comm.size


@pytest.mark.ranks(2, 3, 5)
def test_ops_that_hold_different_values_give_one_result(anyway):
    comm = anyway()
    mine = comm.rank + 2
    for op in weighted_ops(comm.rank + 1).values():
        for x in (mine, 2**70 + mine, np.float32(mine), np.float32(mine) if comm.rank else 1):
            assert_all_have(comm, comm.allreduce(x, op))
        for count in (1, 3000):
            x = everyone(comm, count)[comm.rank] + 1
            assert_all_have(comm, comm.iallreduce(x, op).wait())
            assert_all_have(comm, comm.allreduce(x, op, out=x))
        assert_all_have(comm, comm.iallreduce(1.5 * mine, op, out=np.zeros(())).wait())
        assert_all_have(comm, comm.allreduce_object(np.full(2, mine), op))


@pytest.mark.ranks(3, 4)
@pytest.mark.parametrize("algorithm", ALGORITHMS["allreduce"])
def test_whatever_the_algorithm(anyway, algorithm):
    comm = anyway(algorithms={"allreduce": algorithm})
    for count in (0, 7, 400_000):
        xs = everyone(comm, count)
        assert_all_have(comm, comm.allreduce(xs[comm.rank], weighted_ops(comm.rank)["Op"]).sum())
        same(comm.allreduce(xs[comm.rank], weighted_ops(1)["Op"]), sum(xs))


def test_an_op_that_draws_lots_gives_one_result(anyway):
    comm = anyway()
    rng = random.Random(comm.rank)
    for _ in range(10):
        assert_all_have(comm, comm.allreduce(comm.rank, lambda a, b: rng.choice([a, b])))
        assert_all_have(comm, comm.allreduce_object([comm.rank], lambda a, b: rng.choice([a, b])))


@pytest.mark.parametrize("check", ["fast", "strict"])
def test_an_op_may_hold_what_belongs_to_its_rank(anyway, check):
    comm = anyway(check=check)
    calls, scratch, log = comm.rank, np.full(4, comm.rank), logging.getLogger(str(comm.rank))

    def add(a, b, rank=comm.rank):
        nonlocal calls
        calls += 1
        scratch[0] = rank
        log.debug("rank %d of %d", rank, comm.size)
        return a + b

    xs = everyone(comm, 4)
    same(comm.allreduce(xs[comm.rank], add), sum(xs))
    same(comm.scan(xs[comm.rank], add), sum(xs[: comm.rank + 1]))
    assert comm.allreduce(comm.rank, add) == 3
    assert comm.allreduce_object([comm.rank], add) == [0, 1, 2]
    lazy = comm.allreduce_object([comm.rank], lambda a, b: (n for part in (a, b) for n in part))
    assert list(lazy) == [0, 1, 2]


def test_an_op_that_raises_on_scalars_leaves_the_communicator_usable(anyway):
    comm = anyway()
    with pytest.raises(ZeroDivisionError):
        comm.allreduce(0, lambda a, b: a / b)
    with pytest.raises(pycoll.PeerError if comm.rank else ZeroDivisionError):
        comm.allreduce_object(1, lambda a, b: a / comm.rank)
    assert comm.allreduce(comm.rank) == 3


def test_wrapped_functions_are_compared_by_their_code(anyway):
    comm = anyway()
    function = [lambda a, b: a * b, lambda a, b: a + b][comm.rank > 0]
    for op in (np.frompyfunc(function, 2, 1), np.vectorize(function)):
        for x in (10, [10]):
            mismatches(comm, functools.partial(comm.allreduce, x, op), "<lambda> #")
    mismatches(comm, lambda: comm.allreduce(10, functools.cache(function)), "<lambda> #")


def test_a_function_of_one_operand_is_refused(anyway):
    comm = anyway()
    for op in (sum, np.sum, np.max, np.nanmin, np.mean, pycoll.Op(sum), functools.partial(np.prod)):
        for call, x in [(comm.allreduce, np.ones(3)), (comm.scan, 0), (comm.allreduce_object, 0)]:
            with pytest.raises(TypeError, match="does not combine two"):
                call(x, op)
    assert [comm.allreduce(comm.rank, op) for op in (max, operator.add)] == [2, 3]


def test_what_an_op_gives_is_not_cut_to_fit(anyway):
    comm = anyway()
    with pytest.raises((TypeError, pycoll.PeerError), match="gave <U4"), comm.guard():
        comm.allreduce(np.array([f"n{comm.rank}"]), lambda a, b: np.strings.add(a, b))


def norm(p):
    return ufunc_of("norm", lambda a, b: (a**p + b**p) ** (1 / p))


@pytest.mark.ranks(2)
def test_ufuncs_of_one_name_are_told_apart(fast):
    x = np.array([3.0 + fast.rank])
    for one in (x, x[0], x.item()):
        assert [fast.allreduce(one, norm(p)) for p in (1, 2)] == [7, 5]
        assert fast.allreduce(one, norm(1 + fast.rank)) == 7
    with fast.window(1) as win:
        win.array[:] = 3
        for p, expected in ((2, 5), (1, 7)):
            y = np.array([4.0])
            win.read_reduce(fast.rank, y, norm(p))
            assert y == expected


@pytest.mark.parametrize("name", ["sum", "mean", "min"])
def test_a_ufunc_may_have_the_name_of_an_op(fast, name):
    x, larger = np.array([3.0 + fast.rank]), ufunc_of(name, max)
    same(fast.scan(x, larger), x)
    same(fast.allreduce_object(x, larger), [5.0])
    assert fast.allreduce(x[0], larger) == 5
