"""Under timing or tracing the adapter carries all communication. Plain mpi4py is the oracle."""

import json
import pickle
import sys

import pytest

from pycoll._trace import summary
from tests.pycoll._trace.test_profiling import check_arrows
from tests.support import ROOT, run, script

EVERY_CALL = ROOT / "tests/pycoll/_adapters/every_call.py"
VIRTUAL = "clock:virtual cpu-factor:0"


def pycoll(*words):
    job = run([sys.executable, "-m", "pycoll", *words])
    assert job.status == 0, job.err
    return job


def results_of(folder, *options):
    pycoll("run", "-n", 3, *options, EVERY_CALL, folder / "results")
    return [pickle.loads((folder / f"results.{rank}").read_bytes()) for rank in range(3)]


@pytest.fixture(scope="module")
def mpi4pys(tmp_path_factory):
    return results_of(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    "timing", ["", f"ethernet-1g ranks-per-host:2 local-latency:1us {VIRTUAL}"]
)
def test_every_call_gives_what_mpi4py_gives(tmp_path, mpi4pys, timing):
    options = ("--accelerate", "--timing", timing, "--trace", tmp_path / "trace.json")
    ours = results_of(tmp_path, *options)
    for found, expected in zip(ours, mpi4pys, strict=True):
        for name in expected:
            assert found[name] == expected[name], name
    assert summary.load(tmp_path / "trace.json").traffic[0, 1] > 9 * 800_000


CHARGES = """
    import json
    from mpi4py import MPI
    from mpi4py.util import pkl5
    comm, x, y, long = MPI.COMM_WORLD, np.ones(2), np.ones(2), np.ones(124_998)
    ring, other, found = comm.Create_cart([2]), 1 - comm.rank, {}
    both = [comm.Recv_init(y, other), comm.Send_init(x, other)]
    def poll(test):
        while not test():
            pass
    def measure(name, action):
        comm.Barrier()
        began = MPI.Wtime()
        action()
        found[name] = comm.allreduce(MPI.Wtime(), MPI.MAX) - comm.allreduce(began, MPI.MAX)
    measure("send", lambda: comm.Recv(y) if comm.rank else comm.Send(x, 1))
    measure("long", lambda: comm.Recv(long) if comm.rank else comm.Send(long, 1))
    measure("objects", lambda: comm.sendrecv("word", other))
    measure("persistent", lambda: (MPI.Prequest.Startall(both), MPI.Request.Waitall(both)))
    measure("test", lambda: (comm.Isend(x, other).Wait(), poll(comm.Irecv(y).Test)))
    measure("iprobe", lambda: (comm.Send(x, other), poll(comm.Iprobe)))
    comm.Recv(y)
    measure("left to MPI", lambda: comm.Allreduce(x.view("i8"), y.view("i8"), MPI.LXOR))
    measure("neighbours", lambda: ring.Neighbor_allgather(x, np.ones(4)))
    def overlap():
        request = comm.Iallreduce(x, y)
        comm.sendrecv(0, other)
        request.Wait()
    measure("overlap", overlap)
    comm.Barrier_init().Free()
    window = MPI.Win.Allocate(8, comm=comm)
    assert isinstance(window, MPI.Win)
    window.Free()
    MPI.Win.Allocate(8, comm=comm).Free()
    if comm.rank == 0:
        say(json.dumps(found))
"""


def test_each_kind_of_call_is_charged_and_traced(tmp_path):
    timing, trace = f"latency:1s bandwidth:1MBps {VIRTUAL}", tmp_path / "t.json"
    options = ("--timing", timing, "--trace", trace, "--stats")
    job = pycoll("run", "-n", 2, *options, script(tmp_path, CHARGES))
    found = json.loads(job.out)
    assert len(found) == 9
    assert found == pytest.approx(dict.fromkeys(found, 1) | {"long": 2}, rel=1e-3)
    assert job.err.count("neither timed nor traced, but left to MPI: MPI.Win") == 1
    assert job.err.count("left to MPI: persistent collectives") == 1 and "pkl5" not in job.err
    assert ["Send", "pycoll", "4"] in [line.split()[:3] for line in job.err.splitlines()]
    check_arrows(json.loads(trace.read_text()))
    report = pycoll("report", trace, "--html").out
    assert "point to point" in report and "point to point" in (tmp_path / "t.html").read_text()


