"""Every algorithm, forced, against NumPy on real ranks."""

import random
import time

import numpy as np
import pytest

import pycoll
from pycoll._runtime import planner
from pycoll.collectives.registry import ALGORITHMS, COLLECTIVES, PER_RANK, REDUCTIONS, Order
from pycoll.collectives.selection import Case, choose
from pycoll.transport.channel import COPIED_NBYTES
from pycoll.transport.tiling import NEVER
from tests.support import call, everyone, oracle, same

PATTERN = np.random.default_rng(0).integers(0, 100, 3 << 20).astype(np.int32)


def inputs(comm, count, ragged=False, step=0):
    """Views, so that even long inputs cost nothing to make for every rank."""
    return [
        PATTERN[977 * rank + step :][: count + (rank % 3 if ragged else 0)]
        for rank in range(comm.size)
    ]


def boundaries(comm, collective):
    """Counts on both sides of each length at which the message is treated differently."""
    choice = choose(Case(collective, 22), comm._engine.topology, comm._engine.settings.algorithms)
    blocks = choice.algorithm.blocks(comm._engine.topology.hosts)
    piece = choice.tiling(comm._engine.topology, 4).piece_length
    edges = {8, COPIED_NBYTES // 4, piece}  # 8 is what rides in a cell
    edges |= {choice.direct_from // 4} if choice.direct_from != NEVER else set()
    per_block = 1 if collective in ("gather", "allgather") else blocks
    counts = {0, 1, comm.size - 1, 2 * piece * per_block + 3}
    counts |= {edge * per_block + off for edge in edges for off in (-1, 0, 1)}
    return sorted(counts)


@pytest.mark.ranks(1, 2, 3, 5, 8)
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_forced_algorithms_equal_numpy(make, collective):
    for name in ALGORITHMS[collective]:
        with make(algorithms={collective: name}) as comm:
            for index, count in enumerate(boundaries(comm, collective)):
                root = index % comm.size
                xs = inputs(comm, count, collective in ("gather", "allgather", "alltoall"))
                x, expected = xs[comm.rank].copy(), oracle(collective, xs, comm.rank, root)
                # Ranks differ in how they take the result.
                style = (index + comm.rank) % 3
                if style == 0 or expected is None:
                    same(call(comm, collective, x, root), expected)
                    same(x, xs[comm.rank])
                else:
                    in_place = style == 2 and collective not in PER_RANK
                    out = x if in_place else np.full_like(expected, -1)
                    assert call(comm, collective, x, root, out=out) is out
                    same(out, expected)


def compose(left, right):
    """Affine maps modulo 251, packed in one integer: associative, and far from commutative."""
    (a, b), (c, d) = divmod(left, 256), divmod(right, 256)
    return a * c % 251 * 256 + (b * c + d) % 251


@pytest.mark.ranks(2, 3, 5, 8)
@pytest.mark.parametrize("collective", REDUCTIONS)
def test_algorithms_that_keep_order_do(make, collective):
    op = pycoll.Op(compose, identity=256, elementwise=True)
    for name, algorithm in ALGORITHMS[collective].items():
        with make(algorithms={collective: name}) as comm:
            xs = [x * 257 + 300 for x in inputs(comm, 37)]
            root = comm.size // 2
            if algorithm.order is Order.ANY:
                with pytest.raises(ValueError, match=f"{collective}={name} does not suit"):
                    call(comm, collective, xs[comm.rank], root, op=op)
            else:
                expected = oracle(collective, xs, comm.rank, root, compose, 256)
                same(call(comm, collective, xs[comm.rank], root, op=op), expected)


@pytest.mark.ranks(2, 3, 5, 8)
def test_default_choices_around_every_size_class(fast):
    for collective in COLLECTIVES:
        for count in [(1 << bits) + off for bits in range(0, 19, 2) for off in (0, 1)]:
            xs = inputs(fast, count)
            same(call(fast, collective, xs[fast.rank]), oracle(collective, xs, fast.rank))


@pytest.mark.ranks(2, 3, 5, 8)
def test_long_mixed_runs_with_a_slow_rank(make):
    """Roots lap slow readers here unless slots and cells are guarded."""
    rng = random.Random(1)
    for round_ in range(max(map(len, ALGORITHMS.values()))):
        forced = {c: list(named)[round_ % len(named)] for c, named in ALGORITHMS.items()}
        with make(algorithms=forced) as comm:
            slow = round_ % comm.size
            for collective in rng.sample(COLLECTIVES, len(COLLECTIVES)):
                count, root = rng.choice([1, 7, 300, 30_000]), rng.randrange(comm.size)
                if comm.rank == slow:
                    time.sleep(0.004)
                for step in range(rng.choice([1, 3, 12])):
                    xs = inputs(comm, count, step=step)
                    expected = oracle(collective, xs, comm.rank, root)
                    same(call(comm, collective, xs[comm.rank], root), expected)


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize(("count", "calls"), [(1, 2500), (3000, 400)])
def test_a_root_that_runs_far_ahead_overwrites_nothing(fast, count, calls):
    if fast.rank == fast.size - 1:
        time.sleep(0.2)
    for step in range(calls):
        found = fast.bcast(PATTERN[step : step + count] if fast.rank == 0 else None)
        same(found, PATTERN[step : step + count])


@pytest.mark.ranks(3, 8)
@pytest.mark.parametrize("name", ALGORITHMS["barrier"])
def test_nobody_leaves_a_barrier_early(make, name):
    comm = make(algorithms={"barrier": name})
    for late in range(comm.size):
        if comm.rank == late:
            time.sleep(0.01)
        entered = time.monotonic()
        comm.barrier()
        left = time.monotonic()
        assert left >= comm.allreduce(entered, "max")


@pytest.mark.ranks(4)
@pytest.mark.parametrize("length", [5, 1000, 20_000])
def test_steps_that_go_by_lanes_within_a_host_fold_several_messages(monkeypatch, length):
    def by_lanes(*arguments, program=planner.Program, **options):
        return program(*arguments, **options | {"by_lanes": True})

    monkeypatch.setattr(planner, "Program", by_lanes)
    with pycoll.Communicator(algorithms="allreduce=flat", timeout=30) as comm:
        inputs = everyone(comm, length)
        for _ in range(3):
            same(comm.allreduce(inputs[comm.rank]), oracle("allreduce", inputs, comm.rank))
