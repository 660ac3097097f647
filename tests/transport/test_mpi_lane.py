"""The lanes over an MPI that delays and reorders all that it may."""

import contextlib
import pickle
import time

import numpy as np
import pytest

import pycoll
from pycoll.transport import channel
from pycoll.transport.mpi.group import MpiGroup
from pycoll.transport.mpi.lane import MpiLane
from tests.differential import Drawing
from tests.pycoll._runtime.test_messages import check_matching
from tests.support import everyone, oracle, same, values
from tests.transport import mpi_double
from tests.transport.mpi_double import Send

# Each lane has three tags: for heads, fragments and trailers.
STEP_TAGS, CONTROL_TAG = range(3 * channel.STEPS, 3 * channel.STEPS + 3), 3 * channel.CONTROL
LONG = 300_000  # doubles: several slices, and several fragments


@pytest.fixture(params=[0, 1], ids="seed{}".format)
def network(request, monkeypatch):
    network = mpi_double.Network(request.param)
    network.seed = request.param

    def lane(group, *arguments):
        return MpiLane(mpi_double.Comm(network, group.handle()), *arguments)

    monkeypatch.setattr(MpiGroup, "lane", lane)
    return network


def connect(timeout=30):
    return pycoll.Communicator(transport="mpi", timeout=timeout)


@pytest.mark.ranks(2, 3)
def test_drawn_calls_give_numpys_results(network):
    with connect() as comm:
        Drawing(comm, False, [network.seed]).run(60)


@pytest.mark.ranks(2, 3)
def test_messages_match_in_order(network):
    with connect() as comm:
        check_matching(comm, 2)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["gather", "allgather", "alltoall"])
@pytest.mark.parametrize("length", [2, 100])
def test_a_length_and_its_data_are_one_message(network, name, length):
    with connect() as comm:
        comm.barrier()
        inputs, lane = everyone(comm, length), comm._engine.lanes.get(channel.STEPS)
        before = lane.sent_to(1 - comm.rank)
        same(getattr(comm, name)(inputs[comm.rank]), oracle(name, inputs, comm.rank))
        assert lane.sent_to(1 - comm.rank) - before == (name != "gather" or comm.rank == 1)


@pytest.mark.ranks(2, 3)
def test_long_collectives_are_right_and_probe_nothing(network):
    with connect() as comm:
        for name in ["scatter", "gather", "bcast", "scan", "exscan", "allreduce", "alltoall"]:
            inputs = everyone(comm, LONG + 6)
            same(getattr(comm, name)(inputs[comm.rank]), oracle(name, inputs, comm.rank))
        probes = [network.calls["probe", tag] for tag in STEP_TAGS[1:]]
        assert probes == [0, 0] and network.calls["Isend", STEP_TAGS[1]]


@pytest.mark.ranks(2, 3)
def test_data_behind_its_length_may_wait_for_its_receiver(network):
    with connect(timeout=5) as comm:
        for length in range(500, 512):
            inputs = everyone(comm, length)
            same(comm.allgather(inputs[comm.rank]), np.concatenate(inputs))


@pytest.mark.ranks(2)
def test_a_repeated_gather_may_find_that_a_changed_length_has_come_already(network):
    """Rank 0 then hands over a finished plan, and its own length has yet to leave."""
    with connect() as comm:
        for step in range(12):
            for length in (9000, 9000, 9001 + step):
                inputs = [values(0, 9000), values(1, length)]
                if comm.rank == 0:
                    time.sleep(0.003)
                    comm._engine.lanes.get(channel.STEPS).has_frame(1)
                    for _ in range(20):
                        network.poll()
                same(comm.allgather(inputs[comm.rank]), np.concatenate(inputs))


@pytest.mark.ranks(2)
def test_repeated_short_calls_reuse_their_requests(network):
    with connect() as comm:
        for _ in range(200):
            assert comm.allreduce(np.ones(3))[0] == 2
        assert network.calls["Isend", STEP_TAGS[0]] < 20


