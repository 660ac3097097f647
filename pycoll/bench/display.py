"""A benchmark's results as a table and as a plot."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from pycoll._cli.console import plotting, print_table, print_wrapped
from pycoll._util.text import format_nbytes, format_seconds
from pycoll.bench.everyday.results import Row as EverydayRow
from pycoll.bench.results import PREDICTED, RIVAL, Results, Row


def title(results: Results) -> str:
    hosts = f" on {results.hosts} hosts" if results.hosts > 1 else ""
    return f"{results.ranks} ranks{hosts}, {results.dtype} {results.op}, {results.mode}"


def show(results: Results) -> None:
    ours = [name for name in results.contenders if name not in (RIVAL, PREDICTED)]
    rival = PREDICTED if results.timing else RIVAL

    def cells(row: Row) -> list[str]:
        start = [row.collective, format_nbytes(row.nbytes)]
        if row.wrong:
            return [*start, *"-" * (len(ours) + 3), f"WRONG RESULT from {', '.join(row.wrong)}"]
        return [
            *start,
            *(format_seconds(row.seconds[name]) for name in (*ours, rival)),
            f"{row.ratio:.2f}x",
            f"{(row.busbw or 0) / 1e9:.2f}",
            row.algorithm.replace("hierarchical_", "h. "),
        ]

    print_wrapped(f"pycoll {results.pycoll} beside {results.mpi}: {title(results)}")
    crowding = "; ranks outnumber cores" * results.crowded
    print_wrapped(f"{results.processor}, {results.cores} cores{crowding}")
    if results.timing:
        print_wrapped(f"Injected timing: {results.timing}")
    elif results.crowded and results.mode == "isolated":
        print("Isolated times mean little unless each rank has a core.")
    elif results.crowded and results.mode == "streamed":
        print("Senders run far ahead here, which favours short calls; see also --burst 100.")
    print()
    headings = [
        "collective",
        "size\na rank",
        *(f"{name}\na call" for name in (*ours, rival)),
        "ratio" if results.timing or not ours else f"{ours[0]}'s\ngain",
        "busbw\nGB/s",
        "algorithm",
    ]
    print_table(headings, map(cells, results.rows), left=(0, len(headings) - 1), gap=2)


def show_verdict(results: Results, everyday: Sequence[EverydayRow]) -> None:
    """The last line."""
    wrong = sum(bool(row.wrong) for row in results.rows) + sum(bool(row.wrong) for row in everyday)
    if wrong:
        print(f"\nVerdict: {wrong} of {len(results.rows) + len(everyday)} results are WRONG.")
    elif summary := results.summary():
        mean, worst = summary
        cell = f"{worst.ratio:.2f}x, {worst.collective} of {format_nbytes(worst.nbytes)}"
        print(f"\nThe grid's geometric mean is {mean:.2f}x; the worst is {cell}.")
        verdict = f"Verdict: {mean:.2f}x {RIVAL}'s speed on the grid"
        if everyday:
            calls = statistics.geometric_mean(row.ratio or 1 for row in everyday)
            verdict += f", and {calls:.2f}x on these everyday calls"
        print(f"{verdict}.")


def plot(results: Results, path: Path) -> None:
    collectives = list(dict.fromkeys(row.collective for row in results.rows))
    columns = min(len(collectives), 4 if len(collectives) > 5 else 5)
    lines = -(-len(collectives) // columns)
    with plotting(path, figsize=(max(3.2 * columns, 6), 3.4 * lines)) as figure:
        figure.suptitle(f"{title(results)}; {results.mpi}")
        for index, collective in enumerate(collectives):
            axes = figure.add_subplot(lines, columns, index + 1)
            rows = [row for row in results.rows if row.collective == collective and row.seconds]
            for name in results.contenders:
                sizes = [max(row.nbytes, 1) for row in rows]
                axes.loglog(
                    sizes, [row.seconds[name] for row in rows], "o-", label=name, markersize=3
                )
            axes.set(title=collective, xlabel="bytes a rank", ylabel="seconds a call")
            if index == 0 and rows:
                axes.legend()
