"""What the executor asks of a rehearsal's clock, as it runs a schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from pycoll.transport.signals import Work


class Stamping(Protocol):
    time: float
    await_turn: Callable[[float], Work[None]] | None

    def now_ns(self) -> int: ...

    def send(self, peer: int, nbytes: int) -> float:
        """Returns the message's stamp."""

    def receive(self, peer: int, nbytes: int, stamp: float) -> None: ...

    def queues_for(self, peers: Iterable[int], nbytes: int) -> bool: ...
