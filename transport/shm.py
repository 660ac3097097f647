"""Setting up the shared-memory back end for the ranks of each host."""

from __future__ import annotations

import mmap
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pycoll.transport.compiled import core
from pycoll.transport.plan import MESSAGES_PER_PAIR, SLICES_PER_OUTBOX
from pycoll.transport.segment import Share, open_segment, whole_pages
from pycoll.transport.signals import Bytes

OUTBOX_NBYTES = 2 << 20
# Half the outbox is headroom: a message never wraps round its end, and slots are freed whole.
MAX_SLICE_NBYTES = OUTBOX_NBYTES // (2 * SLICES_PER_OUTBOX)
# Deep rings let a rank that only sends run far ahead, which spares crowded ranks a context switch
# for each call.
_CELLS_PER_RANK = 1 << 14
_CELLS_PER_PAIR = 1 << 10


class SharedMemory(NamedTuple):
    executor: core.Executor
    annexes: dict[int, Bytes]  # for each rank of this host, bytes for its own use that all can read
    pids: list[int]
    single_copy: bool  # every rank can read its host's other processes


def cells_per_pair(members: int) -> int:
    fair_share = max(_CELLS_PER_RANK // members, MESSAGES_PER_PAIR)
    return min(1 << fair_share.bit_length() - 1, _CELLS_PER_PAIR)


def open_shared_memory(
    share: Share,
    rank: int,
    members: Sequence[int],
    annex_nbytes: int,
    crowded: bool,
    stream_from: int,
) -> SharedMemory:
    """Join this rank to `members`, the ranks of its host. Raises `SegmentError` on all or none."""
    cells = cells_per_pair(len(members))
    link_nbytes = whole_pages(core.part_nbytes(len(members), cells, OUTBOX_NBYTES))
    part_nbytes = link_nbytes + annex_nbytes
    segment, starts = open_segment(share, rank, members, [part_nbytes] * len(members))

    token = np.frombuffer(os.urandom(8), np.uint8)
    probes = share((os.getpid(), token.ctypes.data, token.tobytes()))
    readable = all(_can_read(*probes[member]) for member in members)
    pids = [pid for pid, _, _ in probes]
    offsets = [starts.get(peer) for peer in range(len(pids))]
    return SharedMemory(
        core.Executor(segment, rank, offsets, pids, cells, OUTBOX_NBYTES, crowded, stream_from),
        {peer: segment[at + link_nbytes : at + part_nbytes] for peer, at in starts.items()},
        pids,
        single_copy=all(share(readable)),
    )


def open_alone(rank: int, size: int, crowded: bool, stream_from: int) -> core.Executor:
    """A compiled executor that shares no memory, and so sends everything through its gateway."""
    cells = MESSAGES_PER_PAIR
    segment = np.frombuffer(
        mmap.mmap(-1, core.part_nbytes(1, cells, 0), mmap.MAP_PRIVATE), np.uint8
    )
    offsets = [0 if peer == rank else None for peer in range(size)]
    return core.Executor(segment, rank, offsets, [0] * size, cells, 0, crowded, stream_from)


def _can_read(pid: int, address: int, expected: bytes) -> bool:
    found = np.zeros(len(expected), np.uint8)
    return core.pull(pid, found, address) and found.tobytes() == expected
