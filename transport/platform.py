"""What this machine is like: cores, caches, and how many ranks the launcher put on it."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pycoll._util.interrupts import suppress
from pycoll.transport import slurm

_GROUPS = Path("/sys/fs/cgroup")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_LOCAL_SIZE_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


class Caches(NamedTuple):
    private_nbytes: int  # level 2
    shared_nbytes: int  # the last level


def caches() -> Caches:
    sizes = {}
    for index in (Path(f"/sys/devices/system/cpu/cpu0/cache/index{n}") for n in range(6)):
        with suppress(OSError, ValueError):
            kibibytes = int((index / "size").read_text().strip().removesuffix("K"))
            sizes[int((index / "level").read_text())] = kibibytes << 10
    private = sizes.get(2) or 512 << 10
    return Caches(private, max(sizes.get(3) or 16 << 20, private))


def allowed_cores() -> frozenset[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def core_budget() -> int:
    """How many cores all ranks of this host can keep busy, a container's quota included."""
    cores = os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def available_memory() -> int:
    """The bytes that this host's processes can still take, swap and containers' limits included."""
    free = [sys.maxsize]
    with suppress(OSError, ValueError, KeyError):
        host = _numbers_in(Path("/proc/meminfo"))
        free.append(1024 * (host["MemAvailable:"] + host["SwapFree:"]))
    for folder, limit, usage, cache in _memory_groups():
        with suppress(OSError, ValueError, KeyError):  # no limit reads "max"
            room = int((folder / limit).read_text()) - int((folder / usage).read_text())
            held = _numbers_in(folder / "memory.stat")
            free.append(room + held[f"{cache}active_file"] + held[f"{cache}inactive_file"])
    return min(free)


def _numbers_in(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}


def _memory_groups() -> Iterator[tuple[Path, str, str, str]]:
    """This process's control groups and those above, with the names that their version uses."""
    lines = []
    with suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield _GROUPS / group, "memory.max", "memory.current", ""
            elif "memory" in controllers.split(","):
                folder = _GROUPS / "memory" / group
                yield folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"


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
