"""Communicators made from an accelerated one. Each behaves the same at every call."""

import numpy as np
import pytest

import pycoll
from pycoll.transport.mpi.library import MPI
from tests.support import same

CALLS = 1100


def idup(comm):
    child, request = comm.Idup()
    request.Wait()
    return child


def sub(comm):
    cart = comm.Create_cart([comm.size, 1])
    child = cart.Sub([True, False])
    cart.Free()
    return child


def of_group(method):
    def make(comm):
        group = comm.Get_group()
        child = getattr(comm, method)(group)
        group.Free()
        return child

    return make


def grandchild(comm):
    child = comm.Split(0, -comm.rank)
    made = child.Dup()
    child.Free()
    return made


WAYS = {
    "Dup": lambda comm: comm.Dup(),
    "Dup_with_info": lambda comm: comm.Dup_with_info(MPI.INFO_NULL),
    "Clone": lambda comm: comm.Clone(),
    "Idup": idup,
    "Split": lambda comm: comm.Split(color=0, key=-comm.rank),
    "Split_type": lambda comm: comm.Split_type(MPI.COMM_TYPE_SHARED),
    "Create": of_group("Create"),
    "Create_group": of_group("Create_group"),
    "Create_cart": lambda comm: comm.Create_cart([comm.size], periods=[True]),
    "Sub": sub,
    "grandchild": grandchild,
}
GRAPHS = {
    "Create_graph": lambda comm: comm.Create_graph([0] * comm.size, []),
    "Create_dist_graph_adjacent": lambda comm: comm.Create_dist_graph_adjacent([], []),
}


@pytest.fixture
def parent(monkeypatch):
    monkeypatch.setenv("PYCOLL_TIMEOUT", "20")
    comm = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    yield comm
    comm.free()


