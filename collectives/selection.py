"""Which algorithm runs a call, and how it is tiled.

The choice depends only on what all ranks share: the topology, the settings, the op's freedom and
the size class. Never on `out`, on memory layout, or on where an array lies.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pycoll._system.hardware import Caches
from pycoll.collectives import hierarchical
from pycoll.collectives.registry import ALGORITHMS, REDUCTIONS, Algorithm, Order, find
from pycoll.collectives.schedule import Hosts
from pycoll.transport.shm.sizes import max_slice_nbytes
from pycoll.transport.tiling import NEVER, Tiling

KIB = 1 << 10
MIB = 1 << 20
MANY_RANKS = 16  # on one host
_FEW_ROUNDS = "with this many ranks, a few rounds cost less than reading from everyone"
_NETWORK_SLICE_NBYTES = max_slice_nbytes(1)  # which fits any outbox
_BREAK_EVEN_NBYTES = 64 * KIB  # assumed of a real network; see `_over_network`
_SLICES_IN_FLIGHT = 2


def size_class(nbytes: int) -> int:
    """Class c holds the sizes above 2**(c - 1), up to 2**c."""
    return max(nbytes - 1, 0).bit_length()


@dataclass(frozen=True)
class Topology:
    hosts: Hosts
    shared: bool  # ranks of one host talk through shared memory
    caches: Caches
    crowded: bool = False  # some host has more ranks than cores
    single_copy: bool = False
    # With an injected link: the size whose bytes take as long as an empty message does.
    injected_link: int | None = None
    modelled: Hosts | None = None  # where an injected timing places the ranks
    domains: Hosts | None = None  # within the one host: the ranks that share a cache or a NUMA node
    is_intel: bool = False

    @property
    def size(self) -> int:
        return self.hosts.size

    @property
    def layout(self) -> Hosts:
        """The hosts that schedules are written for."""
        return self.modelled or self.domains or self.hosts

    @cached_property
    def places(self) -> tuple[int, ...]:
        """For each rank, the lowest that is on its host both in fact and by an injected timing."""
        pairs = zip(self.hosts.of, (self.modelled or self.hosts).of, strict=True)
        lowest: dict[tuple[int, int], int] = {}
        return tuple([lowest.setdefault(pair, rank) for rank, pair in enumerate(pairs)])

    @cached_property
    def one_memory(self) -> bool:
        return self.shared and len(self.hosts.members) == 1

    def longest_slice(self, algorithm: Algorithm | None = None) -> int:
        """The bytes of the longest slice whose writes fit the outboxes of every host."""
        nbytes = max_slice_nbytes(min(map(len, self.hosts.members)))
        return nbytes * (self.size if algorithm and algorithm.writes_one else 1)

    @property
    def transport(self) -> str:
        """The transport in use: "shm" or "mpi", or "auto" for a mix of the two."""
        return "shm" if self.one_memory else "auto" if self.shared else "mpi"


class Tuned(NamedTuple):
    """A choice that was measured."""

    algorithm: str
    slice_nbytes: int
    window: int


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
    window: int  # slices in flight
    direct_from: int  # blocks of this many bytes are read where they lie
    reason: str

    def tiling(self, topology: Topology, itemsize: int, whole: bool = False) -> Tiling:
        if whole:
            return Tiling(NEVER)
        blocks = self.algorithm.blocks(topology.layout)
        return Tiling.fit(self.slice_nbytes, blocks, itemsize, self.window, self.direct_from)


def objection(algorithm: Algorithm, case: Case, topology: Topology) -> str | None:
    """Why the algorithm cannot run this case, if it cannot."""
    if not algorithm.runs_on(topology.layout):
        return "it needs each host to hold consecutive ranks"
    if case.collective in REDUCTIONS and algorithm.order_on(topology.layout) < case.order:
        if case.order is Order.LEFT:
            return "it regroups operands, but ordered=True or this op needs a left fold"
        return "it swaps operands, but this op is not known to be commutative"
    if case.whole and algorithm.blocks(topology.layout) > 1:
        return "it cuts arrays into blocks, but this op is not elementwise"
    return None


def suitable(case: Case, topology: Topology) -> list[Algorithm]:
    algorithms = ALGORITHMS[case.collective].values()
    return [algorithm for algorithm in algorithms if not objection(algorithm, case, topology)]


def choose(
    case: Case,
    topology: Topology,
    forced: Mapping[str, str],
    tuning: Mapping[tuple[str, int], Tuned] | None = None,
) -> Choice:
    """Raises `ValueError` for a forced algorithm that does not suit the case."""
    if case.collective in forced:
        algorithm = find(case.collective, forced[case.collective])
        if why := objection(algorithm, case, topology):
            others = ", ".join(other.name for other in suitable(case, topology))
            raise ValueError(
                f"algorithm {case.collective}={algorithm.name} does not suit: {why}; use {others}"
            )
        return tile(algorithm, case, topology, "it was asked for")
    key = case.collective, case.size_class
    tuned = tuning.get(key) if tuning and topology.injected_link is None else None
    if tuned and not objection(algorithm := find(case.collective, tuned.algorithm), case, topology):
        choice = tile(algorithm, case, topology, "the tuning file says so")
        fitted = min(
            tuned.slice_nbytes, topology.longest_slice(algorithm) if topology.shared else NEVER
        )
        return choice._replace(slice_nbytes=fitted, window=tuned.window)
    names, reason = _candidates(case, topology)
    best, *_ = ranked = [find(case.collective, name) for name in names.split()]
    algorithm = next(a for a in ranked if not objection(a, case, topology))
    if algorithm is not best:
        reason = f"{best.name} would do better, but {objection(best, case, topology)}"
    return tile(algorithm, case, topology, reason)


def _candidates(case: Case, topology: Topology) -> tuple[str, str]:
    """Algorithms from best to worst, and why the first is best."""
    if topology.injected_link is not None:
        flat, reason = _over_network(case, topology.size, topology.injected_link)
        hosts = len(topology.modelled.members) if topology.modelled else topology.size
        if 1 < hosts < topology.size and (by_host := _by_host(case, topology)):
            return f"{by_host} {flat}", "the ranks of a host share its link, so few should use it"
        return flat, reason
    if topology.one_memory:
        many = topology.size > MANY_RANKS and not topology.crowded
        return (many and _among_many(case, topology)) or _within_host(case, topology)
    flat, reason = _over_network(case, topology.size, _BREAK_EVEN_NBYTES)
    if topology.shared and (by_host := _by_host(case, topology)):
        return f"{by_host} {flat}", "shared memory does the work that need not cross between hosts"
    return flat, reason


def _by_host(case: Case, topology: Topology) -> str | None:
    """The algorithms to try before the flat ones, where hosts hold several ranks."""
    hosts, short = len(topology.layout.members), case.nbytes <= 64 * KIB
    many_small = hosts > max(16, 4 * topology.size // hosts)
    match case.collective:
        case "allreduce" if not short:
            if not topology.crowded and (hosts > 8 or hierarchical.stripes(topology.layout) > 1):
                return "hierarchical_striped hierarchical"
            return "hierarchical_partitioned hierarchical"
        case "scan" | "exscan" if topology.layout.consecutive and (hosts <= 3 or not short):
            return "chain"  # which crosses to each host once
        case "scatter" | "gather" | "allgather" | "reduce_scatter" if short and many_small:
            return None  # a leader would need a message for each host
        case "scatter" if not short:
            return None  # each block crosses once anyway
        case "gather" if topology.size <= 32:
            return None
        case "alltoall":
            return None
    return "hierarchical"


def _among_many(case: Case, topology: Topology) -> tuple[str, str] | None:
    """Where a message from each rank to each would be too short to pay for itself."""
    size, nbytes = topology.size, case.nbytes
    match case.collective:
        case "barrier":
            names = "dissemination"
        case "allreduce" if nbytes <= 8 * KIB:
            names = "recursive_doubling star"
        case "reduce" | "bcast" if nbytes <= 8 * KIB:
            names = "binomial flat"
        case "allgather" if nbytes <= size * KIB:
            names = "bruck"
        case "allreduce" | "reduce" if nbytes <= size * 4 * KIB:
            tree = "recursive_doubling" if case.collective == "allreduce" else "binomial"
            last = "star" if case.collective == "allreduce" else "chain"
            return f"halving_doubling {tree} partitioned {last}", _FEW_ROUNDS
        case "reduce_scatter" if nbytes <= size * 4 * KIB:
            return "halving_ring flat", _FEW_ROUNDS
        case "scan" | "exscan" if nbytes <= topology.caches.private_nbytes // 4:
            return f"recursive_doubling {'flat' if nbytes <= 4 * KIB else 'chain'}", _FEW_ROUNDS
        case _:
            return None
    if topology.domains:
        return f"hierarchical {names}", "ranks that share a cache or a NUMA node meet first"
    return names, _FEW_ROUNDS


def _within_host(case: Case, topology: Topology) -> tuple[str, str]:
    size, nbytes = topology.size, case.nbytes
    short = nbytes * size <= 16 * KIB
    one_hop = "one hop has the least latency, and each block is staged once for all its readers"
    match case.collective:
        case "allreduce":
            if nbytes * (size - 1) <= (32 * KIB if size == 2 else 8 * KIB) and size <= MANY_RANKS:
                return "flat", "the message is short: " + one_hop
            if short:
                return "star", "one fold is less work than one on every rank"
            return "partitioned star", "the message is long, so the ranks share the fold"
        case "reduce":
            if short or size == 2 or topology.crowded:
                return "flat", "the root folds all inputs in one pass, which is the least work"
            return "partitioned chain", "the message is long, so the ranks share the fold"
        case "scan" | "exscan":
            if nbytes <= 4 * KIB and size > 2 and not topology.crowded:
                return "flat", "the message is short: " + one_hop
            return "chain", "each rank folds once, and slices keep all ranks busy"
    return "flat", one_hop


def _over_network(case: Case, size: int, break_even: int) -> tuple[str, str]:
    """`break_even` is the size whose bytes take as long as an empty message does."""
    nbytes = case.nbytes
    short = nbytes <= break_even
    short_blocks = nbytes <= break_even * size // 8
    rounds = "the message is short for this network, so few rounds matter most"
    traffic = "the message is long for this network, so the bytes on each link matter most"
    match case.collective:
        case "allreduce":
            if size == 2:
                return "flat", "two ranks swap their inputs, in one round"
            if short:
                return "recursive_doubling " + ("flat" if size <= 4 else "star"), rounds
            if size > 16:
                return "halving_doubling partitioned recursive_doubling star", traffic
            return "partitioned recursive_doubling star", traffic
        case "reduce":
            if size == 2 or (short and size <= 4):
                return "flat", rounds if short else traffic
            if short:
                return "binomial flat", rounds
            if size > 16:
                return "halving_doubling partitioned binomial chain", traffic
            return "partitioned binomial chain", traffic
        case "scan" | "exscan":
            # A chain takes a slice's time to reach each further rank.
            depth, hop = size.bit_length(), break_even + min(nbytes, _network_piece(break_even))
            if size > 3 and depth * (break_even + nbytes) < size * hop + nbytes:
                return "recursive_doubling chain", "log p rounds cost less than a chain this long"
            return "chain", "each rank sends the message once, and slices keep all links busy"
        case "bcast":
            if size <= 2 or (short and size <= 4):
                return "flat", rounds if short else traffic
            if nbytes > size * (break_even + _network_piece(break_even)):
                return "chain", traffic
            return ("binomial", rounds) if short or size > 64 else ("partitioned", traffic)
        case "reduce_scatter":
            return ("halving_ring flat", rounds) if short_blocks and size > 3 else ("flat", traffic)
        case "allgather":
            return ("bruck", rounds) if short_blocks and size > 3 else ("flat", traffic)
        case "alltoall" if nbytes <= break_even * size // 64 and size > 8:
            return "bruck", rounds
        case "scatter" if nbytes <= break_even * size // 64 and size > 8:
            return "binomial", rounds
        case "gather" if size > 32:
            return "binomial", "with this many ranks, the root cannot take a message from each"
        case "barrier":
            return "dissemination", "it takes the fewest messages for its rounds"
    return "flat", "every block goes straight to where it is needed"


def _network_piece(break_even: int) -> int:
    """The floor keeps Python's cost for a slice below the time that is injected for it."""
    return min(max(4 * break_even, 128 * KIB), _NETWORK_SLICE_NBYTES)


