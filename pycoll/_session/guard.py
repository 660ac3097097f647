"""Guards: blocks that a failure ends on every rank, after which the communicator starts afresh.

A rank that has come to the end of a failed guard is *stopped* until all have. Its peers may be
waiting for it on any communicator, so each of their long waits checks the guards around it.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from pycoll._calls.collective import meeting
from pycoll._calls.door import Door
from pycoll._faults.calllog import count_guard, sign
from pycoll._faults.control import DEAD, Failure
from pycoll._faults.reports import Operation
from pycoll._runtime import progress, waits
from pycoll._runtime.call import Call, Scripted
from pycoll._runtime.engine import Engine
from pycoll._runtime.worker import EVICTION
from pycoll._session import lifetime
from pycoll._session.lifetime import Stall, drained, wait_for_ranks
from pycoll._system import stacks
from pycoll._util.interrupts import is_interrupt
from pycoll._util.text import at_site, name_ranks
from pycoll.transport.signals import Work


class _Guard:
    """`number` is that of its first call, and so the same on all ranks."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.number, self.entered = engine, engine.log.count, count_guard()

    def stopped(self) -> dict[int, Failure]:
        """The peers at its end, by their ranks in the world, and why they are there."""
        engine = self.engine
        if engine.shut:
            return {}
        progress.inspect(engine)
        control = engine.faults.control
        return {
            engine.connection.members[peer].world_rank: failure
            for peer, message in list(control.recovering.items())
            if message.guards[-1] == self.number and (failure := message.failure)
        }

    def cause(self, failure: Failure) -> BaseException:
        """This rank learns of the failure, if it has not yet."""
        self.engine.recall()
        # It may be behind the rank that failed, and its peers must not wait for the calls between.
        since = min(failure.since, self.engine.faults.current)
        self.engine.faults.fail(failure._replace(since=since))
        assert self.engine.faults.cause is not None
        return self.engine.faults.cause

    def check(self, awaited: list[Call]) -> None:
        calls = [call for call in awaited if call.worker is not self.engine and not call.done]
        if not (calls and (stopped := self.stopped())):
            return
        failure = next(iter(stopped.values()))
        for call in calls:
            if call.done or not isinstance(other := call.worker, Engine):
                continue
            ranks = other.connection.ranks
            if not call.number:
                if call.withdraw():  # which leaves that communicator as it was
                    other.end_call(call, self.cause(failure))
            elif absent := [ranks[rank] for rank in stopped if rank in ranks]:
                culprit = self.engine.connection.members[failure.rank].world_rank
                blamed = ranks.get(culprit, absent[0])
                passed_on = Failure("peer", failure.text, other.faults.current, blamed, row="")
                other.faults.fail(passed_on, self.cause(failure))


def _others(engine: Engine) -> list[Engine]:
    return [
        other
        for other in progress.of_this_thread()
        if isinstance(other, Engine) and other is not engine
        if other not in lifetime.closing and other not in lifetime.spare
    ]


def _around() -> list[_Guard]:
    found = progress.guards.get(threading.get_ident(), ())
    return [guard for guard in found if isinstance(guard, _Guard)]


def raise_if_failed() -> None:
    """For a wait that is in no call."""
    for guard in _around():
        for failure in guard.stopped().values():
            raise guard.cause(failure)


def _nothing() -> Work[None]:
    yield from ()


@contextlib.contextmanager
def guard(open_engine: Callable[[], Engine]) -> Iterator[None]:
    engine = open_engine()
    engine.call(Scripted(sign("guard"), _nothing()))
    this, thread = _Guard(engine), threading.get_ident()
    numbers, around = engine.faults.guards, progress.guards.get(thread, [])
    depth = len(numbers)
    try:
        numbers.append(this.number)
        progress.guards[thread] = [*around, this]
        yield
        engine.call(meeting(engine, "end of guard"))
    except BaseException as error:
        progress.guards[thread] = around
        if not (engine.shut or error is EVICTION):
            _leave_by(error, this, depth)
        raise
    finally:
        del numbers[depth:]
        progress.guards[thread] = around
        if not around:
            del progress.guards[thread]


def _leave_by(error: BaseException, guard: _Guard, depth: int) -> None:
    engine = guard.engine
    stops = isinstance(error, KeyboardInterrupt | SystemExit) and is_interrupt(error)
    absent = _fail_and_recover(engine, error, guard.number, guard.entered, depth, not stops)
    if absent and not _stopped_further_out(engine, absent):
        error.add_note(
            f"The communicator stays failed: {name_ranks(absent)} did not reach "
            "the end of this guard."
        )
    if not engine.has_failed:
        # All its ranks are sure to come now. One that is soon stopped further out has done its
        # part, so the guards around this one must not end the others' wait. `guard` restores them.
        progress.guards[threading.get_ident()] = []
        for other in _out_of_step(guard):
            _fail_and_recover(other, error, -guard.number, guard.entered, len(other.faults.guards))


