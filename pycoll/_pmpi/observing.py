"""Timing and tracing the calls that MPI runs, among some ranks."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from pycoll._pmpi import layer
from pycoll._pmpi.comms import Comms
from pycoll._pmpi.pacing import Pacer
from pycoll._pmpi.stamps import Mail
from pycoll._pmpi.tracing import Tracer
from pycoll._rehearsal import timed_rank
from pycoll._rehearsal.accounts import Books
from pycoll._rehearsal.virtual_timeline import Sleep, VirtualTimeline
from pycoll._session import config, session, tracing
from pycoll._trace import timeline
from pycoll._util.own_work import own_work
from pycoll._util.warnings import warn_once
from pycoll.errors import ConfigError
from pycoll.timing.timing import as_timing


def start_clock() -> None:
    """A virtual one runs from the program's first line."""
    with contextlib.suppress(ConfigError):  # the set-up says so, on all ranks at once
        timing = config.setting("timing", as_timing)
        if timing is not None and timing._model.is_virtual:
            clock = timed_rank.begin_job(timing._model).timeline
            assert isinstance(clock, VirtualTimeline)
            time.sleep = Sleep(clock)  # type: ignore[assignment]


class Observation:
    """Making it is collective. A communicator of pycoll's joins the ranks' clocks and traces."""

    @own_work()
    def __init__(self, ranks: Any, books: Books | None = None) -> None:
        self._session = session.begin(ranks, {"progress": "calls"}, borrows=True)
        self._books, self._recording = books, tracing.whole_job()
        context = self._session.context
        comms = Comms(context, self._recording, self._leave_out)
        self._observer: Tracer = Tracer(comms, timeline.real())
        self._mail: Mail | None = None
        if context.timed_rank is not None:
            self._mail = Mail(self._session.engine.connection.group.for_lanes().handle())
            self._observer = Pacer(comms, context.timed_rank, context.clock_offset, self._mail)

    def _leave_out(self, what: str) -> None:
        if self._books is None or not self._books.is_kept:
            warn_once(f"not timed or traced: {what}")
        elif self._books.is_on:
            self._books.left_out[what] = None

    def resume(self) -> None:
        layer.observe(self._observer)

    def suspend(self) -> None:
        layer.observe(None)

    def clear(self) -> None:
        if self._recording is not None:
            with own_work():  # which ends a stretch of computing
                self._recording.clear()

    def count(self, is_on: bool) -> None:
        if self._recording is not None:
            with own_work():
                self._recording.log.is_paused = not is_on

    @own_work()
    def close(self) -> None:
        """Collective."""
        if self._mail is not None:
            self._observer.close()
            self._mail.close()
        self._session.close_later()
