"""Whether this process may use MPI: it may have been started by the wrong launcher."""

from __future__ import annotations

import sys
from collections.abc import Callable

from pycoll._system import platform, slurm
from pycoll.errors import Error
from pycoll.transport.mpi import children, world
from pycoll.transport.mpi.library import MPI

_has_started = False


def start(has_session: bool = False) -> None:
    """Raises unless MPI is running, and its world has all that an MPI's launcher has started."""
    global _has_started
    if not (has_session or world.is_initialized()):
        raise Error("MPI is not running: it has been finalized, or mpi4py.rc.initialize is off")
    if not _has_started:
        rank, size, _ = world.find()
        if size == 1 and (problem := _foreign_launcher()):
            raise Error(problem)
        _has_started = True
        children.claim(rank, size)


def refuse_other_launcher() -> None:
    """Raises if another launcher has started this process as one of several."""
    if found := platform.other_launcher():
        launcher, size = found
        raise Error(
            f"this is one of the {size} processes of {launcher}, which MPI has not joined, so each "
            f"would compute alone. Use `pycoll run -n {size} ...`, pycoll.world() under torchrun, "
            "or pycoll.Communicator(group) for a torch process group. To work alone on purpose, "
            "use pycoll.Communicator(MPI.COMM_SELF)."
        )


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


def _foreign_launcher() -> str | None:
    """Why MPI's world has one rank, if the launcher has started more. PMIx tells only a rank."""
    launched = platform.launched_size() or (platform.launched_rank() or 0) + 1
    if launched == 1:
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
