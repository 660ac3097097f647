"""The everyday suite of `make compare`: each cell against the MPI that is hardest to beat."""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pycoll._util.text import format_seconds
from tools.comparing import KEPT, MPIS, launch, python_with, write_section

_TITLES = {"native": "The native API", "adapter": "Through `accelerate`"}
_DRAWN = {"random": "Random spellings", "adapter drawn": "Random spellings through `accelerate`"}
_WORST = 10


class Figure(NamedTuple):
    ratio: float
    rival: str
    seconds: float  # pycoll's, in that rival's jobs

    def __str__(self) -> str:
        return f"**{self.ratio:.2f}** {self.rival[0]} ({format_seconds(self.seconds)})"


Tables = dict[str, dict[str, Figure]]


def measure(ranks: int, runs: int, seed: int) -> None:
    for stale in KEPT.glob(f"everyday{ranks}-*.json"):
        stale.unlink()
    # Ranks that share a core take turns of some milliseconds, and a round must hold many.
    options = ["--everyday", "-t", "shm", "--seed", seed, "--seconds", 0.01 if ranks <= 2 else 0.03]
    for run in range(runs):
        for package in MPIS.values():
            print(f"everyday{ranks}", package, flush=True)
            path = KEPT / f"everyday{ranks}-{package}-{run}.json"
            launch(python_with(package), ranks, "-m", "pycoll.bench", *options, "--json", path)


def against_best(rows_by_mpi: Mapping[str, Sequence[Mapping[str, Any]]]) -> Tables:
    """For each cell, the least over the MPIs of the median over the runs."""
    tables: Tables = defaultdict(dict)
    for mpi, rows in rows_by_mpi.items():
        cells = defaultdict(list)
        for row in rows:
            cells[row["table"], row["name"]].append(row)
        for (table, name), runs in cells.items():
            ratio = statistics.median(row["ratio"] for row in runs)
            figure = Figure(ratio, mpi, statistics.median(row["seconds"]["pycoll"] for row in runs))
            tables[table][name] = min(figure, tables[table].get(name, figure))
    return tables


def _kept(ranks: int) -> Tables:
    files = {mpi: KEPT.glob(f"everyday{ranks}-{package}-*.json") for mpi, package in MPIS.items()}
    return against_best(
        {
            mpi: [row for path in paths for row in json.loads(path.read_text())["rows"]]
            for mpi, paths in files.items()
        }
    )


def _shown(table: str, name: str) -> str:
    """Those names hold code, whose brackets and underscores Markdown would read."""
    return f"`{name}`" if table == "adapter drawn" else name


def report(by_ranks: Mapping[int, Tables]) -> list[str]:
    lines = ["| Calls | Ranks | Geometric mean | Under 0.9 | Worst cell |", "|---|---|---|---|---|"]
    for table, title in (_TITLES | _DRAWN).items():
        for ranks, tables in by_ranks.items():
            cells = tables[table]
            ratios, worst = (
                [cell.ratio for cell in cells.values()],
                min(cells, key=cells.__getitem__),
            )
            lines.append(
                f"| {title} | {ranks} | **{statistics.geometric_mean(ratios):.2f}** "
                f"| {sum(ratio < 0.9 for ratio in ratios)} of {len(ratios)} "
                f"| {min(ratios):.2f}, {_shown(table, worst)} |"
            )
    for table, title in _TITLES.items():
        lines += ["", f"### {title}", ""]
        lines += ["| Call | " + " | ".join(f"{ranks} ranks" for ranks in by_ranks) + " |"]
        lines += ["|---" * (len(by_ranks) + 1) + "|"]
        for part, note in ((table, ""), (f"{table} split", ", apart from the mean")):
            columns = [tables[part] for tables in by_ranks.values()]
            for name in columns[0]:
                figures = " | ".join(str(column[name]) for column in columns)
                lines.append(f"| {name}{note} | {figures} |")
    for table, title in _DRAWN.items():
        for ranks, tables in by_ranks.items():
            lines += ["", f"### The worst {title.lower()}, {ranks} ranks", ""]
            lines += ["| Call | Ratio |", "|---|---|"]
            ranked = sorted(tables[table].items(), key=lambda item: item[1])
            lines += [f"| {_shown(table, name)} | {figure} |" for name, figure in ranked[:_WORST]]
    return lines


def write_docs(rank_counts: Sequence[int]) -> None:
    """Every random spelling's figure goes beside the runs, since the docs show only the worst."""
    by_ranks = {ranks: tables for ranks in rank_counts if (tables := _kept(ranks))}
    for ranks, tables in by_ranks.items():
        for table in _DRAWN:
            if not tables[table]:
                sys.exit(
                    f"the kept runs on {ranks} ranks lack {table!r}; run everyday{ranks} again"
                )
            ranked = sorted((figure, name) for name, figure in tables[table].items())
            text = "".join(f"{cell.ratio:6.2f} {cell.rival[0]} {name}\n" for cell, name in ranked)
            (KEPT / f"everyday{ranks}-{table.replace(' ', '-')}.txt").write_text(text)
    write_section("make compare everyday", report(by_ranks))
