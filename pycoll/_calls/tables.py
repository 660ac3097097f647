"""`share`: a read-only array that is stored once on each host.

One rank of each host, its leader, stores the table, and the others map it. Without shared memory
every rank is a leader.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pycoll._calls import memory
from pycoll._calls.memory import Tell
from pycoll._faults.calllog import sign
from pycoll._runtime.call import Scripted
from pycoll._runtime.engine import Engine
from pycoll._util.ndarrays import Array, DType
from pycoll._util.warnings import warn_once
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.layout import Layout
from pycoll.transport.signals import Work

if TYPE_CHECKING or COMPILED:
    from pycoll.transport.core import link
    from pycoll.transport.shm import segment

# All ranks meet after so many, or those that are no leaders would see nothing move, and time out.
_ROUND_NBYTES = 64 << 20


class _Storage(NamedTuple):
    """A table's bytes."""

    readable: Array
    writable: Array | None  # for a leader
    leaders: list[int]


def share(engine: Engine, tell: Tell, array: Array | None, root: int) -> Array:
    """`array` is the root's."""
    form = tell(None if array is None else (array.shape, array.dtype))[root]
    shape: tuple[int, ...] = form[0]
    dtype: DType = form[1]
    nbytes = math.prod(shape) * dtype.itemsize
    try:
        storage = _storage(engine, tell, nbytes, root)
        if array is not None:
            np.ndarray(shape, dtype, storage.writable)[...] = array
        _spread(engine, tell, storage, root)
    except BaseException as error:
        if not isinstance(error, MemoryError):  # which all ranks raise together
            engine.fail_if_cut_short(error)
        raise
    return np.ndarray(shape, dtype, storage.readable)


def _storage(engine: Engine, tell: Tell, nbytes: int, root: int) -> _Storage:
    hosts, obstacle = engine.topology.hosts, "its communicator has no shared memory"
    if nbytes and engine.topology.shared:
        _require_room(engine, tell, nbytes, 1)
        try:
            return _shared_storage(engine, tell, nbytes, root)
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


def _shared_storage(engine: Engine, tell: Tell, nbytes: int, root: int) -> _Storage:
    """Where a timing divides a host, its leaders all store the same bytes in the one place."""
    places, rank = engine.topology.places, engine.rank
    leaders = sorted(set(places) - {places[root]} | {root})
    maker = min({rank, *engine.connection.neighbours}.intersection(leaders))

    def attach(descriptor: int) -> _Storage:
        readable, writable = link.map_file(descriptor, segment.PAGE, nbytes, False), None
        if rank in leaders:
            writable = link.map_file(descriptor, segment.PAGE, nbytes)
            segment.reserve(descriptor, segment.PAGE, writable)
        return _Storage(readable, writable, leaders)

    return segment.open_file(tell, rank, maker, attach)


def _spread(engine: Engine, tell: Tell, storage: _Storage, root: int) -> None:
    """Once this returns, all leaders have stored the table."""
    nbytes = len(storage.readable) if len(storage.leaders) > 1 else 0
    for start in range(0, nbytes, _ROUND_NBYTES):
        if start:
            tell(None)
        part = None if storage.writable is None else storage.writable[start:][:_ROUND_NBYTES]
        script = _bcast(engine, part, storage.leaders, root)
        engine.call(Scripted(sign("share", None, f"root={root}"), script))
    tell(None)


def _bcast(engine: Engine, part: Array | None, leaders: list[int], root: int) -> Work[None]:
    if part is not None:
        program, layout = engine.router.planner.among_hosts(leaders, root, len(part)), Layout()
        layout.whole(program.blocks, len(part), 1)
        engine.executor.start(program, layout, part, part, 0)
        while not engine.executor.run():
            yield None
