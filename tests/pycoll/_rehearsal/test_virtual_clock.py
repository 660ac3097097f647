"""The virtual clock on real ranks. With `cpu-factor:0` it is exact, even on a busy machine."""

import time

import numpy as np
import pytest

import pycoll
from pycoll import Timing
from pycoll._rehearsal.timed_rank import TimedRank
from pycoll._rehearsal.uplink import NBYTES, SharedUplink
from pycoll._trace import reading
from pycoll.collectives.registry import COLLECTIVES
from tests.support import call, everyone, oracle, same

VIRTUAL = "clock:virtual cpu-factor:0"
HOSTS = "ranks-per-host:2 local-latency:1us local-bandwidth:10GBps"
MEGABYTE = np.ones(1_000_000 - 16, "u1")  # with its envelope


def timed(comm, action):
    """Its seconds on this rank, from a moment that all ranks share."""
    latest = comm.allreduce(comm.wtime(), "max") + 100
    comm._engine.observer.timeline.reach(latest)
    action()
    return comm.wtime() - latest


def test_the_new_keys_parse_back():
    timing = Timing.parse(f"ethernet-1g {HOSTS} {VIRTUAL}")
    assert Timing.parse(str(timing)) == timing == Timing.parse(timing.to_xml())
    assert timing != Timing.parse(f"ethernet-1g {HOSTS} cpu-factor:0")


def test_the_simulator_places_ranks_on_hosts():
    timing = "latency:1s bandwidth:1MBps ranks-per-host:4 local-latency:1ms"

    def simulate(collective, algorithm=None, nbytes=8):
        return pycoll.simulate(
            collective, ranks=8, nbytes=nbytes, timing=timing, algorithm=algorithm
        )

    assert simulate("scan", "chain").seconds == pytest.approx(6e-3 + 1 + 24e-6)
    assert simulate("allreduce").algorithm == "hierarchical"
    # Each host's four ranks send four blocks each over its one link.
    assert simulate("alltoall", "flat", 19_984).seconds == pytest.approx(1 + 16 * 0.02)


@pytest.mark.ranks(5)
@pytest.mark.parametrize("hosts", ["", HOSTS])
def test_real_ranks_are_charged_what_the_simulator_charges(make, hosts):
    timing = f"latency:10us bandwidth:1GBps or:2us {VIRTUAL} {hosts or 'os:1us'}"
    comm = make(timing=timing)
    for collective in COLLECTIVES:
        for part in (2, 60_000):
            whole = collective in ("scatter", "reduce_scatter", "alltoall")
            xs, results = everyone(comm, part * comm.size if whole else part * 24, "u1"), []
            seconds = timed(comm, lambda: results.append(call(comm, collective, xs[comm.rank])))  # noqa: B023
            same(results[0], oracle(collective, xs, comm.rank))
            nbytes = part if whole else part * 24
            predicted = pycoll.simulate(collective, ranks=comm.size, nbytes=nbytes, timing=timing)
            expected = predicted.rank_seconds[comm.rank]
            if hosts:  # which of a host's ranks goes first may depend on the room in real buffers
                seconds, expected = comm.allreduce(seconds, "max"), predicted.seconds
            assert seconds == pytest.approx(expected, abs=1e-10), collective


@pytest.mark.ranks(4)
def test_a_hosts_ranks_queue_for_its_link(make):
    comm = make(timing=f"latency:1s bandwidth:1MBps ranks-per-host:2 local-latency:1ms {VIRTUAL}")

    def across():
        time.sleep(0.05 * (comm.rank == 0))  # which must not cost it its turn
        comm.send(MEGABYTE, comm.rank + 2) if comm.rank < 2 else comm.recv()

    assert timed(comm, across) == pytest.approx([2, 3, 2, 3][comm.rank])
    within = timed(comm, lambda: comm.sendrecv(MEGABYTE, comm.rank ^ 1, comm.rank ^ 1))
    assert within == pytest.approx(1e-3)
    with comm.split(comm.rank % 2) as apart:
        assert timed(apart, apart.barrier) == pytest.approx(1 + 16e-6)


