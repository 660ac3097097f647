"""Everything that one communicator owns, from its set-up to its close."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from pycoll._calls import pickles
from pycoll._faults import calllog
from pycoll._runtime import progress
from pycoll._runtime.buffers import integer
from pycoll._runtime.engine import Engine
from pycoll._runtime.planner import Planner
from pycoll._runtime.router import Router
from pycoll._session import lifetime, tracing
from pycoll._setup.connection import Connection
from pycoll._setup.family import Family, Member
from pycoll._setup.introduction import connect, read_wishes
from pycoll._setup.settings import Settings, trace_path
from pycoll._util.warnings import Reminder, warn_of_wait
from pycoll._windows.exposure import Exposure
from pycoll.errors import CollectiveTimeoutError
from pycoll.transport import platform
from pycoll.transport.group import Group, share
from pycoll.transport.mpi import process
from pycoll.transport.mpi.group import group_of


def begin(mpi_comm: Any, keywords: Mapping[str, Any]) -> Session:
    if bystander := process.bystander():
        return _of_bystander(*bystander)
    parent = group_of(mpi_comm)
    lifetime.install()
    wishes = read_wishes(keywords, parent.world_rank)
    _meet(parent, wishes.settings)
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
    row = family.arena.take() if family.arena else 0
    members, rows, tokens = zip(*share(group, (ancestry.member, row, os.urandom(6))), strict=True)
    connection = Connection(family, group, members, rows, int.from_bytes(tokens[0]))
    return Session(connection, parent.name, trace_path()).opened()


def _meet(group: Group, settings: Settings) -> None:
    """Wait for all ranks as pycoll waits: asleep, and not for ever in silence."""
    timeout = settings.timeout
    all_have_come, deadline = group.start_barrier(), time.monotonic() + timeout
    reminder = Reminder(lambda: warn_of_wait(group.rank, "for all to make a communicator"))

    def met() -> bool:
        if all_have_come():
            return True
        if time.monotonic() > deadline:
            message = f"not every rank came to make this communicator within {timeout:g} s"
            raise CollectiveTimeoutError(message, missing=[])
        if timeout == math.inf:
            reminder.check()
        return False

    progress.wait_until(met, settings.wait == "sleep")


def _of_bystander(rank: int, size: int) -> Session:
    members = [Member(0, place, 0, place) for place in range(size)]
    family = Family(Settings(), members, platform.caches(), False, False)
    group: Any = SimpleNamespace(rank=rank, size=size, no_rank=-1, dup=lambda: None)
    session = Session(Connection(family, group, members, [0] * size, 0), "world", None)
    session.engine.shut = (
        f"belongs to rank {rank}, and only ranks can communicate, not their children"
    )
    progress.forget(session.engine)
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
        self._connection, self._trace, self._children = connection, trace, 0

    def opened(self) -> Session:
        lifetime.register(self.engine)
        if self._trace is not None:
            tracing.join_whole_job(self.engine, self._trace, self._untimed_twin)
        return self

    def _untimed_twin(self) -> Engine:
        ours = self._connection
        family = replace(ours.family, settings=Settings(), arena=None, table=None, _placements={})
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
            self.engine.enter()  # raises

    def handle(self) -> Any:
        self._require_open()
        return self._connection.group.handle()

    def _share(self, name: str, value: Any) -> list[Any]:
        shared: list[Any] = self.engine.call(pickles.gather(self.engine, name, value, 0, False))
        return shared

    def expose(self, n: Any, dtype: Any) -> Exposure:
        return Exposure(self.engine, functools.partial(self._share, "window"), n, dtype)

    def _take_row(self) -> int:
        """If the call that offers it to the peers fails, it is never used again."""
        self._require_open()
        arena = self._connection.family.arena
        return arena.take() if arena else 0

    def _child(self, group: Group, ranks: list[int], rows: list[int], suffix: str) -> Session:
        ours = self._connection
        token = hash((ours.token, self._children, ranks[0])) & (1 << 48) - 1
        members = [ours.members[rank] for rank in ranks]
        try:
            connection = Connection(ours.family, group, members, rows, token)
        except OSError as error:  # its shared memory could not be mapped, maybe here alone
            self.engine.abandon(error)
            raise
        return Session(connection, f"{self.engine.name}.{suffix}", self._trace).opened()

    def dup(self) -> Session:
        rows = self._share("dup", self._take_row())
        self._children += 1
        group = self._connection.group.dup()
        return self._child(group, list(range(len(rows))), rows, f"dup{self._children}")

    def split(self, color: Any, key: Any) -> Session | None:
        """The color and the key may be integers that the group could not take."""
        try:
            color, key = None if color is None else integer(color, "color"), integer(key, "key")
        except TypeError as error:
            self.engine.refuse("split", error)
            raise
        wishes = self._share("split", (color, key, 0 if color is None else self._take_row()))
        self._children += 1
        chosen = sorted([(k, rank, row) for rank, (c, k, row) in enumerate(wishes) if c == color])
        ranks = [rank for _, rank, _ in chosen]
        group = self._connection.group.split(
            None if color is None else ranks[0], ranks.index(self.engine.rank)
        )
        if group is None:
            return None
        rows = [row for _, _, row in chosen]
        return self._child(group, ranks, rows, f"split{self._children}[{color}]")

    def close(self, error: BaseException | None = None) -> None:
        lifetime.close(self.engine, error)
