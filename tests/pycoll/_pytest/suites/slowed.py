"""Tests that are slowed. A delay is at least what was asked for, however busy the machine."""

import os
import pickle
import time

import pytest
from mpi4py import MPI
from mpi4py.MPI import COMM_WORLD

import pycoll
from pycoll._pmpi import loading

pytestmark = pytest.mark.ranks(3)


@pytest.fixture(scope="module")
def timing_of_the_module():
    return os.environ.get("PYCOLL_TIMING")


@pytest.fixture(scope="module")
def earlier(mpi_comm):
    return mpi_comm.Dup()


def seconds_of_a_barrier(comm):
    comm.Barrier()
    began = time.monotonic()
    comm.Barrier()
    return comm.allreduce(time.monotonic() - began, MPI.MAX)


@pytest.mark.timing("latency:30ms")
@pytest.mark.parametrize("way", ["looked up", "imported", "fixture", "derived", "accelerated"])
def test_slowed(way, mpi_comm, timing_of_the_module):
    comm = {
        "looked up": lambda: MPI.COMM_WORLD,
        "imported": lambda: COMM_WORLD,
        "fixture": lambda: mpi_comm,
        "derived": lambda: COMM_WORLD.Split(0),
        "accelerated": lambda: pycoll.accelerate(COMM_WORLD),
    }[way]()
    assert seconds_of_a_barrier(comm) >= 0.025
    assert timing_of_the_module is None
    assert pickle.loads(pickle.dumps(COMM_WORLD)) is COMM_WORLD


@pytest.mark.timing("latency:30ms")
@pytest.mark.parametrize("way", ["point to point", "by a copy of the handle", "made earlier"])
def test_every_call_is_slowed(way, mpi_comm, earlier):
    if not loading.is_loaded():
        pytest.skip("the user's own launcher loads no layer")
    comm = {"point to point": mpi_comm, "made earlier": earlier}.get(way) or MPI.Intracomm(mpi_comm)
    began = time.monotonic()
    sending = (earlier if comm is earlier else mpi_comm).isend(1, (comm.rank + 1) % 3)
    assert comm.recv() == 1 and sending.wait() is None
    assert mpi_comm.allreduce(time.monotonic() - began, MPI.MAX) >= 0.025


def test_plain_again(mpi_comm):
    assert not hasattr(COMM_WORLD, "stats") and "PYCOLL_TIMING" not in os.environ
    assert mpi_comm.allreduce(1) == 3


@pytest.mark.timing("latency:1ms")
def test_leaves_a_message():
    if COMM_WORLD.rank == 0:
        COMM_WORLD.send("stale", 2)
