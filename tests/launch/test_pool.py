"""What a pool's runs do. Most of these tests share one pool."""

import atexit
import ctypes
import dataclasses
import enum
import functools
import gc
import importlib.util
import io
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import pycoll
from pycoll.launch import echo, launcher, pool_job
from tests.support import laid_out, same, values

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(scope="module")
def pool():
    with pycoll.Pool(3) as made:
        yield made


def pids_of(pool):
    """It also shows that the ranks can still communicate."""
    found = pool.run(lambda comm: comm.allgather_object(os.getpid()))
    assert found == [found[0]] * pool.size and len(set(found[0])) == pool.size
    return found[0]


@pytest.fixture
def lasting(pool):
    """The pool, for a test that must leave it with the same ranks."""
    before = pids_of(pool)
    yield pool
    assert pids_of(pool) == before


def failure(pool, function, *arguments):
    with pytest.raises(pycoll.PeerError) as caught:
        pool.run(function, *arguments)
    return caught.value


def are_gone(pids):
    return not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def scaled_scan(comm, n, function=1):
    return comm.scan(values(comm.rank, n) * function)


def test_functions_arguments_and_results(lasting):
    expected = np.cumsum([values(rank, 5) * 3 for rank in range(3)], axis=0)
    same(np.array(lasting.run(scaled_scan, 5, function=3)), expected)
    offset = 10
    assert lasting.run(lambda comm: lambda: offset + 1)[2]() == 11
    assert lasting.run(lambda comm: (comm.rank + offset, comm is pycoll.world())) == [
        (10, True),
        (11, True),
        (12, True),
    ]


def test_what_one_run_leaves_is_there_for_the_next(lasting):
    def begin(comm):
        comm.sent = comm.isend(values(comm.rank, 4), (comm.rank + 1) % 3)
        comm.total = comm.iallreduce(comm.rank + 1)

    def end(comm):
        received = comm.recv(source=(comm.rank - 1) % 3)
        comm.sent.wait()
        return received, comm.total.wait()

    lasting.run(begin)
    for rank, (received, total) in enumerate(lasting.run(end)):
        same(received, values((rank - 1) % 3, 4))
        assert total == 6


@pytest.mark.parametrize("rows", [0, 3, 70_000])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed", "unaligned"])
def test_arrays_arrive_writable(pool, rows, layout):
    def add_rank(comm, x):
        x += comm.rank
        x.flags.writeable = False
        return x

    x = laid_out(values(0, (rows, 3)), layout)
    x.flags.writeable = False
    for rank, result in enumerate(pool.run(add_rank, x)):
        same(result, x + rank)
        assert result.flags.writeable and result.flags.aligned


def test_arrays_of_any_dtype(pool):
    dtypes = ["M8[s]", ">i2", "U3", "O", "?", [("a", "u1"), ("b", "f8")]]
    arrays = [np.arange(6).astype(dtype) for dtype in dtypes] + [np.array(2.5)]
    for sent, back in zip(arrays, pool.run(lambda comm: arrays)[1], strict=True):
        np.testing.assert_array_equal(back, sent, strict=True)


def test_a_long_array_is_held_once_and_let_go(pool):
    def peak(comm, x=None):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

    before, x = pool.run(peak), np.ones(96 << 20, np.uint8)
    assert pool.run(lambda comm, x: x if comm.rank == 1 else None, x)[1].all()
    for old, new in zip(before, pool.run(peak, x), strict=True):
        assert 0.5 * x.nbytes < new - old < 1.5 * x.nbytes


def test_a_callers_class_comes_back_as_it_was(pool):
    class Point:
        def __init__(self, x):
            self.x = x

    method = Point.__init__
    points = pool.run(lambda comm, first: Point(first.x + comm.rank), Point(5))
    assert [(type(point), point.x) for point in points] == [(Point, x) for x in (5, 6, 7)]
    assert Point.__init__ is method


def test_a_class_that_ranks_made_goes_back_to_all(pool):
    def make(comm):
        return type("Made", (), {"rank": comm.rank})()

    made = pool.run(make)
    assert pool.run(lambda comm: [each.rank for each in made]) == [[0, 1, 2]] * 3


def test_an_instance_from_an_earlier_run_has_its_own_class(pool):
    kind = type("Kept", (), {"age": lambda self: "old"})
    method = kind.age
    pool.run(lambda comm, kind: setattr(comm, "kept", kind()), kind)
    assert type(pool.run(lambda comm: comm.kept)[1]) is kind and kind.age is method
    del kind
    gc.collect()
    assert pool.run(lambda comm: comm.kept)[1].age() == "old"


