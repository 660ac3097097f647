"""Memory that the ranks of a host all map.

It is an anonymous file (`memfd_create`) that the host's first rank makes and the others open
through its /proc entry. So it never has a name to leave behind, whatever kills the job; only the
same user can open it; and the size of /dev/shm does not matter.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pycoll.transport.signals import Bytes

Share = Callable[[Any], list[Any]]  # gives every rank's value to every rank

PAGE = mmap.PAGESIZE
_MADV_POPULATE_WRITE = 23
_MFD_CLOEXEC = 1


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
    own_nbytes = whole_pages(part_nbytes[members.index(rank)])
    with contextlib.ExitStack() as cleanup:
        offer = problem = memory = None
        try:
            if rank == members[0]:
                offer = _create(total, cleanup)
        except (OSError, AttributeError) as error:  # only Linux has memfd_create
            problem = f"rank {rank} cannot create shared memory ({error})"
        offer = share(offer)[members[0]]
        try:
            if offer is not None:
                path, token = offer
                memory = _attach(path, token, total, starts[rank], own_nbytes)
        except OSError as error:
            problem = f"rank {rank} cannot map shared memory ({error})"
        problem = next(filter(None, share(problem)), None)
    if problem or memory is None:
        raise SegmentError(problem)
    return np.frombuffer(memory, np.uint8), starts


def _create(nbytes: int, cleanup: contextlib.ExitStack) -> tuple[str, bytes]:
    # Not `os.memfd_create`, which a Python built for an old C library lacks, as conda-forge's do.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"pycoll", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    cleanup.callback(os.close, descriptor)
    os.fchmod(descriptor, 0o600)
    os.ftruncate(descriptor, nbytes)
    token = os.urandom(16)
    os.pwrite(descriptor, token, 0)
    return f"/proc/{os.getpid()}/fd/{descriptor}", token


def _attach(path: str, token: bytes, nbytes: int, start: int, own_nbytes: int) -> mmap.mmap:
    # In another process-id namespace the path may name a stranger's file.
    foreign = OSError("its peer's process id means another process here")
    if not os.readlink(path).startswith("/memfd:pycoll"):
        raise foreign
    descriptor = os.open(path, os.O_RDWR)
    try:
        if os.pread(descriptor, len(token), 0) != token:
            raise foreign
        if own_nbytes:
            # Reserve now, so that a lack of memory is an error here and not SIGBUS later. Each
            # rank does its own part, which puts the pages on its NUMA node.
            os.posix_fallocate(descriptor, start, own_nbytes)
        memory = mmap.mmap(descriptor, nbytes)
    finally:
        os.close(descriptor)
    with contextlib.suppress(OSError, ValueError):  # an old kernel takes the faults one by one
        memory.madvise(_MADV_POPULATE_WRITE, start, own_nbytes)
    return memory
