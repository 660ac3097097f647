import itertools

import pytest

from pycoll._system.hardware import Caches
from pycoll.collectives.registry import COLLECTIVES, REDUCTIONS, Order
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Case, Topology, Tuned, choose, objection, size_class

CACHES = Caches(512 << 10, 32 << 20)


def many(size, domain_of=None):
    domains = domain_of and Hosts(tuple(map(domain_of, range(size))))
    return Topology(Hosts.one(size), True, CACHES, domains=domains)


def topologies():
    for size, shared, crowded in itertools.product([1, 2, 3, 8, 17, 64], *[(False, True)] * 2):
        for host_of in (lambda rank: 0, lambda rank: rank % 2, lambda rank: rank // 3):
            yield Topology(Hosts(tuple(map(host_of, range(size)))), shared, CACHES, crowded, shared)
    for domain_of in (lambda rank: rank // 8, lambda rank: rank % 3):
        yield many(40, domain_of)


def test_size_classes():
    assert [size_class(n) for n in (0, 1, 2, 3, 4, 5, 1024, 1025)] == [0, 0, 1, 2, 2, 3, 10, 11]


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_case_gets_a_suitable_choice(collective):
    folds = collective in REDUCTIONS
    wholes = [False, True] if folds and collective != "reduce_scatter" else [False]
    for topology, size, order, whole in itertools.product(
        topologies(), range(0, 34, 3), Order if folds else [Order.ANY], wholes
    ):
        case = Case(collective, size, order, whole)
        choice = choose(case, topology, {})
        assert objection(choice.algorithm, case, topology) is None
        assert not topology.shared or choice.slice_nbytes <= topology.longest_slice(
            choice.algorithm
        )


@pytest.mark.parametrize("collective", ["reduce", "allreduce", "scan", "exscan", "bcast"])
def test_long_messages_cost_traffic_and_scratch_linear_in_the_ranks(collective):
    for topology in topologies():
        algorithm = choose(Case(collective, 30), topology, {}).algorithm
        plans = [algorithm.plan(rank, topology.layout) for rank in range(topology.size)]
        blocks = sum(len(step.extent) * len(step.to) for plan in plans for step in plan.steps)
        assert blocks <= 3 * topology.size * plans[0].blocks
        assert max(plan.scratch_buffers for plan in plans) <= 2


@pytest.mark.parametrize("domain_of", [None, lambda rank: rank // 8])
@pytest.mark.parametrize("collective", sorted(set(COLLECTIVES) - {"alltoall"}))
def test_on_many_cores_no_rank_sends_a_tiny_message_to_each(collective, domain_of):
    topology = many(128, domain_of)
    for size in range(3, 31, 3):
        case = Case(collective, size)
        choice = choose(case, topology, {})
        plans = [choice.algorithm.plan(rank, topology.layout) for rank in range(0, 128, 9)]
        messages = sum(len(step.to) for plan in plans for step in plan.steps) / len(plans)
        piece = min(case.nbytes, choice.slice_nbytes) // plans[0].blocks
        assert messages < 32 or piece > 1 << 10, (size, choice.algorithm.name)


def test_ranks_that_share_a_cache_meet_first_only_if_they_are_many():
    def chosen(topology):
        return choose(Case("allreduce", 3), topology, {}).algorithm.name

    assert chosen(many(64, lambda rank: rank // 8)) == "hierarchical"
    assert chosen(many(64)) == "recursive_doubling"
    assert chosen(many(16, lambda rank: rank // 8)) == "flat"


def test_an_unsuitable_choice_is_refused_and_says_what_would_do():
    topology = Topology(Hosts.one(4), True, CACHES)
    with pytest.raises(ValueError, match=r"allreduce=ring does not suit.*commutative; use flat"):
        choose(Case("allreduce", 10, Order.RANK), topology, {"allreduce": "ring"})


def test_a_tuned_slice_is_cut_to_fit_the_outbox():
    tuning = {("scatter", 24): Tuned("flat", 64 << 20, 2)}
    for shared, expected in ((True, 512 << 10), (False, 64 << 20)):
        topology = Topology(Hosts.one(4), shared, CACHES)
        assert choose(Case("scatter", 24), topology, {}, tuning).slice_nbytes == expected
