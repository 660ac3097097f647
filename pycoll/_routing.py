"""From a call to the plan that runs it, remembered in bounded caches."""

from __future__ import annotations

import functools
from typing import NamedTuple

from pycoll._settings import Settings
from pycoll.collectives.registry import Algorithm, Order
from pycoll.collectives.selection import Case, Choice, Topology, choose, size_class
from pycoll.ops import Reduction
from pycoll.transport.compiled import compile_plan, core
from pycoll.transport.executor import Job
from pycoll.transport.plan import Plan
from pycoll.transport.shm import MAX_SLICE_NBYTES

_ORDERS = {"commutative": Order.ANY, "associative": Order.RANK, "none": Order.LEFT}


class Route(NamedTuple):
    choice: Choice
    job: Job
    program: core.Program | None  # the same job, if the compiled executor can run it


@functools.lru_cache(maxsize=256)
def _plan(algorithm: Algorithm, rank: int, size: int, root: int, fills: bool, widens: bool) -> Plan:
    plan = algorithm.plan(rank, size, root)
    plan = plan if fills else plan.without_identity()
    return plan.widened() if widens else plan


class Router:
    def __init__(self, rank: int, topology: Topology, settings: Settings) -> None:
        self._rank, self._topology, self._settings = rank, topology, settings
        self.route = functools.lru_cache(maxsize=512)(self._route)

    def plan(self, algorithm: Algorithm, root: int, fills: bool, widens: bool) -> Plan:
        return _plan(algorithm, self._rank, self._topology.size, root, fills, widens)

    def chain(self, reduction: Reduction, nbytes: int) -> Route:
        """A scan in which rank r, and no other, folds rank r's input."""
        case = Case("scan", size_class(nbytes), Order.LEFT, whole=True)
        return self._follow(choose(case, self._topology, {"scan": "chain"}), case, 0, reduction)

    def _route(
        self,
        collective: str,
        size_class: int = 0,
        root: int = 0,
        reduction: Reduction | None = None,
        *,
        internal: bool = False,
    ) -> Route:
        """`internal` is for pycoll's own exchanges, which a forced algorithm does not touch."""
        case = Case(collective, size_class)
        if reduction:
            operation = reduction.operation
            order = Order.LEFT if self._settings.ordered else _ORDERS[operation.freedom]
            case = Case(collective, size_class, order, whole=not operation.elementwise)
        choice = choose(case, self._topology, {} if internal else self._settings.algorithms)
        return self._follow(choice, case, root, reduction)

    def _follow(self, choice: Choice, case: Case, root: int, reduction: Reduction | None) -> Route:
        itemsize, fills, widens = 1, True, False
        if reduction:
            itemsize, widens = max(*reduction.itemsizes, 1), reduction.widens
            fills = reduction.identity is not None
        plan = self.plan(choice.algorithm, root, fills, widens)
        tiling = choice.tiling(self._topology.size, itemsize, case.whole)
        # What cannot be cut to fit the outbox goes over MPI. Half precision doubles as it widens.
        uncut_nbytes = 2 * case.nbytes if case.whole else itemsize * plan.blocks
        job = Job(plan, tiling, reduction, local=uncut_nbytes <= MAX_SLICE_NBYTES)
        compiled = self._topology.one_memory and job.local
        return Route(choice, job, compile_plan(plan, tiling, reduction) if compiled else None)
