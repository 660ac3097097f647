"""Starting and ending traces: `comm.trace()` for a block, PYCOLL_TRACE for the whole job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pycoll import _abort, _connect, _lifetime
from pycoll._calls import objects
from pycoll._calls.arrays import integer
from pycoll._engine import Engine
from pycoll._files import require_writable
from pycoll._mpi import MPI
from pycoll._protocols import Call
from pycoll._settings import trace_path
from pycoll._trace.recording import DEFAULT_RECORDS, Recording
from pycoll.errors import ConfigError

_whole_job: Recording | None = None
_collector: Engine | None = None


def _announce(engine: Engine, path: Any, capacity: Any) -> Call:
    if integer(capacity, "max_records") < 1:
        raise ValueError(f"max_records must be positive, not {capacity}")
    where, problem = Path(path).absolute(), None
    try:
        if engine.rank == 0:
            require_writable(where)
    except ConfigError as error:
        problem = str(error)
    return objects.allgather_object(
        engine, (where, problem, int.from_bytes(os.urandom(6))), "trace"
    )


def _begin(engine: Engine, path: Any, capacity: int) -> tuple[Path, int, float]:
    """Rank 0's path, a number for this trace, and what to add to this rank's clock."""
    where, problem, job = engine.call(_announce, path, capacity)[0]
    if problem:
        raise ConfigError(problem)
    return where, job, _connect.clock_offset(engine.comm, engine.topology.hosts)


@contextlib.contextmanager
def trace(engine: Engine, path: Any, capacity: int) -> Iterator[None]:
    where, job, offset = _begin(engine, path, capacity)
    recording = Recording(where, job, engine.rank, capacity)
    recording.align(job, offset)
    tag = recording.add_communicator(engine.name, engine.token, range(engine.size))
    engine.call(
        objects.allgather_object, None, "trace"
    )  # or making the files would look like lateness
    before = engine.profiler.set_log(recording.log, tag)
    try:
        try:
            yield
        finally:
            if not engine.shut:
                engine.profiler.set_log(*before)
        parts = engine.call(objects.gather_object, recording.part(), 0, "end of trace")
        recording.finish(parts)
        engine.call(objects.allgather_object, None, "end of trace")  # now every rank may open it
    except BaseException:
        recording.salvage()
        raise


def join_whole_job(engine: Engine, duplicate: Callable[[], Engine]) -> None:
    """If PYCOLL_TRACE is set, record this communicator too.

    The first one that has all ranks is duplicated, to collect the records at exit.
    """
    global _whole_job, _collector
    path = trace_path()
    if path is None:
        return
    if _whole_job is None:
        # Until all ranks have met to draw a number, the job's size stands in. An earlier job of
        # that size has left only parts that this one's ranks replace.
        world = MPI.COMM_WORLD
        _whole_job = Recording(Path(path).absolute(), world.size, world.rank, DEFAULT_RECORDS)
        _abort.before_abort.append(_whole_job.salvage)
        _lifetime.at_exit.append(_collect)
    if _collector is None and engine.size == MPI.COMM_WORLD.size:
        _collector = duplicate()
        _, job, offset = _begin(_collector, path, DEFAULT_RECORDS)
        _whole_job.align(job, offset)
    ranks = _connect.translate(engine.comm, range(engine.size), MPI.COMM_WORLD)
    engine.profiler.set_log(
        _whole_job.log, _whole_job.add_communicator(engine.name, engine.token, ranks)
    )


def _collect() -> Callable[[], None]:
    """Start gathering the records, and return what is left to do once that is over."""
    recording, collector = _whole_job, _collector
    assert recording
    if collector is None or collector.faults.failure:
        return recording.salvage
    request = collector.start(objects.gather_object, recording.part(), 0, "end of trace")
    return lambda: (
        recording.finish(request._value)
        if request._done and not request._error
        else recording.salvage()
    )
