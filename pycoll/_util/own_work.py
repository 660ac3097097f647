"""What pycoll does outside its calls, such as setting up and planning, is not computing."""

from __future__ import annotations

import contextlib
import weakref
from typing import Protocol


class Stopwatch(Protocol):
    """It counts the program's time. Entering stops it, and may nest."""

    def enter(self) -> None: ...

    def leave(self) -> None: ...


_in_use: weakref.WeakSet[Stopwatch] = weakref.WeakSet()
_entered: list[list[Stopwatch]] = []  # by each block of own work that is open


def register(stopwatch: Stopwatch) -> bool:
    """Whether it counts as entered, since it is made while a communicator is set up."""
    _in_use.add(stopwatch)
    if _entered:
        _entered[0].append(stopwatch)
    return bool(_entered)


class _OwnWork(contextlib.ContextDecorator):
    """Not a generator, since making and closing a communicator pass through it several times."""

    def _recreate_cm(self) -> _OwnWork:  # for each call of a decorated function
        return _OwnWork()

    def __enter__(self) -> None:
        self._stopwatches = list(_in_use) if _in_use else []
        for stopwatch in self._stopwatches:
            stopwatch.enter()
        _entered.append(self._stopwatches)

    def __exit__(self, *_: object) -> None:
        _entered[:] = [others for others in _entered if others is not self._stopwatches]
        for stopwatch in self._stopwatches:
            stopwatch.leave()


def own_work() -> _OwnWork:
    return _OwnWork()
