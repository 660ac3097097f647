import contextlib
import os
import signal
import sys

import pytest

from tests import rig
from tests.support import ROOT, run, script


@pytest.fixture
def hosts():
    try:
        with rig.two_hosts() as made:
            yield made
            for name in made.names.values():  # a cut link leaves the far ranks to their timeout
                for pid in rig.ip("netns", "pids", name).split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
    except rig.NoRightsError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("layout", ["a:2,b:2", "a:1,b:3", "a,b"])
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


@pytest.mark.parametrize("layout", ["a:1,b:3", "a:3,b:3"])
def test_a_long_allreduce_crosses_once_each_way(hosts, tmp_path, layout):
    path = script(tmp_path, "pycoll.world().allreduce(np.ones(32 << 20, np.uint8))")
    assert run(hosts.command(layout, [sys.executable, path])).status == 0
    assert hosts.crossed() == pytest.approx([32 << 20] * 2, rel=0.03)


@pytest.mark.parametrize("fault", ["os.system('ip link set wire down')", "os.kill(os.getpid(), 9)"])
def test_a_fault_on_the_other_host_is_no_hang(hosts, tmp_path, fault):
    path = script(
        tmp_path,
        f"""
        comm = pycoll.Communicator(timeout=2)
        comm.barrier()
        if comm.rank == 3:
            time.sleep(0.2)
            {fault}
        try:
            comm.allreduce(np.ones(10**6))
        except pycoll.CollectiveTimeoutError as error:
            if comm.rank == 0:
                say(error)
                os.system(f"ip -n {hosts.names["b"]} link set wire up")  # so MPI can end the job
            raise
        """,
    )
    job = run(hosts.command("a:2,b:2", [sys.executable, path]), limit=40)
    assert job.status != 0
    assert "kill" in fault or ("gave up on call 2" in job.out and "3 never arrived" in job.out)
