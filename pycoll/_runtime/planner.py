"""What a call means: its signature, and the plans that run it. The router remembers each answer."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from pycoll import ops
from pycoll._faults.calllog import loosened, sign
from pycoll._runtime.router import Route
from pycoll._runtime.settings import Settings
from pycoll._util.own_work import own_work
from pycoll.collectives import halo, neighbours, prefixes
from pycoll.collectives.neighbours import Neighbours
from pycoll.collectives.registry import REDUCTIONS, Algorithm, Order
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Case, Choice, Topology, Tuned, choose, size_class, tile
from pycoll.ops import DType, Operation, Reduction
from pycoll.transport.core.executor import Program
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.plan import Plan
from pycoll.transport.steps import INPUT, OUTPUT
from pycoll.transport.tiling import NEVER, Tiling, part_lengths

ORDERS = {"commutative": Order.ANY, "associative": Order.RANK, "none": Order.LEFT}
# A forced algorithm is for the user's own arrays, not for pycoll's exchanges of scalars or headers.
# Headers (shapes, lengths, agreement) are also free of injected time and leave no records.
Content = Literal["arrays", "scalars", "header"]
RECORD_NBYTES = 24  # for each rank: a scalar, or the lengths of an alltoall
_FUSE_ABOVE_NBYTES = 8 << 10  # a shorter block is still in the L1 cache for its second pass
_LEAST_FAR_PIECE_NBYTES = 64 << 10
# The collective that moves the pickles of each call on objects.
_MOVES_OBJECTS = {
    **{f"{name}_object": name for name in ("bcast", "scatter", "gather", "allgather", "alltoall")},
    **dict.fromkeys(("allreduce_object", "scan_object", "exscan_object"), "allgather"),
    **dict.fromkeys(("window", "trace", "end of guard", "ghosts", "share"), "allgather"),
    **dict.fromkeys(("reduce_object", "end of trace"), "gather"),
}
_HIDE_SCALARS = ("offset", "split", "dup", "exchange", "exchange_object")


@functools.lru_cache(maxsize=256)
def _plan(
    algorithm: Algorithm,
    rank: int,
    hosts: Hosts,
    root: int,
    fills: bool,
    converted: tuple[int, ...],
) -> Plan:
    plan = algorithm.plan(rank, hosts, root)
    plan = plan if fills else plan.without_identity()
    return plan.widened(converted) if converted else plan


def _details(**known: object) -> str:
    return ", ".join(f"{name}={value}" for name, value in known.items() if value is not None)


def _dtype_word(dtype: DType | None) -> int:
    """The name of a native dtype, if that says all and fits seven bytes; otherwise 0."""
    if dtype is None or len(dtype.str) > 8 or dtype.kind == "V" or np.dtype(dtype.str) != dtype:
        return 0
    return int.from_bytes(dtype.str[1:].encode())


def _text_of(dtype: DType | None) -> str | None:
    """Signatures are cached by this, since equal dtypes may be spelled differently."""
    return None if dtype is None else str(dtype)


class Planner:
    def __init__(
        self,
        rank: int,
        topology: Topology,
        settings: Settings,
        tuning: Mapping[tuple[str, int], Tuned],
    ) -> None:
        self._rank, self._topology, self._settings, self._tuning = rank, topology, settings, tuning
        self._move = functools.lru_cache(maxsize=512)(self._plan_move)
        self._ignores_size = functools.cache(self._judge_sizes)
        if settings.timing is not None:  # a first call must not seem to compute
            for name in ("route", "choice", "follow"):
                setattr(self, name, own_work()(getattr(self, name)))

    def route(
        self, name: str, dtype: DType | None, operation: Operation | None, root: int, detail: Any
    ) -> Route:
        """A `dtype` of `None` means scalars or objects, or that only the root knows it."""
        route = self._route(name, dtype, operation, root, detail)
        if name in ("allreduce", "allreduce_object") and self._topology.size > 1:
            route.may_diverge = operation is not None and not operation.pure
        return route

    def _route(
        self, name: str, dtype: DType | None, operation: Operation | None, root: int, detail: Any
    ) -> Route:
        if operation and operation.name == "mean" and name.startswith(("scan", "exscan")):
            raise ValueError(f"op 'mean' is for reduce, allreduce and reduce_scatter, not {name}")
        if isinstance(detail, Neighbours):
            return self._among(name, dtype, operation, detail)
        collective = _MOVES_OBJECTS.get(name, name)
        rooted = collective in ("scatter", "gather", "bcast", "reduce")
        details = _details(op=operation and operation.name, root=root if rooted else None)
        if collective in ("scatter", "bcast"):
            header = self._move("bcast", root, "header", size_class(32))
            programs = functools.partial(self._move, collective, root, detail or "arrays")
            return Route(sign(name, None, details), programs, header=header)
        if detail == "meeting" or name == "barrier":
            programs = functools.partial(self._move, "barrier", 0, "header" if detail else "arrays")
            return Route(sign(name), programs)
        if name == "halo":
            return self._halo(dtype, *detail)
        if dtype is None and collective == name != "alltoall":
            if isinstance(detail, str):  # the name of the op by which a front end folds
                details = _details(op=detail, root=root if rooted else None)
            return self._scalars(name, operation, root, details)
        if name in REDUCTIONS:
            assert dtype is not None and operation is not None
            return self._reduction(name, dtype, operation, root, details, detail)
        if name == "sum":
            return Route(sign(name))
        if name in ("argmin", "argmax", "cumsum"):
            details = _details(axis=detail or None)
            return Route(sign(name, _text_of(dtype), details, name == "cumsum"))
        return self._ragged(name, collective, dtype, operation, root, details, detail)

    def _scalars(self, name: str, operation: Operation | None, root: int, details: str) -> Route:
        details = "" if name in _HIDE_SCALARS else ", ".join(filter(None, ("scalar", details)))
        rank, size = self._rank, self._topology.size
        case = Case("allgather", size_class(RECORD_NBYTES * size))
        listeners: tuple[int, ...] | None = None
        if name == "gather" or (operation and name == "reduce"):
            header, heard = self._move("gather", root, "scalars", 0), size * (rank == root)
            listeners = (root,)
        elif operation and name in ("scan", "exscan"):
            is_flat = self.choice(case, "scalars").algorithm.name == "flat"
            choice = tile(prefixes.FLAT if is_flat else prefixes.DOUBLING, case, self._topology, "")
            header, heard = self.follow(choice, case, 0, None), rank + 1
            listeners = tuple(range(rank, size))
        else:
            header, heard = self._move("allgather", 0, "scalars", case.size_class), size
        route = Route(
            sign(name, None, details),
            functools.partial(self._move, "allgather", 0, "scalars"),
            header=header,
            operation=operation,
            folded=self._folded(name, root),
        )
        route.heard, route.listeners = heard, listeners
        return route

    def _folded(self, name: str, root: int) -> int:
        rank, size = self._rank, self._topology.size
        counts = {"scan": rank + 1, "exscan": rank}
        counts |= dict.fromkeys(("reduce", "gather", "end of trace"), size if rank == root else -1)
        return counts.get(name.removesuffix("_object"), size)

    def _ragged(
        self,
        name: str,
        collective: str,
        dtype: DType | None,
        operation: Operation | None,
        root: int,
        details: str,
        axis: int | None,
    ) -> Route:
        join_axis = None
        if name == "alltoall":
            join_axis, root = None if root == axis else root, 0
        axes = _details(axis=axis or None, join_axis=join_axis)
        size, word, text = self._topology.size, _dtype_word(dtype), _text_of(dtype)
        if collective == "alltoall":  # of the dtype, it leaves only a string's width to the records
            if word and dtype is not None and dtype.kind in "SU":
                text = "str" if dtype.kind == "U" else "bytes"
            else:
                word = 0
        nbytes = size * (RECORD_NBYTES if collective == "alltoall" or word else 8)
        # Only the root of a gather learns the lengths, unless ranks pass on each other's blocks.
        lengths = collective
        contents: tuple[Content, ...] = ("arrays", "header")
        if collective == "gather" and (
            (word and self._settings.check == "strict")  # so that all see what differs
            or any(self.choice(Case("gather"), content).algorithm.relays for content in contents)
        ):
            lengths = "allgather"
        header = self._move(lengths, root * (lengths == "gather"), "header", size_class(nbytes))
        programs = functools.partial(self._move, collective, root, "arrays")
        sends_ahead = (
            collective != "gather"
            and self._settings.timing is None  # whose headers take no time
            and bool(header.opening_writes and programs(0).opening_writes)
            and self._ignores_size(collective)
        )
        signature = sign(name, text, ", ".join(filter(None, (details, axes))), ragged=True)
        route = Route(
            signature,
            programs,
            header=header,
            sends_ahead=sends_ahead,
            operation=operation,
            folded=self._folded(name, root),
        )
        route.dtype_word, route.is_rooted, route.root = word, collective == "gather", root
        if word and collective != "alltoall":
            route.loose = loosened(signature, sign(name, "any", details))
        return route

    def _reduction(
        self, name: str, dtype: DType, operation: Operation, root: int, details: str, detail: Any
    ) -> Route:
        """`detail` is a reduce_scatter's counts, or names a variant of the plan."""
        reduction = ops.bind(operation, dtype, self._topology.size)
        reducer = Reducer(
            reduction, operation.function, None if operation.own else reduction.identity
        )
        if isinstance(detail, tuple) and list(detail) != part_lengths(sum(detail), len(detail)):
            details += f", counts={list(detail)}"
        # An op that takes whole arrays cannot be cut up, so every rank folds all and keeps a part.
        collective = name if operation.elementwise or name != "reduce_scatter" else "allreduce"
        order = Order.LEFT if self._settings.ordered else ORDERS[operation.freedom]

        def case_of(size: int) -> Case:
            return Case(collective, size, order, whole=not operation.elementwise)

        @functools.cache
        def closing_bcast(size: int) -> Program | None:
            if self.choice(case_of(size)).algorithm.folds_once:
                return None
            return self._move("bcast", 0, "scalars", size)

        def program(size: int) -> Program:
            case = case_of(size)
            if detail == "chain":  # rank r, and no other, folds rank r's input
                choice = choose(case._replace(order=Order.LEFT), self._topology, {name: "chain"})
            else:
                choice = self.choice(case)
            return self.follow(choice, case, root, reducer, has_initial=detail == "initial")

        folded = self._folded(name, root)
        if not (folded or reduction.identity is not None or detail == "initial"):
            folded = -1
        signature = sign(name, _text_of(dtype), details)
        kernel = Program(Plan([], 1), Tiling(1), reducer)  # for folding scalars
        route = Route(
            signature, program, header=kernel, operation=operation, reducer=reducer, folded=folded
        )
        route.closing_bcast = closing_bcast
        return route

    def _halo(
        self,
        dtype: DType | None,
        dims: tuple[int, ...],
        widths: tuple[int, ...],
        periodic: tuple[bool, ...],
    ) -> Route:
        """Its programs are indexed by axis."""
        topology = self._topology
        if min(dims) < 1 or math.prod(dims) != topology.size:
            raise ValueError(f"dims {list(dims)} do not make a grid of {topology.size} ranks")

        def program(axis: int) -> Program:
            plan = halo.plan(self._rank, topology.layout, dims, axis, periodic[axis])
            tiling = Tiling.fit(topology.longest_slice(), plan.blocks, itemsize=1, in_flight=2)
            return Program(plan, tiling, None)

        details = _details(dims=list(dims), width=list(widths), periodic=list(periodic))
        return Route(sign("halo", _text_of(dtype), details, ragged=True), program)

    def _among(
        self, name: str, dtype: DType | None, operation: Operation | None, peers: Neighbours
    ) -> Route:
        topology, reducer = self._topology, None
        if operation is not None and dtype is not None:
            reduction = ops.bind(operation, dtype, 2)
            if reduction.divisor or reduction.dtypes[1] != dtype:
                raise TypeError(
                    f"op {operation.name} cannot fold into {dtype}, one row at a time; use an op "
                    'whose result keeps the dtype, such as "sum" on numbers or "any" on bools'
                )
            reducer = Reducer(reduction, operation.function, None)

        def program(_: int) -> Program:
            nbytes, blocks = topology.longest_slice(), max(peers.most_dests, 1)
            if not topology.shared:  # so no outbox limits it
                nbytes = max(nbytes, blocks * _LEAST_FAR_PIECE_NBYTES)
            plan = neighbours.plan(self._rank, topology.layout, peers)
            return Program(plan, Tiling.fit(nbytes, blocks, itemsize=1, in_flight=2), None)

        details = ", ".join(filter(None, (_details(op=operation and operation.name), peers.name)))
        signature = sign(name, _text_of(dtype), details, ragged=True)
        return Route(signature, program, operation=operation, reducer=reducer)

    def among_hosts(self, leaders: list[int], root: int, nbytes: int) -> Program:
        """A bcast among one rank of each host."""
        topology, apart = self._topology, Hosts(tuple(range(len(leaders))))
        network = Topology(apart, False, topology.caches, injected_link=topology.injected_link)
        choice = choose(Case("bcast", size_class(nbytes)), network, {})
        plan = choice.algorithm.plan_among(leaders, self._rank, topology.layout, root)
        return Program(plan, choice.tiling(network, 1), None, by_lanes=topology.shared)

    def choice(self, case: Case, content: Content = "arrays") -> Choice:
        forced = self._settings.algorithms if content == "arrays" else {}
        return choose(case, self._topology, forced, self._tuning)

    def _judge_sizes(self, collective: str) -> bool:
        """Whether this collective sends the same messages whatever its size class."""
        choices = {self.choice(Case(collective, size))._replace(reason="") for size in range(64)}
        return len(choices) == 1

    def _plan_move(self, collective: str, root: int, content: Content, size: int) -> Program:
        """`size` is a size class. Only the root of a gather knows its own, so that is ignored."""
        case = Case(collective, 0 if collective == "gather" else size)
        choice = self.choice(case, content)
        return self.follow(choice, case, root, None, is_header=content == "header")

    def follow(
        self,
        choice: Choice,
        case: Case,
        root: int,
        reducer: Reducer | None,
        is_header: bool = False,
        has_initial: bool = False,
    ) -> Program:
        """The program that carries out a choice.

        With `has_initial`, this rank folds `initial` into its input as it loads each slice.
        """
        topology, algorithm = self._topology, choice.algorithm
        itemsize, fills = 1, True
        converted: tuple[int, ...] = ()
        if reducer is not None:
            reduction: Reduction = reducer.reduction
            itemsize = max(*reduction.itemsizes, 1)
            loads = has_initial or reducer.input != reducer.accumulator
            stores = bool(reduction.divisor) or reducer.output != reducer.accumulator
            converted = (INPUT,) * loads + (OUTPUT,) * stores
            fills = reduction.identity is not None and not has_initial
        plan = _plan(algorithm, self._rank, topology.layout, root, fills, converted)
        tiling = choice.tiling(topology, itemsize, case.whole)
        if (
            topology.one_memory
            and choice.direct_from == NEVER
            and case.collective in ("bcast", "allgather")
            and case.nbytes > _FUSE_ABOVE_NBYTES * plan.blocks
        ):
            plan = plan.fused()
        # Half precision doubles as it widens.
        slice_nbytes = (
            2 * case.nbytes if case.whole else tiling.piece_length * itemsize * plan.blocks
        )
        return Program(
            plan,
            tiling,
            reducer,
            is_header=is_header,
            by_lanes=topology.shared and slice_nbytes > topology.longest_slice(algorithm),
            shares_work=self._outworks_its_reader(plan, algorithm, root),
        )

    def _outworks_its_reader(self, plan: Plan, algorithm: Algorithm, root: int) -> bool:
        """Whether this rank has more to do than to write, while its one peer only reads."""
        topology = self._topology
        if topology.size != 2 or not (topology.single_copy and topology.one_memory):
            return False
        theirs = _plan(algorithm, 1 - self._rank, topology.layout, root, True, ()).steps
        only_reads = all(
            s.operation == "read" and not s.to and len(s.into or ()) == 1 for s in theirs
        )
        return only_reads and any(not step.to for step in plan.steps)
