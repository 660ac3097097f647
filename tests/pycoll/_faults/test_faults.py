"""Mismatches, late ranks and guards, on ranks that live to tell."""

import contextlib
import gc
import pickle
import time

import numpy as np
import pytest

import pycoll
from pycoll._faults.calllog import sign
from pycoll._runtime.call import Scripted
from pycoll._util import warnings
from pycoll.transport.mpi.library import MPI
from pycoll.transport.signals import UnreadablePeerError
from tests.support import same, unless

X, LONG = np.ones(5), np.ones(300_000)

# What most ranks call, what the last rank calls, and words that the error must show for each.
MISMATCHES = {
    "length": (lambda c: c.allreduce(X), lambda c: c.allreduce(np.ones(10)), "float64[5]", "[10]"),
    "algorithm": (lambda c: c.allreduce(X), lambda c: c.allreduce(LONG), "[5]", "[300000]"),
    "shape": (
        lambda c: c.allreduce(np.ones((2, 3))),
        lambda c: c.allreduce(np.ones((3, 2))),
        "2, 3",
        "3, 2",
    ),
    "dtype": (lambda c: c.allreduce(X), lambda c: c.allreduce(X.astype(int)), "float64", "int64"),
    "op": (lambda c: c.allreduce(LONG), lambda c: c.allreduce(LONG, "max"), "op=sum", "op=max"),
    "lambda": (
        lambda c: c.allreduce(X, lambda a, b: a + b),
        lambda c: c.allreduce(X, lambda a, b: a * b),
        "<lambda>",
        "ranks 0-1",
    ),
    "root": (lambda c: c.bcast(X, 2), lambda c: c.bcast(X, 0), "root=2", "root=0"),
    "collective": (lambda c: c.scan(X), lambda c: c.exscan(X), " scan(", "exscan("),
    "all send": (lambda c: c.reduce(X, root=2), lambda c: c.reduce(X, root=0), "root=2", "root=0"),
    "rows": (
        lambda c: c.allgather(np.ones((2, 3))),
        lambda c: c.allgather(np.ones((2, 4))),
        "*, 3",
        "*, 4",
    ),
    "counts": (
        lambda c: c.reduce_scatter(X),
        lambda c: c.reduce_scatter(X, counts=[5, 0, 0]),
        "op=sum)",
        "[5, 0, 0]",
    ),
    "root's counts": (
        lambda c: c.scatter(X),
        lambda c: c.scatter(X, counts=[5, 0, 0]),
        "[2, 2, 1]",
        "[5, 0, 0]",
    ),
    "scalar": (
        lambda c: c.allreduce(np.int64(1)),
        lambda c: c.allreduce(np.float64(1)),
        "int64",
        "float64",
    ),
    "request": (
        lambda c: c.ibarrier().wait(),
        lambda c: c.allgather(1),
        "barrier()",
        "allgather(scalar)",
    ),
}


@pytest.mark.ranks(3)
@pytest.mark.parametrize("name", MISMATCHES)
def test_a_mismatch_shows_both_calls_on_every_rank(fast, name):
    usual, odd, *words = MISMATCHES[name]

    def proceed():
        (odd if fast.rank == 2 else usual)(fast)
        fast.barrier()  # where a rank that only sent finds out

    fast.barrier()
    with pytest.raises(pycoll.MismatchError, match='call 2 on communicator "world"') as caught:
        proceed()
    assert all(word in str(caught.value) for word in words), str(caught.value)
    with pytest.raises(pycoll.MismatchError) as again:
        fast.allreduce(X)
    assert str(again.value) == str(caught.value)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("name", ["collective", "all send", "root"])
def test_with_strict_checks_every_rank_raises_in_the_call(make, name):
    comm = make(check="strict")
    with pytest.raises(pycoll.MismatchError):
        MISMATCHES[name][comm.rank == 2](comm)


@pytest.mark.ranks(2)
def test_ranks_that_only_sent_find_out_at_close(fast):
    def proceed():
        for _ in range(100):
            fast.bcast(X, root=fast.rank)
        fast.close()

    with pytest.raises(pycoll.MismatchError, match=r"call 1 (.|\n)*root=0(.|\n)*root=1"):
        proceed()


@pytest.mark.ranks(2)
def test_a_busy_ranks_call_is_shown_without_its_help(fast):
    if fast.rank == 1:
        fast.reduce(X.astype("f4"))
        MPI.COMM_WORLD.Barrier()
        with pytest.raises(pycoll.MismatchError):
            fast.barrier()
    else:
        with pytest.raises(pycoll.MismatchError, match=r"rank 1: reduce\(float32\[5\]"):
            fast.reduce(X)
        MPI.COMM_WORLD.Barrier()


@pytest.mark.ranks(3)
def test_a_refused_call_is_not_paired_with_the_next(fast):
    if fast.rank == 0:
        with pytest.raises(ValueError, match="root 7"):
            fast.scatter(X, 7)
        with pytest.raises(pycoll.MismatchError):
            fast.scatter(X), fast.barrier()
    else:
        with pytest.raises(pycoll.PeerError, match=r"rank 0 refused(.|\n)*root 7") as caught:
            fast.scatter(None)
        assert caught.value.rank == 0


