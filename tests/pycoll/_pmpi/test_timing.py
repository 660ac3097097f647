"""Timing and tracing the calls that MPI runs. Plain mpi4py and closed forms are the oracles."""

import json
import pickle
from pathlib import Path

import pytest

from pycoll._trace import reading
from tests.pycoll._pmpi.running import VIRTUAL, program, pycoll
from tests.pycoll._trace.test_profiling import check_arrows
from tests.support import script


def results_of(folder, *options):
    pycoll("run", "-n", 3, *options, Path(__file__).with_name("every_call.py"), folder / "results")
    return [pickle.loads((folder / f"results.{rank}").read_bytes()) for rank in range(3)]


@pytest.fixture(scope="module")
def mpi4pys(tmp_path_factory):
    return results_of(tmp_path_factory.mktemp("plain"))


HOSTS = f"ethernet-1g ranks-per-host:2 local-latency:1us {VIRTUAL}"


@pytest.mark.parametrize(
    "options",
    [
        ("--check", "--stats"),
        ("--accelerate",),
        ("--accelerate", "--timing", HOSTS),
        ("--timing", "latency:20us"),
    ],
    ids=" ".join,
)
def test_every_call_gives_what_mpi4py_gives(tmp_path, mpi4pys, options):
    ours = results_of(tmp_path, *options, "--trace", tmp_path / "trace.json")
    for found, expected in zip(ours, mpi4pys, strict=True):
        for name in expected:
            assert found[name] == expected[name], name
    assert reading.load(tmp_path / "trace.json").traffic[0, 1] > 9 * 800_000


CHARGES = """
    import json
    from mpi4py.util import pkl5
    x, y, long, other, found = np.ones(2), np.ones(2), np.ones(124_998), 1 - rank, {}
    ring, window = world.Create_cart([2]), MPI.Win.Allocate(1 << 20, comm=world)
    inter, peer = MPI.COMM_SELF.Create_intercomm(0, world, other), world.group.Incl([other])
    both, standing = [world.Recv_init(y, other), world.Send_init(x, other)], world.Barrier_init()
    def poll(test):
        while not test():
            pass
    def measure(name, action):
        world.Barrier()
        began = MPI.Wtime()
        action()
        found[name] = world.allreduce(MPI.Wtime(), MPI.MAX) - world.allreduce(began, MPI.MAX)
    measure("send", lambda: world.Recv(y) if rank else world.Send(x, 1))
    measure("long", lambda: world.Recv(long) if rank else world.Send(long, 1))
    measure("objects", lambda: world.sendrecv("word", other))
    subclass, joined = pkl5.Intracomm(world), [long.copy(), [0, len(long)]]
    measure("a subclass", lambda: subclass.recv() if rank else subclass.send(0, 1))
    measure("a copy", lambda: MPI.Intracomm(world).Sendrecv_replace(x, other))
    measure("persistent", lambda: (MPI.Prequest.Startall(both), MPI.Request.Waitall(both)))
    measure("persistent collective", lambda: (standing.Start(), standing.Wait()))
    measure("test", lambda: (world.Isend(x, other).Wait(), poll(world.Irecv(y).Test)))
    measure("iprobe", lambda: (world.Send(x, other), poll(world.Iprobe)))
    world.Recv(y)
    measure("left to MPI", lambda: world.Allreduce(x, y, MPI.Op.Create(lambda *_: None, True)))
    measure("neighbours", lambda: ring.Neighbor_allgather(x, np.ones(4)))
    measure("ragged", lambda: world.Igatherv(long[: rank * len(long)], joined).Wait())
    measure("intercommunicator", lambda: inter.Bcast(x, 0 if rank else MPI.ROOT))
    measure("a child", lambda: world.Split().Free())
    measure("get", lambda: (window.Lock_all(), window.Get(y, other), window.Unlock_all()))
    def epoch():
        window.Post(peer), window.Start(peer), window.Put(x, other)
        window.Complete(), window.Wait()
    measure("epoch", epoch)
    def overlap():
        request = world.Iallreduce(x, y)
        world.sendrecv(0, other)
        request.Wait()
    measure("overlap", overlap)
    def late_receive():
        if rank:
            request = world.Irecv(long)
            world.Barrier(), request.Wait()
        else:
            world.Send(long, 1), world.Barrier()
    measure("a receive that is open in a barrier", late_receive)
    for handle in (*both, standing, window):
        handle.Free()
    if rank == 0:
        say(json.dumps(found))
"""
DEARER = {"long": 2, "ragged": 2, "get": 2, "epoch": 2, "a receive that is open in a barrier": 3}
DEARER["a subclass"] = 3  # pkl5 probes, and then receives a header and the pickle


