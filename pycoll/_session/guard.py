"""Guards: blocks that a failure ends on every rank, after which the communicator starts afresh."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from pycoll._calls.collective import meeting
from pycoll._faults.calllog import sign
from pycoll._faults.control import DEAD
from pycoll._runtime.engine import Engine, Scripted
from pycoll._session.lifetime import drained, wait_for_ranks
from pycoll._util.text import name_ranks
from pycoll.transport.signals import Work


def _nothing() -> Work[None]:
    yield from ()


@contextlib.contextmanager
def guard(engine: Engine) -> Iterator[None]:
    engine.call(Scripted(sign("guard"), _nothing()))
    first_call = engine.log.count
    engine.faults.guards.append(first_call)
    try:
        yield
        engine.call(meeting(engine, "end of guard"))
    except BaseException as error:
        if not engine.shut:
            engine.enter()
            try:
                engine.abandon(error)
                engine.faults.cause_reported = True
                if not isinstance(error, KeyboardInterrupt):
                    if absent := _recover(engine, first_call):
                        error.add_note(
                            f"The communicator stays failed: {name_ranks(absent)} did not reach "
                            "the end of this guard."
                        )
            finally:
                engine.leave()
        raise
    finally:
        engine.faults.guards.pop()


def _recover(engine: Engine, guard_call: int) -> list[int]:
    """Meet the other ranks at the end of this guard, drain all lanes and start a new epoch.

    Returns the ranks that stood in the way, if any.
    """
    control = engine.faults.control
    deadline = time.monotonic() + engine.settings.timeout
    if engine.faults.failure and engine.faults.failure.since == DEAD:
        return [engine.faults.failure.rank]

    def hopeless(peer: int) -> bool:
        message = control.recovering.get(peer) or control.failures.get(peer)
        gone = peer in control.left or control.is_gone(peer)
        return gone or (message is not None and guard_call not in message.guards)

    def meet(absent: Callable[[], list[int]]) -> list[int]:
        def gives_up() -> bool:
            control.poll()
            return any(map(hopeless, absent())) or time.monotonic() > deadline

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
    if absent := meet(lambda: [] if drained(engine, heard) else [engine.rank]):
        return absent
    engine.restart(guard_call, max([engine.log.count, *(n.current - 1 for n in heard.values())]))
    engine.faults.tell("recovered")
    if absent := meet(lambda: [p for p in control.peers if p not in control.recovered]):
        return absent
    engine.recover()
    return []
