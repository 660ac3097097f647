"""A rank's time on the virtual clock, which advances by its CPU time and by the model."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import TYPE_CHECKING

from pycoll._trace.timeline import OpenCall, Timeline

if TYPE_CHECKING:
    from pycoll._rehearsal.board import Board

_FIRST_MOMENT = 1e-9  # in stamps and records, zero means none


class VirtualTimeline(Timeline):
    """`board` is where the ranks see each other's times, if they are all on one machine."""

    is_virtual = True

    def __init__(self, cpu_factor: float) -> None:
        super().__init__(_FIRST_MOMENT)
        self._cpu_factor, self._used = cpu_factor, time.process_time()
        self.board: Board | None = None
        self._open: deque[tuple[float, OpenCall]] = deque()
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
