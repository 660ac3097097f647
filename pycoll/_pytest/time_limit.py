"""A test's time limit under the user's own launcher, where a hung rank cannot be replaced."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from types import FrameType
from typing import Self

import pytest

from pycoll._pytest import output

_STACK_SECONDS, _ABORT_SECONDS = 5, 10  # past the limit
_SKEW_SECONDS = 0.25  # between the ranks' clocks, which start after a barrier


class TimeLimit:
    """Interrupts the test. Inside an MPI call Python takes no signals, so if the block has still
    not ended a little later, each rank prints where it was and the job ends.
    """

    def __init__(self, seconds: float, rank: int) -> None:
        self._seconds, self._rank = seconds, rank
        self._stack: str | None = None
        self._watchdog = threading.Timer(seconds + _STACK_SECONDS, self._print_stack)
        self._watchdog.name = "pycoll time limit"  # by which it is known to end no deadlock

    def __enter__(self) -> Self:
        self._deadline = time.monotonic() + self._seconds
        self._terminal = os.dup(2)  # pytest is about to capture it
        self._handler = signal.signal(signal.SIGALRM, self._interrupt)
        signal.setitimer(signal.ITIMER_REAL, self._seconds)
        self._watchdog.start()
        late = self._seconds + _ABORT_SECONDS
        faulthandler.dump_traceback_later(late, exit=True, file=self._terminal)
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        self._watchdog.join()
        os.close(self._terminal)
        signal.signal(signal.SIGALRM, self._handler)

    @property
    def passed(self) -> bool:
        return time.monotonic() > self._deadline - _SKEW_SECONDS

    def disarm(self) -> None:
        """This rank has finished the test, though others may not have."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
        self._stack = self._stack or "had finished"

    def cancel(self) -> None:
        self.disarm()
        self._watchdog.cancel()

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        self._stack = _describe(frame)
        pytest.fail(f"timed out after {self._seconds:g} s")

    def _print_stack(self) -> None:
        stack = self._stack or _describe(sys._current_frames()[threading.main_thread().ident or 0])
        text = f"\ntimed out after {self._seconds:g} s; rank {self._rank} {stack}\n"
        os.write(self._terminal, text.encode(errors="replace"))


def _describe(frame: FrameType | None) -> str:
    entries = [entry for entry in traceback.format_stack(frame) if not output.is_noise(entry)]
    return f"was at\n{''.join(entries)}"
