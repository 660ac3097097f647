"""`make compare ARGS="--beside PYTHON"`: the grid for two builds of pycoll, in alternating jobs."""

import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pycoll._util.text import format_nbytes, format_seconds
from tools.comparing import KEPT, build_of, launch

Run = Sequence[Mapping[str, Any]]  # the rows of one job


def report(these: Sequence[Run], others: Sequence[Run]) -> list[str]:
    """A cell is the other build's median time over this one's, so above 1 this one is faster."""

    def speedups(ours: Sequence[Run], theirs: Sequence[Run]) -> list[float]:
        return [other / this for this, other in zip(times(ours), times(theirs), strict=True)]

    def times(runs: Sequence[Run]) -> list[float]:
        cells = zip(*runs, strict=True)
        return [statistics.median(row["seconds"]["shm"] for row in rows) for rows in cells]

    def over_mpi(runs: Sequence[Run]) -> float:
        cells = zip(*runs, strict=True)
        return mean([statistics.median(row["ratio"] for row in rows) for rows in cells])

    mean, gains = statistics.geometric_mean, speedups(these, others)
    names = [f"{row['collective']} of {format_nbytes(row['nbytes'])}" for row in these[0]]
    lines = [f"{'':<28}{'this':>9}{'other':>9}{'other/this':>12}"]
    for name, this, other, gain in zip(names, times(these), times(others), gains, strict=True):
        lines.append(f"{name:<28}{format_seconds(this):>9}{format_seconds(other):>9}{gain:>12.2f}")
    pairs = [mean(speedups([this], [other])) for this, other in zip(these, others, strict=True)]
    worst, where = min(zip(gains, names, strict=True))
    return [
        *lines,
        f"Geometric mean {mean(gains):.2f}; single pairs {min(pairs):.2f} to {max(pairs):.2f}",
        f"Worst cell {worst:.2f}, {where}",
        f"Against mpi4py: this {over_mpi(these):.2f}, other {over_mpi(others):.2f}",
    ]


def compare(other: Path, title: str, ranks: int, arguments: str, runs: int) -> None:
    pythons = [Path(sys.executable), other]
    (our_mpi, our_folder), (their_mpi, their_folder) = map(build_of, pythons)
    if our_mpi != their_mpi:
        sys.exit(f"this environment has {our_mpi} and the other {their_mpi}; they must agree")
    print(f"\n{title}, under {our_mpi}\nthis:  {our_folder}\nother: {their_folder}", flush=True)
    results: list[list[Run]] = [[], []]
    for run in range(runs):
        for side in (1, 0) if run % 2 else (0, 1):  # so that neither always goes first
            path = KEPT / "beside.json"
            options = ["-t", "shm", *arguments.split(), "--json", path]
            launch(pythons[side], ranks, "-m", "pycoll.bench", *options)
            results[side].append(json.loads(path.read_text())["rows"])
    print("\n".join(report(*results)))
