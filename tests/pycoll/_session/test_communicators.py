"""Many communicators, made and closed in any order: none sees what an earlier one left."""

import contextlib
import functools
import gc
import os
import time
import weakref

import numpy as np
import pytest

import pycoll
from pycoll._session import session
from tests.differential import I_FORMS, Drawing
from tests.support import same, values


def collectives(comm, members, rng):
    drawing = Drawing(comm, False, [rng.integers(1000), *members])
    for kind in rng.choice(I_FORMS, 2):
        getattr(drawing, kind)()
    # Few drawn calls are long enough to use all the memory that a communicator has taken over.
    xs = [values(member, rng.choice([1, 40_000]), seed=len(members)) for member in members]
    same(comm.allgather(xs[comm.rank]), np.concatenate(xs))


def messages(comm, members, rng):
    seed, count, shift = rng.integers(1000), rng.choice([1, 300, 60_000]), int(rng.integers(3))
    after, before = (comm.rank + shift) % comm.size, (comm.rank - shift) % comm.size
    found = comm.sendrecv(values(members[comm.rank], count, seed=seed), after, None, recvtag=0)
    same(found, values(members[before], count, seed=seed))
    comm.barrier()


def litter(comm, members, rng):
    """A message that nobody receives, with the tag that `messages` waits for. Close after it."""
    comm.isend(np.full(rng.choice([1, 300, 60_000]), -1.0), (comm.rank + 1) % comm.size)


def window(comm, members, rng):
    with comm.window(int(rng.integers(1, 2000))) as win:
        assert not win.array.any()
        comm.barrier()
        win.write_reduce(0, [members[comm.rank] + 1.0])
        comm.barrier()
        assert win.array[0] == (0 if comm.rank else sum(members) + comm.size)


def fail(comm, culprit):
    comm.isend(np.full(3000, -1.0), (comm.rank + 1) % comm.size)
    comm.ibcast(np.full(3000, -1.0), culprit)
    if comm.rank == culprit:
        raise KeyError
    comm.barrier()


def guarded_failure(comm, members, rng):
    culprit = int(rng.integers(comm.size))
    with pytest.raises(KeyError if comm.rank == culprit else pycoll.PeerError), comm.guard():
        fail(comm, culprit)


def close(comm, members, rng):
    way, culprit = rng.integers(4), int(rng.integers(comm.size))
    if way == 0:
        with pytest.raises(KeyError if comm.rank == culprit else pycoll.PeerError), comm:
            fail(comm, culprit)
    elif way == 1:
        litter(comm, members, rng)
    comm.close()


def churn(world, seed, steps):
    """A generation is what one split or dup made: here a communicator and its members, or None."""
    rng, rank = np.random.default_rng(seed), world.rank
    generations = []
    for step in range(steps):
        choice, index = rng.integers(9), rng.integers(len(generations) + 1)
        colors, keys = rng.integers(-1, 2, world.size), rng.integers(-2, 2, world.size)
        held = [(world, list(range(world.size))), *generations][index]
        local = np.random.default_rng([seed, step])
        if choice < 3 and len(generations) < 8:
            if held is None:
                generations.append(None)
            elif choice == 0:
                generations.append((held[0].dup(), held[1]))
            elif colors[rank] < 0 and choice == 1:
                assert held[0].split(None) is None
                generations.append(None)
            else:
                members = sorted((m for m in held[1] if colors[m] == colors[rank]), key=keys.item)
                child = held[0].split(colors[rank], keys[rank])
                assert (child.rank, child.size) == (members.index(rank), len(members))
                generations.append((child, members))
        elif choice < 5:
            if index and generations.pop(index - 1):  # its children live on
                close(*held, local)
        elif held:
            [collectives, messages, window, guarded_failure][choice - 5](*held, local)
        if choice < 3 and generations and generations[-1]:
            local = np.random.default_rng([seed, step, 1])
            collectives(*generations[-1], local)
            messages(*generations[-1], local)
    for held in filter(None, generations):
        held[0].close()


