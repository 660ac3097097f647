"""A record for every UB operation, for callbacks and for traces."""

from __future__ import annotations

import itertools
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pycoll._ledger import name_index
from pycoll._warnings import warn
from pycoll.ops import DType, Reduction
from pycoll.transport.records import ONE_SIDED, Log, Transfer
from pycoll.transport.signals import Entry, Work

if TYPE_CHECKING:
    from pycoll._engine import Engine
    from pycoll.transport.executor import Job

T = TypeVar("T")

__all__ = ["Task"]


@dataclass(frozen=True, slots=True)
class Task:
    """One UB operation of this rank, as `comm.on_task` reports it."""

    __module__ = "pycoll"

    kind: str  # "read" "write" "read_reduce" "write_reduce" "batch" "post" "wait"
    peer: int
    nbytes: int  # for a batch, the sum of its entries
    begin: float  # seconds, on the clock of `comm.wtime`
    end: float
    src: tuple[int, int] | None  # rank and byte offset; for a read, the peer's
    dst: tuple[int, int] | None
    link: str  # "shm" or "mpi"
    op: str | None  # for reductions
    dtype: DType | None
    collective: str | None  # `None` for a window
    call: int | None
    task_id: int
    entries: tuple[Task, ...] = ()


class Profiler:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._callbacks: dict[object, Callable[[Task], object]] = {}
        self._complained: set[object] = set()
        self._ids = itertools.count(1)
        self._call: tuple[str, int] | None = None
        self.log: Log | None = None
        self._tag = 0

    @property
    def active(self) -> bool:
        return bool(self._callbacks) or self.log is not None

    @property
    def needs_python(self) -> bool:
        """The compiled executor writes to a log by itself, but calls nobody back."""
        return bool(self._callbacks)

    def add(self, callback: Callable[[Task], object]) -> Callable[[], None]:
        if not callable(callback):
            raise TypeError(f"on_task takes a function of one Task, not {callback!r}")
        key = object()

        def remove() -> None:
            self._callbacks.pop(key, None)
            self._engine.detour("callbacks", bool(self._callbacks))

        self._callbacks[key] = callback
        self._engine.detour("callbacks", True)
        return remove

    def set_log(self, log: Log | None, tag: int = 0) -> tuple[Log | None, int]:
        """`tag` tells this communicator's records from others'. Returns the former pair."""
        before, self.log, self._tag = (self.log, self._tag), log, tag
        if self._engine.core:
            self._engine.core.set_log(log.words if log else None, tag)
        return before

    def note(
        self, kind: str, peer: int, nbytes: int, begin_ns: int, end_ns: int, call: int = 0
    ) -> None:
        if self.log:
            self.log.note(self._tag, kind, peer, nbytes, begin_ns, end_ns, call)

    def note_delay(self, begin_ns: int, end_ns: int) -> None:
        self.note("injected", 0, 0, begin_ns, end_ns)

    def around(self, name: str, entry: Entry, work: Work[T]) -> Work[T]:
        began, self._call = time.monotonic_ns(), (name, entry.number)
        try:
            return (yield from work)
        finally:
            self.note("call", name_index(name), 0, began, time.monotonic_ns(), entry.number)

    def from_schedule(self, transfer: Transfer, job: Job) -> None:
        name, number = self._call or (None, 0)
        self.note(
            transfer.kind,
            transfer.peer,
            transfer.nbytes,
            transfer.begin_ns,
            transfer.end_ns,
            number,
        )
        if self._callbacks:
            near = job.local and transfer.peer in self._engine.executor.neighbours
            self._deliver(self._task(transfer, near, job.reduction, name, number))

    def from_window(
        self, transfer: Transfer, near: bool, parts: list[tuple[Transfer, Reduction | None]]
    ) -> None:
        """`parts` are the accesses: a batch's entries, or the one that `transfer` is."""
        for part in [part for part, _ in parts] or [transfer]:
            self.note(part.kind, part.peer, part.nbytes, part.begin_ns, part.end_ns, ONE_SIDED)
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
            except Exception:  # raising here would leave the other ranks in the middle of a call
                if key not in self._complained:
                    self._complained.add(key)
                    warn(
                        f"an on_task callback raised on rank {self._engine.rank}; its later errors "
                        f"are not shown\n{traceback.format_exc().rstrip()}"
                    )
