"""What the layers above an engine hand to it: calls, their late errors, and services."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from pycoll._ledger import Signature
from pycoll.transport.signals import Work


class Call(NamedTuple):
    """A collective whose arguments have been checked."""

    signature: Signature
    work: Work[Any]
    refusal: Exception | None = None  # raised at once, though `work` still runs to tell the peers


class LateError(Exception):
    """Wraps an error that concerns only this rank, found once the call's data has all moved."""


class Channel(Protocol):
    """A stream of MPI messages that must be drained before a new epoch or the end."""

    @property
    def sent(self) -> list[int]: ...
    @property
    def received(self) -> list[int]: ...
    def drain(self, expected: list[int]) -> bool: ...


class Service(Channel, Protocol):
    """A channel that has work outside the order of collectives: point to point, windows."""

    @property
    def active(self) -> bool: ...
    @property
    def moves(self) -> int: ...
    def serve(self, stalled: bool) -> None: ...
    def flush(self) -> Work[None]: ...
    def restart(self, first_void_call: int) -> None: ...
