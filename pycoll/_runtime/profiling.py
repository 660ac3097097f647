"""A record for every UB operation, for callbacks and for traces."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pycoll._runtime.engine import Engine
from pycoll._util.interrupts import is_interrupt
from pycoll._util.warnings import warn
from pycoll.ops import DType, Reduction
from pycoll.transport import timeline
from pycoll.transport.core.executor import Program
from pycoll.transport.records import ONE_SIDED, Log

__all__ = ["Task"]


@dataclass(frozen=True, slots=True)
class Task:
    """One transfer or wait of this rank, as `comm.on_task` reports it.

    kind: "read", "write", "read_reduce", "write_reduce", "batch", "post" or "wait".
    nbytes: for a batch, the sum of its `entries`.
    begin, end: seconds, on the clock of `comm.wtime`.
    src, dst: a rank and a byte offset. For a read, `src` is the peer's.
    link: "shm" or "mpi".
    op, dtype: those of a reduction.
    collective, call: its name and number, or `None` for a window.
    """

    __module__ = "pycoll"

    kind: str
    peer: int
    nbytes: int
    begin: float
    end: float
    src: tuple[int, int] | None
    dst: tuple[int, int] | None
    link: str
    op: str | None
    dtype: DType | None
    collective: str | None
    call: int | None
    task_id: int
    entries: tuple[Task, ...] = ()


class Transfer(NamedTuple):
    """One UB operation, as the executor or a window reports it."""

    kind: str
    peer: int
    nbytes: int
    begin_ns: int
    end_ns: int
    offsets: tuple[int, int] | None = None  # in bytes: on this rank, and on the peer


def profiler_of(engine: Engine) -> Profiler:
    if engine.shut:
        engine.admit()  # raises
    if engine.profiler is None:
        engine.profiler = Profiler(engine)
    profiler: Profiler = engine.profiler
    return profiler


class Profiler:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._executor = engine, engine.executor
        self._callbacks: dict[object, Callable[[Task], object]] = {}
        self._complained: set[object] = set()
        self._ids = itertools.count(1)

    @property
    def log(self) -> Log | None:
        return self._executor.log

    def add(self, callback: Callable[[Task], object]) -> Callable[[], None]:
        if not callable(callback):
            raise TypeError(f"on_task takes a function of one Task, not {callback!r}")
        key = object()

        def remove() -> None:
            self._callbacks.pop(key, None)
            if not self._callbacks:
                self._executor.callback = None

        self._callbacks[key] = callback
        self._executor.callback = self._from_schedule
        return remove

    def set_log(self, log: Log | None, tag: int = 0) -> tuple[Log | None, int]:
        """`tag` tells this communicator's records from others'. Returns the former pair."""
        executor = self._executor
        before, executor.log, executor.log_tag = (executor.log, executor.log_tag), log, tag
        engine = self._engine
        line = timeline.real() if engine.clock is None else engine.clock.timeline
        line.record_in(log, tag)
        if engine.clock is None:
            engine.timeline = None if log is None else line
        return before

    def _note(
        self, kind: str, peer: int, nbytes: int, begin_ns: int, end_ns: int, call: int = 0
    ) -> None:
        if self.log:
            self.log.note(self._executor.log_tag, kind, peer, nbytes, begin_ns, end_ns, call)

    def _from_schedule(
        self, program: Program, kind: str, peer: int, nbytes: int, began: int, now: int, first: int
    ) -> None:
        """Both ends of a schedule's transfer are given its offset within the whole message."""
        engine, call = self._engine, self._engine.running
        assert call is not None and call.signature is not None
        reduction = program.folder.reduction if program.folder else None
        offset = first * (reduction.itemsizes[-1] if reduction else 1)
        offsets = None if kind in ("post", "wait") else (offset, offset)
        near = peer in engine.neighbours()
        transfer = Transfer(kind, peer, nbytes, began, now, offsets)
        self._deliver(self._task(transfer, near, reduction, call.signature.name, call.number))

    def from_window(
        self, transfer: Transfer, near: bool, parts: list[tuple[Transfer, Reduction | None]]
    ) -> None:
        """`parts` are the accesses: a batch's entries, or the one that `transfer` is."""
        for part in [part for part, _ in parts] or [transfer]:
            self._note(part.kind, part.peer, part.nbytes, part.begin_ns, part.end_ns, ONE_SIDED)
        if self._callbacks:
            tasks = tuple(self._task(part, near, reduction) for part, reduction in parts)
            whole = tasks[0] if parts and transfer.kind != "batch" else None
            self._deliver(whole or self._task(transfer, near, None, entries=tasks))

    def _task(
        self,
        transfer: Transfer,
        near: bool,
        reduction: Reduction | None,
        collective: str | None = None,
        call: int | None = None,
        entries: tuple[Task, ...] = (),
    ) -> Task:
        kind, peer, nbytes, begin_ns, end_ns, offsets = transfer
        ends: list[Any] = [None, None]
        if offsets:
            ends = [(self._engine.rank, offsets[0]), (peer, offsets[1])]
        src, dst = reversed(ends) if kind.startswith("read") else ends
        folds = reduction if kind.endswith("reduce") else None
        return Task(
            *(kind, peer, nbytes, begin_ns / 1e9, end_ns / 1e9, src, dst, "shm" if near else "mpi"),
            op=folds.operation.name if folds else None,
            dtype=folds.dtypes[2] if folds else None,
            collective=collective,
            call=call,
            task_id=next(self._ids),
            entries=entries,
        )

    def _deliver(self, task: Task) -> None:
        for key, callback in list(self._callbacks.items()):
            try:
                callback(task)
            except Exception as error:  # raising would leave the other ranks in mid-call
                if is_interrupt(error):
                    raise
                if key not in self._complained:
                    self._complained.add(key)
                    warn(
                        f"an on_task callback raised on rank {self._engine.rank}; its later errors "
                        f"are not shown\n{traceback.format_exc().rstrip()}"
                    )
