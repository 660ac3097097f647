"""`make compare`'s layouts and moves: each cell against the MPI that is hardest to beat."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pycoll.bench.layouts import cases, moves
from tools.compare_everyday import Tables, against_best
from tools.comparing import KEPT, MPIS, launch, python_with, write_section

_LOSES = 0.9


@dataclass(frozen=True)
class Suite:
    name: str  # of the benchmark's flag too
    titles: Mapping[str, str]

    def measure(self, ranks: int, runs: int, seed: int) -> None:
        for stale in KEPT.glob(f"{self.name}{ranks}-*.json"):
            stale.unlink()
        options = [f"--{self.name}", "-t", "shm", "--seed", seed]
        for run in range(runs):
            for package in MPIS.values():
                print(f"{self.name}{ranks}", package, flush=True)
                path = KEPT / f"{self.name}{ranks}-{package}-{run}.json"
                launch(python_with(package), ranks, "-m", "pycoll.bench", *options, "--json", path)

    def _kept(self, ranks: int) -> Tables:
        return against_best(
            {
                mpi: [
                    row
                    for path in KEPT.glob(f"{self.name}{ranks}-{package}-*.json")
                    for row in json.loads(path.read_text())["rows"]
                ]
                for mpi, package in MPIS.items()
            }
        )

    def write_docs(self, rank_counts: Sequence[int]) -> None:
        """Every cell's figure goes beside the runs, since the docs show only the worst."""
        by_ranks = {ranks: tables for ranks in rank_counts if (tables := self._kept(ranks))}
        for ranks, tables in by_ranks.items():
            lines = [
                f"{c.ratio:6.2f} {c.rival[0]} {1e6 * c.seconds:9.1f} us  {table}: {name}\n"
                for table, cells in tables.items()
                for name, c in cells.items()
            ]
            (KEPT / f"{self.name}{ranks}.txt").write_text("".join(lines))
        write_section(f"make compare {self.name}", report(self.titles, by_ranks))


LAYOUTS, MOVES = Suite("layouts", cases.TITLES), Suite("moves", moves.TITLES)


def report(titles: Mapping[str, str], by_ranks: Mapping[int, Tables]) -> list[str]:
    lines = [f"| Calls | Ranks | Geometric mean | Under {_LOSES} | Worst cell |", "|---" * 5 + "|"]
    for table, title in titles.items():
        for ranks, tables in by_ranks.items():
            cells = tables[table]
            ratios, worst = [cell.ratio for cell in cells.values()], min(cells, key=cells.get)
            lines.append(
                f"| {title} | {ranks} | **{statistics.geometric_mean(ratios):.2f}** "
                f"| {sum(ratio < _LOSES for ratio in ratios)} of {len(ratios)} "
                f"| {min(ratios):.2f}, {worst} |"
            )
    return lines
