"""Objects that hold arrays, against what a pickle in band gives."""

import operator
import pickle

import numpy as np
import pytest

import pycoll
from pycoll.transport.mpi.library import MPI
from tests.support import same


def drawn(*seed):
    rng = np.random.default_rng(seed)
    held = {"seed": seed}
    for number, length in enumerate(rng.choice([0, 3, 600, 5000, 90_000], rng.choice([0, 1, 4]))):
        array = rng.random((length, 2))
        held[number] = [array, array.T, array[::2], array.astype(">f4"), array][rng.integers(5)]
        held[number].flags.writeable = rng.random() < 0.8
    if rng.random() < 0.3:
        held["raw"] = pickle.PickleBuffer((bytes, bytearray)[rng.integers(2)](rng.bytes(20_000)))
    return rng.random(rng.choice([4, 9000])) if rng.random() < 0.2 else held


def check(found, given):
    expected = pickle.loads(pickle.dumps(given, 5))
    assert type(found) is type(expected)
    if isinstance(expected, list):
        assert len(found) == len(given)
        for pair in zip(found, given, strict=True):
            check(*pair)
    elif isinstance(expected, dict):
        assert list(found) == list(given)
        check(list(found.values()), list(given.values()))
    elif isinstance(expected, np.ndarray):
        same(found, expected)
        for flag in ("writeable", "aligned", "c_contiguous", "f_contiguous"):
            assert getattr(found.flags, flag) == getattr(expected.flags, flag), flag
        assert not np.may_share_memory(found, given)
        owner = found
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        assert memoryview(owner).nbytes == found.nbytes  # so it keeps no other alive
    else:
        assert found == expected


def check_calls(comm, suffix):
    def method(name):
        return getattr(comm, name + suffix)

    rank, ranks = comm.rank, range(comm.size)
    for seed in range(7):
        root, mine = seed % comm.size, drawn(seed, rank, 0)
        each = [drawn(seed, rank, dest) for dest in ranks]
        for _ in range(3):  # a repeat may run inline
            check(method("bcast")(mine, root), mine if rank == root else drawn(seed, root, 0))
        check(method("scatter")(each, root), drawn(seed, root, rank))
        everyone = [mine if peer == rank else drawn(seed, peer, 0) for peer in ranks]
        check(method("gather")(mine, root), everyone if rank == root else None)
        check(method("allgather")(mine), everyone)
        check(method("alltoall")(each), [drawn(seed, peer, rank) for peer in ranks])
        check(method("reduce")([mine], operator.add, root), everyone if rank == root else None)
        check(method("allreduce")([mine], operator.add), everyone)
        check(method("scan")([mine], operator.add), everyone[: rank + 1])


@pytest.mark.ranks(1, 2, 3, 7)
def test_collectives(anyway):
    check_calls(anyway(), "_object")


@pytest.mark.ranks(1, 2, 3, 5)
def test_through_the_adapter(transport, monkeypatch):
    monkeypatch.setenv("PYCOLL_TRANSPORT", transport)
    comm = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    check_calls(comm, "")
    comm.Free()


@pytest.mark.ranks(2, 3)
def test_messages(anyway):
    comm = anyway()
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    many = [np.full(2100, number) for number in range(700)]  # more than a head has room for
    for seed in range(12):
        comm.send_object(drawn(seed, comm.rank), after)
        check(comm.recv_object(before), drawn(seed, before))
    comm.send_object(many, after)
    assert comm.probe(before).nbytes > 700 * 16_800
    check(comm.recv_object(before), many)
    check(comm.bcast_object(many), many)


@pytest.mark.ranks(3)
def test_a_generator_may_fill_one_array_again(fast):
    def filled(array):
        for dest in range(fast.size):
            array[:] = 10 * fast.rank + dest
            yield array

    same(fast.scatter_object(filled(np.zeros(9000))), np.full(9000, fast.rank, float))
    for source, found in enumerate(fast.alltoall_object(filled(np.zeros(9000)))):
        same(found, np.full(9000, 10 * source + fast.rank, float))


class Staged:
    """It is pickled by way of an array that all share."""

    stage = np.zeros(9000)

    def __init__(self, value):
        self.value = value

    def __reduce__(self):
        self.stage[:] = self.value
        return np.max, (self.stage[:],)


@pytest.mark.ranks(3)
def test_objects_may_fill_one_array_as_they_are_pickled(fast):
    accelerated, rank = pycoll.accelerate(MPI.COMM_WORLD.Dup()), fast.rank
    sent = [Staged(10 * rank + dest) for dest in range(3)]
    for call in (fast.alltoall_object, accelerated.alltoall):
        assert call(sent) == [rank, 10 + rank, 20 + rank]
    for call in (fast.bcast_object, accelerated.bcast):
        assert call(sent) == [0, 1, 2]
    accelerated.Free()


@pytest.mark.ranks(3)
def test_broadcasts_that_repeat_a_length_mix_with_all_others(comm):
    rng = np.random.default_rng(5)
    for step in range(120):
        kind, root = rng.choice(["same", "same", "same", "longer", "array", "bad"]), step // 40
        if kind == "bad":
            with pytest.raises((AttributeError, pickle.PicklingError, pycoll.PeerError)):
                comm.bcast_object(lambda: 0, root)
            continue
        value = {"same": step / 7, "longer": "x" * step, "array": np.full(5000, step)}[kind]
        found = comm.bcast_object({"value": value} if comm.rank == root else None, root)
        np.testing.assert_equal(found, {"value": value})


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("n", [3, 50_000, 1_500_000])
def test_an_object_may_be_changed_once_isend_object_has_returned(anyway, n):
    comm = anyway()
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    early = comm.irecv_object(tag=2)
    given = {"a": np.full(n, comm.rank), "b": [bytes(n), np.arange(n)]}
    sends = [comm.isend_object(given, after, tag) for tag in (1, 2, 3)]
    given["a"][:] = -1
    given["b"].clear()
    comm.barrier()
    first, status = comm.recv_object(before, 1, return_status=True)
    third, last = comm.irecv_object(return_status=True).wait()
    for found in (first, early.wait(), third):
        assert np.array_equal(found["a"], np.full(n, before)) and found["a"].flags.writeable
        assert found["b"][0] == bytes(n) and np.array_equal(found["b"][1], np.arange(n))
    assert status[:2] == (before, 1) and status.nbytes > 17 * n
    assert (early.status[:2], last[:2]) == ((before, 2), (before, 3))
    assert pycoll.waitall(sends) == [None] * 3
