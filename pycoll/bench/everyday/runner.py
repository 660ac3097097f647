"""Chooses the cells, checks each, and times it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pycoll.bench.everyday import drawn, listed
from pycoll.bench.everyday.calls.split import split
from pycoll.bench.everyday.cell import Cell, Recipe, Scope, same
from pycoll.bench.everyday.results import OURS, Row
from pycoll.bench.measure import Contender, race
from pycoll.errors import ConfigError
from pycoll.transport.mpi.library import MPI


class Case(NamedTuple):
    """A cell that is yet to be built. All cells' arrays together would fill the memory."""

    table: str
    recipe: Recipe
    number: int = 0  # of the draw, from 1

    def build(self) -> tuple[Cell, dict[str, Any]]:
        """The cell on this rank, and fresh variables for it."""
        scope = Scope(MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, self.number)
        cell = self.recipe(scope)
        name = f"#{self.number} {cell.name}" if self.number else cell.name
        return cell._replace(name=name), scope.variables


def cases(seed: int, draws: int, words: Sequence[str] | None = None) -> dict[str, Case]:
    """By full name, which starts with the table's. With `words`, those that contain one."""
    size = MPI.COMM_WORLD.size
    every = [
        *(Case("native", recipe) for recipe in listed.native(size)),
        Case("native split", partial(split, accelerated=False)),
        *(Case("adapter", recipe) for recipe in listed.accelerated()),
        Case("adapter split", partial(split, accelerated=True)),
        *(Case("random", drawn.draw(seed, n, size), n) for n in range(1, draws + 1)),
    ]
    named = {f"{case.table}: {case.build()[0].name}": case for case in every}
    for word in words or ():
        if not any(word in name for name in named):
            raise ConfigError(f"no cell has {word!r} in its name; --list shows the names")
    return {n: case for n, case in named.items() if not words or any(w in n for w in words)}


@np.errstate(all="ignore")
def wrong_results(case: Case, comm: object) -> list[str]:
    """The contenders whose result is not NumPy's on some rank. Each starts from fresh arrays."""
    world, wrong = MPI.COMM_WORLD, []
    for contender in [OURS, *case.build()[0].twins]:
        cell, variables = case.build()
        code = cell.ours if contender == OURS else cell.twins[contender]
        variables["comm"] = comm if contender == OURS else world
        try:
            exec(code.statement, variables)
            right = same(eval(code.result, variables), cell.expected)
        except Exception as error:
            error.add_note(f"in the cell {cell.name}, running:\n{code.statement}")
            raise
        if not all(world.allgather(right)):
            wrong.append(contender)
    return wrong


@np.errstate(all="ignore")  # sums in place grow without end
def run(case: Case, comm: object, rounds: int, round_seconds: float) -> Row:
    wrong, (cell, variables) = wrong_results(case, comm), case.build()
    contenders = {OURS: Contender(cell.ours.statement, variables | {"comm": comm})}
    for name, twin in cell.twins.items():
        contenders[name] = Contender(twin.statement, variables | {"comm": MPI.COMM_WORLD})
    timings = {} if wrong else race(contenders, False, rounds, round_seconds)
    rival = None if wrong else min(cell.twins, key=lambda name: timings[name].seconds)
    return Row(
        table=case.table,
        name=cell.name,
        statements={name: contender.statement for name, contender in contenders.items()},
        seconds={name: timing.seconds for name, timing in timings.items()},
        spread={name: timing.spread for name, timing in timings.items()},
        rival=rival,
        ratio=timings[rival].seconds / timings[OURS].seconds if rival else None,
        wrong=wrong,
    )
