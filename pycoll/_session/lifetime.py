"""Closing a communicator, and freeing it once its peers need nothing more of this rank."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping

from pycoll._calls.collective import meeting
from pycoll._calls.messages import Delivery
from pycoll._faults import calllog
from pycoll._faults.control import ControlMessage
from pycoll._runtime import progress
from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._runtime.worker import CLOSED, EVICTION
from pycoll._util.interrupts import follows_interrupt, suppress
from pycoll._util.text import name_ranks
from pycoll._util.warnings import Reminder, warn, warn_of_wait
from pycoll.errors import Error

_STALL_SECONDS = 2.0
_REPORTED_KINDS = 5
engines: dict[Engine, None] = {}  # whose peers may not know yet that this rank has left
closing: dict[Engine, Call] = {}  # by `close_later`, and still waiting for some peer to close
spare: dict[Engine, Call] = {}  # closed or closing, and kept for another communicator
_closers: dict[Engine, int] = {}  # the thread that closed each, whose waits advance it
_interrupted: list[Engine] = []  # closed when the process seemed to be ending
departing: dict[Engine, None] = {}  # closed here, but some peer may still send to it
disclaimed: list[Engine] = []  # they cannot drain, so MPI may have any of their buffers
has_registered = False  # whether this process has ever had a communicator
_lock = threading.RLock()
# Each starts some last call, and returns what to do once all ranks have come to their ends.
at_exit: list[Callable[[], Callable[[], None]]] = []


def register(engine: Engine) -> None:
    global has_registered
    engines[engine], has_registered = None, True
    while _interrupted:
        close(_interrupted.pop())
    if closing:
        _finish_closing()
    if departing:
        _reap()


def drained(engine: Engine, heard: Mapping[int, ControlMessage]) -> bool:
    """Take in what the peers say they have sent, and say whether all of it has come."""
    expected = {peer: message.counts for peer, message in heard.items()}
    return engine.lanes.drain(expected | {engine.rank: engine.lanes.counts_for(engine.rank)})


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

    progress.wait_until(done, sleeps=engine.poll is None)


class Stall:
    """Lanes drain by their counts, and never do if an interrupt has torn one, on any rank."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._moves, self._since = engine, -1, 0.0

    def has_lasted(self) -> bool:
        moves, now = self._engine.lanes.moves(), time.monotonic()
        if moves != self._moves:
            self._moves, self._since = moves, now
        return now > self._since + _STALL_SECONDS


def close(
    engine: Engine, error: BaseException | None = None, keep: Callable[[Call], None] | None = None
) -> None:
    """With an `error` on its way up, or after a failure, this does not wait for the other ranks.

    If all ranks would keep the engine, it is left as it is, and `keep` is given its last call.
    """
    if error is EVICTION:  # the thread that ends the process has taken it over
        return
    if engine.shut:
        if engine in engines:  # an interrupt came between
            depart(engine)
        return
    engine.recall()
    if engine.busy:
        engine.admit()  # raises
    if error is not None:
        engine.abandon(error)
        engine.faults.cause_reported = True
    if engine.has_failed and _is_ending(error or sys.exception()):
        # To say that it has left would tell peers which are about to abort that they need not wait.
        engine.retire(CLOSED)
        _interrupted.append(engine)
        return
    last_call = engine.log.count
    try:
        last = _meet_to_close(engine)
        if keep is not None and last is not None and engine.one_memory:
            if engine.link.have_all_marked(calllog.KEPT_AT) and not engine.lanes.unreceived():
                engine.leave()
                keep(last)
                return
        freed = depart(engine)
    except BaseException as interrupt:
        if interrupt is EVICTION:
            raise
        engine.quit(interrupt)
        if engine in engines:
            depart(engine)
        raise
    if engine.has_failed:
        news = engine.faults.news(last_call)
        if news and not (engine.faults.is_ending and follows_interrupt(sys.exception())):
            raise news
    elif not freed:
        deadline = time.monotonic() + engine.timeout
        await_departures(engine, lambda: time.monotonic() > deadline)


def close_later(engine: Engine) -> None:
    """Without waiting for the other ranks. A later close or set-up, or the exit, finishes it."""
    if engine.shut or engine.has_failed:
        close(engine)
        return
    finish_later(engine, engine.start_aside(meeting(engine, "close")))


def finish_later(engine: Engine, last_call: Call) -> None:
    _closers[engine], closing[engine] = threading.get_ident(), last_call
    _finish_closing()
    if departing:
        _reap()


def close_alone(
    engine: Engine, error: BaseException | None, seconds: float = math.inf
) -> BaseException | None:
    """Give open collectives `seconds`, deliver what was sent, and go without meeting the others.

    A rank that has crashed can then end at once, so that its launcher names it as the cause.
    Returns a failure that this rank has not seen, such as a last call in which it only sent.
    """
    if engine.shut or engine in closing:
        return None
    if engine.connection.group.ends_together:
        if error is None:
            close_later(engine)
        else:
            close(engine, error)
        return None
    engine.admit()
    last_call, deadline = engine.log.count, time.monotonic() + min(seconds, engine.timeout)
    if error is not None:
        engine.abandon(error)
        engine.faults.cause_reported = True
    engine.leave()
    progress.wait_until(lambda: _has_finished(engine) or time.monotonic() > deadline, True)
    engine.recall()
    if (unfinished := engine.queue.first) is not None:
        engine.abandon(Error(f"it closed the communicator during {unfinished.text()}"))
    has_failed = error is not None or sys.exception() is not None
    _deliver(engine, deadline if has_failed else math.inf)
    engine.retire(CLOSED)
    engine.log.append(calllog.sign("close"), None, 0)  # for a peer that goes on to another call
    engine.faults.tell("left")
    news = engine.faults.news(last_call) or engine.faults.parting_news(last_call)
    _report_unreceived(engine)
    if engine.topology.shared:
        engine.link.leave()
    del engines[engine]
    engine.dismantle()
    return news


