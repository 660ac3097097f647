"""From a call to the plan that runs it, remembered in bounded caches."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Literal, NamedTuple

from pycoll._settings import Settings
from pycoll.collectives.registry import Algorithm, Order
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Case, Choice, Topology, Tuned, choose, size_class
from pycoll.ops import Reduction
from pycoll.transport import compiled
from pycoll.transport.compiled import compile_plan, core
from pycoll.transport.executor import Job
from pycoll.transport.plan import Plan
from pycoll.transport.shm import MAX_SLICE_NBYTES
from pycoll.transport.tiling import NEVER

ORDERS = {"commutative": Order.ANY, "associative": Order.RANK, "none": Order.LEFT}
# A forced algorithm is for the user's own arrays, not for pycoll's exchanges of scalars or headers.
# Headers (shapes, lengths, agreement) are also free of injected time and leave no records.
Cargo = Literal["arrays", "scalars", "header"]
_FUSE_ABOVE_NBYTES = 8 << 10  # a shorter block is still in the first cache for its second pass


class Route(NamedTuple):
    choice: Choice
    job: Job
    program: core.Program | None  # the same job, if the compiled executor can run it
    is_header: bool


@functools.lru_cache(maxsize=256)
def _plan(
    algorithm: Algorithm, rank: int, hosts: Hosts, root: int, fills: bool, widens: bool
) -> Plan:
    plan = algorithm.plan(rank, hosts, root)
    plan = plan if fills else plan.without_identity()
    return plan.widened() if widens else plan


class Router:
    def __init__(
        self,
        rank: int,
        topology: Topology,
        settings: Settings,
        tuning: Mapping[tuple[str, int], Tuned],
    ) -> None:
        self._rank, self._topology, self._settings, self._tuning = rank, topology, settings, tuning
        self._ignores_size: dict[str, bool] = {}
        self.route = functools.lru_cache(maxsize=512)(self._route)

    def plan(self, algorithm: Algorithm, root: int, fills: bool, widens: bool) -> Plan:
        return _plan(algorithm, self._rank, self._topology.hosts, root, fills, widens)

    def ignores_size(self, collective: str) -> bool:
        """Whether this collective sends the same messages whatever its size class."""
        if collective not in self._ignores_size:
            choices = {
                choose(
                    Case(collective, size), self._topology, self._settings.algorithms, self._tuning
                )._replace(reason="")
                for size in range(64)
            }
            self._ignores_size[collective] = len(choices) == 1
        return self._ignores_size[collective]

    def chain(self, reduction: Reduction, nbytes: int) -> Route:
        """A scan in which rank r, and no other, folds rank r's input."""
        case = Case("scan", size_class(nbytes), Order.LEFT, whole=True)
        return self.follow(choose(case, self._topology, {"scan": "chain"}), case, 0, reduction)

    def _route(
        self,
        collective: str,
        size_class: int = 0,
        root: int = 0,
        reduction: Reduction | None = None,
        *,
        cargo: Cargo = "arrays",
    ) -> Route:
        case = Case(collective, size_class)
        if reduction:
            operation = reduction.operation
            order = Order.LEFT if self._settings.ordered else ORDERS[operation.freedom]
            case = Case(collective, size_class, order, whole=not operation.elementwise)
        forced = self._settings.algorithms if cargo == "arrays" else {}
        choice = choose(case, self._topology, forced, self._tuning)
        return self.follow(choice, case, root, reduction, cargo == "header")

    def follow(
        self,
        choice: Choice,
        case: Case,
        root: int,
        reduction: Reduction | None,
        is_header: bool = False,
    ) -> Route:
        itemsize, fills, widens = 1, True, False
        if reduction:
            itemsize, widens = max(*reduction.itemsizes, 1), reduction.widens
            fills = reduction.identity is not None
        plan = self.plan(choice.algorithm, root, fills, widens)
        tiling = choice.tiling(self._topology, itemsize, case.whole)
        staged = self._topology.one_memory and choice.direct_from == NEVER
        if (
            staged
            and case.collective in ("bcast", "allgather")
            and case.nbytes > _FUSE_ABOVE_NBYTES * plan.blocks
        ):
            plan = plan.fused()
        # A slice that does not fit the outbox goes over MPI. Half precision doubles as it widens.
        slice_nbytes = (
            2 * case.nbytes if case.whole else tiling.piece_length * itemsize * plan.blocks
        )
        job = Job(plan, tiling, reduction, local=slice_nbytes <= MAX_SLICE_NBYTES)
        runs_compiled = not compiled.missing and (job.local or not self._topology.shared)
        program = compile_plan(plan, tiling, reduction, is_header) if runs_compiled else None
        if program and self._outworks_its_reader(plan, choice.algorithm, root):
            program.share_work()
        return Route(choice, job, program, is_header)

    def _outworks_its_reader(self, plan: Plan, algorithm: Algorithm, root: int) -> bool:
        """Whether this rank has more to do than to write, while its one peer only reads."""
        topology = self._topology
        if topology.size != 2 or not (topology.single_copy and topology.one_memory):
            return False
        theirs = _plan(algorithm, 1 - self._rank, topology.hosts, root, True, False).steps
        only_reads = all(
            s.operation == "read" and not s.to and len(s.into or ()) == 1 for s in theirs
        )
        return only_reads and any(not step.to for step in plan.steps)