def test_what_cloudpickle_alone_would_lose(pool):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        x: int

    class Pair(NamedTuple):
        x: int

    class Planet(enum.Enum):
        EARTH = HOME = (6, 1)

        def __init__(self, mass, moons):
            self.moons = moons

    class Access(enum.Flag):
        NONE, READ, WRITE, BOTH = range(4)

    class Lazy:
        @functools.cached_property
        def value(self):
            return 7

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def use(comm=None):
        enums = Planet["HOME"], Planet.EARTH.moons, Access["BOTH"], list(Access)
        return Slotted(1), Pair(2), enums, Lazy().value, fibonacci(80)

    assert pool.run(use) == pool.run(use) == [use()] * 3


def test_ranks_follow_the_callers_folder_and_imports(pool, tmp_path, monkeypatch):
    (tmp_path / "on_path.py").write_text("NUMBER = 7")
    (tmp_path / "elsewhere.py").write_text("def double(comm): return 2 * comm.rank")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    found = pool.run(lambda comm: (importlib.import_module("on_path").NUMBER, os.getcwd()))
    assert found == [(7, str(tmp_path))] * 3
    spec = importlib.util.spec_from_file_location("off_path", tmp_path / "elsewhere.py")
    monkeypatch.setitem(sys.modules, "off_path", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert pool.run(module.double) == [0, 2, 4]


def test_all_output_has_come_when_run_returns(pool, capsys):
    def talk(comm):
        for index in range(3000):
            print("line", comm.rank, index, "é")
        ctypes.PyDLL(None).printf(b"%s\n", b"C" * 300_000)  # with the GIL, and past a pipe's size
        subprocess.run(f"echo child {comm.rank} > /dev/stderr", shell=True, check=True)

    pool.run(talk)
    out, err = capsys.readouterr()
    lines = out.splitlines()
    for rank in range(3):
        own = [line for line in lines if line.startswith(f"line {rank} ")]
        assert own == [f"line {rank} {index} é" for index in range(3000)]
    assert lines.count("C" * 300_000) == 3
    assert sorted(err.splitlines()) == ["child 0", "child 1", "child 2"]
    pool.run(lambda comm: print("no end", end="") if comm.rank == 2 else None)
    assert capsys.readouterr().out == "no end"


def test_a_line_with_no_end_shows_while_the_run_goes_on(pool, tmp_path, monkeypatch):
    seen = tmp_path / "seen"

    def prompt(comm):
        print("working" * (comm.rank == 1), end="")
        while not seen.exists():
            time.sleep(0.01)

    monkeypatch.setattr(echo, "_HOLD_SECONDS", 0.05)
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=seen.write_text, flush=lambda: None))
    pool.run(prompt)
    assert seen.read_text() == "working"


def test_output_that_the_callers_stream_cannot_encode(lasting, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    lasting.run(lambda comm: comm.rank or os.write(1, "é".encode() + b"\xff\n"))
    assert stream.buffer.getvalue() == b"\\xe9\\ufffd\n"


class Unloadable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    "make", [KeyError, SystemExit, KeyboardInterrupt, lambda text: Unloadable(text, 2)]
)
def test_an_exception_has_its_ranks_traceback(lasting, make):
    def fail(comm):
        if comm.rank == 2:
            raise make("the cause")
        comm.barrier()

    error, kind = failure(lasting, fail), type(make(""))
    assert error.rank == 2 and str(error).startswith("rank 2 failed:\nTraceback")
    assert 'raise make("the cause")' in str(error) and "pool_rank" not in str(error)
    assert error.__cause__ is None if kind is Unloadable else type(error.__cause__) is kind


