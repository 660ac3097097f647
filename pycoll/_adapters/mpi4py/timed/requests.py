"""The requests of a timed communicator, and waiting for lists that mix them with MPI's own.

They are not instances of mpi4py's class, whose `Waitall` would take them for null and not wait.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py.payloads import Room
from pycoll._adapters.mpi4py.timed.carrier import Carrier, Hold, carried, is_threaded, unclaimed
from pycoll._runtime import requests as native
from pycoll.handles import Status

Statuses = list[MPI.Status] | None

# On the virtual clock MPI's half of a collective is waited for as if it were computing, so that no
# other rank takes this one for blocked. Past this, it may be waiting for such a rank.
_MPI_SECONDS = 0.05
_PLAIN, _PLAIN_PERSISTENT = MPI.Request, MPI.Prequest


def fill(status: MPI.Status | None, found: Status | None, cancelled: bool = False) -> None:
    if status is not None:
        source, tag, nbytes = found or (MPI.ANY_SOURCE, MPI.ANY_TAG, 0)
        status.Set_source(source)
        status.Set_tag(MPI.ANY_TAG if source == MPI.PROC_NULL else tag)
        status.Set_elements(MPI.BYTE, nbytes)
        status.Set_cancelled(cancelled)


def unpickled(data: Any) -> Any:
    return MPI.pickle.loads(data.data) if data is not None and len(data) else None


class Many:
    """The class methods of `MPI.Request`."""

    @staticmethod
    def Waitall(requests: Sequence[Any], statuses: Statuses = None) -> bool:
        if _are_plain(requests):
            return _PLAIN.Waitall(requests, statuses)
        with _holding(requests):
            for request, status in zip(requests, _extended(statuses, len(requests)), strict=False):
                _wait_for(request, requests)
                request.Wait(status)
        return True

    @staticmethod
    def Testall(requests: Sequence[Any], statuses: Statuses = None) -> bool:
        if _are_plain(requests):
            return _PLAIN.Testall(requests, statuses)
        return _are_complete(requests) and Many.Waitall(requests, statuses)

    @staticmethod
    def Waitany(requests: Sequence[Any], status: MPI.Status | None = None) -> int:
        if _are_plain(requests):
            return _PLAIN.Waitany(requests, status)
        return _take_one(requests, _await_some(requests), "Wait", status)[0]

    @staticmethod
    def Testany(requests: Sequence[Any], status: MPI.Status | None = None) -> tuple[int, bool]:
        if _are_plain(requests):
            return _PLAIN.Testany(requests, status)
        return _take_one(requests, _poll(requests), "Wait", status)[:2]

    @staticmethod
    def Waitsome(requests: Sequence[Any], statuses: Statuses = None) -> list[int] | None:
        if _are_plain(requests):
            return _PLAIN.Waitsome(requests, statuses)
        return _take(requests, _await_some(requests), "Wait", statuses)[0]

    @staticmethod
    def Testsome(requests: Sequence[Any], statuses: Statuses = None) -> list[int] | None:
        if _are_plain(requests):
            return _PLAIN.Testsome(requests, statuses)
        return _take(requests, _poll(requests), "Wait", statuses)[0]

    @staticmethod
    def waitall(requests: Sequence[Any], statuses: Statuses = None) -> list[Any]:
        if _are_plain(requests):
            return _PLAIN.waitall(requests, statuses)
        for request in requests:
            _wait_for(request, requests)
        return _take(requests, list(range(len(requests))), "wait", statuses)[1] or []

    @staticmethod
    def testall(requests: Sequence[Any], statuses: Statuses = None) -> tuple[bool, Any]:
        if _are_plain(requests):
            return _PLAIN.testall(requests, statuses)
        return (
            (True, Many.waitall(requests, statuses)) if _are_complete(requests) else (False, None)
        )

    @staticmethod
    def waitany(requests: Sequence[Any], status: MPI.Status | None = None) -> tuple[int, Any]:
        if _are_plain(requests):
            return _PLAIN.waitany(requests, status)
        return _take_one(requests, _await_some(requests), "wait", status)[::2]

    @staticmethod
    def testany(requests: Sequence[Any], status: MPI.Status | None = None) -> tuple[int, bool, Any]:
        if _are_plain(requests):
            return _PLAIN.testany(requests, status)
        return _take_one(requests, _poll(requests), "wait", status)

    @staticmethod
    def waitsome(requests: Sequence[Any], statuses: Statuses = None) -> tuple[Any, Any]:
        if _are_plain(requests):
            return _PLAIN.waitsome(requests, statuses)
        return _take(requests, _await_some(requests), "wait", statuses)

    @staticmethod
    def testsome(requests: Sequence[Any], statuses: Statuses = None) -> tuple[Any, Any]:
        if _are_plain(requests):
            return _PLAIN.testsome(requests, statuses)
        return _take(requests, _poll(requests), "wait", statuses)

    @staticmethod
    def Get_status_all(requests: Sequence[Any], statuses: Statuses = None) -> bool:
        if not _are_complete(requests):
            return False
        _take(requests, list(range(len(requests))), "Get_status", statuses)
        return True

    @staticmethod
    def Get_status_any(requests: Sequence[Any], status: MPI.Status | None = None) -> Any:
        return _take_one(requests, _poll(requests), "Get_status", status)[:2]

    @staticmethod
    def Get_status_some(requests: Sequence[Any], statuses: Statuses = None) -> list[int] | None:
        return _take(requests, _poll(requests), "Get_status", statuses)[0]

    get_status_all, get_status_any, get_status_some = (
        Get_status_all,
        Get_status_any,
        Get_status_some,
    )

    @staticmethod
    def Startall(requests: Sequence[Any]) -> None:
        for request in requests:
            request.Start()


class Pending(Many):
    """`parts` are pycoll's requests. If there is a `real` one, that moves the data for them.

    A receive is the last part. Its message goes into `room`, or else is taken for a pickle.
    """

    def __init__(
        self,
        carrier: Carrier,
        parts: list[Any],
        real: MPI.Request | None = None,
        receives: bool = False,
        room: Room | None = None,
    ) -> None:
        self._carrier, self._parts, self._real = carrier, parts, real
        self._receives, self._room = receives, room
        self._is_active, self._is_cancelled = True, False
        self._found: Status | None = None
        self._pickle: Any = None
        self._is_patient = carrier.pacer.is_virtual
        self._hold: Hold | None = carrier.hold()

    @property
    def handle(self) -> int:
        if self:
            raise AttributeError("a timed request has no MPI handle, since pycoll carries it out")
        return MPI.REQUEST_NULL.handle

    @property
    def py2f(self) -> Callable[[], int]:
        return _PLAIN.fromhandle(self.handle).py2f

    def __bool__(self) -> bool:
        return self._is_active

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Pending | _PLAIN) and not (self or other))

    def __hash__(self) -> int:
        return id(self)

    def _is_complete(self) -> bool:
        """As of the last poll."""
        for part in self._parts:
            if not part.done:
                return False
        if self._real and self._is_patient:
            self._is_patient, deadline = False, time.monotonic() + _MPI_SECONDS
            while not self._real.Test() and time.monotonic() < deadline:
                os.sched_yield()
        return not self._real or self._real.Test()

    def _deliver(self, status: MPI.Status | None) -> None:
        parts, self._parts, data = self._parts, [], None
        for part in parts:
            data = part.wait()
        if parts and self._receives and not self._is_cancelled:
            self._found = parts[-1].status
            if self._room is None:
                self._pickle = data
            elif data is not None:
                self._room.fill(data)
        fill(status, self._found, self._is_cancelled)

    def _retire(self) -> None:
        self._is_active = self._is_cancelled = False
        self._parts, self._found, self._room, self._hold = [], None, None, None

    def _deliver_if_come(self) -> bool:
        if self._carrier.session.closed:
            return True
        pacer = self._carrier.pacer
        pacer.await_outside(lambda: True)  # one round of progress
        if has_come := all(map(pacer.has_run, self._parts)):
            self._deliver(None)
        return has_come

    @carried
    def Wait(self, status: MPI.Status | None = None) -> bool:
        for part in self._parts:
            self._carrier.wait(part)
        if self._real:
            self._carrier.wait_until(self._is_complete)
        try:
            self._deliver(status)
        finally:
            self._retire()
        return True

    @carried
    def Get_status(self, status: MPI.Status | None = None) -> bool:
        native.testall(self._parts)
        if is_complete := self._is_complete():
            self._deliver(status)
        return is_complete

    @carried
    def Test(self, status: MPI.Status | None = None) -> bool:
        native.testall(self._parts)
        return self._is_complete() and self.Wait(status)

    def wait(self, status: MPI.Status | None = None) -> Any:
        self.Wait(status)
        data, self._pickle = self._pickle, None
        return unpickled(data)

    def test(self, status: MPI.Status | None = None) -> tuple[bool, Any]:
        return (True, self.wait()) if self.Test(status) else (False, None)

    @carried
    def Cancel(self) -> None:
        """Only a receive that has not matched can be. MPI lets any other cancellation fail."""
        if self._receives and len(self._parts) == 1:
            self._is_cancelled = self._is_cancelled or self._parts[0].cancel()

    @carried
    def Free(self) -> None:
        """A receive still fills its buffer."""
        if self._parts and self._room is not None and not self._is_cancelled:
            heir = Pending(self._carrier, self._parts, receives=True, room=self._room)
            unclaimed[heir._deliver_if_come] = self._carrier
        self._retire()

    get_status, cancel, free = Get_status, Cancel, Free


class Persistent(Pending):
    """`owned` is a request of MPI's that is freed with it."""

    def __init__(
        self, carrier: Carrier, start: Callable[[], Pending], owned: MPI.Prequest | None = None
    ) -> None:
        super().__init__(carrier, [])
        self._owned, self._lasting_hold = owned, self._hold
        self._is_active = False
        self._start: Callable[[], Pending] | None = start

    def __bool__(self) -> bool:
        return self._start is not None

    @carried
    def Start(self) -> None:
        if self._start is None or self._is_active:
            raise MPI.Exception(MPI.ERR_REQUEST)
        vars(self).update(vars(self._start()))

    def Free(self) -> None:
        Pending.Free(self)
        if self._owned:
            self._owned.Free()
        self._start = self._lasting_hold = None

    free = Free


