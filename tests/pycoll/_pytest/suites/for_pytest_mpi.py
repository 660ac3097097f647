"""A suite written for `mpirun pytest --with-mpi`."""

import pytest
from mpi4py import MPI

comm = MPI.COMM_WORLD


@pytest.mark.mpi
def test_default(record_property, mpi_tmp_path):
    record_property("size", comm.size)
    assert len(set(comm.allgather(mpi_tmp_path))) == 1 < comm.size


@pytest.mark.mpi(min_size=3)
def test_three():
    assert comm.allreduce(1) == 3


@pytest.mark.mpi_skip
def test_skipped():
    raise AssertionError


@pytest.mark.mpi_xfail
def test_xfails():
    assert comm.size == 1


@pytest.mark.mpi
@pytest.mark.parametrize("size", [comm.size])
def test_named_for_the_size(size):
    assert size == comm.allreduce(1) > 1


@pytest.mark.mpi
def test_leaves_a_message():
    if comm.rank == 0:
        comm.send("stale", 1)


@pytest.mark.mpi
@pytest.mark.parametrize("root", range(comm.size))
def test_each_root(root):
    assert root == 0


FAILED_BEFORE = []


@pytest.mark.mpi
@pytest.mark.parametrize("turn", ["first", "second"])
def test_same_ranks(turn):
    FAILED_BEFORE.append(turn)
    assert FAILED_BEFORE == ["first", "second"]


def test_serial():
    assert comm.size == 1
