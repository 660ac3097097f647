"""What pytest says of a test, besides its verdict."""

import logging
import os
import sys
import unittest
import warnings

import pytest
from mpi4py import MPI

RANK = MPI.COMM_WORLD.rank
if RANK == 1:
    warnings.warn("at import", stacklevel=1)


class OwnWarning(DeprecationWarning):
    pass


class Shape:
    def __init__(self, name):
        self.name = name


def note(text):
    with open("notes.txt", "a") as notes:
        notes.write(f"{text}\n")


@pytest.fixture(scope="session")
def lasting(record_testsuite_property):
    record_testsuite_property("host", f"host{RANK}")
    note(f"up {os.getpid()}")
    yield
    note(f"down {os.getpid()}")


@pytest.fixture(scope="module")
def total(mpi_comm, lasting):
    own = mpi_comm.Dup()
    yield own.allreduce(1)
    own.Free()


@pytest.mark.ranks(3)
def test_before(total):
    assert total == 3


@pytest.mark.ranks(3)
def test_speaks(lasting, record_property):
    print("out of", RANK)
    print("err of", RANK, file=sys.stderr)
    logging.getLogger("app").warning("log of %d", RANK)
    record_property("share", RANK * 10)
    record_property("unpicklable", lambda: None)
    if RANK == 1:
        warnings.warn("careful", OwnWarning, stacklevel=1)
    assert RANK == 0


@pytest.mark.ranks(3)
def test_after(total):
    assert total == 3


# The lists are in another order in each process, whatever its hash seed.
PAIRS = list({("a", None), ("b", 2), ("c", 3), ("d", 4)})
SHAPES = [Shape("round"), Shape("square"), Shape("flat")]


@pytest.mark.ranks(3)
@pytest.mark.parametrize("pair", PAIRS[RANK:] + PAIRS[:RANK])
def test_set(comm, pair, record_property):
    record_property("letter", pair[0])
    assert comm.allgather_object(pair) == [pair] * 3


@pytest.mark.ranks(3)
@pytest.mark.parametrize("shape", SHAPES[RANK:] + SHAPES[:RANK])
def test_objects(comm, shape):
    assert comm.allgather_object(shape.name) == [shape.name] * 3


@pytest.mark.ranks(3)
@pytest.mark.parametrize("own", [[RANK]])
def test_parameter_of_its_own(own):
    assert own == [RANK]


@pytest.mark.ranks(2, 3)
class TestUnit(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def ranks(self, mpi_comm, record_property):
        self.comm, self.record = mpi_comm, record_property

    def test_method(self):
        self.record("size", self.comm.allreduce(1))


@pytest.mark.ranks(2, 3)
def test_fixtures(comm, mpi_comm, total, shared_tmp_path):
    assert isinstance(mpi_comm, MPI.Intracomm)
    assert mpi_comm.size == total == comm.size == MPI.COMM_WORLD.size
    assert list(shared_tmp_path.iterdir()) == []
    mpi_comm.Barrier()
    (shared_tmp_path / str(comm.rank)).touch()
    mpi_comm.Barrier()
    assert len(list(shared_tmp_path.iterdir())) == comm.size


@pytest.mark.ranks(2)
def test_world_alone():
    assert MPI.COMM_WORLD.allreduce(1) == 2


@pytest.mark.ranks(2)
def test_leaves_a_message(mpi_comm):
    if RANK == 0:
        MPI.COMM_WORLD.send("stale", 1, tag=7)


@pytest.mark.ranks(2)
def test_next_message(mpi_comm):
    assert MPI.COMM_WORLD.sendrecv("fresh", 1 - RANK, 7) == "fresh"


@pytest.mark.parametrize("n", [pytest.param(1, marks=pytest.mark.ranks(2, 3))])
def test_counts_on_a_parameter(n):
    raise AssertionError


@pytest.mark.ranks(2, timeout="soon")
def test_bad_timeout():
    raise AssertionError


@pytest.mark.ranks(2)
@pytest.mark.timing("latency:soon")
def test_bad_timing():
    raise AssertionError


def test_no_marker(comm):
    raise AssertionError
