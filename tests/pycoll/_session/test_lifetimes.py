"""Waits that must end, and memory that must go back. test_two_hosts.py runs these too."""

import contextlib
import gc
import os
import resource
import signal
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import pycoll
from pycoll._calls.windows.exposure import Exposure
from pycoll._session import lifetime
from pycoll._system import quotas
from pycoll._util.interrupts import is_interrupt
from pycoll.transport.mpi import blocking
from pycoll.transport.mpi.group import MpiGroup
from pycoll.transport.shm.arena import Arena
from tests.support import same

pytestmark = [pytest.mark.ranks(3), *[pytest.mark.mpi] * bool(os.environ.get("REAL_HOSTS"))]


class AlarmError(Exception):
    pass


@contextlib.contextmanager
def raises_alarm():
    def handler(number, frame):
        raise AlarmError

    before = signal.signal(signal.SIGUSR1, handler)
    gc.disable()  # Python drops an exception raised in a weak reference's callback: an old timer's
    try:
        with pytest.raises(AlarmError):
            yield
    finally:
        signal.signal(signal.SIGUSR1, before)
        gc.enable()


def interrupt(call, seconds):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGUSR1))
    with raises_alarm():
        try:
            timer.start()  # the signal may come at once
            call()
        finally:
            timer.cancel()


def test_a_handlers_exception_is_raised_from_the_wait_whatever_else_is_open(anyway):
    base = anyway()
    for number in range(10):
        with base.dup() as waited, base.dup() as other:
            requests = [other.irecv(tag=tag) for tag in range(50)]
            interrupt(waited.recv, 0.002 + 0.001 * number)
            del requests


def test_an_interrupt_inside_another_calls_op_is_not_kept_for_that_call(anyway, monkeypatch):
    monkeypatch.setenv("PYCOLL_PROGRESS", "calls")  # so that the wait runs the op, and no thread
    waited, other = anyway(), anyway(algorithms="reduce=flat")

    def interrupted(left, right):
        signal.raise_signal(signal.SIGUSR1)
        return left + right

    if waited.rank == 0:
        other.ireduce(np.ones(3), interrupted)
        with raises_alarm():
            MPI.COMM_WORLD.Barrier()
            waited.recv()
    else:
        MPI.COMM_WORLD.Barrier()
        other.ireduce(np.ones(3), interrupted)


def test_a_closing_rank_takes_a_message_that_comes_long_after(anyway):
    comm, data = anyway(), np.arange(4 << 20)
    if comm.rank == 0:
        time.sleep(0.7)  # by then the others have said that they are closing
        comm.send(data, 1)
    request = comm.irecv(0) if comm.rank == 1 else None
    comm.close()
    if request:
        same(request.wait(), data)


def test_waitany_outlasts_one_of_its_sources(anyway):
    comm = anyway()
    if comm.rank == 0:
        assert pycoll.waitany([comm.irecv(1), comm.irecv(2)]) == (1, 7)
    elif comm.rank == 2:
        time.sleep(1.2)
        comm.send(7, 0)
    comm.close()


def test_long_sends_cross_beside_an_open_receive(anyway):
    comm = anyway()
    unrelated, data = comm.irecv(tag=9), np.full(100_000, float(comm.rank))
    if comm.rank < 2:
        comm.send(data, 1 - comm.rank)
        same(comm.recv(1 - comm.rank, 0), 1 - data)
    comm.send(1, comm.rank, 9)
    assert unrelated.wait() == 1


MAKERS = {
    "window": lambda comm: comm.window(10),
    "dup": lambda comm: comm.dup(),
    "split": lambda comm: comm.split(0),
    "Communicator": lambda comm: pycoll.Communicator(comm.mpi, timeout=0.4),
}


def freeze_in(monkeypatch, owner, name):
    """This rank stops for longer than the timeout, whenever it comes there."""
    method = getattr(owner, name)

    def frozen(*arguments):
        time.sleep(0.9)
        return method(*arguments)

    monkeypatch.setattr(owner, name, frozen)


@pytest.mark.parametrize(
    ("what", "owner", "name"),
    [
        ("window", Exposure, "__init__"),
        ("dup", MpiGroup, "dup"),
        ("split", blocking._Gated, "_act"),  # when its peers are inside MPI's own Split
        ("Communicator", MpiGroup, "allgather"),
    ],
    ids=["window", "dup", "split", "Communicator"],
)
def test_a_peer_that_freezes_inside_set_up_is_a_timeout(anyway, monkeypatch, what, owner, name):
    MPI.COMM_WORLD.Barrier()
    comm = anyway(timeout=0.4)
    monkeypatch.setattr("pycoll._session.session._SET_UP_SECONDS", 0)
    if comm.rank == 0:
        freeze_in(monkeypatch, owner, name)
    late = contextlib.suppress(pycoll.Error)
    with late if comm.rank == 0 else pytest.raises(pycoll.CollectiveTimeoutError):
        MAKERS[what](comm).close()
    time.sleep(0.6 * (what == "split"))
    MPI.COMM_WORLD.Barrier()
    with contextlib.suppress(pycoll.Error):
        comm.close()


