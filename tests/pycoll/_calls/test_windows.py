import gc
import time

import numpy as np
import pytest

import pycoll
from pycoll.collectives.registry import ALGORITHMS
from pycoll.transport.mpi.library import MPI
from tests.support import call, everyone, oracle, same, values


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("n", [6, 1_200_000])
def test_the_four_accesses(fast, n):
    after, before = (fast.rank + 1) % fast.size, (fast.rank - 1) % fast.size
    with fast.window(n + 2, "f8") as win:
        assert not win.array.any()
        fast.barrier()
        win.write(after, values(fast.rank, (2, n // 2)).T.copy().T, at=1)
        win.write_reduce(after, np.full(n, 10.0), np.subtract, at=1)
        win.post(after, 15)
        win.wait(before, 15)
        same(win.array, [0, *(values(before, n) - 10), 0])
        fast.barrier()
        room = np.ones(2 * n)
        win.read(after, room[::2], at=1)
        same(room[::2], values(fast.rank, n) - 10)
        win.read_reduce(after, room[1::2], lambda mine, theirs: mine - theirs, at=1)
        same(room[1::2], 11 - values(fast.rank, n))


@pytest.mark.ranks(8)
def test_eight_ranks_adding_into_one_place_lose_nothing(fast):
    with fast.window(20_000, np.int64) as win:
        for _ in range(60):
            win.write_reduce(3, np.full(20_000, fast.rank + 1))
        fast.barrier()
        same(win.array, np.full(20_000, 60 * 36 * (fast.rank == 3)))


@pytest.mark.ranks(2)
def test_batches(fast):
    tasks, peer = [], 1 - fast.rank
    with fast.window(4, np.int32) as win:
        fast.on_task(tasks.append)
        seen, total = np.zeros(2, np.int32), np.ones(1, np.int32)
        with win.batch(peer) as batch:
            batch.write([1, 2])
            batch.write_reduce([5, 5], "prod")
            batch.read(seen)
            batch.write(seen, at=2)
            batch.read_reduce(total, at=3)
        assert (seen.tolist(), total.tolist()) == ([5, 10], [11])
        with win.batch(peer):
            pass
        (task,) = tasks
        assert (task.kind, task.nbytes, task.peer, task.collective) == ("batch", 36, peer, None)
        assert [(e.kind, e.src, e.dst, e.op) for e in task.entries[1::3]] == [
            ("write_reduce", (fast.rank, 0), (peer, 0), "prod"),
            ("read_reduce", (peer, 12), (fast.rank, 0), "sum"),
        ]

        def half_valid():
            with win.batch(peer) as batch:
                batch.write([9])
                with pytest.raises(ValueError, match="out of range"):
                    batch.write([9, 9], at=3)

        with pytest.raises(ValueError, match="out of range"):
            half_valid()
        fast.barrier()
        assert win.array.tolist() == [5, 10, 5, 10]


@pytest.mark.ranks(2)
def test_bad_accesses_touch_nothing(fast):
    with fast.window(4, np.int8) as win:
        for error, text, attempt in [
            (ValueError, "2 elements at 3", lambda: win.write(0, [1, 2], at=3)),
            (ValueError, "at -1", lambda: win.read(0, np.ones(1, "i1"), at=-1)),
            (TypeError, "dtype int64.*dtype int8", lambda: win.write(0, np.ones(1, int))),
            (TypeError, "dtype float64", lambda: win.write(0, [1.5])),
            (ValueError, "300", lambda: win.write(0, 300)),
            (ValueError, "peer 2", lambda: win.write(2, [1])),
            (TypeError, "ufuncs", lambda: win.write_reduce(0, [1], max)),
            (ValueError, "index 16", lambda: win.post(0, 16)),
        ]:
            with pytest.raises(error, match=text):
                attempt()
        fast.barrier()
        assert not win.array.any()
    with pytest.raises(pycoll.Error, match="closed"):
        win.flush()


@pytest.mark.ranks(2)
def test_an_array_outlives_its_window_and_communicator(transport):
    with pycoll.Communicator(transport=transport) as comm, comm.window(100_000, int) as win:
        kept = win.array[5:]
    del comm, win
    gc.collect()
    kept += 1
    assert kept.sum() == 99_995


@pytest.mark.ranks(3)
def test_posts_are_counted_and_faults_apply(make):
    comm = make(timeout=1)

    def fail():
        with comm.guard(), comm.window(1, int) as inner:
            assert comm.rank != 1
            win.post(1, 2)
            inner.wait(1)

    with comm.window(1, int) as win:
        for _ in range(3):
            win.post(0)
        for peer in [0, 1, 2] * 3 if comm.rank == 0 else []:
            win.wait(peer)
        with pytest.raises((AssertionError, pycoll.PeerError)):
            fail()
        if comm.rank == 1:
            with pytest.raises(pycoll.CollectiveTimeoutError, match=r"window\.wait") as caught:
                win.wait(0, 2)  # that post was void
            MPI.COMM_WORLD.Barrier()
            assert caught.value.missing == [0]
        else:
            MPI.COMM_WORLD.Barrier()  # out of pycoll until rank 1 has timed out
            with pytest.raises(pycoll.Error):
                comm.barrier()


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "collective", ["allreduce", "reduce", "scan", "exscan", "bcast", "alltoall"]
)
def test_collectives_on_window_arrays(make, collective):
    n = 150_000
    for name in ALGORITHMS[collective]:
        with make(algorithms={collective: name}) as comm, comm.window(2 * n, "f8") as win:
            for style in range(3):
                xs = everyone(comm, n, seed=style)
                inside = (style + comm.rank) % 3  # ranks need not agree
                x = win.array[:n] if inside else np.empty(n)
                x[:] = xs[comm.rank]
                found = call(comm, collective, x, out=x if inside == 2 else win.array[n:])
                found = found if found is None else found.copy()
                win.array[:] = -1  # no peer may still be reading
                same(found, oracle(collective, xs, comm.rank))


@pytest.mark.ranks(1, 3, 7)
def test_fetch_add_hands_out_each_number_once(anyway):
    comm = anyway()
    with comm.window(3, np.int64) as win:
        taken = []
        for _ in range(150):
            taken.append(win.fetch_add(comm.size - 1, 1, at=1))
            win.write_reduce(comm.size - 1, [0, 0, 1])
        assert type(taken[0]) is np.int64 and taken == sorted(taken)
        same(np.sort(comm.allgather(taken)), np.arange(150 * comm.size))
        comm.barrier()
        same(win.fetch_add(comm.size - 1, [0, 0, 0]), [0, 150 * comm.size, 150 * comm.size])


@pytest.mark.ranks(3)
@pytest.mark.parametrize("n", [3, 400_000])
def test_fetch_add_of_an_array_keeps_its_shape(anyway, n):
    comm, tasks = anyway(), []
    after, before = (comm.rank + 1) % 3, (comm.rank - 1) % 3
    with comm.window(2 * n + 1) as win:
        win.array[1:] = values(comm.rank, 2 * n)
        comm.barrier()
        remove = comm.on_task(tasks.append)
        same(win.fetch_add(after, values(comm.rank, (n, 2)).T, 1), values(after, (2, n)))
        remove()
        comm.barrier()
        same(win.array[1:], values(comm.rank, 2 * n) + values(before, (n, 2)).T.reshape(-1))
        with pytest.raises(TypeError, match="value has dtype float32"):
            win.fetch_add(0, np.float32(1))
        with pytest.raises(ValueError, match="out of range"):
            win.fetch_add(0, 1, at=2 * n + 1)
    assert [(task.kind, task.op, task.nbytes) for task in tasks] == [("fetch_add", "sum", 16 * n)]


@pytest.mark.ranks(3)
def test_fetch_add_follows_the_virtual_clock(make):
    comm = make(timing="latency:1ms clock:virtual cpu-factor:0")
    with comm.window(1, int) as win:
        comm._engine.observer.timeline.reach(100 - comm.rank)
        time.sleep(0.1 * comm.rank)
        assert win.fetch_add(0, 1) == 2 - comm.rank
        assert comm.wtime() == pytest.approx(100 - comm.rank + 2e-3 * (comm.rank > 0), abs=1e-4)


@pytest.mark.ranks(4)
def test_ties_on_the_virtual_clock_go_by_rank_and_a_spin_takes_time(make):
    comm = make(timing="latency:100us clock:virtual cpu-factor:0", transport="shm")
    with comm.window(1, int) as win:
        comm._engine.observer.timeline.reach(100)
        time.sleep(0.05 * (4 - comm.rank))
        if comm.rank:
            assert [win.fetch_add(0, 1) for _ in range(3)] == [comm.rank - 1 + n for n in (0, 3, 6)]
        while not comm.rank and win.fetch_add(0, 0) < 9:
            pass


@pytest.mark.ranks(3)
def test_a_long_fetch_add_is_atomic(anyway):
    comm = anyway()
    with comm.window(1_200_000) as win:
        for _ in range(3):
            assert not np.ptp(win.fetch_add(0, np.ones(1_200_000)))
