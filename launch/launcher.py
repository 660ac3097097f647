"""Finding the launcher that belongs to mpi4py's MPI, and the flags that it needs."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pycoll._system import platform, procfs
from pycoll.errors import Error
from pycoll.launch import placement, srun
from pycoll.transport.mpi.library import HOW_TO_GET_MPI

OPEN_MPI, MPICH, INTEL_MPI = "Open MPI", "MPICH", "Intel MPI"

# Run in a process of its own: loading an MPI is not undone, and sets variables for its children.
_ASK_MPI4PY = """
import json, mpi4py, os
mpi4py.rc.initialize = False
from mpi4py import MPI
maps = open("/proc/self/maps").read().split() if os.path.exists("/proc/self/maps") else []
paths = [word for word in maps if os.path.basename(word).startswith(("libmpi.", "libmpich."))]
print(json.dumps([MPI.Get_library_version(), paths[0] if paths else None]))
"""

# What launchers tell their ranks, as against the settings that users give them.
_OF_A_RANK = re.compile(
    r"PMI_|PMIX_(?!MCA_|.*PREFIX)|MPI_LOCAL|MV2_COMM_WORLD_|HYDI_|HYDRA_BSTRAP_|PRTE_LAUNCHED"
    r"|OMPI_(COMM_|WORLD_|UNIVERSE_|APP_|NUM_APP_|FIRST_|FILE_LOCATION|ARGV|COMMAND)"
    r"|OMPI_MCA_(ess|num_procs|initial_wdir|orte_(\w+_uri|launch|ess_|app_num|\w*session_dir))"
    r"|I_MPI_(INFO_|HYDRA_UUID|PIN_INFO|PIN_MAPPING)|TORCHELASTIC_|_PYCOLL_RANK"
)


def outside_any_job(environment: Mapping[str, str]) -> dict[str, str]:
    """Without what would make a new job's ranks take themselves for those of another."""
    pairs = (pair for pair in platform.OTHER_LAUNCHERS if environment.keys() >= {*pair})
    others = {name for pair in pairs for name in pair}  # a lone RANK is the user's own
    return {
        name: value
        for name, value in environment.items()
        if not (_OF_A_RANK.match(name) or name in others)
    }


def forwarded(environment: Mapping[str, str]) -> list[str]:
    """The variables that ranks need on any host."""
    return [name for name in environment if name.startswith(("PYCOLL_", "PYTHON"))]


def python(*arguments: str) -> list[str]:
    """A command for this Python that imports nothing from the current folder."""
    flags = ["-P"] + ["-E"] * sys.flags.ignore_environment + ["-s"] * sys.flags.no_user_site
    return [sys.executable, *flags, *arguments]


class Library(NamedTuple):
    family: str
    version: str
    path: Path | None


def _family(version: str) -> str:
    if "Open MPI" in version or "OpenRTE" in version:
        return OPEN_MPI
    return INTEL_MPI if "Intel" in version else MPICH


@functools.cache
def library() -> Library:
    """The MPI that mpi4py loads in this environment."""
    answer = subprocess.run(python("-c", _ASK_MPI4PY), capture_output=True, text=True)
    if answer.returncode:
        lines = answer.stderr.strip().splitlines() or ["no message"]
        cause = next((line for line in lines if "Error" in line and line[0] != " "), lines[-1])
        raise Error(f"mpi4py found no MPI library ({cause}). {HOW_TO_GET_MPI}")
    version, path = json.loads(answer.stdout.splitlines()[-1])
    first_line = " ".join(version.strip("\0").splitlines()[0].split(",")[0].split())
    return Library(_family(version), first_line, path and Path(path))


