"""Chooses the cells, checks each, and times it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pycoll.bench.everyday import drawn, drawn_adapter, listed
from pycoll.bench.everyday.calls.split import split
from pycoll.bench.everyday.cell import AS_PLAIN, Cell, Recipe, Scope, same
from pycoll.bench.everyday.results import OURS, Row, row_of
from pycoll.bench.measure import Contender, Timing, race
from pycoll.errors import ConfigError
from pycoll.transport.mpi.library import MPI

T = TypeVar("T")


class Case(NamedTuple):
    """A cell that is yet to be built. All cells' arrays together would fill the memory."""

    table: str
    recipe: Recipe
    number: int = 0  # of the draw, from 1

    @property
    def is_adapter(self) -> bool:
        return self.table.startswith("adapter")

    def build(self) -> tuple[Cell, dict[str, Any]]:
        """The cell on this rank, and fresh variables for it."""
        scope = Scope(MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, self.number)
        cell = self.recipe(scope)
        name = f"#{self.number} {cell.name}" if self.number else cell.name
        return cell._replace(name=name), scope.variables


def cases(
    seed: int, draws: int, words: Sequence[str] | None = None, only_adapter: bool = False
) -> dict[str, Case]:
    """By full name, which starts with the table's. With `words`, those that contain one."""
    size, numbers = MPI.COMM_WORLD.size, range(1, draws + 1)
    every = [
        *(Case("native", recipe) for recipe in listed.native(size)),
        Case("native split", partial(split, accelerated=False)),
        *(Case("adapter", recipe) for recipe in listed.accelerated()),
        Case("adapter split", partial(split, accelerated=True)),
        *(Case("random", drawn.draw(seed, n, size), n) for n in numbers),
        *(Case("adapter drawn", drawn_adapter.draw(seed, n, size), n) for n in numbers),
    ]
    every = [case for case in every if case.is_adapter or not only_adapter]
    if words and {word.rstrip(":") for word in words} <= {case.table for case in every}:
        # Naming a cell means building it, so spare those of the other tables.
        every = [case for case in every if any(word in f"{case.table}:" for word in words)]
    return picked({f"{case.table}: {case.build()[0].name}": case for case in every}, words)


def picked(named: dict[str, T], words: Sequence[str] | None) -> dict[str, T]:
    for word in words or ():
        if not any(word in name for name in named):
            raise ConfigError(f"no cell has {word!r} in its name; --list shows the names")
    return {n: case for n, case in named.items() if not words or any(w in n for w in words)}


def _result(case: Case, contender: str, comm: object) -> Any:
    """Of one call on fresh arrays."""
    cell, variables = case.build()
    code = cell.ours if contender == OURS else cell.twins[contender]
    variables["comm"] = comm if contender == OURS else MPI.COMM_WORLD
    try:
        exec(code.statement, variables)
        return eval(code.result, variables)
    except Exception as error:
        error.add_note(f"in the cell {cell.name}, running:\n{code.statement}")
        raise


@np.errstate(all="ignore")
def wrong_results(case: Case, comm: object) -> list[str]:
    """The contenders whose result is not the expected one on some rank."""
    cell, _ = case.build()
    found = {contender: _result(case, contender, comm) for contender in [*cell.twins, OURS]}
    expected = found["plain"] if cell.expected is AS_PLAIN else cell.expected
    right = {contender: same(result, expected) for contender, result in found.items()}
    return [name for name in right if not all(MPI.COMM_WORLD.allgather(right[name]))]


@np.errstate(all="ignore")  # sums in place grow without end
def run(case: Case, comm: object, rounds: int, round_seconds: float) -> Row:
    wrong, (cell, variables) = wrong_results(case, comm), case.build()
    contenders = {OURS: Contender(cell.ours.statement, variables | {"comm": comm})}
    for name, twin in cell.twins.items():
        contenders[name] = Contender(twin.statement, variables | {"comm": MPI.COMM_WORLD})
    timings: dict[str, Timing] = {}
    if not wrong:
        timings = race(contenders, isolated=False, rounds=rounds, round_seconds=round_seconds)
    return row_of(case.table, cell.name, contenders, timings, wrong)
