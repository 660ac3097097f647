"""Non-blocking calls, point to point, and communicators made from communicators."""

import gc
import random
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import pycoll
from pycoll.collectives.registry import COLLECTIVES
from pycoll.transport.mpi.library import MPI
from tests.support import call, everyone, oracle, same, values


@pytest.mark.ranks(2, 3, 5)
def test_many_open_requests_finish_in_any_order(fast):
    started = []
    for seed, collective in enumerate(COLLECTIVES * 2):
        xs = everyone(fast, 200_000 if seed % 5 == 0 else 11, seed=seed)
        started.append(
            (call(fast, collective, xs[fast.rank], 1, "i"), oracle(collective, xs, fast.rank, 1))
        )
        if seed == 7:
            assert fast.allreduce(1) == fast.size
    random.Random(fast.rank).shuffle(started)
    for request, expected in started:
        same(request.wait(), expected)
        assert request.test()
        same(request.wait(), expected)


@pytest.mark.ranks(2)
def test_the_any_and_all_forms(fast):
    if fast.rank == 1:
        fast.recv(0)
        for tag in (1, 0, 2):
            fast.send(tag * 10, 0, tag)
            fast.recv(0)
        return
    requests = [fast.irecv(1, tag) for tag in range(3)]
    assert (pycoll.testany(requests), pycoll.testall(requests), requests[0].status) == (
        None,
        False,
        None,
    )
    for tag in (1, 0):
        fast.send(0, 1)
        assert pycoll.waitany(requests) == (tag, tag * 10)
    fast.send(0, 1)
    while (found := pycoll.testany(requests)) is None:
        pass
    fast.send(0, 1)
    assert found == (2, 20)
    assert (pycoll.testany(requests), pycoll.testall(requests)) == (None, True)
    assert pycoll.waitall(requests) == [0, 10, 20]
    with pytest.raises(ValueError, match="nothing to wait for"):
        pycoll.waitany(requests)


@pytest.mark.ranks(3)
def test_a_wait_advances_every_communicator(make):
    first, second = make(), make()
    x = np.ones(400_000)
    if first.rank == 0:  # it waits on the second while the others need it on the first
        request = first.iallreduce(x)
        second.barrier()
        same(request.wait(), 3 * x)
    else:
        same(first.allreduce(x), 3 * x)
        second.barrier()


@pytest.mark.ranks(2)
def test_a_wait_drives_the_users_own_mpi_requests(fast):
    data = np.full(2 << 20, fast.rank, np.uint8)
    if fast.rank == 0:
        request = MPI.COMM_WORLD.Irecv(data, 1)
        fast.barrier()
        request.Wait()
    else:
        MPI.COMM_WORLD.Ssend(data, 0)
        fast.barrier()
    assert data.all()


@pytest.mark.ranks(2)
def test_a_request_keeps_its_input_alive_until_it_is_done(fast):
    x = np.ones(500_000)
    alive = weakref.ref(x)
    if fast.rank == 1:
        time.sleep(0.05)
    request = fast.iallreduce(x)
    del x
    gc.collect()
    assert alive() is not None or request.test()
    same(request.wait(), np.full(500_000, 2.0))
    assert alive() is None


@pytest.mark.ranks(3)
def test_matching_by_source_and_tag(fast):
    long = values(fast.rank, (300, 300))
    if fast.rank:
        requests = [fast.isend(x, 0, tag) for tag, x in [(5, long.T), (2**40, [1, 2]), (5, 7.5)]]
        MPI.COMM_WORLD.send("mine", 0, 5)
        fast.barrier()
        pycoll.waitall(requests)
        return
    fast.barrier()
    assert fast.probe(2) == (2, 5, long.nbytes)
    assert fast.iprobe(tag=6) is None
    for _ in range(2):
        found, status = fast.recv(tag=2**40, return_status=True)
        assert (found.tolist(), status.tag, status.nbytes) == ([1, 2], 2**40, 16)
    out = np.empty((300, 300))
    assert fast.recv(2, out=out) is out
    same(out, values(2, (300, 300)).T)
    with pytest.raises(ValueError, match="out has shape"):
        fast.recv(1, 5, out=np.empty(3))
    request = fast.irecv(1)
    assert (request.wait(), request.status, fast.recv()) == (7.5, (1, 5, 8), 7.5)
    assert fast.iprobe() is None
    assert [MPI.COMM_WORLD.recv() for _ in range(2)] == ["mine", "mine"]


