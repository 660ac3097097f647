"""The messages that a collective of MPI's is charged for: those of pycoll's own algorithm."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pycoll._pmpi.comms import Comm
from pycoll._pmpi.layer import Operation
from pycoll._rehearsal.clock import Message
from pycoll._rehearsal.simulated.virtual import Messages
from pycoll._rehearsal.simulation import case_of, message_nbytes
from pycoll.collectives.selection import choose
from pycoll.transport.tiling import part_lengths

_MEETINGS = ("CREATE", "FENCE", "FILE_CHANGE", "FILE_TRANSFER")


def messages_of(operation: Operation, comm: Comm) -> Sequence[Message]:
    """Their peers are ranks of the communicator."""
    if (pairs := operation.pairs) is not None:
        return _direct(comm, *pairs, keeps_empty=comm.is_inter)
    if comm.is_inter:
        everyone = [(peer, 0) for peer in range(comm.peers)]
        return _direct(comm, everyone, everyone, keeps_empty=True)
    collective = "barrier" if operation.pattern in _MEETINGS else operation.pattern.lower()
    return _planned(comm, collective, operation.blocks, max(operation.root, 0))


def _direct(
    comm: Comm, sent: list[tuple[int, int]], received: list[tuple[int, int]], keeps_empty: bool
) -> list[Message]:
    """Where no rank knows all the sizes, each message goes straight to its receiver."""

    def in_turn(pairs: list[tuple[int, int]], way: int) -> list[tuple[int, int]]:
        far = [pair for pair in pairs if comm.is_inter or pair[0] != comm.rank]
        kept = [pair for pair in far if pair[1] or keeps_empty]
        return sorted(kept, key=lambda pair: way * (pair[0] - comm.rank) % comm.peers)

    return [(True, *pair) for pair in in_turn(sent, 1)] + [
        (False, *pair) for pair in in_turn(received, -1)
    ]


@functools.lru_cache(maxsize=256)
def _planned(
    comm: Comm, collective: str, blocks: int | tuple[int, ...], root: int
) -> Sequence[Message]:
    size, topology = comm.peers, comm.topology
    if size == 1:
        return ()
    total = message_nbytes(collective, size, blocks) if isinstance(blocks, int) else sum(blocks)
    is_whole = message_nbytes(collective, size, 1) == 1
    choice = choose(case_of(collective, size, total if is_whole else total // size), topology, {})
    count, tiling = choice.algorithm.blocks(topology.layout), choice.tiling(topology, 1)
    lengths = blocks if isinstance(blocks, tuple) and count == size else part_lengths(total, count)
    plan = choice.algorithm.plan(comm.rank, topology.layout, root)
    return tuple(Messages(lengths, tiling, tiling.slices(lengths)).of(plan))
