"""What compiled code asks of the interpreter and the machine. `system.pxd` is the same in C."""

from __future__ import annotations

import os
import threading
import time

now = time.monotonic
now_ns = time.monotonic_ns
thread = threading.get_ident
yield_core = os.sched_yield


def relax() -> None:
    """One turn of a spin."""


def answer_signals() -> None:
    """Run the handlers of signals that have come. Plain Python does that by itself."""


def bit_length(number: int) -> int:
    return number.bit_length()


def scatter(a: object, b: object, c: object, d: object, number: int) -> int:
    """A hash of four objects' addresses and a number."""
    return hash((id(a), id(b), id(c), id(d), number)) & 0xFFFFFFFF