@pytest.mark.ranks(2)
@pytest.mark.parametrize("posted_first", [False, True])
def test_long_messages_may_be_received_in_any_order(fast, posted_first):
    comm = fast
    xs = [np.full(100_000, tag) for tag in range(8)]
    tags = range(8)[::-1]
    if comm.rank == 0:
        comm.barrier()
        pycoll.waitall([comm.isend(x, 1, tag) for tag, x in enumerate(xs)])
        return
    requests = [comm.irecv(0, tag) for tag in tags if posted_first]
    comm.barrier()
    found = pycoll.waitall(requests) or [comm.recv(0, tag, out=xs[0].copy()) for tag in tags]
    same(np.array(found), xs[::-1])


@pytest.mark.ranks(1, 2, 3)
def test_blocking_sends_in_a_ring_do_not_deadlock(fast):
    xs = everyone(fast, 700_000)
    fast.send(xs[fast.rank], (fast.rank + 1) % fast.size)
    assert fast.allreduce(1) == fast.size
    same(fast.recv(), xs[fast.rank - 1])


@pytest.mark.ranks(5)
def test_split_and_dup(make):
    comm = make(ordered=True)
    part = comm.split([-(2**40), 7, -(2**40), None, 7][comm.rank], key=-comm.rank)
    if comm.rank == 3:
        assert part is None
    else:
        with part, part.dup() as again:
            assert again.allgather(comm.rank).tolist() == (
                [2, 0] if comm.rank in (0, 2) else [4, 1]
            )
            assert again._engine.settings == comm._engine.settings
        with pytest.raises(pycoll.Error, match="is closed"):
            part.allreduce(np.ones(2))
        part.close()


@pytest.mark.ranks(3)
def test_a_communicator_over_the_users_own(transport):
    own = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank % 2)
    with pycoll.Communicator(own, transport=transport) as comm:
        size = own.size
        own.Free()
        assert comm.allreduce(1) == size
    with pytest.raises(TypeError, match="intracommunicator"):
        pycoll.Communicator(MPI.COMM_NULL)


@pytest.mark.ranks(2)
def test_a_subclass_keeps_its_own_methods(transport):
    class Doubling(pycoll.Communicator):
        def allreduce(self, x):
            return 2 * super().allreduce(x)

    with Doubling(transport=transport) as comm:
        assert (comm.allreduce(1), comm.scan(1)) == (4, comm.rank + 1)


@pytest.mark.ranks(2)
def test_threads_with_a_communicator_each(make):
    """Each rank runs them in another order, so this ends only if no wait holds the GIL."""
    comms, results = [make(), make()], {}

    def work(index):
        time.sleep(0.1 * (index != comms[0].rank))
        results[index] = [comms[index].allreduce(np.full(3, step))[0] for step in range(200)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results[0] == results[1] == list(range(0, 400, 2))


@pytest.mark.ranks(2)
def test_two_threads_on_one_communicator(make):
    comm, side = make(), make()
    if comm.rank == 0:
        thread = threading.Thread(target=comm.barrier)
        thread.start()
        while not comm._engine.busy:
            time.sleep(0.001)
        with pytest.raises(pycoll.Error, match="another thread"):
            comm.allreduce(np.ones(2))
        side.barrier()
        thread.join()
    else:
        side.barrier()
        comm.barrier()
    assert comm.allreduce(1) == 2


def holdings():
    probe = MPI.COMM_SELF.Dup()
    handle = probe.py2f()  # handles are reused, so a leak shows as a rising one
    probe.Free()
    segments = Path("/proc/self/maps").read_text().count("memfd:pycoll")
    return len(list(Path("/proc/self/fd").iterdir())), segments, handle


@pytest.mark.ranks(2)
def test_closing_gives_everything_back_at_once(fast):
    with fast.dup(), fast.dup(), fast.dup():  # a part is free only once the peers have left it too
        fast.barrier()
    gc.collect()
    gc.disable()
    try:
        before = holdings()
        for _ in range(30):
            with fast.dup() as comm:
                comm.allreduce(np.ones(100))
                comm.iallgather(1).wait()
        assert holdings() == before
    finally:
        gc.enable()
