"""How communicators end: by closing, or with the process."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pycoll import _abort, _progress
from pycoll._engine import BUSY, DETOUR, Engine
from pycoll._ledger import sign
from pycoll._mpi import MPI
from pycoll._notices import Notice
from pycoll._protocols import Call
from pycoll._text import name_ranks
from pycoll._warnings import Reminder, warn_of_wait
from pycoll.errors import Error
from pycoll.requests import Request

CLOSED = "is closed"
_open: dict[Engine, Callable[[], None]] = {}  # each with what releases its memory
_departing: list[Engine] = []  # closed here, but some peer may still send to it
_lock = threading.RLock()
# Each starts some last call, and returns what to do once all ranks have come to their ends.
at_exit: list[Callable[[], Callable[[], None]]] = []
_installed = False


def register(engine: Engine, release: Callable[[], None]) -> None:
    _open[engine] = release
    _reap()


def drained(engine: Engine, heard: Mapping[int, Notice]) -> bool:
    """Take in what the peers say they have sent, and say whether all of it has come."""
    done = True
    for index, channel in enumerate(engine.faults.channels):
        expected = [
            heard[peer].counts[index] if peer in heard else channel.sent[peer]
            for peer in range(engine.size)
        ]
        done &= channel.drain(expected)
    return done


def wait_for_ranks(
    engine: Engine, where: str, absent: Callable[[], list[int]], stop: Callable[[], bool]
) -> None:
    """Wait outside any call, until no rank is `absent` or it is time to `stop`."""
    place = f'{where} on communicator "{engine.name}"'
    reminder = Reminder(lambda: warn_of_wait(engine.rank, f"for {name_ranks(absent())} {place}"))

    def done() -> bool:
        if stop() or not absent():
            return True
        reminder.check()
        return False

    _progress.wait((), done)


# Closing.


def _close(engine: Engine) -> Call:
    return Call(sign("close"), engine.barrier(header=True))


def close(engine: Engine, error: BaseException | None = None) -> None:
    """With an `error` on its way up, or after a failure, this does not wait for the other ranks."""
    if engine.shut:
        return
    if engine.gate[BUSY]:
        engine.enter()  # raises
    if error is not None:
        engine.faults.abandon(error)
        engine.faults.cause_reported = True
    last_call = engine.ledger.count
    try:
        if not engine.faults.failure:
            with contextlib.suppress(Error):
                engine.call(_close)
            engine.faults.cause_reported = False
    finally:
        _depart(engine)
    if not engine.faults.failure:
        _await_departures(engine)
    elif news := engine.faults.news(last_call):
        raise news


def _depart(engine: Engine) -> None:
    engine.faults.tell("left")
    engine.shut = CLOSED
    engine.gate[DETOUR] = 1
    _progress.this_thread.workers.pop(engine, None)
    _open.pop(engine)()
    with _lock:
        _departing.append(engine)


def _await_departures(engine: Engine, deadline: float = math.inf) -> None:
    def remaining() -> list[int]:
        bulletin = engine.bulletin
        return [peer for peer in bulletin.peers if peer not in bulletin.left] or [engine.rank]

    wait_for_ranks(
        engine, "to leave", remaining, lambda: _reap(engine) or time.monotonic() > deadline
    )


def _reap(wanted: Engine | None = None) -> bool:
    """Free the communicators that every rank has left. Says whether `wanted` is free."""
    with _lock:
        for engine in list(_departing):
            bulletin = engine.bulletin
            bulletin.poll()
            if len(bulletin.left) == len(bulletin.peers):
                if drained(engine, bulletin.left) and bulletin.sent:
                    _departing.remove(engine)
                    engine.dismantle()
        return wanted not in _departing


# The end of the process.


def install() -> None:
    global _installed
    if _installed:
        return
    _installed = True
    # MPI_Finalize deletes COMM_SELF's attributes before anything else, which catches an explicit
    # call. Python's own exit must be caught earlier, while the interpreter is whole.
    keyval = MPI.Comm.Create_keyval(delete_fn=lambda comm, keyval, value: _close_all())
    MPI.COMM_SELF.Set_attr(keyval, True)
    atexit.register(_close_all)
    os.register_at_fork(after_in_child=_disown)
    _abort.install()


def _disown() -> None:
    """A forked child shares its parent's memory and MPI connections, and must touch neither."""
    for engine in _open:
        engine.shut = "belongs to the parent of this forked process"
        engine.gate[DETOUR] = 1
    for inherited in (
        _open,
        _departing,
        _abort.before_abort,
        at_exit,
        _progress.this_thread.workers,
    ):
        _orphans.append(inherited.copy())
        inherited.clear()


_orphans: list[object] = []  # kept, so that the child never frees an MPI object


def _close_all() -> None:
    # `python -m mpi4py` aborts the job after a non-zero exit. Do not stand in its way for long.
    deadline = time.monotonic() + (2 if "mpi4py.run" in sys.modules else math.inf)
    finishers = [at_exit.pop()() for _ in list(at_exit)]
    engines = [engine for engine in _open if not engine.gate[BUSY]]  # a daemon thread may be in one
    last_calls = [engine.ledger.count for engine in engines]
    requests: list[Request[Any]] = []
    for engine in engines:
        if not engine.faults.failure:
            requests.append(engine.start(_close))
    _await_closes(requests, deadline)
    for engine, last_call in zip(engines, last_calls, strict=True):
        if news := engine.faults.news(last_call):
            _abort.end_job(news, partial(traceback.print_exception, news))
        _depart(engine)
    for finish in finishers:
        finish()
    for engine in list(_departing):
        _await_departures(engine, deadline)


def _await_closes(requests: list[Request[Any]], deadline: float) -> None:
    """No timeout: a rank that has made its share of the calls may leave long before the others."""

    def complain() -> None:
        engine = next(request._engine for request in requests if not request._done)
        engine.monitor.complain(engine.queue[0], "at exit, in")

    reminder = Reminder(complain)

    def done() -> bool:
        if all(request._done for request in requests) or time.monotonic() > deadline:
            return True
        reminder.check()
        return False

    _progress.wait((), done)
