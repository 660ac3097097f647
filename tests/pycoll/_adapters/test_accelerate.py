"""The adapter against plain mpi4py, with different data on each rank."""

import array
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pycoll
from pycoll.transport.mpi.library import MPI
from tests.support import values


def both(function, delegated=0):
    """Run `function(comm, rank, size)` on each kind of communicator, and compare what it gives."""
    plain = MPI.COMM_WORLD.Dup()
    fast = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    expected, found = (list(function(comm, comm.rank, comm.size)) for comm in (plain, fast))
    assert [pickle.dumps(item) for item in found] == [pickle.dumps(item) for item in expected]
    assert fast.stats()["delegated"] == delegated < fast.stats()["accelerated"]
    plain.Free()
    fast.Free()


@pytest.mark.ranks(3)
def test_an_op_that_differs_between_ranks_gives_one_result():
    comm = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    rank = comm.rank
    made = MPI.Op.Create(lambda a, b, datatype: a + b + rank)
    for op in (made, np.frompyfunc(lambda a, b: a + b + rank, 2, 1), {1: rank}.get):
        assert len(set(comm.allgather(comm.allreduce(1, op)))) == 1
    made.Free()
    comm.Free()


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("name", ["allreduce", "scan", "exscan", "reduce"])
@pytest.mark.parametrize(("other", "shown"), [(MPI.MAX, "max"), (min, "min"), (pow, "a function")])
def test_lower_case_reductions_compare_their_ops(name, other, shown):
    for x in (1.0, np.ones(3), "text"):
        comm = pycoll.accelerate(MPI.COMM_WORLD.Dup())
        getattr(comm, name)(x, MPI.SUM)
        with pytest.raises(pycoll.MismatchError) as caught:  # noqa: PT012 (a leaf only sends)
            getattr(comm, name)(x, other if comm.rank == 1 else MPI.SUM)
            comm.barrier()
        assert "op=sum" in str(caught.value) and f"op={shown}" in str(caught.value)
        comm.Free()


@pytest.mark.ranks(1, 2, 3, 5)
@pytest.mark.parametrize("n", [0, 3, 50_000])
def test_buffers(n):
    def calls(comm, rank, size):
        root = size - 1
        comm.Barrier()
        spellings = [
            lambda a: a,
            lambda a: [a, MPI.DOUBLE],
            lambda a: (a.reshape(1, -1), None, "d"),
        ]
        for spell in spellings[rank % 3 :] + spellings[: rank % 3]:
            for name, sent, received, rest in [
                *(("Scatter", size, 1, [root]), ("Gather", 1, size, [root])),
                *(("Allgather", 1, size, []), ("Alltoall", size, size, [])),
                *(
                    ("Reduce", 1, 1, [MPI.MAX, root]),
                    ("Allreduce", 1, 1, []),
                    ("Scan", 1, 1, [MPI.PROD]),
                ),
                *(("Exscan", 1, 1, []), ("Reduce_scatter_block", size, 1, [])),
                *(("Gatherv", 1, size, [root]), ("Alltoallv", size, size, [])),
            ]:
                out = np.full(n * received, -1.0)
                getattr(comm, name)(spell(values(rank, n * sent)), spell(out), *rest)
                yield out if name != "Reduce" or rank == root else None
            for name, blocks in [
                ("Allreduce", 1),
                ("Scan", 1),
                ("Allgather", size),
                ("Alltoall", size),
            ]:
                getattr(comm, name)(MPI.IN_PLACE, spell(out := values(rank, n * blocks)))
                yield out
            comm.Bcast(spell(out := values(rank, n)), root)
            yield out

    both(calls)