@pytest.mark.parametrize("what", ["dup", "split"])
def test_set_up_answers_ctrl_c_while_a_peer_is_frozen_inside(anyway, monkeypatch, what):
    monkeypatch.setattr(blocking, "_PAY_SECONDS", 0.01)
    comm = anyway(timeout=float("inf"))
    if comm.rank == 0:
        freeze_in(monkeypatch, MpiGroup, what)
    interrupt(lambda: MAKERS[what](comm), 0.3 if comm.rank == 0 else 0.1)


@pytest.mark.parametrize("what", ["dup", "split"])
def test_if_one_rank_cannot_map_a_child_all_do_alike(anyway, monkeypatch, capsys, what):
    def refuse(self, row):
        raise OSError(f"no room to {what} {time.monotonic()}")

    comm = anyway()
    with monkeypatch.context() as patch:
        if comm.rank == 2:
            patch.setattr(Arena, "map_up_to", refuse)
        if os.environ.get("PYCOLL_TRANSPORT") == "shm":
            with pytest.raises(pycoll.ConfigError, match="rank 2 cannot map"):
                MAKERS[what](comm)
        else:
            with MAKERS[what](comm) as child:
                assert child.allreduce(1) == 3 and not child._engine.topology.shared
            warns = comm.rank == 0 and comm._engine.topology.shared
            assert ("rank 2 cannot map" in capsys.readouterr().err) == warns
    with MAKERS[what](comm) as child:
        assert comm.allreduce(1) == child.allreduce(1) == 3


@contextlib.contextmanager
def memory_for(nbytes):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.parametrize("received", [True, False], ids=["received", "left unread"])
def test_a_message_that_there_is_no_memory_for_ends_a_guard(anyway, received):
    comm = anyway()
    short = memory_for(150 << 20) if comm.rank == 1 else contextlib.nullcontext()

    def attempt():
        if comm.rank == 0:
            comm.send(np.zeros(250 << 20, np.uint8), 1)
        elif comm.rank == 1:
            comm.recv(0) if received else np.empty(comm.probe(0).nbytes, np.uint8)

    with short, pytest.raises(MemoryError if comm.rank == 1 else pycoll.PeerError), comm.guard():
        attempt()
    same(comm.sendrecv(np.arange(10**5), (comm.rank + 1) % 3, None), np.arange(10**5))


def test_a_window_beyond_the_memory_is_refused_on_all_ranks(anyway, monkeypatch):
    comm = anyway()
    for n in (10**12, 10**30):
        with pytest.raises(MemoryError, match="does not fit"):
            comm.window(n)
    with monkeypatch.context() as patch:
        if comm.rank == 2:  # it has room for its own part, but not for its neighbour's too
            patch.setattr(quotas, "available_memory", lambda: 3 << 20)
        with pytest.raises(MemoryError, match="host of rank 2"):
            comm.window(2 << 20, np.uint8)
    with comm.window(2 << 20, np.uint8):
        pass


def test_windows_that_all_left_by_an_exception_are_freed(anyway):
    comm, parts = anyway(), []
    for number in range(20):
        with contextlib.suppress(KeyError), comm.window(1000) as window:
            assert not window.array[1:].any()
            window.write((comm.rank + 1) % 3, [1.0], at=0)
            parts.append(weakref.ref(window.array))
            raise KeyError(number)
    del window
    gc.collect()
    assert [part() is not None for part in parts] == [False] * 19 + [True]
    comm.close()
    gc.collect()
    assert parts[-1]() is None


def test_what_an_op_closes_over_is_not_kept(anyway):
    comm = anyway()
    for _ in range(20):
        held = np.ones(10)
        alive = weakref.ref(held)
        same(comm.allreduce(np.ones(2), lambda a, b, held=held: a + b * held[0]), [3.0, 3.0])
        del held
        assert alive() is None


def test_a_closed_communicator_says_so_whatever_is_asked(anyway):
    comm = anyway()
    comm.close()
    uses = [comm.barrier, comm.dup, comm.recv, comm.iprobe, lambda: comm.mpi]
    uses += [lambda: comm.on_task(print), lambda: comm.window(1), lambda: comm.split(0)]
    uses += [comm.guard().__enter__, comm.trace("unused.json").__enter__]
    uses += [lambda: comm.allreduce(1), lambda: comm.bcast([1]), lambda: comm.send(1, 0)]
    uses += [lambda: comm.exscan([1], initial="bad"), lambda: comm.allgather([1])]
    for use in uses:
        with pytest.raises(pycoll.Error, match="is closed"):
            use()


def test_what_a_caught_signal_has_closed_is_freed_by_a_later_set_up(anyway):
    def handler(number, frame):
        del number, frame
        raise TimeoutError

    def wait_for_the_alarm():
        with comm.dup() as child:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            child.recv(child.rank)

    comm, previous = anyway(), signal.signal(signal.SIGALRM, handler)
    before = len(lifetime.engines) - len(lifetime.spare)
    try:
        for _ in range(4):
            with pytest.raises(TimeoutError) as caught:
                wait_for_the_alarm()
            assert is_interrupt(caught.value)
    finally:
        signal.signal(signal.SIGALRM, previous)
    comm.dup().close()
    assert len(lifetime.engines) - len(lifetime.spare) == before
