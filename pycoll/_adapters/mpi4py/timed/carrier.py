"""pycoll's side of one timed mpi4py communicator."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pycoll._calls import pickles
from pycoll._calls.methods import Methods
from pycoll._runtime.pacing import Pacer
from pycoll._session.session import Session

Method = TypeVar("Method", bound=Callable[..., Any])

_HANDOVER_SECONDS = 1e-4


class Carrier:
    """mpi4py lets threads share a communicator and pycoll does not, so they take turns at this.

    As a context, it also stops the rank's computing: the adapter's own work is not counted.
    """

    def __init__(self, session: Session) -> None:
        self.session, self.calls = session, Methods(session.engine)
        self.pacer: Pacer = session.engine.clock
        self._timeline = self.pacer.timeline
        self._turn, self._queueing = threading.Condition(), 0
        self._neighbourhood: Session | None = None

    def open_neighbourhood(self) -> None:
        """For the shadows of neighbourhood collectives, which no wildcard receive may match."""
        if self._neighbourhood is None:
            self._neighbourhood = self.session.dup()
            self.calls_to_neighbours = Methods(self._neighbourhood.engine)

    def close_neighbourhood(self) -> None:
        if self._neighbourhood is not None:
            self._neighbourhood.close()

    def meet(self) -> None:
        """Before a blocking call of MPI's, whose waits would hold up open requests."""
        engine = self.session.engine
        engine.call(pickles.gather(engine, "split", None, 0, False))

    def acquire(self) -> None:
        if not self._turn.acquire(False):
            self._queueing += 1
            try:
                self._turn.acquire()
            finally:
                self._queueing -= 1

    def release(self) -> None:
        self._turn.release()

    def __enter__(self) -> None:
        self._timeline.enter()
        self.acquire()

    def __exit__(self, *error: object) -> None:
        self._turn.release()
        self._timeline.leave()

    def wait(self, request: Any) -> Any:
        if not request.done and is_threaded():
            self.wait_until(lambda: self.pacer.has_run(request))
        return request.wait()

    def wait_until(self, has_come: Callable[[], bool]) -> None:
        """Other threads may make their calls meanwhile."""
        while not has_come():
            self.pacer.await_outside(lambda: self._queueing > 0 or has_come())
            self.give_way()

    def give_way(self) -> None:
        if self._queueing:
            self._queueing += 1  # or the other thread would keep it
            try:
                self._turn.wait(_HANDOVER_SECONDS)
            finally:
                self._queueing -= 1


def is_threaded() -> bool:
    return threading.active_count() > 1


def carried(method: Method) -> Method:
    """For a method of anything that has a `_carrier`."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._carrier:
            return method(self, *arguments, **keywords)

    return cast(Method, call)
