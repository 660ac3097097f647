"""Beside other plugins, and on suites that were written for them."""

import os
import re
import sys
from pathlib import Path

import coverage
import pytest

from tests.pycoll._pytest.sessions import pytest_on

# It cannot be installed beside pytest-mpi, since both own the package `pytest_mpi`.
MPI_PYTEST = Path(sys.prefix, "peers", "mpi-pytest")

LIBRARY = """
def part(rank):
    if rank == 0:
        return "first"
    if rank == 1:
        return "second"
    return "last"

def unseen():
    return 1
"""
COVERED = """
import os, pytest, library

pytestmark = pytest.mark.ranks(3)

def test_parts(comm):
    print("part", library.part(comm.rank))

@pytest.mark.no_cover
def test_hidden():
    assert library.unseen()

def test_dies():
    os._exit(1)
"""


def test_coverage_outlives_a_crash_with_warnings_as_errors_and_no_capture(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    options = ["--cov=library", "--cov-branch", "--cov-context=test", "--cov-report=term-missing"]
    session = pytest_on(tmp_path, COVERED, *options, "-W", "error", "-s", plugins=["pytest_cov"])
    assert list(session.verdicts().values()) == ["passed", "passed", "failure"], session.out
    assert re.search(r"library.py +8 +1 +4 +0 +92% +10\n", session.out), session.out
    assert "[rank 2] part last" in session.out
    assert [path.name for path in tmp_path.glob(".coverage*")] == [".coverage"]
    data = coverage.CoverageData(tmp_path / ".coverage")
    data.read()
    contexts = data.contexts_by_lineno(str(tmp_path / "library.py"))
    assert contexts[7] == ["test_it.py::test_parts[3ranks]|run"]


MIXED = """
import random, time, pytest, library

DRAWN = random.random()

@pytest.mark.ranks(2)
@pytest.mark.parametrize("n", range(6))
def test_random(comm, n):
    assert len(set(comm.allgather_object((n, DRAWN, random.random())))) == 1
    assert library.part(comm.rank) != library.part(2) and library.unseen()

@pytest.mark.ranks(2)
@pytest.mark.timeout(0.5, method="thread")
def test_hangs():
    time.sleep(100)
"""


def test_xdist_randomly_timeout_and_cov_together(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    plugins = ["xdist", "randomly", "timeout", "pytest_cov"]
    session = pytest_on(tmp_path, MIXED, "-n2", "--cov=library", "-Werror", plugins=plugins)
    assert "1 failed, 6 passed" in session.out, session.out
    assert re.search(r"library.py +8 +0 +100%", session.out)
    hung = session.cases["hangs[2ranks]"].text
    assert "timed out after 0.5 s on ranks 0-1" in hung and hung.count("in test_hangs") >= 2


def test_a_teardown_that_waits_for_the_end_of_the_session_is_reported(tmp_path):
    suite = """
import pytest

@pytest.fixture(scope="session")
def lasting(mpi_comm):
    yield
    assert mpi_comm.rank == 0, "the cause"

@pytest.mark.ranks(2)
def test_first(lasting): pass

def test_stops_the_session(): assert False

@pytest.mark.ranks(2)
def test_never_comes(lasting): pass
"""
    session = pytest_on(tmp_path, suite, "-x")
    assert "1 failed, 1 passed, 1 error" in session.out and "failed on rank 1" in session.out


def test_random_order_under_the_users_own_launcher(tmp_path):
    suite = """
import pytest

@pytest.mark.ranks(2, 3, timeout=20)
@pytest.mark.parametrize("word", list({"a", "b", "c", "d", "e"}))
def test_same(comm, word):
    assert set(comm.allgather_object(word)) == {word}
"""
    session = pytest_on(tmp_path, suite, ranks=3, plugins=["randomly"])
    assert session.out.count("10 passed") == 3, session.out


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return pytest_on(tmp_path_factory.mktemp("suite"), "drawn", plugins=["hypothesispytest"])


@pytest.mark.parametrize("name", ["same[2ranks]", "assumes[2ranks]", "runTest"])
def test_hypothesis_draws_the_same_examples(drawn, name):
    assert drawn.verdicts()[name] == "passed", drawn.cases[name].text


@pytest.mark.parametrize("name", ["shrinks", "shrinks_while_peers_wait"])
def test_hypothesis_shrinks_in_step(drawn, name):
    text = drawn.cases[f"{name}[2ranks]"].text
    assert "n=1000," in text and "failed on rank 1;" in text, text
    assert "--hypothesis-seed=" in drawn.out


def test_hypothesis_out_of_step_is_said(drawn):
    assert "drew different examples" in drawn.cases["strategy_of_its_own[2ranks]"].text


def test_with_mpi_launches_pytest_mpis_tests(tmp_path):
    session = pytest_on(tmp_path, "for_pytest_mpi", "--with-mpi", plugins=["pytest_mpi"])
    assert session.verdicts() == {
        **dict.fromkeys(["default", "three", "named_for_the_size[1]"], "passed"),
        **dict.fromkeys(["leaves_a_message", "serial"], "passed"),
        **dict.fromkeys(["skipped", "xfails"], "skipped"),
        **dict.fromkeys(["each_root[0]", "same_ranks[first]"], "failure"),
        "same_ranks[second]": "passed",
    }, session.out
    assert session.cases["default"].properties["size"] == "2"
    assert "this was test_each_root[1]" in session.cases["each_root[0]"].text
    assert "was never received (on rank 1)" in session.out


def test_mpi_ranks_is_the_launchers_n(tmp_path):
    options = ["--only-mpi", "--mpi-ranks=1", "-k", "three"]
    session = pytest_on(tmp_path, "for_pytest_mpi", *options, plugins=["pytest_mpi"])
    assert "requires 3 MPI processes, only 1" in session.cases["three"].text


def test_without_with_mpi_its_marker_is_left_alone(tmp_path):
    session = pytest_on(tmp_path, "for_pytest_mpi", "-k", "default", plugins=["pytest_mpi"])
    assert "need --with-mpi" in session.cases["default"].text


@pytest.mark.skipif(not MPI_PYTEST.exists(), reason="`make test` installs mpi-pytest")
@pytest.mark.parametrize(
    "options", [["--launch-parallel"], ["-k", "not (theirs and 3)"]], ids=" ".join
)
def test_beside_mpi_pytest(tmp_path, options):
    path = os.pathsep.join([str(MPI_PYTEST), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    session = pytest_on(
        tmp_path, "for_mpi_pytest", *options, plugins=["mpi-pytest", "xdist"], PYTHONPATH=path
    )
    assert session.status == 0 and {"ours[3ranks]", "serial"} < session.cases.keys(), session.out
    if "--launch-parallel" in options:
        properties = session.cases["theirs[nprocs=3]"].properties
        assert (properties["size"], properties["ours[rank 2]"]) == ("3", "True")
    assert session.cases["theirs[nprocs=1]"].properties == {"size": "1", "ours": "False"}


@pytest.mark.parametrize(("options", "seconds"), [([], 500), (["-o", "ranks_timeout=120"], 120)])
def test_pytest_timeout_replaces_only_the_default_limit(tmp_path, options, seconds):
    suite = f"""
from pycoll._pytest import markers

def test(request):
    request.node.stash[markers.pytest_timeout_key] = 500
    assert markers.seconds_of(request.node) == {seconds}
"""
    session = pytest_on(tmp_path, suite, *options)
    assert session.status == 0, session.out


def test_with_mpi_names_a_file_that_skips_itself_on_one_rank(tmp_path):
    suite = """
import pytest
from mpi4py import MPI

if MPI.COMM_WORLD.size < 2:
    pytest.skip("needs ranks", allow_module_level=True)
"""
    session = pytest_on(tmp_path, suite, "--with-mpi", plugins=["pytest_mpi"])
    assert "not launched: test_it.py" in session.out, session.out
