"""A suite written for mpi-pytest, with one test of ours."""

import sys

import pytest
from mpi4py import MPI
from pytest_mpi import parallel_assert


@pytest.mark.parallel([1, 3])
def test_theirs(record_property):
    record_property("size", MPI.COMM_WORLD.size)
    record_property("ours", "pycoll._pytest.worker" in sys.modules)
    parallel_assert(MPI.COMM_WORLD.allreduce(1) == MPI.COMM_WORLD.size)


@pytest.mark.ranks(3)
def test_ours(comm):
    assert comm.allreduce(1) == 3


def test_serial():
    assert MPI.COMM_WORLD.size == 1
