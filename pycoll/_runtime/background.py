"""The progress thread: one more loop round `progress`, for the work that callers have left open.

One serves the process. It starts when a caller first leaves work open, and ends once all the
communicators that have needed it are closed.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import Any

from pycoll._runtime import progress, waits
from pycoll._util.interrupts import suppress

# Where no peer can wake it, it polls. It sleeps rather than yields, since a yield would give the
# core away for a whole time slice. A sleep is a share of the time for which nothing has moved, so
# a program that attends to its own requests is seldom disturbed.
_SPIN_SECONDS, _SLEEP_SHARE, _SLEEP_SECONDS, _BURST_TURNS = 100e-6, 1 / 8, 0.02, 3
_TICK_SECONDS = 0.001  # at least
_AWAKE_SECONDS = 1.0  # after the last work, since to wake it costs a caller more than a short call
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}


class _Thread:
    def __init__(self) -> None:
        self.users: set[object] = set()
        self._is_rung = self.is_asleep = False
        self._bell = threading.Lock()  # released to wake it
        self._dozes_on: Any = None
        self._wait: waits.Wait | None = None
        self.runner = threading.Thread(target=self._run, name="pycoll progress", daemon=True)

    def ring(self, is_urgent: bool) -> None:
        self._is_rung |= is_urgent
        if (link := self._dozes_on) is not None:
            link.wake()
        try:
            if self._bell.locked():
                self._bell.release()
        except RuntimeError:  # another thread has just rung
            pass

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
        progress.become_progress_thread()
        try:
            while self.users:
                self._serve()
                self._watch(0.0)
                self.is_asleep = True
                if self.users and not (self._is_rung or progress.any_has_work()):
                    self._bell.acquire()
                self.is_asleep = False
        finally:
            progress.retire_progress_thread()

    def _serve(self) -> None:
        """Until there has been no work for a while."""
        ticked_at = needed_at = time.monotonic()
        moved_at, turns = ticked_at - _TICK_SECONDS / _SLEEP_SHARE, 0
        while self.users and (now := time.monotonic()) < needed_at + _AWAKE_SECONDS:
            is_rung, self._is_rung = self._is_rung, False
            if is_tick := now > ticked_at + _TICK_SECONDS:
                ticked_at = now
            if progress.serve(is_tick) or is_rung:
                moved_at = needed_at = time.monotonic()
                continue
            has_work, idle = progress.any_has_work(), now - moved_at
            self._watch(idle)
            needed_at, turns = now if has_work else needed_at, turns - 1
            if not has_work or (idle > _SPIN_SECONDS and turns < 0):
                self._sleep(min(idle * _SLEEP_SHARE, _SLEEP_SECONDS), has_work)
                turns = _BURST_TURNS  # MPI takes several polls to get a message in

    def _watch(self, idle: float) -> None:
        """The program may be waiting inside MPI, or for a hook, as for a future of torch's."""
        if idle > waits.LASTING_SECONDS and progress.any_has_work() and not waits.has_others():
            self._wait = self._wait or progress.begin_wait()
            self._wait.watch(idle)
        elif self._wait is not None:
            self._wait.end()
            self._wait = None

    def _sleep(self, seconds: float, has_work: bool) -> None:
        self._dozes_on = link = progress.only_link()
        if self._is_rung:
            pass
        elif link is not None:
            link.doze(max(seconds, _TICK_SECONDS))
        else:
            self._bell.acquire(timeout=seconds if has_work else max(seconds, _TICK_SECONDS))
        self._dozes_on = None


_current: _Thread | None = None
_lock = threading.RLock()


def _forget_parents_thread() -> None:
    global _current, _lock
    _current, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_forget_parents_thread)


def wake(user: object, is_urgent: bool) -> None:
    """A communicator has work for it: at once, or if that stays open."""
    global _current
    thread = _current
    if thread is None or user not in thread.users:
        with _lock:
            thread = _current = _current or _Thread()
            thread.users.add(user)
            if thread.runner.ident is None:
                with suppress(RuntimeError):  # no thread can be had, as at exit
                    thread.runner.start()
    if is_urgent or thread.is_asleep:
        thread.ring(is_urgent)


def dismiss(user: object) -> None:
    global _current
    if (thread := _current) is not None and user in thread.users:
        with _lock:
            thread.users.discard(user)
            if not thread.users:
                _current = None
                thread.ring(True)
