"""A closed child's engine serves the next one of the same ranks, and nothing shows through."""

import random

import numpy as np
import pytest

import pycoll
from pycoll.transport.mpi.library import MPI


@pytest.mark.ranks(2)
def test_a_closed_child_stays_closed_once_its_engine_is_used_again(comm):
    first = comm.split(0)
    request, guard = first.iallreduce(1), first.guard()
    first.close()
    comm.barrier()
    with comm.split(0) as second:
        for use in (
            guard.__enter__,
            first.barrier,
            first.dup,
            lambda: first.send(1, 0),
            lambda: first.mpi,
        ):
            with pytest.raises(pycoll.Error, match="closed"):
                use()
        first.close()
        assert request.wait() == 2 and second.allreduce(2) == 4
        assert repr(second) != repr(first) and second.mpi.allreduce(1) == 2


@pytest.mark.ranks(2)
def test_a_message_that_was_never_received_reaches_no_later_child(comm):
    for tag in range(6):
        with comm.dup() as child:
            assert child.iprobe() is None
            child.barrier()
            if tag % 2 and comm.rank == 0:
                child.send(tag, 1, tag)


@pytest.mark.ranks(3, 4)
def test_children_of_changing_ranks_and_lifetimes(comm):
    rng, living = random.Random(7), []
    for step in range(300):
        colors = [rng.choice([0, 0, 0, 1, None]) for _ in range(comm.size)]
        order = rng.choice([1, 1, -1])
        child = comm.split(colors[comm.rank], order * comm.rank)
        ranks = [rank for rank in range(comm.size) if colors[rank] == colors[comm.rank]][::order]
        living.append((child, ranks))
        for child, ranks in living:
            if child is not None:
                found = child.allgather(np.array([comm.rank + step]))
                assert found.tolist() == [rank + step for rank in ranks]
        while living and (step == 299 or rng.random() < 0.6):
            if (child := living.pop(rng.randrange(len(living)))[0]) is not None:
                child.close()


@pytest.mark.ranks(3)
def test_a_guard_recovers_a_child_that_was_made_after_an_uneven_split(comm):
    part = comm.split(None if comm.rank == 0 else 1)
    with comm.dup() as child:
        with pytest.raises((KeyError, pycoll.PeerError)), comm.guard():  # noqa: PT012
            if comm.rank == 0:
                raise KeyError
            child.allreduce(np.ones(3))
        assert child.allreduce(1) == 3
    if part is not None:
        part.close()


@pytest.mark.ranks(2)
def test_a_duplicate_has_its_parents_topology_and_attributes_whatever_was_closed_before():
    cart, keyval = MPI.COMM_WORLD.Create_cart([2]), MPI.Comm.Create_keyval(copy_fn=True)
    with pycoll.Communicator(cart) as comm:
        comm.split(0, comm.rank).close()
        with comm.dup() as child:
            assert child.mpi.topology == MPI.CART
        comm.dup().close()
        comm.mpi.Set_attr(keyval, "late")
        with comm.dup() as child:
            assert child.mpi.Get_attr(keyval) == "late"
    cart.Free()
    MPI.Comm.Free_keyval(keyval)
