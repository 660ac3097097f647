"""A communicator's open calls: collectives in one queue, in order, and the rest beside them."""

from __future__ import annotations

from collections import deque

from pycoll._faults import calllog
from pycoll._runtime.call import Call


class Queue:
    def __init__(self) -> None:
        self.first: Call | None = None
        self.last: Call | None = None
        self.started = 0  # the number of the last that has come to the front
        self.begun = False  # a collective has a number, and is not in the queue
        self.others: dict[Call, None] = {}  # the calls that are not collectives
        self.moving: deque[Call] = deque()  # those of them that nobody waits for. Some may be done

    def append(self, call: Call) -> None:
        if self.last is None:
            self.first = call
        else:
            self.last.next = call
        self.last, self.begun = call, False

    def pop(self, first: Call) -> None:
        if first.next is None:
            self.first = self.last = None
        else:
            self.first, first.next = first.next, None

    def is_closing(self) -> bool:
        return self.last is not None and bool(self.last.traits() & calllog.CLOSES)

    def keep(self, call: Call, blocks: bool) -> None:
        """A receive costs nothing until the matcher says that its message has come."""
        self.others[call], call.is_blocking = None, blocks
        if not (blocks or call.is_unmatched()):
            self.moving.append(call)

    def discard(self, call: Call) -> None:
        self.others.pop(call, None)
        if self.moving and not self.others:
            self.moving.clear()

    def take_all(self) -> list[Call]:
        calls = list(self.others)
        while (call := self.first) is not None:
            calls.append(call)
            self.first, call.next = call.next, None
        self.last, self.started, self.begun = None, 0, False
        self.others.clear()
        self.moving.clear()
        return calls
