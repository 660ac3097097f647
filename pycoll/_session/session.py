"""Everything that one communicator owns, from its set-up to its close."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from pycoll._calls import pickles
from pycoll._faults import calllog
from pycoll._rehearsal.pacing import Pacer
from pycoll._runtime import progress
from pycoll._runtime.buffers import integer
from pycoll._runtime.call import Scripted
from pycoll._runtime.engine import Engine
from pycoll._runtime.planner import Planner
from pycoll._runtime.router import Router
from pycoll._session import ending, guard, lifetime, tracing
from pycoll._setup.connection import Connection
from pycoll._setup.family import NO_OFFER, Family, Member, Offer
from pycoll._setup.introduction import Wishes, connect, read_wishes
from pycoll._setup.settings import Settings, trace_path
from pycoll._util.interrupts import is_interrupt
from pycoll._util.warnings import Reminder, warn_of_wait
from pycoll._windows.exposure import Exposure, agree_on_shape
from pycoll.errors import CollectiveTimeoutError, Error
from pycoll.transport import hardware
from pycoll.transport.group import Group, Wait, share
from pycoll.transport.mpi import children, process
from pycoll.transport.mpi.group import group_of
from pycoll.transport.signals import Work

_TESTS = 64  # of a collective that is about to end, before it is worth making a call to wait in
_SET_UP_SECONDS = 2.0  # MPI may be making its first connections, which no short timeout allows for
_UNDEFINED = -32766  # MPI.UNDEFINED, in MPICH's family and in Open MPI
_Child = TypeVar("_Child", bound="Session | None")


def begin(mpi_comm: Any, keywords: Mapping[str, Any]) -> Session:
    if bystander := children.bystander():
        return _of_bystander(*bystander)
    parent = group_of(mpi_comm)
    wishes = read_wishes(keywords, parent.world_rank)
    if wishes.settings.progress == "thread":
        wishes = wishes._replace(problem=process.obstacle_to_threads())
    return begin_on(parent, wishes)


def begin_on(parent: Group, wishes: Wishes) -> Session:
    ending.install(parent)
    _meet(parent, wishes.settings)
    parent.open_roll_call()
    return Session(connect(parent, wishes, calllog.NBYTES), parent.name, trace_path()).opened()


class Ancestry(NamedTuple):
    """This rank in a family of communicators."""

    family: Family
    member: Member


def adopt(ancestry: Ancestry, mpi_comm: Any) -> Session:
    """Cheaper than `begin`, for ranks that all belong to one family."""
    parent, family = group_of(mpi_comm), ancestry.family
    _meet(parent, family.settings)
    group = parent.dup()
    mine = (ancestry.member, family.offer(), os.urandom(6))
    members, offers, tokens = zip(*share(group, mine), strict=True)
    family = family.for_child(offers, group.rank, functools.partial(share, group))
    rows = [row for row, _ in offers]
    connection = Connection(family, group, members, rows, int.from_bytes(tokens[0]))
    return Session(connection, parent.name, trace_path()).opened()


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
    reminder = Reminder(lambda: warn_of_wait(rank, "for all to make a communicator"))

    def met() -> bool:
        if done():
            return True
        guard.raise_if_failed()
        if time.monotonic() > deadline:
            message = f"not every rank came to make this communicator within {timeout:g} s"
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
    caches = hardware.seat().caches
    family = Family(Settings(), members, caches, crowded=False, crowded_here=False, cache_share=0)
    group: Any = SimpleNamespace(rank=rank, size=size, no_rank=-1, for_lanes=lambda: None)
    session = Session(Connection(family, group, members, [0] * size, 0), "world", None)
    session.engine.retire(
        f"belongs to rank {rank}, and only ranks can communicate, not their children"
    )
    return session


class Session:
    """`trace` is the path of the whole job's trace, if there is one."""

    def __init__(self, connection: Connection, name: str, trace: str | None) -> None:
        placement = connection.placement
        if placement.router is None:
            rank, settings = connection.group.rank, connection.settings
            planner = Planner(rank, placement.topology, settings, placement.tuning)
            placement.router = Router(planner.route)
        self.engine = Engine(connection, name, placement.router)
        if (station := connection.family.station) is not None:
            self.engine.observe(Pacer(self.engine, station, connection.family.clock_offset))
        self._connection, self._trace, self._children = connection, trace, 0

    def opened(self) -> Session:
        """Once all ranks have it. Otherwise one could wait at exit for a rank that never had."""
        engine, group = self.engine, self._connection.group
        try:
            lifetime.register(engine)
            self._meet_peers()
            self._allow_thread()
        except BaseException as error:
            lifetime.disclaim(engine, error)
            raise
        group.wait_by(functools.partial(_wait_in, engine), engine.timeout < math.inf)
        if self._trace is not None:
            tracing.join_whole_job(self.engine, self._trace, self._untimed_twin)
        return self

    def _allow_thread(self) -> None:
        """On the virtual clock requests overlap as it is, and the thread's time would count."""
        engine, mode = self.engine, self.engine.settings.progress
        if mode != "calls" and not (engine.observer is not None and engine.observer.is_virtual):
            if mode == "thread" or self._connection.group.allows_threads():
                engine.allow_thread(at_once=mode == "thread")

    def _meet_peers(self) -> None:
        """Within a host, by a mark in each rank's call log, which is quicker than MPI's barrier."""
        engine, group = self.engine, self._connection.group
        if not engine.one_memory:
            group.barrier()
            return
        engine.link.log_of(engine.rank)[calllog.OPENED_AT] = 1
        for peer in self._connection.neighbours:
            group.wait(functools.partial(engine.link.log_of(peer).item, calllog.OPENED_AT))

    def _untimed_twin(self) -> Engine:
        ours = self._connection
        family = replace(
            ours.family, settings=Settings(), arena=None, table=None, station=None, _placements={}
        )
        twin = Connection(family, ours.group.dup(), ours.members, [0] * len(ours.members), 0)
        return Session(twin, "trace", None).opened().engine

    @property
    def closed(self) -> bool:
        return self.engine.shut == lifetime.CLOSED

    def ancestry(self) -> Ancestry:
        ours = self._connection
        return Ancestry(ours.family, ours.members[ours.group.rank])

    def _require_open(self) -> None:
        if self.engine.shut:
            self.engine.admit()  # raises

    def handle(self) -> Any:
        self._require_open()
        return self._connection.group.handle()

    def _share(self, name: str, value: Any) -> list[Any]:
        shared: list[Any] = self.engine.call(pickles.gather(self.engine, name, value, 0, False))
        return shared

    def expose(self, n: Any, dtype: Any) -> Exposure:
        length, kind = agree_on_shape(self.engine, n, dtype)
        try:
            return Exposure(self.engine, functools.partial(self._share, "window"), length, kind)
        except BaseException as error:
            if not isinstance(error, MemoryError):  # which all ranks raise together
                self._fail_if_cut_short(error)
            raise

    def _offer(self) -> Offer:
        """If the call that tells the peers fails, its row is never used again."""
        self._require_open()
        return self._connection.family.offer()

    def _family_for(self, name: str, offers: list[Offer]) -> Family:
        self._children += 1
        share = functools.partial(self._share, name)
        return self._connection.family.for_child(offers, self.engine.rank, share)

    def _child(
        self, family: Family, group: Group, ranks: list[int], offers: list[Offer], suffix: str
    ) -> Session:
        ours = self._connection
        token = hash((ours.token, self._children, ranks[0])) & (1 << 48) - 1
        members = [ours.members[rank] for rank in ranks]
        connection = Connection(family, group, members, [offers[rank][0] for rank in ranks], token)
        return Session(connection, f"{self.engine.name}.{suffix}", self._trace).opened()

    def _fail_if_cut_short(self, error: BaseException) -> None:
        """A call of several rounds that stops between two leaves the peers in the next."""
        if is_interrupt(error) or not isinstance(error, Error):
            self.engine.abandon(error)
            self.engine.note_reported(error)

    def _in_rounds(self, name: str, make: Callable[[], _Child]) -> _Child:
        """The group's own rounds have no numbers, so they count as one more call, which ends here.

        A peer that fails after that is then not taken to have failed in them.
        """
        try:
            child = make()
            self.engine.mark(calllog.sign(f"end of {name}"))
        except BaseException as error:
            self._fail_if_cut_short(error)
            raise
        return child

    def dup(self) -> Session:
        return self._in_rounds("dup", self._dup)

    def _dup(self) -> Session:
        offers = self._share("dup", self._offer())
        family, group = self._family_for("dup", offers), self._connection.group.dup()
        return self._child(family, group, list(range(len(offers))), offers, f"dup{self._children}")

    def split(self, color: Any, key: Any) -> Session | None:
        """The color and the key may be any integers, since the group is given ranks instead."""
        try:
            color, key = None if color is None else integer(color, "color"), integer(key, "key")
        except TypeError as error:
            self.engine.refuse("split", error)
            raise
        color = None if color == _UNDEFINED else color
        return self._in_rounds("split", functools.partial(self._split, color, key))

    def _split(self, color: int | None, key: int) -> Session | None:
        wishes = self._share("split", (color, key, NO_OFFER if color is None else self._offer()))
        offers = [offer for _, _, offer in wishes]
        family = self._family_for("split", offers)
        chosen = sorted([(k, rank) for rank, (c, k, _) in enumerate(wishes) if c == color])
        ranks = [rank for _, rank in chosen]
        group = self._connection.group.split(
            None if color is None else ranks[0], ranks.index(self.engine.rank)
        )
        if group is None:
            return None
        return self._child(family, group, ranks, offers, f"split{self._children}[{color}]")

    def close(self, error: BaseException | None = None) -> None:
        lifetime.close(self.engine, error)
