"""After a rank has failed, the job is aborted if the others wait, and not if they work."""

import textwrap

import pytest

from pycoll.transport.mpi import neighbours
from tests.support import launch

PROGRAM = """
import atexit, enum, hashlib, os, signal, sys, time
from mpi4py import MPI
from pycoll.transport.mpi import abort, rollcall
rollcall.PAUSE_SECONDS, abort.GRACE_SECONDS, abort._PEERS_SECONDS = 0.4, 1, 0.2
world = MPI.COMM_WORLD
rank = world.rank
"""


def started(folder, text, ranks=2, level="multiple"):
    (folder / "job.py").write_text(PROGRAM + textwrap.dedent(text))
    words = ("-m", "pycoll", "run", "job.py")
    return launch(ranks, *words, cwd=folder, limit=30, MPI4PY_RC_THREAD_LEVEL=level)


@pytest.mark.parametrize("level", ["multiple", "funneled"])
def test_peers_that_call_mpi4py_as_they_work_finish(tmp_path, level):
    text = """
        pair = world.Split(rank > 0)
        rank or sys.exit(3)
        for step in range(150):
            time.sleep(0.02)
            pair.allreduce(1)
        os.write(1, b"done")
    """
    job = started(tmp_path, text, 3, level)
    assert job[:2] == (3, "donedone"), job.err


def test_so_does_one_that_counts_in_an_attribute(tmp_path):
    text = """
        class Solver:
            time = 0.0
            def run(self):
                while self.time < 3 and not world.iprobe():
                    time.sleep(0.02)
                    self.time += 0.02
        rank or sys.exit(3)
        Solver().run()
        os.write(1, b"done")
    """
    job = started(tmp_path, text)
    assert job[:2] == (3, "done"), job.err


@pytest.mark.parametrize("pause", ["pass", "time.sleep(0.01)"])
def test_a_peer_that_only_polls_is_waiting(tmp_path, pause):
    job = started(tmp_path, f"rank or sys.exit(3)\nwhile not world.iprobe(): {pause}")
    assert job.status == 3 and "ends the job" in job.err


def test_a_programs_own_handler_stays_and_gets_no_signal(tmp_path):
    text = """
        import os, signal
        from pycoll.transport.mpi import rollcall
        rollcall.PAUSE_SECONDS = 0.3
        signal.signal(signal.SIGURG, own := lambda *_: os.write(1, b"signal"))
        from mpi4py import MPI
        import pycoll
        comm = pycoll.world()
        assert comm.rank and signal.getsignal(signal.SIGURG) is own
        os.write(1, b"own")
        while True:
            MPI.COMM_WORLD.iprobe()
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(text))
    job = launch(2, "job.py", cwd=tmp_path, limit=30)
    assert job[:2] == (1, "own") and "ends the job" in job.err, job.err


def test_only_listeners_of_this_host_are_signalled():
    own = neighbours.card(True)
    here, pid = neighbours.CARD.unpack(own)
    others = [(here, pid + 1), (b"elsewhere", pid + 2), (here, 0)]
    cards = own + b"".join(neighbours.CARD.pack(*other) for other in others)
    assert neighbours.find(own, cards) == {1: pid + 1}


@pytest.mark.parametrize("level", ["multiple", "funneled"])
def test_one_long_call_in_the_failed_ranks_handler_is_work(tmp_path, level):
    text = """
        def save():
            if rank == 0:
                began = time.monotonic()
                hashlib.pbkdf2_hmac("sha512", b"a", b"b", 200_000)
                rounds = int(4 * 200_000 / (time.monotonic() - began))
                hashlib.pbkdf2_hmac("sha512", b"a", b"b", rounds)
                os.write(1, b"saved")
            world.Barrier()
        atexit.register(save)
        rank or sys.exit(3)
    """
    job = started(tmp_path, text, level=level)
    assert job[:2] == (3, "saved"), job.err


def test_a_failed_rank_that_is_stuck_ends_the_job_at_any_thread_level(tmp_path):
    text = """
        atexit.register(lambda: world.Barrier())
        file = open(f"text{rank}", "w")
        file.write("open")
        assert rank
        world.recv()
    """
    job = started(tmp_path, text, level="funneled")
    assert job.status != 0 and "stuck in MPI" in job.err
    assert (tmp_path / "text0").read_text() == "open"


def test_an_exit_code_may_be_any_int(tmp_path):
    text = 'world.Barrier() if rank else sys.exit(enum.IntEnum("Code", {"BAD": 7}).BAD)'
    assert started(tmp_path, text).status == 7
