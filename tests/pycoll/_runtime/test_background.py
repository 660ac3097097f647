"""The progress thread."""

import functools
import queue
import random
import signal
import sys
import textwrap
import threading
import time

import numpy as np
import pytest

import pycoll
from pycoll.collectives.registry import COLLECTIVES
from pycoll.transport.mpi.library import MPI
from tests.differential import I_FORMS, Drawing
from tests.support import (
    DENY,
    NO_SINGLE_COPY,
    call,
    everyone,
    halo_case,
    launch,
    oracle,
    same,
    script,
    values,
)

LONG = 600_000


def unaided(*requests):
    """Their results, once they have completed with no call of pycoll's."""
    deadline = time.monotonic() + 30
    while not all(request.done for request in requests):
        assert time.monotonic() < deadline, requests
        time.sleep(0.001)
    return pycoll.waitall(requests)


def outcome_of(request):
    heard = queue.SimpleQueue()
    request.inner().add_hook(lambda *outcome: heard.put(outcome))
    return heard


def progress_threads():
    return [thread for thread in threading.enumerate() if thread.name == "pycoll progress"]


@pytest.fixture
def threaded(anyway):
    return lambda **settings: anyway(progress="thread", **settings)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("check", ["fast", "strict"])
def test_every_i_form_completes_unaided(threaded, check):
    comm = threaded(check=check)
    rank, size, cases = comm.rank, comm.size, []
    for length in (5, LONG, LONG):  # the third is a repeat
        for seed, collective in enumerate(COLLECTIVES):
            xs = everyone(comm, length, seed=seed)
            cases.append(
                (call(comm, collective, xs[rank], 1, "i"), oracle(collective, xs, rank, 1))
            )
        parts = [values(peer, length * peer) for peer in range(size)]
        cases.append((comm.iallgather(parts[rank]), np.concatenate(parts)))
        cases.append((comm.irecv((rank - 1) % size), values((rank - 1) % size, length)))
        cases.append((comm.isend(values(rank, length), (rank + 1) % size), None))
    before, after = halo_case(np.random.default_rng(0), rank, (size,), (2,), (True,), (40_000,))
    cases.append((comm.ihalo(before, width=2, periodic=True), after))
    cases.append((comm.iallgather(rank), np.arange(size)))
    cases.append((comm.iallreduce(np.int8(rank + 1), lambda a, b: a * b), np.int8(6)))
    for found, (_, expected) in zip(unaided(*(case[0] for case in cases)), cases, strict=True):
        same(found, expected)


@pytest.mark.ranks(3)
def test_calls_take_turns_with_the_thread(threaded):
    """Each rank waits, tests, sleeps and computes at its own moments."""
    comms, alike = [threaded(), threaded()], random.Random(0)
    rank, size = comms[0].rank, comms[0].size
    own, started, interval = random.Random(rank), [], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for seed in range(250):
            comm, kind = alike.choice(comms), alike.choice([*I_FORMS, *["ring"] * 3])
            if kind == "ring":
                xs = everyone(comm, alike.choice([3, 3, 5000, 90_000]), seed=seed)
                sent = comm.isend(xs[rank], (rank + 1) % size, seed)
                coming = comm.irecv((rank - 1) % size, seed)
                started.append((sent, functools.partial(same, expected=None)))
                started.append((coming, functools.partial(same, expected=xs[rank - 1])))
            else:
                getattr(
                    Drawing(comm, False, seed, started if own.random() < 0.75 else None), kind
                )()
            if started and own.random() < 0.5:
                request = own.choice(started)[0]
                own.choice([request.wait, request.test, lambda: time.sleep(0.0003), comm.iprobe])()
    finally:
        sys.setswitchinterval(interval)
    for request, verify in started:
        verify(request.wait())


@pytest.mark.ranks(2)
def test_a_long_call_needs_no_gil_once_it_has_begun():
    with pycoll.Communicator(transport="shm", progress="thread", timeout=30) as comm:
        x, out = np.ones(4_000_000), np.zeros(4_000_000)
        interval, seen = sys.getswitchinterval(), memoryview(out)
        comm.barrier()
        sys.setswitchinterval(60)  # so the thread gets the GIL only when this one lets go of it
        try:
            request = comm.iallreduce(x, out=out)
            assert not any(seen[::1000])
            # If a peer is away for long, the thread does come back for the GIL.
            for naps in range(1, 100):  # noqa: B007
                time.sleep(0.002)
                end = time.monotonic() + 0.3
                while not all(seen[::1000]) and time.monotonic() < end:
                    pass
                if all(seen[::1000]):
                    break
            assert not request.done or naps > 1
            assert all(seen[::1000])
        finally:
            sys.setswitchinterval(interval)
        same(request.wait(), 2 * x)