@pytest.mark.ranks(3)
def test_requests_end_in_the_order_of_the_model(make):
    comm = make(timing=f"latency:1ms bandwidth:1MBps {VIRTUAL}")
    order = []

    def race():
        if comm.rank:
            time.sleep(0.05 * (comm.rank == 2))  # the message that arrives first is sent last
            comm.send(np.ones(984 if comm.rank == 2 else 9984, "u1"), 0)
            return
        began, requests = comm.wtime(), [comm.irecv(1), comm.irecv(2)]
        assert not pycoll.testall(requests) and requests[1].status is None
        for _ in requests:
            order.extend([pycoll.waitany(requests)[0], comm.wtime() - began])

    timed(comm, race)
    assert order == pytest.approx([] if comm.rank else [1, 2e-3, 0, 11e-3])

    def poll():
        time.sleep(0.05 * comm.rank)
        request = comm.ibarrier()
        while not request.test():
            pass

    _, first, second = (timed(comm, poll) for _ in range(3))
    assert first == pytest.approx(second, abs=1e-9) and first == pytest.approx(2.032e-3, rel=0.01)


@pytest.mark.ranks(2)
def test_a_long_send_waits_for_the_modelled_receive(make):
    comm = make(timing=f"latency:1s bandwidth:1MBps {VIRTUAL}")

    def late():
        if comm.rank == 0:
            request = comm.ibarrier()
            comm.send(MEGABYTE, 1)
            return request.wait()
        comm.barrier()
        comm.recv()

    assert timed(comm, late) == pytest.approx(3, rel=1e-4)
    head_to_head = timed(comm, lambda: (comm.send(MEGABYTE, 1 - comm.rank), comm.recv()))
    assert 2 <= head_to_head <= 4.001


@pytest.mark.ranks(2)
def test_windows_keep_each_posts_time(make):
    comm = make(timing=f"latency:1s {VIRTUAL}")
    with comm.window(4) as window:

        def posts():
            for _ in range(3 * (comm.rank == 0)):
                window.post(1)
                window.read(1, np.ones(1))
            time.sleep(0.05 * comm.rank)
            if comm.rank:
                window.wait(0)

        assert timed(comm, posts) == pytest.approx([6, 1][comm.rank])


@pytest.mark.ranks(2)
def test_processor_time_counts_and_sleep_does_not(make, tmp_path):
    comm = make(timing="latency:1us clock:virtual cpu-factor:100")
    path = comm.bcast_object(tmp_path / "t.json")
    with comm.trace(path):
        comm.barrier()
        began, used = comm.wtime(), time.process_time()
        time.sleep(0.1)
        while comm.rank and time.process_time() < used + 0.02:
            pass
        used, seconds = time.process_time() - used, comm.wtime() - began
        comm.sendrecv(1.0, 1 - comm.rank, None)
    assert 100 * used <= seconds < 100 * used + 1
    found = reading.load(path)
    assert found.computing > 2 and 1 < found.messages.waiting < found.computing
    assert found.messages.calls == 2 and "Rank 1 is late" in found.verdict


def test_a_shared_link_gives_each_transfer_its_free_time():
    rng, busy = np.random.default_rng(0), np.zeros(3000, bool)
    uplink = SharedUplink(np.zeros(NBYTES, "u1"))
    for moment, seconds in rng.integers((0, 1), (1500, 9), (300, 2)).tolist():
        taken = moment + np.flatnonzero(~busy[moment:])[:seconds]
        busy[taken] = True
        assert uplink.reserve(float(moment), float(seconds)) + seconds == taken[-1] + 1
    late = [uplink.reserve(4000.0 + 3 * (turn // 2), 1.0) for turn in range(4000)]  # past its room
    assert late == [4000.0 + 3 * (turn // 2) + turn % 2 for turn in range(4000)]


def test_a_machine_that_keeps_falling_behind_says_so_once(capsys):
    timed_rank = TimedRank(Timing.parse("latency:17us")._model, 0)
    for late in [0.5, *[1e-5] * 100]:
        timed_rank.count_call(late)
    assert capsys.readouterr().err == ""
    for _ in range(100):
        timed_rank.count_call(1e-3)
    assert capsys.readouterr().err.count("`pycoll rehearse`") == 1