def _are_plain(requests: Sequence[Any]) -> bool:
    for request in requests:  # noqa: SIM110 (pycoll's own lanes come this way, so it must be quick)
        if isinstance(request, Pending):
            return False
    return True


def _ours(requests: Sequence[Any]) -> list[Pending]:
    return [request for request in requests if isinstance(request, Pending)]


def _holding(requests: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    carriers = sorted({request._carrier for request in _ours(requests)}, key=id)
    if len(carriers) == 1:
        return carriers[0]
    stack = contextlib.ExitStack()
    for carrier in carriers:
        stack.enter_context(carrier)
    return stack


def _wait_for(request: Any, among: Sequence[Any]) -> None:
    """While one of MPI's own is waited for, the others must go on."""
    if not isinstance(request, Pending):
        with (carrier := _ours(among)[0]._carrier):
            carrier.wait_until(request.Get_status)


def _is_active(request: Any) -> bool:
    if isinstance(request, Pending):
        return request._is_active
    if request and isinstance(request, _PLAIN_PERSISTENT):
        with contextlib.suppress(NotImplementedError):  # before MPI 4.1, only a wait can tell
            return _PLAIN.Get_status_any([request]) != (MPI.UNDEFINED, True)
    return bool(request)


def _complete(requests: Sequence[Any]) -> list[int] | None:
    """The indices of the active requests that are complete, or `None` if none is active."""
    active = [(index, request) for index, request in enumerate(requests) if _is_active(request)]
    found = [
        i for i, r in active if (r._is_complete() if isinstance(r, Pending) else r.Get_status())
    ]
    return found if active else None


def _poll(requests: Sequence[Any]) -> list[int] | None:
    with _holding(requests):
        native.testall([part for request in _ours(requests) for part in request._parts])
        return _complete(requests)


def _are_complete(requests: Sequence[Any]) -> bool:
    return len(_poll(requests) or ()) == sum(map(_is_active, requests))


def _await_some(requests: Sequence[Any]) -> list[int] | None:
    with _holding(requests):
        found = _complete(requests)
    while found == []:
        active = list(filter(_is_active, requests))
        parts = [[part for part in r._parts if not part.done] for r in _ours(active)]
        if len(parts) == len(active) and all(parts) and not is_threaded():
            with _holding(requests):
                native.waitany([part for some in parts for part in some])
                found = _complete(requests)
        else:  # MPI's own requests can only be polled
            os.sched_yield()
            found = _poll(requests)
    return found


def _extended(statuses: Statuses, count: int) -> Sequence[MPI.Status | None]:
    if statuses is None:
        return [None] * count
    statuses.extend(MPI.Status() for _ in range(count - len(statuses)))
    return statuses


def _take(
    requests: Sequence[Any], indices: list[int] | None, method: str, statuses: Statuses
) -> tuple[list[int] | None, list[Any] | None]:
    if indices is None:
        return None, None
    pairs = zip(indices, _extended(statuses, len(indices)), strict=False)
    return indices, [getattr(requests[index], method)(status) for index, status in pairs]


def _take_one(
    requests: Sequence[Any], indices: list[int] | None, method: str, status: MPI.Status | None
) -> tuple[int, bool, Any]:
    """As `testany`: an index, whether the wait is over, and the result of `method`."""
    if indices:
        return indices[0], True, getattr(requests[indices[0]], method)(status)
    if indices is None:
        fill(status, None)
    return MPI.UNDEFINED, indices is None, None
