"""`make simgrid`: SimGrid replays exported traffic, and must agree with pycoll's predictions.

Within 2% for single collectives, and 10% for whole programs (15% for their traffic alone).
Arguments are counts of ranks.
"""

import json
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pycoll import Timing
from pycoll._rehearsal.simulation import Rehearsal
from tools.rehearsals.running import CG, HERE, JACOBI, compare, output_of, pycoll

TIMINGS = (
    "latency:10us bandwidth:1GBps",
    "simgrid latency:50us bandwidth:1Gbps smpi/os:0:4e-6:1e-10 smpi/or:0:3e-6:3e-10",
)
# In these, no two transfers share a link at the same time.
CASES = [
    ("scan", "chain", 8, 8),
    ("scan", "chain", 8, 100_000),
    ("exscan", "chain", 5, 4096),
    ("reduce", "chain", 16, 30_000),
    ("bcast", "chain", 16, 100_000),
    ("allreduce", "recursive_doubling", 16, 1024),
    ("allreduce", "recursive_doubling", 8, 100_000),
    ("allreduce", "ring", 6, 120_000),
    ("allgather", "ring", 7, 10_000),
    ("reduce", "binomial", 32, 50_000),
    ("barrier", "dissemination", 64, 0),
]

PROGRAMS = {
    "CG": (CG, "--size", 32, "--repeats", 1),
    "halo exchange": (JACOBI, "--size", 1024),
    "sample sort": (HERE / "sample_sort.py", 1 << 20, 3),
}
NETWORKS = {  # each with the difference that is allowed
    "ethernet-10g smpi/os:2us smpi/ois:2us smpi/or:1us": 0.1,
    # With no computing to dilute it, the sort's uneven buckets show the contention at receivers
    # that the model leaves out.
    "ethernet-10g cpu-factor:0": 0.15,
}


def replay(command: Sequence[str], folder: Path) -> float:
    said = output_of(command, folder)
    if not (match := re.search(r"Simulation time (\S+)", said)):
        sys.exit(said)
    return float(match[1])


def collectives(folder: Path) -> Iterator[bool]:
    for timing in TIMINGS:
        for collective, algorithm, ranks, nbytes in CASES:
            rehearsal = Rehearsal(collective, ranks, nbytes, Timing.parse(timing), algorithm)
            theirs = replay(rehearsal.export(folder), folder)
            label = f"{collective}={algorithm}, {ranks} x {nbytes} B"
            yield compare(label, rehearsal.run().seconds, "SimGrid", theirs, 0.02)


def programs(folder: Path, counts: Sequence[str]) -> Iterator[bool]:
    files = ("--json", folder / "figures.json", "--simgrid", folder)
    for timing, tolerance in NETWORKS.items():
        for name, program in PROGRAMS.items():
            for ranks in counts:
                said = pycoll("rehearse", "-n", ranks, "--timing", timing, *files, *program)
                command = shlex.split(said.partition("&& ")[2].splitlines()[0])
                ours = json.loads((folder / "figures.json").read_text())["runs"][0]["seconds"]
                label = f"{name}, {ranks} ranks, {timing}"
                yield compare(label, ours, "SimGrid", replay(command, folder), tolerance)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        counts = sys.argv[1:] or ["2", "5", "8", "16", "32"]
        sys.exit(not all([*collectives(Path(scratch)), *programs(Path(scratch), counts)]))
