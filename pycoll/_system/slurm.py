"""What Slurm tells the tasks that srun starts."""

from __future__ import annotations

import os
import re
from typing import NamedTuple


class Task(NamedTuple):
    rank: int
    size: int
    on_host: int | None  # how many of the step's tasks are on this host


def task() -> Task | None:
    """This process's place, if it is one of a step's several tasks.

    A batch script's own process has SLURM_PROCID and SLURM_NTASKS too, but is in no step.
    """
    rank, size = _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS")
    # What is typed at the shell of `srun -n 4 --pty bash` runs once, not four times.
    typed = "SLURM_PTY_PORT" in os.environ and _number("SLURM_TASK_PID") != os.getpid()
    if rank is None or size is None or size < 2 or typed:
        return None
    return Task(rank, size, _on_host())


def plugin_for(vendor: str) -> str:
    """The value of srun's `--mpi` that this MPI understands, as it is usually built."""
    return "pmix" if vendor == "Open MPI" else "pmi2"


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def _on_host() -> int | None:
    """The counts come as "4(x2),1": four on each of two hosts, then one."""
    host, counts = _number("SLURM_NODEID") or 0, os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for count, hosts in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts):
        host -= int(hosts or 1)
        if host < 0:
            return int(count)
    return None
