"""What this machine is called, and what the launcher says of this rank."""

from __future__ import annotations

import os
from pathlib import Path

from pycoll._util.interrupts import suppress
from pycoll.transport import slurm

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_LOCAL_SIZE_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def kernel() -> str:
    """The same in containers that share a machine's cores, though MPI calls each a host."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return os.uname().nodename


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return os.uname().machine


def _from_launcher(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def srun_task() -> slurm.Task | None:
    """Not for the ranks of an mpiexec, which inherit the step that it runs its daemons in."""
    return None if is_under_mpirun() else slurm.task()


def is_under_mpirun() -> bool:
    return bool(_from_launcher(_LOCAL_SIZE_VARIABLES))


def launched_rank() -> int | None:
    return task.rank if (task := srun_task()) else _from_launcher(_RANK_VARIABLES)


def launched_size() -> int | None:
    return task.size if (task := srun_task()) else _from_launcher(_SIZE_VARIABLES)


def launched_on_host() -> int | None:
    if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun may itself be a task of srun's
        return _from_launcher(("LOCAL_WORLD_SIZE",))
    return task.on_host if (task := srun_task()) else _from_launcher(_LOCAL_SIZE_VARIABLES)
