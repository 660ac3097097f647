"""`pycoll simulate`: each algorithm's predicted time on a network, for any ranks and sizes."""

from __future__ import annotations

import argparse
import itertools
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from pycoll._cli import console
from pycoll._rehearsal.simulation import (
    MAX_TRANSFERS,
    SIMULATED,
    Rehearsal,
    algorithms_of,
    rehearsal_of,
    require_few,
)
from pycoll._util.text import format_nbytes, format_seconds
from pycoll.errors import ConfigError
from pycoll.timing.timing import Timing, as_timing

Times = dict[tuple[int, int], dict[str, float]]  # by ranks and size, then algorithm


def _simulate(options: argparse.Namespace) -> int:
    if not options.timing:
        raise ConfigError(
            f"give --timing: a config string, a file, or one of {', '.join(Timing.presets())}"
        )
    timing, collective = as_timing(options.timing), options.collective

    def rehearse(ranks: int, nbytes: int, algorithm: str | None) -> Rehearsal:
        root, neighbours = options.root, options.neighbours
        return rehearsal_of(collective, ranks, nbytes, timing, algorithm, root, neighbours)

    cases = list(itertools.product(options.ranks, options.bytes))
    if options.plot:
        console.require_plottable(options.plot)
    require_few(max(options.ranks))
    limit = max(options.budget, MAX_TRANSFERS)
    for case in cases if options.algorithm or options.simgrid else ():
        rehearse(*case, options.algorithm).require_within(limit)
    if timing._model.caveat:
        print(f"Note: {timing._model.caveat}.")
    if options.simgrid:
        if len(cases) > 1:
            raise ConfigError("--simgrid takes one number of ranks and one size")
        rehearsal = rehearse(*cases[0], options.algorithm)
        command = rehearsal.export(options.simgrid)
        print(f"Replay it with: cd {shlex.quote(str(options.simgrid))} && {shlex.join(command)}\n")

    per_host = timing._model.ranks_per_host or 1
    names = [options.algorithm] if options.algorithm else algorithms_of(collective, timing)
    times: Times = {}
    rows, skipped = [], []
    for ranks, nbytes in cases:
        chosen = rehearse(ranks, nbytes, None).algorithm
        row = times[ranks, nbytes] = {}
        for name in names:
            rehearsal = rehearse(ranks, nbytes, name)
            if options.algorithm or not rehearsal.exceeds(options.budget):
                row[name] = rehearsal.run().seconds
            else:
                skipped.append(f"{name} on {ranks} ranks with {format_nbytes(nbytes)}")
        cells = [format_seconds(row[name]) if name in row else "skipped" for name in names]
        rows.append([str(ranks), format_nbytes(nbytes), *cells, chosen])
    where = "each rank on a host of its own and no contention"
    if per_host > 1:
        where = f"{per_host} ranks on each host, and contention only for its outgoing link"
    print(f"{collective}, predicted, with {where}\n")
    console.print_table(["ranks", "size", *names, "pycoll's choice"], rows, left=(len(names) + 2,))
    if skipped:
        print(
            f"\nSkipped, past the --budget of {options.budget:,} transfers: {'; '.join(skipped)}."
        )
    if options.plot:
        _plot(options, names, times)
    return 0


def _plot(options: argparse.Namespace, names: list[str], times: Times) -> None:
    by_ranks = len(options.ranks) > len(options.bytes)
    panels = options.bytes if by_ranks else options.ranks
    with console.plotting(options.plot, figsize=(5 * len(panels), 4)) as figure:
        for index, panel in enumerate(panels, 1):
            axes = figure.add_subplot(1, len(panels), index)
            for name in names:
                points = sorted(
                    (max(ranks if by_ranks else nbytes, 1), row[name])
                    for (ranks, nbytes), row in times.items()
                    if (nbytes if by_ranks else ranks) == panel and row.get(name)
                )
                if points:
                    axes.loglog(*zip(*points, strict=True), "o-", label=name, markersize=3)
            fixed = format_nbytes(panel) if by_ranks else f"{panel} ranks"
            axes.set(title=f"{options.collective}, {fixed} (predicted)", ylabel="seconds")
            axes.set_xlabel("ranks" if by_ranks else "bytes a rank")
            axes.legend()


def main(argv: Sequence[str], prog: str) -> int:
    example = "Example: pycoll simulate scan -n 16,64 --bytes 8,1M --timing ethernet-1g"
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog=example, allow_abbrev=False)
    add = parser.add_argument
    add("collective", choices=SIMULATED)
    add(
        "-n",
        dest="ranks",
        type=console.listing(console.positive),
        required=True,
        help="such as 64,1024",
    )
    add("--bytes", type=console.listing(console.nbytes), default=[8], help="a rank, such as 8,1M")
    add(
        "--timing",
        default=os.environ.get("PYCOLL_TIMING"),
        help="a config string, a preset or a file",
    )
    add("--algorithm", help=f"only this one, up to {MAX_TRANSFERS:,} transfers or the budget")
    add("--root", type=int, default=0)
    add("--neighbours", type=int, default=2, help="that each rank of an exchange sends to")
    add(
        "--budget",
        type=console.positive,
        default=1_000_000,
        help="skip algorithms with more transfers",
    )
    add("--plot", type=Path, metavar="FILE")
    add("--simgrid", type=Path, metavar="FOLDER", help="export a trace for smpirun -replay")
    return console.run_here(parser, argv, _simulate)
