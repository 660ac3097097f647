"""The layouts suite of `make compare`: each cell against the MPI that is hardest to beat."""

import json
import statistics
from collections.abc import Mapping, Sequence

from pycoll.bench.layouts.cases import TITLES
from tools.compare_everyday import Tables, against_best
from tools.comparing import KEPT, MPIS, launch, python_with, write_section

_LOSES = 0.9


def measure(ranks: int, runs: int, seed: int) -> None:
    for stale in KEPT.glob(f"layouts{ranks}-*.json"):
        stale.unlink()
    options = ["--layouts", "-t", "shm", "--seed", seed]
    for run in range(runs):
        for package in MPIS.values():
            print(f"layouts{ranks}", package, flush=True)
            path = KEPT / f"layouts{ranks}-{package}-{run}.json"
            launch(python_with(package), ranks, "-m", "pycoll.bench", *options, "--json", path)


def _kept(ranks: int) -> Tables:
    files = {mpi: KEPT.glob(f"layouts{ranks}-{package}-*.json") for mpi, package in MPIS.items()}
    return against_best(
        {
            mpi: [row for path in paths for row in json.loads(path.read_text())["rows"]]
            for mpi, paths in files.items()
        }
    )


def report(by_ranks: Mapping[int, Tables]) -> list[str]:
    lines = [f"| Calls | Ranks | Geometric mean | Under {_LOSES} | Worst cell |", "|---" * 5 + "|"]
    for table, title in TITLES.items():
        for ranks, tables in by_ranks.items():
            cells = tables[table]
            ratios, worst = [cell.ratio for cell in cells.values()], min(cells, key=cells.get)
            lines.append(
                f"| {title} | {ranks} | **{statistics.geometric_mean(ratios):.2f}** "
                f"| {sum(ratio < _LOSES for ratio in ratios)} of {len(ratios)} "
                f"| {min(ratios):.2f}, {worst} |"
            )
    return lines


def write_docs(rank_counts: Sequence[int]) -> None:
    """Every cell's figure goes beside the runs, since the docs show only the worst."""
    by_ranks = {ranks: tables for ranks in rank_counts if (tables := _kept(ranks))}
    for ranks, tables in by_ranks.items():
        lines = [
            f"{cell.ratio:6.2f} {cell.rival[0]} {1e6 * cell.seconds:9.1f} us  {table}: {name}\n"
            for table, cells in tables.items()
            for name, cell in cells.items()
        ]
        (KEPT / f"layouts{ranks}.txt").write_text("".join(lines))
    write_section("make compare layouts", report(by_ranks))
