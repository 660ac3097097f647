"""The waits of this process that have lasted, and the report of them in its status file."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from pycoll._faults import reports, threads
from pycoll._faults.control import Failure
from pycoll._faults.reports import Operation, Report, State
from pycoll._runtime.detection import Detection
from pycoll._runtime.worker import Worker
from pycoll._system import stacks, status
from pycoll._util import exits

LASTING_SECONDS = 0.25
_WATCH_SECONDS, _REPORT_SECONDS = 0.02, 0.2
_STILL_SECONDS = 1.0  # with nothing moving, before a rank counts as stuck
_LISTENS = 32  # other communicators at each `watch`
_MOST_OPERATIONS = 256  # that are described

_serials = itertools.count(1)
_waits: dict[int, Wait] = {}  # by thread
_lock = threading.RLock()  # for the status file
_outside: dict[int, Callable[[], Operation]] = {}


@contextlib.contextmanager
def outside(about: Callable[[], Operation]) -> Iterator[None]:
    """Say what this thread waits for, while it is in no call."""
    try:
        _outside[threading.get_ident()] = about
        yield
    finally:
        _outside.pop(threading.get_ident(), None)


def _forget_parents_waits() -> None:
    global _lock
    _lock = threading.RLock()
    _waits.clear()


os.register_at_fork(after_in_child=_forget_parents_waits)


def has_others() -> bool:
    """Whether a thread other than this one is in a wait that has lasted."""
    return bool(_waits.keys() - {threading.get_ident()})


class Wait:
    """`workers` are all that are open, and its thread has entered the `held` ones."""

    def __init__(
        self, workers: Collection[Worker], held: list[Worker], calls: list[Any], until: object
    ) -> None:
        self._workers, self._held, self._calls = workers, held, calls
        # For a reason of its own. A thread that wants its turn counts as any other thread.
        self._may_end = until not in (None, *(worker.is_wanted for worker in held))
        self._thread, self._serial = threading.get_ident(), next(_serials)
        self._site = stacks.here()
        self._outer = _waits.get(self._thread)  # a signal's handler may wait within a wait
        self._began_at, self._checked_at = time.monotonic() - LASTING_SECONDS, 0.0
        self._is_still, self._idle_thread, self._listened, self._watched_at = False, 0, 0, 0.0
        self._described: list[reports.Wait] = []
        self._detection = Detection(workers, self._use, self._conclude)

    def watch(self, idle_seconds: float) -> None:
        """Nothing has moved for so long."""
        if (now := time.monotonic()) < self._watched_at + _WATCH_SECONDS:
            return
        self._watched_at = now
        self._listen()
        if now > self._checked_at + _REPORT_SECONDS:
            self._describe(idle_seconds > _STILL_SECONDS)
            self._checked_at, _waits[self._thread] = now, self
            self._detection.report = _publish(self._workers)
        self._detection.advance()

    def end(self) -> None:
        with _lock:
            _waits.pop(self._thread, None)
            if self._outer is not None:
                _waits[self._thread] = self._outer
            _publish(self._workers)
        for worker in self._held:
            if worker.has_failed and (failure := worker.deadlock()):
                self._conclude(failure)
        del self._detection, self._calls  # or a cycle would keep their results

    def _use(self, worker: Worker, action: Callable[[Any], object]) -> bool:
        """False if another thread has it."""
        if worker not in self._held:
            return worker.lend(action)
        action(worker)
        return True

    def _listen(self) -> None:
        """A peer may ask, or tell of a deadlock, on any communicator that it has with this rank."""
        others = [worker for worker in list(self._workers) if worker not in self._held]
        heard: list[Failure | None] = []
        first = self._listened if self._listened < len(others) else 0
        self._listened = first + _LISTENS
        for worker in self._held + others[first : self._listened]:
            self._use(worker, lambda each: heard.append(each.listen()))
        for failure in filter(None, heard):
            self._conclude(failure)

    def _conclude(self, deadlock: Failure) -> None:
        """Fail those of this rank's communicators that it names."""
        if not exits.has_begun:
            for worker in list(self._workers):
                self._use(worker, partial(_fail, deadlock, worker in self._held))

    def _describe(self, is_still: bool) -> None:
        hooked: list[Operation] = []

        def describe_hooked(worker: Worker) -> None:
            hooked.extend(_operations(list(worker.hooked)))

        # A hook may make further calls.
        for worker in [worker for worker in list(self._workers) if worker.hooked]:
            is_still &= self._use(worker, describe_hooked)
        own, about = _operations(self._calls), _outside.get(self._thread)
        if about is not None and not self._calls:
            own = [about()]
        is_in_background = not (self._calls or self._may_end)
        self._idle_thread = threading.get_native_id() * (
            is_still and is_in_background and not hooked
        )
        is_known = bool(own or exits.has_begun or (hooked and is_in_background))
        self._is_still = is_still and is_known and not (self._may_end and self._calls)
        self._described = [
            reports.Wait(self._serial, self._site, operations, may_raise)
            for operations, may_raise in ((own, bool(self._calls)), (hooked, True))
            if operations
        ]


def _fail(deadlock: Failure, is_held: bool, worker: Worker) -> None:
    worker.fail_by(deadlock, is_reported=not is_held)


def _operations(calls: list[Any]) -> list[Operation]:
    """One for each communicator's collectives, and for messages that differ only in their tags."""
    unlike = {
        (call.worker, call.is_receive(), *(call.awaited_peers() or [call])): call
        for call in reversed(calls)
        if not (call.done or call.number)
    }
    collectives = {call.worker: call for call in reversed(calls) if call.number and not call.done}
    chosen = [*collectives.values(), *reversed(unlike.values())]
    found: list[Operation] = [call.worker.describe(call) for call in chosen[:_MOST_OPERATIONS]]
    return [found[0]._replace(kind="other")] if len(chosen) > len(found) else found


def _publish(workers: Collection[Worker]) -> Report | None:
    with _lock:
        waits = list(_waits.values())
        described = [each for wait in waits for each in wait._described]
        idle_thread = waits[0]._idle_thread if len(waits) == 1 else 0
        if not (described or idle_thread or (waits and exits.has_begun)):
            status.write_waits(b"", 0)
            return None
        is_stuck = all(wait._is_still for wait in waits) and (
            exits.has_begun or not threads.may_end_waits(_waits)
        )
        states = (worker.state() for worker in list(workers) if is_stuck or idle_thread)
        state = State(is_stuck, exits.has_begun, described, dict(filter(None, states)), idle_thread)
        if len(text := json.dumps(state)) > status.WAITS_NBYTES - 100:
            text = json.dumps(state := State(False, state.has_ended, [], {}))
        times = min(wait._began_at for wait in waits), min(wait._checked_at for wait in waits)
        whole = f"[{status.rank()},{times[0]},{times[1]},{text}]".encode()
        status.write_waits(whole, 2 * zlib.crc32(text.encode()) + state.is_stuck)
        return Report(status.rank(), *times, state)
