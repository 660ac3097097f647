"""Calls that have been started and not yet waited for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from pycoll import _progress

if TYPE_CHECKING:
    from pycoll._engine import Engine
    from pycoll.transport.signals import Entry, Work

T = TypeVar("T")

__all__ = ["Request", "Status", "testall", "testany", "waitall", "waitany"]


class Status(NamedTuple):
    """A point-to-point message: who sent it, with which tag, and the size of its data."""

    source: int
    tag: int
    nbytes: int


class Request(Generic[T]):
    """A started call. It keeps its buffers alive; do not change them before it completes.

    It advances whenever this thread waits or tests anywhere in pycoll, and at no other time.
    """

    __module__ = "pycoll"

    _done = False
    _reported = False  # by waitany or testany
    _value: Any = None
    _error: BaseException | None = None
    _status: Status | None = None
    # For a request that is not a collective: the peers of which one must act for it to finish.
    _hopes: Callable[[], Collection[int]] = tuple

    def __init__(self, engine: Engine, work: Work[T], text: str, entry: Entry | None) -> None:
        self._engine, self._work, self._text, self._entry = engine, work, text, entry

    @property
    def status(self) -> Status | None:
        """For a receive that has completed, its message's status; otherwise `None`."""
        return self._status if self._done else None

    def test(self) -> bool:
        """Whether the call has completed. If it has failed, this raises."""
        return testall([self])

    def wait(self) -> T:
        """The call's result, once it has completed. It may be asked for again."""
        _wait([self], lambda: self._done)
        return self._result()

    def _result(self) -> T:
        if self._error is not None:
            self._engine.faults.reported(self._error)
            raise self._error
        result: T = self._value
        return result

    def __repr__(self) -> str:
        state = "failed" if self._error else "done" if self._done else "open"
        return f"<pycoll.Request {self._text}, {state}>"


def waitall(requests: Iterable[Request[Any]]) -> list[Any]:
    """The results of all the requests, in their order."""
    listed = _listed(requests)
    unfinished = listed[::-1]

    def done() -> bool:
        while unfinished and unfinished[-1]._done:
            unfinished.pop()
        return not unfinished

    _wait(listed, done)
    return [request._result() for request in listed]


def waitany(requests: Iterable[Request[Any]]) -> tuple[int, Any]:
    """The index and result of a completed request that no any-form has reported yet."""
    listed = _listed(requests)
    fresh = [request for request in listed if not request._reported]
    if not fresh:
        raise ValueError(f"waitany has nothing to wait for: it has reported all {len(listed)}")
    _wait(fresh, lambda: any(request._done for request in fresh))
    found = _report(listed)
    assert found
    return found


def testall(requests: Iterable[Request[Any]]) -> bool:
    """Whether all the requests have completed. If one has failed, this raises."""
    listed = _listed(requests)
    _test(listed, lambda: all(request._done for request in listed))
    for request in listed:
        request._result()
    return all(request._done for request in listed)


def testany(requests: Iterable[Request[Any]]) -> tuple[int, Any] | None:
    """As `waitany`, but `None` at once if there is nothing to report."""
    listed = _listed(requests)
    _test(listed, lambda: any(request._done and not request._reported for request in listed))
    return _report(listed)


# pytest would collect these from any test module that imports them by name.
testall.__test__ = testany.__test__ = False  # type: ignore[attr-defined]


def _listed(requests: Iterable[Request[Any]]) -> list[Request[Any]]:
    listed = list(requests)
    for request in listed:
        if not isinstance(request, Request):
            raise TypeError(f"{request!r} is not a pycoll.Request")
    return listed


def _report(requests: Sequence[Request[Any]]) -> tuple[int, Any] | None:
    for index, request in enumerate(requests):
        if request._done and not request._reported:
            request._reported = True
            return index, request._result()
    return None


@contextlib.contextmanager
def _entered(requests: Sequence[Request[Any]], blocking: bool) -> Iterator[list[Engine]]:
    # Testing a receive in a loop is how a rank listens, so that does not count as waiting.
    awaited: dict[Engine, list[Request[Any]]] = {}
    for request in reversed(requests):
        if not request._done:
            mine = awaited.setdefault(request._engine, [])
            if blocking or request._entry:
                mine.append(request)
    with contextlib.ExitStack() as stack:
        for engine, mine in awaited.items():
            stack.enter_context(engine.awaiting(mine))
        yield list(awaited)


def _wait(requests: Sequence[Request[Any]], done: Callable[[], bool]) -> None:
    if not done():
        with _entered(requests, blocking=True) as engines:
            _progress.wait(engines, done)


def _test(requests: Sequence[Request[Any]], done: Callable[[], bool]) -> None:
    with _entered(requests, blocking=False) as engines:
        clock = next((engine.clock for engine in engines if engine.clock), None)
        if clock:
            clock.before_poll("test")
        _progress.advance(engines)
        if clock:
            clock.after_poll("test", done())
