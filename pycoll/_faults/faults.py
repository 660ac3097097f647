"""Looks for trouble on one communicator, fails all its calls together, and keeps the cause."""

from __future__ import annotations

import copy
import os
import time
import traceback
from collections.abc import Collection
from typing import Any

from pycoll._faults import calllog
from pycoll._faults.control import DEAD, PERSISTENT, Control, ControlMessage, Failure
from pycoll._faults.monitor import Monitor
from pycoll._faults.view import Awaited, View
from pycoll._faults.whereabouts import Whereabouts
from pycoll._system import libraries, stacks
from pycoll._util.interrupts import follows_interrupt, is_interrupt
from pycoll._util.text import at_site, who_said_what
from pycoll.errors import CollectiveTimeoutError, Error, MismatchError
from pycoll.transport import channel
from pycoll.transport.signals import ForeignMessageError, Work

_LOSS_SECONDS = 1.0
# A launcher signals its ranks one by one. If the first to stop failed the others at once, they
# would get a PeerError in place of the signal that their handlers wait for.
_SIGNAL_SKEW_SECONDS = 0.5
_TRACEBACK_LENGTH = 3000
_RECENT_CALLS = 4
# The code of the transport that moves frames, as against that which only plans or keeps records.
_LANES = tuple(
    os.path.join(os.path.dirname(channel.__file__), name)
    for name in ("channel.", "relay.", "core/executor.", "mpi/", "shm/", "torch/")
)