@pytest.mark.ranks(2, 3, 5)
def test_recycled_memory_shows_no_old_data(make):
    world = make(timeout=10)
    churn(world, world.size, 400 // world.size)


@pytest.mark.ranks(5)
@pytest.mark.parametrize("hosts", ["0,0,1,1,2", "0,1"])
def test_across_hosts(monkeypatch, hosts):
    monkeypatch.setenv("PYCOLL_PRETEND_HOSTS", hosts)
    with pycoll.Communicator(timeout=10) as world:
        churn(world, len(hosts), 80)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("way", ["dup", "split"])
def test_a_failure_after_set_up_spares_a_rank_that_is_slow_to_finish_it(anyway, monkeypatch, way):
    def slowly(engine, done, wait=session._wait_in):
        until = time.monotonic() + 0.05 * (engine.rank == 2)
        wait(engine, lambda: done() and time.monotonic() >= until)

    monkeypatch.setattr(session, "_wait_in", slowly)
    comm = anyway()
    with comm.dup() if way == "dup" else comm.split(0) as child:
        with pytest.raises(pycoll.PeerError if comm.rank else KeyError), comm:
            fail(comm, 0)
        assert child.allreduce(child.rank) == 3


@pytest.mark.ranks(3)
def test_children_outlive_their_parent_and_reuse_its_memory(make):
    comm, members, rng = make(), [0, 1, 2], np.random.default_rng(0)
    for _ in range(12):
        child = comm.split(0, -comm.rank)
        litter(comm, members, rng)
        comm.close()
        comm, members = child, members[::-1]
        collectives(comm, members, rng)
        messages(comm, members, rng)
    comm.close()


@pytest.mark.ranks(3)
def test_colors_and_keys_are_any_integers(fast):
    with fast.split([-1, 2**70, -1][fast.rank], -(2**70) * fast.rank) as part:
        assert part.allgather_object(fast.rank) == [[2, 0], [1], [2, 0]][fast.rank]
    assert fast.split(None) is None
    with pytest.raises(TypeError, match="color"):
        fast.split("red")
    assert fast.allreduce(1) == 3


@pytest.mark.ranks(2)
def test_many_at_once_take_no_descriptors(fast):
    with fast.dup() as first:
        messages(first, [0, 1], np.random.default_rng(0))
    before = len(os.listdir("/proc/self/fd"))
    with contextlib.ExitStack() as stack:
        comms = [stack.enter_context(fast.dup()) for _ in range(150)]
        requests = [comm.iallreduce(np.full(3, number)) for number, comm in enumerate(comms)]
        for number, found in enumerate(pycoll.waitall(requests)):
            same(found, [2 * number] * 3)
        assert len(os.listdir("/proc/self/fd")) <= before


class Captured:
    def add(self, left, right):
        return left + right


OPS = {
    "closure": lambda captured: lambda a, b: captured.add(a, b),
    "method": lambda captured: captured.add,
    "partial": lambda captured: functools.partial(Captured.add, captured),
    "Op": lambda captured: pycoll.Op(captured.add, elementwise=True, commutative=True, identity=0),
    "frompyfunc": lambda captured: np.frompyfunc(captured.add, 2, 1),
}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("kind", OPS)
def test_an_op_is_not_kept_alive_after_its_call(fast, kind):
    x = np.ones(4)
    uses = [
        lambda op: fast.allreduce(x, op),
        lambda op: fast.iallreduce(x, op),  # the request is kept
        lambda op: fast.iscan(2, op),
        lambda op: fast.reduce(np.float32(2), op),
        lambda op: fast.iexscan(x, op, initial=1),
        lambda op: fast.ireduce_scatter(x, op),
        lambda op: fast.allreduce_object(2, op),
    ]
    for number, use in enumerate(uses):
        captured = Captured()
        time.sleep(0.005 * fast.rank)  # a call that has to wait is looked at more closely
        alive, result = weakref.ref(captured), use(OPS[kind](captured))
        if isinstance(result, pycoll.Request):
            result.wait()
        del captured
        assert alive() is None, number


@pytest.mark.ranks(2)
def test_an_op_whose_call_failed_is_not_kept_alive_after_close(make):
    comm, captured = make(), Captured()
    alive = weakref.ref(captured)
    with pytest.raises(pycoll.MismatchError):
        comm.allreduce(np.ones(2 + comm.rank), captured.add)
    comm.close()
    del captured
    gc.collect()
    assert alive() is None
