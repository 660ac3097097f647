"""Every way in which the core and the calls lean on NumPy, CPython and mpi4py."""

import functools
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest

import pycoll
from tests.support import call, everyone, oracle, same

pytestmark = pytest.mark.ranks(3)

COLLECTIVES = ["scatter", "gather", "allgather", "bcast", "alltoall", "barrier"]
COLLECTIVES += ["reduce", "allreduce", "scan", "exscan", "reduce_scatter"]
UFUNCS = {
    "iufc": [np.add, np.subtract, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax],
    "iu": [np.gcd, np.lcm, np.bitwise_and, np.bitwise_or, np.bitwise_xor],
    "b": [np.logical_and, np.logical_or, np.logical_xor, np.minimum, np.maximum],
    "mM": [np.minimum, np.maximum, np.fmin, np.fmax],
}
DTYPES = [np.dtype(code) for code in [*"?bBhHiIlLqQefdgFDG", "m8[s]", "M8[s]"]]


@pytest.fixture(autouse=True)
def _no_warning():
    # Recorded, since one that was raised on a single rank would leave the others waiting.
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        yield
    assert [str(warning.message) for warning in warned] == []


def test_shared_memory_is_the_default():
    with pycoll.Communicator(timeout=60) as comm:
        tasks = []
        comm.on_task(tasks.append)
        same(comm.allreduce(np.ones(3)), np.full(3, 3.0))
    assert {task.link for task in tasks} == {"shm"}


@pytest.mark.parametrize("shape", [(7,), (6, 2, 3), (300_000,)], ids=str)
def test_collectives(fast, shape):
    inputs = everyone(fast, shape)
    for collective in COLLECTIVES:
        expected = oracle(collective, inputs, fast.rank, root=1)
        same(call(fast, collective, inputs[fast.rank], root=1), expected)
        same(call(fast, collective, inputs[fast.rank], root=1, prefix="i").wait(), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.char)
def test_every_ufunc_loop(fast, dtype):
    inputs = everyone(fast, 1500, dtype)
    for function in [f for kinds in UFUNCS if dtype.kind in kinds for f in UFUNCS[kinds]]:
        expected, x = functools.reduce(function, inputs), inputs[fast.rank]
        same(fast.allreduce(x, function), expected)
        same(fast.allreduce(x[::2], function), expected[::2])
        same(fast.allreduce(x[0], function), expected[0])


def test_bfloat16(fast):
    inputs = everyone(fast, 9, ml_dtypes.bfloat16)
    for collective in ("allreduce", "allgather", "bcast"):
        same(call(fast, collective, inputs[fast.rank]), oracle(collective, inputs, fast.rank))


def test_scalars_objects_and_functions(fast):
    assert fast.allreduce(fast.rank + 0.5) == 4.5
    assert fast.scan(2**70) == 2**70 * (fast.rank + 1)
    assert (fast.scan(1), fast.exscan(1)) == (fast.rank + 1, fast.rank)
    assert fast.allgather_object({"rank": fast.rank}) == [{"rank": r} for r in range(3)]
    same(fast.allreduce(np.array([fast.rank + 1]), lambda a, b: np.maximum(a, b)), [3])


def test_keywords_that_were_built_at_run_time(fast):
    keywords = {"".join(["o", "p"]): "".join(["m", "ax"]), "".join(["o", "ut"]): np.empty(2)}
    assert fast.allreduce(np.full(2, float(fast.rank)), **keywords) is keywords["out"]
    same(keywords["out"], [2.0, 2.0])


def test_calls_keep_the_counts_of_references(fast):
    x = np.ones(6, np.dtype("f8", metadata={"own": True}))
    out = np.empty_like(x)

    def counts_after(calls):
        for _ in range(calls):
            fast.allreduce(x), fast.allreduce(x, out=out), fast.allgather(x), fast.bcast(x)
        fast.barrier()
        return [sys.getrefcount(item) for item in (x, out, x.dtype)]

    assert counts_after(50) == pytest.approx(counts_after(300), abs=10)


def test_messages_and_windows(fast):
    after, before = (fast.rank + 1) % 3, (fast.rank - 1) % 3
    sent = fast.isend(np.full(4, fast.rank), after)
    same(fast.recv(before), np.full(4, before))
    sent.wait()
    with fast.window(2) as window:
        window.write_reduce(0, [1.0, fast.rank], "max")
        fast.barrier()
        same(window.array, [1.0, 2.0] if fast.rank == 0 else [0.0, 0.0])


def test_a_mismatch_is_an_error(make):
    with pytest.raises(pycoll.MismatchError), make(check="strict") as comm:
        comm.allreduce(np.ones(2 + comm.rank))


def test_the_adapter(monkeypatch, transport):
    from mpi4py import MPI

    monkeypatch.setenv("PYCOLL_TRANSPORT", transport)
    comm = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    x, gathered = np.full(4, comm.rank + 1.0), np.empty(6)
    comm.Allgatherv(x[: comm.rank + 1], [gathered, [1, 2, 3]])
    comm.Allreduce(MPI.IN_PLACE, x, MPI.MAX)
    assert comm.allreduce([comm.rank]) == [0, 1, 2]
    comm.Free()
    same(x, np.full(4, 3.0))
    same(gathered, [1.0, 2, 2, 3, 3, 3])
