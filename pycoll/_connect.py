"""Setting a communicator up. Only here does pycoll use MPI's own collectives."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pycoll import _ledger, _progress
from pycoll._mpi import MPI
from pycoll._settings import Settings
from pycoll._text import name_ranks, who_said_what
from pycoll.collectives.selection import Topology
from pycoll.errors import CollectiveTimeoutError, ConfigError, MismatchError
from pycoll.transport import compiled, platform
from pycoll.transport.segment import SegmentError
from pycoll.transport.shm import SharedMemory, open_shared_memory

WARN_SECONDS = 60.0
_said: set[str] = set()


@dataclass
class Connection:
    comm: MPI.Intracomm  # pycoll's own duplicate
    settings: Settings
    topology: Topology
    shared: SharedMemory | None


class _Introduction(NamedTuple):
    settings: dict[str, str]
    problem: str | None
    host: int  # the lowest rank that shares this one's memory
    cores: frozenset[int]
    core_budget: int
    launched_on_host: int
    caches: platform.Caches
    missing_core: str | None


def warn(message: str) -> None:
    """Not `warnings.warn`, which can be made to raise on one rank and leave the rest waiting."""
    sys.stderr.write(f"pycoll: {message}\n")
    sys.stderr.flush()


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        warn(message)


def connect(parent: MPI.Intracomm, keywords: Mapping[str, Any] | Settings) -> Connection:
    """Collective over `parent`. Whatever goes wrong, goes wrong on every rank."""
    settings, problem = Settings(), None
    try:
        settings = keywords if isinstance(keywords, Settings) else Settings.read(keywords)
    except ConfigError as error:
        problem = str(error)
    _meet(parent, settings.timeout)
    comm = MPI.Intracomm(parent).Dup()
    try:
        comm.Set_errhandler(MPI.ERRORS_RETURN)
        everyone: list[_Introduction] = comm.allgather(
            _Introduction(
                settings.as_text(),
                problem,
                _host(comm),
                platform.allowed_cores(),
                platform.core_budget(),
                platform.launched_on_host() or 0,
                platform.caches(),
                compiled.missing,
            )
        )
        _compare(everyone)
        return _join(comm, settings, everyone)
    except (ConfigError, MismatchError):
        comm.Free()
        raise


def _meet(comm: MPI.Intracomm, timeout: float) -> None:
    """Wait for all ranks as pycoll waits: asleep, and not for ever in silence."""
    request = MPI.Intracomm.Ibarrier(comm)
    began = time.monotonic()
    warn_at = began + WARN_SECONDS if timeout == math.inf else math.inf

    def met() -> bool:
        nonlocal warn_at
        if request.Test():
            return True
        now = time.monotonic()
        if now > began + timeout:
            message = f"not every rank came to make this communicator within {timeout:g} s"
            raise CollectiveTimeoutError(message, missing=[])
        if now > warn_at:
            warn_at = math.inf
            warn(f"rank {comm.rank} has waited {WARN_SECONDS:g} s for all to make a communicator")
        return False

    _progress.wait((), met)


def _host(comm: MPI.Intracomm) -> int:
    # Ask MPI. Being able to open a peer's memory proves nothing: containers may share process ids.
    local = comm.Split_type(MPI.COMM_TYPE_SHARED, key=comm.rank)
    ours, whole = local.Get_group(), comm.Get_group()
    (lowest,) = ours.Translate_ranks([0], whole)
    ours.Free()
    whole.Free()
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
        raise MismatchError(
            f"ranks disagree about a communicator's settings\n{who_said_what(said)}"
        )


def _join(comm: MPI.Intracomm, settings: Settings, everyone: list[_Introduction]) -> Connection:
    members: dict[int, list[int]] = {}
    for rank, one in enumerate(everyone):
        members.setdefault(one.host, []).append(rank)
    numbers = {host: number for number, host in enumerate(members)}
    crowded = {host: _is_crowded([everyone[r] for r in ranks]) for host, ranks in members.items()}
    caches, here = everyone[0].caches, everyone[comm.rank].host

    shared = obstacle = None
    if settings.transport == "shm" and len(members) > 1:
        raise ConfigError(f'transport "shm" needs one host, not {len(members)}; use "auto"')
    if settings.transport != "mpi" and (len(members) < len(everyone) or len(members) == 1):
        if lacking := [rank for rank, one in enumerate(everyone) if one.missing_core]:
            who = "" if len(lacking) == len(everyone) else f" on {name_ranks(lacking)}"
            obstacle = f"the compiled core is missing{who} ({everyone[lacking[0]].missing_core})"
        else:
            # Every rank of a host writes its output at once, and reads as much again.
            stream_from = caches.shared_nbytes // (2 * len(members[here]))
            try:
                shared = open_shared_memory(
                    comm.allgather,
                    comm.rank,
                    members[here],
                    _ledger.NBYTES,
                    crowded[here],
                    stream_from,
                )
            except SegmentError as error:
                obstacle = str(error)
    if obstacle and settings.transport == "shm":
        raise ConfigError(f'transport "shm" cannot be used: {obstacle}')
    if obstacle and comm.rank == 0:
        warn_once(f"using the slower mpi transport, because {obstacle}")
    topology = Topology(
        tuple(numbers[one.host] for one in everyone),
        shared=shared is not None,
        caches=caches,
        crowded=any(crowded.values()),
        single_copy=shared is not None and shared.single_copy,
    )
    return Connection(comm, settings, topology, shared)


def _is_crowded(host: list[_Introduction]) -> bool:
    """Ranks pinned to a core each are not crowded, so count the cores of them all."""
    cores = frozenset().union(*(one.cores for one in host))
    # The job may have more ranks here than this communicator has.
    return len(host) > len(cores) or max(len(host), host[0].launched_on_host) > host[0].core_budget
