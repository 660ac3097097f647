"""`pycoll tune`: measure this job layout's best choices, or show a file of them."""

from __future__ import annotations

import argparse
import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path

from pycoll._cli import console, tuner
from pycoll._session.config import parse_timeout
from pycoll._tuning.table import VERSION, Table, this_machine
from pycoll._util.files import require_writable
from pycoll._util.text import format_nbytes, unknown
from pycoll.collectives.registry import COLLECTIVES
from pycoll.collectives.selection import Case, Tuned, choose
from pycoll.communicator import Communicator
from pycoll.errors import ConfigError


def _show(table: Table, as_json: bool) -> None:
    ordered = sorted(table.choices.items())
    if as_json:
        choices = [
            {"collective": name, "max_nbytes": 1 << size_class} | tuned._asdict()
            for (name, size_class), tuned in ordered
        ]
        about = {"version": VERSION, "machine": table.machine, "transport": table.transport}
        print(json.dumps(about | {"hosts": table.hosts.of, "choices": choices}, indent=1))
    elif not ordered:
        print("The table is empty.")
    else:
        rows = []
        for (name, tuned), run in itertools.groupby(ordered, lambda item: (item[0][0], item[1])):
            last_class = [size_class for (_, size_class), _ in run][-1]
            largest = "any" if name in ("gather", "barrier") else format_nbytes(1 << last_class)
            rows.append(
                [
                    name,
                    largest,
                    tuned.algorithm,
                    format_nbytes(tuned.slice_nbytes),
                    str(tuned.window),
                ]
            )
        print(f"{table.layout} on {table.machine}\n")
        console.print_table(
            ["collective", "up to", "algorithm", "slice", "window"], rows, left=(0, 2)
        )


def _tune(options: argparse.Namespace) -> int:
    if options.show:
        _show(Table.load(options.show), options.json)
        return 0
    for name in options.collectives:
        if name not in COLLECTIVES:
            raise ConfigError(unknown("collective", name, COLLECTIVES))
    deadline = time.monotonic() + options.seconds
    console.on_rank_zero(lambda: require_writable(options.output))
    comm = Communicator(transport=options.transport, algorithms={}, ordered=False, check="fast")
    if comm.size < 2:
        raise ConfigError("run it under a launcher, with the ranks and hosts that your jobs have")
    topology, finder = comm._engine.topology, tuner.Search(comm)
    table = Table(this_machine(), topology.transport, topology.hosts, {})
    cases, wins, reached = tuner.cases(options.collectives), 0, 0

    def label(case: Case) -> str:
        return f"{case.collective} {format_nbytes(case.nbytes) if case.size_class else ''}"

    for case in console.with_progress(cases, label, comm.rank == 0):
        left = comm.bcast(deadline - time.monotonic())
        if left <= 0:
            break
        tuned, gain = finder.best(case, min(left / (len(cases) - reached) / 2, 0.5))
        wins, reached = wins + (gain > 1), reached + 1
        for size_class in (
            range(case.size_class - 1, case.size_class + 2) if case.size_class else [0]
        ):
            built_in = choose(case._replace(size_class=size_class), topology, {})
            kept = Tuned(built_in.algorithm.name, built_in.slice_nbytes, built_in.window)
            table.choices[case.collective, size_class] = tuned if gain > 1 else kept
    if comm.rank == 0:
        table.save(options.output)
        _show(table, options.json)
        if not options.json:
            print(f"\nThe built-in choice was clearly beaten in {wins} of {reached} cases.")
            print(f"Wrote {options.output}.")
            if reached < len(cases):
                print(f"Time ran out before the last {len(cases) - reached}; raise --seconds.")
    return 0


def main(argv: Sequence[str], prog: str) -> int:
    example = "Example: pycoll run -n 2 -m pycoll tune --output tuning.bin"
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog=example, allow_abbrev=False)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--output", type=Path, metavar="FILE", help="measure, under a launcher")
    task.add_argument("--show", type=Path, metavar="FILE")
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--collectives", type=console.listing(str), default=COLLECTIVES, metavar="NAMES")
    add("--transport", choices=("auto", "shm", "mpi"))
    add(
        "--seconds",
        type=console.argument(parse_timeout),
        default=90.0,
        help="the time to take (default: 90)",
    )
    return console.run_on_ranks(parser, argv, _tune)
