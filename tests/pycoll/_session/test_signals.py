"""Jobs that are signalled, or that end in odd ways. They mostly sleep, so they run side by side."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import WAYS, launch, script

SAVING = """
    import threading
    def work(number):
        comm.barrier()  # rank 0 is signalled last, and takes longest to save
        threading.Timer(0.05 + 0.1 * (comm.rank == 0), os.kill, (os.getpid(), number)).start()
        while True:
            comm.bcast(comm.allreduce(np.ones(500)), root=2)
            time.sleep(0.001)
    def save():
        time.sleep(2 * (comm.rank == 0))
        say("saved")
    comm = pycoll.world()
"""
CAUGHT = """
    try:
        work(signal.SIGINT)
    except KeyboardInterrupt:
        save()
"""
EXITS = """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit({}))
    try:
        with comm, comm.guard():
            work(signal.SIGTERM)
    finally:
        save()
"""
AT_EXIT = """
    comm.barrier()
    if comm.rank:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(1)
    save()
"""
DAEMONS = """
    other, third = comm.dup(), comm.dup()
    def poll_in_a_block():
        with third:
            while True:
                third.iprobe()
                time.sleep(0.1)
    def poll():
        while True:
            other.iprobe()
    if comm.rank == 1:
        request = comm.isend(np.ones(10**6), 0)
        threading.Thread(target=comm.recv, daemon=True).start()
        threading.Thread(target=poll, daemon=True).start()
        threading.Thread(target=poll_in_a_block, daemon=True).start()
        time.sleep(0.05)
    elif comm.rank == 0:
        time.sleep(0.3)
        assert comm.recv(1).sum() == 10**6
    say("saved")
"""
RUN = ("-m", "pycoll", "run")
# Each one's script, how it is started, and whether its status is 0.
JOBS = {
    "all catch Ctrl-C": (CAUGHT, (), True),
    "a handler exits": (EXITS.format(0), (), True),
    "daemon threads are in calls": (DAEMONS, (), True),
    "all raise Ctrl-C again": (CAUGHT + "        raise\n", (), False),
    "a handler exits non-zero": (EXITS.format(143), RUN, False),
    "Ctrl-C comes at exit": (AT_EXIT, (), True),
}
CASES = [(name, way) for at, name in enumerate(JOBS) for way in (WAYS if at < 3 else ["hosts"])]


def ended_well(job, name):
    __tracebackhide__ = True
    assert (job.out.count("saved"), job.status == 0) == (3, JOBS[name][2]), job.out + job.err


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    def start(name, way):
        text, starter, _ = JOBS[name]
        path = script(tmp_path_factory.mktemp("job"), SAVING + text)
        return pool.submit(launch, 3, *starter, path, **WAYS[way])

    with ThreadPoolExecutor(3) as pool:
        yield {case: start(*case) for case in CASES}


@pytest.mark.parametrize(("name", "way"), CASES)
def test_no_rank_is_cut_short(jobs, name, way):
    ended_well(jobs[name, way].result(), name)


def test_under_python_m_mpi4py_a_late_rank_is_in_the_trace(tmp_path):
    text = """
        pycoll.world().allreduce(np.ones(3))
        time.sleep(2.5 * pycoll.world().rank)
    """
    trace = tmp_path / "trace.json"
    job = launch(2, "-m", "mpi4py", script(tmp_path, text), PYCOLL_TRACE=str(trace))
    assert (job.status, job.err) == (0, "")
    events = json.loads(trace.read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] == "allreduce"}) == 2


def test_under_python_m_mpi4py_a_failing_exit_still_aborts(tmp_path):
    text = """
        from mpi4py import MPI
        from pycoll.transport.mpi import rollcall
        rollcall.PAUSE_SECONDS = 0.1
        sys.exit(7) if pycoll.world().rank else MPI.COMM_WORLD.Barrier()
    """
    assert launch(2, "-m", "mpi4py", script(tmp_path, text)).status == 7


@pytest.mark.parametrize(("way", "stride"), [("shm", 2), ("mpi", 3), ("plain", 11)])
def test_an_interrupt_at_any_line_reaches_the_caller_and_the_job_ends(way, stride, plain_path):
    """`make soak` tries every line."""
    variables = WAYS.get(way, {"PYTHONPATH": plain_path})
    job = launch(2, Path(__file__).with_name("at_each_line.py"), stride, **variables)
    assert job.status == 0, job.err
    assert int(job.out) > 150
