"""What a rank's timed communicators have in common: its time, its links and its place."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from pycoll._rehearsal.simulated.journal import Action, Journal
from pycoll._rehearsal.virtual_timeline import VirtualTimeline
from pycoll._trace import timeline
from pycoll._trace.timeline import SLACK_SECONDS, Timeline
from pycoll._util import exits
from pycoll._util.text import format_seconds
from pycoll._util.warnings import warn_once
from pycoll.timing.model import Model
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.group import Group, share
from pycoll.transport.mpi import process

if TYPE_CHECKING or COMPILED:
    from pycoll._rehearsal.board import Board
    from pycoll.transport.shm.segment import SegmentError

Poll = Literal["test", "iprobe"]
Actions = Action | list[Action] | None

_MAX_POLL_GROWTH = 100
# Where polls cost nothing, a loop of them would hold the virtual clock still.
_POLL_FLOOR_SECONDS, _MAX_FLOOR_GROWTH = 10e-9, 1000
_FREE_READINGS = 16  # of a virtual clock that stands still, after which each is like a poll
# So that a hiccup does not warn, both this many calls and this share of calls and time are late.
_LATE_CALLS, _LATE_SHARE = 20, 0.1

of_job: TimedRank | None = None  # for the timing in PYCOLL_TIMING
keeps_journal = False  # set by `pycoll rehearse --simgrid`


class TimedRank:
    """`rank` is this one's number as the timing's stragglers and seeds count."""

    def __init__(self, model: Model, rank: int) -> None:
        self.model, self.rank = model, rank
        self.timeline: Timeline = (
            VirtualTimeline(model.cpu_factor) if model.is_virtual else timeline.real()
        )
        self.free_at = [0.0, 0.0]  # its own links, as a `Clock` has them
        self.board: Board | None = None
        self.hosts: Sequence[int] = ()  # of all ranks, once they have met
        self.shares_link = self.has_begun = False
        self.journal = Journal() if keeps_journal else None
        self.overflow = 0.0  # seconds that sharing receivers' links would add to its collectives
        self.serve: Callable[[], object] | None = None  # what it owes to ranks in MPI's own calls
        self._reading, self._same_readings = 0.0, 0
        self._failed_polls = {"test": 0, "iprobe": 0}
        self._calls = self._late_calls = 0
        self._lost = self._first_call_at = 0.0
        self._may_warn = model.break_even_nbytes is not None

    @property
    def lag(self) -> float:
        return dict(self.model.stragglers).get(self.rank, 0.0)

    def meet(self, group: Group, hosts: Sequence[int], may_share_memory: bool) -> None:
        """Collective, among all the ranks that the timing counts."""
        model, self.hosts = self.model, hosts
        if may_share_memory and model != Model():
            with contextlib.suppress(SegmentError):
                among = functools.partial(share, group)
                self.board = Board(among, group.rank, hosts, model.least_latency)
        queues = model.bandwidth is not None and 1 < len(set(hosts)) < len(hosts)
        if queues and self.board is None and group.rank == 0:
            warn_once(
                "each rank has a link of its own: a host's ranks share one only where all ranks "
                "run on one machine, with the compiled core"
            )
        self.shares_link = queues and self.board is not None and hosts.count(hosts[self.rank]) > 1
        if isinstance(self.timeline, VirtualTimeline):
            self.timeline.board = self.board

    def wtime(self) -> float:
        reading = self.timeline.read()
        self._same_readings = self._same_readings + 1 if reading == self._reading else 0
        if self.model.wtime:
            self.pause(self.model.wtime)
        elif (turn := self._same_readings - _FREE_READINGS) > 0 and self.model.is_virtual:
            self.skip(reading + _POLL_FLOOR_SECONDS * min(turn, _MAX_FLOOR_GROWTH), 0.0)
        self._reading = self.timeline.time
        return reading

    def pause(self, seconds: float) -> None:
        """Outside any call."""
        until = self.timeline.read() + seconds
        while not self.model.is_virtual and (left := until - time.monotonic()) > 0:
            if left > 2 * SLACK_SECONDS:  # a sleep overshoots by about half this
                time.sleep(left - 2 * SLACK_SECONDS)
        self.skip(until, math.inf)

    def skip(self, moment: float, transferring: float) -> None:
        """For time that no message of the journal accounts for."""
        if self.journal is not None:
            self.journal.slept += max(moment - self.timeline.time, 0.0)
        self.timeline.reach(moment, transferring)

    def take_on(
        self, moment: float, transferring: float, free_at: list[float] | None, actions: Actions
    ) -> None:
        """The end of a call that it has waited for, and when that left its links free."""
        self.timeline.reach(moment, transferring)
        self.timeline.is_polling = False
        if free_at is not None:
            self.free_at[:] = map(max, self.free_at, free_at)
        self.write_down(actions)

    def write_down(self, actions: Actions) -> None:
        if self.journal is not None and actions is not None:
            self.journal.slept += self.timeline.take_slept()
            self.journal.add(self.timeline.computing, actions)

    def poll_seconds(self, kind: Poll) -> float:
        turn = self._failed_polls[kind] + 1
        seconds: float = getattr(self.model, kind)
        if not seconds and self.model.is_virtual:
            return _POLL_FLOOR_SECONDS * min(turn, _MAX_FLOOR_GROWTH)
        return seconds * (min(turn, _MAX_POLL_GROWTH) if self.model.grows else 1)

    def count_poll(self, kind: Poll, success: bool) -> None:
        self._failed_polls[kind] = 0 if success else self._failed_polls[kind] + 1
        self.timeline.is_polling = not success

    def count_call(self, late: float) -> None:
        """On the real clock, a call has ended so much after the model's time."""
        self._calls += 1
        self._first_call_at = self._first_call_at or time.monotonic()
        if late <= SLACK_SECONDS or not self._may_warn:
            return
        self._late_calls += 1
        self._lost += late - SLACK_SECONDS
        elapsed = time.monotonic() - self._first_call_at
        often = self._late_calls >= max(_LATE_CALLS, _LATE_SHARE * self._calls)
        if often and self._lost > _LATE_SHARE * elapsed:
            self._may_warn = False
            if self.board.is_first_to_warn() if self.board else not self.rank:
                warn_once(
                    f"this machine cannot keep up with the timing: rank {self.rank} has fallen "
                    f"{format_seconds(self._lost)} behind in {format_seconds(elapsed)}, so the job "
                    "is slower than the model. `pycoll rehearse` keeps time on a virtual clock"
                )


def begin_job(model: Model) -> TimedRank:
    """Its clock starts now, which may be before its rank is known."""
    global of_job
    of_job = TimedRank(model, -1)
    if isinstance(virtual := of_job.timeline, VirtualTimeline):
        exits.actions.insert(0, virtual.stop)
    return of_job


def find(model: Model, group: Group, is_own: bool) -> TimedRank:
    """PYCOLL_TIMING describes the job, and a keyword the communicator that it is given to."""
    if is_own:
        return TimedRank(model, group.rank)
    found = of_job if of_job is not None and of_job.model == model else begin_job(model)
    if found.rank < 0:
        found.rank = group.world_rank
        if isinstance(found.timeline, VirtualTimeline) and process.is_running():
            process.before_finalize(found.timeline.stop)
    return found
