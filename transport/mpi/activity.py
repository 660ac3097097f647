"""Whether this process is getting on with something, or only waits inside MPI or pycoll."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Collection
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_SPINNING_SHARE = 0.05  # of a core. Ranks may outnumber cores


class Communicators:
    """This rank's pycoll communicators, as far as the end of the job goes. At first it has none."""

    def close_all(self) -> None:
        pass

    def moves(self) -> int:
        """A count that changes while their calls get on."""
        return 0

    def are_in_a_call(self) -> bool:
        return False

    def missing(self) -> Collection[int]:
        """The ranks of the world that they have timed out on, or found dead."""
        return ()


class Activity:
    def __init__(self, communicators: Communicators) -> None:
        self._communicators = communicators
        self._state: object = None
        self._at = self._spent = 0.0

    def has_worked(self) -> bool:
        """Since it was last asked. MPI spins as it waits, so a process that sleeps is not in it."""
        state = (_lines(), _written(), self._communicators.moves())
        now, spent = time.monotonic(), time.process_time()
        spins = spent - self._spent > _SPINNING_SHARE * (now - self._at)
        has_moved, self._state, self._at, self._spent = state != self._state, state, now, spent
        return has_moved or not (spins or self._communicators.are_in_a_call())


def _lines() -> list[tuple[int, int]]:
    """Where the program's threads are in its own code."""
    ours = [thread.ident for thread in threading.enumerate() if thread.name.startswith("pycoll")]
    lines = []
    for thread, innermost in sys._current_frames().items():
        frame: FrameType | None = innermost
        while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        if frame is not None and thread not in ours:
            lines.append((id(frame.f_code), frame.f_lasti))
    return lines


def _written() -> list[str]:
    with contextlib.suppress(OSError), open("/proc/self/io") as counts:
        return [line for line in counts if line.startswith("wchar")]
    return []
