"""Where a rank runs: its cores, their caches and their NUMA nodes, as Linux's sysfs tells."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pycoll._util.interrupts import suppress

SYSFS = Path("/sys/devices/system")


class Caches(NamedTuple):
    private_nbytes: int  # level 2
    shared_nbytes: int  # one cache of the last level


_USUAL = Caches(512 << 10, 16 << 20)


class Affinity(NamedTuple):
    """All that one process may run on."""

    cores: frozenset[int]
    caches: Caches  # of the first of those
    last_caches: dict[int, int]  # the bytes of each, by its lowest core
    nodes: frozenset[int]
    is_intel: bool


def allowed_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def affinity() -> Affinity:
    return read_affinity(SYSFS, allowed_cores())


@functools.cache
def read_affinity(sysfs: Path, cores: frozenset[int]) -> Affinity:
    last_caches, nodes, unseen = {}, set(), cores
    while unseen:
        caches, sharers = _caches_of(sysfs, min(unseen))
        last_caches[min(sharers, default=0)] = caches.shared_nbytes
        unseen -= (sharers or unseen) | {min(unseen)}
    for node in _found(sysfs, "node/node[0-9]*"):
        with suppress(OSError, ValueError):
            if cores & _cores_in(node / "cpulist"):
                nodes.add(int(node.name.removeprefix("node")))
    caches = _caches_of(sysfs, min(cores))[0]
    return Affinity(cores, caches, last_caches, frozenset(nodes or {0}), _is_intel(sysfs))


def _found(sysfs: Path, pattern: str) -> list[Path]:
    """Nothing if it cannot be listed, as when the process is out of descriptors."""
    with suppress(OSError):
        return list(sysfs.glob(pattern))
    return []


def _is_intel(sysfs: Path) -> bool:
    """Linux numbers the vendors of x86 processors, and Intel is 0."""
    with suppress(OSError):
        return (sysfs / "cpu/modalias").read_text().startswith("cpu:type:x86,ven0000")
    return False


def _caches_of(sysfs: Path, core: int) -> tuple[Caches, frozenset[int]]:
    """With the cores that share its level 3, if sysfs knows of one."""
    nbytes, sharers = {}, frozenset[int]()
    for index in _found(sysfs, f"cpu/cpu{core}/cache/index*"):
        with suppress(OSError, ValueError):
            level = int((index / "level").read_text())
            nbytes[level] = int((index / "size").read_text().strip().removesuffix("K")) << 10
            if level == 3:
                sharers = _cores_in(index / "shared_cpu_list")
    private = nbytes.get(2) or _USUAL.private_nbytes
    return Caches(private, max(nbytes.get(3) or _USUAL.shared_nbytes, private)), sharers


def _cores_in(path: Path) -> frozenset[int]:
    """A list such as 0-7,128-135."""
    runs = [run.split("-") for run in path.read_text().strip().split(",") if run]
    return frozenset(core for run in runs for core in range(int(run[0]), int(run[-1]) + 1))


def cache_share(mine: Affinity, machine: Sequence[Affinity]) -> int:
    """The bytes of last cache that fall to one of a machine's ranks. Unpinned ones spread out."""
    load: Counter[int] = Counter()
    for other in machine:
        load.update(dict.fromkeys(other.last_caches, 1 / len(other.last_caches)))
    shares = [nbytes / max(load[cache], 1) for cache, nbytes in mine.last_caches.items()]
    return round(sum(shares) / len(shares))


def domains(host: Sequence[Affinity]) -> list[int]:
    """A number for each rank of a host, the same for those that are pinned near each other.

    That is to one last cache, or to one NUMA node if that leaves too few ranks to each cache.
    """
    for level in ([sorted(one.last_caches) for one in host], [sorted(one.nodes) for one in host]):
        firsts = [places[0] for places in level]
        if all(len(places) == 1 for places in level) and 1 < len(set(firsts)) <= len(host) // 2:
            return firsts
    return [0] * len(host)
