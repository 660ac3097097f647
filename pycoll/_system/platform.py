"""What this machine is called, and what the launcher says of this rank."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from pycoll._system import procfs, slurm
from pycoll._util.interrupts import suppress

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_LOCAL_SIZE_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_LAUNCH_VARIABLES = (*_RANK_VARIABLES, *_SIZE_VARIABLES, "PMIX_NAMESPACE")
_STEP_VARIABLES = ("SLURM_STEP_ID", "SLURM_PROCID")
# Launchers that need not introduce their processes to MPI: the variables for a size and a rank.
OTHER_LAUNCHERS = (
    ("WORLD_SIZE", "RANK"),  # torchrun, and what follows it: DeepSpeed, Accelerate, Kubeflow
    ("WORLD_SIZE", "LOCAL_RANK"),  # Lightning
    ("HOROVOD_SIZE", "HOROVOD_RANK"),
    ("FLUX_JOB_SIZE", "FLUX_TASK_RANK"),
    ("JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_RANK"),  # jsrun
)
# The programs that are the parents of ranks, as /proc names them.
_TORCHRUN = "pt_elastic"
_LAUNCHER = (
    r"(mpiexec|mpirun)(\..*)?|(hydra_)?pmi_proxy|prte(d|run)?|orte(d|run)|mpispawn|slurmstepd"
    rf"|palsd|flux-shell|{_TORCHRUN}"
)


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


def launch_id(environment: Mapping[str, str] | None = None) -> str:
    """The variables that set this rank of this job apart. It is empty without a launcher."""
    if launched_rank() is None:
        return ""
    found = os.environ if environment is None else environment
    return ",".join(found.get(name, "") for name in _LAUNCH_VARIABLES + _STEP_VARIABLES)


def has_same_launch(pid: int) -> bool:
    with suppress(OSError):
        pairs = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
        return launch_id(dict(pair.partition("=")[::2] for pair in pairs)) == launch_id()
    return False


def _nearest_launcher() -> tuple[int, str]:
    """By its program, since any process may have inherited a launcher's variables."""
    named = ((pid, found.name) for pid, found in procfs.ancestors())
    return next((pair for pair in named if re.fullmatch(_LAUNCHER, pair[1])), (0, ""))


def launcher_pid() -> int:
    """The nearest launcher among this process's ancestors, or 0."""
    return _nearest_launcher()[0]


def other_launcher() -> tuple[str, int] | None:
    """What says that this is one of several processes, apart from MPI's launchers, and how many."""
    for size_variable, rank_variable in OTHER_LAUNCHERS:
        size = _from_launcher((size_variable,)) or 1
        if size > 1 and rank_variable in os.environ:
            is_torchrun = size_variable == "WORLD_SIZE" and "TORCHELASTIC_RUN_ID" in os.environ
            return "torchrun" if is_torchrun else f"the launcher that set {size_variable}", size
    torch = sys.modules.get("torch.distributed")  # `mp.spawn` sets no variable
    if torch and torch.is_available() and torch.is_initialized() and torch.get_world_size() > 1:
        return "torch.distributed", torch.get_world_size()
    return None


def is_under_torchrun() -> bool:
    """Whether this is one of its several processes, whatever has started torchrun itself."""
    size = _from_launcher(("WORLD_SIZE",)) or 1
    # With one process for each of mpirun's, it is only a wrapper.
    return size not in (1, launched_size()) and _nearest_launcher()[1] == _TORCHRUN
