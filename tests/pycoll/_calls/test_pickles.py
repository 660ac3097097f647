"""Objects from rank to rank, among all ranks, and folded."""

import functools
import operator
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import pycoll
from tests.support import same


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.ranks(1, 3)
def test_objects_from_rank_to_rank(fast):
    def objects(rank):
        return [None, rank, "", {"rank": [rank]}, Fraction(rank, 7), bytes([rank]) * 1_000_000]

    after, before = (fast.rank + 1) % fast.size, (fast.rank - 1) % fast.size
    for tag, value in enumerate(objects(fast.rank)):
        fast.send_object(value, after, tag)
    assert fast.recv_object(tag=3) == objects(before)[3]
    assert fast.probe(before, 5).nbytes > 1_000_000
    assert [fast.recv_object(before) for _ in range(5)] == objects(before)[:3] + objects(before)[4:]
    fast.send_object(np.arange(3) + fast.rank, after)
    array = fast.recv_object()
    array -= before
    same(array, np.arange(3))


@pytest.mark.ranks(2)
def test_an_object_that_cannot_travel_fails_one_call(fast):
    peer = 1 - fast.rank
    with pytest.raises(TypeError, match="pickle"):
        fast.send_object((n for n in ()), peer)
    fast.send_object(Unloadable(), peer)
    fast.send_object("next", peer)
    with pytest.raises(ValueError, match="not a number"):
        fast.recv_object()
    assert fast.recv_object() == "next"
    with pytest.raises(ValueError, match="not a number"):
        fast.alltoall_object([Unloadable()] * 2)
    assert fast.allreduce(1) == 2


@pytest.mark.ranks(1, 2, 5)
@pytest.mark.parametrize("scale", [0, 10, 100_000])
def test_alltoall(fast, scale):
    def item(source, dest):
        return source, dest, "x" * (scale * ((source + 2 * dest) % 4))

    ranks = range(fast.size)
    found = fast.alltoall_object(item(fast.rank, dest) for dest in ranks)
    assert found == [item(source, fast.rank) for source in ranks]


def mean(left, right):
    """It has a named op's name, and another meaning."""
    return left + right


FOLDS = [
    ("sum", operator.add, lambda rank: [rank] * rank),
    ("sum", operator.add, lambda rank: str(rank) * 30_000),
    ("sum", operator.add, lambda rank: Counter({rank % 2: rank + 1})),
    ("prod", operator.mul, lambda rank: Fraction(2**70, rank + 3)),
    ("min", min, lambda rank: ((rank - 1) ** 2, rank)),
    ("max", max, lambda rank: "bdcae"[rank]),
    ("or", operator.or_, lambda rank: {"last": rank, rank: 0}),
    ("and", operator.and_, lambda rank: set(range(rank, 9))),
    ("xor", operator.xor, lambda rank: {rank, rank + 1}),
    ("any", lambda a, b: a or b, lambda rank: rank == 1),
    ("all", lambda a, b: a and b, lambda rank: rank != 1),
    (np.maximum, max, lambda rank: rank % 3),
    (lambda a, b: (a, b), lambda a, b: (a, b), lambda rank: rank or None),
    (pycoll.Op(operator.sub), operator.sub, lambda rank: 10**rank),
    (mean, operator.add, lambda rank: rank + 1),
]


@pytest.mark.ranks(1, 2, 5)
def test_reductions_fold_in_rank_order(fast):
    rank, root = fast.rank, fast.size // 2
    for op, function, item in FOLDS:
        folds = [functools.reduce(function, map(item, range(n + 1))) for n in range(fast.size)]
        assert fast.allreduce_object(item(rank), op) == folds[-1], op
        assert fast.reduce_object(item(rank), op, root) == (folds[-1] if rank == root else None)
        assert fast.scan_object(item(rank), op) == folds[rank]
        assert fast.exscan_object(item(rank), op) == (folds[rank - 1] if rank else None)


@pytest.mark.ranks(3)
def test_means_arrays_and_mpi4pys_ops(fast):
    from mpi4py import MPI

    assert fast.allreduce_object(Fraction(fast.rank**2), "mean") == Fraction(5, 3)
    same(fast.allreduce_object(np.array([fast.rank, -fast.rank]), "min"), [0, -2])
    same(fast.allreduce_object(np.array([fast.rank, 0]), "any"), [True, False])
    assert fast.allreduce_object([fast.rank], MPI.SUM) == [0, 1, 2]
    mine = [fast.rank]
    assert fast.allreduce_object(mine, operator.iadd) == [0, 1, 2] and mine == [fast.rank]


@pytest.mark.ranks(3)
def test_mistakes_leave_the_communicator_usable(fast):
    for kind, mistake in [
        (ValueError, lambda: fast.alltoall_object([1, 2])),
        (TypeError, lambda: fast.alltoall_object(None)),
        (TypeError, lambda: fast.alltoall_object(3)),
        (ValueError, lambda: fast.allreduce_object(1, "median")),
        (ValueError, lambda: fast.scan_object(1, "mean")),
        (ValueError, lambda: fast.reduce_object(1, root=2**32)),
        (TypeError, lambda: fast.allreduce_object(n for n in ())),
        (TypeError, lambda: fast.allreduce_object({}, "sum")),
        (ZeroDivisionError, lambda: fast.allreduce_object(0, operator.truediv)),
    ]:
        with pytest.raises(kind):
            mistake()
        assert fast.allreduce_object(1) == 3


@pytest.mark.ranks(2)
def test_ranks_that_disagree_are_told(fast):
    for mistake in [
        lambda: fast.allreduce_object(1, ["sum", "max"][fast.rank]),
        lambda: fast.reduce_object(1, root=fast.rank),
        lambda: [fast.scan_object, fast.exscan_object][fast.rank](1),
        lambda: [fast.allgather_object, fast.alltoall_object][fast.rank]([1, 2]),
    ]:
        with pytest.raises(pycoll.MismatchError, match="_object"), fast.guard():
            mistake()
