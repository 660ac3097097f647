"""What compiled code asks of the interpreter and the machine. `system.pxd` is the same in C."""

from __future__ import annotations

import os
import threading
import time
from typing import TypeVar

T = TypeVar("T")

now = time.monotonic
now_ns = time.monotonic_ns
thread = threading.get_ident
yield_core = os.sched_yield


def relax() -> None:
    """One turn of a spin."""


def answer_signals() -> None:
    """Run the handlers of signals that have come. Plain Python does that by itself."""


def new(kind: type[T]) -> T:
    """A new instance. Compiled code skips `__init__`, so that may set only zeros and `None`."""
    return kind()


def whole_number(value: object) -> int:
    """The value, if it is an `int` from 0 to 2**63 - 1; otherwise -1."""
    return value if type(value) is int and 0 <= value < 1 << 63 else -1


def bit_length(number: int) -> int:
    return number.bit_length()


def hash_ids(a: object, b: object, c: object, d: object, number: int) -> int:
    """A hash of four objects' addresses and a number."""
    return hash((id(a), id(b), id(c), id(d), number)) & 0xFFFFFFFF
