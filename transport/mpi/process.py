"""Whether this process may use MPI: it may be a rank's child, or started by the wrong launcher."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from pycoll.errors import Error
from pycoll.transport import platform, slurm
from pycoll.transport.mpi.library import MPI

_MARK = "_PYCOLL_RANK"  # "pid rank size", for children to find
_started_in: int | None = None


class Bystander(NamedTuple):
    """A rank's child process, with its parent's place in the world.

    A spawned child imports the main module again, `comm = pycoll.world()` and all. Starting MPI
    there would take over its parent's connection to the launcher, and raising would make a pool
    start children for ever. So it gets a communicator that refuses only to communicate.
    """

    rank: int
    size: int


def bystander() -> Bystander | None:
    pid, *place = map(int, os.environ.get(_MARK, str(os.getpid())).split())
    if pid == os.getpid():
        return None
    process = sys.modules.get("multiprocessing.process")
    spawned = process is not None and (
        process.parent_process() or getattr(process.current_process(), "_inheriting", False)
    )
    return Bystander(*place) if spawned or _started_in is not None else None


def start() -> None:
    global _started_in
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise Error("MPI is not running: it has been finalized, or mpi4py.rc.initialize is off")
    if _started_in is None:
        if problem := foreign_launcher():
            raise Error(problem)
        _started_in = os.getpid()
        os.environ[_MARK] = f"{_started_in} {MPI.COMM_WORLD.rank} {MPI.COMM_WORLD.size}"


def is_running() -> bool:
    """Whether MPI is running. Asking does not load it."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()


def obstacle_to_threads() -> str | None:
    """Why a thread of pycoll's may not call MPI while the program's own do."""
    level = MPI.Query_thread()
    if level == MPI.THREAD_MULTIPLE:
        return None
    names = {MPI.THREAD_FUNNELED: "FUNNELED", MPI.THREAD_SERIALIZED: "SERIALIZED"}
    return (
        f'progress "thread" needs MPI_THREAD_MULTIPLE, but MPI runs at MPI_THREAD_'
        f"{names.get(level, 'SINGLE')}; leave mpi4py.rc.thread_level and MPI4PY_RC_THREAD_LEVEL "
        "at their default, with an MPI that is built for threads"
    )


def before_finalize(action: Callable[[], None]) -> None:
    """MPI_Finalize deletes COMM_SELF's attributes before anything else, the last one first."""
    keyval = MPI.Comm.Create_keyval(delete_fn=lambda comm, keyval, value: action())
    MPI.COMM_SELF.Set_attr(keyval, True)


def foreign_launcher() -> str | None:
    launched = platform.launched_size() or 1
    if launched == 1 or MPI.COMM_WORLD.size > 1:
        return None
    if platform.srun_task():
        vendor = MPI.get_vendor()[0]
        return (
            f"srun started {launched} tasks, but each is alone in its own MPI world. Tell srun how "
            f"to introduce them: {vendor} usually needs `srun --mpi={slurm.plugin_for(vendor)}`, "
            "and `srun --mpi=list` shows the choices, such as pmix and pmi2."
        )
    return (
        f"the launcher started {launched} processes, but each is alone in its own MPI world. The "
        f"launcher belongs to another MPI than the one that mpi4py loaded ({MPI.get_vendor()[0]}). "
        f"Use `pycoll run -n {launched} ...`, which finds the right one, or `pycoll doctor`."
    )
