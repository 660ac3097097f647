"""What `--layouts` and `--moves` do: they check each cell, and time it one call at a time."""

from __future__ import annotations

import argparse
import os
from typing import Any

from pycoll.bench.everyday import command as everyday
from pycoll.bench.everyday import display
from pycoll.bench.everyday.cell import same
from pycoll.bench.everyday.results import OURS, Row, row_of
from pycoll.bench.everyday.runner import picked
from pycoll.bench.layouts import arrays, cases, moves, objects
from pycoll.bench.layouts.cell import Case, Cell, Scope
from pycoll.bench.measure import Contender, race
from pycoll.transport.mpi.library import MPI

DRAWS = 16
_ADAPTED = {cases.DATATYPES: arrays.DATATYPES, cases.ADAPTED: objects.PLAIN}


def _is_right(cell: Cell, contender: Contender) -> bool:
    variables = dict(contender.variables)
    exec("\n".join([cell.refresh, cell.spoil, contender.statement]), variables)
    is_right = same(eval(cell.result, variables), cell.expected)
    return all(MPI.COMM_WORLD.allgather(is_right))


def _measure(case: Case, native: Any, accelerated: Any, options: argparse.Namespace) -> Row:
    scope = Scope(native)
    cell = case.recipe(scope)
    ours, comm = cell.ours, native
    if case.table in _ADAPTED:
        ours, comm = cell.twins[_ADAPTED[case.table]], accelerated
    contenders = {OURS: Contender(ours, scope.variables | {"comm": comm})}
    for name, twin in cell.twins.items():
        contenders[name] = Contender(twin, scope.variables | {"comm": scope.world})
    wrong = [name for name, contender in contenders.items() if not _is_right(cell, contender)]
    isolated = scope.size <= (os.cpu_count() or 1)  # or it would time the scheduler
    times = (options.rounds, options.seconds)
    timings = {} if wrong else race(contenders, isolated, *times, refresh=cell.refresh)
    scope.free()
    return row_of(case.table, case.name, contenders, timings, wrong)


def run(options: argparse.Namespace) -> int:
    world, draws = MPI.COMM_WORLD, DRAWS if options.draws is None else options.draws
    if options.moves:
        every, titles, subject = list(moves.cases(options.seed, draws)), moves.TITLES, "long arrays"
    else:
        every, titles, subject = list(cases.listed(world.size)), cases.TITLES, "data in any layout"
        for number in range(1, draws + 1):
            every += cases.drawn(options.seed, number, world.size)
    every = [case for case in every if case.table in _ADAPTED or not options.adapter]
    chosen = picked({f"{case.table}: {case.name}": case for case in every}, options.cells)
    results = everyday.race_all(options, chosen, _measure)
    if results is None:
        return 0
    display.show_heading(results, subject)
    for table, title in titles.items():
        display.print_table(title, [row for row in results.rows if row.table == table], [])
    return everyday.conclude(results, options)