def tile(algorithm: Algorithm, case: Case, topology: Topology, reason: str) -> Choice:
    """The algorithm with the built-in slice size and window."""
    blocks = algorithm.blocks(topology.layout)
    direct_from = NEVER
    if topology.injected_link is not None:  # the same on both transports, and in the simulator
        piece = _network_piece(topology.injected_link)
        slice_nbytes = max(min(blocks * piece, _NETWORK_SLICE_NBYTES), blocks * 64 * KIB)
    elif not topology.shared:
        # Each piece costs a rendezvous: halving this length loses a tenth of the speed.
        slice_nbytes = min(blocks * MIB, max(4 * MIB, blocks * 64 * KIB))
    else:
        slice_nbytes = _slice_within_host(algorithm, case, topology)
        direct_from = _direct_within_host(algorithm.collective, topology)
    direct_from = direct_from if algorithm.direct else NEVER
    return Choice(algorithm, slice_nbytes, _SLICES_IN_FLIGHT, direct_from, reason)


def _slice_within_host(algorithm: Algorithm, case: Case, topology: Topology) -> int:
    if not topology.one_memory or topology.crowded:
        # Each slice costs a context switch or an MPI message.
        return topology.longest_slice(algorithm)
    blocks = algorithm.blocks(topology.layout)
    piece = topology.caches.private_nbytes // 2  # it and its copy fit a core's own cache together
    if algorithm.collective == "scatter":
        piece //= 2  # enough pieces for an idle reader to fetch some for itself
    elif blocks == 1 and algorithm.collective != "allreduce":
        # The data flows one way. Its reader idles for the first piece, and each piece has a cost,
        # so the best length grows as the square root of the message's.
        piece = min(piece, max(1 << size_class(case.nbytes * 16 * KIB) // 2, 32 * KIB))
    return min(piece * blocks, topology.longest_slice(algorithm))


def _direct_within_host(collective: str, topology: Topology) -> int:
    """The block size from which a peer reads straight from the input, with no staging.

    On AMD's cores the kernel copies at half our speed, so its one copy only matches our two.
    There it gains where staging would leave one rank to copy for many, or would overflow a cache,
    as it soon does where ranks share cores.
    """
    if not topology.single_copy or collective not in ("scatter", "alltoall"):
        return NEVER
    if collective == "alltoall" and (topology.is_intel or topology.crowded):
        return 64 * KIB  # a scatter's root would have to wait
    private, shared = topology.caches
    if topology.size > 2:
        return max(private // (8 if topology.crowded else 4), 64 * KIB)
    return max(shared // (8 if collective == "alltoall" else 16), 64 * KIB)
