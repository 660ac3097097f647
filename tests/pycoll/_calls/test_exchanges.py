"""exchange and exchange_object. Every rank draws the whole pattern, and so knows what must come."""

import contextlib

import numpy as np
import pytest
from mpi4py import MPI

import pycoll
from pycoll._trace import reading
from pycoll.collectives import exchange
from tests.pycoll._rehearsal.test_virtual_clock import VIRTUAL, timed
from tests.support import LAYOUTS, laid_out, same, values


@pytest.fixture(params=["bits", "notices", "overflowing notices"])
def way(request, monkeypatch):
    """The way for many ranks is forced on few."""
    if request.param != "bits":
        monkeypatch.setattr(exchange, "FEW_RANKS", 0)
    if request.param == "overflowing notices":
        monkeypatch.setattr(exchange, "ROUND_WORDS", 2)


def drawn(rng, size, lengths):
    """Every rank's parts."""
    density = rng.choice([0, 0.2, 0.5, 1])
    return [
        {
            int(dest): values(source, (rng.choice(lengths), 2), rng.choice(["f8", "i2"]), dest)
            for dest in rng.permutation(size)
            if rng.random() < density
        }
        for source in range(size)
    ]


def expected_of(everyone, rank):
    return {source: parts[rank] for source, parts in enumerate(everyone) if rank in parts}


@pytest.mark.ranks(1, 2, 3, 7)
def test_drawn_patterns(anyway, way):
    comm, rng = anyway(), np.random.default_rng(0)
    for turn in range(30):
        everyone = drawn(rng, comm.size, [0, 1, 50] + [3000, 70_000] * (turn % 4 == 0))
        expected, layout = expected_of(everyone, comm.rank), LAYOUTS[(turn + comm.rank) % 5]
        found = comm.exchange({d: laid_out(x, layout) for d, x in everyone[comm.rank].items()})
        objects = comm.exchange_object({d: [None, x] for d, x in everyone[comm.rank].items()})
        assert list(found) == list(objects) == list(expected)
        for source, x in expected.items():
            same(found[source], x)
            same(objects[source][1], x)


@pytest.mark.ranks(3)
def test_parts_may_be_anything_that_send_takes(fast):
    records = np.array([(1, "ab")], [("n", ">i4"), ("name", "U3")])
    for x in (2.5, 10**30, "text", np.float32(3), [1, 2], records):
        found = fast.exchange({np.int64(fast.rank): x, MPI.PROC_NULL: x})
        assert list(found) == [fast.rank] and np.array_equal(found[fast.rank], x)
    own = np.zeros(3)
    assert not np.shares_memory(fast.exchange({fast.rank: own})[fast.rank], own)


@pytest.mark.ranks(3)
def test_it_keeps_apart_from_messages_and_in_order_with_requests(anyway, way):
    comm = anyway()
    ahead, behind = (comm.rank + 1) % 3, (comm.rank - 1) % 3
    listening, total = comm.irecv(), comm.iallreduce(np.ones(300_000))
    for turn in range(200):  # rank 0 gets nothing, and runs ahead if it can
        found = comm.exchange({ahead: np.array([turn])} if ahead else {})
        assert {s: x.tolist() for s, x in found.items()} == ({behind: [turn]} if comm.rank else {})
    comm.send(comm.rank, ahead)
    assert listening.wait() == behind and total.wait()[0] == 3


