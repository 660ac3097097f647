import re
import subprocess
import sys
import time

import pytest

from tests.pycoll._session.test_signals import JOBS, SAVING, ended_well
from tests.support import ROOT, run, script


@pytest.mark.parametrize("layout", ["a:2,b:2", "a:1,b:2,c:1", "a,b"])
def test_the_collective_tests_pass(hosts, layout):
    program = ["env", "REAL_HOSTS=1", sys.executable, "-m", "pytest", "--with-mpi", "-q", "-x"]
    program += [
        "-p",
        "no:cacheprovider",
        "-p",
        "no:hypothesispytest",
        "tests/collectives/test_many_hosts.py",
    ]
    job = run(hosts.command(layout, program), limit=400, cwd=ROOT)
    assert (job.status, job.out.count("14 passed")) == (0, 4), job.out + job.err


def test_the_edge_cases_pass(hosts):
    program = ["env", "REAL_HOSTS=1", sys.executable, "-m", "pytest", "--with-mpi", "-q", "-x"]
    program += ["--color=no", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    program += ["tests/pycoll/_session/test_lifetimes.py", "tests/pycoll/_calls/test_answers.py"]
    program += ["tests/pycoll/_calls/test_tables.py::test_every_rank_reads_the_roots_array"]
    job = run(hosts.command("a:1,b:2", program), limit=200, cwd=ROOT)
    ending = " passed, 3 skipped in "  # the table's test on other numbers of ranks
    assert (job.status, job.out.count(ending)) == (0, 3), job.out + job.err


@pytest.mark.parametrize("name", ["all catch Ctrl-C", "a handler exits"])
def test_no_checkpoint_is_lost(hosts, tmp_path, name):
    path = script(tmp_path, SAVING + JOBS[name][0])
    ended_well(run(hosts.command("a:1,b:2", [sys.executable, path])), name)


@pytest.mark.parametrize("layout", ["a:1,b:3", "a:3,b:3"])
def test_a_long_allreduce_crosses_once_each_way(hosts, tmp_path, layout):
    path = script(tmp_path, "pycoll.world().allreduce(np.ones(32 << 20, np.uint8))")
    assert run(hosts.command(layout, [sys.executable, path])).status == 0
    assert hosts.crossed() == pytest.approx([32 << 20] * 2, rel=0.03)


FAULTS = {
    "cut": "os.system('ip link set wire down')",
    "frozen": "os.kill(os.getpid(), signal.SIGSTOP)",
    "killed": "os.kill(os.getpid(), signal.SIGKILL)",
}


@pytest.mark.parametrize("layout", ["a:1,b:1", "a:2,b:2", "a:1,b:3,c:2"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_the_last_host_is_no_hang(hosts, tmp_path, layout, fault):
    """Rank 0 reports by a file, since a launcher that has lost its link may never end."""
    report = tmp_path / "report"
    path = script(
        tmp_path,
        f"""
        comm = pycoll.Communicator(timeout=1.5)
        comm.barrier()
        if comm.rank == comm.size - 1:
            time.sleep(0.2)
            {FAULTS[fault]}
        try:
            comm.allreduce(np.ones(10**6))
            outcome = "a result"
        except pycoll.Error as error:
            outcome = str(error)
        if comm.rank == 0:
            with open("{report}~", "w") as file:
                file.write(outcome)
            os.rename(file.name, "{report}")
        time.sleep(60)
        """,
    )
    command, deadline = hosts.command(layout, [sys.executable, path]), time.monotonic() + 50
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as job:
        while not report.exists() and job.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        status = job.poll()
        job.kill()
    last = sum(int(item[2:]) for item in layout.split(",")) - 1
    if fault == "killed":  # the launcher ends the job, unless rank 0 has raised first
        assert status or "allreduce" in report.read_text()
    else:
        assert re.search(rf"gave up on call 2.*{last} never arrived", report.read_text())
