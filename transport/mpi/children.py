"""Telling a rank from its children, which inherit all that the launcher has told it.

Going down from a launcher, the rank is the first process to import pycoll or mpi4py.MPI. Those
above it are wrappers. Those below it are its children, as far as the next launcher.
"""

from __future__ import annotations

import os
import stat
import sys
from typing import NamedTuple

from pycoll._system import platform, procfs
from pycoll._util.interrupts import suppress
from pycoll.errors import Error

_VARIABLE = "_PYCOLL_RANK"
_MPI4PY = "/mpi4py/MPI."
_imported_in = os.getpid()


class Bystander(NamedTuple):
    """A rank's child process, with its parent's place in the world.

    A spawned child imports the main module again, `comm = pycoll.world()` and all. Starting MPI
    there would take over its parent's connection to the launcher, and raising would make a pool
    start children for ever. So it gets a communicator that refuses only to communicate.
    """

    rank: int
    size: int


class _Claim(NamedTuple):
    """What a rank leaves in its environment."""

    pid: int
    launcher: int  # its process, or 0 if none was found
    launch: str
    place: Bystander | None  # once the rank has started MPI

    def is_of_this_launch(self) -> bool:
        # A nested Hydra may give the very same variables. An orphan has no launcher above it.
        same_variables = bool(self.launch) and self.launch == _launch_id()
        return same_variables and platform.launcher_pid() in (0, self.launcher)


def _launch_id() -> str:
    """What sets this rank of this job apart, also under torchrun."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return platform.launch_id()
    return f"{platform.launch_id()};{os.environ.get('MASTER_PORT')},{os.environ.get('RANK')}"


def _read_claim() -> _Claim | None:
    with suppress(KeyError, ValueError, TypeError):
        pid, launcher, launch, *place = os.environ[_VARIABLE].split("|")
        return _Claim(
            int(pid), int(launcher), launch, Bystander(*map(int, place)) if place else None
        )
    return None


def claim(*place: int) -> None:
    """Say that this process is the rank. `place` is its rank and size, once MPI has told them."""
    words = (os.getpid(), platform.launcher_pid(), _launch_id(), *place)
    os.environ[_VARIABLE] = "|".join(map(str, words))


def claim_if_first() -> None:
    """On import, since a rank may start children before it starts MPI."""
    if _launch_id() and not ((found := _read_claim()) and found.is_of_this_launch()):
        claim()


def withdraw_claim() -> None:
    """Be a wrapper after all."""
    if (found := _read_claim()) and found.pid == os.getpid() and not found.place:
        del os.environ[_VARIABLE]


def bystander() -> Bystander | None:
    """The parent's place, if this process is a rank's child."""
    found = _read_claim()
    if found and found.place:
        if found.pid == os.getpid():
            return None
        if found.is_of_this_launch() or _is_of_multiprocessing() or _is_fork():
            return found.place
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized():
        is_inherited = _is_fork() and procfs.has_mapped(os.getppid(), _MPI4PY)
        if is_inherited and not mpi.Is_finalized():
            return Bystander(mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size)
        return None
    is_claimed = found and found.pid != os.getpid() and found.is_of_this_launch()
    if platform.is_under_torchrun():
        place = Bystander(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        return place if is_claimed or _is_of_multiprocessing() else None
    rank, size = platform.launched_rank(), platform.launched_size()
    if rank is None:
        return None
    if not (is_claimed or _is_cut_off() or _has_mpi_above()):
        return None
    if size is None:
        raise Error(f"this is a child of rank {rank}, and only ranks can make a communicator")
    return Bystander(rank, size)


def _is_of_multiprocessing() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return process is not None and bool(
        process.parent_process() or getattr(process.current_process(), "_inheriting", False)
    )


def _is_fork() -> bool:
    with suppress(OSError):
        return procfs.stat(os.getpid()).is_fork
    return os.getpid() != _imported_in


def _is_cut_off() -> bool:
    """Whether the socket to the launcher has been closed on the way here, as `subprocess` does."""
    if not (descriptor := os.environ.get("PMI_FD", "")).isdecimal():
        return False
    with suppress(OSError):
        return not stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode)
    return True


def _has_mpi_above() -> bool:
    """Such a rank may never have imported pycoll, and then has left no claim."""
    launcher = platform.launcher_pid()
    for pid, _ in procfs.ancestors():
        if pid == launcher or not platform.has_same_launch(pid):
            return False
        if procfs.has_mapped(pid, _MPI4PY):
            return True
    return False
