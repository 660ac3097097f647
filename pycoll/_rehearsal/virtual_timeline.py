"""A rank's time on the virtual clock, which advances by its CPU time and by the model."""

from __future__ import annotations

import math
import resource
import threading
import time
from collections import deque
from typing import TYPE_CHECKING

from pycoll._trace.timeline import OpenCall, Timeline

if TYPE_CHECKING:
    from pycoll._rehearsal.board import Board

_FIRST_MOMENT = 1e-9  # in stamps and records, zero means none
_sleep = time.sleep


class Sleep:
    """It stands in for `time.sleep`. Like that, it binds to no instance, and is pickled by name."""

    __name__, __module__ = "sleep", "time"

    def __init__(self, timeline: VirtualTimeline) -> None:
        self._timeline = timeline

    def __call__(self, seconds: float, /) -> None:
        self._timeline.sleep(seconds)

    def __reduce__(self) -> str:
        return "sleep"


class VirtualTimeline(Timeline):
    """`board` is where the ranks see each other's times, if they are all on one machine."""

    is_virtual = True

    def __init__(self, cpu_factor: float) -> None:
        super().__init__(_FIRST_MOMENT)
        self._cpu_factor, self._used = cpu_factor, time.process_time()
        self.board: Board | None = None
        self._open: deque[tuple[float, OpenCall]] = deque()
        self._has_stopped = False
        self._slept = 0.0
        self._since: tuple[int, int, float, float] | None = None  # as of a poll that failed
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
        if self._since is not None:
            self._count_sleep(*self._since)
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
        self._since = _readings() if self.is_polling else None
        if self._cpu_factor:
            self._used = time.process_time()

    def _count_sleep(self, thread: int, sleeps: int, began: float, used: float) -> None:
        """A loop that polls and sleeps, in whatever way, takes as few turns as it really would."""
        now = _readings()
        if now[0] == thread and now[1] > sleeps:
            seconds = max(now[2] - began - (now[3] - used), 0.0)
            self._slept += seconds
            self.reach(self.time + seconds, 0.0)

    def discount(self, seconds: float) -> None:
        self._used += seconds

    def take_slept(self) -> float:
        slept, self._slept = self._slept, 0.0
        return slept

    def sleep(self, seconds: float) -> None:
        """The main thread's sleeps stand for work."""
        is_main = threading.current_thread() is threading.main_thread()
        if self._depth or self._has_stopped or not (is_main and self._cpu_factor):
            return _sleep(seconds)
        until = self.read() + seconds
        _sleep(seconds)
        self.enter()
        began = self.time
        self.compute(max(until - began, 0.0))
        self._record(began, self.time)
        self.leave()

    def begin_call(self) -> None:
        if self.board is not None:
            floor = self._open[0][0] if self.has_requests() else self.time
            self.board.publish(math.inf if self._has_stopped else floor)

    def read(self) -> float:
        self.enter()
        self.leave()
        return self.time

    def start(self, request: OpenCall) -> None:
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


def _readings() -> tuple[int, int, float, float]:
    """The thread, how often it has gone to sleep, the time, and the processor time."""
    sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    return threading.get_ident(), sleeps, time.monotonic(), time.process_time()
