"""Running marked tests under the user's own launcher, on the first ranks of that job."""

from __future__ import annotations

import contextlib
import math
import os
import socket
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.junitxml import xml_key
from mpi4py import MPI

import pycoll
from pycoll._pytest import fixtures, markers, reach, torch_groups, verdict
from pycoll._pytest.protocol import Began, Event, Outcome, Reported, Stray
from pycoll._pytest.rank import Rank
from pycoll._pytest.runner import Runner
from pycoll._pytest.time_limit import TimeLimit
from pycoll._pytest.world import World


class InPlaceRunner(Runner):
    def __init__(self, session: pytest.Session, suite_uses_mpi: bool) -> None:
        super().__init__(session)
        self._with_mpi = reach.packages_with_mpi() if suite_uses_mpi else frozenset()
        self._job = pycoll.Communicator(timeout=math.inf)
        self._rank = Rank(session)
        self._worlds: dict[int, World | None] = {}
        self._mpi_comm: tuple[pytest.FixtureDef[Any], Any, MPI.Intracomm] | None = None
        self._limit: TimeLimit | None = None
        self._hosts = tuple(self._job.allgather_object(socket.gethostname()))
        self._follow_rank_zero()
        self._timed = any(markers.is_timed(i) for i in session.items if markers.ranks_of(i))
        pycoll.world()  # it lasts, so it must not be made with one test's ranks or timing
        if self._job.rank and (junit := self._config.stash.get(xml_key, None)):
            junit.logfile = os.devnull  # there is one file, and rank 0 writes it
        self._config.pluginmanager.register(self)

    def _follow_rank_zero(self) -> None:
        """Take its order of tests, unless some rank has collected other tests."""
        mine = [self._catalog.identify(item) for item in self._session.items]
        theirs = self._job.bcast_object(mine)
        found = [self._catalog.find(identity) for identity in theirs]
        if all(self._job.allgather_object(all(found))) and mine != theirs:
            self._session.items[:] = filter(None, found)

    def close(self) -> None:
        """The ranks are the user's, and end with their sessions."""

    def _obstacle(self, item: pytest.Item, ranks: int) -> str | None:
        size = self._job.size
        if ranks > size:
            return f"needs {ranks} ranks, but the job has {size}"
        has_own = {"comm", "mpi_comm"} & set(getattr(item, "fixturenames", ()))
        if ranks == size or has_own:
            return None
        may_use_mpi = bool(self._with_mpi) and reach.may_use_mpi(item, self._with_mpi)
        if any(self._job.allgather_object(may_use_mpi)):
            return (
                f"needs {ranks} ranks, but MPI.COMM_WORLD has {size}; "
                "take the `mpi_comm` fixture to run on a part of the job"
            )
        return None

    def _world_of(self, ranks: int) -> World | None:
        """`None` on the ranks that sit the test out."""
        if ranks not in self._worlds:
            part: MPI.Comm = MPI.COMM_WORLD
            if ranks < self._job.size:
                part = part.Split(0 if self._job.rank < ranks else MPI.UNDEFINED, self._job.rank)
            assert isinstance(part, MPI.Intracomm)
            self._worlds[ranks] = World(part, self._timed) if part != MPI.COMM_NULL else None
        return self._worlds[ranks]

    def _runs(
        self, item: pytest.Item, ranks: int, seconds: float, timing: str | None, again: bool
    ) -> Iterator[Outcome]:
        self._job.barrier()
        world = self._world_of(ranks)
        events: list[Event] = [Began(item.name, self._catalog.fingerprint(item), 1)]
        inherited = world is not None and world.has_message()  # from a test that is not ours
        with contextlib.ExitStack() as stack:
            port = 0 if self._job.rank else stack.enter_context(torch_groups.reserved_port())
            # As a barrier too.
            meeting = torch_groups.Meeting(self._job.allreduce(port), self._hosts[:ranks])
            if world:
                self._limit = limit = stack.enter_context(TimeLimit(seconds, self._job.rank))
                self._rank.run(item, item.parent, world, timing, meeting, events.append)
                limit.disarm()
                # After a timeout, where this rank was is news, whatever it raised.
                for event in events if limit.passed else ():
                    if isinstance(event, Reported):
                        event.data["pycoll_secondhand"] = False
            self._job.barrier()
        if world:
            events += map(Stray, world.settle(check=not inherited))
        yield Outcome(dict(enumerate(self._job.allgather_object(events)[:ranks])))

    def _tear_down(self, item: pytest.Item, nextitem: pytest.Item | None) -> Outcome:
        errors = verdict.errors_of(item, lambda: self._session._setupstate.teardown_exact(nextitem))
        errors += verdict.errors_of(item, lambda: self._retire_mpi_comm(nextitem))
        return Outcome(dict(enumerate(self._job.allgather_object(errors))))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        value = yield
        if fixturedef.argname == "mpi_comm" and fixturedef.func.__module__ == fixtures.__name__:
            self._mpi_comm = fixturedef, request, value
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if markers.ranks_of(item) is None:
                self._retire_mpi_comm(nextitem)

    def _retire_mpi_comm(self, nextitem: pytest.Item | None) -> None:
        """If the next test needs another `mpi_comm`, tear down this one and all built on it."""
        if self._mpi_comm and nextitem:
            fixture, request, comm = self._mpi_comm
            ranks = markers.ranks_of(nextitem)
            slowed = ranks and self._timed and comm is MPI.COMM_WORLD
            if slowed or comm.size != (ranks or self._job.size):
                self._mpi_comm = None
                fixture.finish(request)

    def pytest_enter_pdb(self) -> None:
        if self._limit:
            self._limit.cancel()
