"""The one progress rule: every wait, poll, guard, close and exit is a loop round the same turn.

A turn's cost follows the work that is ready. Communicators with open work are *listed*, in a ring.
`advance` visits those that are *hot*, since their last visit or call got somewhere, and one of the
rest. In a wait that has lasted, `look` does the remainder once a millisecond: it looks for trouble
and for a guard that has failed, and takes in the messages that peers may be blocked behind.
"""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol

from pycoll._runtime import waits
from pycoll._runtime import worker as workers
from pycoll._runtime.call import Call
from pycoll._runtime.worker import Worker
from pycoll._util import system
from pycoll._util.own_work import own_work

# MPI moves long messages only while it is polled: sleeping 1 ms between polls made a 16 MiB
# message 180 times slower. So where no peer can wake a sleeper, poll for longer before sleeping.
_SPIN_SECONDS, _YIELD_SECONDS, _POLL_SECONDS = 50e-6, 0.001, 0.02
_SLEEP_SECONDS, _BURST_SECONDS, _OVERSLEEP_SECONDS = 0.005, 30e-6, 150e-6
_LOOK_SECONDS = 0.001
_SPINS = 32  # between readings of the clock
_VISITS = 16  # to communicators with nothing going on: at each look, or turn of the thread
# A loop of polls that computes less than this for each, for this long, is only waiting.
_IDLE_POLL_SECONDS, _LISTENING_SECONDS = 200e-6, 1.0
# Taking the GIL back from a thread that runs Python takes 5 ms. So in the progress thread a long
# plan waits for its peers without it, for as long as they may need to get theirs; but not if other
# work would wait too.
_LINGER_SECONDS, _SHORT_LINGER_SECONDS = 0.02, 200e-6


class Guard(Protocol):
    def check(self, awaited: list[Call]) -> None:
        """If it has failed, end those of the calls that would keep this rank from its end."""


_open: OrderedDict[Worker, None] = OrderedDict()
_listed: OrderedDict[Worker, None] = OrderedDict()
_hot: dict[Worker, None] = {}
guards: dict[int, list[Guard]] = {}  # those that each thread is inside
_progress_thread = _ticks = 0
_looked_at = 0.0


# The communicators.


def register(worker: Worker) -> None:
    _open[worker] = None


def forget(worker: Worker) -> None:
    """From now on only callers advance it."""
    unlist(worker)
    _open.pop(worker, None)


def note_work(worker: Worker) -> bool:
    """A caller has left work open. Says whether that is news."""
    worker.left_at = _ticks
    if not worker.is_hot and len(_hot) < _VISITS:  # past those, it has to show that it is ready
        worker.is_hot, _hot[worker] = True, None
    if worker.listed:
        return False
    worker.listed, _listed[worker] = True, None
    return True


def unlist(worker: Worker) -> None:
    worker.listed = worker.is_hot = False
    _listed.pop(worker, None)
    _hot.pop(worker, None)


def any_has_work() -> bool:
    """Whether any communicator may have open work."""
    return len(_listed) > 0


def of_this_thread() -> list[Worker]:
    """The open communicators that it has used last, and is not inside."""
    found = []
    for worker in list(_open):
        if worker.thread == system.thread() and not worker.busy:
            found.append(worker)
    return found


def _next_in(ring: OrderedDict[Worker, None]) -> Worker | None:
    for worker in ring:
        ring.move_to_end(worker)
        return worker
    return None


def _may_borrow(worker: Worker) -> bool:
    if not worker.is_free():
        return False
    if system.thread() != _progress_thread:
        return worker.thread == system.thread()
    if worker.background == workers.WHEN_LEFT_OPEN:
        return _ticks > worker.left_at + 1
    return worker.background == workers.AT_ONCE


# One turn.


def advance(held: list[Worker], calls: list[Call], patient: bool) -> bool:
    """Advance the communicators that this thread has entered, the calls, and its other work."""
    moved, listed = False, 0
    for worker in held:
        listed += worker.listed
    has_others = len(_listed) > listed
    for worker in held:
        moved |= worker.advance(patient and len(held) == 1 and not has_others)
    for call in calls:
        if not (call.done or call.number or call.worker is None):
            call.worker.drive(call)
    return (has_others and advance_others(1, False)) or moved


def advance_beside(worker: Worker) -> None:
    """For a caller that is inside, and will advance that one itself."""
    if len(_listed) > worker.listed:
        advance_others(1, False)


def advance_others(cold_visits: int, looks: bool) -> bool:
    moved = False
    for worker in list(_hot) if _hot else ():
        moved |= _visit(worker, looks)
    for _ in range(min(cold_visits, len(_listed))):
        other = _next_in(_listed)
        if other is not None and not other.is_hot:
            moved |= _visit(other, looks)
    return moved


def _visit(worker: Worker, looks: bool) -> bool:
    moved = False
    if _may_borrow(worker) and worker.listed:
        moved = _borrow(worker, True, looks, workers.NO_RANK)
    if moved != worker.is_hot:
        worker.is_hot = moved and worker.listed
        if worker.is_hot:
            _hot[worker] = None
        else:
            _hot.pop(worker, None)
    return moved