@pytest.mark.ranks(3)
def test_one_thread_serves_children_and_ends_with_the_last(monkeypatch):
    monkeypatch.setenv("PYCOLL_PROGRESS", "thread" if MPI.COMM_WORLD.rank else "calls")
    with pycoll.Communicator(timeout=30) as comm, comm.dup() as child:
        threads = progress_threads()
        assert len(threads) == bool(comm.rank)
        request = child.iallreduce(np.ones(LONG))
        same(unaided(request)[0] if comm.rank else request.wait(), np.full(LONG, 3.0))
        left_open = comm.irecv(tag=5)
    with pytest.raises(pycoll.Error, match="was closed during recv"):
        left_open.wait()
    for thread in threads:
        thread.join(30)
    assert not progress_threads()


@pytest.mark.ranks(3)
def test_an_op_that_raises_in_the_thread_fails_its_request(make):
    comm = make(progress="thread")

    def op(left, right):
        raise KeyError(threading.current_thread().name)

    def fail():
        with comm.guard():
            if comm.rank:
                time.sleep(0.1)
            unaided(comm.ireduce(np.ones(3), op)) if comm.rank == 0 else comm.reduce(np.ones(3), op)

    with pytest.raises((KeyError, pycoll.PeerError)) as caught:
        fail()
    assert "KeyError" in repr(caught.value)
    same(unaided(comm.iallreduce(np.ones(LONG)))[0], np.full(LONG, 3.0))


@pytest.mark.ranks(3)
def test_a_mismatch_is_raised_by_the_wait(threaded):
    comm = threaded()
    request = comm.iallreduce(np.ones(LONG + (comm.rank == 2)))
    time.sleep(0.05)
    with pytest.raises(pycoll.MismatchError, match=rf"rank 2: +allreduce\(float64\[{LONG + 1}\]"):
        request.wait()


@pytest.mark.ranks(2)
def test_a_wait_elsewhere_finds_a_mismatch_that_sends_nothing(make):
    comm, side = make(progress="thread"), make()
    request = comm.ibcast(None, 1 - comm.rank)
    if comm.rank == 0:
        side.barrier()
    with pytest.raises(pycoll.MismatchError, match="root=1"):
        request.wait()
    if comm.rank == 1:
        side.barrier()


@pytest.mark.ranks(2)
def test_only_waiting_counts_towards_the_timeout(make):
    comm, side = make(progress="thread", timeout=0.5), make()
    side.barrier()
    time.sleep(0.8 * comm.rank)
    assert unaided(comm.iallreduce(1)) == [2]
    if comm.rank == 0:
        with pytest.raises(pycoll.CollectiveTimeoutError, match="rank 1 never arrived"):
            comm.iallreduce(np.ones(LONG)).wait()
    side.barrier()


@pytest.mark.ranks(2)
def test_ctrl_c_reaches_a_wait(make):
    comm, side = make(progress="thread"), make()
    if comm.rank == 0:
        request = comm.iallreduce(np.ones(LONG))
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            with pytest.raises(KeyboardInterrupt):
                request.wait()
        finally:
            signal.signal(signal.SIGALRM, before)
        with pytest.raises(pycoll.Error, match="has failed: KeyboardInterrupt"):
            comm.barrier()
    side.barrier()


@pytest.mark.ranks(2)
def test_a_window_is_served_while_its_owner_computes():
    with (
        pycoll.Communicator(transport="mpi", progress="thread", timeout=30) as comm,
        comm.window(1) as window,
    ):
        window.array[0] = comm.rank + 5
        comm.barrier()
        if comm.rank == 0:
            window.read(1, found := np.zeros(1))
            same(found, [6.0])
        MPI.COMM_WORLD.Barrier()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("clock", ["real", "virtual"])
