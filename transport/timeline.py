"""What time it is for a rank, and where its time has gone.

Between calls a rank's time advances as it computes. Within a call it advances by the model alone,
so pycoll's own work is not counted. On the real clock the rank then waits until that time has come.
"""

from __future__ import annotations

import contextlib
import math
import time
import weakref
from collections import deque
from typing import Any, Protocol

from pycoll.transport.records import Log

# A real rank leaves a call some microseconds after the model does. Its next wait is shortened by
# up to this much, or those would add up to a fifth of a latency of 100 µs.
SLACK_SECONDS = 100e-6
_FIRST_MOMENT = 1e-9  # of the virtual clock. In stamps and records, zero means none

_in_use: weakref.WeakSet[Timeline] = weakref.WeakSet()
_entered: list[list[Timeline]] = []  # by each block of own work that is open


class Timeline:
    is_virtual = False

    def __init__(self, moment: float) -> None:
        self.time = moment
        self.computing = self.communicating = self.waiting = 0.0
        self.stretches = 0  # of computing, on the virtual clock
        self._log: Log | None = None
        self._log_tag = self._depth = 0
        _in_use.add(self)
        if _entered:  # it is made while a communicator is set up
            self._depth += 1
            _entered[0].append(self)

    def enter(self) -> None:
        """The rank stops computing. Calls of this may nest."""
        self._depth += 1
        if self._depth == 1:
            self._stop_computing()

    def leave(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._start_computing()

    def _stop_computing(self) -> None:
        raise NotImplementedError

    def _start_computing(self) -> None:
        raise NotImplementedError

    def begin_call(self) -> None:
        raise NotImplementedError

    def read(self) -> float:
        """The time, as a program sees it."""
        raise NotImplementedError

    def reach(self, moment: float, transferring: float = math.inf) -> None:
        """Skip to `moment`. All but the last `transferring` seconds are spent waiting."""
        if (seconds := moment - self.time) > 0:
            self.time = moment
            self.communicating += min(seconds, transferring)
            self.waiting += max(seconds - transferring, 0.0)

    def start(self, request: Request) -> None:
        """A call is left open."""

    def has_requests(self) -> bool:
        return False

    def compute(self, seconds: float) -> None:
        self.time += seconds
        self.computing += seconds

    def record_in(self, log: Log | None, tag: int) -> None:
        """From now on, computing is noted there."""
        self.enter()
        self._log, self._log_tag = log, tag
        self.leave()

    def _record(self, begin: float, end: float) -> None:
        if self._log is not None:
            self._log.note_computing(self._log_tag, round(begin * 1e9), round(end * 1e9))


class RealTimeline(Timeline):
    def __init__(self) -> None:
        super().__init__(time.monotonic())
        self._left_at, self._behind = self.time, 0.0

    def _stop_computing(self) -> None:
        now = time.monotonic()
        self.time = max(self.time, now - self._behind)
        self._record(self._left_at, now)

    def _start_computing(self) -> None:
        self._left_at = time.monotonic()
        self._behind = min(self._left_at - self.time, SLACK_SECONDS)

    def begin_call(self) -> None:
        """Another thread may have been in a call all along."""
        self.time = max(self.time, time.monotonic() - SLACK_SECONDS)

    def read(self) -> float:
        """Nothing that follows a reading may seem to take less time than the model says."""
        now = time.monotonic()
        self.time, self._behind = max(self.time, now), 0.0
        return now


class Request(Protocol):
    @property
    def done(self) -> bool: ...


class VirtualTimeline(Timeline):
    """`board` is where the ranks see each other's times, if they are all on one machine."""

    is_virtual = True

    def __init__(self, cpu_factor: float) -> None:
        super().__init__(_FIRST_MOMENT)
        self._cpu_factor, self._used = cpu_factor, time.process_time()
        self.board: Any = None
        self._open: deque[tuple[float, Request]] = deque()
        self._has_stopped = False
        # Entering a call and reading this clock take a microsecond, which is not the program's.
        self._overhead = 0.0
        self._overhead = min(self._time_nothing() for _ in range(20))
        self.time, self.computing, self.stretches = _FIRST_MOMENT, 0.0, 0

    def _time_nothing(self) -> float:
        before = self.computing
        self._start_computing()
        self._stop_computing()
        return self.computing - before

    def _stop_computing(self) -> None:
        if self._cpu_factor:
            began = self.time
            self.compute(
                max((time.process_time() - self._used) * self._cpu_factor - self._overhead, 0)
            )
            self._record(began, self.time)
            self.stretches += 1
            self.begin_call()

    def _start_computing(self) -> None:
        self.begin_call()
        if self._cpu_factor:
            self._used = time.process_time()

    def begin_call(self) -> None:
        if self.board is not None:
            floor = self._open[0][0] if self.has_requests() else self.time
            self.board.publish(math.inf if self._has_stopped else floor)

    def read(self) -> float:
        self.enter()
        self.leave()
        return self.time

    def start(self, request: Request) -> None:
        """Until it has really run, a request may still send messages of this moment."""
        if self.board is not None:
            self._open.append((self.time, request))

    def has_requests(self) -> bool:
        while self._open and self._open[0][1].done:
            self._open.popleft()
        return bool(self._open)

    def stop(self) -> None:
        """The program has ended: nothing more is computing, and no rank need wait for this one."""
        if not self._has_stopped:
            self.enter()
            self._has_stopped = True
            self.begin_call()


_real: RealTimeline | None = None


def real() -> RealTimeline:
    """A process has one, however many communicators are timed or traced."""
    global _real
    _real = _real or RealTimeline()
    return _real


class _OwnWork(contextlib.ContextDecorator):
    """Not a generator, since making and closing a communicator pass through it several times."""

    def _recreate_cm(self) -> _OwnWork:  # for each call of a decorated function
        return _OwnWork()

    def __enter__(self) -> None:
        self._timelines = list(_in_use) if _in_use else []
        for timeline in self._timelines:
            timeline.enter()
        _entered.append(self._timelines)

    def __exit__(self, *_: object) -> None:
        _entered[:] = [others for others in _entered if others is not self._timelines]
        for timeline in self._timelines:
            timeline.leave()


def own_work() -> _OwnWork:
    """What pycoll does outside its calls, such as setting up and planning, is not computing."""
    return _OwnWork()
