"""Guards: blocks that a failure ends on every rank, after which the communicator starts afresh."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from pycoll._calls.collective import meeting
from pycoll._faults.calllog import sign
from pycoll._faults.control import DEAD
from pycoll._runtime import progress
from pycoll._runtime.engine import Engine, Scripted
from pycoll._session.lifetime import Stall, drained, wait_for_ranks
from pycoll._util.interrupts import is_interrupt
from pycoll._util.text import name_ranks
from pycoll.transport.signals import Work


def _nothing() -> Work[None]:
    yield from ()


@contextlib.contextmanager
def guard(engine: Engine) -> Iterator[None]:
    engine.call(Scripted(sign("guard"), _nothing()))
    first_call = engine.log.count
    guards = engine.faults.guards
    depth = len(guards)
    try:
        guards.append(first_call)
        yield
        engine.call(meeting(engine, "end of guard"))
    except BaseException as error:
        if not (engine.shut or error is progress.EVICTION):
            _leave_by(error, engine, first_call, depth)
        raise
    finally:
        del guards[depth:]


def _leave_by(error: BaseException, engine: Engine, guard_call: int, depth: int) -> None:
    stops = isinstance(error, KeyboardInterrupt | SystemExit) and is_interrupt(error)
    engine.admit()
    try:
        engine.busy = True
        engine.faults.guards[depth:] = [guard_call]
        engine.abandon(error)
        engine.faults.cause_reported = True
        if not (stops or engine.faults.is_torn) and (absent := _recover(engine, guard_call)):
            error.add_note(
                f"The communicator stays failed: {name_ranks(absent)} did not reach "
                "the end of this guard."
            )
        engine.leave()
    except BaseException as other:
        engine.quit(other)
        raise
    finally:
        if engine.has_failed:  # so that no peer waits for this rank at the end of this guard
            del engine.faults.guards[depth:]
            engine.faults.tell("failed", failure=engine.faults.failure)


def _recover(engine: Engine, guard_call: int) -> list[int]:
    """Meet the other ranks at the end of this guard, drain all lanes and start a new epoch.

    Returns the ranks that stood in the way, if any.
    """
    control = engine.faults.control
    deadline = time.monotonic() + engine.settings.timeout
    if engine.faults.failure and engine.faults.failure.since == DEAD:
        return [engine.faults.failure.rank]

    def cannot_come(peer: int) -> bool:
        messages = filter(None, (control.recovering.get(peer), control.failures.get(peer)))
        gone = peer in control.left or control.is_gone(peer)
        return gone or any(guard_call not in message.guards for message in messages)

    def meet(absent: Callable[[], list[int]], may_stall: bool = False) -> list[int]:
        stall = Stall(engine)

        def gives_up() -> bool:
            control.poll()
            if may_stall and stall.has_lasted():
                return True
            return any(map(cannot_come, absent())) or time.monotonic() > deadline

        wait_for_ranks(engine, "at the end of a guard", absent, gives_up)
        return absent()

    def elsewhere() -> list[int]:
        heard = control.recovering
        return [p for p in control.peers if p not in heard or heard[p].guards[-1] != guard_call]

    engine.faults.tell("recovering")
    if absent := meet(elsewhere):
        return absent
    heard = dict(control.recovering)
    deadline = time.monotonic() + engine.settings.timeout
    if absent := meet(
        lambda: [] if drained(engine, heard) else [engine.rank], engine.faults.is_ending
    ):
        return absent
    engine.restart(guard_call, max([engine.log.count, *(n.current - 1 for n in heard.values())]))
    engine.faults.tell("recovered")
    if absent := meet(lambda: [p for p in control.peers if p not in control.recovered]):
        return absent
    engine.recover()
    return []
