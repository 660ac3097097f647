"""The everyday benchmark's results as tables, 80 columns wide."""

from __future__ import annotations

import statistics

from pycoll._cli.console import print_wrapped
from pycoll._util.text import format_seconds
from pycoll.bench.everyday.results import OURS, Results, Row

_WORST = 10  # how many of the random spellings are shown
_HEADINGS = f"{'ratio':>7} {OURS:>8} {'mpi4py':>8}  call"


def _print_row(row: Row) -> None:
    if row.rival is None:
        print_wrapped(f"WRONG RESULT from {', '.join(row.wrong)}: {row.name}")
    else:
        ours, theirs = (format_seconds(row.seconds[name]) for name in (OURS, row.rival))
        print_wrapped(row.name, f"{row.ratio:7.3f} {ours:>8} {theirs:>8}  ")


def print_table(title: str, rows: list[Row], apart: list[Row], shown: int | None = None) -> None:
    if not rows and not apart:
        return
    ranked = sorted(rows, key=lambda row: row.ratio or 0)
    if shown and len(rows) > shown:
        title += f", the worst {shown} of {len(rows)}"
    print(f"\n{title}\n{_HEADINGS}")
    for row in ranked[: shown + sum(bool(row.wrong) for row in rows)] if shown else rows:
        _print_row(row)
    if ratios := [row.ratio for row in ranked if row.ratio]:
        worst = next(row for row in ranked if row.ratio)
        print_wrapped(
            f"Geometric mean {statistics.geometric_mean(ratios):.2f}; "
            f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} cells lose; "
            f"the worst is {worst.ratio:.2f}, {worst.name}"
        )
    for row in apart:
        print("Apart from the mean:")
        _print_row(row)


def show_sample(rows: list[Row]) -> None:
    if rows:
        print(f"\nSome everyday calls (--everyday has more)\n{_HEADINGS}")
    for row in rows:
        _print_row(row)


def show_heading(results: Results, subject: str) -> None:
    print_wrapped(f"pycoll {results.pycoll} beside {results.mpi}: {results.ranks} ranks, {subject}")
    print_wrapped(f"{results.processor}, {results.cores} cores")


def show(results: Results) -> None:
    def table(name: str) -> list[Row]:
        return [row for row in results.rows if row.table == name]

    show_heading(results, "everyday calls")
    print_table("The native API", table("native"), table("native split"))
    print_table("Through pycoll.accelerate", table("adapter"), table("adapter split"))
    print_table(f"Random spellings, seed {results.seed}", table("random"), [], _WORST)
    title = f"Random spellings through pycoll.accelerate, seed {results.seed}"
    print_table(title, table("adapter drawn"), [], _WORST)
