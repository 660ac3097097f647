"""`make communicators`: the cost of many communicators, each used once and never closed.

pycoll run -n 2 tools/communicators.py split --count 600
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np

import pycoll
from pycoll._cli.console import positive


def mebibytes(path: str, field: str) -> float:
    line = next(line for line in Path(path).read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def usage() -> list[float]:
    """Shared pages that are reserved but untouched are in no rank's resident set, so ask both."""
    resident, shared = (
        mebibytes("/proc/self/status", "VmRSS:"),
        mebibytes("/proc/meminfo", "Shmem:"),
    )
    return [time.perf_counter(), resident, shared, len(os.listdir("/proc/self/fd"))]


def main(way: str, count: int) -> None:
    world = pycoll.world()
    x = np.arange(100.0) + world.rank
    expected = world.size * np.arange(100.0) + sum(range(world.size))
    world.barrier()
    before, kept = usage(), []
    for _ in range(count):
        comm = world.dup() if way == "dup" else world.split(0)
        assert comm is not None
        kept.append(comm)
        if not np.array_equal(comm.allreduce(x), expected):
            sys.exit(f"communicator {len(kept)} gave a wrong sum")
    seconds, resident, shared, descriptors = world.allreduce(np.subtract(usage(), before), "max")
    if world.rank == 0:
        print(f"{count} communicators by {way} on {world.size} ranks: {seconds:.3f} s")
        print(f"  a rank's resident memory: {resident:+.1f} MiB")
        print(f"  the host's shared memory, for each rank: {shared / world.size:+.1f} MiB")
        print(f"  a rank's open files: {descriptors:+.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=("split", "dup"))
    parser.add_argument("--count", type=positive, default=600)
    options = parser.parse_args()
    main(options.way, options.count)