def _borrow(worker: Worker, advances: bool, looks: bool, relieved: int) -> bool:
    """`relieved` is the rank of the world, if any, whose long messages are to be taken in."""
    if not worker.is_free():
        return False
    moved, has_work, in_background = False, False, system.thread() == _progress_thread
    try:
        worker.borrower = system.thread()
        if not in_background:
            worker.left_at = _ticks
        elif worker.link is not None:
            worker.link.linger = _LINGER_SECONDS if len(_listed) == 1 else _SHORT_LINGER_SECONDS
        moved = advances and worker.advance(False)
        if looks:
            worker.look(list(worker.hooked) if in_background else [], False)
        if relieved != workers.NO_RANK or not advances:
            worker.make_room(relieved)
        has_work = worker.has_work()
    except BaseException as error:
        worker.abandon(error)
        if not in_background:  # there it is the requests' to raise
            worker.note_reported(error)
            raise
    finally:
        if in_background and worker.link is not None:
            worker.link.linger = 0.0
        worker.borrower = 0
    if worker.listed and not has_work and worker.is_free():
        unlist(worker)
    elif has_work and not worker.listed and note_work(worker):
        worker.wake_thread()
    return moved


def look(held: list[Worker], calls: list[Call], idle_seconds: float, is_poll: bool) -> None:
    """The rest of a turn, in a wait that has lasted. Nothing has moved for `idle_seconds`."""
    global _looked_at
    now, relieved = system.now(), workers.NO_RANK if held else workers.ANY_RANK
    is_due = now > _looked_at + _LOOK_SECONDS
    for worker in held:
        if now > worker.looked_at + _LOOK_SECONDS and not _any_done(calls):
            worker.serve_library()
            worker.look(calls, is_poll)
            is_due = True
        if is_poll and not calls and idle_seconds > _LISTENING_SECONDS:
            # Each `iprobe` is a new call, so none ever counts as awaited.
            worker.relieves = workers.ANY_RANK
            worker.make_room(workers.ANY_RANK)
        relieved = max(relieved, worker.relieves)
    if not is_due or _any_done(calls):
        return
    _looked_at = now
    _look_at_others(relieved if idle_seconds > _POLL_SECONDS else workers.NO_RANK)
    for guard in guards.get(system.thread(), ()):
        guard.check(calls)


def _look_at_others(relieved: int) -> None:
    for _ in range(min(_VISITS, len(_open))):
        worker = _next_in(_open)
        if worker is not None and _may_borrow(worker):
            _borrow(worker, worker.listed, worker.listed, relieved)


def inspect(worker: Worker) -> None:
    """Look for trouble on a communicator that this thread is not in, work or no work."""
    if not worker.busy and worker.thread == system.thread():
        _borrow(worker, True, True, workers.NO_RANK)


def _any_done(calls: list[Call]) -> bool:
    for call in calls:  # noqa: SIM110 (a generator would cost more than the wait)
        if call.done:
            return True
    return False


# The loops.


