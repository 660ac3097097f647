"""The harness of `make applications`, on workloads and suites that need none of its packages."""

import numpy as np
import pytest

from tools.applications import suites, timing

SUITE = """
from mpi4py import MPI

def test_sum():
    assert MPI.COMM_WORLD.allreduce(1) == 2

def test_fails_on_both_sides():
    assert MPI.COMM_WORLD.size == 1

def test_tells_the_sides_apart():
    assert MPI.COMM_WORLD.rank == 0 or type(MPI.COMM_WORLD) is MPI.Intracomm
"""


def world_and_whether_it_is_accelerated():
    from mpi4py import MPI

    return MPI.COMM_WORLD, type(MPI.COMM_WORLD) is not MPI.Intracomm


def summing():
    comm, _ = world_and_whether_it_is_accelerated()
    return lambda: [comm.allreduce(np.arange(3.0) + comm.rank)]


def differing():
    comm, accelerated = world_and_whether_it_is_accelerated()
    return lambda: [accelerated and comm.rank == 1]


def crashing():
    comm, accelerated = world_and_whether_it_is_accelerated()
    return lambda: [1 / (not (accelerated and comm.rank == 1))]


def test_faults_are_named_and_the_other_workloads_are_timed(capsys):
    names = ("differing", "crashing", "summing")
    workloads = {name: f"tests.tools.test_applications:{name}" for name in names}
    rows = timing.measure(workloads, ranks=2, runs=1, seconds=0.001, limit=60)
    assert [row.fault for row in rows.values()] == [
        "the accelerated job gave other results",
        "the accelerated job failed",
        "",
    ]
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert np.array_equal(rows["summing"].results, [[[1, 3, 5]]] * 2)
    assert [len(times) for times in rows["summing"].seconds.values()] == [1, 1]


@pytest.mark.parametrize(
    "found",
    [
        [np.array([1, 1 + 1e-6])],
        [np.array([1, np.nan])],
        [np.ones(2, "f4")],
        [np.ones((1, 2))],
        [None],
        [],
    ],
)
def test_results_may_differ_only_by_rounding(found):
    assert timing.agree([np.array([1, 1 + 1e-13])], [np.ones(2)])
    assert not timing.agree(found, [np.ones(2)])


def test_verdicts_are_compared_on_every_rank(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(suites, "LOGS", tmp_path / "logs")
    (tmp_path / "test_some.py").write_text(SUITE)
    assert not suites.compare([tmp_path / "test_some.py"], ranks=2, limit=60)
    *_, accelerated, difference, total = capsys.readouterr().out.splitlines()
    assert accelerated.startswith("  accelerated: 1 failed, 2 passed")
    assert difference == (
        "  rank 1, test_some.py::test_tells_the_sides_apart: passed plain, failed accelerated"
    )
    assert total == "  Verdicts that differ: 1"