def _out_of_step(guard: _Guard) -> list[Engine]:
    """The other communicators among these ranks whose calls the failure has cut short. Collective.

    All their ranks get them in the same order. One on which the block made no call is left alone:
    its ranks may differ by an i-form that some started before the block, and the rest will after.
    """
    engine = guard.engine
    others = {other.connection.token: other for other in _others(engine) if other.connection.token}
    mine = {
        token: (
            None if other.has_failed else (other.log.count, other.log.digest),
            other.log.guards >= guard.entered,
        )
        for token, other in others.items()
        if not (other.has_failed and other.faults.is_torn)
    }
    states, used = defaultdict(list), set()
    for theirs in Door(engine).gather_objects("end of guard", mine, 0):
        for token in theirs.keys() & mine.keys():
            state, was_used = theirs[token]
            states[token].append(state)
            if was_used:
                used.add(token)
    return [
        others[token]
        for token, found in sorted(states.items())
        if len(found) == others[token].size
        and (None in found or (token in used and len(set(found)) > 1))
    ]


def _stopped_further_out(engine: Engine, peers: list[int]) -> bool:
    """Whether one of them is at the end of a guard around this one, on another communicator."""
    ranks = {engine.connection.members[peer].world_rank for peer in peers}
    return any(ranks & guard.stopped().keys() for guard in _around() if guard.engine is not engine)


def _fail_and_recover(
    engine: Engine, error: BaseException, number: int, entered: int, depth: int, may: bool = True
) -> list[int]:
    """Returns the ranks that stood in the way. A negative `number` is for another's guard."""
    absent = []
    engine.admit()
    try:
        engine.recall()
        engine.busy = True
        engine.faults.guards[depth:] = [number]
        engine.abandon(error)
        engine.faults.cause_reported = True
        if may and not engine.faults.is_torn:
            absent = _recover(engine, number, entered)
        engine.leave()
    except BaseException as other:
        engine.quit(other)
        raise
    finally:
        del engine.faults.guards[depth:]
        if engine.has_failed:  # so that no peer waits for this rank at the end of this guard
            engine.faults.tell("failed", failure=engine.faults.failure, gives_up=number)
    return absent


def _recover(engine: Engine, number: int, entered: int) -> list[int]:
    """Meet the other ranks at the end of a guard, drain all lanes and start a new epoch."""
    control = engine.faults.control
    deadline = time.monotonic() + engine.settings.timeout
    if engine.faults.failure and engine.faults.failure.since == DEAD:
        return [engine.faults.failure.rank]

    def cannot_come(peer: int) -> bool:
        messages = list(filter(None, (control.recovering.get(peer), control.failures.get(peer))))
        if peer in control.left or control.is_gone(peer):
            return True
        if number < 0:  # all have agreed to come
            return any(message.gives_up == number for message in messages)
        return any(number not in message.guards for message in messages)

    def meet(absent: Callable[[], list[int]], is_vain: Callable[[], bool]) -> list[int]:
        def gives_up() -> bool:
            control.poll()
            engine.faults.whereabouts.answer()
            return is_vain() or any(map(cannot_come, absent())) or time.monotonic() > deadline

        def describe() -> Operation:
            peers = set(absent()) - {engine.rank}
            return engine.inspection().operation("the end of a guard", "guard", 0, sorted(peers))

        with waits.outside(describe):
            wait_for_ranks(
                engine, at_site("at the end of a guard", stacks.here()), absent, gives_up
            )
        return absent()

    def elsewhere() -> list[int]:
        heard = control.recovering
        return [p for p in control.peers if p not in heard or heard[p].guards[-1] != number]

    engine.faults.tell("recovering", failure=engine.faults.failure, entered=entered)
    if absent := meet(elsewhere, lambda: number > 0 and _stopped_further_out(engine, elsewhere())):
        return absent
    heard, stall = dict(control.recovering), Stall(engine)
    deadline = time.monotonic() + engine.settings.timeout
    if absent := meet(
        lambda: [] if drained(engine, heard) else [engine.rank],
        lambda: engine.faults.is_ending and stall.has_lasted(),
    ):
        return absent
    firsts = {peer: message.entered for peer, message in heard.items()} | {engine.rank: entered}
    count = max([engine.log.count, *(message.current - 1 for message in heard.values())])
    engine.restart(count, lambda source, guards: guards >= firsts[source])
    engine.faults.tell("recovered")
    if absent := meet(lambda: [p for p in control.peers if p not in control.recovered], bool):
        return absent
    engine.recover()
    return []
