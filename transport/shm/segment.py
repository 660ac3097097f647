"""Memory that the ranks of a host all map.

It is an anonymous file (`memfd_create`) that the host's first rank makes and the others open
through its /proc entry. So it never has a name to leave behind, whatever kills the job; only the
same user can open it; and the size of /dev/shm does not matter.
"""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pycoll._system.memfd import anonymous_file
from pycoll._util.interrupts import is_interrupt
from pycoll._util.ndarrays import Bytes
from pycoll.transport.core import link

T = TypeVar("T")
Share = Callable[[Any], list[Any]]  # gives every rank's value to every rank

PAGE = mmap.PAGESIZE
_TOKEN_NBYTES = 16


class SegmentError(Exception):
    """Some rank could not map its host's segment. Every rank raises this, with the same cause."""


def whole_pages(nbytes: int) -> int:
    return -(-nbytes // PAGE) * PAGE


def open_segment(
    share: Share, rank: int, members: Sequence[int], part_nbytes: Sequence[int]
) -> tuple[Bytes, dict[int, int]]:
    """Map zeroed memory with a part for each of `members`; return it and where each part starts.

    Every rank of the communicator calls this, each with its own host's members. The memory stays
    mapped for as long as any array refers to it.
    """
    starts, total = {}, PAGE
    for member, nbytes in zip(members, part_nbytes, strict=True):
        starts[member] = total
        total += whole_pages(nbytes)

    def attach(descriptor: int) -> Bytes:
        os.posix_fallocate(descriptor, total - 1, 1)  # which can only grow the file
        memory = link.map_file(descriptor, 0, total)
        own_nbytes = whole_pages(part_nbytes[members.index(rank)])
        reserve(descriptor, starts[rank], memory[starts[rank] :][:own_nbytes])
        return memory

    return open_file(share, rank, members[0], attach), starts


def reserve(descriptor: int, start: int, memory: Bytes) -> None:
    """So that a lack of memory is an error now, and not SIGBUS later.

    Each rank does its own part, which puts the pages on its NUMA node.
    """
    if len(memory):
        os.posix_fallocate(descriptor, start, len(memory))
        link.populate(memory)


def open_file(share: Share, rank: int, maker: int, attach: Callable[[int], T]) -> T:
    """Have every rank `attach` to its host's file, whose first page is taken. Collective."""
    with contextlib.ExitStack() as cleanup:
        offer = problem = None
        attached = []
        try:
            if rank == maker:
                offer = _create(cleanup)
        except OSError as error:
            if is_interrupt(error):
                raise
            problem = f"rank {rank} cannot create shared memory ({error})"
        offer = share(offer)[maker]
        try:
            if offer is not None:
                attached.append(attach(_open(offer[0], offer[1], cleanup)))
        except OSError as error:
            if is_interrupt(error):
                raise
            problem = f"rank {rank} cannot map shared memory ({error})"
        problem = next(filter(None, share(problem)), None)
    if problem:
        raise SegmentError(problem)
    return attached[0]


class Overflow:
    """A sparse file for two processes. One makes it, and the other opens it by its `ticket`.

    Each has a `window` of it mapped: a page, and then `window_nbytes`.
    """

    def __init__(self, window_nbytes: int, nbytes: int, ticket: bytes | None = None) -> None:
        self._stride, self._index, self._count = PAGE + window_nbytes, 0, nbytes // window_nbytes
        with contextlib.ExitStack() as cleanup:
            if ticket is None:
                path, token = _create(cleanup)
            else:
                token, path = ticket[:_TOKEN_NBYTES], ticket[_TOKEN_NBYTES:].decode()
            self._descriptor = _open(path, token, cleanup)
            if ticket is None:
                os.ftruncate(self._descriptor, self._stride * self._count)
            self.window = link.map_file(self._descriptor, 0, self._stride)
            self.ticket, self.close = token + path.encode(), cleanup.pop_all().close

    def move_on(self) -> bool:
        """To the next window, if there is one."""
        if self._index + 1 == self._count:
            return False
        start = (self._index + 1) * self._stride
        self.window = link.map_file(self._descriptor, start, self._stride)
        self._index += 1
        return True


def _create(cleanup: contextlib.ExitStack) -> tuple[str, bytes]:
    descriptor = anonymous_file("pycoll")
    cleanup.callback(os.close, descriptor)
    os.fchmod(descriptor, 0o600)
    token = os.urandom(_TOKEN_NBYTES)
    os.pwrite(descriptor, token, 0)
    return f"/proc/{os.getpid()}/fd/{descriptor}", token


def _open(path: str, token: bytes, cleanup: contextlib.ExitStack) -> int:
    # The path names a stranger's file in another process-id namespace, or once its maker has gone.
    foreign = ProcessLookupError("its peer's process id means another process here")
    if not os.readlink(path).startswith("/memfd:pycoll"):
        raise foreign
    descriptor = os.open(path, os.O_RDWR)
    cleanup.callback(os.close, descriptor)
    if os.pread(descriptor, len(token), 0) != token:
        raise foreign
    return descriptor
