"""Guards: blocks that a failure ends on every rank, after which the communicator starts afresh."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from pycoll._engine import Engine
from pycoll._ledger import sign
from pycoll._lifetime import drained, wait_for_ranks
from pycoll._notices import DEAD
from pycoll._protocols import Call
from pycoll._text import name_ranks
from pycoll.transport.signals import Work


def _nothing() -> Work[None]:
    yield from ()


def _begin_guard(engine: Engine) -> Call:
    return Call(sign("guard"), _nothing())


def _end_guard(engine: Engine) -> Call:
    return Call(sign("end of guard"), engine.barrier(header=True))


@contextlib.contextmanager
def guard(engine: Engine) -> Iterator[None]:
    engine.call(_begin_guard)
    first_call = engine.ledger.count
    engine.faults.guards.append(first_call)
    try:
        yield
        engine.call(_end_guard)
    except BaseException as error:
        if not engine.shut:
            engine.enter()
            try:
                engine.faults.abandon(error)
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
    """Meet the other ranks at the end of this guard, drain all channels and start a new epoch.

    Returns the ranks that stood in the way, if any.
    """
    bulletin = engine.bulletin
    deadline = time.monotonic() + engine.settings.timeout
    if engine.faults.failure and engine.faults.failure.since == DEAD:
        return [engine.faults.failure.rank]

    def hopeless(peer: int) -> bool:
        notice = bulletin.recovering.get(peer) or bulletin.failures.get(peer)
        return peer in bulletin.left or (notice is not None and guard_call not in notice.guards)

    def meet(absent: Callable[[], list[int]]) -> list[int]:
        def gives_up() -> bool:
            bulletin.poll()
            return any(map(hopeless, absent())) or time.monotonic() > deadline

        wait_for_ranks(engine, "at the end of a guard", absent, gives_up)
        return absent()

    def elsewhere() -> list[int]:
        heard = bulletin.recovering
        return [p for p in bulletin.peers if p not in heard or heard[p].guards[-1] != guard_call]

    engine.faults.tell("recovering")
    if absent := meet(elsewhere):
        return absent
    heard = dict(bulletin.recovering)
    deadline = time.monotonic() + engine.settings.timeout
    if absent := meet(lambda: [] if drained(engine, heard) else [engine.rank]):
        return absent
    if engine.core:
        engine.core.reset()
    for service in engine.services:
        service.restart(guard_call)
    engine.ledger.restart(max([engine.ledger.count, *(n.current - 1 for n in heard.values())]))
    engine.faults.tell("recovered")
    if absent := meet(lambda: [p for p in bulletin.peers if p not in bulletin.recovered]):
        return absent
    bulletin.next_epoch()
    engine.monitor.reset()
    engine.faults.failure = engine.faults.cause = None
    return []
