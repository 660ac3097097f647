"""Every algorithm is proved on labels, and the checker catches what it claims to."""

import dataclasses
import math
from dataclasses import replace

import pytest

from pycoll.collectives.checker import ScheduleError, check, check_plans
from pycoll.collectives.registry import ALGORITHMS, ROOTED, Algorithm, Order, find, one_block
from pycoll.collectives.schedule import Hosts
from pycoll.transport.plan import Plan
from tests.support import everyone, same

EVERY = [algorithm for named in ALGORITHMS.values() for algorithm in named.values()]


def label(algorithm):
    return f"{algorithm.collective}={algorithm.name}"


def layouts(size):
    """Unequal hosts of consecutive ranks, ranks dealt round-robin, and a host for each rank."""
    yield Hosts(tuple(math.isqrt(rank) for rank in range(size)))
    yield Hosts(tuple(rank % 3 for rank in range(size)))
    if size < 10:
        yield Hosts(tuple(range(size)))
        yield Hosts.one(size)


@pytest.mark.parametrize("algorithm", EVERY, ids=label)
def test_every_algorithm_is_right(algorithm):
    for size in (*range(1, 18), 64, 100):
        roots = range(size) if size < 18 else [size // 3]
        for hosts in filter(
            algorithm.runs_on, layouts(size) if algorithm.by_host else [Hosts.one(size)]
        ):
            for root in roots if algorithm.collective in ROOTED else [0]:
                check(algorithm, hosts, root)


def mutants(algorithm, mutate):
    """The algorithm's plans, with each step in turn replaced by what `mutate` gives."""
    plans = [algorithm.plan(rank, Hosts((0, 0, 1, 1, 2))) for rank in range(5)]
    for rank, plan in enumerate(plans):
        for at, step in enumerate(plan.steps):
            if (replacement := mutate(step)) is not None:
                steps = [*plan.steps[:at], *replacement, *plan.steps[at + 1 :]]
                yield [*plans[:rank], Plan(steps, plan.blocks), *plans[rank + 1 :]]


def all_rejected(algorithm, mutate):
    count = 0
    for plans in mutants(algorithm, mutate):
        count += 1
        with pytest.raises(ScheduleError):
            check_plans(algorithm, plans)
    assert count


@pytest.mark.parametrize("algorithm", EVERY, ids=label)
def test_a_removed_wait_is_rejected(algorithm):
    all_rejected(algorithm, lambda step: [] if any(step.remotes()) else None)


@pytest.mark.parametrize("algorithm", [a for a in EVERY if a.order > Order.ANY], ids=label)
def test_swapped_operands_are_rejected(algorithm):
    def swap(step):
        if len(step.sources) > 1:
            return [replace(step, sources=(step.sources[1], step.sources[0], *step.sources[2:]))]

    all_rejected(algorithm, swap)


def test_a_false_claim_is_rejected():
    with pytest.raises(ScheduleError, match="claims a left fold"):
        check(replace(find("allreduce", "recursive_doubling"), order=Order.LEFT), Hosts.one(4))
    with pytest.raises(ScheduleError, match=r"of ranks \[1, 2, 0\]"):
        check(replace(find("allreduce", "ring"), order=Order.RANK), Hosts.one(3))
    with pytest.raises(ScheduleError, match="direct"):
        check(replace(find("bcast", "chain"), direct=True), Hosts.one(3))


def half_a_barrier(s):
    s.post(s.ahead(1))
    s.wait(s.ahead(-1))


def reads_first(s):
    s.fold_ranks(range(s.size), s.input, into=s.output)
    s.write(s.others, s.input)


def own_order(s):
    s.write(s.others, s.input)
    s.fold([s.input, *s.others], into=s.output)


def uninitialised(s):
    s.write(s.others, s.scratch())


def clobbers_in_place(s):
    s.write(s.others, s.input)
    s.read(0, into=s.output) if s.rank else s.copy(s.input, into=s.output)
    for rank in range(1, s.size):
        s.fold([s.output, s.input if rank == s.rank else rank], into=s.output)


def floods(s):
    for _ in range(9):
        s.post(s.others)
    for peer in s.others * 9:
        s.wait(peer)


def sends_its_fill(s):
    s.fold([], into=s.output, to=s.others)


def peeks_second(s):
    s.write(s.others, s.input)
    s.fold([s.input, s.peek(s.ahead(1))], into=s.output)
    s.fold([s.ahead(1), s.ahead(2)], into=s.output)


def takes_its_peek_second(s):
    s.write(s.others, s.input)
    s.fold([s.peek(s.ahead(1)), s.input], into=s.output)
    s.fold([s.ahead(2), s.ahead(1)], into=s.output)


def answers_its_peek(s):
    s.write(s.others, s.input)
    s.fold([s.peek(s.ahead(1)), s.input], to=s.ahead(1))
    s.fold([s.ahead(1), s.ahead(2)], into=s.output)


def test_a_false_claim_to_write_one_block_is_rejected():
    claimed = dataclasses.replace(ALGORITHMS["allgather"]["bruck"], writes_one=True)
    with pytest.raises(ScheduleError, match="claims to write one"):
        check(claimed, Hosts.one(5))


@pytest.mark.parametrize(
    ("collective", "write", "complaint"),
    [
        ("barrier", half_a_barrier, "may leave before"),
        ("barrier", floods, "waits for ever"),
        ("allreduce", reads_first, "waits for ever"),
        ("allreduce", own_order, "another order than rank 0"),
        ("allreduce", uninitialised, "nothing has written"),
        ("allreduce", clobbers_in_place, "in place"),
        ("exscan", sends_its_fill, "sends the op's identity"),
        ("allreduce", answers_its_peek, "whose message it keeps"),
        ("allreduce", peeks_second, "not the first source"),
        ("allreduce", takes_its_peek_second, "not the first source"),
    ],
)
def test_wrong_schedules_are_rejected(collective, write, complaint):
    with pytest.raises(ScheduleError, match=complaint):
        check(Algorithm(collective, "wrong", write, one_block, Order.ANY), Hosts.one(3))


def block_by_block(s):
    for block in range(len(s.input)):
        s.write(s.others, s.input[block])
        s.fold_ranks(range(s.size), s.input[block], into=s.output[block])


@pytest.mark.ranks(3)
def test_a_plan_with_many_more_blocks_than_ranks_runs(anyway, monkeypatch):
    many = Algorithm("allreduce", "many", block_by_block, lambda hosts: 5 * hosts.size, Order.LEFT)
    check(many, Hosts.one(3))
    monkeypatch.setitem(ALGORITHMS["allreduce"], "many", many)
    comm = anyway(algorithms="allreduce=many")
    for count in (7, 300_001):
        xs = everyone(comm, count)
        same(comm.allreduce(xs[comm.rank]), sum(xs))