def step(comm, number):
    """One call, whose data tell the step and the rank. The ranks spell it differently."""
    rank, size = comm.rank, comm.size
    root, ranks = number % size, np.arange(size)
    spell = [lambda x: x, lambda x: [x, MPI.DOUBLE]][(rank + number // 13) % 2]
    x, out = np.full(size, number + rank, "f8"), np.full(size, -1.0)
    total = size * number + sum(range(size))
    match number % 13:
        case 0 | 1:
            comm.Allreduce(spell(x), spell(out))
            same(out, np.full(size, total, "f8"))
        case 2:
            comm.Allreduce(MPI.IN_PLACE, spell(x), MPI.MAX)
            same(x, np.full(size, number + size - 1, "f8"))
        case 3:
            comm.Bcast(spell(x), root)
            same(x, np.full(size, number + root, "f8"))
        case 4:
            comm.Alltoall(spell(x), spell(out))
            same(out, ranks + float(number))
        case 5:
            comm.Gatherv(x[:1], [out, 1, ranks[::-1], "d"] if rank == root else None, root)
            same(out, ranks[::-1] + float(number) if rank == root else np.full(size, -1.0))
        case 6:
            comm.Scan(spell(x), spell(out))
            same(out, np.full(size, sum(range(number, number + rank + 1)), "f8"))
        case 7:
            assert comm.allreduce(number + rank) == total
        case 8:
            assert comm.bcast({number: rank}, root) == {number: root}
        case 9:
            assert comm.allgather((number, rank)) == [(number, peer) for peer in range(size)]
        case 10:
            pair = np.array([-rank, number + rank], np.intc)
            comm.Allreduce(MPI.IN_PLACE, [pair, MPI.INT_INT], MPI.MINLOC)
            assert pair.tolist() == [1 - size, number + size - 1]
        case 11:
            if rank == root:  # a refused call is no call, and the others never hear of it
                with pytest.raises(ValueError, match="count"):
                    comm.Allreduce(x, np.empty(size + 1))
            assert comm.scatter(range(number, number + size), root) == number + rank
        case 12:
            comm.Barrier()


def steps(comm, count=CALLS):
    for number in range(count):
        step(comm, number)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("way", WAYS)
def test_every_call_of_a_child_runs_on_pycoll(parent, way):
    comm = WAYS[way](parent)
    steps(comm)
    assert (comm.stats()["accelerated"], comm.stats()["delegated"]) == (CALLS, 0)
    comm.Free()
    assert comm == MPI.COMM_NULL and not comm
    steps(parent, 13)


@pytest.mark.ranks(3)
def test_halves_go_at_their_own_pace(parent):
    half = parent.Split(parent.rank % 2, -parent.rank)
    for number in range(CALLS):
        if half.size > 1 or number % 100 == 0:
            step(half, number)
        if number % 150 == 0:
            step(parent, number)
    half.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("way", ["Dup", "Split", "Create_cart"])
def test_open_requests_are_left_alone(parent, way):
    comm = WAYS[way](parent)
    rank, peer = comm.rank, 1 - comm.rank
    # Receives that would take any message of pycoll's, and sends that pycoll could take.
    anything, total = np.zeros(3), np.zeros(50_000)
    sent = [np.full(length, rank + 1.0) for length in (1, 50_000)]
    requests = [comm.Iallreduce(sent[1], total)]
    if rank == 0:
        requests += [comm.Isend(x, peer, tag) for tag, x in enumerate(sent)]
        requests += [comm.Irecv(anything)]
    for number in range(CALLS):
        mine, theirs, both = np.array([number + rank]), np.zeros(1, int), np.zeros(1, int)
        short = [comm.Iallreduce(mine, both)]
        short += [comm.Irecv(theirs, peer, 9) if rank else comm.Isend(mine, peer, 9)]
        step(comm, number)
        MPI.Request.Waitall(short)
        assert (both[0], theirs[0]) == (2 * number + 1, number * rank)
    if rank == 0:
        assert not requests[-1].Test()
    comm.Barrier()
    if rank == 1:
        for x in sent:
            comm.Recv(x)
            same(x, np.ones(len(x)))
        comm.Send(np.arange(3.0), peer)
    MPI.Request.Waitall(requests)
    same(total, np.full(50_000, 3.0))
    same(anything, np.arange(3.0) * (rank == 0))
    assert not comm.Iprobe()
    comm.Free()


@pytest.mark.ranks(2)
def test_ranks_may_order_a_call_and_the_parents_request_differently(parent):
    comm = parent.Dup()
    for number in range(CALLS):
        if comm.rank == 0:
            request = parent.Ibarrier()
            step(comm, number)
        else:
            step(comm, number)
            request = parent.Ibarrier()
        request.Wait()
    comm.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("way", ["Dup", "Create_cart"])
def test_two_objects_for_one_handle_are_one_communicator(parent, way):
    comm = WAYS[way](parent)
    other = type(comm)(comm)
    assert other == comm and other is not comm
    for number in range(CALLS):
        # The ranks favour different objects, and one makes new ones as it goes.
        choices = [other, comm, comm] if comm.rank else [comm, other, other, type(comm)(comm)]
        step(choices[number % len(choices)], number)
    assert other.stats() == comm.stats()
    (other if comm.rank else comm).Free()
    steps(parent, 13)


@pytest.mark.ranks(2)
def test_a_child_may_be_handed_to_accelerate(parent):
    child = parent.Dup()
    ways = [child, MPI.Intracomm(child), MPI.Intracomm.fromhandle(child.handle)]
    for way in ways[child.rank :] + ways[: child.rank]:
        comm = pycoll.accelerate(way)
        before = comm.stats()
        step(comm, 0)
        assert comm.stats() == before | {"accelerated": before["accelerated"] + 1}
        step(child, 7)
    child.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("way", WAYS)
def test_a_childs_first_call_is_checked_and_spoils_no_later_child(parent, way):
    comm = WAYS[way](parent)
    with pytest.raises(pycoll.MismatchError):
        comm.Allreduce(MPI.IN_PLACE, np.ones(3, ["i8", "f8"][comm.rank]))
    comm.Free()
    comm = WAYS[way](parent)
    steps(comm, 13)
    comm.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("then", ["itself", "Idup", "Create_group"])
def test_what_comes_of_an_idup_waits_in_no_first_call_and_no_free(parent, then):
    extra = parent.Split(MPI.UNDEFINED if parent.rank else 0)  # the ranks' memory now differs
    unused, first = idup(parent), idup(parent)
    comm = first if then == "itself" else WAYS[then](first)
    if parent.rank == 0:
        comm.bcast(1)
        unused.Free()
        parent.send(2, 1)
    else:
        assert (parent.recv(source=0), comm.bcast(None)) == (2, 1)
    for made in (extra, unused, first, comm):
        made.free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("free", ["Free", "free", "Disconnect", "as plain mpi4py"])
def test_a_handle_that_mpi_gives_out_again_starts_afresh(parent, free):
    for color, count in [(0, CALLS), (parent.rank, 13), (0, 13)]:
        comm = parent.Split(color, -parent.rank * (count == CALLS))
        steps(comm, count)
        if free == "as plain mpi4py":  # or as a C library would
            MPI.Intracomm(comm).Free()
        else:
            getattr(comm, free)()
        assert len(parent._state.session.context.sessions) == 1


@pytest.mark.ranks(2)
@pytest.mark.parametrize("calls", [0, 13])
def test_a_child_outlives_its_parent(parent, calls):
    steps(parent, 13)
    child = parent.Dup()
    steps(child, calls)
    parent.Free()
    steps(child)
    child.Free()


@pytest.mark.ranks(3)
def test_offspring_are_what_mpi4py_makes(parent):
    def facts(comm):
        kinds = MPI.Intracomm, MPI.Topocomm, MPI.Cartcomm, MPI.Graphcomm, MPI.Distgraphcomm
        found = [isinstance(comm, kind) for kind in kinds], bool(comm), comm == MPI.COMM_NULL
        if comm:
            steps(comm, 4)
            found += comm.rank, comm.size, comm.topology, comm.name, comm.Get_attr(keyval)
            found += (comm.topo,) if isinstance(comm, MPI.Cartcomm) else ()
        comm.free()
        return found

    keyval = MPI.Comm.Create_keyval(copy_fn=True)
    plain = MPI.COMM_WORLD.Dup()
    some = {
        "left out of Split": lambda comm: comm.Split(MPI.UNDEFINED if comm.rank == 1 else 0),
        "left out of Create_cart": lambda comm: comm.Create_cart([2]),
    }
    for comm in (plain, parent):
        comm.Set_attr(keyval, "inherited")
    for name, make in (WAYS | GRAPHS | some).items():
        assert facts(make(parent)) == facts(make(plain)), name
    plain.Free()
    MPI.Comm.Free_keyval(keyval)


@pytest.mark.ranks(3)
def test_an_intercommunicator_keeps_its_own_meaning(parent):
    side = parent.Split(parent.rank > 0)
    inter = side.Create_intercomm(0, parent, 0 if parent.rank else 1)
    assert isinstance(inter, MPI.Intercomm)
    assert inter.allgather(parent.rank) == ([0] if parent.rank else [1, 2])
    merged = inter.Merge(high=parent.rank == 0)
    assert merged.allgather(parent.rank) == [1, 2, 0]
    for comm in (merged, inter, side):
        comm.Free()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("calls", [0, 13])
def test_a_freed_communicator_gives_mpis_error(parent, calls):
    comm = parent.Dup()
    steps(comm, calls)
    comm.Free()
    x = np.ones(2)
    calls = {"Barrier": [], "Allreduce": [x, x.copy()], "Bcast": [x], "allgather": [1], "Free": []}
    for name, arguments in calls.items():
        with pytest.raises(MPI.Exception) as caught:
            getattr(comm, name)(*arguments)
        assert caught.value.Get_error_class() == MPI.ERR_COMM
    comm.free()