@pytest.mark.ranks(2, 3)
def test_a_repeated_alltoall_in_place_follows_its_data_and_counts():
    def calls(comm, rank, size):
        for step in range(24):
            counts = [(rank + peer + step // 4) % 3 * 700 for peer in range(size)]
            out = values(rank, sum(counts), seed=step)
            time.sleep(0.002 * (step % 4 == 3 and rank == step // 4 % size))
            comm.Alltoallv(MPI.IN_PLACE, [out, counts])
            yield out

    both(calls)


@pytest.mark.ranks(3, 5)
def test_vectors_derived_datatypes_and_what_is_left_to_mpi():
    def calls(comm, rank, size):
        counts, gaps = list(range(size)), [7 * (size - 1 - r) for r in range(size)]
        whole, part = values(rank, 7 * size, "i4"), np.zeros(rank, "i4")
        comm.Scatterv([whole, counts, gaps, MPI.INT], part, 1)
        yield part.copy()
        comm.Allgatherv(part + 1, [whole, (counts, gaps)])
        comm.Gatherv(MPI.IN_PLACE if rank == 2 else part, [whole, counts] if rank == 2 else None, 2)
        yield whole.copy()
        comm.Reduce_scatter(values(rank, sum(counts), "i4"), part, op=MPI.BXOR)
        yield part
        every_other = MPI.INT.Create_vector(3, 1, 2).Commit()
        comm.Bcast([whole, 1, every_other] if rank < 2 else [whole, (3, 4), MPI.INT])
        every_other.Free()
        yield whole
        comm.Allreduce(np.asfortranarray(values(rank, (2, 3))), out := array.array("d", [0] * 6))
        yield out
        comm.Allreduce(values(rank, 4, "i4"), out := np.zeros(4, "i4"), MPI.LAND)
        yield out
        own = MPI.Op.Create(lambda left, right, datatype: None)
        comm.Allreduce(values(rank, 4, "i4"), out := np.zeros(4, "i4"), own)
        own.Free()
        yield out

    both(calls, delegated=1)


@pytest.mark.ranks(1, 3)
def test_objects():
    def calls(comm, rank, size):
        each = [(rank, peer) for peer in range(size)]
        yield comm.bcast({rank}, size - 1), comm.scatter(each), comm.gather(rank), comm.barrier()
        yield (
            comm.allgather(each),
            comm.alltoall(each),
            comm.allreduce([rank]),
            comm.scan(str(rank)),
        )
        yield (
            comm.reduce(rank, MPI.MAX),
            comm.exscan(rank + 1),
            comm.allreduce((-rank, rank), MPI.MINLOC),
        )
        yield comm.allreduce(bytes(10**5 * (rank == 0)))

    both(calls, delegated=MPI.COMM_WORLD.size > 2)


@pytest.mark.ranks(4)
def test_children_are_accelerated():
    world = pycoll.accelerate(MPI.COMM_WORLD)
    cart = world.Create_cart([2, 2])
    assert (
        isinstance(cart, MPI.Cartcomm)
        and isinstance(world, MPI.Intracomm)
        and world == MPI.COMM_WORLD
    )
    for comm in (
        world.Dup(),
        world.Split(world.rank % 2),
        world.Create(world.group),
        cart.Sub([1, 0]),
        cart,
    ):
        assert comm.allreduce(1) == comm.size
        assert (comm.stats()["accelerated"], comm.stats()["delegated"]) == (1, 0)
        comm.Free()
        assert not comm


@pytest.mark.ranks(2)
def test_a_call_that_one_rank_has_to_repeat_is_no_call():
    comm = pycoll.accelerate(MPI.COMM_WORLD).Dup()
    if comm.rank == 0:
        for call in (comm.bcast, comm.allgather, comm.scatter, comm.Bcast):
            with pytest.raises((TypeError, ValueError)):
                call(iter(i for i in ()))
    assert comm.allreduce(1) == 2
    comm.Free()


@pytest.mark.ranks(2)
def test_threads_make_their_first_calls_in_any_order():
    world = pycoll.accelerate(MPI.COMM_WORLD)
    comms = [pycoll.accelerate(world.Dup()) for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(comms[world.rank].allreduce, 1)
        time.sleep(0.1)
        second = threads.submit(comms[1 - world.rank].allreduce, 1)
        assert first.result() == second.result() == 2
    for comm in comms:
        comm.Free()


@pytest.mark.ranks(4)
@pytest.mark.parametrize("straggler", [1, 3])
def test_the_jobs_stragglers_are_ranks_of_the_world(monkeypatch, straggler):
    monkeypatch.setenv("PYCOLL_TIMING", f"straggler:{straggler}:5ms")
    monkeypatch.setattr("pycoll._pmpi.job.is_needless", True)
    world = pycoll.accelerate(MPI.COMM_WORLD.Dup())  # which keeps the timing until freed
    half = world.Split(world.rank // 2)
    half.Barrier()
    assert half._state.session.engine.observer.timed_rank.lag == 0.005 * (world.rank == straggler)
    with pycoll.Communicator(half, timing="straggler:1:5ms") as own:
        assert own._engine.observer.timed_rank.lag == 0.005 * half.rank
    monkeypatch.setenv("PYCOLL_TIMING", "straggler:4:5ms")
    with pytest.raises(pycoll.ConfigError, match="the ranks are 0 to 3"):
        pycoll.Communicator(half)
    half.Free()
    world.Free()


@pytest.mark.ranks(2)
def test_a_tensors_capsule_is_held_and_not_consumed():
    """As mpi4py does. Some exporters free a tensor's description along with its capsule."""
    x, capsules, holders = np.ones(3), [], []

    class Exporter:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            capsules.append(x.__dlpack__(**options))
            return capsules[-1]

    class Count:
        def __index__(self):  # which is read once the buffer has been
            holders.append(sys.getrefcount(capsules[-1]))
            return 3

    for comm in (MPI.COMM_WORLD, pycoll.accelerate(MPI.COMM_WORLD)):
        comm.Allreduce(MPI.IN_PLACE, [Exporter(), Count(), MPI.DOUBLE])
    assert x.tolist() == [4.0] * 3 and holders[0] == holders[-1]
    assert not [capsule for capsule in capsules if "used_" in repr(capsule)]
