"""Looks for trouble on one communicator, fails all its calls together, and keeps the cause."""

from __future__ import annotations

import copy
import time
import traceback
from typing import Any

from pycoll._faults import calllog
from pycoll._faults.control import PERSISTENT, Control, ControlMessage, Failure
from pycoll._faults.monitor import Monitor
from pycoll._faults.view import Awaited, View
from pycoll.errors import CollectiveTimeoutError, Error, MismatchError
from pycoll.transport import channel
from pycoll.transport.signals import ForeignMessageError, Work

_LOSS_SECONDS = 1.0
_TRACEBACK_LENGTH = 3000
_RECENT_CALLS = 4


class Faults:
    def __init__(self, view: View) -> None:
        self._view = view
        mailbox = channel.Mailbox(view.lane(channel.CONTROL))
        self.control = Control(mailbox, view.rank, view.size, view.link)
        self.monitor = Monitor(view, self.control, self.tell)
        self.guards: list[int] = []  # the first call of each that this rank is inside
        self.failure: Failure | None = None
        self.cause: BaseException | None = None  # the failure as this rank raises it
        self.cause_reported = False
        self._loss: Failure | None = None

    def close(self) -> None:
        """The cause outlives the communicator, but its memory must not."""
        del self.control, self.monitor

    # Telling the caller.

    def require_health(self) -> None:
        if self.cause is None:
            return
        self.cause_reported = True
        if isinstance(self.cause, MismatchError) or type(self.cause).__module__ == "pycoll":
            raise copy.copy(self.cause)
        summary = "".join(traceback.format_exception_only(self.cause)).strip()
        raise Error(f'communicator "{self._view.name}" has failed: {summary}') from self.cause

    def reported(self, error: BaseException) -> None:
        self.cause_reported |= error is self.cause

    def news(self, last_call: int) -> BaseException | None:
        """The failure, if this rank has not seen it and it concerns calls that this rank made."""
        if self.failure is None or self.cause_reported:
            return None
        waited_in_vain = isinstance(self.cause, CollectiveTimeoutError)
        return self.cause if self.failure.since <= last_call or waited_in_vain else None

    # Telling the peers.

    def tell(self, kind: Any, entries: int = _RECENT_CALLS, **details: Any) -> None:
        view, neighbours = self._view, self._view.neighbours()
        recent = view.log.recent(entries)
        message = ControlMessage(
            kind, self.control.epoch, view.current, recent, guards=tuple(self.guards), **details
        )
        self.control.tell(
            lambda peer: message._replace(
                counts=view.counts_for(peer),
                entries=recent[-_RECENT_CALLS:] if peer in neighbours else recent,
            )
        )

    # Looking.

    def glance(self) -> None:
        """At the start of a call: take in messages, so that none piles up or goes unheeded."""
        self.control.poll(PERSISTENT)
        if self._view.has_calls() and self.control.troubled and (failure := self.monitor.verdict()):
            self.fail(failure)

    def look(self, request: Awaited | None, moves: int, awaited: bool, delayed: bool) -> None:
        """While calls are open. `moves` grows whenever the one that matters gets further."""
        self.control.poll()
        if request is None:
            failure = self.monitor.verdict()
        else:
            if delayed:
                self.monitor.waited = 0.0
            failure = self.monitor.watch(request, moves, awaited)
        if failure := failure or self._loss:
            self.fail(failure)

    def suspect(self, foreign: ForeignMessageError) -> None:
        entry = calllog.entry_of(foreign.label)
        self.control.note(foreign.peer, [entry] if entry else [])
        self.monitor.suspect()

    # Failing.

    def await_reason(self, peer: int) -> Work[None]:
        """A peer that gave up says why in a moment. Failing that, it is dead or unreadable."""
        deadline = time.monotonic() + _LOSS_SECONDS
        while time.monotonic() < deadline:
            yield None
        text = f"rank {self._view.rank} could not read the memory of rank {peer}"
        # Left for the next look: failing here would close the generator that is running.
        self._loss = Failure("peer", text, self._view.current, peer)
        while True:
            yield None

    def fail(self, failure: Failure, cause: BaseException | None = None) -> None:
        """Fail every open call, and tell the other ranks. The first cause stays."""
        if self.failure:
            return
        self.failure, self.cause = failure, cause or failure.error(self._view.rank)
        self.cause_reported, self._loss = False, None
        try:
            self.tell("failed", failure=failure)  # while the queue still shows the current call
        finally:
            self._view.drop_calls(self.cause)

    def abandon(self, error: BaseException) -> None:
        """Fail because of an exception on this rank."""
        view = self._view
        if isinstance(error, MismatchError) and view.has_calls():
            self.fail(Failure("mismatch", str(error), view.current), error)
        elif not self.failure:
            story = "".join(traceback.format_exception(error)).rstrip()[-_TRACEBACK_LENGTH:]
            text = f'rank {view.rank} failed while using communicator "{view.name}":\n{story}'
            self.fail(Failure("peer", text, view.current, view.rank), error)

    def recover(self) -> None:
        """All ranks have drained their lanes and met."""
        self.control.next_epoch()
        self.monitor.reset()
        self.failure = self.cause = None