def test_injected_timing_still_holds(clock):
    timing = f"latency:5ms clock:{clock}"
    with pycoll.Communicator(progress="thread", timing=timing, timeout=30) as comm:
        began = comm.wtime()
        same(comm.iallreduce(np.ones(LONG)).wait(), np.full(LONG, 2.0))
        assert comm.wtime() - began >= 0.0049
        assert bool(progress_threads()) or clock == "virtual"


@pytest.mark.ranks(3)
def test_hooks_are_told_of_results_in_any_order(threaded):
    comm = threaded()
    never, later = outcome_of(comm.irecv(tag=1)), outcome_of(comm.irecv(tag=2))
    request = comm.iallreduce(np.ones(LONG))
    summed = outcome_of(request)
    comm.isend(comm.rank, (comm.rank + 1) % 3, 2)
    assert later.get(timeout=30) == ((comm.rank - 1) % 3, None)
    same(summed.get(timeout=30)[0], np.full(LONG, 3.0))
    assert outcome_of(request).get_nowait()[0] is request.wait()
    assert summed.empty() and never.empty()
    comm.send(7, comm.rank, 1)
    assert never.get(timeout=30) == (7, None)


@pytest.mark.ranks(2)
def test_a_hooked_request_times_out_with_nobody_waiting(make):
    comm, side = make(progress="thread", timeout=0.3), make()
    if comm.rank == 0:
        value, error = outcome_of(comm.ibarrier()).get(timeout=30)
        assert (value, type(error), error.missing) == (None, pycoll.CollectiveTimeoutError, [1])
    side.barrier()


ENDING = """
    comm = pycoll.Communicator(progress="thread", timeout=30)
    x = np.full(600_000, comm.rank + 1.0)
    listening = comm.irecv(comm.rank - 1 if comm.rank else 2)
    request = comm.iallreduce(x)
    if not (child := os.fork()):
        try:
            listening.wait()
        except pycoll.Error as error:
            os._exit("forked process" not in str(error))
    assert os.waitpid(child, 0)[1] == 0
    comm.barrier()
    sending = comm.isend(x, (comm.rank + 1) % 3)
    while not (request.done and listening.done and sending.done):
        time.sleep(0.001)
    say(request.wait()[-1], listening.wait()[-1])
    comm.irecv(tag=9)
    time.sleep(0.1 * comm.rank)
    comm.iallreduce(x)  # and the process ends with these open
"""


@pytest.mark.parametrize("way", ["shm", "over mpi", "plain", "no single copy"])
def test_fork_and_exit_with_open_requests(tmp_path, plain_path, way):
    path = script(tmp_path, ENDING)
    variables = {"PYCOLL_TRANSPORT": "shm" if way == "shm" else "mpi"}
    if way == "plain":
        variables["PYTHONPATH"] = plain_path
    elif way == "no single copy":
        variables = NO_SINGLE_COPY
        path = script(tmp_path, f"{DENY}deny('process_vm_readv')\n{textwrap.dedent(ENDING)}")
    job = launch(3, "-W", "ignore::DeprecationWarning", path, cwd=tmp_path, **variables)
    assert (job.status, job.err) == (0, "")
    assert sorted(job.out.splitlines()) == ["6.0 1.0", "6.0 2.0", "6.0 3.0"]


def test_an_error_that_nobody_waited_for_ends_the_job(tmp_path):
    text = """
        comm = pycoll.world()
        comm.iallreduce(np.ones(600_000 + comm.rank))
        time.sleep(0.1)
    """
    job = launch(2, script(tmp_path, text), PYCOLL_PROGRESS="thread")
    assert job.status != 0
    assert "MismatchError: ranks disagree about call 1" in job.err


def test_a_low_thread_level_is_named(tmp_path):
    text = """
        try:
            pycoll.Communicator(progress="thread")
        except pycoll.ConfigError as error:
            say(error)
        say(pycoll.world().allreduce(1))
    """
    level = {"MPI4PY_RC_THREAD_LEVEL": "serialized"}
    job = launch(2, script(tmp_path, text), **level)
    assert (job.status, job.out.split().count("2")) == (0, 2)
    assert job.out.count("needs MPI_THREAD_MULTIPLE, but MPI runs at MPI_THREAD_SERIALIZED") == 2
