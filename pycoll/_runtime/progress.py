"""Calls, and waiting for them. A thread that waits advances its open work on every communicator."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from pycoll._faults.calllog import Signature
from pycoll._util import system
from pycoll._util.interrupts import is_interrupt
from pycoll._util.ndarrays import Array
from pycoll._util.warnings import warn
from pycoll.transport.signals import Work
from pycoll.transport.timeline import own_work

# MPI moves long messages only while it is polled: sleeping 1 ms between polls made a 16 MiB
# message 180 times slower. So where no peer can wake a sleeper, poll for longer before sleeping.
_SPIN_SECONDS, _YIELD_SECONDS, _POLL_SECONDS = 50e-6, 0.001, 0.02
_SLEEP_SECONDS, _BURST_SECONDS, _OVERSLEEP_SECONDS = 0.005, 30e-6, 150e-6
_LOOK_SECONDS = 0.001  # between looks for trouble
_SPINS = 32  # between readings of the clock

Hook: TypeAlias = Callable[[Any, BaseException | None], object]  # is given a value and an error


class LateError(Exception):
    """Wraps an error that concerns only this rank, found once the call's data has all moved."""


class Call:
    """Anything that a communicator does, from its start to its result. It is also the request.

    Calls are made in great numbers, so they come from `system.new`, and are then bound.
    """

    def __init__(self) -> None:
        self.signature: Signature | None = None  # `None` unless it is a collective
        self.signed: Array | None = None  # the array whose shape the ranks must agree on
        self.omitted = 0  # but for these axes
        self.number = self.digest = self.serial = 0
        self.done = self.reported = False  # reported: waitany or testany has returned it
        self.polls = False  # no peer will wake a rank that sleeps on it
        self.value: Any = None
        self.error: BaseException | None = None
        self.refusal: Exception | None = None  # raised at once, though the call goes on
        self.script: Work[Any] | None = None  # if set, it is run in place of `advance`
        self.worker: Worker | None = None
        self.next: Call | None = None  # in the queue
        self.tested_at = 0.0  # when a test first found it unfinished
        self.hooks: list[Hook] | None = None  # to be called once it is done
        self.ending: Any = None  # by injected timing
        self.entry: Any = None  # in a rehearsal's journal

    def advance(self) -> bool:
        """Do what can be done now. Returns true once `value` is set."""
        raise NotImplementedError

    def release(self) -> None:
        """It is done: let go of the caller's buffers."""
        self.signed = self.script = None

    def call_hooks(self) -> None:
        """It is done. Two threads may be here at once, and each hook is called by one of them."""
        if self.worker is not None:
            self.worker.hooked.pop(self, None)
            if self.error is not None:
                self.worker.note_reported(self.error)
        while self.hooks:
            try:
                hook = self.hooks.pop(0)
            except IndexError:
                break
            try:
                hook(self.value, self.error)
            except Exception as error:  # raising would fail some other call
                if is_interrupt(error):
                    raise
                warn(f"the hook of a request raised\n{traceback.format_exc().rstrip()}")

    def result(self) -> Any:
        if self.error is None:
            return self.value
        if self.worker is not None:
            self.worker.note_reported(self.error)
        raise self.error

    # As a request.

    @property
    def status(self) -> Any:
        """For a receive that has completed, its message's status; otherwise `None`."""
        return None

    def test(self) -> bool:
        """Whether the call has completed. If it has failed, this raises."""
        if not self.done:
            attend([self], False)
        self.result()
        return self.done

    def wait(self) -> Any:
        """The call's result, once it has completed. It may be asked for again."""
        if not self.done:
            attend([self], True)
        return self.result()

    def __repr__(self) -> str:
        state = "failed" if self.error else "done" if self.done else "open"
        return f"<pycoll.Request {self.text()}, {state}>"

    # For diagnosis (`Awaited`).

    def text(self) -> str:
        text = None if self.worker is None else self.worker.text_of(self.number)
        return text or (f"{self.signature.name}(...)" if self.signature else "that ended at once")

    def traits(self) -> int:
        return 0 if self.signature is None else self.signature.traits

    def awaited_peers(self) -> Collection[int]:
        return ()

    def is_receive(self) -> bool:
        return False

    def outgoing(self) -> tuple[int, int] | None:
        """If starting it sends a point-to-point message: to which peer, and at most how much."""
        return None


def reopen(call: Call) -> None:
    call.done = False


def add_hook(call: Call, hook: Hook) -> None:
    """From any thread, while another may be finishing the call."""
    worker = call.worker
    if worker is not None:
        worker.hooked[call] = None
    if call.hooks is None:
        call.hooks = [hook]
    else:
        call.hooks.append(hook)
    if call.done:
        call.call_hooks()
    elif worker is not None and (driver := worker.driver) is not None:
        driver.ring()


