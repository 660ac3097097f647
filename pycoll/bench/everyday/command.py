"""What `--everyday` does, and the flags that go with it."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Mapping
from typing import Any

import pycoll
from pycoll._cli import console
from pycoll._system import platform
from pycoll.bench.everyday import display, runner
from pycoll.bench.everyday.results import Results, Row
from pycoll.errors import ConfigError
from pycoll.transport.mpi.library import MPI

SUITES = ("everyday", "layouts", "moves")
FLAGS = ("adapter", "cells", "seed", "draws", "list")
ROUND_SECONDS = 0.01
_DRAWS = 100
# What a default run adds to its grid: one of each kind.
_SAMPLE = (
    *("allreduce np.float32", "bcast_object dict", "gather float64[100] ragged"),
    *("iallreduce float64[100]", "allreduce float64[20000] strided", "waitall float64[20000]"),
)


@console.argument
def _whole(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "everyday calls", "Of the flags above, -t, --rounds, --seconds and --json apply."
    ).add_argument
    add("--everyday", action="store_true", help="time the calls that programs make, not the grid")
    layouts = "or transposes, views, derived datatypes, objects that hold arrays, and ghost plans"
    add("--layouts", action="store_true", help=layouts)
    add("--moves", action="store_true", help="or long messages, all-to-alls, allgathers and bcasts")
    add("--adapter", action="store_true", help="only mpi4py's calls, through pycoll.accelerate")
    cells = "only those with one of these in their name, such as native,random or iallreduce"
    add("-k", "--cells", type=console.listing(str), metavar="WORDS", help=cells)
    add("--seed", type=_whole, default=0, help="of the random spellings (default: 0)")
    draws = f"how many, of pycoll's and of mpi4py's (default: {_DRAWS} with --everyday)"
    add("--draws", type=_whole, metavar="N", help=draws)
    add("--list", action="store_true", help="show the cells' names, and time nothing")


def suites_of(options: argparse.Namespace) -> list[str]:
    """The flags that ask for something other than the grid."""
    return [f"--{suite}" for suite in SUITES if getattr(options, suite)]


def sample(comm: pycoll.Communicator, rounds: int) -> list[Row]:
    cases = runner.cases(0, 0, ["native:"])
    chosen = [case for name, case in cases.items() if any(words in name for words in _SAMPLE)]
    return [runner.run(case, comm, rounds, ROUND_SECONDS) for case in chosen]


def run(options: argparse.Namespace) -> int:
    def measure(case: runner.Case, native: Any, accelerated: Any, _: object) -> Row:
        comm = accelerated if case.is_adapter else native
        return runner.run(case, comm, options.rounds, options.seconds)

    draws = _DRAWS if options.draws is None else options.draws
    cases = runner.cases(options.seed, draws, options.cells, options.adapter)
    if (results := race_all(options, cases, measure)) is None:
        return 0
    display.show(results)
    return conclude(results, options)


def race_all(
    options: argparse.Namespace,
    cases: Mapping[str, runner.T],
    measure: Callable[[runner.T, Any, Any, argparse.Namespace], Row],
) -> Results | None:
    """Only rank 0 gets results, and only if the cells are to be timed."""
    world = MPI.COMM_WORLD
    transport, *others = options.transport or [None]
    if others:
        flag, *_ = suites_of(options)
        raise ConfigError(f"{flag} takes one transport, not {','.join(options.transport)}")
    if options.list:
        if world.rank == 0:
            print("\n".join(cases))
        return None
    vendor, version = MPI.get_vendor()
    results = Results(
        pycoll=pycoll.__version__,
        mpi=f"{vendor} {'.'.join(map(str, version))}",
        processor=platform.processor(),
        cores=os.cpu_count() or 1,
        ranks=world.size,
        rounds=options.rounds,
        seed=options.seed,
    )
    accelerated = pycoll.accelerate(world)
    with pycoll.Communicator(transport=transport) as native:
        for name in console.with_progress(list(cases), lambda n: n[:26], show=world.rank == 0):
            results.rows.append(measure(cases[name], native, accelerated, options))
    return None if world.rank else results


def conclude(results: Results, options: argparse.Namespace) -> int:
    if options.json:
        results.save_json(options.json)
    return int(any(row.wrong for row in results.rows))
