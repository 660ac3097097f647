"""`make simgrid`: SimGrid replays exported traces, and must agree with the simulator within 2%."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pycoll import Timing
from pycoll.simulation import Rehearsal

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

worst = 0.0
for timing in TIMINGS:
    for collective, algorithm, ranks, nbytes in CASES:
        rehearsal = Rehearsal(collective, ranks, nbytes, Timing.parse(timing), algorithm)
        with tempfile.TemporaryDirectory() as folder:
            command = rehearsal.export(Path(folder))
            replay = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=120
            )
        if not (match := re.search(r"Simulation time (\S+)", replay.stderr)):
            sys.exit(replay.stdout + replay.stderr)
        ours, theirs = rehearsal.run().seconds, float(match[1])
        worst = max(worst, abs(ours / theirs - 1))
        print(f"{collective}={algorithm}, {ranks} x {nbytes} B: {ours:.6f}, SimGrid {theirs:.6f}")
print(f"The largest difference is {worst:.2%}.")
sys.exit(worst > 0.02)