def slow_down(network, comm):
    network.send_seconds = 1e-4
    for _ in range(5):
        comm.allreduce(np.ones(1))
        comm.sendrecv(np.ones(1), (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size)


@pytest.mark.ranks(2)
def test_on_a_slow_link_a_medium_payload_goes_with_its_head_in_pieces(network):
    piece, limit = 64_960 // 8, 131_072
    with connect() as comm:
        slow_down(network, comm)
        network.longest = 0
        for length in [*range(piece - 16, piece + 2), 2 * piece - 6, 3 * piece, limit, limit + 1]:
            assert network.longest <= 8 * piece
            before, xs = network.calls.copy(), everyone(comm, length)
            same(comm.allreduce(xs[comm.rank]), oracle("allreduce", xs, comm.rank))
            same(comm.sendrecv(xs[comm.rank], 1 - comm.rank, 1 - comm.rank), xs[1 - comm.rank])
            fragments = [tag for _, tag in network.calls - before if tag % 3 == 1]
            assert len(fragments) == (length > limit), length  # the allreduce is sliced


@pytest.mark.ranks(3)
def test_pieces_from_several_senders_make_whole_messages(network):
    with connect() as comm:
        slow_down(network, comm)
        lengths = [30_000, 3, 8_200, 60_000] * 6  # enough for a synchronous piece
        if comm.rank == 0:
            comm.sendrecv(np.ones(1), 2, 2)
            seen = [0, 0, 0]
            for _ in 2 * lengths:
                found, status = comm.recv(return_status=True)
                same(found, values(status.source, 2 * lengths[seen[status.source]])[::2])
                seen[status.source] += 1
        else:
            if comm.rank == 2:
                comm.sendrecv(np.ones(1), 0, 0)
            for length in lengths:
                comm.send(values(comm.rank, 2 * length)[::2], 0)


@pytest.mark.ranks(3)
def test_on_a_slow_link_medium_sends_soon_wait_for_a_receiver_that_waits_for_another(network):
    """Rank 0 would have to keep them all. Rank 1 lets it go on once rank 2 has come to a halt."""
    with connect() as comm:
        slow_down(network, comm)
        x = np.zeros(1 << 20, np.uint8)
        if comm.rank == 0:
            assert comm.recv(1) <= 17
            for _ in range(40):
                comm.recv(2)
        elif comm.rank == 1:
            count, request, heard_at = 0, comm.irecv(2), time.monotonic()
            while count < 40 and time.monotonic() < heard_at + 0.5:
                if request.test():
                    count, request, heard_at = count + 1, comm.irecv(2), time.monotonic()
            comm.send(count, 0)
            while request.wait() < 40:
                request = comm.irecv(2)
        else:
            for number in range(40):
                comm.send(x, 0)
                comm.send(number, 1)
            comm.send(40, 1)


@pytest.mark.ranks(2)
def test_a_medium_isend_that_has_yet_to_move_holds_up_no_later_message(network):
    with connect(timeout=10) as comm:
        x = values(0, 40_000)
        if comm.rank == 0:
            network.holds = lambda request: (
                isinstance(request, Send) and len(request.data) >= x.nbytes
            )
            requests = [comm.isend(x, 1, tag=1), comm.isend(7, 1, tag=2)]
        else:
            assert comm.recv(0, tag=2) == 7
        network.barrier()
        network.holds = lambda request: False
        if comm.rank == 0:
            pycoll.waitall(requests)
        else:
            same(comm.recv(0, tag=1), x)


ONE_WAY = {
    "bcast": (lambda c, x: c.bcast(x), lambda c, out: c.bcast(None, out=out)),
    "reduce": (lambda c, x: c.reduce(x, root=1), lambda c, out: c.reduce(out, root=1, out=out)),
    "send": (lambda c, x: c.send(x, 1), lambda c, out: c.recv(out=out)),
}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("length", [10_000, LONG])
@pytest.mark.parametrize("name", ONE_WAY)
def test_data_that_was_taken_back_is_no_result_however_late_the_news(network, name, length):
    give, take = ONE_WAY[name]
    with connect(timeout=0.2) as comm:
        x = pickle.loads(pickle.dumps(np.ones(length), 4))  # writable, though `bytes` holds it
        if comm.rank == 0:
            network.holds = lambda request: request.tag % 3 == 1 or request.tag == CONTROL_TAG
            with pytest.raises(pycoll.CollectiveTimeoutError):
                give(comm, x)
            x[:] = -1
            network.holds = lambda request: request.tag == CONTROL_TAG
        network.barrier()
        try:
            if comm.rank == 1:
                with pytest.raises(pycoll.Error):
                    take(comm, x)
        finally:
            network.barrier()
            network.holds = lambda request: False
            network.settle()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("length", [10_000, LONG])
@pytest.mark.parametrize("name", ONE_WAY)
def test_nothing_is_written_into_out_after_its_call_has_failed(network, name, length):
    give, take = ONE_WAY[name]
    with connect(timeout=0.2) as comm:
        x = np.ones(length)
        with contextlib.suppress(pycoll.Error), comm.guard():
            if comm.rank == 0:
                give(comm, x)
            else:
                network.holds = lambda request: request.tag % 3 == 1
                try:
                    take(comm, x)
                finally:
                    x[:] = -1
                    network.holds = lambda request: False
        network.settle()
        assert (x == (-1 if comm.rank else 1)).all()
        same(comm.bcast(values(comm.rank, length)), values(0, length))


@pytest.mark.ranks(2)
def test_long_sends_work_again_after_one_was_voided_in_a_guard(network):
    with connect() as comm:
        x = values(comm.rank, LONG)

        def fail():
            network.holds = lambda request: request.tag % 3 == 1
            try:
                comm.send(x, 1) if comm.rank == 0 else {}["input"]
            finally:
                network.holds = lambda request: False

        with pytest.raises((KeyError, pycoll.PeerError)), comm.guard():
            fail()
        same(comm.sendrecv(x, 1 - comm.rank, 1 - comm.rank), values(1 - comm.rank, LONG))


@pytest.mark.ranks(2)
def test_a_long_request_reaches_its_peer_while_the_root_is_in_an_mpi_call(network):
    with connect(timeout=5) as comm:
        comm.bcast(np.ones(20_000))  # so that no header has to go first
        request = comm.ibcast(values(comm.rank, 20_000))
        try:
            if comm.rank == 1:
                request.wait()
        finally:
            network.barrier()
        same(request.wait(), values(0, 20_000))


@pytest.mark.ranks(2)
def test_a_long_isend_keeps_what_it_was_given(network):
    with connect(timeout=0.2) as comm:
        x = np.ones(LONG)
        if comm.rank == 0:
            network.holds = lambda request: request.tag % 3 == 1 or request.tag == CONTROL_TAG
            with pytest.raises(pycoll.CollectiveTimeoutError):
                comm.isend(x, 1).wait()
            x[:] = -1
            network.holds = lambda request: request.tag == CONTROL_TAG
        network.barrier()
        found = comm.recv(0) if comm.rank else np.ones(LONG)
        network.barrier()
        network.holds = lambda request: False
        network.settle()
    same(found, np.ones(LONG))