class Worker:
    """A communicator's engine, as far as waiting goes."""

    def __init__(self, crowded: bool) -> None:
        self.crowded = crowded
        self.busy = self.listed = False
        self.thread = system.thread()  # the last to enter it
        self.driver: Any = None  # with a progress thread, its `Driver`
        self.hooked: dict[Call, None] = {}  # the open calls that have hooks
        self.wake_at = 0.0  # until when its work is delayed on purpose
        self.looked_at = 0.0
        self.clock: Any = None  # a `Pacer`, with injected timing
        self.timeline: Any = None  # with that or a trace
        self.entered: Any = None  # the timeline, while it is in a call
        self.watch: Any = None  # if set, a wait asks this at every turn how long it may sleep
        self.poll: Any = None  # if set, a wait calls this at every turn, and never sleeps

    # An interrupt may come between any two lines, even those of a `finally`. So a caller checks
    # with `admit`, then in one `try` occupies it, works and leaves, and on any exception quits.

    def admit(self) -> None:
        """Raise unless this thread may enter."""
        raise NotImplementedError

    def occupy(self) -> None:
        self.busy = True
        if self.timeline is not None:
            self.timeline.enter()
            self.entered = self.timeline

    def leave(self) -> None:
        raise NotImplementedError

    def quit(self, error: BaseException) -> None:
        """Leave with an exception, which may have cut a step short, on its way to the caller."""
        try:
            self.abandon(error)
            self.note_reported(error)
        finally:
            self.leave()

    def advance(self, patient: bool) -> bool:
        """Do what can be done, and say whether anything moved. If `patient`, it may spin."""
        raise NotImplementedError

    def drive(self, call: Call) -> bool:
        raise NotImplementedError

    def has_work(self) -> bool:
        raise NotImplementedError

    def look(self, awaited: list[Call]) -> None:
        """Look for trouble. The caller waits for any one of these calls."""
        raise NotImplementedError

    def doze(self, seconds: float) -> bool:
        """Sleep until its work can go on, or return false if it has no way to be woken."""
        raise NotImplementedError

    def make_room(self) -> None:
        """Though it has no work, take in the messages that peers may be blocked behind."""
        raise NotImplementedError

    def abandon(self, error: BaseException) -> None:
        raise NotImplementedError

    def note_reported(self, error: BaseException) -> None:
        raise NotImplementedError

    def text_of(self, number: int) -> str | None:
        raise NotImplementedError

    # For the progress thread.

    def needs_thread(self) -> bool:
        raise NotImplementedError

    def advance_in_background(self, looks: bool) -> bool:
        """`advance`. It looks for trouble if it is told to, or if a call has hooks."""
        raise NotImplementedError

    def is_woken_by_peers(self) -> bool:
        raise NotImplementedError


_open: dict[Worker, None] = {}
_listed: dict[Worker, None] = {}  # those that had work when they were last left
_driven: dict[Worker, None] = {}  # those that have a progress thread, and are never listed
EVICTION = SystemExit()  # ends a thread in silence, and fails no communicator
_last_thread = 0


def evict_other_threads() -> None:
    """The process is ending, and this thread is about to close what daemon threads may be in."""
    global _last_thread
    _last_thread = system.thread()


def heed_eviction() -> None:
    if _last_thread and _last_thread != system.thread():
        raise EVICTION


def register(worker: Worker) -> None:
    _open[worker] = None
    if worker.driver is not None:
        _driven[worker] = None


def enlist(worker: Worker) -> None:
    worker.listed = True
    _listed[worker] = None


def dismiss_thread(worker: Worker) -> None:
    """From now on only callers advance it."""
    if worker.driver is not None:
        worker.driver.close()
        worker.driver = None
    _driven.pop(worker, None)


def forget(worker: Worker) -> None:
    dismiss_thread(worker)
    worker.listed = False
    _listed.pop(worker, None)
    _open.pop(worker, None)


def any_has_work() -> bool:
    """Whether any communicator may have open work."""
    return len(_listed) > 0


def _is_free(worker: Worker) -> bool:
    return not worker.busy and worker.thread == system.thread()


def _have_thread_look() -> None:
    for worker in list(_driven):
        if (driver := worker.driver) is not None and worker.thread != system.thread():
            driver.looks = True


def advance_others(held_and_listed: int, looks: bool) -> bool:
    """Advance this thread's work on the communicators that it has not entered."""
    moved = False
    if looks and _driven:
        _have_thread_look()
    if len(_listed) > held_and_listed:
        for worker in list(_listed):
            if not (worker.listed and _is_free(worker)):
                continue
            if not worker.has_work():
                worker.listed = False
                del _listed[worker]
                continue
            try:
                worker.occupy()
                moved |= worker.advance(False)
                if looks and system.now() > worker.looked_at + _LOOK_SECONDS:
                    worker.look([])
                worker.leave()
            except BaseException as error:
                worker.quit(error)
                raise
    return moved