def test_a_timed_communicator_keeps_its_topology(tmp_path):
    text = """
        from mpi4py import MPI
        world, other = MPI.COMM_WORLD, 1 - MPI.COMM_WORLD.rank
        for plain in (
            world.Create_cart([2], [True]),
            world.Create_graph([1, 2], [1, 0]),
            world.Create_dist_graph_adjacent([other], [other]),
        ):
            timed = pycoll.accelerate(plain)
            copy, request = timed.Idup()
            request.Wait()
            for comm in (timed, timed.Dup(), copy):
                assert isinstance(comm, type(plain))
                assert comm.neighbor_allgather(world.rank) == [other] * plain.indegree
    """
    pycoll("run", "-n", 2, "--timing", f"latency:1us {VIRTUAL}", script(tmp_path, text))


@pytest.mark.parametrize("option", ["--trace", "--timing"])
def test_a_scalar_call_keeps_its_value_behind_open_collectives(tmp_path, option):
    text = """
        import time
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        for name, length in (("Iallgather", 1), ("Ialltoall", 2)):
            time.sleep(0.1 * world.rank)
            x, out = np.full(length, world.rank + 5.0), np.zeros(2)
            requests = [world.Ibarrier(), getattr(world, name)(x, out)]
            assert world.allreduce(1.5) == 3.0
            MPI.Request.Waitall(requests)
            assert out.tolist() == [5, 6]
    """
    value = tmp_path / "trace.json" if option == "--trace" else f"latency:1us {VIRTUAL}"
    pycoll("run", "-n", 2, "--accelerate", option, value, script(tmp_path, text))


def test_timing_alone_leaves_mpi4py_as_it_is_and_says_so(tmp_path):
    text = "from mpi4py import MPI; say(type(MPI.COMM_WORLD) is MPI.Intracomm)"
    job = pycoll("run", "-n", 2, "--timing", "latency:1s", script(tmp_path, text))
    assert job.out.split() == ["True", "True"]
    assert job.err.count("nothing was timed") == job.err.count("add --accelerate") == 1


def test_a_program_may_start_and_end_mpi_itself_and_is_told_what_bypasses_the_timing(tmp_path):
    text = """
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        from mpi4py.util import pkl5
        world = MPI.COMM_WORLD
        MPI.Init()
        say(world.sendrecv(world.rank, 1 - world.rank), round(MPI.Wtime(), 6))
        pkl5.Intracomm(world)
        from pycoll._util import warnings
        import time
        warnings.WARN_SECONDS = 0.2
        if world.rank:
            world.recv(source=0, tag=1)
            MPI.Comm.recv(world, source=0)
            world.ssend(0, 0, 3)
        else:
            MPI.Comm.send(world, 0, 1, 9)
            for call in (lambda: world.send(0, 1, 1), lambda: world.recv(source=1, tag=3)):
                time.sleep(0.8)
                call()
        MPI.Finalize()
    """
    options = ("--accelerate", "--timing", f"latency:1s {VIRTUAL}")
    job = pycoll("run", "-n", 2, *options, script(tmp_path, text))
    assert "from rank 0 with tag 9 was sent by plain MPI" in job.err
    assert "moves only while its receiver is in a timed call" in job.err
    assert sorted(job.out.splitlines()) == ["0 1.0", "1 1.0"]
    assert job.err.count("left to MPI: any calls through mpi4py.util.pkl5.Intracomm") == 1
