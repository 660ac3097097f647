"""The end of the process: it closes what is still open, and cuts no peer short."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

from pycoll._calls.collective import meeting
from pycoll._runtime import progress
from pycoll._runtime.engine import Engine
from pycoll._runtime.progress import Call
from pycoll._session import lifetime
from pycoll._util import exits
from pycoll._util.interrupts import follows_interrupt, is_interrupt
from pycoll._util.warnings import Reminder, warn
from pycoll.errors import PeerError
from pycoll.transport.mpi import abort, process

GRACE_SECONDS = 10.0  # for peers to come to their own ends, before the job is aborted
_ABORT_SECONDS = 0.5  # for one rank's abort to reach the others
_installed = _installed_in_mpi = False
_finishers: list[Callable[[], None]] = []
_orphans: list[object] = []  # kept, so that a forked child never frees an MPI object


def install() -> None:
    global _installed, _installed_in_mpi
    if not _installed:
        _installed = True
        # Python's own exit must be caught earlier than MPI's, while the interpreter is whole.
        exits.actions.append(_end)
        os.register_at_fork(after_in_child=_disown)
    if not _installed_in_mpi and process.is_running():
        _installed_in_mpi = True
        process.before_finalize(_end)
        abort.sparing.append(_spare_peers)
        abort.install()
        process.watch_abort_status()


def _disown() -> None:
    """A forked child shares its parent's memory and MPI connections, and must touch neither."""
    for engine in lifetime.engines:
        engine.shut = "belongs to the parent of this forked process"
        progress.forget(engine)
    states = (lifetime.engines, lifetime.closing, lifetime.departing, lifetime.at_exit)
    for inherited in (*states, abort.before_abort):
        _orphans.append(inherited.copy())
        inherited.clear()


def _end() -> None:
    deadline = time.monotonic() + (GRACE_SECONDS if process.aborts_at_exit() else math.inf)
    try:
        _close_all(deadline)
    except BaseException as error:
        if not is_interrupt(error):
            raise
        _end_after(error, deadline)
    # MPI may use their buffers until after Python has ended.
    for engine in (*lifetime.departing, *lifetime.disclaimed):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))


def _end_after(interrupt: BaseException, deadline: float) -> None:
    """The peers are likely to have had the same signal, and to be saving their work."""
    try:
        for engine in _seize_all(deadline):
            engine.quit(interrupt)
        if isinstance(interrupt, KeyboardInterrupt) and abort.has_peers():
            warn("this rank is only waiting for the others; interrupt it again to end the job")
        _close_all(deadline)
    except BaseException as error:
        if abort.has_peers():
            abort.end_job(error, lambda: None, spares=False)
        raise


def _seize_all(deadline: float) -> list[Engine]:
    """The open communicators, once daemon threads have left them."""
    engines = list(lifetime.engines)
    if engines:
        progress.evict_other_threads()
    while busy := [engine for engine in engines if not engine.seize()]:
        if time.monotonic() > deadline:
            break
        time.sleep(0.001)
    return [engine for engine in lifetime.engines if engine not in busy]


def _close_all(deadline: float) -> None:
    engines = _seize_all(deadline)
    while lifetime.at_exit:
        _finishers.append(lifetime.at_exit.pop()())
    for engine in [engine for engine in engines if not engine.connection.group.ends_together]:
        engines.remove(engine)
        if news := lifetime.close_alone(engine, getattr(sys, "last_value", None), GRACE_SECONDS):
            warn(str(news))
    last_calls = [engine.log.count for engine in engines]
    closes = {
        engine: lifetime.closing.pop(engine, None) or engine.start(meeting(engine, "close"))
        for engine in engines
        if not (engine.has_failed or engine.shut)
    }
    _await_closes(closes, deadline)
    errors = list(filter(None, map(_unseen_error, engines, last_calls)))
    for engine in engines:
        lifetime.depart(engine)
    if errors:
        _await_peers()
        time.sleep(_ABORT_SECONDS)  # the wait also ends when a peer reports this error and aborts
        abort.end_job(errors[0], partial(traceback.print_exception, errors[0]), spares=False)
    while _finishers:
        _finishers.pop()()
    for engine in list(lifetime.departing):
        lifetime.await_departures(engine, deadline)


def _unseen_error(engine: Engine, last_call: int) -> BaseException | None:
    if not engine.has_failed or (error := engine.faults.news(last_call)) is None:
        return None
    if engine.faults.is_ending:  # as when a signal stops a root just after its bcast
        warn(str(error))
        return None
    return error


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

    progress.wait_until(done, sleeps=True)


def _spare_peers(error: BaseException) -> bool:
    """Before an abort: if the peers may be ending too, wait for them. Says whether it could."""
    engines = [*lifetime.engines, *lifetime.departing]
    ending = isinstance(error, PeerError) and any(engine.faults.is_ending for engine in engines)
    if not (engines and (ending or isinstance(error, SystemExit) or follows_interrupt(error))):
        return False
    for engine in _seize_all(time.monotonic() + GRACE_SECONDS):
        engine.abandon(error)
        lifetime.depart(engine)
    _await_peers()
    return True


def _await_peers() -> None:
    """Not for ever, since one may be in an mpi4py call that needs this rank."""
    deadline = time.monotonic() + GRACE_SECONDS
    for engine in list(lifetime.departing):
        if not engine.faults.is_fatal:
            lifetime.await_departures(engine, deadline)
