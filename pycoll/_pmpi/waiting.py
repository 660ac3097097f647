"""How a rank waits in a timed call of MPI's, before that is made or after it has returned."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable

from pycoll._rehearsal.timed_rank import TimedRank
from pycoll._runtime import progress

# No stamp can wake a rank that sleeps. And where a core has idled, the computing that follows is
# slower. So a rank with a core of its own stays awake.
_CROWDED_YIELD_SECONDS, _AWAKE_SECONDS = 1e-3, 0.02
_OVERSLEEP_SECONDS, _NAP_SECONDS = 200e-6, 300e-6


class Waiter:
    """`serve` does what other ranks may need of this one, and says if there was anything.

    A thread holds the `lock` while it works on the model, but not while it waits.
    """

    def __init__(self, rank: TimedRank, serve: Callable[[], bool], is_crowded: bool) -> None:
        self._yield_seconds = _CROWDED_YIELD_SECONDS if is_crowded else _AWAKE_SECONDS
        self._timeline, self._serve, self.lock = rank.timeline, serve, threading.Lock()
        self.is_virtual = rank.model.is_virtual
        self.board = rank.board if self.is_virtual else None

    def serve(self) -> None:
        if self._serve() and self.board is not None:
            self.board.watch(True)

    def serve_if_free(self) -> None:
        """From one of pycoll's own waits."""
        if self.lock.acquire(blocking=False):
            try:
                self.serve()
            finally:
                self.lock.release()

    def _until(self, has_come: Callable[[], bool], rest: Callable[[], float]) -> None:
        """pycoll's own requests go on meanwhile."""

        def look() -> bool:
            with self.lock:
                self.serve()
                if has_come():
                    return True
            if not self.is_virtual and (seconds := rest()) > 0:
                time.sleep(seconds)
            return False

        self.lock.release()
        try:
            awake_until = time.monotonic() + self._yield_seconds
            while not look():
                if time.monotonic() > awake_until or progress.any_has_work():
                    progress.wait_until(look, sleeps=False)
                    break
                if self.board is not None:
                    self.board.watch(False)
                os.sched_yield()
        finally:
            self.lock.acquire()

    def until(self, has_come: Callable[[], bool], patience: Callable[[], float]) -> bool:
        """False if it has given up.

        The model may wait where MPI does not, as for a send that MPI buffers, and a program that
        relies on that must still end. So ranks give up once their board shows that all are waiting,
        or with no board, after `patience` seconds.
        """
        if has_come():
            return True
        began = time.monotonic()

        def is_over() -> bool:
            if has_come():
                return True
            if self.board is not None:
                return self.board.is_deadlocked()
            return (waited := time.monotonic() - began) > _AWAKE_SECONDS and waited > patience()

        self._until(is_over, lambda: _NAP_SECONDS * (time.monotonic() > began + _AWAKE_SECONDS))
        return has_come()

    def has_turn(self, asker: object, moment: float) -> bool:
        """Whether nothing can happen any more before this moment."""
        if not self.is_virtual:
            return time.monotonic() >= moment
        board = self.board
        return board is None or board.has_turn(asker, moment, self._timeline.has_requests())

    def take_turn(self, moment_of: Callable[[], float]) -> None:
        """A moment of zero ends the wait."""
        asker, moment = threading.get_ident(), 0.0

        def has_come() -> bool:
            nonlocal moment
            return not (moment := moment_of()) or self.has_turn(asker, moment)

        try:
            if not has_come():
                self._until(
                    has_come,
                    lambda: min(moment - time.monotonic() - _OVERSLEEP_SECONDS, _NAP_SECONDS),
                )
        finally:
            if self.board is not None:
                self.board.withdraw(asker)
        self.serve()