class Faults:
    def __init__(self, view: View) -> None:
        self._view = view
        mailbox = channel.Mailbox(view.lane(channel.CONTROL))
        self.control = Control(mailbox, view.rank, view.size, view.link)
        self.whereabouts = Whereabouts(view, self.control, self.tell)
        self.monitor = Monitor(view, self.control, self.tell, self.whereabouts)
        self.guards: list[int] = []  # the first call of each that this rank is inside
        self.failure: Failure | None = None
        self.cause: BaseException | None = None  # the failure as this rank raises it
        self.cause_reported = False
        self._loss: Failure | None = None
        self._torn = False
        self._held_until: float | None = None

    def close(self) -> None:
        """The cause outlives the communicator, but its memory must not."""
        del self.control, self.monitor, self.whereabouts

    @property
    def current(self) -> int:
        """The first collective that this rank has not finished."""
        return self._view.current

    # Telling the caller.

    def require_health(self) -> None:
        if self.cause is None:
            return
        self.cause_reported = True
        if isinstance(self.cause, MismatchError) or type(self.cause).__module__ == "pycoll":
            raise copy.copy(self.cause)
        summary = "".join(traceback.format_exception_only(self.cause)).strip()
        raise Error(f'communicator "{self._view.name}" has failed: {summary}') from self.cause

    @property
    def is_ending(self) -> bool:
        return self.failure is not None and self.failure.is_ending

    @property
    def missing(self) -> Collection[int]:
        """The ranks that are dead or frozen, and so not to be waited for."""
        if (failure := self.failure) is None:
            return ()
        if failure.kind == "timeout":
            return failure.missing or self.control.staying()
        return [failure.rank] if failure.since == DEAD else ()

    @property
    def is_torn(self) -> bool:
        """Whether an interrupt came in the midst of a lane's work, so that it may never drain."""
        return self._torn or self.control.may_have_missed

    def note_interrupt(self, error: BaseException) -> None:
        """No signal's handler runs in a compiled lane, so this concerns plain Python."""
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        self._torn |= is_interrupt(error) and any(file.startswith(_LANES) for file in files)

    def reported(self, error: BaseException) -> None:
        self.cause_reported |= error is self.cause

    def news(self, last_call: int) -> BaseException | None:
        """The failure, if this rank has not seen it and it concerns calls that this rank made."""
        if self.failure is None or self.cause_reported or self.failure.kind == "interrupted":
            return None
        waited_in_vain = isinstance(self.cause, CollectiveTimeoutError)
        return self.cause if self.failure.since <= last_call or waited_in_vain else None

    def parting_news(self, last_call: int) -> BaseException | None:
        """For ranks that leave one by one: each holds its calls against those that went before."""
        if self.failure is not None:
            return None
        self.control.poll(PERSISTENT)
        failure = self.monitor.difference(last_call)
        return self._error(failure, None) if failure else None

    # Telling the peers.

    def tell(
        self, kind: Any, entries: int = _RECENT_CALLS, only: Collection[int] = (), **details: Any
    ) -> None:
        view, neighbours = self._view, self._view.neighbours()
        recent = view.log.recent(entries)
        message = ControlMessage(
            kind, self.control.epoch, view.current, recent, guards=tuple(self.guards), **details
        )
        self.control.tell(
            lambda peer: message._replace(
                counts=view.counts_for(peer),
                entries=recent[-_RECENT_CALLS:] if peer in neighbours else recent,
                to_all=not only,
            ),
            only or self.control.peers,
        )

    # Looking.

    def poll_control(self) -> None:
        """At the start of a call: take in messages, so that none piles up or goes unheeded."""
        self.control.poll(PERSISTENT)
        if self._view.has_calls() and self.control.troubled and (failure := self.monitor.verdict()):
            self._conclude(failure, None)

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
            self._conclude(failure, request)

    @property
    def is_concluding(self) -> bool:
        """Whether some other error is about to be raised."""
        return self.monitor.suspects or self._held_until is not None

    def listen(self) -> Failure | None:
        """In a wait that has lasted: answer questions, and give any deadlock that is told of."""
        if not self.is_torn:
            self.control.poll()
            self.whereabouts.answer()
        heard = [message.failure for message in self.control.failures.values()]
        return next((each for each in heard if each and each.kind == "deadlock"), None)

    def fail_by(self, deadlock: Failure, is_reported: bool) -> None:
        """If it names this communicator."""
        if self.failure is None and (ours := self._as_ours(deadlock)):
            self.fail(ours)
            self.cause_reported = is_reported

    def _as_ours(self, deadlock: Failure) -> Failure | None:
        for token, epoch, awaited in deadlock.comms:
            if (token, epoch) == (self._view.token, self.control.epoch):
                ranks = {each.world_rank: rank for rank, each in enumerate(self._view.members)}
                return deadlock._replace(missing=tuple(ranks[each] for each in awaited))
        return None

    def _conclude(self, failure: Failure, request: Awaited | None) -> None:
        if failure.is_ending and not self._view.is_closing():
            self._held_until = self._held_until or time.monotonic() + _SIGNAL_SKEW_SECONDS
            if time.monotonic() < self._held_until:
                return
        self.fail(failure, self._error(failure, request))

    def _error(self, failure: Failure, request: Awaited | None) -> Error:
        if failure.row is not None:
            said = self.whereabouts.last_calls(request)
            said |= {failure.rank: failure.row} if failure.row else {}
            heading, *story = failure.text.split("\n")
            rows = [who_said_what(said)] if said else []
            failure = failure._replace(text="\n".join([heading, *rows, *story]))
        return failure.error(self._view.rank)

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
        self._loss = Failure("peer", text, self._view.current, peer, row="")
        while True:
            yield None

    def fail(self, failure: Failure, cause: BaseException | None = None) -> None:
        """Fail every open call, and tell the other ranks. The first cause stays."""
        if not self.failure:
            self.cause_reported, self._loss = False, None
            self.failure, self.cause = failure, cause or self._error(failure, None)
        assert self.cause is not None
        if not self._view.has_failed:  # even if an interrupt cut an earlier try short
            self.tell("failed", failure=self.failure)  # while the queue shows the current call
            self._view.drop_calls(self.cause)

    def abandon(self, error: BaseException) -> None:
        """Fail because of an exception on this rank."""
        view = self._view
        try:
            self.note_interrupt(error)
            if isinstance(error, MismatchError) and view.has_calls():
                self.fail(Failure("mismatch", str(error), view.current), error)
                return
            story = "".join(traceback.format_exception(error)).rstrip()[-_TRACEBACK_LENGTH:]
            text = f'rank {view.rank} failed while using communicator "{view.name}":\n{story}'
            stopped = isinstance(error, SystemExit) or follows_interrupt(error)
            kind: Any = "interrupted" if stopped else "peer"
            row = at_site(f"raised {type(error).__name__}", _site_of(error))
            self.fail(Failure(kind, text, view.current, view.rank, row=row), error)
        finally:
            if self.cause is not None and not view.has_failed:  # the peers could not be told
                view.drop_calls(self.cause)

    def recover(self) -> None:
        """All ranks have drained their lanes and met."""
        self.control.next_epoch()
        self.monitor.reset()
        self.failure = self.cause = self._held_until = None


def _site_of(error: BaseException) -> str:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not libraries.is_library(path := frame.f_code.co_filename):
            return f"{os.path.basename(path)}:{line}"
    return stacks.here()
