"""Starting and ending traces: `comm.trace()` for a block, PYCOLL_TRACE for the whole job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pycoll._calls import pickles
from pycoll._calls.arguments import integer
from pycoll._calls.door import Door
from pycoll._runtime.engine import Engine
from pycoll._runtime.observer import Observer
from pycoll._session import lifetime
from pycoll._session.bootstrap import clock_offset
from pycoll._trace.profiler import profiler_of
from pycoll._trace.recording import DEFAULT_RECORDS, Recording
from pycoll._util.files import require_writable
from pycoll._util.own_work import own_work
from pycoll.errors import ConfigError

_whole_job: Recording | None = None
_collector: Engine | None = None
_world_size = 0


def _share(engine: Engine, name: str, value: Any = None) -> Any:
    return Door(engine).gather_objects(name, value, 0)


def _begin(
    engine: Engine, path: Any, capacity: int, clock: Observer | None
) -> tuple[Path, int, float]:
    """Rank 0's path, a number for this trace, and what to add to the times of this rank's calls."""
    try:
        if integer(capacity, "max_records") < 1:
            raise ValueError(f"max_records must be positive, not {capacity}")
        where, problem = Path(path).absolute(), None
    except (TypeError, ValueError) as error:
        engine.refuse("trace", error)
        raise
    try:
        if engine.rank == 0:
            require_writable(where)
    except ConfigError as error:
        problem = str(error)
    mine = (where, problem, int.from_bytes(os.urandom(6)))
    where, problem, job = _share(engine, "trace", mine)[0]
    if problem:
        raise ConfigError(problem)
    if clock is not None and clock.is_virtual:
        return where, job, 0.0
    return where, job, clock_offset(engine.connection.group, engine.topology.hosts)


@contextlib.contextmanager
def trace(open_engine: Callable[[], Engine], path: Any, capacity: int) -> Iterator[None]:
    engine = open_engine()
    with own_work():
        where, job, offset = _begin(engine, path, capacity, engine.observer)
        recording = Recording(where, job, engine.rank, capacity)
        recording.align(job, offset)
        tag = recording.add_communicator(engine.name, engine.connection.token, range(engine.size))
    _share(engine, "trace")  # or making the files would look like lateness
    before = profiler_of(engine).set_log(recording.log, tag)
    try:
        try:
            yield
        finally:
            if not engine.shut:
                profiler_of(engine).set_log(*before)
        parts = Door(engine).gather_objects("end of trace", recording.part(), 0)
        with own_work():
            recording.finish(parts)
        _share(engine, "trace")  # now every rank may open it
    except BaseException:
        recording.salvage()
        raise


@own_work()
def join_whole_job(engine: Engine, path: str, duplicate: Callable[[], Engine]) -> None:
    """Record this communicator too, in the trace that PYCOLL_TRACE asks for.

    The first one that has all ranks is duplicated, to collect the records at exit.
    """
    global _whole_job, _collector, _world_size
    group = engine.connection.group
    if _whole_job is None:
        # Until all ranks have met to draw a number, the job's size stands in. An earlier job of
        # that size has left only parts that this one's ranks replace.
        _whole_job = Recording(
            Path(path).absolute(), group.world_size, group.world_rank, DEFAULT_RECORDS
        )
        _world_size = group.world_size
        lifetime.at_exit.append(_collect)
    if _collector is None and engine.size == group.world_size:
        _collector = duplicate()
        _, job, offset = _begin(_collector, path, DEFAULT_RECORDS, engine.observer)
        _whole_job.align(job, offset)
    ranks = [member.world_rank for member in engine.connection.members]
    profiler_of(engine).set_log(
        _whole_job.log, _whole_job.add_communicator(engine.name, engine.connection.token, ranks)
    )


def whole_job() -> Recording | None:
    return _whole_job


def _collect() -> Callable[[], None]:
    """Start gathering the records, and return what is left to do once that is over."""
    recording, collector = _whole_job, _collector
    assert recording
    if collector is None:
        return lambda: recording.leave(_world_size)
    if collector.has_failed:
        return recording.salvage
    request = collector.start(pickles.gather(collector, "end of trace", recording.part(), 0))
    return lambda: (
        recording.finish(request.value)
        if request.done and not request.error
        else recording.salvage()
    )
