"""Programs that run under plain mpi4py, and must run alike when accelerated."""

import threading
import time

import numpy as np
import pytest
from mpi4py.util import pkl5

import pycoll
from pycoll.transport.mpi.library import MPI
from tests.support import same


@pytest.fixture(params=["accelerated", "its child"])
def fresh(request, monkeypatch):
    """A communicator that has made no call."""
    monkeypatch.setenv("PYCOLL_TIMEOUT", "20")
    parent = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    comm = parent if request.param == "accelerated" else parent.Dup()
    yield comm
    comm.free()
    parent.free()


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("name", ["Bcast", "bcast", "Scatter", "scatter"])
def test_a_root_runs_ahead_at_every_call(fresh, name):
    rank, size = fresh.rank, fresh.size
    for number in range(1100):
        if rank == 1:
            assert fresh.recv(source=0) == number
        x = np.full(size if name == "Scatter" else 1, number * (rank == 0))
        if name == "Bcast":
            fresh.Bcast(x)
        elif name == "Scatter":
            fresh.Scatter(x.copy(), x[:1])
        else:
            x = [fresh.bcast(x[0]) if name == "bcast" else fresh.scatter([x[0]] * size)]
        assert x[0] == number
        if rank == 0:
            fresh.send(number, 1)


@pytest.mark.ranks(2, 3, 5)
@pytest.mark.parametrize("value", [1.5, [1], np.ones(3)], ids=["number", "list", "array"])
def test_the_last_rank_leaves_a_reduce_before_the_root_comes(fresh, value):
    last = fresh.size - 1
    for _ in range(3):
        if fresh.rank == 0:
            fresh.recv(source=last)
        total = fresh.reduce(value)
        if fresh.rank == last:
            fresh.send(None, 0)
        assert np.array_equal(total, value * fresh.size) if fresh.rank == 0 else total is None


@pytest.mark.ranks(3)
def test_a_nan_gives_the_same_maximum_at_every_call(fresh):
    for _ in range(1100):
        x = np.array([np.nan if fresh.rank == 1 else 1.0])
        fresh.Allreduce(MPI.IN_PLACE, x, MPI.MAX)
        assert np.isnan(x[0])


@pytest.mark.ranks(2)
@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_a_child_takes_only_its_own_communicator_of_mpis(monkeypatch, transport):
    monkeypatch.setenv("PYCOLL_TRANSPORT", transport)
    parent = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    children = [parent.Dup() for _ in range(1100)]  # MPICH has 2,048
    for number, child in enumerate(children):
        assert child.allreduce(number) == 2 * number
    for comm in (*children, parent):
        comm.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_an_attribute_is_copied_only_by_the_programs_own_dup(monkeypatch, transport):
    monkeypatch.setenv("PYCOLL_TRANSPORT", transport)
    copies = []
    keyval = MPI.Comm.Create_keyval(copy_fn=lambda *given: copies.append(given[2]) or given[2])
    plain = MPI.COMM_WORLD.Dup()
    plain.Set_attr(keyval, "mine")
    comm = pycoll.accelerate(plain)
    comm.Barrier()
    assert comm.allreduce(1) == 2 and not copies
    child = comm.Dup()
    child.Barrier()
    assert copies == ["mine"]
    child.Free()
    comm.Free()
    MPI.Comm.Free_keyval(keyval)


@pytest.mark.ranks(2)
def test_threads_take_turns_at_lower_case_calls(fresh):
    totals = []

    def add():
        totals.extend([fresh.allreduce(fresh.rank + 1) for _ in range(300)])

    threads = [threading.Thread(target=add) for _ in range(3)]
    time.sleep(0.05 * fresh.rank)  # so that they meet inside a call
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [3] * 900


class Named(MPI.Intracomm):
    def twice(self, x):
        return 2 * self.allreduce(x)


@pytest.mark.ranks(2)
def test_a_subclass_keeps_its_methods_and_attributes():
    given = Named(MPI.COMM_WORLD.Dup())
    given.label = "ocean"
    comm = pycoll.accelerate(given)
    assert isinstance(comm, Named) and (comm.twice(1), comm.label) == (4, "ocean")
    assert comm.stats()["accelerated"] == 1
    child = comm.Dup()
    assert child.twice(2) == 8
    child.Free()
    comm.Free()

    comm = pycoll.accelerate(pkl5.Intracomm(MPI.COMM_WORLD.Dup()))
    request = comm.isend(np.arange(100_000), 1 - comm.rank)
    assert isinstance(request, pkl5.Request)
    same(comm.recv(), np.arange(100_000))
    request.wait()
    assert comm.bcast(comm.rank, 1) == 1 and comm.allreduce(1) == 2
    comm.Free()


@pytest.mark.ranks(3)
@pytest.mark.parametrize("count", [3, 20_000])
@pytest.mark.parametrize("name", ["Allreduce", "Reduce", "Scan"])
def test_a_field_in_a_pairs_padding_is_left_alone(fresh, name, count):
    record = np.dtype([("value", "f8"), ("rank", "i4"), ("mine", "i4")])
    x, out = np.zeros(count, record), np.zeros(count, record)
    x["value"], x["rank"], x["mine"], out["mine"] = fresh.rank, fresh.rank, -1, 7
    getattr(fresh, name)([x, MPI.DOUBLE_INT], [out, MPI.DOUBLE_INT], MPI.MAXLOC)
    top = {"Allreduce": 2, "Reduce": 2 * (fresh.rank == 0), "Scan": fresh.rank}[name]
    assert set(out.tolist()) == {(top, top, 7)}