def test_mismatches_and_deadlocks_have_their_usual_messages(lasting):
    error = failure(lasting, lambda comm: comm.allreduce(np.ones(2 + comm.rank // 2)))
    assert "rank 2:    allreduce(float64[3], op=sum) at test_pool.py:" in str(error)
    assert isinstance(error.__cause__, pycoll.MismatchError)
    error = failure(lasting, lambda comm: comm.rank == 1 and comm.recv(source=0))
    assert error.rank == 1 and isinstance(error.__cause__, pycoll.DeadlockError)


def test_a_function_may_catch_its_communicators_failure(lasting):
    def catch(comm):
        try:
            comm.allreduce(np.ones(1 + comm.rank))
        except pycoll.MismatchError:
            return comm.rank

    assert lasting.run(catch) == [0, 1, 2]


def test_a_function_may_close_its_communicator(lasting):
    def fail_inside(comm):
        with comm:
            comm.allreduce(1 / comm.rank)

    assert lasting.run(lambda comm: comm.close() or comm.rank) == [0, 1, 2]
    assert isinstance(failure(lasting, fail_inside).__cause__, ZeroDivisionError)
    assert "close()" in str(failure(lasting, lambda comm: comm.rank == 1 and comm.close()))


def test_ranks_that_miss_a_failure_are_interrupted(lasting, monkeypatch):
    monkeypatch.setattr(pool_job, "_INTERRUPT_SECONDS", 0.1)
    error = failure(lasting, lambda comm: time.sleep(600 / abs(comm.rank - 1)))
    assert error.rank == 1 and isinstance(error.__cause__, ZeroDivisionError)


def test_what_cannot_be_pickled(lasting):
    with pytest.raises(TypeError, match=r"argument cannot be pickled.*lock"):
        lasting.run(lambda comm, lock: None, threading.Lock())
    with pytest.raises(TypeError, match="Pool belongs to its process"):
        lasting.run(lambda comm: lasting.size)
    with pytest.raises(TypeError, match="takes a function, not int"):
        lasting.run(3)
    error = failure(lasting, lambda comm: comm if comm.rank == 1 else None)
    assert error.rank == 1 and "result cannot be pickled" in str(error)
    assert "second" in str(failure(lasting, lambda comm, x: None, Unloadable(1, 2)))
    with pytest.raises(TypeError, match="result of rank 0"):
        lasting.run(lambda comm: Unloadable(1, 2))


def test_threads_take_turns(lasting):
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda n: lasting.run(lambda comm: comm.allreduce(n)), range(40))
        assert list(found) == [[3 * n] * 3 for n in range(40)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_neither_use_nor_close_it(lasting):
    if not (child := os.fork()):
        status = 1
        try:
            lasting.close()
            lasting.run(print)
        except pycoll.Error as error:
            status = "forked" not in str(error)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_trace(pool, tmp_path):
    def traced(comm):
        with comm.trace(tmp_path / "trace.json"):
            comm.allreduce(np.ones(10))

    pool.run(traced)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] == "allreduce"}) == 3


def test_idle_ranks_sleep(pool):
    def ticks():
        stats = (Path(f"/proc/{pid}/stat").read_text() for pid in launcher.descendants(supervisor))
        return sum(int(n) for text in stats for n in text.rpartition(")")[2].split()[11:13])

    rank = pids_of(pool)[0]
    ours = launcher.descendants(os.getpid())
    supervisor = next(pid for pid in ours if rank in launcher.descendants(pid))
    before = ticks()
    time.sleep(0.5)
    assert ticks() - before < 0.1 * os.sysconf("SC_CLK_TCK")


def crash(comm):
    if comm.rank == 1:
        print("last words", end="")
        ctypes.string_at(0)
    comm.barrier()


def test_a_crash_gives_fresh_ranks_and_leaves_no_file(pool, capsys):
    def files(comm):
        paths = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
        return [path for path in paths if path.startswith("/dev/shm/") or "/ompi." in path]

    before, mapped = pids_of(pool), pool.run(files)[0]
    error = failure(pool, crash)
    assert error.rank == 1 and "Segmentation fault" in str(error) and "in crash" in str(error)
    assert capsys.readouterr().out == "last words"
    assert are_gone(before) and not any(map(os.path.exists, mapped))
    os.kill(victim := pids_of(pool)[2], signal.SIGKILL)
    while not are_gone([victim]):
        time.sleep(0.01)
    assert victim not in pids_of(pool)
    assert "between runs rank 2 crashed" in capsys.readouterr().err


def test_ctrl_c_gives_fresh_ranks(pool):
    before, caller = pids_of(pool), os.getpid()

    def interrupt(comm):
        if comm.rank == 0:
            os.kill(caller, signal.SIGINT)
        ctypes.PyDLL(None).sleep(600)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pool.run(interrupt)
    signal.signal(signal.SIGINT, previous)
    assert are_gone(before) and pids_of(pool)


