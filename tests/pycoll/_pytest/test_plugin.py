"""Suites that use the plugin, run as their authors would run them."""

import re

import pytest

from tests.pycoll._pytest.sessions import pytest_on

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


def counts(session):
    return [int(session.junit.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def test_each_kind_of_failure_fails_one_test(tmp_path):
    job = pytest_on(tmp_path, SUITE)
    assert "5 failed, 6 passed, 1 skipped, 1 xfailed" in job.out, job.out
    assert counts(job) == [13, 5, 0, 2]
    for text in ("the cause", "failed on rank 1", "said by 1", "rank 1 crashed", "last words"):
        assert text in job.out
    assert (
        "in test_crashes" in job.out
        and "in test_hangs" in job.out
        and "timed out after 1 s" in job.out
    )
    hung = job.cases["hangs[2ranks]"].text
    assert re.search(r"rank 0: .*in test_hangs.*rank 1: .*in test_hangs", hung, re.DOTALL)
    assert "MismatchError" in job.out and "PeerError" not in job.out


def test_selection_and_stopping(tmp_path):
    job = pytest_on(tmp_path, SUITE, "-x", "-k", "2ranks and (strict or timing or passes)")
    assert "1 failed, 2 passed, 9 deselected" in job.out
    assert pytest_on(tmp_path, SUITE, "--lf").verdicts() == {"is_strict[2ranks]": "failure"}


def test_under_the_users_own_launcher_beside_pytest_mpi(tmp_path):
    extra = "\n@pytest.mark.mpi(min_size=3)\ndef test_theirs(): pass\n"
    extra += "@pytest.mark.ranks(9)\ndef test_big(): pass\n"
    options = ["--with-mpi", "-k", "not crashes and not hangs"]
    job = pytest_on(tmp_path, SUITE + extra, *options, ranks=3, plugins=["pytest_mpi"])
    assert job.out.count("2 failed, 7 passed, 2 skipped, 3 deselected, 1 xfailed") == 3, job.out
    assert counts(job) == [12, 2, 0, 3]


def test_shaking_reaches_the_world_and_its_seed_repeats_a_run(tmp_path):
    suite = """
import os, pytest
from mpi4py.MPI import COMM_WORLD

@pytest.mark.ranks(2)
def test_trusts_the_network():
    COMM_WORLD.Barrier()
    timing = os.environ.get("PYCOLL_TIMING", "")
    assert not timing or COMM_WORLD.stats()["accelerated"] == 1
    assert not timing.endswith("seed:3")
"""
    job = pytest_on(tmp_path, suite, "--shake", "30")
    seed = job.out.split("--shake-seed ")[1].split()[0]
    assert (
        seed == "3" and job.status == pytest_on(tmp_path, suite, "--shake-seed", seed).status == 1
    )


@pytest.mark.parametrize("marked", [False, True])
def test_without_a_launcher_only_marked_tests_fail(tmp_path, monkeypatch, marked):
    monkeypatch.setenv("PYCOLL_LAUNCHER", "false")
    suite = "import sys, pytest\n" + "@pytest.mark.ranks(2)\n" * marked
    job = pytest_on(tmp_path, suite + "def test(): assert not {'numpy', 'mpi4py'} & {*sys.modules}")
    assert (job.status, "2 ranks did not start" in job.out) == (marked, marked)


STUCK = """
import time, pytest
from mpi4py import MPI

@pytest.fixture(scope="module")
def lasting():
    yield
    open(f"down{MPI.COMM_WORLD.rank}", "w").close()

def wait_in_python():
    time.sleep(100)

def wait_in_mpi():
    MPI.COMM_WORLD.Barrier()

@pytest.mark.ranks(2, timeout=0.5)
def test_in_python(comm):
    comm.barrier() if comm.rank == 0 else wait_in_python()

@pytest.mark.ranks(2, timeout=0.5)
def test_in_mpi(mpi_comm):
    wait_in_mpi() if mpi_comm.rank == 0 else wait_in_python()

@pytest.mark.ranks(2)
def test_left_waiting(mpi_comm, lasting):
    assert mpi_comm.rank == 0, "the cause"
    wait_in_mpi()
"""


def test_a_failure_shows_the_rank_that_it_left_waiting(tmp_path):
    session = pytest_on(tmp_path, STUCK, "-k", "left_waiting")
    text = session.cases["left_waiting[2ranks]"].text
    assert re.search("the cause.*rank 0: .*in wait_in_mpi", text, re.DOTALL), text
    assert [path.name for path in tmp_path.glob("down*")] == ["down1"]


def test_hangs_under_the_users_own_launcher_show_each_stack(tmp_path):
    session = pytest_on(tmp_path, STUCK, "-k", "in_python", ranks=2)
    text = session.cases["in_python[2ranks]"].text
    assert "failed on ranks 0-1" in text and "time.sleep(100)" in text, text
    session = pytest_on(tmp_path, STUCK, "-k", "in_mpi", ranks=2)
    for rank, function in enumerate(["wait_in_mpi", "wait_in_python"]):
        assert re.search(rf"rank {rank} was at\n(  .*\n)*.*in {function}", session.out), session.out
    assert session.status != 0


def test_a_prompt_on_one_rank(tmp_path):
    suite = """
import pytest

@pytest.mark.ranks(3, timeout=60)
def test_stops(comm):
    breakpoint()
    assert comm.allreduce(1) == 3

@pytest.mark.ranks(3)
def test_fails(comm):
    secret = 6 * 7 * comm.rank
    assert comm.rank != 2
    comm.barrier()
"""
    session = pytest_on(tmp_path, suite, "--pdb", "-k", "stops", typed="p comm.size * 111\nc\n")
    assert re.search(r"\(Pdb, rank \d\) 333", session.out) and session.status == 0, session.out
    session = pytest_on(tmp_path, suite, "--pdb", "-k", "fails", typed="p secret\nq\n")
    assert "(Pdb, rank 2) 84" in session.out and "Quitting debugger" in session.out, session.out


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--shake=-1", "'-1' is not a whole number"),
        ("--mpi-ranks=0", "'0' is not a whole number"),
        ("--launch-parallel", "needs mpi-pytest"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, option, cause):
    session = pytest_on(tmp_path, "def test(): pass", option)
    assert session.status == pytest.ExitCode.USAGE_ERROR and cause in session.out


def test_a_skip_on_one_rank_hides_nothing_on_another(tmp_path):
    suite = """
import time, unittest, pytest
from mpi4py.MPI import COMM_WORLD

pytestmark = pytest.mark.ranks(2, timeout=1)

def test_hangs():
    time.sleep(100) if COMM_WORLD.rank else pytest.skip("why")

def test_expected():
    time.sleep(100) if COMM_WORLD.rank else pytest.xfail("known")

@pytest.mark.skipif(COMM_WORLD.rank == 0, reason="why")
class Test(unittest.TestCase):
    def test_subtest(self):
        with self.subTest():
            self.fail("the cause")
"""
    session = pytest_on(tmp_path, suite)
    hung = session.cases["hangs[2ranks]"]
    assert hung.verdict == "failure", session.out
    assert re.search("rank 1: .*in test_hangs.*rank 0 skipped", hung.text, re.DOTALL)
    assert "known (timed out after 1 s on rank 1)" in session.cases["expected[2ranks]"].text
    assert session.cases["subtest"].verdict == "failure" and " skipped," not in session.out


def test_in_a_larger_job_only_tests_that_may_use_mpi_are_skipped(tmp_path):
    (tmp_path / "solver.py").write_text(
        "from mpi4py import MPI\ndef solve(comm=MPI.COMM_WORLD): comm.Barrier()"
    )
    (tmp_path / "front.py").write_text("import solver\ndef solve(): solver.solve()")
    suite = """
import math, unittest, pytest, front, pycoll
from mpi4py import MPI

pytestmark = pytest.mark.ranks(2, timeout=5)

def square(x): return math.pow(x, 2)
def meet(): MPI.COMM_WORLD.Barrier()

@pytest.fixture(scope="session")
def world(): return MPI.COMM_WORLD

@pytest.mark.parametrize("x", [2])
def test_plain(x, tmp_path): assert square(x) == 4
def test_helper(): meet()
def test_fixture(world): world.Barrier()
def test_library(): front.solve()
def test_pycoll(): pycoll.world().barrier()
def test_import():
    from solver import solve
    solve()

class TestPlain(unittest.TestCase):
    def test_plain_method(self): self.assertEqual(square(2), 4)

class TestHolder:
    held = MPI.COMM_WORLD
    def test_attribute(self): self.held.Barrier()
"""
    session = pytest_on(tmp_path, suite, ranks=3)
    assert len(session.cases) == 8, session.out
    for name, verdict in session.verdicts().items():
        assert verdict == ("passed" if "plain" in name else "skipped"), name


def test_each_comm_is_new_and_obeys_the_variables_of_its_test(tmp_path):
    suite = """
import pytest

pytestmark = pytest.mark.ranks(2)
SEEN = []

@pytest.fixture
def link(request, monkeypatch):
    if request.param == "mpi":
        monkeypatch.setenv("PYCOLL_TRANSPORT", "mpi")
    return request.param

@pytest.mark.parametrize("link", ["shm", "mpi", "shm"], indirect=True)
def test_link(link, comm):
    SEEN.append(comm)
    tasks = []
    comm.on_task(tasks.append)
    comm.allreduce([1.0])
    assert {task.link for task in tasks} == {link}

def test_skips(comm):
    pytest.skip("on every rank")

def test_after(comm):
    assert comm.allreduce(1) == 2 and len({*map(id, SEEN), id(comm)}) == 4
"""
    session = pytest_on(tmp_path, suite, "-Werror")
    assert "4 passed, 1 skipped" in session.out and session.status == 0, session.out
