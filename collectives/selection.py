"""Which algorithm runs a call, and how it is tiled.

The choice depends only on what all ranks share: the topology, the settings, the op's freedom and
the size class. Never on `out`, on memory layout, or on where an array lies.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pycoll._text import format_nbytes
from pycoll.collectives.registry import ALGORITHMS, REDUCTIONS, Algorithm, Order, find
from pycoll.transport.platform import Caches
from pycoll.transport.shm import MAX_SLICE_NBYTES
from pycoll.transport.tiling import NEVER, Tiling

KIB = 1 << 10
MIB = 1 << 20


def size_class(nbytes: int) -> int:
    """Class c holds the sizes above 2**(c - 1), up to 2**c."""
    return max(nbytes - 1, 0).bit_length()


@dataclass(frozen=True)
class Topology:
    hosts: tuple[int, ...]  # for each rank, its host, numbered in order of appearance
    shared: bool  # ranks of one host talk through shared memory
    caches: Caches
    crowded: bool = False  # some host has more ranks than cores
    single_copy: bool = False

    @property
    def size(self) -> int:
        return len(self.hosts)

    @cached_property
    def one_memory(self) -> bool:
        return self.shared and not any(self.hosts)


class Case(NamedTuple):
    """A call, as far as the choice may know it.

    The size is that of one rank's input for a reduction or bcast, and of all blocks together for
    scatter, allgather and alltoall. Only the root of a gather knows its size, so that is class 0.
    """

    collective: str
    size_class: int = 0
    order: Order = Order.ANY
    whole: bool = False  # the op takes whole arrays

    @property
    def nbytes(self) -> int:
        return 1 << self.size_class


class Choice(NamedTuple):
    algorithm: Algorithm
    slice_nbytes: int
    window: int
    direct_from: int
    reason: str

    def tiling(self, size: int, itemsize: int, whole: bool = False) -> Tiling:
        if whole:
            return Tiling(NEVER)
        blocks = self.algorithm.blocks(size)
        return Tiling.fit(self.slice_nbytes, blocks, itemsize, self.window, self.direct_from)


def objection(algorithm: Algorithm, case: Case, topology: Topology) -> str | None:
    """Why the algorithm cannot run this case, if it cannot."""
    if case.collective in REDUCTIONS and algorithm.order < case.order:
        if case.order is Order.LEFT:
            return "it regroups operands, but ordered=True or this op needs a left fold"
        return "it swaps operands, but this op is not known to be commutative"
    if case.whole and algorithm.blocks(topology.size) > 1:
        return "it cuts arrays into blocks, but this op is not elementwise"
    return None


def suitable(case: Case, topology: Topology) -> list[Algorithm]:
    algorithms = ALGORITHMS[case.collective].values()
    return [algorithm for algorithm in algorithms if not objection(algorithm, case, topology)]


def choose(case: Case, topology: Topology, forced: Mapping[str, str]) -> Choice:
    """Raises `ValueError` for a forced algorithm that does not suit the case."""
    if case.collective in forced:
        algorithm, reason = find(case.collective, forced[case.collective]), "it was asked for"
        if why := objection(algorithm, case, topology):
            others = ", ".join(other.name for other in suitable(case, topology))
            raise ValueError(
                f"algorithm {case.collective}={algorithm.name} does not suit: {why}; use {others}"
            )
    else:
        rules = _within_host if topology.one_memory else _over_network
        names, reason = rules(case, topology)
        ranked = [find(case.collective, name) for name in names.split()]
        algorithm = next(a for a in ranked if not objection(a, case, topology))
        if algorithm is not ranked[0]:
            reason += (
                f"; {ranked[0].name} would do better, but {objection(ranked[0], case, topology)}"
            )
    return tile(algorithm, case, topology, reason)


def _within_host(case: Case, topology: Topology) -> tuple[str, str]:
    """Algorithms from best to worst, and why the first is best."""
    size, nbytes = topology.size, case.nbytes
    many = size > 16 and not topology.crowded
    short = nbytes * size <= 16 * KIB
    one_hop = "one hop has the least latency, and each block is staged once for all its readers"
    rounds = "with this many ranks, a few rounds cost less than reading from everyone"
    match case.collective:
        case "allreduce":
            if short and many:
                return "recursive_doubling star", rounds
            if nbytes * (size - 1) <= (64 * KIB if size == 2 else KIB):
                return "flat", "the message is short: " + one_hop
            if short or (topology.crowded and nbytes <= 64 * KIB):
                return "star", "one fold is less work than one on every rank"
            return "partitioned star", "the message is long, so the ranks share the fold"
        case "reduce":
            if short and many:
                return "binomial flat", rounds
            if short or size == 2 or topology.crowded:
                return "flat", "the root folds all inputs in one pass, which is the least work"
            return "partitioned chain", "the message is long, so the ranks share the fold"
        case "scan" | "exscan":
            if nbytes <= 4 * KIB and many:
                return "recursive_doubling flat", rounds
            if nbytes <= 4 * KIB and size > 2 and not topology.crowded:
                return "flat", "the message is short: " + one_hop
            return "chain", "each rank folds once, and slices keep all ranks busy"
        case "barrier" if many:
            return "dissemination", rounds
    return "flat", one_hop


def _over_network(case: Case, topology: Topology) -> tuple[str, str]:
    size, nbytes = topology.size, case.nbytes
    short = nbytes <= 64 * KIB
    small_blocks = nbytes <= KIB * size and size > 8
    rounds = "the message is short, so few rounds matter most"
    traffic = (
        f"the message is over {format_nbytes(64 * KIB)}, so the bytes on each link matter most"
    )
    match case.collective:
        case "allreduce":
            if short:
                return "recursive_doubling " + ("flat" if size <= 4 else "star"), rounds
            if nbytes < 64 * KIB * size and size > 4:
                return "halving_doubling partitioned recursive_doubling star", traffic
            return "partitioned recursive_doubling star", traffic
        case "reduce":
            if size == 2 or (short and size <= 4):
                return "flat", rounds if short else traffic
            if short:
                return "binomial flat", rounds
            if nbytes < 64 * KIB * size:
                return "halving_doubling partitioned binomial chain", traffic
            return "partitioned binomial chain", traffic
        case "scan" | "exscan":
            if size > 3 and nbytes <= 16 * KIB * size:
                return "recursive_doubling chain", rounds
            return "chain", "each rank sends the message once, and slices keep all links busy"
        case "bcast":
            if size <= 2 or (short and size <= 4):
                return "flat", rounds if short else traffic
            return ("binomial", rounds) if nbytes < 16 * KIB * size else ("partitioned", traffic)
        case "reduce_scatter":
            return ("halving_ring flat", rounds) if short and size > 3 else ("flat", traffic)
        case "allgather":
            return ("bruck", rounds) if short and size > 3 else ("flat", traffic)
        case "alltoall" if small_blocks:
            return "bruck", rounds
        case "scatter" if small_blocks:
            return "binomial", rounds
        case "gather" if size > 32:
            return "binomial", "with this many ranks, the root cannot take a message from each"
        case "barrier":
            return "dissemination", "it takes the fewest messages for its rounds"
    return "flat", "every block goes straight to where it is needed"


def tile(algorithm: Algorithm, case: Case, topology: Topology, reason: str) -> Choice:
    """The algorithm with the built-in slice size and window."""
    blocks = algorithm.blocks(topology.size)
    direct_from = NEVER
    if not topology.shared:
        # Python's cost for each message sets the floor: about a millisecond's worth of bytes.
        slice_nbytes = min(blocks * MIB, max(4 * MIB, blocks * 64 * KIB))
        direct_from = 64 * KIB
    elif not topology.one_memory or topology.crowded:
        slice_nbytes = MAX_SLICE_NBYTES  # each slice costs a context switch, or a trip to Python
    else:
        slice_nbytes = min(topology.caches.private_nbytes // 8 * blocks, MAX_SLICE_NBYTES)
    if topology.shared and topology.single_copy:
        direct_from = MIB
    return Choice(algorithm, slice_nbytes, 2, direct_from if algorithm.direct else NEVER, reason)
