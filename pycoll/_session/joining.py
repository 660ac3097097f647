"""A session for ranks that meet through torch's store, on MPI only if that is needed and there."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from pycoll._session import session
from pycoll._session.config import Config, read_config
from pycoll._session.session import Session
from pycoll._system import platform
from pycoll._util import exits
from pycoll._util.warnings import warn_once
from pycoll.errors import ConfigError, Error
from pycoll.transport.group import share
from pycoll.transport.mpi import process
from pycoll.transport.mpi.group import group_among
from pycoll.transport.mpi.library import MPI
from pycoll.transport.torch.group import StoreGroup, fresh_part, host
from pycoll.transport.torch.ranks import Ranks as Ranks


class _Situation(NamedTuple):
    host: tuple[object, ...]
    wants_mpi: bool
    runs_mpi: bool
    launched: tuple[int | None, int | None] | None  # its rank and the job's size, by mpirun


def join(ranks: Ranks, keywords: Mapping[str, Any]) -> Session:
    """Collective among the members alone."""
    config = read_config(keywords, ranks.world_rank)
    rank, size = ranks.members.index(ranks.world_rank), len(ranks.members)
    wait, world = session.first_wait(rank, config.settings), (ranks.world_rank, ranks.world_size)
    store = fresh_part(ranks.store, ranks.members, rank, wait)
    group = StoreGroup(store, rank, size, ranks.name, world, wait)
    _watch_exit()
    mpi_ranks = _mpi_ranks(group, config)
    if mpi_ranks is None:
        return session.begin_on(group, config)
    group.barrier()  # the store may end with rank 0
    if config.settings.progress == "thread":
        config = config._replace(problem=process.obstacle_to_threads())
    among = group_among(mpi_ranks, ranks.name)
    try:
        return session.begin_on(among, config)
    finally:
        among.free()


def _mpi_ranks(group: StoreGroup, config: Config) -> list[int] | None:
    """The members' ranks in MPI's world, if they are to talk over MPI."""
    mine = _Situation(
        (*host(), config.pretended_host),
        config.settings.transport == "mpi",
        process.is_running(),
        (platform.launched_rank(), platform.launched_size()) if _is_mpirun_rank() else None,
    )
    everyone: list[_Situation] = share(group, mine)
    insists = any(one.wants_mpi for one in everyone)
    if len({one.host for one in everyone}) == 1 and not insists:
        return None
    # Starting MPI is collective over all that mpirun has started.
    whole_job = {one.launched for one in everyone} == {(n, group.size) for n in range(group.size)}
    obstacle = "the ranks were not started by mpirun"
    if whole_job or all(one.runs_mpi for one in everyone):
        ranks = share(group, _start_mpi())
        problems = [rank for rank in ranks if isinstance(rank, str)]
        if not problems and len(set(ranks)) == group.size:
            return ranks
        obstacle = problems[0] if problems else obstacle
        if problems and not insists and group.rank == 0:
            warn_once(f"using Gloo between hosts, because {obstacle}")
    if insists:
        raise ConfigError(f'transport "mpi" cannot be used: {obstacle}')
    return None


def _is_mpirun_rank() -> bool:
    """The children of torchrun or `mp.spawn` inherit mpirun's variables, but are not its ranks."""
    is_child = multiprocessing.parent_process() is not None or "TORCHELASTIC_RUN_ID" in os.environ
    return platform.is_under_mpirun() and not is_child


def _start_mpi() -> int | str:
    """This rank in its world, or why it could not."""
    try:
        process.start()
    except Error as error:
        return str(error)
    return MPI.COMM_WORLD.rank


_watched_in: int | None = None


def _watch_exit() -> None:
    """A process that multiprocessing has forked may end without Python's exit handlers."""
    global _watched_in
    is_forked = multiprocessing.get_start_method(allow_none=True) in ("fork", "forkserver")
    if multiprocessing.parent_process() and is_forked and _watched_in != os.getpid():
        _watched_in = os.getpid()
        multiprocessing.util.Finalize(None, exits.run, exitpriority=0)