@pytest.mark.ranks(3)
def test_a_roots_bad_input_is_told_to_its_peers(fast):
    with pytest.raises(pycoll.PeerError if fast.rank else TypeError, match="Python objects"):
        fast.bcast(None if fast.rank else np.array([{}]))
    assert fast.allreduce(1) == 3


@pytest.mark.ranks(3)
def test_a_roots_bad_objects_are_told_to_its_peers(fast):
    for method, bad, error, text in [
        (fast.scatter_object, [1], ValueError, "1 objects for 3 ranks"),
        (fast.scatter_object, 7, TypeError, "not iterable"),
        (fast.bcast_object, lambda: 0, (AttributeError, pickle.PicklingError), "lambda"),
    ]:
        with pytest.raises(error, match=text):
            method(bad, root=1)
        with pytest.raises(error if fast.rank == 1 else pycoll.PeerError, match=text):
            method(bad if fast.rank == 1 else None, root=1)
        assert method([5] * 3 if fast.rank == 1 else bad, root=1) in (5, [5] * 3)


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("check", ["fast", "strict"])
def test_a_bad_initial_on_every_rank_leaves_the_communicator_usable(make, check):
    comm = make(check=check)
    for length in (0, 3, 300_000):
        x = np.ones(length, int)
        with pytest.raises(TypeError, match="does not convert"):
            comm.exscan(x, initial=0.5, out=x)
        with pytest.raises(ValueError, match="does not broadcast"):
            comm.iexscan(x, initial=[1, 2]).wait()
        comm.exscan(x, initial=0.5 if comm.rank else 7, out=x)
        same(x, np.full(length, 7 + comm.rank))
    with pytest.raises(TypeError, match="must be a scalar"):
        comm.exscan(1, initial=[1])
    assert comm.exscan(1, initial=[1] if comm.rank else 7) == 7 + comm.rank


@pytest.mark.ranks(3)
@pytest.mark.parametrize("others", [None, 1])
@pytest.mark.parametrize("x", [X, 1.0], ids=["array", "scalar"])
def test_a_bad_initial_on_rank_0_alone_gives_no_rank_a_result(fast, x, others):
    fast.exscan(x)
    with pytest.raises(pycoll.PeerError if fast.rank else TypeError, match="initial"):
        fast.exscan(x, initial=others if fast.rank else "bad")


@pytest.mark.ranks(3)
def test_a_placeholder_for_the_roots_out_fails_only_the_root(fast):
    with contextlib.nullcontext() if fast.rank else pytest.raises(ValueError, match="out has"):
        fast.reduce(X, out=np.empty(0))
    assert fast.allreduce(1) == 3


@pytest.mark.ranks(5)
@pytest.mark.parametrize(
    ("attempt", "absent", "waiting"),
    [
        (lambda c: c.barrier(), [1], [0, 2, 3, 4]),
        (lambda c: c.allreduce(LONG), [1, 3], [0, 2, 4]),
        (lambda c: c.scan(X), [1], [2, 3, 4]),
        (lambda c: c.gather(X), [2], [0]),
        (lambda c: c.rank or c.recv(3), [3], [0]),
    ],
    ids=["barrier", "allreduce", "scan", "gather", "recv"],
)
def test_a_timeout_names_the_ranks_that_never_came(make, attempt, absent, waiting):
    comm = make(timeout=1)
    if comm.rank in waiting:
        with pytest.raises(pycoll.CollectiveTimeoutError, match="gave up on") as caught:
            attempt(comm)
        assert caught.value.missing == absent == pickle.loads(pickle.dumps(caught.value)).missing
        assert isinstance(caught.value, TimeoutError)
    elif comm.rank not in absent:
        attempt(comm)
    asleep = MPI.COMM_WORLD.Ibarrier()
    while not asleep.Test():
        time.sleep(0.01)
    with contextlib.suppress(pycoll.Error):
        comm.close()


@pytest.mark.ranks(3)
def test_a_long_wait_warns_once_and_goes_on(make, monkeypatch, capsys):
    monkeypatch.setattr(warnings, "WARN_SECONDS", 0.8)
    comm = make(timeout=float("inf"))
    comm.allreduce(X)
    if comm.rank == 1:
        time.sleep(1.5)
    comm.barrier()
    (warning,) = filter(None, comm.allgather_object(capsys.readouterr().err))
    assert warning.count("has waited") == 1
    assert 'call 2, barrier(), on communicator "world": rank 1 never arrived' in warning


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "blocked",
    [lambda c: c.barrier(), lambda c: c.alltoall(np.ones(10**6)), lambda c: c.recv(1), lambda c: 0],
    ids=["barrier", "alltoall", "recv", "nothing"],
)
def test_a_guard_releases_everyone_and_the_communicator_goes_on(fast, blocked):
    def proceed():
        with fast.guard():
            fast.isend(LONG, (fast.rank + 1) % 3, tag=1)
            if fast.rank == 1:
                raise KeyError("the cause")
            blocked(fast) if fast.rank == 0 else fast.ibcast(LONG, 2)

    for round_ in range(3):
        fast.send(round_, (fast.rank + 1) % 3, tag=9 if fast.rank != 2 else 8)
        with pytest.raises(
            KeyError if fast.rank == 1 else pycoll.PeerError, match="the cause"
        ) as caught:
            proceed()
        assert fast.rank == 1 or (caught.value.rank == 1 and "Traceback" in str(caught.value))
        same(fast.allreduce(LONG), 3 * LONG)
        assert fast.recv() == round_  # sent before the guard, so still there; the rest is gone
        assert fast.iprobe() is None
        with fast.guard():
            assert fast.allreduce(1) == 3


