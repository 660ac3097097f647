"""What time it is for a rank, and where its time has gone.

Between calls a rank's time advances as it computes. Within a call it advances by the model alone,
so pycoll's own work is not counted. On the real clock the rank then waits until that time has come.
"""

from __future__ import annotations

import math
import time
from typing import Protocol

from pycoll._system import stacks
from pycoll._util import own_work
from pycoll.transport.records import Log

# A real rank leaves a call some microseconds after the model does. Its next wait is shortened by
# up to this much, or those would add up to a fifth of a latency of 100 µs.
SLACK_SECONDS = 100e-6


class OpenCall(Protocol):
    @property
    def done(self) -> bool: ...


class Timeline:
    is_virtual = False

    def __init__(self, moment: float) -> None:
        self.time = moment
        self.computing = self.communicating = self.waiting = 0.0
        self.stretches = 0  # of computing, on the virtual clock
        self.is_polling = False  # the last call was a poll that found nothing
        self._log: Log | None = None
        self._log_tag, self._depth = 0, int(own_work.register(self))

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

    def start(self, request: OpenCall) -> None:
        """A call is left open."""

    def has_requests(self) -> bool:
        return False

    def take_slept(self) -> float:
        """What sleeps between polls have added since this was last asked."""
        return 0.0

    def discount(self, seconds: float) -> None:
        """So much of the processor time since the last call was not the program's."""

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
        stacks.note_computing(False)
        self._record(self._left_at, now)

    def _start_computing(self) -> None:
        self._left_at = time.monotonic()
        self._behind = min(self._left_at - self.time, SLACK_SECONDS)
        stacks.note_computing(self._log is not None and not self._log.is_paused)

    def record_in(self, log: Log | None, tag: int) -> None:
        stacks.count_profile((log is not None) - (self._log is not None))
        super().record_in(log, tag)

    def begin_call(self) -> None:
        """Another thread may have been in a call all along."""
        self.time = max(self.time, time.monotonic() - SLACK_SECONDS)

    def read(self) -> float:
        """Nothing that follows a reading may seem to take less time than the model says."""
        now = time.monotonic()
        self.time, self._behind = max(self.time, now), 0.0
        return now


_real: RealTimeline | None = None


def real() -> RealTimeline:
    """A process has one, however many communicators are timed or traced."""
    global _real
    _real = _real or RealTimeline()
    return _real
