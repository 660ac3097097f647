"""Suites that use the plugin, run as their authors would run them."""

import sys
import xml.etree.ElementTree as ET

import pytest

from tests.support import launch, run

SUITE = """
import ctypes, os, time
import pytest

@pytest.mark.ranks(2)
def test_fails(comm):
    print("said by", comm.rank)
    assert comm.rank != 1, "the cause"
    comm.barrier()

@pytest.mark.ranks(2)
def test_crashes(comm):
    print("last words")
    comm.barrier() if comm.rank == 0 else ctypes.string_at(0)

@pytest.mark.ranks(2)
def test_crashes_after_a_skip():
    from mpi4py import MPI
    if MPI.COMM_WORLD.rank == 0:
        pytest.skip("why")
    time.sleep(0.5)
    ctypes.string_at(0)

@pytest.mark.ranks(2, timeout=1)
def test_hangs(comm):
    comm.barrier() if comm.rank == 0 else time.sleep(100)

@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("n", [1, 2])
def test_passes(comm, n, tmp_path):
    assert comm.allreduce(n) == n * comm.size
    assert len(set(comm.allgather_object(tmp_path))) == comm.size

@pytest.mark.ranks(2)
def test_is_strict(comm):
    comm.bcast(1, root=comm.rank)

@pytest.mark.ranks(2)
def test_skips(comm):
    comm.barrier() if comm.rank == 0 else pytest.skip("why")

@pytest.mark.ranks(2)
@pytest.mark.xfail(strict=True)
def test_xfails(comm):
    assert comm.rank == 0

@pytest.mark.ranks(2)
@pytest.mark.timing("latency:50ms")
def test_timing(comm):
    began = time.monotonic()
    comm.barrier()
    assert comm.allreduce(time.monotonic() - began, "max") >= 0.05

def test_plain():
    pass
"""


def counts(path):
    suite = ET.parse(path).getroot()[0]
    return [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def pytest_in(folder, text, *arguments):
    (folder / "test_it.py").write_text(text)
    return run(
        [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", *arguments],
        limit=180,
        cwd=folder,
    )


def test_each_kind_of_failure_fails_one_test(tmp_path):
    job = pytest_in(tmp_path, SUITE, "--junitxml=out.xml")
    assert "5 failed, 6 passed, 1 skipped, 1 xfailed" in job.out, job.out
    assert counts(tmp_path / "out.xml") == [13, 5, 0, 2]
    for text in ("the cause", "failed on rank 1", "said by 1", "rank 1 crashed", "last words"):
        assert text in job.out
    assert (
        "in test_crashes" in job.out
        and "in test_hangs" in job.out
        and "timed out after 1 s" in job.out
    )
    assert "MismatchError" in job.out and "PeerError" not in job.out


def test_selection_and_stopping(tmp_path):
    job = pytest_in(tmp_path, SUITE, "-x", "-k", "2ranks and (strict or timing or passes)")
    assert "1 failed, 2 passed, 9 deselected" in job.out


def test_under_the_users_own_launcher_beside_pytest_mpi(tmp_path):
    extra = "\n@pytest.mark.mpi(min_size=3)\ndef test_theirs(): pass\n"
    extra += "@pytest.mark.ranks(9)\ndef test_big(): pass\n"
    (tmp_path / "test_it.py").write_text(SUITE + extra)
    options = ["--with-mpi", "--junitxml=out.xml", "-k", "not crashes and not hangs"]
    job = launch(3, "-m", "pytest", *options, cwd=tmp_path, limit=120)
    assert job.out.count("2 failed, 7 passed, 2 skipped, 3 deselected, 1 xfailed") == 3, job.out
    assert counts(tmp_path / "out.xml") == [12, 2, 0, 3]


def test_shaking_finds_a_race_and_its_seed_repeats_it(tmp_path):
    suite = """
import pytest

@pytest.mark.ranks(2)
def test_trusts_the_network(comm):
    clock = comm._engine.clock
    assert clock is None or clock._random.random() < 0.7
"""
    job = pytest_in(tmp_path, suite, "--shake", "30")
    seed = job.out.split("--shake-seed ")[1].split()[0]
    assert job.status == pytest_in(tmp_path, suite, "--shake-seed", seed).status == 1
    assert pytest_in(tmp_path, suite).status == 0


@pytest.mark.parametrize("marked", [False, True])
def test_without_a_launcher_only_marked_tests_fail(tmp_path, monkeypatch, marked):
    monkeypatch.setenv("PYCOLL_LAUNCHER", "false")
    suite = "import sys, pytest\n" + "@pytest.mark.ranks(2)\n" * marked
    job = pytest_in(tmp_path, suite + "def test(): assert not {'numpy', 'mpi4py'} & {*sys.modules}")
    assert (job.status, "2 ranks did not start" in job.out) == (marked, marked)