def await_any(
    held: list[Worker], calls: list[Call], until: Callable[[], bool] | None, sleeps: bool
) -> None:
    """Spin, then yield, then sleep, until one of the calls is done or `until` holds.

    The caller has entered the workers in `held`.
    """
    crowded, poll, limiter, dozes = not held, None, None, sleeps
    for worker in held if held else list(_open):
        limiter = worker if worker.limits_sleep else limiter
    for worker in held:
        crowded |= worker.crowded
        worker.relieves = workers.NO_RANK
        if worker.poll is not None:
            poll, sleeps = worker.poll, False
    spins, moved = 0 if crowded else _SPINS, True
    began = idle_from = burst_until = 0.0
    wait = None
    try:
        while True:
            moved = advance(held, calls, moved)
            if _any_done(calls) or (until is not None and until()):
                return
            if moved:
                idle_from = 0.0
            elif poll is not None and (began or spins < _SPINS // 2):
                poll()
            rest = 0.0 if limiter is None else limiter.sleep_seconds(moved)
            if spins:
                spins -= 1
                system.relax()
                continue
            system.answer_signals()
            workers.heed_eviction()
            now = system.now()
            began, idle_from = began or now, idle_from or now
            idle = now - idle_from
            if now > began + _LOOK_SECONDS:
                look(held, calls, idle, False)
                if now > began + waits.LASTING_SECONDS and not _any_done(calls):
                    wait = wait or waits.Wait(_open, held, calls, until)
                    wait.watch(idle)
                if _any_done(calls):
                    return
            if alarm := _next_alarm(held):
                _sleep_towards(alarm - now)
                idle_from = 0.0
            elif idle < _SPIN_SECONDS and not crowded:
                spins = _SPINS
            elif rest and (crowded or idle > _YIELD_SECONDS):
                if not (dozes and _doze(held, calls, rest)):
                    time.sleep(min(rest, _YIELD_SECONDS / 2))
            elif idle < _YIELD_SECONDS or now < burst_until or limiter is not None:
                system.yield_core()
            elif not (sleeps and _doze(held, calls, _SLEEP_SECONDS)):
                if sleeps and idle > _POLL_SECONDS:
                    time.sleep(_SLEEP_SECONDS)
                    burst_until = system.now() + _BURST_SECONDS  # MPI takes several polls
                else:
                    system.yield_core()
    finally:
        if wait is not None:
            wait.end()


def _doze(held: list[Worker], calls: list[Call], seconds: float) -> bool:
    """Sleep until a peer gives this rank something to do, or return false if none could."""
    if len(held) != 1:
        return False
    only = held[0]
    if not only.is_woken_by_peers():
        return False
    for call in calls:
        if call.polls:
            return False
    for worker in _listed:
        if _may_borrow(worker):
            return False
    only.link.doze(seconds)
    return True


def _next_alarm(held: list[Worker]) -> float:
    alarm = 0.0
    for worker in held:
        if worker.wake_at and not 0 < alarm < worker.wake_at:
            alarm = worker.wake_at
    return alarm


def _sleep_towards(seconds: float) -> None:
    """Wake early, since sleeps overshoot, and often, since peers may need this rank's polls."""
    if seconds > _OVERSLEEP_SECONDS:
        time.sleep(min(seconds - _OVERSLEEP_SECONDS, max(seconds / 16, 0.0005), _SLEEP_SECONDS))
    else:
        system.yield_core()


def wait_until(done: Callable[[], bool], sleeps: bool) -> None:
    """Wait outside any call."""
    with own_work():
        await_any([], [], done, sleeps)


_polls = 0  # that have found nothing, since the last that looked
_polled_at = _processor_seconds = _worked_at = 0.0


def poll(held: list[Worker], calls: list[Call]) -> None:
    """One turn. A program that polls in a loop is waiting, and gets what a wait would do.

    But one that computes between its polls may be only listening, for a message that need never
    come. So its sends and receives do not count as awaited.
    """
    global _polls, _polled_at, _processor_seconds, _worked_at
    advance(held, calls, False)
    if _any_done(calls):
        return
    _polls += 1
    now = system.now()
    if now < _polled_at + _LOOK_SECONDS:
        return
    spent = time.thread_time()
    if not 0 <= spent - _processor_seconds < _polls * _IDLE_POLL_SECONDS:
        _worked_at = now
    awaited, began = [], now
    for call in calls:
        call.awaited_at = call.awaited_at or now
        began = min(began, call.awaited_at)
        if call.number or now > max(_worked_at, call.awaited_at) + _LISTENING_SECONDS:
            awaited.append(call)
    look(held, awaited, now - (_worked_at if held and not awaited else began), True)
    if len(awaited) < len(calls):
        for guard in guards.get(system.thread(), ()):
            guard.check(calls)
    _polls, _polled_at, _processor_seconds = 0, system.now(), time.thread_time()


def attend(calls: list[Call], blocking: bool, until: Callable[[], bool] | None) -> None:
    """Enter the communicators of some open calls. Wait for one of the calls, or test them all."""
    if len(calls) == 1 and until is None:  # the usual case, which needs no lists
        call = calls[0]
        if call.worker is not None:
            call.worker.enter_for(call, blocking)
            return
    held: list[Worker] = []
    seen: dict[Worker, None] = {}
    last = leader = None
    workers.heed_eviction()
    for call in calls:
        worker = call.worker
        if worker is not None and worker is not last and worker not in seen:
            worker.admit()
            held.append(worker)
            last, seen[worker] = worker, None
            leader = worker if leader is None or worker.is_timed() else leader
    try:
        for worker in held:
            worker.occupy()
        if until is not None:
            await_any(held, calls, until, True)
        elif leader is not None:
            leader.attend(held, calls, blocking)
        else:
            poll(held, calls)
        for worker in held:
            worker.leave()
    except BaseException as error:
        for worker in held:
            worker.quit(error)
        raise


# In the progress thread.


def become_progress_thread() -> None:
    global _progress_thread
    _progress_thread = system.thread()


def retire_progress_thread() -> None:
    """Another thread may be given its number."""
    global _progress_thread
    if _progress_thread == system.thread():
        _progress_thread = 0


def serve(is_tick: bool) -> bool:
    """Its turn. Work counts as left open once a whole tick has passed with no call."""
    global _ticks
    _ticks += is_tick
    return advance_others(_VISITS, is_tick)


def begin_wait() -> waits.Wait:
    """For the work that is open."""
    return waits.Wait(_open, [], [], None)


def only_link() -> Any:
    """The link on which the progress thread can doze, if one has all its work."""
    if len(_listed) == 1:
        worker = _next_in(_listed)
        if worker is not None and _may_borrow(worker) and worker.is_woken_by_peers():
            return worker.link
    return None
