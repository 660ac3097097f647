"""The end of the process: it closes what is still open, and cuts no peer short."""

from __future__ import annotations

import ctypes
import os
import sys
import time
import traceback
from collections.abc import Callable, Collection

from pycoll._calls.collective import meeting
from pycoll._runtime import progress
from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._runtime.worker import evict_other_threads
from pycoll._session import lifetime
from pycoll._util import exits
from pycoll._util.interrupts import is_interrupt
from pycoll._util.warnings import Reminder, warn
from pycoll.transport.group import Group
from pycoll.transport.mpi import abort
from pycoll.transport.mpi.activity import Communicators

_LAST_CALLS_SECONDS = 10.0  # for the open calls of a group whose ranks do not end together
_finishers: list[Callable[[], None]] = []
_orphans: list[object] = []  # kept, so that a forked child never frees an MPI object


class _Communicators(Communicators):
    def close_all(self) -> None:
        _end()

    def moves(self) -> int:
        return sum(
            engine.log.count + engine.executor.moves() + engine.lanes.message_moves()
            for engine in list(lifetime.engines)
        )

    def are_in_a_call(self) -> bool:
        return any(engine.busy for engine in list(lifetime.engines))

    def missing(self) -> Collection[int]:
        return {
            engine.connection.members[rank].world_rank
            for engine in (*lifetime.engines, *lifetime.departing)
            if engine.has_failed and engine.connection.group.ends_together
            for rank in engine.faults.missing
        }


def install(group: Group) -> None:
    """Before a communicator is made on `group`."""
    if _end not in exits.actions:
        # Python's own exit must be caught earlier than MPI's, while the interpreter is whole.
        exits.actions.append(_end)
        os.register_at_fork(after_in_child=_disown)
        abort.include(_Communicators())
    if group.ends_together:
        abort.install()


def _disown() -> None:
    """A forked child shares its parent's memory and MPI connections, and must touch neither."""
    for engine in lifetime.engines:
        engine.retire("belongs to the parent of this forked process")
    states = (lifetime.engines, lifetime.closing, lifetime.spare, lifetime.departing)
    for inherited in (*states, lifetime.at_exit):
        _orphans.append(inherited.copy())
        inherited.clear()


def _end() -> None:
    engines = [*lifetime.engines, *lifetime.departing, *lifetime.disclaimed]
    try:
        abort.note_uncaught_error()
        _close_all()
    except BaseException as error:
        if not is_interrupt(error):
            raise
        _end_after(error)
    finally:
        # MPI may use their buffers until after Python has ended.
        for engine in (*lifetime.engines, *lifetime.departing, *lifetime.disclaimed):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
        for engine in engines:
            engine.let_go()


def _end_after(interrupt: BaseException) -> None:
    """The peers are likely to have had the same signal, and to be saving their work."""
    try:
        for engine in _seize_all():
            engine.quit(interrupt)
        if isinstance(interrupt, KeyboardInterrupt) and abort.has_peers():
            warn("this rank is only waiting for the others; interrupt it again to end the job")
        _close_all()
    except BaseException as error:
        if abort.has_peers():
            abort.abort_after_shutdown(130 if isinstance(error, KeyboardInterrupt) else 1)
        raise


def _seize_all() -> list[Engine]:
    """The open communicators, once daemon threads have left them."""
    engines = list(lifetime.engines)
    if engines:
        evict_other_threads()
    while busy := [engine for engine in engines if not engine.seize()]:
        if abort.should_stop_waiting():
            break
        time.sleep(0.001)
    return [engine for engine in lifetime.engines if engine not in busy]


def _close_all() -> None:
    engines = _seize_all()
    while lifetime.at_exit:
        _finishers.append(lifetime.at_exit.pop()())
    for engine in [engine for engine in engines if not engine.connection.group.ends_together]:
        engines.remove(engine)
        cause = getattr(sys, "last_value", None)
        if news := lifetime.close_alone(engine, cause, _LAST_CALLS_SECONDS):
            warn(str(news))
    last_calls = [engine.log.count for engine in engines]
    lifetime.closing |= lifetime.spare
    lifetime.spare.clear()
    closes = {
        engine: lifetime.closing.pop(engine, None) or engine.start(meeting(engine, "close"))
        for engine in engines
        if not (engine.has_failed or engine.shut)
    }
    _await_closes(closes)
    errors = [] if abort.has_failed() else list(filter(None, map(_unseen, engines, last_calls)))
    if errors:
        abort.fail(errors[0], "".join(traceback.format_exception(errors[0])))
        exits.set_status(1)
    for engine in engines:
        lifetime.depart(engine)
    while _finishers:
        _finishers.pop()()
    for engine in list(lifetime.departing):
        lifetime.await_departures(engine, abort.should_stop_waiting)


def _unseen(engine: Engine, last_call: int) -> BaseException | None:
    if not engine.has_failed or (error := engine.faults.news(last_call)) is None:
        return None
    if engine.faults.is_ending:  # as when a signal stops a root just after its bcast
        warn(str(error))
        return None
    return error


def _await_closes(closes: dict[Engine, Call]) -> None:
    """No timeout: a rank that has made its share of the calls may leave long before the others."""

    def complain() -> None:
        engine = next(engine for engine, call in closes.items() if not call.done)
        engine.faults.monitor.complain(engine.queue.first or closes[engine], "at exit, in")

    reminder = Reminder(complain)

    def done() -> bool:
        if all(call.done for call in closes.values()) or abort.should_stop_waiting():
            return True
        reminder.check()
        return False

    progress.wait_until(done, sleeps=True)
