"""The cores and memory that this process may use, under control groups of version 1 or 2."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pycoll._util.interrupts import suppress

ROOT = Path("/")
# By version: the files of the limit and of the usage, and how the page cache's counts begin.
_MEMORY_NAMES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


def core_budget() -> int:
    """How many cores all ranks of this host can keep busy."""
    budgets = [os.cpu_count() or 1]
    for folder, version in _groups("cpu"):
        files = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):  # no limit reads "max", or -1
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            budgets += [math.ceil(quota / period)] * (quota > 0)
    return min(budgets)


def available_memory() -> int:
    """The bytes that this host's processes can still take, swap included."""
    free = [sys.maxsize]
    with suppress(OSError, ValueError, KeyError):
        host = _numbers_in(ROOT / "proc/meminfo")
        free.append(1024 * (host["MemAvailable:"] + host["SwapFree:"]))
    for folder, version in _groups("memory"):
        limit, usage, cache = _MEMORY_NAMES[version]
        with suppress(OSError, ValueError, KeyError):  # no limit reads "max"
            room = int((folder / limit).read_text()) - int((folder / usage).read_text())
            held = _numbers_in(folder / "memory.stat")
            free.append(room + held[f"{cache}active_file"] + held[f"{cache}inactive_file"])
    return min(free)


def _numbers_in(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}


def _groups(controller: str) -> Iterator[tuple[Path, int]]:
    """This process's groups and those above, with their versions.

    A container may see its own group at the top of the mount, where the walk up ends.
    """
    lines, mount = [], ROOT / "sys/fs/cgroup"
    with suppress(OSError):
        lines = (ROOT / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield mount / group, 2
            elif controller in controllers.split(","):
                yield mount / controller / group, 1
