"""Times workloads in alternating jobs, and checks that every job gives the same results."""

import pickle
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pycoll._util.text import format_seconds
from tools.applications.launching import ACCELERATED, PLAIN, SIDES, launch

Results = Sequence[Sequence[Any]]  # by rank
_TOLERANCE = 1e-8  # of an array's largest value: on more than 2 ranks, sums may be in another order


@dataclass
class Row:
    seconds: dict[str, list[float]] = field(default_factory=lambda: {side: [] for side in SIDES})
    results: Results | None = None  # of the first job, which is plain
    fault: str = ""

    @property
    def ratio(self) -> float:
        return min(self.seconds[PLAIN]) / min(self.seconds[ACCELERATED])

    def add(self, side: str, seconds: float, results: Results) -> None:
        self.seconds[side].append(seconds)
        if self.results is None:
            self.results = results
        if not agree(results, self.results):
            self.fault = f"the {side} job gave other results"


def agree(found: Any, expected: Any) -> bool:
    """A NaN agrees with nothing, since it would hide any difference."""
    if type(found) is not type(expected):
        return False
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(agree, found, expected))
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind not in "fc":
        return bool(np.array_equal(found, expected))
    return bool(np.all(abs(found - expected) <= _TOLERANCE * abs(expected).max(initial=0)))


def measure(
    workloads: Mapping[str, str], ranks: int, runs: int, seconds: float, limit: float
) -> dict[str, Row]:
    """A workload that fails is dropped, and a new job takes those after it."""
    rows = {name: Row() for name in workloads}
    for run in range(runs):
        for side in reversed(SIDES) if run % 2 else SIDES:  # so that neither always goes first
            print(f"run {run + 1} of {runs}, {side}", file=sys.stderr, flush=True)
            left = [name for name, row in rows.items() if not row.fault]
            while left:
                program = ["-m", "tools.applications.job", seconds, *map(workloads.get, left)]
                with tempfile.TemporaryDirectory() as folder:
                    fault = launch(side, ranks, program, Path(folder), limit)
                    done = len(list(Path(folder).glob("*.pickle")))
                    for number, name in enumerate(left[:done]):
                        saved = Path(folder, f"{number}.pickle").read_bytes()
                        rows[name].add(side, *pickle.loads(saved))
                if fault or done < len(left):  # a job that fails at exit counts against its last
                    name = left[min(done, len(left) - 1)]
                    rows[name].fault = f"the {side} job failed"
                    print(f"{name}: {fault or 'the job ended early'}", file=sys.stderr)
                left = left[done + 1 :]
    return rows


def report(rows: Mapping[str, Row]) -> list[str]:
    lines = ["| Workload | Plain | Accelerated | Ratio | Single pairs |", "|---" * 5 + "|"]
    for name, row in rows.items():
        if row.fault:
            lines.append(f"| {name} | | | | {row.fault} |")
            continue
        times = " | ".join(format_seconds(min(row.seconds[side])) for side in SIDES)
        pairs = np.divide(row.seconds[PLAIN], row.seconds[ACCELERATED])
        spread = f"{pairs.min():.2f} to {pairs.max():.2f}"
        lines.append(f"| {name} | {times} | **{row.ratio:.2f}** | {spread} |")
    lines.append("")
    if ratios := {name: row.ratio for name, row in rows.items() if not row.fault}:
        worst = min(ratios, key=ratios.__getitem__)
        lines.append(
            f"Geometric mean {statistics.geometric_mean(ratios.values()):.2f} over {len(ratios)} "
            f"whose results agree; the worst is {ratios[worst]:.2f}, {worst}."
        )
    if failed := [name for name in rows if name not in ratios]:
        lines.append(f"FAILED: {', '.join(failed)}")
    return lines
