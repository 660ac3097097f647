"""How a transfer tells its caller that it must wait, or cannot go on."""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

# Work that may have to wait is a generator. It yields while it waits.
Work = Generator[None, None, T]


class ForeignMessageError(Exception):
    """The next message from `peer` belongs to another call, which `label` may describe."""

    def __init__(self, peer: int, label: bytes = b"") -> None:
        self.peer = peer
        self.label = label


class UnreadablePeerError(Exception):
    """`peer` offered its own buffer, and died or gave up before that was read."""

    def __init__(self, peer: int) -> None:
        self.peer = peer
