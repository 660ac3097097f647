"""Slurm's srun as the launcher."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from pycoll._system.slurm import plugin_for
from pycoll.errors import Error


def default_plugin(srun: str) -> str | None:
    """What `--mpi` is when it is not given. `None` if each task would be a world of its own."""
    plugin = os.environ.get("SLURM_MPI_TYPE") or _site_plugin(Path(srun).with_name("scontrol"))
    return None if plugin in ("none", "(null)") else plugin


def _site_plugin(scontrol: Path) -> str:
    try:
        config = subprocess.run(
            [scontrol, "show", "config"], capture_output=True, text=True, timeout=20
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    else:
        if found := re.search(r"^MpiDefault *= *(\S+)", config.stdout, re.MULTILINE):
            return found[1]
        problem = config.stderr.strip().rpartition("\n")[2]
    raise Error(f"scontrol did not tell srun's default --mpi ({problem}); set SLURM_MPI_TYPE")


def flags(srun: str, vendor: str) -> list[str]:
    """They make it act as an mpiexec does: one world, our variables, and one end for all."""
    plugin = default_plugin(srun) or plugin_for(vendor)
    return [f"--mpi={plugin}", "--export=ALL", "--kill-on-bad-exit"]
