"""How a transfer tells its caller that it must wait, or cannot go on."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Array = NDArray[Any]
Bytes = NDArray[np.uint8]

# Work that may have to wait is a generator. It yields `None` while it waits for a peer, or the
# `time.monotonic()` until which it is merely delayed.
Work = Generator[float | None, None, T]


class Entry(NamedTuple):
    """One call of one rank. `digest` covers it and every call before it."""

    number: int
    digest: int
    text: str


class ForeignMessageError(Exception):
    """The next message from `peer` belongs to another call: `entry`, if the message says."""

    def __init__(self, peer: int, entry: Entry | None = None) -> None:
        self.peer = peer
        self.entry = entry


class UnreadablePeerError(Exception):
    """`peer` offered its own buffer, and died or gave up before that was read."""

    def __init__(self, peer: int) -> None:
        self.peer = peer
