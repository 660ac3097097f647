"""What pycoll says on standard error while a job goes on."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable

WARN_SECONDS = 60.0  # a wait that has no timeout says so after this long
_said: set[str] = set()


def warn(message: str) -> None:
    """Not `warnings.warn`, which can be made to raise on one rank and leave the rest waiting."""
    sys.stderr.write(f"pycoll: {message}\n")
    sys.stderr.flush()


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        warn(message)


def warn_of_wait(rank: int, what: str) -> None:
    warn(f"rank {rank} has waited {WARN_SECONDS:g} s {what}")


class Reminder:
    """Calls `complain` once, at the first `check` after a wait has become long."""

    def __init__(self, complain: Callable[[], None]) -> None:
        self._complain, self._due = complain, time.monotonic() + WARN_SECONDS

    def check(self) -> None:
        if time.monotonic() > self._due:
            self._due = math.inf
            self._complain()
