"""`make compare`: the benchmarks against each MPI, and the tables and plot that the docs show.

    python -m tools.compare [SUITE ...]
    python -m tools.compare --beside PYTHON [SUITE ...]

A cell's figure is its least ratio over the MPIs. Each MPI runs every suite `--runs` times, and its
ratio is the median of those. Results are kept in build/compare, so suites can be run one by one.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from pycoll._cli.console import plotting, positive
from pycoll._util.text import format_nbytes, format_seconds, unknown
from tools import (
    compare_builds,
    compare_everyday,
    compare_examples,
    compare_features,
    compare_hosts,
    compare_layouts,
)
from tools.comparing import KEPT, MPIS, ROOT, launch, output_of, python_with, write_section

OTHERS = "-c bcast,gather,allgather,reduce_scatter,alltoall,barrier"
ODD = "-s 100,20000,300000,3000000"
# Name: title, ranks, the benchmark's arguments.
SUITES = {
    "streamed2": ("The grid, 2 ranks, streamed", 2, "--also limit"),
    "isolated2": ("The grid, 2 ranks, isolated", 2, "--isolated"),
    "streamed8": ("The grid, 8 ranks, streamed", 8, ""),
    "bursts8": ("The grid, 8 ranks, in bursts of 100", 8, "--burst 100"),
    "others2": ("The other collectives, 2 ranks", 2, OTHERS),
    "others8": ("The other collectives, 8 ranks", 8, OTHERS),
    "odd2": ("Other sizes, float64, 2 ranks", 2, f"{ODD} -d float64"),
    "odd3": ("Other sizes, int64, 3 ranks", 3, f"{ODD} -d int64"),
    "odd5": ("Other sizes, float16, 5 ranks", 5, f"{ODD} -d float16"),
    "half2": ("Other sizes, bfloat16, 2 ranks", 2, f"{ODD} -d bfloat16"),
}
EVERYDAY = {"everyday": (2, 8), "everyday2": (2,), "everyday8": (8,)}  # the ranks
LAYOUTS = {"layouts": (2, 8), "layouts2": (2,), "layouts8": (8,)}
MOVES = {"moves": (2,)}
# Tools whose output the page shows as it is: the arguments of make.
PRINTED = {
    "applications": "applications",
    "torch": "compare-gloo",
    "patterns": "patterns",
    "thread": "overlap",
    "scale": "scale",
    "communicators": "communicators",
}


def run_printed(suite):
    command = ["make", "--silent", "--no-print-directory", "-C", ROOT, PRINTED[suite], "ARGS="]
    lines = [line.rstrip() for line in output_of(command, {}).strip("\n").splitlines()]
    is_markdown = lines[0].startswith("|")
    write_section(f"make compare {suite}", lines if is_markdown else ["```text", *lines, "```"])


def measure(suite, runs):
    _, ranks, arguments = SUITES[suite]
    for stale in KEPT.glob(f"{suite}-*.json"):
        stale.unlink()
    for run in range(runs):
        for package in MPIS.values():
            print(suite, package, flush=True)
            options = ["-t", "shm", *arguments.split()]
            options += ["--json", KEPT / f"{suite}-{package}-{run}.json"]
            launch(python_with(package), ranks, "-m", "pycoll.bench", *options)


def cells_of(suite, run="*"):
    """For each collective and size: the least ratio, whose it is, our time, and the limit."""
    found = defaultdict(lambda: defaultdict(list))
    for name, package in MPIS.items():
        for path in KEPT.glob(f"{suite}-{package}-{run}.json"):
            for row in json.loads(path.read_text())["rows"]:
                found[row["collective"], row["nbytes"]][name].append(row)
    cells = {}
    for cell, by_mpi in found.items():
        ratio, name = min(
            (statistics.median(r["ratio"] for r in rows), n) for n, rows in by_mpi.items()
        )
        rows = [row["seconds"] for rows in by_mpi.values() for row in rows]
        over = (
            statistics.median(row["shm"] / row["limit"] for row in rows)
            if "limit" in rows[0]
            else None
        )
        cells[cell] = ratio, name, statistics.median(row["shm"] for row in rows), over
    return cells


def mean_of(cells):
    return statistics.geometric_mean(cell[0] for cell in cells.values())


def table(cells):
    sizes = sorted({nbytes for _, nbytes in cells if nbytes})
    lines = ["| | " + " | ".join(map(format_nbytes, sizes)) + " |", "|---" * (len(sizes) + 1) + "|"]
    for collective in dict.fromkeys(name for name, _ in cells):
        row = []
        for nbytes in sizes:
            cell = cells.get(
                (collective, 0 if nbytes == sizes[0] and collective == "barrier" else nbytes)
            )
            ratio, name, seconds, over = cell or (0, "", 0, None)
            limit = f", {over:.1f} x limit" if over and nbytes >= 1 << 20 else ""
            row.append(
                f"**{ratio:.2f}** {name[0]} ({format_seconds(seconds)}{limit})" if cell else ""
            )
        lines.append(f"| {collective} | " + " | ".join(row) + " |")
    return lines


def write_docs():
    results = {suite: cells for suite in SUITES if (cells := cells_of(suite))}
    lines, tables = (
        ["| Suite | Geometric mean | Single runs | Worst cell |", "|---|---|---|---|"],
        [],
    )
    for suite, cells in results.items():
        runs = [
            mean_of(cells_of(suite, run)) for run in range(len(list(KEPT.glob(f"{suite}-mpich-*"))))
        ]
        spread = f"{min(runs):.1f} to {max(runs):.1f} in {len(runs)}"
        (collective, nbytes), (worst, *_) = min(cells.items(), key=lambda item: item[1][0])
        where = f"{collective} of {format_nbytes(nbytes)}"
        lines.append(
            f"| {SUITES[suite][0]} | **{mean_of(cells):.2f}** | {spread} | {worst:.2f}, {where} |"
        )
        tables += ["", f"### {SUITES[suite][0]}", "", *table(cells)]
    losing = [
        f"- {SUITES[suite][0]}: {collective} of {format_nbytes(nbytes)}, {ratio:.2f} against {name}"
        for suite, cells in results.items()
        for (collective, nbytes), (ratio, name, *_) in cells.items()
        if round(ratio, 2) < 1
    ]
    tables += ["", "### The cells that lose", "", *(losing or ["None."])]
    write_section("make compare", [*lines, *tables])

    grids = [suite for suite in ("streamed2", "isolated2", "bursts8") if suite in results]
    if not grids:
        return
    with plotting(ROOT / "docs/speed.png", figsize=(3.6 * len(grids), 3.3)) as figure:
        for axes, suite in zip(
            figure.subplots(1, len(grids), sharey=True, squeeze=False)[0], grids, strict=True
        ):
            cells = results[suite]
            sizes = sorted({nbytes for _, nbytes in cells})
            for collective in dict.fromkeys(name for name, _ in cells):
                ratios = [cells[collective, nbytes][0] for nbytes in sizes]
                axes.semilogy(
                    list(map(format_nbytes, sizes)), ratios, "o-", label=collective, markersize=4
                )
            axes.axhline(1, color="black", linewidth=0.8)
            axes.set_yticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
            axes.minorticks_off()
            axes.set_title(SUITES[suite][0].removeprefix("The grid, "))
        figure.axes[0].set_ylabel("times as fast as the best MPI")
        figure.legend(
            *axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    rest = ["examples", "features", "hosts", *PRINTED]
    known = [*SUITES, *EVERYDAY, *LAYOUTS, *MOVES, *rest]
    parser.add_argument("suites", nargs="*", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--runs", type=positive, default=5)
    parser.add_argument("--seed", type=int, default=0, help="of the cells that are drawn")
    parser.add_argument(
        "--beside",
        type=Path,
        metavar="PYTHON",
        help="time this environment's build beside another's, under the same MPI, and leave the "
        "docs alone (default suites: streamed2, streamed8)",
    )
    options = parser.parse_args()
    choices = list(SUITES) if options.beside else known
    for suite in options.suites:
        if suite not in choices:
            parser.error(unknown("suite", suite, choices))
    KEPT.mkdir(parents=True, exist_ok=True)
    if options.beside:
        for suite in options.suites or ["streamed2", "streamed8"]:
            compare_builds.compare(options.beside.absolute(), *SUITES[suite], options.runs)
        return
    suites = options.suites or [*SUITES, "everyday", "layouts", "moves", *rest]
    if grids := [suite for suite in suites if suite in SUITES]:
        for suite in grids:
            measure(suite, options.runs)
        write_docs()
    for kinds, tool in (
        (EVERYDAY, compare_everyday),
        (LAYOUTS, compare_layouts.LAYOUTS),
        (MOVES, compare_layouts.MOVES),
    ):
        if rank_counts := {ranks for suite in suites for ranks in kinds.get(suite, ())}:
            for ranks in sorted(rank_counts):
                tool.measure(ranks, options.runs, options.seed)
            tool.write_docs((2, 8))
    if "examples" in suites:
        compare_examples.compare(options.runs)
    if "features" in suites:
        compare_features.compare()
    if "hosts" in suites:
        compare_hosts.compare(options.runs)
    for suite in filter(PRINTED.__contains__, suites):
        run_printed(suite)


if __name__ == "__main__":
    main()
