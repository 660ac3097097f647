"""`--hosts`, which is "a:3,b:1" or a host file, in each launcher's own flags."""

from __future__ import annotations

import itertools
import os
import tempfile
from pathlib import Path

from pycoll.errors import ConfigError


def for_open_mpi(hosts: str) -> list[str]:
    return ["--hostfile" if _is_file(hosts) else "--host", hosts]


def for_mpich(hosts: str) -> list[str]:
    return ["-f" if _is_file(hosts) else "-hosts", hosts]


def for_intel_mpi(hosts: str) -> list[str]:
    """Its -hosts and -f take counts and ignore them. Only -machinefile obeys them."""
    if _is_file(hosts):
        lines = Path(hosts).read_text(errors="replace").splitlines()
        counted = any(":" in line.partition("#")[0] for line in lines)
    else:
        lines, counted = [f"{name}:{count}" for name, count in _counts(hosts)], ":" in hosts
        if not counted:
            return ["-hosts", hosts]
    return ["-machinefile" if counted else "-f", _nameless_file(lines)]


def for_srun(hosts: str, ranks: int) -> list[str]:
    if _is_file(hosts):
        return [f"--nodelist={os.path.abspath(hosts)}"]  # srun knows a file by its slash
    if ":" not in hosts:
        return [f"--nodelist={hosts}"]
    slots = [name for name, count in _counts(hosts) for _ in range(min(count, ranks))]
    by_rank = itertools.islice(itertools.cycle(slots), ranks)
    return [f"--nodelist={','.join(by_rank)}", "--distribution=arbitrary"]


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


def _nameless_file(lines: list[str]) -> str:
    """It lasts as long as this process, through an exec too, after which nobody could remove it."""
    with tempfile.TemporaryFile("w") as file:
        file.writelines(f"{line}\n" for line in lines)
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    return f"/proc/{os.getpid()}/fd/{descriptor}"
