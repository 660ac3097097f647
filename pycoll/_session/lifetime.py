"""How communicators end: by closing, or with the process."""

from __future__ import annotations

import math
import os
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from functools import partial

from pycoll._calls.collective import meeting
from pycoll._faults.control import ControlMessage
from pycoll._runtime import progress
from pycoll._runtime.engine import DATA_LANES, Engine
from pycoll._runtime.progress import Call
from pycoll._util import exits
from pycoll._util.text import name_ranks
from pycoll._util.warnings import Reminder, warn_of_wait
from pycoll.errors import Error
from pycoll.transport.mpi import abort, process

CLOSED = "is closed"
_open: dict[Engine, None] = {}
_departing: list[Engine] = []  # closed here, but some peer may still send to it
_lock = threading.RLock()
# Each starts some last call, and returns what to do once all ranks have come to their ends.
at_exit: list[Callable[[], Callable[[], None]]] = []
_installed = False


def register(engine: Engine) -> None:
    _open[engine] = None
    if _departing:
        _reap()


def drained(engine: Engine, heard: Mapping[int, ControlMessage]) -> bool:
    """Take in what the peers say they have sent, and say whether all of it has come."""
    engine.take_in_everything()
    expected = {peer: message.counts for peer, message in heard.items()}
    expected[engine.rank] = engine.counts_for(engine.rank)
    done = engine.server is None or engine.server.is_idle()
    for position, lane in enumerate(map(engine.lane, DATA_LANES)):
        done &= lane.is_idle()
        done &= all(lane.received_from(p) >= counts[position] for p, counts in expected.items())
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

    progress.wait_until(done, engine.poll is None)


# Closing.


def close(engine: Engine, error: BaseException | None = None) -> None:
    """With an `error` on its way up, or after a failure, this does not wait for the other ranks."""
    if engine.shut:
        return
    if engine.busy:
        engine.enter()  # raises
    if error is not None:
        engine.abandon(error)
        engine.faults.cause_reported = True
    last_call = engine.log.count
    try:
        if not engine.has_failed:
            try:
                engine.call(meeting(engine, "close"))
            except Error:
                engine.faults.cause_reported = False
    finally:
        freed = _depart(engine)
    if engine.has_failed:
        if news := engine.faults.news(last_call):
            raise news
    elif not freed:
        _await_departures(engine)


def _depart(engine: Engine) -> bool:
    """Says whether that was all: within a host, a rank that needs nothing more may just go."""
    del _open[engine]
    quiet = not engine.has_failed and engine.is_quiet()
    engine.shut = CLOSED
    if quiet:
        engine.dismantle()
        return True
    engine.faults.tell("left")
    progress.forget(engine)
    with _lock:
        _departing.append(engine)
    return False


def _await_departures(engine: Engine, deadline: float = math.inf) -> None:
    def absent() -> list[int]:
        with _lock:  # another thread may reap it
            return engine.faults.control.staying() or [engine.rank] if engine in _departing else []

    wait_for_ranks(engine, "to leave", absent, lambda: _reap(engine) or time.monotonic() > deadline)


def _reap(wanted: Engine | None = None) -> bool:
    """Free the communicators that every rank has left. Says whether `wanted` is free."""
    with _lock:
        for engine in list(_departing):
            control = engine.faults.control
            staying = control.staying()  # first, so that the poll finds all that the others sent
            control.poll()
            if not staying and drained(engine, control.left) and control.mailbox.is_idle():
                _departing.remove(engine)
                engine.dismantle()
        return wanted not in _departing


# The end of the process.


def install() -> None:
    global _installed
    if _installed:
        return
    _installed = True
    # Python's own exit must be caught earlier than MPI's, while the interpreter is whole.
    process.before_finalize(_close_all)
    exits.actions.append(_close_all)
    os.register_at_fork(after_in_child=_disown)
    abort.install()


def _disown() -> None:
    """A forked child shares its parent's memory and MPI connections, and must touch neither."""
    for engine in _open:
        engine.shut = "belongs to the parent of this forked process"
        progress.forget(engine)
    for inherited in (_open, _departing, abort.before_abort, at_exit):
        _orphans.append(inherited.copy())
        inherited.clear()


_orphans: list[object] = []  # kept, so that the child never frees an MPI object


def _close_all() -> None:
    deadline = time.monotonic() + (2 if process.aborts_at_exit() else math.inf)
    finishers = [at_exit.pop()() for _ in list(at_exit)]
    engines = [engine for engine in _open if not engine.busy]  # a daemon thread may be in one
    last_calls = [engine.log.count for engine in engines]
    closes = {
        engine: engine.start(meeting(engine, "close"))
        for engine in engines
        if not engine.has_failed
    }
    _await_closes(closes, deadline)
    for engine, last_call in zip(engines, last_calls, strict=True):
        if engine.has_failed and (news := engine.faults.news(last_call)):
            abort.end_job(news, partial(traceback.print_exception, news))
        _depart(engine)
    for finish in finishers:
        finish()
    for engine in list(_departing):
        _await_departures(engine, deadline)


def _await_closes(closes: dict[Engine, Call], deadline: float) -> None:
    """No timeout: a rank that has made its share of the calls may leave long before the others."""

    def complain() -> None:
        engine = next(engine for engine, call in closes.items() if not call.done)
        engine.faults.monitor.complain(engine.running or closes[engine], "at exit, in")

    reminder = Reminder(complain)

    def done() -> bool:
        if all(call.done for call in closes.values()) or time.monotonic() > deadline:
            return True
        reminder.check()
        return False

    progress.wait_until(done, True)
