"""Everything that one communicator owns, from its set-up to its close."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from pycoll._calls.collective import meeting
from pycoll._calls.door import Door
from pycoll._faults import calllog
from pycoll._runtime import progress
from pycoll._runtime.call import Call, Scripted
from pycoll._runtime.connection import Connection, Member
from pycoll._runtime.engine import Engine
from pycoll._runtime.settings import Settings
from pycoll._runtime.worker import CLOSED
from pycoll._session import ending, guard, lifetime, tracing
from pycoll._session.bootstrap import connect
from pycoll._session.config import Config, read_config, trace_path
from pycoll._session.context import Context, Offer
from pycoll._system import hardware, stacks, status
from pycoll._trace import profiler
from pycoll._util.text import at_site
from pycoll._util.warnings import Reminder, warn_of_wait
from pycoll.errors import CollectiveTimeoutError, Error
from pycoll.transport.group import Group, Wait, share
from pycoll.transport.mpi import children, process
from pycoll.transport.mpi.group import group_of
from pycoll.transport.signals import Work

_TESTS = 64  # of a collective that is about to end, before it is worth making a call to wait in
_SET_UP_SECONDS = 2.0  # MPI may be making its first connections, which no short timeout allows for


def begin(mpi_comm: Any, keywords: Mapping[str, Any], borrows: bool = False) -> Session:
    """If it `borrows` the communicator, it makes no duplicate of it that the program could see."""
    if bystander := children.bystander():
        return _of_bystander(*bystander)
    parent = group_of(mpi_comm, borrows)
    config = read_config(keywords, parent.world_rank)
    if config.settings.progress == "thread":
        config = config._replace(problem=process.obstacle_to_threads())
    return begin_on(parent, config)


def begin_on(parent: Group, config: Config) -> Session:
    ending.install(parent)
    status.begin(parent.world_rank, parent.world_size, 0)
    _meet(parent, config.settings)
    parent.open_roll_call()
    (context, connection), trace = connect(parent, config, calllog.NBYTES), trace_path()
    if parent.size == parent.world_size:
        status.begin(parent.world_rank, parent.world_size, connection.token)
    context.may_keep_spares = bool(context.arena and not (context.timed_rank or trace))
    return Session.of(context, connection, parent.name, trace, is_child=False).opened()


def first_wait(rank: int, settings: Settings) -> Wait:
    """For a group that has collectives to make before `begin_on`."""
    return functools.partial(_wait_alone, rank, settings, settings.timeout)


def _meet(group: Group, settings: Settings) -> None:
    timeout, wait = settings.timeout, functools.partial(_wait_alone, group.rank, settings)
    group.wait_by(functools.partial(wait, timeout), timeout < math.inf)
    group.barrier()
    group.wait_by(functools.partial(wait, max(timeout, _SET_UP_SECONDS)), timeout < math.inf)


def _wait_alone(rank: int, settings: Settings, timeout: float, done: Callable[[], bool]) -> None:
    """Before there is an engine, wait as one does: asleep, and not for ever in silence."""
    deadline = time.monotonic() + timeout
    what = at_site("to make a communicator", stacks.here())
    reminder = Reminder(lambda: warn_of_wait(rank, f"for all {what}"))

    def met() -> bool:
        if done():
            return True
        guard.raise_if_failed()
        if time.monotonic() > deadline:
            message = f"not every rank came within {timeout:g} s {what}"
            raise CollectiveTimeoutError(message, missing=[])
        if timeout == math.inf:
            reminder.check()
        return False

    progress.wait_until(met, sleeps=settings.wait == "sleep")


def _wait_in(engine: Engine, done: Callable[[], bool]) -> None:
    """As one of the engine's calls, which hears of a peer's failure."""

    def script() -> Work[None]:
        while not done():
            yield None

    for _ in range(1 if engine.crowded else _TESTS):
        if done():
            return
    engine.call(Scripted(None, script(), "making a communicator"))


def _of_bystander(rank: int, size: int) -> Session:
    members = [Member(0, place, 0, place) for place in range(size)]
    caches = hardware.affinity().caches
    context = Context(
        Settings(), members, rank, caches, crowded=False, crowded_here=False, cache_share=0
    )
    group: Any = SimpleNamespace(rank=rank, size=size, no_rank=-1)
    session = Session.of(context, context.connect_first(group, 0), "world", None, is_child=False)
    session.engine.retire(
        f"belongs to rank {rank}, and only ranks can communicate, not their children"
    )
    return session


class Session:
    """`trace` is the path of the whole job's trace, if there is one."""

    def __init__(self, context: Context, engine: Engine, trace: str | None, is_child: bool) -> None:
        self.context, self.engine, self.trace, self.door = context, engine, trace, Door(engine)
        self._may_keep = is_child and context.may_keep_spares  # its engine, once it is closed
        self._is_kept, self._children, self.has_lent_handle = False, 0, False
        context.sessions[self.door] = None

    @classmethod
    def of(
        cls, context: Context, connection: Connection, name: str, trace: str | None, is_child: bool
    ) -> Session:
        placement = context.placement(connection.group.rank, connection.members)
        engine = Engine(connection, name, placement.router)
        if context.timed_rank is not None:
            from pycoll._rehearsal.pacing import Pacer

            engine.observe(Pacer(engine, context.timed_rank, context.clock_offset))
        elif profiler.meter is not None and profiler.meter.counts:
            engine.observe(profiler.Profiler(engine))
        return cls(context, engine, trace, is_child)

    def opened(self, meets: bool = True) -> Session:
        """Once all ranks have it. Otherwise one could wait at exit for a rank that never had."""
        engine, group = self.engine, self.engine.connection.group
        try:
            lifetime.register(engine)
            if meets:
                self._meet_peers()
            self._allow_thread()
        except BaseException as error:
            lifetime.disclaim(engine, error)
            raise
        group.wait_by(functools.partial(_wait_in, engine), engine.timeout < math.inf)
        if self.trace is not None:
            tracing.join_whole_job(engine, self.trace, self._untimed_twin)
        return self

    def renewed(self, spare: Engine, name: str, group: Group | None) -> Session:
        """A child, on an engine that all its ranks have kept."""
        del lifetime.spare[spare]
        spare.renew(name)
        if group is not None:
            spare.connection.group = group
        return Session(self.context, spare, None, True)

    def _allow_thread(self) -> None:
        """On the virtual clock requests overlap as it is, and the thread's time would count."""
        engine, mode = self.engine, self.engine.settings.progress
        if mode != "calls" and not (engine.observer is not None and engine.observer.is_virtual):
            if mode == "thread" or engine.connection.group.allows_threads():
                engine.allow_thread(at_once=mode == "thread")

    def _meet_peers(self) -> None:
        """Within a host, by a mark in each rank's call log, which is quicker than MPI's barrier."""
        engine, group = self.engine, self.engine.connection.group
        if not engine.one_memory:
            group.barrier()
            return
        engine.link.set_mark(calllog.OPENED_AT, 1)
        group.wait(functools.partial(engine.link.have_all_marked, calllog.OPENED_AT))

    def _untimed_twin(self) -> Engine:
        ours = self.engine.connection
        group, plain = ours.group.dup(), {"settings": Settings(), "table": None, "timed_rank": None}
        context = self.context.over_lanes(group, ours.members, **plain)
        offers = [Offer(*words) for words in share(group, tuple(context.offer()))]
        twin = context.connect(group, ours.members, offers, 0)
        return Session.of(context, twin, "trace", None, is_child=False).opened().engine

    @property
    def closed(self) -> bool:
        return self._is_kept or self.engine.shut == CLOSED

    def open_engine(self) -> Engine:
        if self._is_kept:
            raise Error(f'communicator "{self.door.name}" {CLOSED}')
        if self.engine.shut:
            self.engine.admit()  # raises
        return self.engine

    def handle(self) -> Any:
        """The program may do anything with it, so it is freed with this communicator."""
        group, self._may_keep = self.open_engine().connection.group, False
        self.has_lent_handle = True
        return group.handle()

    def lacks_spare_core(self) -> bool:
        """Whether all its data moves through memory, with no core for a thread to do that."""
        return self.engine.one_memory and not self.context.has_spare_core

    def count_child(self) -> int:
        self._children += 1
        return self._children

    # Closing.

    def close(self, error: BaseException | None = None) -> None:
        if self._is_kept:
            return
        engine = self.engine
        if error is None and self._may_keep and engine.is_reusable():
            engine.link.set_mark(calllog.KEPT_AT, 1)
        try:
            lifetime.close(engine, error, self._keep)
        finally:
            self._forget()

    def close_later(self) -> None:
        """Without waiting for the other ranks, as MPI frees a communicator. It may be repeated."""
        engine = self.engine
        if self.door not in self.context.sessions:
            return
        if self._may_keep and engine.is_reusable():
            self._keep(engine.start_aside(meeting(engine, "close")))
        else:
            lifetime.close_later(engine)
        self._forget()

    def close_alone(self, error: BaseException | None, seconds: float) -> BaseException | None:
        """See `lifetime.close_alone`."""
        return lifetime.close_alone(self.engine, error, seconds)

    def _keep(self, closing: Call) -> None:
        self._is_kept = True
        self.door.shut()
        self.context.spares.keep(self.engine, closing)

    def _forget(self) -> None:
        self.context.sessions.pop(self.door, None)
        if not self.context.sessions:
            self.context.spares.give_up_all()
