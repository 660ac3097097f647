"""pycoll's side of one timed mpi4py communicator."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from mpi4py import MPI

from pycoll._calls.methods import Methods
from pycoll._faults.view import Awaited
from pycoll._rehearsal.pacing import Pacer
from pycoll._session import splitting
from pycoll._session.session import Session

Method = TypeVar("Method", bound=Callable[..., Any])

_HANDOVER_SECONDS = 1e-4
_freed: dict[Carrier, None] = {}  # by the program, but perhaps not yet by their requests
# Receives that nobody will wait for. Each delivers its message if it can, and says whether it has.
unclaimed: dict[Callable[[], bool], Carrier] = {}


class Hold:
    """Keeps a freed communicator open for as long as it exists."""


class Carrier:
    """mpi4py lets threads share a communicator and pycoll does not, so they take turns at this.

    As a context, it also stops the rank's computing: the adapter's own work is not counted.
    """

    def __init__(self, session: Session, comm: MPI.Intracomm) -> None:
        self.session, self.calls = session, Methods(session.door)
        self.pacer = cast(Pacer, session.engine.observer)
        self._timeline = self.pacer.timeline
        self._turn, self._queueing = threading.Condition(), 0
        self._neighbourhood: Session | None = None
        self._holds: weakref.WeakSet[Hold] = weakref.WeakSet()
        self._plain: MPI.Comm = MPI.Comm(comm)
        session.engine.faults.monitor.hint = self._hint

    def open_neighbourhood(self) -> None:
        """For the shadows of neighbourhood collectives, which no wildcard receive may match."""
        if self._neighbourhood is None:
            self._neighbourhood = splitting.dup(self.session)
            self.calls_to_neighbours = Methods(self._neighbourhood.door)

    def hold(self) -> Hold:
        self._holds.add(hold := Hold())
        return hold

    def free(self) -> None:
        """It waits for no rank, and its requests go on. A later call or the exit closes it."""
        self._plain, _freed[self] = MPI.COMM_NULL, None
        self.session.outlives_handle = True
        close_freed()

    def _close(self) -> None:
        for session in filter(None, (self._neighbourhood, self.session)):
            session.close_later()

    def _hint(self, request: Awaited) -> str:
        """Why a long wait may never end."""
        status = MPI.Status()
        if self._plain and self._plain.Iprobe(status=status):
            return (
                f"\nA message from rank {status.source} with tag {status.tag} was sent by plain "
                "MPI, where no timed receive can match it: both ends must use a timed communicator."
            )
        if request.number or request.is_receive():
            return ""
        return (
            "\nA timed message moves only while its receiver is in a timed call, not in one that "
            "is left to MPI, and no receive by plain MPI can match it."
        )

    def meet(self) -> None:
        """Before a blocking call of MPI's, whose waits would hold up open requests."""
        self.collectively(self.session.door.share, "split", 0, 0)

    def acquire(self) -> None:
        if not self._turn.acquire(blocking=False):
            self._queueing += 1
            try:
                self._turn.acquire()
            finally:
                self._queueing -= 1

    def release(self) -> None:
        self._turn.release()

    def __enter__(self) -> None:
        self._timeline.enter()
        try:
            self.acquire()
        except BaseException:
            self._timeline.leave()
            raise

    def __exit__(self, kind: object, *error: object) -> None:
        try:
            self._turn.release()
            if unclaimed and kind is None:
                deliver_unclaimed()
        finally:
            self._timeline.leave()

    @contextlib.contextmanager
    def _if_idle(self) -> Iterator[bool]:
        has_turn = self._turn.acquire(blocking=False)
        try:
            yield has_turn and not self.session.engine.busy
        finally:
            if has_turn:
                self._turn.release()

    def collectively(self, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Make a blocking collective, during whose waits other threads may send and receive."""
        if not is_threaded():
            return call(*arguments, **keywords)
        engine, thread, has_left = self.session.engine, threading.get_ident(), False
        monitor, earlier = engine.faults.monitor, engine.faults.monitor.interlude

        def step_aside() -> None:
            """To the other thread, the collective is then like a non-blocking one."""
            nonlocal has_left
            if self._queueing and threading.get_ident() == thread:
                if not has_left:
                    has_left = True
                    self._timeline.enter()  # in place of the engine
                engine.leave()
                self.give_way()
                engine.admit()
                engine.busy = True

        try:
            monitor.interlude = step_aside
            return call(*arguments, **keywords)
        finally:
            monitor.interlude = earlier
            if has_left:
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


def close_freed() -> None:
    for carrier in list(_freed):
        with carrier._if_idle() as is_idle:
            if is_idle and not carrier._holds and carrier in _freed:
                del _freed[carrier]
                carrier._close()


def deliver_unclaimed() -> None:
    """After every call, since any may be the one that tells the program a message has come."""
    for deliver, carrier in list(unclaimed.items()):
        with carrier._if_idle() as is_idle:
            if is_idle and unclaimed.pop(deliver, None) is not None and not deliver():
                unclaimed[deliver] = carrier


def is_threaded() -> bool:
    return threading.active_count() > 1


def carried(method: Method) -> Method:
    """For a method of anything that has a `_carrier`."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._carrier:
            return method(self, *arguments, **keywords)

    return cast(Method, call)