def _advance(held: list[Worker], calls: list[Call], patient: bool, looks: bool) -> bool:
    moved, listed = False, 0
    for worker in held:
        listed += worker.listed
    patient = patient and len(held) == 1 and len(_listed) == listed
    for worker in held:
        moved |= worker.advance(patient)
    for call in calls:
        if not (call.done or call.number or call.worker is None):
            call.worker.drive(call)
    if looks and not _any_done(calls):
        for worker in held:
            if system.now() > worker.looked_at + _LOOK_SECONDS:
                worker.look(calls)
    return advance_others(listed, looks) or moved


def _any_done(calls: list[Call]) -> bool:
    for call in calls:  # noqa: SIM110 (a generator would cost more than the wait)
        if call.done:
            return True
    return False


def await_any(
    held: list[Worker], calls: list[Call], until: Callable[[], bool] | None, sleeps: bool
) -> None:
    """Spin, then yield, then sleep, until one of the calls is done or `until` holds.

    The caller has entered the workers in `held`.
    """
    crowded, poll, watch, dozes = not held, None, None, sleeps
    for worker in held:
        watch = watch if worker.watch is None else worker.watch
        crowded |= worker.crowded
        if worker.poll is not None:
            poll, sleeps = worker.poll, False
    if not held:
        for worker in list(_open):
            watch = watch if worker.watch is None else worker.watch
    spins, looks, moved = 0 if crowded else _SPINS, False, True
    began = idle_from = burst_until = 0.0
    while True:
        moved = _advance(held, calls, moved, looks)
        if _any_done(calls) or (until is not None and until()):
            return
        if moved:
            idle_from = 0.0
        elif poll is not None and (began or spins < _SPINS // 2):
            poll()
        rest = 0.0 if watch is None else watch(moved)
        if spins:
            spins, looks = spins - 1, False
            system.relax()
            continue
        system.answer_signals()
        heed_eviction()
        now = system.now()
        began, idle_from = began or now, idle_from or now
        looks, idle = now > began + _LOOK_SECONDS, now - idle_from
        if alarm := _next_alarm(held):
            _sleep_towards(alarm - now)
            idle_from = 0.0
        elif idle < _SPIN_SECONDS and not crowded:
            spins = _SPINS
        elif rest and (crowded or idle > _YIELD_SECONDS):
            _make_room(idle)
            if not (dozes and _can_be_woken(held, calls) and held[0].doze(rest)):
                time.sleep(min(rest, _YIELD_SECONDS / 2))
        elif idle < _YIELD_SECONDS or now < burst_until or watch is not None:
            system.yield_core()
        elif _sleep(held, calls, idle, sleeps):
            burst_until = system.now() + _BURST_SECONDS


def _make_room(idle: float) -> None:
    if idle > _POLL_SECONDS:
        for worker in list(_open):
            if _is_free(worker) and not worker.listed:
                try:
                    worker.occupy()
                    worker.make_room()
                    worker.leave()
                except BaseException as error:
                    worker.quit(error)
                    raise


def _can_be_woken(held: list[Worker], calls: list[Call]) -> bool:
    wakes = len(held) == 1
    for worker in _listed:
        wakes &= not _is_free(worker)
    for call in calls:
        wakes &= not call.polls
    return wakes


def _sleep(held: list[Worker], calls: list[Call], idle: float, sleeps: bool) -> bool:
    """Says whether it slept where no peer could wake it. MPI then needs a burst of polls."""
    _make_room(idle)
    if sleeps and _can_be_woken(held, calls) and held[0].doze(_SLEEP_SECONDS):
        return False
    if idle < _POLL_SECONDS or not sleeps:
        system.yield_core()
        return False
    time.sleep(_SLEEP_SECONDS)
    return True


def _next_alarm(held: list[Worker]) -> float:
    alarm = 0.0
    for worker in held:
        if worker.wake_at and not 0 < alarm < worker.wake_at:
            alarm = worker.wake_at
    for worker in _listed:
        if worker.wake_at and _is_free(worker) and not 0 < alarm < worker.wake_at:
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


def attend(calls: list[Call], blocking: bool) -> None:
    """Enter the communicators of some open calls. Wait for one of the calls, or test them all."""
    held: list[Worker] = []
    clock = None
    heed_eviction()
    for call in calls:
        worker = call.worker
        if worker is not None and worker not in held:
            worker.admit()
            held.append(worker)
            clock = clock if worker.clock is None else worker.clock
    try:
        for worker in held:
            worker.occupy()
        if clock is not None:
            clock.attend(held, calls, blocking)
        elif blocking:
            await_any(held, calls, None, True)
        else:
            test_once(held, calls)
        for worker in held:
            worker.leave()
    except BaseException as error:
        for worker in held:
            worker.quit(error)
        raise


def test_once(held: list[Worker], calls: list[Call]) -> None:
    _advance(held, calls, False, False)
    # Testing a receive in a loop is how a rank listens, so only collectives count as awaited.
    now, collectives, looks = 0.0, [], False
    for call in calls:
        if not call.done:
            now = now or system.now()
            call.tested_at = call.tested_at or now
            looks |= now > call.tested_at + _LOOK_SECONDS
            if call.number:
                collectives.append(call)
    if looks:
        _advance(held, collectives, False, True)
