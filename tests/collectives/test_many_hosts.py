"""Everything across hosts: pretended ones here, and real ones when test_two_hosts.py runs this."""

import os
import time

import numpy as np
import pytest

import pycoll
from pycoll._trace import reading
from pycoll.collectives.registry import ALGORITHMS, COLLECTIVES, REDUCTIONS
from tests.support import call, everyone, oracle, same, unless

REAL = bool(os.environ.get("REAL_HOSTS"))
pytestmark = [pytest.mark.mpi, pytest.mark.ranks(4)] if REAL else [pytest.mark.ranks(5)]


@pytest.fixture(params=[""] if REAL else ["0,0,1,1,2", "0,1,1,1,1", "0,1"])
def spread(request, monkeypatch):
    monkeypatch.setenv("PYCOLL_PRETEND_HOSTS", request.param)

    def spread(**settings):
        comm = pycoll.Communicator(**{"timeout": 60} | settings)
        assert comm._engine.topology.transport == "auto"
        return comm

    return spread


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_algorithm(spread, collective):
    for name, algorithm in [(None, None), *ALGORITHMS[collective].items()]:
        with spread(algorithms=name and {collective: name}) as comm:
            if algorithm and not algorithm.runs_on(comm._engine.topology.hosts):
                with pytest.raises(ValueError, match="consecutive ranks"):
                    call(comm, collective, np.ones(3))
                continue
            for root, count in enumerate([0, 7, 20_001, 300_001]):
                # One rank takes the executor in Python, and another a request.
                remove = comm.on_task(id) if comm.rank == root else int
                xs = everyone(comm, count, "f4")
                found = call(comm, collective, xs[comm.rank], root, "i" * (comm.rank == 1))
                same(
                    found.wait() if comm.rank == 1 else found,
                    oracle(collective, xs, comm.rank, root),
                )
                remove()


def test_order_is_kept(spread):
    with spread() as comm, spread(ordered=True) as ordered:
        xs = [np.random.default_rng(rank).normal(size=200_000) for rank in range(comm.size)]
        for collective in REDUCTIONS:
            same(call(ordered, collective, xs[comm.rank]), oracle(collective, xs, comm.rank))
        squares = everyone(comm, (3, 3), int)
        for collective in ("allreduce", "reduce", "scan"):
            expected = oracle(collective, squares, comm.rank, function=np.matmul)
            same(call(comm, collective, squares[comm.rank], op=np.matmul), expected)


def test_windows_traces_and_injection(spread, tmp_path):
    with spread(timing="latency:5ms") as comm:
        path = comm.bcast_object(tmp_path / "t.json")
        with comm.trace(path), comm.window(1000, int) as win:
            for _ in range(10):
                win.write_reduce(0, np.ones(1000, int))
            comm.barrier()
            assert win.array[-1] == 10 * comm.size * (comm.rank == 0)
            for _ in range(3):
                time.sleep(0.15 * (comm.rank == 3))
                began = comm.wtime()
                comm.barrier()
                assert comm.wtime() - began > 0.004 or comm.rank == 3
        assert reading.load(path).verdict.startswith("Rank 3 is late")


def test_faults(spread):
    with spread(timeout=2) as comm:
        with (
            pytest.raises(pycoll.MismatchError, match=r"rank 3: +allreduce\(float64\[500000\]"),
            comm.guard(),
        ):
            comm.allreduce(np.ones(500_000 if comm.rank == 3 else 5))
        with pytest.raises(pycoll.Error, match="rank 3 never arrived"), comm.guard():
            unless(comm.rank == 3, comm.barrier)
        assert comm.allreduce(1) == comm.size
