"""The shared memory of a communicator and of all that are made from it.

It is one sparse file for each host, cut into rows. A row has a part for each rank of the host, and
a communicator uses one part of each of its ranks, from any row. So making one takes no new memory
and no descriptor: a rank only says which of its own parts is free.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pycoll._system import platform
from pycoll._util.interrupts import suppress
from pycoll._util.ndarrays import Bytes
from pycoll.transport import channel
from pycoll.transport.core import link
from pycoll.transport.core.link import Link, Sizes
from pycoll.transport.shm import segment
from pycoll.transport.shm.segment import PAGE, Share
from pycoll.transport.shm.sizes import cells_per_pair, outbox_nbytes, pipe_nbytes

_WARM_PARTS = 4  # free parts that keep their pages
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_PR_SET_PTRACER = 0x59616D61


def sizes_for(members: int, log_nbytes: int) -> Sizes:
    pipes = [pipe_nbytes(members, lane == channel.MESSAGES) for lane in range(channel.CONTROL + 1)]
    return Sizes(members, cells_per_pair(members), outbox_nbytes(members), log_nbytes, pipes)


class Arena:
    """`place` counts among this host's ranks. Row 0 is reserved up front, but for its pipes."""

    def __init__(self, descriptor: int, place: int, places: int, log_nbytes: int) -> None:
        self.sizes = sizes_for(places, log_nbytes)
        self._place, self._places = place, places
        self._part_nbytes = segment.whole_pages(self.sizes.part_nbytes)
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._rows: list[list[Bytes]] = []
        self._free: list[int] = []  # the warm ones last
        self._warm, self._next_row = 0, 1
        self._retired: list[tuple[int, Link]] = []
        self._lock = threading.RLock()
        self.map_up_to(0)
        start = PAGE + place * self._part_nbytes
        segment.reserve(descriptor, start, self.part(0, place)[: self.sizes.pipes_at])

    @property
    def mapped(self) -> int:
        """How many rows are mapped."""
        return len(self._rows)

    def map_up_to(self, row: int) -> None:
        nbytes = self._places * self._part_nbytes
        while len(self._rows) <= row:
            with self._lock:
                start = PAGE + len(self._rows) * nbytes
                # Unlike truncating, this can only grow the file, whichever rank comes first.
                os.posix_fallocate(self._descriptor, start + nbytes - 1, 1)
                memory = link.map_file(self._descriptor, start, nbytes)
                self._rows.append(list(memory.reshape(self._places, -1)))

    def part(self, row: int, place: int) -> Bytes:
        return self._rows[row][place]

    def take(self) -> int:
        """The row of a part of this rank's that is as good as new."""
        with self._lock:
            self._recycle()
            if self._free:
                self._warm = max(self._warm - 1, 0)
                return self._free.pop()
            self._next_row += 1
            return self._next_row - 1

    def give_back(self, row: int) -> None:
        """Free a part that is as good as new, and that no peer will use."""
        with self._lock:
            self._free.append(row)
            self._warm += 1

    def retire(self, row: int, used: Link) -> None:
        """This rank has left the communicator. Its part is free once its peers have too."""
        with self._lock:
            self._retired.append((row, used))
            self._recycle()

    def _recycle(self) -> None:
        retired, self._retired = self._retired, []
        for row, used in retired:
            if not used.wipe():
                self._retired.append((row, used))
            elif self._warm < _WARM_PARTS:
                self.give_back(row)
            else:
                link.discard(self.part(row, self._place))
                self._free.insert(0, row)


def open_arena(share: Share, rank: int, members: Sequence[int], log_nbytes: int) -> Arena:
    """`members` are the ranks of this host. Raises `SegmentError` on all ranks or on none."""
    place = members.index(rank)
    return segment.open_file(
        share, rank, members[0], lambda file: Arena(file, place, len(members), log_nbytes)
    )


def can_read_each_other(share: Share, members: Sequence[int]) -> bool:
    """Whether every rank can read the other processes of its host."""
    token = np.frombuffer(os.urandom(8), np.uint8)
    probes = share((os.getppid(), os.getpid(), token.ctypes.data, token.tobytes()))

    def probe() -> list[bool]:
        return share(all(_can_read(*probes[member][1:]) for member in members))

    verdicts = probe()
    if all(verdicts):
        return True
    is_denied_here = not all(verdicts[member] for member in members)
    are_siblings = len({probes[member][0] for member in members}) == 1
    admits = is_denied_here and are_siblings and _may_admit_siblings()
    if admits:
        _name_tracer(os.getppid())
    share(None)  # a barrier, so that all have named their tracer
    works = all(probe())
    if admits and not works:
        _name_tracer(0)
    return works


def _may_admit_siblings() -> bool:
    """Yama's usual setting lets only ancestors read a process, and the family of one that it names.

    Name only a launcher: init or a shell would admit many more of the user's processes.
    """
    with suppress(OSError):
        is_launcher = os.getppid() > 1 and platform.launcher_pid() == os.getppid()
        return is_launcher and _YAMA.read_text().strip() == "1"
    return False


def _name_tracer(pid: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))


def _can_read(pid: int, address: int, expected: bytes) -> bool:
    found = np.zeros(len(expected), np.uint8)
    return link.pull(pid, found, address) and found.tobytes() == expected
