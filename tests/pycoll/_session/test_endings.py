"""Jobs in which a rank raises, leaves, freezes or is killed, or whose surroundings are hostile."""

import os
import stat
from pathlib import Path

import pytest

import pycoll
from tests.support import DENY, NO_SINGLE_COPY, PRELUDE, launch, script


@pytest.fixture
def job(tmp_path, transport):
    def job(text, ranks=3, **variables):
        before = set(os.listdir("/dev/shm"))
        path = script(tmp_path, text)
        result = launch(ranks, path, limit=60, **{"PYCOLL_TRANSPORT": transport} | variables)
        assert not [name for name in set(os.listdir("/dev/shm")) - before if "pycoll" in name]
        return result

    return job


@pytest.mark.parametrize("waiting", ["comm.barrier()", "MPI.COMM_WORLD.Barrier()"])
def test_an_exception_ends_the_job_with_one_traceback(job, waiting):
    result = job(f"""
        from mpi4py import MPI
        from pycoll.transport.mpi import rollcall
        rollcall.PAUSE_SECONDS = 0.3
        sys.excepthook = lambda *error: (say("their hook"), sys.__excepthook__(*error))
        with pycoll.world() as comm:
            if comm.rank == 1:
                raise KeyError("the " + "cause")
            {waiting}
    """)
    assert result.status != 0
    assert result.err.count("Traceback") == result.err.count("the cause") == 1
    assert "their hook" in result.out


def test_without_the_hook_peers_raise(job):
    result = job(
        """
        comm = pycoll.world()
        assert sys.excepthook is sys.__excepthook__ and comm.rank != 1
        try:
            comm.barrier()
        except pycoll.PeerError as error:
            say("blames", error.rank)
        """,
        PYCOLL_EXCEPTHOOK="0",
    )
    assert (result.status != 0, result.out) == (True, "blames 1\n" * 2)


@pytest.mark.parametrize(
    ("leaving", "waiting"),
    [("sys.exit(0)", "comm.allreduce(1)"), ("MPI.Finalize()", "comm.recv(1)")],
)
def test_an_early_exit_is_named(job, leaving, waiting):
    result = job(f"""
        from mpi4py import MPI
        comm = pycoll.world()
        {leaving} if comm.rank == 1 else {waiting}
    """)
    assert result.status != 0
    assert result.err.count("pycoll.PeerError: rank 1 left") == 1


def test_leaving_after_ones_share_is_no_error(job):
    result = job("""
        from mpi4py import MPI
        comm = pycoll.Communicator(timeout=0.5)
        if comm.rank == 0:
            comm.isend(np.ones(10**6), 1)
            comm.ibcast(np.arange(10**6))
            MPI.Finalize()
        else:
            time.sleep(1)
            say(comm.bcast(None)[-1] + (comm.recv().sum() if comm.rank == 1 else 10**6))
    """)
    assert result[:3] == (0, "1999999.0\n1999999\n", "") or result[:3] == (
        0,
        "1999999\n1999999.0\n",
        "",
    )


def test_a_long_wait_at_exit_warns_once(tmp_path):
    text = """
        from pycoll._util import warnings
        warnings.WARN_SECONDS = 1
        comm = pycoll.Communicator(timeout=60)
        comm.barrier()
        time.sleep(2 * (comm.rank == 1))
    """
    result = launch(3, script(tmp_path, text))
    assert (result.status, result.err.count("has waited")) == (0, 1), result.err
    assert "rank 0 has waited 1 s at exit" in result.err and "rank 1 never arrived" in result.err


def test_a_mismatch_that_nobody_waited_for_fails_the_job_at_exit(job):
    result = job("pycoll.world().bcast(1, root=pycoll.world().rank)")
    assert result.status != 0
    assert result.err.count("MismatchError: ranks disagree about call 1") == 1


@pytest.mark.parametrize("ending", ["", "comm.close()"])
def test_messages_that_nobody_received_are_reported(job, ending):
    result = job(f"""
        comm = pycoll.world()
        if comm.rank == 1:
            for tag in (7, 8, 8, 9):
                comm.send(np.ones(3), 0, tag)
        elif comm.rank == 0:
            comm.recv(1, 9)
        {ending}
    """)
    assert result.status == 0
    assert result.err == (
        'pycoll: rank 0 never received 3 messages on communicator "world": '
        "from rank 1 with tag 7, 2 from rank 1 with tag 8\n"
    )


