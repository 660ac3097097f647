import os
import signal
import subprocess
import sys
import time

import pytest

from pycoll.launch import launcher
from tests.support import run, script

JOB = """
    import ctypes
    from mpi4py import MPI
    comm = pycoll.world()
    def hold():
        while not os.path.exists("go"):
            ctypes.PyDLL(None).sleep(1)  # with the GIL
    if comm.rank == 3:
        say(os.getpid())
        hold()
        MPI.COMM_WORLD.send(1, 2)
        for peer in 0, 1:
            comm.send(1, peer, peer)
    elif comm.rank == 2:
        MPI.COMM_WORLD.recv(source=3)
    else:
        comm.recv(3, comm.rank)
"""


def status(*words):
    return run([sys.executable, "-m", "pycoll", "status", *words])


def rows_once(pid, is_ready):
    for _ in range(40):
        if is_ready(out := status(pid).out):
            return [" ".join(line.split()) for line in out.splitlines()]
        time.sleep(0.25)
    pytest.fail(out)


@pytest.mark.parametrize("start", [[], ["-m", "pycoll", "run", "--check"]], ids=["plain", "check"])
def test_it_shows_each_rank_of_a_running_job_which_then_ends_well(tmp_path, start):
    starter, words = launcher.find(), [sys.executable, *start, script(tmp_path, JOB).name, "a\x1bb"]
    command, environment = starter.command(4, words), starter.environment(4, {})
    with subprocess.Popen(command, env=environment, cwd=tmp_path, stdout=subprocess.PIPE) as job:
        try:
            last, in_mpi = int(job.stdout.readline()), "MPI_Mprobe" if start else "running"
            rows = rows_once(job.pid, lambda out: out.count("job.py:") >= 5 and "tag=0/1" in out)
            assert rows[0] == "4 ranks: job.py a?b"
            assert (
                rows[4].startswith("0-1 ")
                and 'recv(source=3, tag=0/1) on "world" job.py:22' in rows[4]
            )
            assert rows[5].startswith("2 ") and f"{in_mpi} job.py:20" in rows[5]
            assert rows[6].startswith(f"3 {last} running job.py:12")
            assert rows[-2:] == ["job.py:15 in <module>", "job.py:12 in hold"]
            assert str(last) in status().out

            os.kill(last, signal.SIGSTOP)
            assert (
                "job.py:12"
                in rows_once(last, lambda out: f"{last} stopped" in " ".join(out.split()))[6]
            )
            os.kill(last, signal.SIGCONT)
            (tmp_path / "go").touch()
            assert job.wait(30) == 0
        finally:
            launcher.stop(job)
    gone = status(last)
    assert gone.status == 2 and f"process {last} is no rank of yours" in gone.err


@pytest.mark.skipif(os.getuid() != 0, reason="it takes root to be another user")
def test_another_users_ranks_are_not_shown(tmp_path):
    text = """
        import ctypes
        from pycoll._system import status
        status.begin(0, 1, 0)
        if sys.argv[1] == "other":
            os.setuid(65534)
            ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # so that /proc says whose it is
        say("ready")
        sys.stdin.read()
    """
    for whose in ("own", "other"):
        words, pipe = [sys.executable, script(tmp_path, text), whose], subprocess.PIPE
        with subprocess.Popen(words, stdin=pipe, stdout=pipe) as rank:
            assert rank.stdout.readline() == b"ready\n"
            assert status(rank.pid).status == (0 if whose == "own" else 2)