def _has_finished(engine: Engine) -> bool:
    return engine.has_failed or engine.queue.first is None


def _deliver(engine: Engine, deadline: float) -> None:
    """As a call, which a receiver's death or the timeout ends.

    Sends that have not returned are given up at the deadline.
    """
    try:
        if not (engine.has_failed or engine.lanes.are_idle()):
            engine.call(Delivery(engine, deadline))
    except Error:
        engine.faults.cause_reported = False
    engine.recall()
    if not (engine.has_failed or engine.lanes.are_idle()):
        engine.drop_calls(Error(f'communicator "{engine.name}" was closed during a call'))


def _finish_closing() -> None:
    for engine, call in list(closing.items()):
        if _closers.get(engine) == threading.get_ident() and not engine.busy:
            with suppress(Error):  # a failure is reported at the exit
                # A timed test would take the rank's time, so its other waits do the work.
                if (call.done or not engine.is_timed()) and call.test():
                    del closing[engine], _closers[engine]
                    depart(engine)


def _is_ending(error: BaseException | None) -> bool:
    """Whether the process is likely to be on its way out, with work still to save."""
    return isinstance(error, SystemExit) or follows_interrupt(error)


def _meet_to_close(engine: Engine) -> Call | None:
    """Returns the call, if it has gone well."""
    try:
        if not engine.has_failed:
            engine.call(call := meeting(engine, "close"))
            return call
    except Error:
        engine.faults.cause_reported = False
    return None


def depart(engine: Engine) -> bool:
    """Leave, and say whether it is freed too: within a host, an idle rank may just go."""
    if engine not in engines:  # an interrupt made it leave while it was being kept as a spare
        return engine not in departing
    engine.recall()
    quiet = not engine.has_failed and engine.is_quiet()
    engine.retire(CLOSED)
    if quiet:
        _report_unreceived(engine)
        engine.link.leave()
        del engines[engine]
        engine.dismantle()
        return True
    if engine not in departing:
        engine.faults.tell("left", torn=engine.faults.is_torn)
    with _lock:
        departing[engine] = None
        del engines[engine]
    return False


def disclaim(engine: Engine, error: BaseException) -> None:
    """Leave a communicator that some ranks may not have, so that it can never drain."""
    engines[engine] = None
    engine.quit(error)
    depart(engine)
    with _lock:
        disclaimed.append(engine)
        del departing[engine]


def await_departures(engine: Engine, gives_up: Callable[[], bool]) -> None:
    stall = Stall(engine)

    def absent() -> list[int]:
        with _lock:  # another thread may reap it
            return engine.faults.control.staying() or [engine.rank] if engine in departing else []

    def stop() -> bool:
        engine.connection.group.catch_up()
        with _lock:
            if _reap(engine) or gives_up():
                return True
            control = engine.faults.control
            return (control.may_have_missed or not control.staying()) and stall.has_lasted()

    wait_for_ranks(engine, "to leave", absent, stop)


def _reap(wanted: Engine | None = None) -> bool:
    """Free the communicators that every rank has left. Says whether `wanted` is free."""
    with _lock:
        for engine in list(departing):
            try:
                _try_to_free(engine)
            except BaseException as error:
                engine.faults.note_interrupt(error)
                raise
        return wanted not in departing


def _try_to_free(engine: Engine) -> None:
    control = engine.faults.control
    staying = control.staying()  # first, so that the poll finds all that the others sent
    with suppress(Exception) if engine.faults.is_torn else contextlib.nullcontext():
        control.poll()
    if staying:
        return
    if engine.faults.is_torn or any(message.torn for message in control.left.values()):
        disclaimed.append(engine)
        del departing[engine]
    elif drained(engine, control.left) and control.mailbox.is_idle():
        engines.pop(engine, None)
        del departing[engine]
        _report_unreceived(engine)
        engine.dismantle()


def _report_unreceived(engine: Engine) -> None:
    """After a failure that is to be expected."""
    if engine.has_failed or not (counts := Counter(engine.lanes.unreceived())):
        return
    kinds = [
        f"{f'{count} ' * (count > 1)}from rank {source} with tag {tag}"
        for (source, tag), count in itertools.islice(counts.items(), _REPORTED_KINDS)
    ]
    total = f"{counts.total()} messages" if counts.total() > 1 else "a message"
    more = ", and others" * (len(counts) > len(kinds))
    warn(
        f'rank {engine.rank} never received {total} on communicator "{engine.name}": '
        f"{', '.join(kinds)}{more}"
    )
