"""sendrecv, PROC_NULL, and the mpi4py communicator beside pycoll's messages."""

import numpy as np
import pytest

import pycoll
from tests.support import laid_out, same, values

LENGTHS = [0, 1, 100, 8192, 8193, 50_000, 600_000]


@pytest.fixture
def nobody():
    from mpi4py import MPI

    return MPI.PROC_NULL


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("shift", [0, 1])
def test_a_ring(fast, shift):
    after, before = (fast.rank + shift) % fast.size, (fast.rank - shift) % fast.size
    for n in LENGTHS:
        x, expected = values(fast.rank, n, seed=n), values(before, n, seed=n)
        same(fast.sendrecv(x, after, before), expected)
        for layout in ("C", "strided"):
            own = laid_out(x, layout)
            assert fast.sendrecv(own, after, None, sendtag=n, recvtag=n, out=own) is own
            same(own, expected)
        room = np.append(x, 0)
        same(fast.sendrecv(room[:-1], after, before, out=room[1:]), expected)
    assert fast.sendrecv(fast.rank + 0.5, after, before) == before + 0.5


@pytest.mark.ranks(3)
def test_a_line_ends_in_nobody(fast, nobody):
    after, before = [1, 2, nobody][fast.rank], [nobody, 0, 1][fast.rank]
    for n in LENGTHS:
        x = values(fast.rank, n)
        same(fast.sendrecv(x, after, before), values(before, n) if fast.rank else None)
        assert fast.sendrecv(x, after, before, out=x) is x
        same(x, values(max(fast.rank - 1, 0), n))


@pytest.mark.ranks(2)
def test_nothing_goes_to_or_comes_from_nobody(fast, nobody):
    out = np.ones(3)
    fast.send(out, nobody)
    fast.send_object(out, nobody)
    assert fast.isend(out, nobody).test()
    assert fast.recv(nobody) is fast.recv_object(nobody) is None
    assert fast.sendrecv(1, nobody, nobody, out=out) is fast.recv(nobody, out=out) is out
    request = fast.irecv(nobody, 3, out=out)
    assert request.wait() is out and request.status == fast.probe(nobody, 3) == (nobody, 3, 0)
    fast.barrier()
    assert fast.iprobe() is None and out.tolist() == [1, 1, 1]


@pytest.mark.ranks(2)
@pytest.mark.parametrize("source", ["nobody", "itself"])
def test_long_sends_that_are_received_only_later_do_not_deadlock(make, nobody, source):
    comm = make(timeout=3)
    comm.send(0, comm.rank)
    source = nobody if source == "nobody" else comm.rank
    comm.sendrecv(values(comm.rank, 200_000), 1 - comm.rank, source)
    same(comm.recv(1 - comm.rank), values(1 - comm.rank, 200_000))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("n", [3, 200_000])
def test_an_out_that_does_not_fit_still_lets_the_send_finish(fast, n):
    x = values(fast.rank, n)
    if fast.rank:
        same(fast.sendrecv(x, 0, 0), values(0, n))
    else:
        with pytest.raises(ValueError, match="out has shape"):
            fast.sendrecv(x, 1, 1, out=np.zeros(2))
        x[:] = -1
    assert fast.allreduce(1) == 2


@pytest.mark.ranks(2)
def test_a_refused_sendrecv_neither_sends_nor_receives(fast):
    peer = 1 - fast.rank
    for kind, wrong in [
        *[(ValueError, {name: n}) for name in ("dest", "source") for n in (2, -9, 2**32, 2**70)],
        *[(ValueError, {name: n}) for name in ("sendtag", "recvtag") for n in (-1, 2**63, 2**70)],
        (TypeError, {"dest": None}),
        (TypeError, {"sendtag": None}),
        (TypeError, {"x": object()}),
        (TypeError, {"out": [0]}),
    ]:
        with pytest.raises(kind):
            fast.sendrecv(**{"x": -1, "dest": peer, "source": peer} | wrong)
    assert fast.sendrecv(fast.rank, peer, peer, sendtag=2**63 - 1) == peer


@pytest.mark.ranks(3)
def test_the_mpi4py_communicator_has_the_same_ranks_and_its_own_messages(fast):
    with fast.split(fast.rank > 0, -fast.rank) as part:
        for comm in (fast, part):
            own, rank, size = comm.mpi, comm.rank, comm.size
            assert (own.rank, own.size) == (rank, size)
            assert own.allgather(fast.rank) == comm.allgather_object(fast.rank)
            listening, theirs = comm.irecv(), own.irecv()
            assert comm.allreduce(np.ones(50_000))[0] == size
            assert not (theirs.Test() or listening.test())
            comm.barrier()
            comm.send("ours", (rank + 1) % size)
            own.send("theirs", (rank + 1) % size)
            assert (theirs.wait(), listening.wait()) == ("theirs", "ours")
    assert not own
    with pytest.raises(pycoll.Error, match="closed"):
        _ = part.mpi