def test_a_killed_rank_ends_the_job(job):
    result = job("""
        comm = pycoll.world()
        for step in range(10**9):
            comm.allreduce(np.ones(100_000))
            if comm.rank == 1 and step == 5:
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert result.status != 0


def test_a_frozen_rank_is_named(job):
    result = job("""
        comm = pycoll.Communicator(timeout=2)
        if comm.rank == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        comm.barrier()
    """)
    assert result.status != 0
    assert result.err.count("CollectiveTimeoutError") == 1
    assert "rank 1 never arrived" in result.err


def test_a_wait_sleeps_and_answers_ctrl_c(job):
    result = job(
        """
        import threading
        comm = pycoll.world()
        if comm.rank == 0:
            time.sleep(2)
            sys.exit()
        def interrupt():
            states = []
            for _ in range(100):
                time.sleep(0.007)
                states.append(open(f"/proc/self/task/{os.getpid()}/stat").read().split()[2])
            say("asleep", states.count("S") > 50)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        comm.barrier()
    """,
        ranks=2,
    )
    assert result.status != 0
    assert (result.out.splitlines()[0], "KeyboardInterrupt" in result.err) == ("asleep True", True)


def test_children_do_no_harm(job):
    result = job(
        """
        import multiprocessing
        comm = pycoll.world()
        def child(_):
            try:
                comm.allreduce(np.ones(2))
            except pycoll.Error:
                return comm.rank, "mpi4py.MPI" in sys.modules
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.map(child, [0]) == [(comm.rank, method == "fork")]
                assert comm.allreduce(np.ones(2))[0] == 2
            say("done")
    """,
        ranks=2,
    )
    assert result[:3] == (0, "done\n" * 2, "")


WORKS = """
comm = pycoll.world()
for c in (comm, comm.dup()):
    x = np.arange(1 << 19)
    assert (c.scatter(x) == np.array_split(x, 3)[c.rank]).all() and (c.allreduce(x) == 3 * x).all()
say(comm._engine.topology.shared, comm._engine.topology.single_copy)
"""


@pytest.mark.parametrize(
    ("trouble", "outcome", "warning"),
    [
        ("if rank == 1: deny('process_vm_readv')", "True False", None),
        ("if rank == 0: deny('memfd_create')", "False False", "rank 0 cannot create"),
        ("if rank == 2: deny('fallocate')", "False False", "rank 2 cannot map"),
        (
            "import resource as r; pycoll.world; MPI.COMM_WORLD.allgather(0)\n"
            "limits = r.getrlimit(r.RLIMIT_NOFILE)\n"
            "if rank == 1: r.setrlimit(r.RLIMIT_NOFILE, (3, limits[1]))\n"
            "pycoll.world(); r.setrlimit(r.RLIMIT_NOFILE, limits)  # MPI needs some too",
            "False False",
            "Too many open files",
        ),
    ],
    ids=[
        "no single copy",
        "no memfd",
        "no memory",
        "no descriptors",
    ],
)
def test_all_ranks_fall_back_together(tmp_path, trouble, outcome, warning):
    job = launch(3, script(tmp_path, DENY + trouble + WORKS), **NO_SINGLE_COPY)
    assert (job.status, job.out) == (0, f"{outcome}\n" * 3), job.err
    assert len(job.err.splitlines()) == (warning is not None)
    assert (warning or "") in job.err


@pytest.mark.parametrize(
    ("lacking", "warning"), [("rank == 1", "on rank 1"), ("True", "missing\n")]
)
def test_ranks_without_the_core_take_the_others_with_them(tmp_path, plain_path, lacking, warning):
    path = tmp_path / "job.py"
    path.write_text(
        "import sys\nfrom mpi4py import MPI\nrank = MPI.COMM_WORLD.rank\n"
        f"if {lacking}: sys.path.insert(0, {plain_path!r})\n{PRELUDE}{WORKS}"
    )
    job = launch(3, path)
    assert (job.status, job.out) == (0, "False False\n" * 3), job.err
    assert len(job.err.splitlines()) == 1
    assert "compiled core is missing" in job.err and warning in job.err


def shared_mappings():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line for line in lines if "memfd:pycoll (deleted)" in line}


@pytest.mark.ranks(3)
def test_shared_memory_is_small_nameless_and_private():
    before = shared_mappings()  # these ranks may have run other tests
    with pycoll.Communicator(transport="shm"):
        (line,) = shared_mappings() - before
        links = [path for path in Path("/proc/self/fd").iterdir() if path.exists()]
        modes = {stat.S_IMODE(p.stat().st_mode) for p in links if "memfd:pycoll" in os.readlink(p)}
    start, end = (int(word, 16) for word in line.split()[0].split("-"))
    assert end - start <= 3 * (6 << 20)  # pipes included, whose pages are taken on use
    assert "/memfd:" in line
    assert modes == {0o600}
