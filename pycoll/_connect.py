"""Setting a communicator up, with MPI's own collectives."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pycoll import _ledger, _progress
from pycoll._mpi import MPI
from pycoll._settings import Settings, setting, trace_path
from pycoll._text import disagreement, name_ranks, who_said_what
from pycoll._tuning.table import Table
from pycoll._warnings import Reminder, warn_of_wait, warn_once
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Topology, Tuned
from pycoll.errors import CollectiveTimeoutError, ConfigError, MismatchError
from pycoll.timing.model import Model
from pycoll.transport import compiled, platform
from pycoll.transport.clock import Clock
from pycoll.transport.mailbox import CLOCK_TAG
from pycoll.transport.segment import SegmentError
from pycoll.transport.shm import SharedMemory, open_alone, open_shared_memory

_CLOCK_TRIPS = 20


@dataclass
class Connection:
    comm: MPI.Intracomm  # pycoll's own duplicate
    token: int  # random, and the same on all its ranks
    settings: Settings
    topology: Topology
    shared: SharedMemory | None
    executor: compiled.core.Executor | None
    clock: Clock | None = None
    table: Table | None = None
    timed_rank: int = 0  # this rank, as the timing's stragglers and seeds count

    @property
    def tuning(self) -> Mapping[tuple[str, int], Tuned]:
        return self.table.choices_for(self.topology) if self.table else {}


class _Introduction(NamedTuple):
    settings: dict[str, str]
    problem: str | None
    host: tuple[int, int]  # the lowest rank that shares this one's memory, and any pretended host
    kernel: str
    cores: frozenset[int]
    core_budget: int
    launched_on_host: int
    caches: platform.Caches
    missing_core: str | None
    own_timing: bool  # given as a keyword
    token: int


def connect(parent: MPI.Intracomm, origin: Mapping[str, Any] | Connection) -> Connection:
    """Collective over `parent`. Whatever goes wrong, goes wrong on every rank.

    `origin` is the user's keywords, or the connection whose settings this one inherits.
    """
    elder = origin if isinstance(origin, Connection) else None
    settings, problem, pretence = Settings(), None, 0
    try:
        settings = origin.settings if isinstance(origin, Connection) else Settings.read(origin)
        pretence = setting("pretend_hosts", _pretended_host) or 0
    except ConfigError as error:
        problem = str(error)
    if elder is None:  # else the ranks have just met in `split` or `dup`
        _meet(parent, settings.timeout)
    comm = MPI.Intracomm(parent).Dup()
    try:
        comm.Set_errhandler(MPI.ERRORS_RETURN)
        everyone: list[_Introduction] = comm.allgather(
            _Introduction(
                _to_compare(settings, comm),
                problem,
                (_host(comm), pretence),
                platform.kernel(),
                platform.allowed_cores(),
                platform.core_budget(),
                platform.launched_on_host() or 0,
                platform.caches(),
                compiled.missing,
                not isinstance(origin, Connection) and origin.get("timing") is not None,
                int.from_bytes(os.urandom(6)),
            )
        )
        _compare(everyone)
        connection = _join(comm, settings, everyone)
        # PYCOLL_TIMING describes the job, and a keyword the communicator that it is given to.
        timed = comm if any(one.own_timing for one in everyone) else MPI.COMM_WORLD
        connection.timed_rank = elder.timed_rank if elder else timed.rank
        connection.table = elder.table if elder else _read_tuning(connection)
        if settings.timing is not None:
            if elder is None:
                _require_stragglers(settings.timing._model, timed.size)
            connection.clock = _start_clock(connection, settings.timing._model, first=elder is None)
        return connection
    except (ConfigError, MismatchError):
        comm.Free()
        raise


def _to_compare(settings: Settings, comm: MPI.Intracomm) -> dict[str, str]:
    # On a communicator that has all ranks, joining the whole job's trace is collective.
    joins = trace_path() is not None and comm.size == MPI.COMM_WORLD.size
    return settings.as_text() | {"trace": "on" if joins else "off"}


def _pretended_host(layout: str) -> int:
    """PYCOLL_PRETEND_HOSTS lists a host for each rank of the world, and repeats if it is short."""
    labels = layout.replace(",", " ").split()
    if not labels or not all(label.isdecimal() for label in labels):
        raise ConfigError(f"{layout!r} is not a list of numbers, such as 0,0,1,1")
    return int(labels[MPI.COMM_WORLD.rank % len(labels)])


def _read_tuning(connection: Connection) -> Table | None:
    comm, path = connection.comm, connection.settings.tuning
    if path is None:
        return None
    found: Table | ConfigError | None = None
    if comm.rank == 0:
        try:
            found = Table.load(path)
            if doubt := found.doubt(connection.topology):
                warn_once(f"tuning file {path} {doubt}")
        except ConfigError as error:
            found = error
    shared: Table | ConfigError = comm.bcast(found)
    if isinstance(shared, ConfigError):
        raise shared
    return shared


def _require_stragglers(model: Model, size: int) -> None:
    if model.stragglers and (rank := model.stragglers[-1][0]) >= size:
        raise ConfigError(
            f"timing: straggler {rank} is out of range: the ranks are 0 to {size - 1}"
        )


def _start_clock(connection: Connection, model: Model, first: bool) -> Clock:
    comm = connection.comm
    if first and model.idle_factors and comm.rank == 0:
        warn_once(model.idle_factors)
    clock = Clock(model, connection.timed_rank, clock_offset(comm, connection.topology.hosts))
    clock.pause(model.init if first else 0.0)
    return clock


def clock_offset(comm: MPI.Intracomm, hosts: Hosts) -> float:
    """What to add to this rank's monotonic clock to get rank 0's. All ranks must have come.

    One rank of each host asks rank 0 the time, and trusts the quickest of its round trips.
    """
    if len(hosts.members) == 1:
        return 0.0
    best = (math.inf, 0.0)
    for leader in (ranks[0] for ranks in hosts.members[1:]):
        for _ in range(_CLOCK_TRIPS if comm.rank in (0, leader) else 0):
            if comm.rank == 0:
                comm.recv(source=leader, tag=CLOCK_TAG)
                comm.send(time.monotonic(), leader, CLOCK_TAG)
            else:
                asked = time.monotonic()
                theirs = comm.sendrecv(None, 0, CLOCK_TAG, source=0, recvtag=CLOCK_TAG)
                trip = time.monotonic() - asked
                best = min(best, (trip, theirs - asked - trip / 2))
    offsets: list[float] = comm.allgather(best[1])
    return offsets[hosts.members[hosts.of[comm.rank]][0]]


def translate(comm: MPI.Comm, ranks: Iterable[int], other: MPI.Intracomm) -> list[int]:
    """The numbers that these ranks of `comm` have in `other`."""
    ours, theirs = comm.Get_group(), other.Get_group()
    translated = ours.Translate_ranks(list(ranks), theirs)
    ours.Free()
    theirs.Free()
    return translated


def _meet(comm: MPI.Intracomm, timeout: float) -> None:
    """Wait for all ranks as pycoll waits: asleep, and not for ever in silence."""
    request = MPI.Intracomm.Ibarrier(comm)
    deadline = time.monotonic() + timeout
    reminder = Reminder(lambda: warn_of_wait(comm.rank, "for all to make a communicator"))

    def met() -> bool:
        if request.Test():
            return True
        if time.monotonic() > deadline:
            message = f"not every rank came to make this communicator within {timeout:g} s"
            raise CollectiveTimeoutError(message, missing=[])
        if timeout == math.inf:
            reminder.check()
        return False

    _progress.wait((), met)


def _host(comm: MPI.Intracomm) -> int:
    # Ask MPI. Being able to open a peer's memory proves nothing: containers may share process ids.
    local = comm.Split_type(MPI.COMM_TYPE_SHARED, key=comm.rank)
    (lowest,) = translate(local, [0], comm)
    local.Free()
    return lowest


def _compare(everyone: list[_Introduction]) -> None:
    problems = {rank: one.problem for rank, one in enumerate(everyone) if one.problem}
    if len(problems) == len(everyone) and len(set(problems.values())) == 1:
        raise ConfigError(problems[0])
    if problems:
        raise ConfigError(f"some ranks' settings cannot be used\n{who_said_what(problems)}")
    first = everyone[0].settings
    names = [name for name in first if any(one.settings[name] != first[name] for one in everyone)]
    if names:
        said = {
            rank: ", ".join(f"{name}={one.settings[name]}" for name in names)
            for rank, one in enumerate(everyone)
        }
        raise MismatchError(disagreement("a communicator's settings", said))


def _join(comm: MPI.Intracomm, settings: Settings, everyone: list[_Introduction]) -> Connection:
    members: dict[tuple[int, int], list[int]] = {}
    for rank, one in enumerate(everyone):
        members.setdefault(one.host, []).append(rank)
    numbers = {host: number for number, host in enumerate(members)}
    machines: dict[str, list[_Introduction]] = {}
    for one in everyone:
        machines.setdefault(one.kernel, []).append(one)
    crowded = {kernel: _is_crowded(ones) for kernel, ones in machines.items()}
    crowded_here = crowded[everyone[comm.rank].kernel]
    caches, here = everyone[0].caches, everyone[comm.rank].host

    # Every rank of a host writes its output at once, and reads as much again.
    stream_from = caches.shared_nbytes // (2 * len(members[here]))
    shared = obstacle = None
    if settings.transport == "shm" and len(members) > 1:
        raise ConfigError(f'transport "shm" needs one host, not {len(members)}; use "auto"')
    if settings.transport != "mpi" and (len(members) < len(everyone) or len(members) == 1):
        if lacking := [rank for rank, one in enumerate(everyone) if one.missing_core]:
            who = "" if len(lacking) == len(everyone) else f" on {name_ranks(lacking)}"
            obstacle = f"the compiled core is missing{who} ({everyone[lacking[0]].missing_core})"
        else:
            try:
                shared = open_shared_memory(
                    comm.allgather,
                    comm.rank,
                    members[here],
                    _ledger.NBYTES,
                    crowded_here,
                    stream_from,
                )
            except SegmentError as error:
                obstacle = str(error)
    if obstacle and settings.transport == "shm":
        raise ConfigError(f'transport "shm" cannot be used: {obstacle}')
    if obstacle and comm.rank == 0:
        warn_once(f"using the slower mpi transport, because {obstacle}")
    topology = Topology(
        Hosts(tuple(numbers[one.host] for one in everyone)),
        shared=shared is not None,
        caches=caches,
        crowded=any(crowded.values()),
        single_copy=shared is not None and shared.single_copy,
        injected_link=settings.timing._model.break_even_nbytes if settings.timing else None,
    )
    executor = shared.executor if shared else None
    if not (shared or compiled.missing):
        executor = open_alone(comm.rank, comm.size, crowded_here, stream_from)
    return Connection(comm, everyone[0].token, settings, topology, shared, executor)


def _is_crowded(host: list[_Introduction]) -> bool:
    """Ranks pinned to a core each are not crowded, so count the cores of them all."""
    cores = frozenset().union(*(one.cores for one in host))
    # The job may have more ranks here than this communicator has.
    return len(host) > len(cores) or max(len(host), host[0].launched_on_host) > host[0].core_budget
