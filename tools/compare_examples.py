"""The examples suite of `make compare`: whole programs beside their twins, in alternating jobs."""

import json
import statistics
from pathlib import Path
from typing import NamedTuple

from pycoll._util.text import format_seconds
from tools.comparing import MPIS, ROOT, launch, python_with, write_section

# The sizes among which to look for the one where communication is half of the twin's time.
SIZES = {
    "poisson_cg": (8, 12, 16, 24, 32, 48, 64, 96, 128),
    "particle_migration": (16, 32, 64, 128, 256, 512, 1024, 2048, 4096),
    "mesh_diffusion": (16, 32, 64, 128, 256, 512, 1024, 2048, 4096),
}
_RANKS, _REPEATS = 2, 100


class Outcome(NamedTuple):
    size: int
    share: float
    ours: list[float]  # each job's seconds
    theirs: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.theirs) / statistics.median(self.ours)


def measure(python: Path, name: str, runs: int, repeats: int = _REPEATS) -> Outcome:
    ours, twin = (ROOT / f"examples/{name}{suffix}.py" for suffix in ("", "_mpi4py"))
    shares = json.loads(
        launch(python, _RANKS, ROOT / "tools/communication_share.py", twin, repeats, *SIZES[name])
    )
    size, share = min(zip(SIZES[name], shares, strict=True), key=lambda pair: abs(pair[1] - 0.5))
    seconds: dict[Path, list[float]] = {ours: [], twin: []}
    for run in range(runs):
        for program in (twin, ours) if run % 2 else (ours, twin):
            output = launch(python, _RANKS, program, "--size", size, "--repeats", repeats)
            seconds[program].append(float(output.split()[-2]))
    return Outcome(size, share, seconds[ours], seconds[twin])


def compare(runs: int) -> None:
    lines = ["| Program | MPI | Size | Communication | mpi4py | pycoll | Ratio | Single pairs |"]
    lines += ["|---" * 8 + "|"]
    for name in SIZES:
        outcomes = {}
        for mpi, package in MPIS.items():
            print(name, package, flush=True)
            outcomes[mpi] = measure(python_with(package), name, runs)
        least = min(outcome.ratio for outcome in outcomes.values())
        for mpi, outcome in outcomes.items():
            size, share, ours, theirs = outcome
            times = " | ".join(format_seconds(statistics.median(side)) for side in (theirs, ours))
            pairs = [twin / our for our, twin in zip(ours, theirs, strict=True)]
            bold = "**" * (outcome.ratio == least)
            lines.append(
                f"| {name} | {mpi} | {size} | {share:.0%} | {times} "
                f"| {bold}{outcome.ratio:.2f}{bold} | {min(pairs):.2f} to {max(pairs):.2f} |"
            )
    write_section("make compare examples", lines)