@pytest.mark.parametrize("option", ["--check", "--accelerate"])
def test_each_kind_of_call_is_charged_and_traced(tmp_path, option):
    timing, trace = f"latency:1s bandwidth:1MBps {VIRTUAL}", tmp_path / "t.json"
    options = (option, "--timing", timing, "--trace", trace)
    job = pycoll("run", "-n", 2, *options, program(tmp_path, CHARGES))
    found = json.loads(job.out)
    assert len(found) == 18 and "pycoll" not in job.err
    assert found == pytest.approx(dict.fromkeys(found, 1) | DEARER, rel=1e-3)
    check_arrows(json.loads(trace.read_text()))
    report = pycoll("report", trace, "--html").out
    assert "point to point" in report and "point to point" in (tmp_path / "t.html").read_text()


def rehearsal(path, ranks, timing, *arguments, options=()):
    result = path.with_suffix(".json")
    options = "-n", ranks, "--timing", timing, "--json", result, *options
    job = pycoll("rehearse", *options, path, *arguments)
    return json.loads(result.read_text())["runs"], job.out


def test_a_library_is_rehearsed_by_its_closed_form(tmp_path, solver):
    text = f"""
        {solver}
        seconds, solver.solve.restype = ctypes.c_double(), ctypes.c_double
        say(solver.solve(50, ctypes.byref(seconds)), round(seconds.value, 3))
        solver.finish()
    """
    (run,), out = rehearsal(script(tmp_path, text), 4, "latency:10ms cpu-factor:0")
    assert out.startswith("300.0 1.5\n" * 4) and run["seconds"] == pytest.approx(1.52, rel=1e-3)


@pytest.mark.parametrize(
    "receive",
    [
        "world.recv(status=status)",
        "world.irecv().wait(status)",
        "world.Sendrecv(b'', MPI.PROC_NULL, recvbuf=bytearray(99), status=status)",
        "world.irecv(tag=7), world.irecv(tag=0).wait(status)",
    ],
)
def test_a_slow_worker_gets_few_of_a_farms_tasks(tmp_path, receive):
    text = f"""
        status, tasks = MPI.Status(), [0] * size
        if rank == 0:
            for number in range(120 + size - 1):
                number == size - 1 and sum(range(10**7))  # the slow worker's message is sent by now
                worker = number + 1 if number < size - 1 else ({receive}, status.source)[-1]
                tasks[worker] += (is_more := sum(tasks) < 120)
                world.send(is_more, worker)
            say(*tasks)
        else:
            while world.recv(source=0):
                for _ in range(100 if rank == 1 else 1):
                    MPI.Wtime()
                world.send(0, 0)
    """
    _, out = rehearsal(program(tmp_path, text), 4, "latency:1us smpi/wtime:1ms cpu-factor:0")
    _, slow, *others = map(int, out.split("\n")[0].split())
    assert slow == 1 and sorted(others) == [59, 60]


def test_packing_a_derived_datatype_is_charged_at_each_use(tmp_path):
    text = """
        x, whole = np.zeros(1 << 18), MPI.DOUBLE.Create_contiguous(1 << 17).Commit()
        gaps = MPI.DOUBLE.Create_vector(1 << 17, 1, 2).Commit()
        standing = world.Send_init([x, 1, gaps], 1) if rank == 0 else world.Recv_init([x, 1, gaps])
        ways = {
            "gaps": lambda: world.Bcast([x, 1, gaps]),
            "persistent": lambda: (standing.Start(), standing.Wait()),
            "whole": lambda: world.Bcast([x, 1, whole]),
        }
        MPI.Pcontrol(1)
        for _ in range(3):
            ways[sys.argv[1]]()
        MPI.Pcontrol(0)
    """
    path = program(tmp_path, text)
    for way in ("gaps", "persistent", "whole"):
        # The link is free, so only packing communicates.
        (run,), _ = rehearsal(path, 2, "cpu-factor:1", way, options=["--check"])
        assert (run["communicating"] > 0) == (way != "whole"), way


def test_sleeps_count_and_tasks_of_futures_follow_one_another(tmp_path):
    text = """
        from mpi4py.futures import MPICommExecutor
        with MPICommExecutor() as executor:
            for _ in range(8 if executor else 0):
                executor.submit(time.sleep, 0.1).result()
    """
    (run,), _ = rehearsal(program(tmp_path, text), 3, "ethernet-10g")
    assert run["seconds"] >= 0.8


def test_time_counts_from_the_first_line_or_within_pcontrol(tmp_path):
    text = """
        time.sleep(0.6)
        comm = pycoll.world()
        from mpi4py import MPI
        if sys.argv[1] == "marked":
            time.sleep(0.1 * comm.rank)
            MPI.Pcontrol(1)
        time.sleep(0.2 / int(sys.argv[2]))
        comm.barrier()
    """
    path, timing = script(tmp_path, text), "latency:1us cpu-factor:1e-9"
    for way, seconds in {"whole": [0.8, 0.65], "marked": [0.2, 0.05]}.items():
        runs, _ = rehearsal(path, "1,4", timing, way, "{ranks}")
        assert [run["seconds"] for run in runs] == pytest.approx(seconds, rel=1e-3)


