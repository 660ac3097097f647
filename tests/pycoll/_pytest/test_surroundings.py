"""The plugin in other people's folders and environments."""

import os
import sys
from pathlib import Path

import pytest

from tests.pycoll._pytest.sessions import pytest_on
from tests.support import run

OLD_PYTEST = Path(sys.prefix, "peers", "old-pytest")
BARE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
MIXED = """
import pytest

def test_unrelated():
    pass

@pytest.mark.ranks(2)
def test_on_ranks():
    pass
"""


def test_a_long_tmpdir_and_the_sessions_debug_file(tmp_path):
    (long := tmp_path / ("x" * 110)).mkdir()
    session = pytest_on(tmp_path, MIXED, "--debug=debug.log", TMPDIR=str(long))
    assert set(session.verdicts().values()) == {"passed"}, session.out
    log = (tmp_path / "debug.log").read_text()
    assert "--capture=no" not in log and "\0" not in log
    assert not list(long.glob("pycoll-*"))


def test_an_old_pytest_runs_other_tests_and_says_why_not_ours(tmp_path):
    session = pytest_on(tmp_path, MIXED, "--assert=plain", PYTHONPATH=str(OLD_PYTEST))
    assert session.verdicts() == {"unrelated": "passed", "on_ranks": "error"}, session.out
    assert "need pytest 8 or later, not 7.2" in session.out


FORKING = """
import logging, multiprocessing, os, pytest

@pytest.mark.ranks(1)
def test_child():
    log = lambda: logging.warning("RANK is %s", os.environ.get("RANK"))
    (child := multiprocessing.get_context("fork").Process(target=log)).start()
    child.join()
"""


def test_a_forked_childs_log_and_a_variable_named_rank(tmp_path):
    session = pytest_on(tmp_path, FORKING, "-s", "--log-cli-level=WARNING", RANK="7")
    assert "[rank 0] WARNING root RANK is 7" in session.out


PATH_SUITE = """
import os, sys, pytest

@pytest.mark.ranks(2)
def test_path(comm):
    assert (os.getcwd() in sys.path) == {}
"""


@pytest.mark.parametrize("as_module", [False, True])
def test_ranks_import_from_the_current_folder_only_if_their_session_does(tmp_path, as_module):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/test_it.py").write_text(PATH_SUITE.format(as_module))
    for name in () if as_module else ("json", "numpy", "mpi4py", "pytest"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    command = [sys.executable, *["-P"] * (not as_module), "-m", "pytest", "-ppycoll", "suite"]
    job = run(command, os.environ | BARE, cwd=tmp_path)
    assert job.status == 0 and not (tmp_path / "ran").exists(), job.out


UNRELATED = """
import os, sys, pytest

@pytest.fixture
def comm():
    return "mine"

@pytest.mark.mpi
@pytest.mark.timing
def test_it(comm, request):
    assert comm == "mine" and request.config.getoption("--with-mpi")
    assert not {"numpy", "mpi4py"} & set(sys.modules) and sys.excepthook is sys.__excepthook__
    assert not [name for name in os.environ if "PYCOLL" in name]
"""


def test_an_unrelated_suite_is_left_alone_though_it_uses_our_words(tmp_path):
    option = "def pytest_addoption(parser): parser.addoption('--with-mpi', action='store_true')"
    (tmp_path / "conftest.py").write_text(option)
    (tmp_path / "test_it.py").write_text(UNRELATED)
    variables = {name: value for name, value in os.environ.items() if "PYCOLL" not in name}
    job = run(
        [sys.executable, "-m", "pytest", "-ppycoll", "--with-mpi"], variables | BARE, cwd=tmp_path
    )
    assert job.status == 0, job.out


FLAKY = """
import os, pytest

pytestmark = pytest.mark.ranks(2)

class Odd(OSError):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")

@pytest.fixture(scope="module")
def shared(mpi_comm):
    mpi_comm.Barrier()
    yield
    mpi_comm.Barrier()

@pytest.fixture
def attempt(request, comm, shared):
    if comm.rank == 0:
        with open("attempts", "a") as file:
            print(request.node.originalname, file=file)
    comm.barrier()
    return request.node.execution_count if comm.rank == 1 else None

@pytest.mark.flaky(reruns=2)
def test_mends(attempt, comm):
    assert attempt != 1
    comm.barrier()

@pytest.mark.flaky(reruns=1, only_rerun=[OSError])
def test_never(attempt):
    if attempt:
        raise Odd(1, 2)

@pytest.mark.flaky(reruns=2, only_rerun="KeyError")
def test_filtered(attempt):
    assert not attempt

@pytest.mark.flaky(reruns=1, condition=lambda error: error and error.args == (7,))
def test_condition(attempt):
    if attempt == 1:
        raise KeyError(7)
"""
CRASH = """
@pytest.mark.flaky(reruns=1)
def test_crash(attempt):
    if attempt == 1:
        os._exit(1)
"""


@pytest.mark.parametrize("ranks", [None, 2], ids=["launched", "in_place"])
def test_rerunfailures_reruns_on_all_ranks(tmp_path, ranks):
    suite = FLAKY + CRASH * (not ranks)
    session = pytest_on(tmp_path, suite, ranks=ranks, plugins=["rerunfailures"])
    attempts = ["mends"] * 2 + ["never"] * 2 + ["filtered"] + ["condition"] * 2
    attempts += ["crash"] * 2 * (not ranks)
    assert (tmp_path / "attempts").read_text().replace("test_", "").split() == attempts, session.out
    tally = "2 failed, 2 passed, 3 rerun" if ranks else "2 failed, 3 passed, 4 rerun"
    assert tally in session.out
