"""Window accesses that cross MPI. The target serves them whenever it waits inside pycoll."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from pycoll._mpi import MPI
from pycoll.transport.clock import Clock
from pycoll.transport.mailbox import WINDOW_TAG, Mailbox
from pycoll.transport.signals import Work

_BACKLOG = 32  # messages that may be on their way out before a write waits


class Order(NamedTuple):
    """What the target is to do. A read gives a length, a write gives data, a post an index."""

    kind: str
    at: int
    length: int = 0
    data: bytes = b""
    op: Any = None


# Carries out an order from a rank. Returns what was read, or `None` if it must be tried again.
Target = Callable[[int, Order], bytes | None]


class Server:
    """Orders from one rank are carried out in the order it sent them."""

    def __init__(self, comm: MPI.Intracomm, clock: Clock | None) -> None:
        self._clock = clock
        self.landed = 0.0  # when injected timing has all this rank's writes in place
        self._mailbox = Mailbox(comm, WINDOW_TAG)
        self.sent, self.received = self._mailbox.sent, self._mailbox.received
        self.targets: dict[int, Target] = {}  # by window
        self.moves = 0
        self._inbox: deque[tuple[int, int, int | None, deque[Order], list[bytes]]] = deque()
        self._answers: dict[int, list[bytes]] = {}
        self._tickets = 0
        self._draining = False
        self.on_restart: dict[int, Callable[[], None]] = {}  # by window
        self._unflushed: set[int] = set()  # peers that have not answered since our last write

    @property
    def active(self) -> bool:
        return bool(self.targets)

    def tell(self, peer: int, window: int, orders: list[Order]) -> Work[None]:
        self._mailbox.send(peer, pickle.dumps((window, None, orders), 5))
        self._unflushed.add(peer)
        while not self._mailbox.outgoing.test(leaving=_BACKLOG):
            yield None

    def ask(self, peer: int, window: int, orders: list[Order]) -> Work[list[bytes]]:
        """What each order read, once these and all earlier ones have been carried out."""
        return self._await(self._ticket(peer, window, orders))

    def _ticket(self, peer: int, window: int, orders: list[Order]) -> int:
        self._tickets += 1
        self._mailbox.send(peer, pickle.dumps((window, self._tickets, orders), 5))
        self._unflushed.discard(peer)
        return self._tickets

    def _await(self, ticket: int) -> Work[list[bytes]]:
        while ticket not in self._answers:
            self.serve(stalled=False)
            if ticket not in self._answers:
                yield None
        return self._answers.pop(ticket)

    @property
    def unflushed(self) -> list[int]:
        return list(self._unflushed)

    def flush(self) -> Work[None]:
        for ticket in [self._ticket(peer, -1, []) for peer in self.unflushed]:
            yield from self._await(ticket)
        if self._clock:
            yield from self._clock.until(self.landed)
            self._clock.time = max(self._clock.time, self.landed)

    def serve(self, stalled: bool) -> None:
        if self.targets:
            self._serve()

    def _serve(self) -> None:
        for peer, data in self._mailbox.poll():
            window, ticket, body = pickle.loads(data.data)
            self.moves += 1
            if window is None:
                self._answers[ticket] = body
            else:
                self._inbox.append((peer, window, ticket, deque(body), []))
        while self._inbox:
            peer, window, ticket, orders, answers = self._inbox[0]
            while orders:
                if (answer := self.targets[window](peer, orders[0])) is None:
                    return
                answers.append(answer)
                orders.popleft()
            self._inbox.popleft()
            if ticket is not None and not self._draining:
                self._mailbox.send(peer, pickle.dumps((None, ticket, answers), 5))

    def drain(self, expected: list[int]) -> bool:
        """Writes still land. Nobody waits for answers any more, and the counts are fixed."""
        self._draining = True
        self._serve()
        return self.received == expected and not self._inbox and self._mailbox.outgoing.test()

    def restart(self, first_void_call: int) -> None:
        self._draining = False
        self._answers.clear()
        self._unflushed.clear()
        for action in list(self.on_restart.values()):
            action()
