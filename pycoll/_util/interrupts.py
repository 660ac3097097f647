"""Telling an exception that a signal caused from one that the running code raised.

A handler may raise anything, between any two lines of Python. Code that keeps an error for later,
or passes over it, must let such an exception through.
"""

from __future__ import annotations

import contextlib
import itertools
import signal
import traceback
from collections.abc import Iterator
from types import FrameType

_CO_VARARGS = 4  # as in `inspect`, which is slow to import


def is_interrupt(error: BaseException) -> bool:
    if isinstance(error, KeyboardInterrupt):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # The first one caught it. Reading its locals would tie the error and the stack in a cycle.
    return any(map(_is_handler, frames)) or any(map(_was_handler, frames[1:]))


def follows_interrupt(error: BaseException | None) -> bool:
    """Whether it is one, or was raised while one was being handled."""
    seen = set()
    while error is not None and id(error) not in seen:
        if is_interrupt(error):
            return True
        seen.add(id(error))
        error = error.__context__
    return False


@contextlib.contextmanager
def suppress(*kinds: type[BaseException]) -> Iterator[None]:
    """As `contextlib.suppress`, but not of interrupts: a handler may raise an `OSError` too."""
    try:
        yield
    except kinds as error:
        if is_interrupt(error):
            raise


def _is_handler(frame: FrameType) -> bool:
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if getattr(getattr(handler, "func", handler), "__code__", None) is frame.f_code:
            return True
    return False


def _was_handler(frame: FrameType) -> bool:
    """One that has uninstalled itself is known by its arguments, a number and a frame."""
    code, known = frame.f_code, frame.f_locals
    given: list[object] = [known.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _CO_VARARGS:
        rest = known.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        given += rest if type(rest) is tuple else ()
    pairs = itertools.pairwise(given)
    return any(type(first) is int and type(place) is FrameType for first, place in pairs)
