"""Which thread may touch a communicator, and what progress needs to know of it.

Its *caller* is the thread that last made a call on it. While no call is under way, a thread that
waits elsewhere, or the progress thread, may *borrow* it for one step of its work. A caller that
finds it borrowed waits for that step to end. Two callers at once are an error, unless their front
end has them take *turns*.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pycoll._faults.control import Failure
from pycoll._faults.reports import Comm, Operation
from pycoll._faults.view import Awaited
from pycoll._util import system
from pycoll.errors import Error

if TYPE_CHECKING:
    from pycoll.transport.core.link import Link

# When the progress thread takes over its open work.
NEVER, WHEN_LEFT_OPEN, AT_ONCE = 0, 1, 2
ANY_RANK, NO_RANK = -1, -2
CLOSED = "is closed"  # as the reason why it is `shut`
EVICTION = SystemExit()  # ends a thread in silence, and fails no communicator
_YIELDS, _NAP_SECONDS, _LONGEST_NAP_SECONDS = 20, 50e-6, 0.002
_last_thread = 0


def evict_other_threads() -> None:
    """The process is ending, and this thread is about to close what daemon threads may be in."""
    global _last_thread
    _last_thread = system.thread()


def heed_eviction() -> None:
    if _last_thread and _last_thread != system.thread():
        raise EVICTION


class Worker:
    """A communicator's engine, as far as waiting goes."""

    def __init__(self, name: str, link: Link | None, crowded: bool, timeout: float) -> None:
        self.name, self.crowded, self.timeout = name, crowded, timeout
        self.link: Any = link  # `None` without the compiled core
        self.shut: str | None = None  # why no call may be made any more
        self.has_failed = False

        self.thread = system.thread()
        self.busy = False  # its caller is inside
        self.is_claimed = False  # its caller needs it for longer than a call
        self.borrower = 0
        self._turn = self._depth = 0  # the thread that has it, and how often
        self._queueing: list[int] = []
        self.awaits_calls = False  # until the turn ends: see `Door.await_calls`

        self.background = NEVER
        self.listed = self.is_hot = False  # see `progress.py`
        self.left_at = 0  # by the progress thread's ticks
        self.hooked: dict[Any, None] = {}  # the open calls that have hooks
        self.wake_at = 0.0  # until when its work is delayed on purpose
        self.looked_at = 0.0
        self.relieves = NO_RANK  # by its last look: whose blocked sends the wait depends on
        self.poll: Any = None  # if set, a wait calls this at every turn, and never sleeps
        self.limits_sleep = False  # a wait must ask `sleep_seconds` at every turn

    # An interrupt may come between any two lines, even those of a `finally`. So a caller checks
    # with `admit`, then in one `try` occupies it, works and leaves, and on any exception quits.

    def admit(self) -> None:
        """Raise unless this thread may enter."""
        if self.shut is not None:
            raise Error(f'communicator "{self.name}" {self.shut}')
        thread = system.thread()
        if thread != self.thread:
            heed_eviction()
            self.admit_thread()
        if self.busy or self.borrower == thread:
            raise Error(
                f'communicator "{self.name}" is already in a call, in another thread or around '
                "this callback or signal handler; give each its own with comm.dup()"
            )
        self.thread = thread

    def occupy(self) -> None:
        self.busy = True
        if self.borrower:
            self._await_return()

    def recall(self) -> None:
        """Before touching it outside a call. It is not lent again until `leave`."""
        if self.borrower != system.thread():
            self.is_claimed = True
            self._await_return()

    def _await_return(self) -> None:
        """A long plan stops after its current slice."""
        if not self.borrower:
            return
        try:
            if self.link is not None:
                self.link.recall(True)
            tries = 0
            while self.borrower:
                tries += 1
                if tries < _YIELDS:
                    system.yield_core()
                else:
                    time.sleep(_NAP_SECONDS)
        finally:
            if self.link is not None:
                self.link.recall(False)

    def is_mine(self) -> bool:
        return self.thread == system.thread()

    def lend(self, action: Callable[[Any], object]) -> bool:
        """To a thread that waits elsewhere, for one action. False if it is not to be had."""
        if not (self.is_free() and (self.is_mine() or self.background != NEVER)):
            return False
        try:
            self.borrower = system.thread()
            action(self)
        except BaseException as error:
            self.abandon(error)
            self.note_reported(error)
            raise
        finally:
            self.borrower = 0
        return True

    def take_turn(self) -> None:
        thread = system.thread()
        if self._turn == thread or not (self._turn or self._queueing):
            self._turn = thread
        else:
            self._await_turn(thread)
        self._depth += 1

    def _await_turn(self, thread: int) -> None:
        began = system.now()
        try:
            self._queueing.append(thread)
            while self._turn or self._queueing[0] != thread:
                waited = system.now() - began
                if waited > self.timeout:
                    raise Error(
                        f'another thread has been in a blocking call on "{self.name}" for '
                        f"{self.timeout:g} s; give each thread a communicator of its own"
                    )
                time.sleep(min(waited / 8, _LONGEST_NAP_SECONDS))
            self._turn = thread
        finally:
            self._queueing.remove(thread)

    def end_turn(self) -> None:
        self._depth -= 1
        self.awaits_calls = False
        if not self._depth:
            self._turn = 0

    def is_wanted(self) -> bool:
        """Whether a thread waits for its turn."""
        return len(self._queueing) > 0

    def quit(self, error: BaseException) -> None:
        """Leave with an exception, which may have cut a step short, on its way to the caller."""
        try:
            self.abandon(error)
            self.note_reported(error)
        finally:
            self.leave()

    # What an engine provides.

    def leave(self) -> None:
        raise NotImplementedError

    def admit_thread(self) -> None:
        raise NotImplementedError

    def is_free(self) -> bool:
        """Whether it can be lent."""
        raise NotImplementedError

    def has_work(self) -> bool:
        raise NotImplementedError

    def advance(self, patient: bool) -> bool:
        """Do what can be done, and say whether anything moved. If `patient`, it may spin."""
        raise NotImplementedError

    def drive(self, call: Any) -> bool:
        """Advance one call, and say whether it is done."""
        raise NotImplementedError

    def attend(self, held: list[Any], calls: list[Any], blocking: bool) -> None:
        """Wait for one of the calls, or test them all. The caller has entered `held`."""
        raise NotImplementedError

    def enter_for(self, call: Any, blocking: bool) -> None:
        """Enter, and `attend` to one of its own calls."""
        raise NotImplementedError

    def is_timed(self) -> bool:
        raise NotImplementedError

    def look(self, awaited: Sequence[Awaited], is_poll: bool) -> None:
        """Look for trouble. The caller waits for any one of these calls, or keeps testing them."""
        raise NotImplementedError

    def serve_library(self) -> None:
        """Let the library underneath move the program's own messages."""
        raise NotImplementedError

    def make_room(self, world_rank: int) -> None:
        """Take in the messages that peers may be blocked behind, and this rank's long ones too."""
        raise NotImplementedError

    def is_woken_by_peers(self) -> bool:
        """Whether it can doze on its link, and miss nothing."""
        raise NotImplementedError

    def sleep_seconds(self, moved: bool) -> float:
        raise NotImplementedError

    def wake_thread(self) -> None:
        raise NotImplementedError

    def abandon(self, error: BaseException) -> None:
        raise NotImplementedError

    def drop_calls(self, error: BaseException) -> None:
        """End every open call with this error, and take this rank's buffers back."""
        raise NotImplementedError

    def note_reported(self, error: BaseException) -> None:
        raise NotImplementedError

    def text_of(self, number: int) -> str | None:
        raise NotImplementedError

    def state(self) -> tuple[int, Comm] | None:
        """Its token and its part of the report, if it is in use. Any thread may ask."""
        raise NotImplementedError

    def describe(self, given: Any) -> Operation:
        raise NotImplementedError

    def listen(self) -> Failure | None:
        """As `Faults.listen`."""
        raise NotImplementedError

    def deadlock(self) -> Failure | None:
        """The one that it has failed by."""
        raise NotImplementedError

    def fail_by(self, deadlock: Failure, is_reported: bool) -> None:
        raise NotImplementedError
