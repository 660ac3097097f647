"""MPI's own collectives, made so that waiting for them obeys a timeout and Ctrl-C.

Nothing interrupts a blocking call, and `Split` has no other form. So such a call is made only once
a non-blocking barrier has shown that every rank has come. A rank that has entered that barrier
*owes* the call, since its peers may be inside it: it pays even if it is interrupted meanwhile.

Each MPI call here is made and noted by one `list.extend`, within which no signal handler can run.
"""

from __future__ import annotations

import _thread
import time
from collections.abc import Callable
from itertools import starmap
from typing import Any

from pycoll._util.interrupts import is_interrupt
from pycoll._util.own_work import own_work
from pycoll.transport.group import Wait
from pycoll.transport.mpi.library import MPI

_PAY_SECONDS = 0.25  # how long an interrupt is held up for the peers that are about to come
_owed: list[_Gated] = []
_paying = _thread.allocate_lock()
_unfinished: dict[object, list[MPI.Request]] = {}  # MPI may yet write into their buffers


class _Gated:
    def __init__(self, comm: MPI.Intracomm, action: Callable[[], Any], aside: bool) -> None:
        self._comm, self._action, self._aside = comm, action, aside
        self._barrier: list[MPI.Request] = []
        self._threads: list[int] = []
        self.results: list[Any] = []

    def start(self) -> None:
        self._barrier.extend(starmap(self._comm.Ibarrier, [()]))

    @property
    def is_owed(self) -> bool:
        return bool(self._barrier and self._comm and not self.results)

    def test(self) -> bool:
        if not (self.results or self._threads) and self._barrier[0].Test():
            if self._aside:
                self._threads.extend(starmap(_thread.start_new_thread, [(self._act, ())]))
            else:
                self.results.extend(starmap(self._action, [()]))
        return bool(self.results)

    @own_work()
    def _act(self) -> None:
        try:
            self.results.append(self._action())
        except Exception as error:
            self.results.append(error)


@own_work()
def call(comm: MPI.Intracomm, action: Callable[[], Any], wait: Wait, has_timeout: bool) -> Any:
    """The result of a blocking collective on `comm`, which must be a call straight into mpi4py.

    A peer may still freeze inside it. So if there is a timeout, another thread makes it.
    """
    gated = _Gated(comm, action, has_timeout and MPI.Query_thread() == MPI.THREAD_MULTIPLE)
    try:
        gated.start()
        wait(gated.test)
    except MPI.Exception:
        raise
    except BaseException as error:
        deadline = time.monotonic() + _PAY_SECONDS * is_interrupt(error)
        while gated.is_owed and not gated.test() and time.monotonic() < deadline:
            time.sleep(0.001)
        _owed.append(gated)
        raise
    if isinstance(gated.results[0], Exception):
        raise gated.results[0]
    return gated.results[0]


def pay() -> None:
    """Make the calls that this rank gave up on, if its peers have come to them since."""
    if _owed and _paying.acquire(blocking=False):
        try:
            with own_work():
                for gated in list(_owed):
                    if not gated.is_owed or gated.test():
                        _owed.remove(gated)
        finally:
            _paying.release()


@own_work()
def start(begin: Callable[[], MPI.Request]) -> object:
    """Start a non-blocking collective, which cannot be cancelled. Returns a key to wait by."""
    key = object()
    requests = _unfinished[key] = []
    requests.extend(starmap(begin, [()]))
    return key


def wait_for(key: object) -> None:
    _unfinished[key][0].Wait()
    del _unfinished[key]


def finish(begin: Callable[[], MPI.Request], wait: Wait) -> None:
    key = start(begin)
    wait(_unfinished[key][0].Test)
    del _unfinished[key]
