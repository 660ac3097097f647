"""The suite `hosts`: the grid and the everyday calls between hosts, against the MPI underneath."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

from pycoll._util.text import format_nbytes
from tools.comparing import KEPT, ROOT, launch, output_of, python_with, write_section

MPIS = {"Open MPI": "openmpi", "MPICH": "mpich"}
LAYOUTS = {'2 ranks, `transport="mpi"`': None, "2 hosts x 1 rank": "a:1,b:1"}
LAYOUTS["2 hosts x 2 ranks"] = "a:2,b:2"
EVERYDAY = ("native", "adapter")


def _ratios(python: Path, layout: str | None, runs: int, *options: str) -> dict[tuple, float]:
    """Each cell's median, by its table and name."""
    found, path = defaultdict(list), KEPT / "hosts.json"
    bench = ["-m", "pycoll.bench", *options, "--json", path]
    for _ in range(runs):
        if layout:
            # Without -P, tests/pycoll would be taken for the package.
            output_of([python, "-P", ROOT / "tests/rig.py", layout, python, *bench], {})
        else:
            launch(python, 2, *bench)
        for row in json.loads(path.read_text())["rows"]:
            name = row.get("name") or f"{row['collective']} of {format_nbytes(row['nbytes'])}"
            found[row.get("table"), name].append(row["ratio"])
    return {cell: statistics.median(ratios) for cell, ratios in found.items()}


def compare(runs: int) -> None:
    lines = [
        "| Layout | MPI | The grid | Its worst cell | Everyday, native | Through `accelerate` |"
    ]
    lines.append("|---" * 6 + "|")
    for title, layout in LAYOUTS.items():
        for name, package in MPIS.items():
            print(title, name, flush=True)
            python, means = python_with(package), ["", ""]
            grid = _ratios(python, layout, runs, "-t", "auto" if layout else "mpi")
            if layout == "a:1,b:1":
                calls = _ratios(python, layout, runs, "--everyday", "--draws", "0")
                tables = [[r for (t, _), r in calls.items() if t == table] for table in EVERYDAY]
                means = [f"{statistics.geometric_mean(ratios):.2f}" for ratios in tables]
            worst = min(grid, key=grid.get)
            cells = [title, name, f"**{statistics.geometric_mean(grid.values()):.2f}**"]
            lines.append(f"| {' | '.join([*cells, f'{grid[worst]:.2f}, {worst[1]}', *means])} |")
    write_section("make compare hosts", lines)
