"""alltoall along any axis, and between two."""

import itertools

import numpy as np
import pytest

import pycoll
from tests.support import LAYOUTS, laid_out, same


def check_transposes(comm):
    rng, rank, size = np.random.default_rng(comm.size), comm.rank, comm.size
    shapes = [(7, 5), (1, 2), (0, 4), (4, 3, 6), (2, 0, 5), (301, 517)]
    for shape, uneven in itertools.product(shapes, (False, True)):
        for axis, join in itertools.permutations(range(len(shape)), 2):
            whole = rng.integers(0, 250, shape).astype(rng.choice(["f8", "u1", ">i4", "S3"]))
            held, wanted = (np.sort(rng.integers(0, shape[a] + 1, size - 1)) for a in (join, axis))
            inputs = np.split(whole, held, join)
            outputs = np.array_split(whole, wanted if uneven else size, axis)
            counts = [part.shape[axis] for part in outputs] if uneven else None
            x = laid_out(inputs[rank], rng.choice(LAYOUTS, size)[rank])
            out = laid_out(np.zeros_like(outputs[rank]), rng.choice(LAYOUTS, size)[rank])
            same(comm.alltoall(x, counts=counts, axis=axis, join_axis=join), outputs[rank])
            found, lengths = comm.ialltoall(
                x,
                counts=counts,
                axis=axis - x.ndim,
                join_axis=join - x.ndim,
                out=out,
                return_counts=True,
            ).wait()
            assert found is out and lengths.tolist() == [part.shape[join] for part in inputs]
            same(out, outputs[rank])


@pytest.mark.ranks(1, 2, 3, 5)
def test_a_distributed_array_is_transposed(fast):
    check_transposes(fast)


@pytest.mark.ranks(5)
def test_across_hosts(monkeypatch):
    monkeypatch.setenv("PYCOLL_PRETEND_HOSTS", "0,0,1,1,2")
    with pycoll.Communicator(timeout=60) as comm:
        check_transposes(comm)


@pytest.mark.ranks(3)
def test_parts_are_joined_along_the_axis_of_cutting_by_default(fast):
    xs = [np.arange(2 * (4 + 3 * rank)).reshape(2, -1) + 100 * rank for rank in range(3)]
    expected = np.concatenate([np.array_split(x, 3, 1)[fast.rank] for x in xs], 1)
    same(fast.alltoall(xs[fast.rank], axis=1), expected)
    same(fast.alltoall(xs[fast.rank], axis=1, join_axis=-1), expected)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("side", [6, 600])
@pytest.mark.parametrize(("axis", "join"), [(0, 1), (1, 0)])
def test_the_result_may_take_the_inputs_memory(fast, side, axis, join):
    whole = np.arange(side * side).reshape(side, side)
    x, expected = np.split(whole, 3, join)[fast.rank].copy(), np.split(whole, 3, axis)[fast.rank]
    same(fast.alltoall(x, axis=axis, join_axis=join, out=x.reshape(expected.shape)), expected)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    "differing",
    [
        lambda rank: ((4 + 2 * rank, 4), {"join_axis": 1}),
        lambda rank: ((4, 4), {"join_axis": 1, "counts": [1 + rank, 3 - rank]}),
        lambda rank: ((4, 4), {"join_axis": rank}),
        lambda rank: ((4, 4), {"axis": rank, "join_axis": 1 - rank}),
        lambda rank: ((4, 4, 2 + rank), {"join_axis": 1}),
    ],
    ids=["length", "counts", "join_axis", "both axes", "third axis"],
)
def test_ranks_that_disagree_are_told(make, differing):
    comm = make(timeout=5)
    shape, options = differing(comm.rank)
    with pytest.raises(pycoll.MismatchError, match="alltoall"), comm.guard():
        comm.alltoall(np.zeros(shape), **options)
    assert comm.allreduce(1) == 2


@pytest.mark.ranks(2)
def test_bad_arguments_leave_the_communicator_usable(fast):
    x = np.zeros((4, 6))
    for name, value in itertools.product(("axis", "join_axis"), (2, -3, 2**32, 2**70, -(2**70))):
        with pytest.raises(ValueError, match=f"^{name} {value} is out of range"):
            fast.alltoall(x, **{name: value})
    with pytest.raises(TypeError, match="join_axis"):
        fast.alltoall(x, join_axis=1.0)
    with pytest.raises(ValueError, match="add up to 4"):
        fast.alltoall(x, axis=1, join_axis=0, counts=[2, 2])
    with pytest.raises(ValueError, match="out has shape"):
        fast.alltoall(x, join_axis=1, out=x)
    assert fast.allreduce(1) == 2


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["scatter", "gather", "allgather", "cumsum"])
def test_other_calls_refuse_a_huge_axis_too(fast, name):
    for axis in (2**32, 2**63, -(2**70)):
        with pytest.raises(ValueError, match="out of range"):
            getattr(fast, name)(np.zeros(4), axis=axis)
