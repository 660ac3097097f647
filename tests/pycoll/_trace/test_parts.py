"""The folder of a trace's parts, and the files around it that are the user's."""

import json
import os
import subprocess
import sys
import time

import pytest

from pycoll._cli.main import main
from pycoll._trace import reading
from pycoll._trace.recording import Recording
from pycoll.launch import launcher
from tests.fuzzing import TRACE, leave_parts
from tests.support import launch, script

WAITING = """
    comm = pycoll.world()
    for _ in range(3):
        comm.allreduce(np.ones(10))
    open(f"ready{comm.rank}", "w").close()
    deadline = time.monotonic() + 60
    while not os.path.exists("go") and time.monotonic() < deadline:
        time.sleep(0.01)
    comm.allreduce(np.ones(10))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.json"


@pytest.fixture
def victim(tmp_path):
    """A file of the user's, which must come through the test as it is."""
    (file := tmp_path / "victim").write_text("mine")
    yield file
    assert file.read_text() == "mine"


@pytest.fixture
def report(path, capsys):
    def said(*options, status=0):
        assert main(["report", str(path), *map(str, options)]) == status
        return " ".join("".join(capsys.readouterr()).split())

    return said


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def record(path):
    """As a job of one rank that ends well."""
    recording = Recording(path, 7, 0, 4)
    recording.log.note(recording.add_communicator("world", 5, [0]), "call", 1, 0, 10, 20, 1)
    recording.finish([recording.part()])


def test_a_running_jobs_parts_are_read_and_left(tmp_path, path, report):
    path.write_bytes(TRACE)
    starter, parts = launcher.find(), tmp_path / "t.json.parts"
    command = starter.command(2, [sys.executable, str(script(tmp_path, WAITING))])
    environment = starter.environment(2, {"PYCOLL_TRACE": str(path)})
    job = subprocess.Popen(command, env=environment, cwd=tmp_path, stdin=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 60
        while len(list(tmp_path.glob("ready*"))) < 2:
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        before, said = contents(parts), report("--html")
        assert "2 ranks" in said and "still running" in said and "allreduce 3" in said
        assert "failed" not in said + path.with_suffix(".html").read_text()
        assert path.read_bytes() == TRACE
        record(path)  # nor does another job of the same name take them
        assert contents(parts) == before
        (tmp_path / "go").touch()
        assert job.wait(60) == 0
    finally:
        launcher.stop(job)
    said = report("--html")
    assert "allreduce 4" in said and "The job" not in said and not parts.exists()


def test_ranks_that_never_all_meet_each_get_into_the_trace(tmp_path, path):
    text = """
        from mpi4py import MPI
        alone = pycoll.Communicator(MPI.COMM_SELF)
        MPI.COMM_WORLD.Barrier()
        time.sleep(MPI.COMM_WORLD.rank)
        alone.allreduce(np.ones(3))
    """
    assert launch(2, script(tmp_path, text), PYCOLL_TRACE=str(path))[:3] == (0, "", "")
    trace = json.loads(path.read_text())
    assert {event["pid"] for event in trace["traceEvents"] if event["name"] == "allreduce"} == {
        0,
        1,
    }
    assert trace["otherData"]["complete"] and not (tmp_path / "t.json.parts").exists()


@pytest.mark.parametrize("kind", ["link", "hard link", "file", "pipe"])
@pytest.mark.parametrize("name", ["lock", "0.json", "0.log", "5.json", "5.log"])
def test_what_else_is_among_the_parts_is_left_alone(path, victim, report, name, kind):
    (planted := path.with_name("t.json.parts") / name).parent.mkdir()
    {
        "link": lambda: planted.symlink_to(victim),
        "hard link": lambda: planted.hardlink_to(victim),
        "file": lambda: planted.write_text("mine"),
        "pipe": lambda: os.mkfifo(planted),
    }[kind]()
    leave_parts(path)
    assert "The job failed" in report() and reading.load(path).ranks == [0, 1]
    record(path)
    assert os.listdir(planted.parent) == [name]
    assert planted.is_fifo() or planted.read_text() == "mine"


def test_a_link_in_place_of_the_folder_is_not_followed(tmp_path, path, report):
    other = leave_parts(tmp_path / "other.json")
    before = contents(other)
    path.with_name("t.json.parts").symlink_to(other)
    record(path)
    assert "1 ranks" in report() and contents(other) == before


@pytest.mark.parametrize("is_link", [False, True])
def test_parts_do_not_replace_a_file_that_is_no_trace(path, victim, report, is_link):
    path.symlink_to(victim) if is_link else path.write_text("mine")
    parts = leave_parts(path)
    assert "2 ranks" in report() and path.read_text() == "mine" and len(contents(parts)) == 4


def test_parts_replace_an_older_trace_but_not_a_newer_one(path, report):
    leave_parts(path)
    path.write_bytes(TRACE)
    path.chmod(0o600)
    os.utime(path, (time.time() + 60,) * 2)
    assert "3 ranks" in report() and path.read_bytes() == TRACE
    os.utime(path, (time.time() - 60,) * 2)
    assert "2 ranks" in report() and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_link", [False, True])
def test_the_default_page_replaces_only_an_earlier_page(path, victim, report, is_link):
    path.write_bytes(TRACE)
    page = path.with_suffix(".html")
    page.symlink_to(victim) if is_link else page.write_text("mine")
    assert "t.html is not a page that pycoll wrote" in report("--html", status=2)
    assert page.read_text() == "mine"
    page.unlink()
    report("--html")
    page.chmod(0o600)
    assert "Wrote" in report("--html") and page.stat().st_mode & 0o777 == 0o600