def family_of(launcher: str) -> str | None:
    try:
        answer = subprocess.run(
            [launcher, "--version"],
            capture_output=True,
            text=True,
            timeout=20,
            stdin=subprocess.DEVNULL,
            env=_with_tools_of(launcher, os.environ),
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return _family(answer.stdout) if answer.returncode == 0 else None


def _with_tools_of(launcher: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Some launchers are scripts that look for their helpers on the PATH."""
    path = environment.get("PATH", os.defpath)
    return {**environment, "PATH": f"{Path(launcher).parent}{os.pathsep}{path}"}


def _candidates(mpi: Library) -> Iterator[str]:
    # Nearest to the library first: two versions of one family need not understand each other.
    prefixes = list(mpi.path.parents[1:4]) if mpi.path else []
    folders = [str(prefix / "bin") for prefix in (*prefixes, Path(sys.prefix))]
    debian = "mpiexec.openmpi" if mpi.family == OPEN_MPI else "mpiexec.mpich"
    for folder in dict.fromkeys([*folders, *os.get_exec_path()]):
        for name in ("mpiexec", "mpirun", debian):
            if found := shutil.which(name, path=folder):
                yield found


class Launcher(NamedTuple):
    path: str
    family: str  # of the MPI that it starts

    @property
    def is_srun(self) -> bool:
        return Path(self.path).name == "srun"

    def command(
        self,
        ranks: int,
        program: Sequence[str],
        hosts: str | None = None,
        forward: Sequence[str] = (),
    ) -> list[str]:
        """`hosts` is "a:2,b:2" or a host file. `forward` names variables that all ranks need."""
        words = [self.path, "-n", str(ranks)]
        if self.is_srun:
            words += srun.flags(self.path, self.family)
            words += placement.for_srun(hosts, ranks) if hosts else []
        elif self.family == OPEN_MPI:
            words += ["--oversubscribe"] + ["--allow-run-as-root"] * (os.geteuid() == 0)
            words += placement.for_open_mpi(hosts, ranks) if hosts else []
            words += [word for name in forward for word in ("-x", name)]
        elif hosts:
            place = placement.for_intel_mpi if self.family == INTEL_MPI else placement.for_mpich
            words += place(hosts, ranks)
        return [*words, *program]

    def environment(
        self, ranks: int, extra: Mapping[str, str] | None = None, crowding: bool = True
    ) -> dict[str, str]:
        """With `crowding`, the ranks are all on this host."""
        environment = _with_tools_of(self.path, os.environ)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        # Or MPI's own waits would spin while the awaited rank has no core.
        if crowding and ranks > (cores or 1):
            environment.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
            if self.family == INTEL_MPI:
                environment.setdefault("I_MPI_THREAD_YIELD", "2")
                environment.setdefault("I_MPI_SPIN_COUNT", "1")
        return environment | dict(extra or {})


@functools.cache
def find() -> Launcher:
    mpi = library()
    if chosen := os.environ.get("PYCOLL_LAUNCHER"):
        if not (path := shutil.which(chosen)):
            raise Error(f"PYCOLL_LAUNCHER is {chosen!r}, which is not a program")
        return Launcher(path, mpi.family)
    for path in _candidates(mpi):
        if family_of(path) == mpi.family:
            return Launcher(path, mpi.family)
    raise Error(
        f"mpi4py uses {mpi.version}, but no mpiexec of that MPI is beside its library or on the "
        "PATH; set PYCOLL_LAUNCHER to it"
    )


def descendants(pid: int) -> list[int]:
    parents = {}
    for process in (int(folder.name) for folder in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):
            parents[process] = procfs.stat(process).parent
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


def unlink_segments(pid: int) -> None:
    """MPICH 5 leaves its shared memory in /dev/shm unless it is finalized.

    The name is not needed once all of the host's ranks have started MPI.
    """
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{pid}/maps").read_bytes()
        for path in re.findall(rb" (/dev/shm/mpich_shm_\w+)$", maps, re.MULTILINE):
            os.unlink(path)


def stop(job: subprocess.Popen[bytes] | subprocess.Popen[str]) -> None:
    """End a launched job, frozen ranks included. Launchers put ranks in groups of their own."""
    if job.poll() is not None:
        return
    processes = descendants(job.pid)
    for pid in processes:
        unlink_segments(pid)
    job.terminate()
    deadline = time.monotonic() + 1.5
    while job.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    for pid in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    job.kill()
    job.wait()