@pytest.mark.ranks(3)
def test_a_guard_recovers_from_mismatches_timeouts_and_failing_ops(make):
    comm = make(timeout=1)
    with pytest.raises(pycoll.MismatchError), comm.guard():
        comm.bcast(LONG, comm.rank)
    with pytest.raises(pycoll.Error, match="rank 2 never arrived"), comm.guard():
        unless(comm.rank == 2, comm.barrier)
    op = pycoll.Op(lambda a, b: 1 // (comm.rank - 1) and a + b, elementwise=True)
    with pytest.raises((ZeroDivisionError, pycoll.PeerError), match="by zero"), comm.guard():
        comm.scan(X, op)
    same(comm.allreduce(X), 3 * X)


@pytest.mark.ranks(2)
def test_freeing_a_failed_request_does_not_disturb_a_later_call(fast):
    requests = []

    def proceed():
        with fast.guard():
            if fast.rank == 0:
                requests.append(fast.iallreduce(X))
            raise KeyError

    def free(task):
        if requests:
            requests.clear()
            gc.collect()

    remove = fast.on_task(lambda task: None)
    with contextlib.suppress(KeyError):
        proceed()
    remove()
    fast.on_task(free)
    same(fast.allreduce(LONG), 2 * LONG)


@pytest.mark.ranks(3)
def test_nested_guards(fast):
    def inner(fails):
        with fast.guard():
            assert fast.rank != fails
            fast.barrier()

    def outer():
        with fast.guard():
            with pytest.raises((AssertionError, pycoll.PeerError)):
                inner(fails=0)
            assert fast.allreduce(1) == 3
            if fast.rank == 2:
                raise KeyError("outer")
            inner(fails=None)

    with pytest.raises((KeyError, pycoll.PeerError), match="outer"):
        outer()
    assert fast.allreduce(1) == 3


@pytest.mark.ranks(3)
def test_an_exception_leaves_several_guards_at_once(fast):
    def proceed(raisers):
        with fast.guard(), fast.guard(), fast.guard():
            if fast.rank in raisers:
                raise KeyError("the cause")

    for raisers in ([0, 1, 2], [1]):
        with pytest.raises(KeyError if fast.rank in raisers else pycoll.PeerError, match="cause"):
            proceed(raisers)
        assert fast.allreduce(1) == 3


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    ("give", "take"),
    [
        (lambda c, x: c.scatter(x), lambda c: c.scatter(None)),
        (lambda c, x: c.send(x, 1), lambda c: c.recv()),
    ],
    ids=["scatter", "send"],
)
def test_a_buffer_that_its_owner_took_back_is_never_a_result(make, give, take):
    comm = make(timeout=0.4)
    x = np.ones(1 << 22)
    if comm.rank == 0:
        with pytest.raises(pycoll.CollectiveTimeoutError):
            give(comm, x)
        x[:] = -1
    MPI.COMM_WORLD.Barrier()
    if comm.rank == 1:
        with pytest.raises(pycoll.PeerError, match="gave up"):
            take(comm)
    MPI.COMM_WORLD.Barrier()


@pytest.mark.ranks(2)
def test_a_whole_message_from_a_rank_that_gave_up_is_not_trusted():
    """Here nothing is left to wait for once the one long message has come."""
    with pycoll.Communicator(transport="mpi", timeout=0.4) as comm:
        x = np.ones(1 << 17)
        if comm.rank == 0:
            with pytest.raises(pycoll.CollectiveTimeoutError):
                comm.bcast(x)
            x[:] = -1
        MPI.COMM_WORLD.Barrier()
        if comm.rank == 1:
            with pytest.raises(pycoll.PeerError, match="gave up"):
                comm.bcast(None)
        MPI.COMM_WORLD.Barrier()


@pytest.mark.ranks(2)
def test_a_peer_that_cannot_be_read_fails_the_communicator_and_nothing_else(monkeypatch):
    def work():
        yield None
        raise UnreadablePeerError(1)

    with pycoll.Communicator() as comm:
        accidents = []
        monkeypatch.setattr(comm._engine.faults, "abandon", accidents.append)
        with pytest.raises(pycoll.Error, match="rank 0 could not read the memory of rank 1"):
            comm.recv(0) if comm.rank else comm._engine.call(Scripted(sign("bcast"), work()))
        assert accidents == []
