"""`--hosts`, which is "a:3,b:1" or a host file, in each launcher's own flags."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pycoll.errors import ConfigError
from pycoll.launch import hostfile

_OPEN_MPI_MAPPING = ("PRTE_MCA_rmaps_default_mapping_policy", "OMPI_MCA_rmaps_base_mapping_policy")
# By these a launcher finds hosts that it was not given: a batch system's, or a default file's.
_OTHER_HOSTS = re.compile(
    r"SLURM_JOB_?ID|(PBS|COBALT)_NODEFILE|LSB_(MCPU_)?HOSTS|\w+_HOST_?FILE", re.IGNORECASE
)


def is_local(hosts: str | None) -> bool:
    """Whether all ranks will be on this host."""
    return not hosts and not any(map(_OTHER_HOSTS.fullmatch, os.environ))


def for_open_mpi(hosts: str, ranks: int) -> list[str]:
    # Open MPI 5 maps by core, and with --oversubscribe that puts every rank on the first host.
    by_slot = [] if any(map(os.environ.get, _OPEN_MPI_MAPPING)) else ["--map-by", "slot"]
    if not _is_file(hosts):
        return [*by_slot, "--host", hosts]
    file = hostfile.read(hosts)
    # In its own files, a host with no count has as many slots as cores.
    is_own = any("=" in line for line in file.lines.values()) and file.is_for(hostfile.OPEN_MPI)
    if is_own or not (names := _by_rank(file, ranks, hostfile.OPEN_MPI)):
        return [*by_slot, "--hostfile", _tidy_copy(file)]
    runs = _runs(names)
    if len(runs) == len(set(names)):
        return [*by_slot, "--host", _as_list(runs)]
    # Its other mappers give a host's ranks consecutive numbers.
    return ["--map-by", "seq", "--hostfile", _nameless_file(names)]


def for_mpich(hosts: str, ranks: int) -> list[str]:
    if not _is_file(hosts):
        return ["-hosts", hosts]
    file = hostfile.read(hosts)
    names = _by_rank(file, ranks, hostfile.HYDRA)
    if names is None or file.is_for(hostfile.HYDRA):
        return ["-f", _tidy_copy(file)]
    return ["-hosts", _as_list(_runs(names))]


def for_intel_mpi(hosts: str, ranks: int) -> list[str]:
    """Its -hosts and -f take counts and ignore them. Only -machinefile obeys them."""
    if not _is_file(hosts):
        if ":" not in hosts:
            return ["-hosts", hosts]
        runs = _counts(hosts)
    elif names := _by_rank(file := hostfile.read(hosts), ranks, hostfile.HYDRA):
        runs = _runs(names)
    else:
        counted = any(":" in line for line in file.lines.values())
        return ["-machinefile" if counted else "-f", _tidy_copy(file)]
    return ["-machinefile", _nameless_file(f"{name}:{count}" for name, count in runs)]


def for_srun(hosts: str, ranks: int) -> list[str]:
    if not _is_file(hosts):
        if ":" not in hosts:
            return [f"--nodelist={hosts}"]
        nodes = ",".join(_dealt(_counts(hosts), ranks))
    elif names := _by_rank(file := hostfile.read(hosts), ranks, hostfile.SRUN):
        nodes = ",".join(names)
    else:
        return [f"--nodelist={os.path.abspath(_tidy_copy(file))}"]  # srun knows a file by its slash
    return [f"--nodelist={nodes}", "--distribution=arbitrary"]


def _by_rank(file: hostfile.HostFile, ranks: int, launcher: re.Pattern[str]) -> list[str] | None:
    """Each rank's host. `None` if the file has this launcher's options, or only lists hosts."""
    if not file.is_plain and file.is_for(launcher):
        return None
    hosts = file.hosts()
    is_counted = any(host.slots for host in hosts) or len({h.name for h in hosts}) < len(hosts)
    if not is_counted and len(hosts) != ranks:
        return None
    names = _dealt([(host.name, host.slots or 1) for host in hosts], ranks)
    totals = Counter(names)
    for name, _, limit in hosts:
        if limit is not None and totals[name] > limit:
            raise ConfigError(
                f"--hosts: {ranks} ranks would put {totals[name]} on {name}, "
                f"but {file.path} gives it max_slots={limit}"
            )
    return names


def _dealt(counts: Iterable[tuple[str, int]], ranks: int) -> list[str]:
    """As Hydra deals them: in order, and from the top again if there are more ranks."""
    slots = (name for name, count in counts for _ in range(count))
    return list(itertools.islice(itertools.cycle(slots), ranks))


def _runs(names: list[str]) -> list[tuple[str, int]]:
    return [(name, len(list(run))) for name, run in itertools.groupby(names)]


def _as_list(runs: list[tuple[str, int]]) -> str:
    return ",".join(f"{name}:{count}" for name, count in runs)


def _tidy_copy(file: hostfile.HostFile) -> str:
    """Launchers misread byte order marks and CR line ends, and a pipe can be read only once."""
    lines = list(file.lines.values())
    if os.path.isfile(file.path):
        if Path(file.path).read_bytes() == "".join(f"{line}\n" for line in lines).encode():
            return file.path
    return _nameless_file(lines)


def _is_file(hosts: str) -> bool:
    """Raises `ConfigError` for what is neither a file that can be read nor a list of hosts."""
    if os.path.isfile(hosts) or "/" in hosts or hosts[0] in ".~" or hosts.endswith(".txt"):
        if not os.path.exists(hosts):
            raise ConfigError(f"--hosts: no such file: {hosts}")
        if os.path.isdir(hosts) or not os.access(hosts, os.R_OK):
            raise ConfigError(f"--hosts: {hosts} is not a file that can be read")
        return True
    if not all(item.partition(":")[0].strip() for item in hosts.split(",")):
        raise ConfigError(f"--hosts: a host in {hosts!r} has no name")
    return False


def _counts(hosts: str) -> list[tuple[str, int]]:
    counts = []
    for item in hosts.split(","):
        name, colon, count = item.strip().partition(":")
        if colon and not (count.isdecimal() and int(count)):
            raise ConfigError(f"--hosts: the count in {item!r} is not a positive number")
        counts.append((name, int(count or 1)))
    return counts


def _nameless_file(lines: Iterable[str]) -> str:
    """It lasts as long as this process, through an exec too, after which nobody could remove it."""
    with tempfile.TemporaryFile("w") as file:
        file.writelines(f"{line}\n" for line in lines)
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    if not os.path.isdir("/proc"):
        os.lseek(descriptor, 0, os.SEEK_SET)  # to open this name only duplicates the descriptor
        return f"/dev/fd/{descriptor}"
    return f"/proc/{os.getpid()}/fd/{descriptor}"
