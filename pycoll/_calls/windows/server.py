"""Window accesses to memory that is not mapped. The target serves them as open work."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from pycoll._runtime.observer import Observer
from pycoll.transport.channel import Lane, Mailbox
from pycoll.transport.signals import T, Work

_BACKLOG = 32  # messages that may be on their way out before a write waits
_PROTOCOL = 5  # of pickle


class Instruction(NamedTuple):
    """What the target is to do. A read gives a length, a write gives data, a post an index."""

    kind: str
    at: int
    length: int = 0
    data: bytes = b""
    op: Any = None


# Carries out an instruction from a rank. Returns what was read, or `None` to be tried again.
Target = Callable[[int, Instruction], bytes | None]


class Server:
    """A rank's instructions are carried out in the order it sent them."""

    def __init__(self, lane: Lane, clock: Observer | None) -> None:
        self._clock = clock
        self.landed = 0.0  # when injected timing has all this rank's writes in place
        self.lane, self._mailbox = lane, Mailbox(lane)
        self.targets: dict[int, Target] = {}  # by window
        self._inbox: deque[tuple[int, int, int | None, deque[Instruction], list[bytes]]] = deque()
        self._answers: dict[int, list[bytes]] = {}
        self._tickets = 0
        self._draining = False
        self.on_restart: dict[int, Callable[[], None]] = {}  # by window
        self.orphans: dict[int, Callable[[], None]] = {}  # what frees each that this rank has left
        self._unflushed: set[int] = set()  # peers that have not answered since our last write

    @property
    def active(self) -> bool:
        return bool(self.targets)

    def tell(self, peer: int, window: int, instructions: list[Instruction]) -> Work[None]:
        self._mailbox.send(peer, pickle.dumps((window, None, instructions), _PROTOCOL))
        self._unflushed.add(peer)
        while self._mailbox.unsent() > _BACKLOG:
            yield None

    def ask(self, peer: int, window: int, instructions: list[Instruction]) -> Work[list[bytes]]:
        """What each instruction read, once these and all earlier ones have been carried out."""
        return self._await(self._ticket(peer, window, instructions))

    def _ticket(self, peer: int, window: int, instructions: list[Instruction]) -> int:
        self._tickets += 1
        self._mailbox.send(peer, pickle.dumps((window, self._tickets, instructions), _PROTOCOL))
        self._unflushed.discard(peer)
        return self._tickets

    def _await(self, ticket: int) -> Work[list[bytes]]:
        while ticket not in self._answers:
            self.serve()
            if ticket not in self._answers:
                yield None
        return self._answers.pop(ticket)

    @property
    def unflushed(self) -> list[int]:
        return list(self._unflushed)

    def flush(self, in_collective: bool = False) -> Work[None]:
        for ticket in [self._ticket(peer, -1, []) for peer in self.unflushed]:
            yield from self._await(ticket)
        if self._clock:
            self._clock.await_landing(self.landed, in_collective)

    def must_flush(self) -> bool:
        return bool(self._unflushed or self._clock)

    def after_flush(self, work: Work[T]) -> Work[T]:
        yield from self.flush(in_collective=True)
        return (yield from work)

    def serve(self) -> None:
        for peer, data in self._mailbox.poll():
            window, ticket, body = pickle.loads(data.data)
            if window is None:
                self._answers[ticket] = body
            else:
                self._inbox.append((peer, window, ticket, deque(body), []))
        while self._inbox:
            peer, window, ticket, instructions, answers = self._inbox[0]
            while instructions:
                target = self.targets.get(window)  # this rank may still be making that window
                if target is None and self._draining:
                    break
                if target is None or (answer := target(peer, instructions[0])) is None:
                    return
                answers.append(answer)
                instructions.popleft()
            self._inbox.popleft()
            if ticket is not None and not self._draining:
                self._mailbox.send(peer, pickle.dumps((None, ticket, answers), _PROTOCOL))

    def drain(self) -> None:
        """Writes still land. Nobody waits for answers any more, and the counts are fixed."""
        self._draining = True
        self.serve()

    def is_idle(self) -> bool:
        return not self._inbox and self._mailbox.is_idle()

    def restart(self) -> None:
        self._draining = False
        self._answers.clear()
        self._unflushed.clear()
        for action in list(self.on_restart.values()):
            action()