@pytest.mark.ranks(2)
def test_bad_parts_are_refused_before_any_is_sent(fast):
    class Index:
        def __index__(self):
            return 0

    for method, parts, error, text in [
        (fast.exchange, [np.ones(1)], TypeError, "takes a dict.*of type list"),
        (fast.exchange, None, TypeError, "may be empty"),
        (fast.exchange, {0: np.ones(1), 2: np.ones(1)}, ValueError, "dest 2 is out of range"),
        (fast.exchange, {0: np.ones(1), "1": 1}, TypeError, "dest must be an integer"),
        (fast.exchange, {0: np.ones(1), 1: {}}, TypeError, "Python objects"),
        (fast.exchange, {0: np.ones(1), Index(): 1}, ValueError, "several parts for one rank"),
        (fast.exchange_object, {0: 1, 1: (n for n in ())}, TypeError, "generator"),
    ]:
        with pytest.raises(error, match=text):
            method(parts)
    assert fast.exchange({1 - fast.rank: fast.rank}) == {1 - fast.rank: 1 - fast.rank}


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.ranks(3)
def test_an_object_that_cannot_be_loaded_concerns_only_its_receiver(anyway):
    comm = anyway()
    parts = {0: Unloadable() if comm.rank == 1 else np.ones(300_000), 1: np.ones(300_000)}
    if comm.rank:
        assert list(comm.exchange_object(parts)) == ([0, 1, 2] if comm.rank == 1 else [])
    else:
        with pytest.raises(ValueError, match="no number"):
            comm.exchange_object(parts)
    assert comm.exchange({comm.rank: 1}) == {comm.rank: 1}


@pytest.mark.ranks(3)
@pytest.mark.parametrize("other", ["barrier", "exchange_object", "refusal"])
def test_a_rank_that_does_something_else_is_named_and_no_part_lingers(anyway, way, other):
    comm = anyway()
    with pytest.raises((pycoll.Error, ValueError)) as caught, comm.guard():  # noqa: PT012
        if comm.rank != 1:
            comm.exchange({dest: np.full(5 if dest else 500_000, -1) for dest in range(3)})
        elif other == "barrier":
            comm.barrier()
        else:
            comm.exchange_object({3: 0} if other == "refusal" else {})
    assert ("out of range" if other == "refusal" else f"{other}()") in str(caught.value)
    for _ in range(4):
        assert comm.exchange(dict.fromkeys(range(3), comm.rank)) == {0: 0, 1: 1, 2: 2}


@pytest.mark.ranks(3)
def test_a_timeout_names_the_late_rank(make, way):
    comm = make(timeout=0.5)
    if comm.rank < 2:
        with pytest.raises(pycoll.CollectiveTimeoutError, match=r"exchange.*rank 2 never arrived"):
            comm.exchange({0: 1})
    MPI.COMM_WORLD.Barrier()
    with contextlib.suppress(pycoll.Error):
        comm.close()


@pytest.mark.ranks(5)
@pytest.mark.parametrize("nbytes", [8, 30_000, 400_000])
def test_real_ranks_are_charged_what_the_simulator_charges(make, way, nbytes):
    timing = f"latency:10us bandwidth:1GBps {VIRTUAL}"
    comm, x = make(timing=timing), np.ones(nbytes, "u1")
    parts = {(comm.rank + step) % 5: x for step in (1, -1)}
    predicted = pycoll.simulate("exchange", ranks=5, nbytes=nbytes, timing=timing)
    assert timed(comm, lambda: comm.exchange(parts)) == pytest.approx(predicted.seconds, rel=0.01)


def test_the_cost_grows_with_log_p_and_with_the_neighbours():
    def simulate(ranks, neighbours=2):
        timing = "latency:1s bandwidth:1GBps"
        return pycoll.simulate("exchange", ranks=ranks, timing=timing, neighbours=neighbours)

    for ranks, rounds in [(64, 6), (1000, 10), (4096, 12)]:
        found = simulate(ranks)
        assert (round(found.seconds), found.transfers) == (rounds, ranks * (rounds + 2))
    assert simulate(128, 500).transfers == 128 * (127 + 2 * 7)
    with pytest.raises(pycoll.ConfigError, match="limit"):
        simulate(100_000, 1000)


@pytest.mark.ranks(3)
def test_a_trace_has_the_call_and_its_parts(fast, tmp_path):
    path = fast.bcast_object(tmp_path / "trace.json")
    with fast.trace(path):
        fast.exchange({2: np.ones(100_000)} if fast.rank == 0 else {})
    fast.barrier()
    summary = reading.load(path)
    assert summary.traffic[0, 2] >= 800_000 > summary.traffic[0, 1]
    assert '"exchange"' in path.read_text()
