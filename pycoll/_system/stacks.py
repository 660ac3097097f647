"""Where the program is. Compiled (`stacks.pyx`), none of this takes the GIL.

A *site* is the source line of a call: its thread's innermost frame outside the `libraries`.
"""

from __future__ import annotations

import mmap
import os
import sys
from types import FrameType
from typing import Any

from pycoll._system.libraries import is_library

SITE_NBYTES = 56
_indices = {"": 0}


def here() -> str:
    """This thread's site, as "solver.py:41". It is empty if the thread runs no such code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return ""
    text = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    return text.encode(errors="replace")[1 - SITE_NBYTES :].decode(errors="ignore")


def index_here() -> int:
    """Where `here` is in `texts`."""
    return _indices.setdefault(here(), len(_indices))


def texts() -> list[str]:
    return list(_indices)


def site() -> Any:
    """As eight words: its index, and then its text."""
    words = index_here().to_bytes(8, sys.byteorder) + here().encode().ljust(SITE_NBYTES, b"\0")
    return memoryview(words).cast("q")


def start_sampling(memory: mmap.mmap, sample_at: int, waits_at: int) -> None:
    """Have a thread write samples of the stacks into the status file. Only the compiled one can."""


def count_profile(change: int) -> None:
    """While the sum is above zero, that thread looks 200 times a second where the program is."""


def note_computing(is_on: bool) -> None:
    """Only then does it count."""


def profile() -> dict[str, float]:
    """The seconds that it has counted at each site."""
    return {}


def sampler() -> int:
    """That thread's id, or 0."""
    return 0


def start_answers(words: dict[str, int]) -> None:
    """Have it send its sample to the ranks that ask over MPI. `src/stacks.h` names the words."""


def stop_answers() -> None:
    """Once this returns, it makes no more calls of MPI's."""
