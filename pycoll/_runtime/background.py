"""The progress thread: one more driver of the queues, for communicators with `progress="thread"`.

A communicator belongs to one thread at a time (`Worker.thread`). A caller that leaves work open
hands it over to the progress thread, and the next caller recalls it. With no work open it stays
with its caller, whose calls then cost what they do without the thread.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import Any

from pycoll._runtime.progress import Worker

# Taking the GIL back from a thread that runs Python takes 5 ms. So a long plan waits for its peers
# without it, for as long as they may need to get theirs; but not if other work would wait too.
_LINGER_SECONDS, _SHORT_LINGER_SECONDS = 0.02, 200e-6
# Where no peer can wake it, it polls. It sleeps rather than yields, since a yield would give the
# core away for a whole time slice. A sleep is a share of the time for which nothing has moved.
_SPIN_SECONDS, _SLEEP_SHARE, _SLEEP_SECONDS, _BURST_TURNS = 100e-6, 1 / 8, 0.05, 3
_DOZE_SECONDS = 0.001  # at least
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}


class _Thread:
    """One serves the process, from the first communicator that wants it until the last closes."""

    def __init__(self) -> None:
        self.drivers: set[Driver] = set()
        self.active: dict[Driver, None] = {}  # those whose communicators it has been handed
        self._is_rung = False
        self._bell = threading.Lock()  # released to wake it
        self._dozes_on: Any = None
        self.runner = threading.Thread(target=self._run, name="pycoll progress", daemon=True)

    def ring(self) -> None:
        self._is_rung = True
        if (link := self._dozes_on) is not None:
            link.wake()
        try:
            if self._bell.locked():
                self._bell.release()
        except RuntimeError:  # another thread has just rung
            pass

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
        moved_at, turns = 0.0, 0
        while self.drivers:
            is_rung, self._is_rung = self._is_rung, False
            if self._take_turns() or is_rung:
                moved_at = time.monotonic()
            elif not self.active:
                self._bell.acquire()
            elif (idle := time.monotonic() - moved_at) > _SPIN_SECONDS:
                turns -= 1
                if turns < 0 and not self._doze(idle):
                    self._bell.acquire(timeout=min(idle * _SLEEP_SHARE, _SLEEP_SECONDS))
                    turns = _BURST_TURNS  # MPI takes several polls to get a message in

    def _take_turns(self) -> bool:
        moved, drivers = False, list(self.active)
        for driver in drivers:
            moved |= driver.take_turn(len(drivers) == 1)
        return moved

    def _doze(self, idle: float) -> bool:
        """Sleep until a peer or a caller wakes it, or return false if no peer could."""
        links = [driver.waker for driver in list(self.active)]
        if len(links) != 1 or links[0] is None:
            return False
        self._dozes_on = links[0]
        if not self._is_rung:
            links[0].doze(min(max(idle, _DOZE_SECONDS), _SLEEP_SECONDS))
        self._dozes_on = None
        return True


_current: _Thread | None = None
_lock = threading.RLock()


def _forget_parents_thread() -> None:
    global _current, _lock
    _current, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_forget_parents_thread)


class Driver:
    """The progress thread, as one communicator sees it. Without the core, `link` is `None`."""

    def __init__(self, worker: Worker, link: Any) -> None:
        global _current
        self._worker, self._link = worker, link
        self._turn = threading.Lock()  # held by the thread while it is in the communicator
        self._wanted = False
        self._caller = worker.thread
        self.waker: Any = None  # the link, if peers ring it for all the open work
        self.looks = False  # a caller is in a long wait elsewhere, and so looks for trouble here
        with _lock:
            self._thread = _current = _current or _Thread()
            _current.drivers.add(self)
            try:
                if _current.runner.ident is None:
                    _current.runner.start()
            except BaseException:
                self.close()
                raise
        self._ident = self._thread.runner.ident or 0

    # In the caller's thread.

    def defer(self) -> None:
        """Until the caller leaves, long moves are left for the thread."""
        if self._link is not None:
            self._link.defers = True

    def leave(self, has_work: bool) -> None:
        worker, link = self._worker, self._link
        if link is not None:
            link.defers = False
        if has_work:
            if worker.thread != self._ident:
                self._caller, worker.thread = worker.thread, self._ident
            self._thread.active[self] = None
        worker.busy = False
        if has_work:
            self._thread.ring()

    def ring(self) -> None:
        self._thread.ring()

    def recall(self, seconds: float = -1) -> bool:
        """Take the communicator from the thread, which stops after its current slice."""
        worker, caller = self._worker, threading.get_ident()
        if worker.thread != self._ident or caller == self._ident:
            return True
        try:
            self._wanted = True
            if self._link is not None:
                self._link.recall(True)
            deadline = time.monotonic() + seconds
            while seconds >= 0 and self._turn.locked():
                if time.monotonic() > deadline:
                    return False
                time.sleep(seconds / 16)
            with self._turn:
                if worker.thread == self._ident and not worker.busy:
                    self._thread.active.pop(self, None)
                    worker.thread = caller
        finally:
            self._wanted = False
            if self._link is not None:
                self._link.recall(False)
        return True

    def close(self) -> None:
        """The thread has left the communicator, or this is a forked child, which has none."""
        global _current
        if self._link is not None:
            self._link.defers = False
        with _lock:
            self._thread.active.pop(self, None)
            self._thread.drivers.discard(self)
            if self._thread is _current:
                _current = _current if _current.drivers else None
                self._thread.ring()

    # In the progress thread.

    def take_turn(self, is_alone: bool) -> bool:
        """Advance the communicator, if it is still the thread's. Says whether anything moved."""
        worker, link = self._worker, self._link
        if self._wanted:
            time.sleep(0)  # the caller needs the GIL to take it
            return False
        with self._turn:
            if worker.thread != self._ident or worker.busy or self not in self._thread.active:
                return False
            looks, self.looks, worker.busy = self.looks, False, True
            if link is not None:
                link.linger = _LINGER_SECONDS if is_alone else _SHORT_LINGER_SECONDS
            try:
                moved = worker.advance_in_background(looks)
            except BaseException as error:  # it is the requests' to raise
                worker.abandon(error)
                moved = True
            finally:
                if link is not None:
                    link.linger = 0.0
                worker.busy = False
            self.waker = link if worker.is_woken_by_peers() else None
            if not worker.needs_thread():
                self._thread.active.pop(self, None)
                worker.thread = self._caller
            return moved
