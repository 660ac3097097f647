"""`share`: a read-only array that is stored once on each host.

One rank of each host, its leader, stores the table, and the others map it. Without shared memory
every rank is a leader.
"""

from __future__ import annotations

import contextlib
import math
import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pycoll._calls import memory
from pycoll._calls.memory import Tell
from pycoll._faults.calllog import sign
from pycoll._runtime.call import Scripted
from pycoll._runtime.engine import Engine
from pycoll._util.interrupts import is_interrupt
from pycoll._util.ndarrays import Array
from pycoll._util.text import name_ranks
from pycoll._util.warnings import warn_once
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.layout import Layout
from pycoll.transport.signals import Work

if TYPE_CHECKING or COMPILED:
    from pycoll.transport.core import link
    from pycoll.transport.shm import segment

# All ranks meet after each round, or most would see nothing move for long, and time out.
_ROUND_NBYTES = 64 << 20


class _Storage(NamedTuple):
    """A table's bytes."""

    readable: Array
    writable: Array | None  # for a leader
    leaders: list[int]
    descriptor: int | None = None  # for a leader, of the file whose pages it has yet to take


def share(engine: Engine, tell: Tell, array: Array | None, root: int) -> Array:
    """`array` is the root's."""
    try:
        shape, dtype = tell(None if array is None else (array.shape, array.dtype))[root]
        with contextlib.ExitStack() as files:
            storage = _storage(engine, tell, math.prod(shape) * dtype.itemsize, root, files)
            _fill(engine, tell, storage, array, dtype.itemsize, root)
    except BaseException as error:
        if not isinstance(error, MemoryError):  # which all ranks raise together
            engine.fail_if_cut_short(error)
        raise
    return np.ndarray(shape, dtype, storage.readable)


def _storage(
    engine: Engine, tell: Tell, nbytes: int, root: int, files: contextlib.ExitStack
) -> _Storage:
    hosts, obstacle = engine.topology.hosts, "its communicator has no shared memory"
    if nbytes and engine.topology.shared:
        _require_room(engine, tell, nbytes, 1)
        try:
            return _shared_storage(engine, tell, nbytes, root, files)
        except segment.SegmentError as error:
            obstacle = str(error)
    _require_room(engine, tell, nbytes, hosts.of.count(hosts.of[engine.rank]))
    own = memory.allocate(tell, "a table", (nbytes,), np.dtype(np.uint8))
    if nbytes and engine.rank == 0 and len(hosts.members) < engine.size:
        warn_once(f"each rank gets its own copy of a shared table, because {obstacle}")
    return _Storage(np.asarray(own.data.toreadonly()), own, list(range(engine.size)))


def _require_room(engine: Engine, tell: Tell, nbytes: int, copies: int) -> None:
    if nbytes >= memory.CHECKED_FROM_NBYTES:
        for shortage in filter(None, tell(memory.shortage(engine, "a table", nbytes, copies))):
            raise MemoryError(shortage)


def _shared_storage(
    engine: Engine, tell: Tell, nbytes: int, root: int, files: contextlib.ExitStack
) -> _Storage:
    """Where a timing divides a host, its leaders all store the same bytes in the one place."""
    places, rank = engine.topology.places, engine.rank
    leaders = sorted(set(places) - {places[root]} | {root})
    maker = min({rank, *engine.connection.neighbours}.intersection(leaders))

    def attach(descriptor: int) -> _Storage:
        readable = link.map_file(descriptor, segment.PAGE, nbytes, False)
        if rank not in leaders:
            return _Storage(readable, None, leaders)
        os.posix_fallocate(descriptor, segment.PAGE + nbytes - 1, 1)  # which can only grow the file
        files.callback(os.close, kept := os.dup(descriptor))
        return _Storage(readable, link.map_file(kept, segment.PAGE, nbytes), leaders, kept)

    return segment.open_file(tell, rank, maker, attach)


def _fill(
    engine: Engine, tell: Tell, storage: _Storage, array: Array | None, itemsize: int, root: int
) -> None:
    """Once this returns, all leaders have stored the table."""
    nbytes, is_spread = len(storage.readable), len(storage.leaders) > 1
    step = max(_ROUND_NBYTES // max(itemsize, 1), 1) * max(itemsize, 1)
    for start in range(0, nbytes, step):
        part = None if storage.writable is None else storage.writable[start : start + step]
        has_room = _reserve(storage, start, step)
        if has_room and array is not None and part is not None:
            flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
            part.view(array.dtype)[:] = flat[start // itemsize : (start + step) // itemsize]
        if lacking := [rank for rank, has in enumerate(tell(has_room)) if not has]:
            raise MemoryError(f"{name_ranks(lacking)} cannot store a table of {nbytes:,} bytes")
        if is_spread:
            script = _bcast(engine, part, storage.leaders, root)
            engine.call(Scripted(sign("share", None, f"root={root}"), script))
    if is_spread:
        tell(None)


def _reserve(storage: _Storage, start: int, nbytes: int) -> bool:
    if storage.descriptor is not None and storage.writable is not None:
        first = start - start % segment.PAGE
        try:
            pages = storage.writable[first : start + nbytes]
            segment.reserve(storage.descriptor, segment.PAGE + first, pages)
        except OSError as error:
            if is_interrupt(error):
                raise
            return False
    return True


def _bcast(engine: Engine, part: Array | None, leaders: list[int], root: int) -> Work[None]:
    if part is not None:
        program, layout = engine.router.planner.among_hosts(leaders, root, len(part)), Layout()
        layout.whole(program.blocks, len(part), 1)
        engine.executor.start(program, layout, part, part, 0)
        while not engine.executor.run():
            yield None
