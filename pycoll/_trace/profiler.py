"""The observer that makes a record of every UB operation, for callbacks and for traces."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable
from typing import Any, Protocol

from pycoll._runtime.call import Call, Mark
from pycoll._runtime.engine import Engine
from pycoll._runtime.observer import Observer, Operation
from pycoll._system import stacks
from pycoll._trace import timeline
from pycoll._trace.task import Task
from pycoll._trace.timeline import Timeline
from pycoll._util import system
from pycoll._util.interrupts import is_interrupt
from pycoll._util.warnings import warn
from pycoll.transport.core.executor import Program
from pycoll.transport.records import ONE_SIDED, Log, of_tag


class Began(Mark):
    def __init__(self, began_ns: int) -> None:
        self.began_ns = began_ns  # 0 if it is not to be recorded
        self.site = 0


class Meter(Protocol):
    """What watches a program's MPI calls has to know when pycoll makes its own."""

    counts: bool

    def enter(self) -> None: ...

    def leave(self) -> None: ...

    def note(self, call: Call, blocking: bool) -> None:
        """As the call begins, and again as it returns."""

    def note_nbytes(self, nbytes: int) -> None:
        """The current call has moved at least so many."""


meter: Meter | None = None


def profiler_of(engine: Engine) -> Profiler:
    if engine.shut:
        engine.admit()  # raises
    if not isinstance(profiler := engine.observer, Profiler):
        engine.observe(profiler := Profiler(engine))
    return profiler


class Profiler(Observer):
    def __init__(self, engine: Engine) -> None:
        Observer.__init__(self)
        self._engine, self._executor = engine, engine.executor
        self._callbacks: dict[object, Callable[[Task], object]] = {}
        self._complained: set[object] = set()
        self._ids = itertools.count(1)
        self.timeline: Timeline = timeline.real()
        self._has_entered = self._is_metered = False
        self.sees_all = meter is not None and meter.counts

    def is_recording(self) -> bool:
        return self._executor.log is not None

    def close(self) -> None:
        self._callbacks.clear()
        self._executor.callback = None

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
        self.timeline.record_in(log, tag)
        return before

    def note(
        self, kind: str, peer: int, nbytes: int, begin_ns: int, end_ns: int, call: int, site: int
    ) -> None:
        log = self._executor.log
        if log is not None:
            log.note(self._executor.log_tag, kind, peer, nbytes, begin_ns, end_ns, call, site)

    def note_call(self, call: Call, begin_ns: int, end_ns: int) -> None:
        if call.signature is not None:
            site = self._engine.log.site_of(call.number)
            self.note("call", call.signature.name_index, 0, begin_ns, end_ns, call.number, site)

    # The hooks.

    def enter(self) -> None:
        if meter is not None and not self._is_metered:
            self._is_metered = True
            meter.enter()
        if self.is_timed or self._executor.log is not None:
            self.timeline.enter()
            self._has_entered = True

    def leave(self) -> None:
        if self._has_entered:
            self._has_entered = False
            self.timeline.leave()
        if meter is not None and self._is_metered:
            self._is_metered = False
            meter.leave()

    def open_calls(self) -> None:
        if meter is not None:
            meter.enter()

    def close_calls(self, nbytes: int) -> None:
        if meter is not None:
            meter.note_nbytes(nbytes)
            meter.leave()

    def begin(self, call: Call) -> None:
        if meter is not None and self.sees_all:
            meter.note(call, True)

    def end(self, call: Call, blocking: bool) -> None:
        if meter is not None and self.sees_all:
            meter.note(call, blocking)

    def reach_front(self, call: Call) -> None:
        self._note_start(call)

    def leave_queue(self, call: Call) -> None:
        if isinstance(call.mark, Began):
            self.note_call(call, call.mark.began_ns, system.now_ns())

    def start_send(self, call: Call, peer: int, tag: int, nbytes: int, blocking: bool) -> float:
        self._note_start(call)
        return 0.0

    def end_send(self, call: Call, peer: int, tag: int, nbytes: int, receipt: float) -> None:
        self._note_end(call, "write", peer, tag, nbytes)

    def start_receive(self, call: Call) -> float:
        self._note_start(call)
        return 0.0

    def end_receive(self, call: Call, peer: int, tag: int, nbytes: int, arrival: float) -> None:
        self._note_end(call, "read", peer, tag, nbytes)

    def _note_end(self, call: Call, kind: str, peer: int, tag: int, nbytes: int) -> None:
        if isinstance(call.mark, Began):
            began_ns, site = call.mark.began_ns, call.mark.site
            self.note(kind, peer, nbytes, began_ns, system.now_ns(), of_tag(tag), site)

    def _note_start(self, call: Call) -> None:
        if self._executor.log is not None:
            call.mark = mark = Began(system.now_ns())
            mark.site = 0 if call.number else stacks.index_here()

    def _from_schedule(
        self, program: Program, kind: str, peer: int, nbytes: int, began: int, now: int, first: int
    ) -> None:
        """Both ends of a schedule's transfer are given its offset within the whole message."""
        engine, call = self._engine, self._engine.queue.first
        assert call is not None and call.signature is not None
        reduction = program.reducer.reduction if program.reducer else None
        offset = first * (reduction.itemsizes[-1] if reduction else 1)
        offsets = None if kind in ("post", "wait") else (offset, offset)
        near = peer in engine.connection.neighbours
        transfer = Operation(kind, peer, nbytes, began, now, offsets, reduction)
        self._deliver(self._task(transfer, near, call.signature.name, call.number))

    def accessed(self, whole: Operation, parts: list[Operation], is_near: bool) -> None:
        for part in parts or [whole]:
            self.note(part.kind, part.peer, part.nbytes, part.begin_ns, part.end_ns, ONE_SIDED, 0)
        if self._callbacks:
            tasks = tuple([self._task(part, is_near) for part in parts])
            only = tasks[0] if parts and whole.kind != "batch" else None
            self._deliver(only or self._task(whole, is_near, entries=tasks))

    def _task(
        self,
        transfer: Operation,
        near: bool,
        collective: str | None = None,
        call: int | None = None,
        entries: tuple[Task, ...] = (),
    ) -> Task:
        kind, peer, nbytes, begin_ns, end_ns, offsets, reduction = transfer
        ends: list[Any] = [None, None]
        if offsets:
            ends = [(self._engine.rank, offsets[0]), (peer, offsets[1])]
        src, dst = reversed(ends) if kind.startswith("read") else ends
        folds = reduction if kind.endswith(("reduce", "add")) else None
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