def test_unmarked_work_between_stretches_is_left_out(tmp_path):
    text = """
        file = MPI.File.Open(world, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_WRONLY)
        key = MPI.Comm.Create_keyval(lambda *_: MPI.COMM_SELF.Dup())
        world.Set_attr(key, None)
        for _ in range(3):
            time.sleep(0.1 * (rank == 0))
            MPI.Pcontrol(1)
            file.Set_info(MPI.Info.Create()), world.Dup().Get_attr(key).Barrier()
            time.sleep(0.01)
            MPI.Pcontrol(0)
        file.Close()
    """
    (run,), _ = rehearsal(program(tmp_path, text), 2, "cpu-factor:1e-9", tmp_path / "file")
    assert run["seconds"] == pytest.approx(0.03, rel=1e-3)


def test_loops_that_sleep_or_watch_the_clock_end(tmp_path):
    text = """
        import threading
        for pause in (time.sleep, threading.Event().wait):
            request = world.Ibarrier()
            while not request.Test():
                pause(0.05)
        began = MPI.Wtime()
        while MPI.Wtime() < began + 0.01:
            pass
    """
    (run,), _ = rehearsal(program(tmp_path, text), 2, "latency:0.5s cpu-factor:0")
    assert run["seconds"] >= 1.01


def test_a_program_that_relies_on_buffering_ends(tmp_path):
    text = "world.Send(x, right); world.Recv(x, left); world.Barrier()"
    for clock in ("real", "virtual"):
        timing = f"latency:1ms smpi/send-is-detached-thresh:0 clock:{clock}"
        pycoll("run", "-n", 2, "--check", "--timing", timing, program(tmp_path, text))


def test_a_prediction_that_would_leave_out_communication_is_refused(tmp_path):
    text = """
        part = world.Precv_init(x, 2, 0, 0) if rank else world.Psend_init(x, 2, 1, 0)
        part.Start(), rank or part.Pready_range(0, 1), part.Wait(), part.Free()
    """
    job = pycoll("rehearse", "-n", 2, "--timing", "ethernet-1g", program(tmp_path, text), status=2)
    assert "would leave out partitioned messages" in job.err and "predicted" not in job.out


AS_PLAIN = """
    for name, length in (("Iallgather", 1), ("Ialltoall", 2)):
        time.sleep(0.1 * rank)
        x, out = np.full(length, rank + 5.0), np.zeros(2)
        requests = [world.Ibarrier(), getattr(world, name)(x, out)]
        assert world.allreduce(1.5) == 3.0
        MPI.Request.Waitall(requests)
        assert out.tolist() == [5, 6]
    world.Create_cart([2], [True]).Neighbor_alltoall(np.arange(2.0) + 2 * rank, out)
    say(rank, *out)
    inter = MPI.COMM_SELF.Create_intercomm(0, world, right)
    request = world.Irecv(long := np.zeros(200_000), left)
    inter.recv() if rank else (world.Send(long.copy(), right), inter.send(0, 0))
    rank and world.Send(long.copy(), right)
    request.Wait()
    MPI.Win.Allocate(8, comm=inter.Merge()).Free()
    children = [MPI.Intracomm(world).Dup() for _ in range(1100)]
    assert children[-1].sendrecv(rank, right) == left
"""


def test_what_a_rebuilt_point_to_point_would_change_stays_as_it_is(tmp_path):
    path = program(tmp_path, AS_PLAIN)
    expected = sorted(pycoll("run", "-n", 2, path).out.splitlines())
    for option in (("--trace", tmp_path / "t.json"), ("--timing", f"latency:1us {VIRTUAL}")):
        assert (
            sorted(pycoll("run", "-n", 2, "--accelerate", *option, path).out.splitlines())
            == expected
        )


def test_a_handlers_exception_reaches_the_program_after_its_call(tmp_path):
    text = """
        def ring(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, ring)
        try:
            rank or signal.setitimer(signal.ITIMER_REAL, 0.1)
            time.sleep(0.5 * rank)
            world.Sendrecv_replace(x, right)
            time.sleep(0.1)
        except TimeoutError:
            say("rung", rank)
        began = MPI.Wtime()
        world.Barrier()
        assert MPI.Wtime() >= began + 1
    """
    job = pycoll("run", "-n", 2, "--timing", f"latency:1s {VIRTUAL}", program(tmp_path, text))
    assert job.out == "rung 0\n"


def test_a_program_may_start_and_end_mpi_itself(tmp_path):
    text = """
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        MPI.Init()
        say(world.sendrecv(world.rank, 1 - world.rank), round(MPI.Wtime(), 6))
        MPI.Pcontrol(1), world.Barrier(), MPI.Pcontrol(0), world.Bcast(np.ones(1))
        MPI.Finalize()
    """
    options = ("--accelerate", "--timing", f"latency:1s {VIRTUAL}", "--trace", tmp_path / "t.json")
    job = pycoll("run", "-n", 2, *options, script(tmp_path, text))
    assert sorted(job.out.splitlines()) == ["0 1.0", "1 1.0"]
    found = reading.load(tmp_path / "t.json")
    assert [name for name, _ in found.shares] == ["barrier"]
