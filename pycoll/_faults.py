"""Looks for trouble on one communicator, fails all its calls together, and keeps the cause."""

from __future__ import annotations

import copy
import time
import traceback
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from pycoll import _progress
from pycoll._notices import PERSISTENT, Failure, Notice
from pycoll._protocols import Channel
from pycoll.errors import CollectiveTimeoutError, Error, MismatchError
from pycoll.transport.signals import Work

if TYPE_CHECKING:
    from pycoll._engine import Engine
    from pycoll.requests import Request

_GLANCE_SECONDS = 0.05  # between looks when nothing waits
_MOURN_SECONDS = 1.0
_TRACEBACK_LENGTH = 3000


class Faults:
    """It outlives its engine's close, so it holds none of the engine's memory."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.guards: list[int] = []  # the first call of each that this rank is inside
        self.failure: Failure | None = None
        self.cause: BaseException | None = None  # the failure as this rank raises it
        self.cause_reported = False
        self.looked_at = 0.0
        self._loss: Failure | None = None

    # Telling the caller.

    def require_health(self) -> None:
        if self.cause is None:
            return
        self.cause_reported = True
        if isinstance(self.cause, MismatchError) or type(self.cause).__module__ == "pycoll":
            raise copy.copy(self.cause)
        summary = "".join(traceback.format_exception_only(self.cause)).strip()
        raise Error(f'communicator "{self._engine.name}" has failed: {summary}') from self.cause

    def reported(self, error: BaseException) -> None:
        self.cause_reported |= error is self.cause

    def news(self, last_call: int) -> BaseException | None:
        """The failure, if this rank has not seen it and it concerns calls that this rank made."""
        if self.failure is None or self.cause_reported:
            return None
        waited_in_vain = isinstance(self.cause, CollectiveTimeoutError)
        return self.cause if self.failure.since <= last_call or waited_in_vain else None

    # Telling the peers.

    @property
    def channels(self) -> list[Channel]:
        return [self._engine.link, *self._engine.services]

    def tell(self, kind: Any, entries: int = 4, **details: Any) -> None:
        engine, bulletin = self._engine, self._engine.bulletin
        notice = Notice(
            kind, bulletin.epoch, engine.current, engine.ledger.recent(entries), **details
        )
        bulletin.tell(
            notice._replace(guards=tuple(self.guards)),
            lambda peer: tuple(channel.sent[peer] for channel in self.channels),
        )

    # Looking.

    def unheard(self) -> Collection[int]:
        """The peers whose messages the running plan still lacks."""
        engine = self._engine
        needs = engine.executor.still_needs() or (engine.core.still_needs() if engine.core else ())
        near = engine.executor.neighbours
        return [peer for peer in needs if peer in near or not engine.link.has_message(peer)]

    def has_all_from(self, peer: int, counts: tuple[int, ...]) -> bool:
        pairs = zip(self._engine.services, counts[1:], strict=True)
        return all(service.received[peer] >= count for service, count in pairs)

    def glance(self) -> None:
        """At the start of a call: take in notices, so that they neither pile up nor go unheeded."""
        engine, now = self._engine, time.monotonic()
        rung = engine.core and engine.core.answer_doorbell()
        if rung or now > self.looked_at + _GLANCE_SECONDS:
            self.looked_at = now
            engine.bulletin.poll(PERSISTENT)
        if engine.queue and engine.bulletin.troubled and (failure := engine.monitor.verdict()):
            self.fail(failure)

    def look(self, awaited: list[Request[Any]]) -> None:
        """While requests are open. The caller waits for those in `awaited`, last first."""
        engine, monitor = self._engine, self._engine.monitor
        self.looked_at = time.monotonic()
        engine.bulletin.poll()  # this also drives the user's own MPI requests
        while awaited and awaited[-1]._done:
            awaited.pop()
        errand = awaited[-1] if awaited and awaited[-1]._entry is None else None
        request = errand or (engine.queue[0] if engine.queue else None)
        if request is None:
            failure = monitor.verdict()
        else:
            moves = engine.service_moves() if errand else engine.plan_moves()
            if engine.wake_at is not None:
                monitor.waited = 0.0  # delayed on purpose
            failure = monitor.watch(request, moves, awaited=bool(awaited))
            if monitor.waited > _progress.POLL_SECONDS:
                for service in engine.services:
                    service.serve(stalled=True)
        if failure := failure or self._loss:
            self.fail(failure)

    # Failing.

    def mourn(self, peer: int) -> Work[None]:
        """A peer that gave up says why in a moment. Failing that, it is dead or unreadable."""
        deadline = time.monotonic() + _MOURN_SECONDS
        while time.monotonic() < deadline:
            yield None
        text = f"rank {self._engine.rank} could not read the memory of rank {peer}"
        # Left for the next look: failing here would empty the queue that is being driven.
        self._loss = Failure("peer", text, self._engine.current, peer)
        while True:
            yield None

    def fail(self, failure: Failure, cause: BaseException | None = None) -> None:
        """Fail every open request, and tell the other ranks. The first cause stays."""
        if self.failure:
            return
        engine = self._engine
        self.failure, self.cause = failure, cause or failure.error(engine.rank)
        self.cause_reported, self._loss = False, None
        if engine.core:
            engine.core.abandon()
        self.tell("failed", failure=failure)  # while the queue still shows the current call
        engine.drop_requests(self.cause)

    def abandon(self, error: BaseException, since: int | None = None) -> None:
        """Fail because of an exception on this rank."""
        engine = self._engine
        since = engine.current if since is None else since
        if isinstance(error, MismatchError) and engine.queue:
            self.fail(Failure("mismatch", str(error), since), error)
        elif not self.failure:
            story = "".join(traceback.format_exception(error)).rstrip()[-_TRACEBACK_LENGTH:]
            text = f'rank {engine.rank} failed while using communicator "{engine.name}":\n{story}'
            self.fail(Failure("peer", text, since, engine.rank), error)
