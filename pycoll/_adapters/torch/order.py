"""The order of a group's collectives, some of which the callbacks of its futures may make.

A callback runs at once on one rank and much later on another. So its collectives count as made
where it was attached, and those that the program makes meanwhile wait in line behind it.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch.futures import Future

from pycoll._adapters.torch import callbacks
from pycoll._adapters.torch.errors import Error
from pycoll._calls.door import Door
from pycoll._util import pending

_LOOK_SECONDS = 0.1
plain_then, _plain_when_done = torch._C.Future.then, torch._C.Future.add_done_callback


class _Place:
    """A callback's, or that of a call which is to `start` when its turn comes."""

    def __init__(self, start: Callable[[], None] | None = None) -> None:
        self.start = start


class _Callback(_Place):
    """It hangs on a `trigger` of its own, so that it can be run before torch gets to it."""

    def __init__(self, future: Any) -> None:
        super().__init__()
        self.trigger: Future[None] = Future()
        self.ended = threading.Event()
        self._future, self._claim = future, threading.Lock()

    def run(self, done: object) -> None:
        if self._claim.acquire(blocking=False):
            self.trigger.set_result(None)
        self.ended.wait()

    def run_aside_if_due(self) -> None:
        if self._future.done() and self._claim.acquire(blocking=False):
            callbacks.start(lambda: self.trigger.set_result(None))


class _Running(threading.local):
    places: tuple[_Place, ...] = ()  # of the callbacks that this thread is in


_running = _Running()


class Order:
    """`overlap_costs`: data moves through memory, which is computing, and no core is spare."""

    def __init__(self, door: Door, overlap_costs: bool) -> None:
        self.door, self.overlap_costs = door, overlap_costs
        self.line: deque[_Place] = deque()
        self._changed = threading.Condition()

    def in_turn(self, start: Callable[[], None]) -> None:
        """Have it called, by whichever thread ends the last callback before it.

        Another group's callback has no place here, and two such could wait for each other.
        """
        if (own := self._own_place()) is not None:
            self.await_callbacks(lambda: self.line[0] is own)
        with self._changed:
            if is_early := bool(self.line) and not _running.places:
                self.line.append(_Place(start))
        if not is_early:
            start()

    def is_in_callback(self) -> bool:
        return self._own_place() is not None

    def _own_place(self) -> _Place | None:
        line = self.line.copy()
        return next((place for place in reversed(_running.places) if place in line), None)

    def await_callbacks(self, are_far_enough: Callable[[], bool]) -> None:
        """Time with a call open does not count: that has its own timeout."""

        def look() -> bool:
            if are_far_enough():
                return True
            # torch may mean to run it on this very thread, as it runs callbacks depth first.
            if self.line and isinstance(first := self.line[0], _Callback):
                first.run_aside_if_due()
            return False

        waited = 0.0
        with self._changed:
            while not self._changed.wait_for(look, _LOOK_SECONDS):
                waited = 0.0 if self.door.has_open_collective else waited + _LOOK_SECONDS
                if waited > self.door.timeout:
                    raise Error(
                        f'the callbacks of a future on "{self.door.name}" have run for '
                        f"{self.door.timeout:g} s, and the group's next collective waits for them"
                    )

    def follow(self, future: Any) -> Any:
        """From now on its callbacks take places in the line."""
        _orders[future] = self
        return future

    def attach(self, method: Callable[..., Any], future: Any, callback: Callable[..., Any]) -> Any:
        """One that another callback attaches comes before the rest of that, as if run at once."""
        place, own = _Callback(future), self._own_place()

        def run(trigger: object) -> Any:
            outer = _running.places
            try:
                _running.places = (*outer, place)
                return callback(future)
            finally:
                _running.places = outer
                place.ended.set()
                self._leave(place)

        child = method(place.trigger, run)
        with self._changed:
            self.line.insert(len(self.line) if own is None else self.line.index(own), place)
        _plain_when_done(future, place.run)
        return child

    def _leave(self, place: _Place) -> None:
        """A call keeps its place until it has started, so that no later one overtakes it."""
        while True:
            with self._changed:
                was_first = self.line[0] is place
                self.line.remove(place)
                self._changed.notify_all()
                if not (was_first and self.line and (start := self.line[0].start)):
                    return
                place = self.line[0]
            start()


_orders: weakref.WeakKeyDictionary[Any, Order] = weakref.WeakKeyDictionary()


def _in_order(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def attach(future: Any, callback: Callable[..., Any]) -> Any:
        order = _orders.get(future)
        if order is None:
            return method(future, pending.noted(callback))
        child = order.attach(method, future, callback)
        return child if child is None else order.follow(child)

    return attach


# torch makes the futures that can fail, and makes them of this very class.
for _name in ("then", "add_done_callback"):
    setattr(torch._C.Future, _name, _in_order(getattr(torch._C.Future, _name)))