def test_ranks_that_wait_in_mpi_for_a_failed_one_are_replaced(pool, monkeypatch):
    def wait_in_mpi(comm):
        comm.mpi.allreduce(1 / comm.rank)

    before = pids_of(pool)
    monkeypatch.setattr(pool_job, "_KILL_SECONDS", 0.3)
    error = failure(pool, wait_in_mpi)
    assert error.rank == 0 and "ranks 1-2 did not stop" in str(error)
    assert "in wait_in_mpi" in str(error).partition("rank 2:")[2] and are_gone(before)


def test_settings_reach_a_second_pool_which_outlives_its_thread(pool, monkeypatch):
    def latency(comm):
        began = comm.wtime()
        comm.allreduce(1)
        return comm.wtime() - began

    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(pycoll.Pool, 2, timing="latency:20ms", timeout=1).result()
    with other:
        before = pids_of(other)
        assert not set(before) & set(pids_of(pool)) and max(other.run(latency)) >= 0.02
        monkeypatch.setattr(pool_job, "_INTERRUPT_SECONDS", 0.1)
        error = failure(other, lambda comm: time.sleep(600 * comm.rank) or comm.barrier())
        assert "rank 1 never arrived" in str(error) and error.__cause__.missing == [1]
        assert pids_of(other) == before
    other.close()
    with pytest.raises(pycoll.Error, match="pool is closed"):
        other.run(print)
    assert are_gone(before)


def test_a_function_that_finalizes_mpi_costs_only_its_ranks(pool):
    before = pool.run(lambda comm: sys.modules["mpi4py.MPI"].Finalize() or os.getpid())
    assert not set(before) & set(pids_of(pool))


def test_closing_ends_another_threads_run(tmp_path):
    began = tmp_path / "began"
    with ThreadPoolExecutor(1) as thread:
        with pycoll.Pool(1) as pool:
            ranks = pids_of(pool)
            running = thread.submit(pool.run, lambda comm: began.touch() or time.sleep(600))
            while not began.exists():
                time.sleep(0.01)
        assert are_gone(ranks) and str(running.exception()) == "this pool is closed"


def test_a_pool_that_is_dropped_ends_as_a_program_does(tmp_path, monkeypatch):
    monkeypatch.setenv("PYCOLL_TRACE", str(tmp_path / "trace.json"))
    ranks = pids_of(pycoll.Pool(1))
    gc.collect()
    assert are_gone(ranks) and "allgather" in (tmp_path / "trace.json").read_text()


@pytest.mark.parametrize(
    ("handler", "seconds", "words"),
    [
        (lambda: os._exit(3), 20, ["did not end well", "status 3"]),
        (lambda: ctypes.string_at(0), 20, ["rank 0 crashed", "in string_at"]),
        (lambda: time.sleep(600), 1, ["did not end within 1 s", "rank 0: "]),
    ],
)
def test_a_bad_end_is_told(handler, seconds, words, monkeypatch, capsys):
    monkeypatch.setattr(pool_job, "_LEAVE_SECONDS", seconds)
    with pycoll.Pool(1) as pool:
        pool.run(lambda comm: atexit.register(handler) and None)
    said = capsys.readouterr().err
    assert all(each in said for each in words), said


@pytest.mark.parametrize(
    ("size", "keywords", "kind", "words"),
    [
        (0, {}, ValueError, "positive number"),
        (2.0, {}, TypeError, "whole number"),
        (True, {}, TypeError, "whole number"),
        (2, {"hosts": ["a"]}, TypeError, "hosts must be"),
        (2, {"hosts": ""}, ValueError, "hosts is empty"),
        (2, {"hosts": Path("missing")}, pycoll.ConfigError, "no such file"),
        (2, {"timout": 1}, TypeError, "did you mean 'timeout'"),
        (2, {"timeout": -1}, pycoll.ConfigError, "timeout: -1 is not"),
        (1, {"tuning": "missing.json"}, pycoll.ConfigError, "missing.json"),
    ],
)
def test_bad_arguments(size, keywords, kind, words):
    with pytest.raises(kind, match=words):
        pycoll.Pool(size, **keywords)


def test_a_launcher_that_fails(tmp_path, monkeypatch):
    (path := tmp_path / "mpiexec").write_text("#!/bin/sh\necho no slots >&2; exit 7")
    path.chmod(0o700)
    monkeypatch.setattr(launcher, "find", lambda: launcher.Launcher(str(path), launcher.MPICH))
    with pytest.raises(pycoll.Error, match=r"2 ranks did not start: .* status 7\nno slots"):
        pycoll.Pool(2)
