"""With many ranks, a long wait is told to a few at first. Here, eight count as many."""

import time

import numpy as np
import pytest

import pycoll
from pycoll._faults import monitor
from pycoll.transport import channel

pytestmark = pytest.mark.ranks(8)


@pytest.fixture(autouse=True)
def many(monkeypatch):
    monkeypatch.setattr(monitor, "FEW_RANKS", 1)


def test_a_straggler_costs_each_rank_a_few_messages(fast):
    fast.barrier()
    time.sleep(1.2 * (fast.rank == 3))
    assert fast.bcast(np.full(2, fast.rank), 3).tolist() == [3, 3]
    lane = fast._engine.lanes.get(channel.CONTROL)
    told = {peer for peer in range(8) if lane.sent_to(peer)}
    counts = fast.allgather(len(told))
    assert 0 < max(counts) <= 3  # those beside it, and the one that it needs


def test_distant_ranks_that_wait_for_each_other_are_named_before_all_are_told(make):
    comm, to_all = make(algorithms="bcast=flat"), []

    def tell(kind, tell=comm._engine.faults.tell, **details):
        to_all.append(kind == "stalled" and not details["only"])
        tell(kind, **details)

    comm._engine.faults.monitor._tell = tell
    with pytest.raises(pycoll.MismatchError, match="root=2") as caught, comm.guard():
        comm.bcast(None, 2 if comm.rank == 6 else 6)
    assert "root=6" in str(caught.value) and not any(to_all)


def test_a_timeout_names_the_straggler_alone(make, mpi_comm):
    comm = make(timeout=4)
    if comm.rank != 5:
        with pytest.raises(pycoll.CollectiveTimeoutError) as caught:
            comm.allreduce(np.ones(3))
        assert list(caught.value.missing) == [5]
    mpi_comm.Barrier()
    if comm.rank == 5:
        with pytest.raises(pycoll.PeerError):
            [comm.allreduce(np.ones(3)), comm.barrier()]
