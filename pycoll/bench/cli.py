"""The benchmark's command line."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import pycoll
from pycoll import ops
from pycoll._cli import console
from pycoll._session.config import parse_timeout
from pycoll._system import platform
from pycoll._util.files import require_writable
from pycoll._util.text import format_nbytes, unknown
from pycoll.bench import display
from pycoll.bench.everyday import command as everyday
from pycoll.bench.everyday.display import show_sample
from pycoll.bench.layouts import command as layouts
from pycoll.bench.results import Results
from pycoll.bench.runner import OPS, Runner
from pycoll.bench.workloads import GRID, GRID_SIZES, Workload
from pycoll.collectives.registry import COLLECTIVES, REDUCTIONS
from pycoll.errors import ConfigError
from pycoll.ops import DType
from pycoll.transport.mpi.library import MPI

_ROUND_SECONDS = 0.02
_SCALAR_REDUCTIONS = tuple(name for name in REDUCTIONS if name != "reduce_scatter")
_SHARED_FLAGS = (*everyday.SUITES, "transport", "streamed", "rounds", "seconds", "json")
_EXTRAS = {
    "ordered": "with ordered=True",
    "fresh": "without out=",
    "window": "on arrays in a window",
    "traced": "inside comm.trace()",
    "accelerated": "mpi4py's call on pycoll.accelerate",
    "limit": "only the reads and writes that no algorithm avoids",
}


def _names(what: str, known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(name: str) -> str:
        if name not in known:
            raise ValueError(unknown(what, name, known))
        return name

    return console.listing(parse)


def _dtype(name: str) -> DType:
    if name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            raise ValueError("bfloat16 needs ml_dtypes: pip install ml_dtypes") from None
    dtype = np.dtype(name)
    if (dtype.kind not in "iufc" and name != "bfloat16") or not dtype.isnative:
        raise ValueError(f"{name!r} is not a native integer, float or complex dtype")
    return dtype


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog,
        description="Check and time pycoll's collectives beside the same calls through mpi4py.",
        epilog="Example: mpirun -n 8 python -m pycoll.bench",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "-c",
        "--collectives",
        type=_names("collective", (*COLLECTIVES, "all")),
        default=GRID,
        metavar="NAMES",
        help=f"separated by commas, or all (default: {','.join(GRID)})",
    )
    sizes = "bytes a rank (default: 8,1K,64K,1M,16M)"
    add("-s", "--sizes", type=console.listing(console.nbytes), help=sizes)
    add("-b", "--minbytes", type=console.nbytes, metavar="SIZE", help="or sizes from this (8)")
    add("-e", "--maxbytes", type=console.nbytes, metavar="SIZE", help="up to this (16M)")
    add("-f", "--stepfactor", type=console.positive, metavar="N", help="each N times the last (2)")
    add("--scalar", action="store_true", help="reduce a Python float, against comm.allreduce etc.")
    add("-d", "--dtype", type=console.argument(_dtype), help="(default: float32)")
    add("-o", "--op", choices=OPS, default="sum")
    add("-r", "--root", type=int, default=0)
    add(
        "-t",
        "--transport",
        type=_names("transport", ("auto", "shm", "mpi")),
        metavar="NAMES",
        help="the ratio is for the first (default: auto,mpi)",
    )
    add("-a", "--algorithm", metavar="NAME", help="one for all collectives, or scan=chain,...")
    add("--timing", metavar="CONFIG", help="inject this, and show the simulator's prediction")
    add("--tuning", metavar="FILE", help="add a column with this tuning file")
    extras = "; ".join(f"{name}: {text}" for name, text in _EXTRAS.items())
    add("--also", type=_names("column", list(_EXTRAS)), default=[], metavar="NAMES", help=extras)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--streamed", action="store_true", help="calls back to back (the default)")
    mode.add_argument("--isolated", action="store_true", help="one call at a time, for latency")
    bursts = "at most N calls between barriers, so that no rank runs far ahead"
    mode.add_argument("--burst", type=console.positive, metavar="N", help=bursts)
    add("--rounds", type=console.positive, default=5, help="a time is their median (default: 5)")
    seconds = console.argument(parse_timeout)
    lengths = f"{_ROUND_SECONDS}, or {everyday.ROUND_SECONDS} with --everyday"
    add("--seconds", type=seconds, help=f"the length of a round (default: {lengths})")
    for kind in ("json", "csv", "plot"):
        add(f"--{kind}", type=Path, metavar="FILE")
    everyday.add_flags(parser)
    return parser


def _sizes(options: argparse.Namespace) -> Sequence[int]:
    sweep = (options.minbytes, options.maxbytes, options.stepfactor)
    if sweep == (None, None, None):
        sizes: Sequence[int] = options.sizes or GRID_SIZES
        return sizes
    first, factor = 8 if options.minbytes is None else options.minbytes, options.stepfactor or 2
    last = max(16 << 20, first) if options.maxbytes is None else options.maxbytes
    if options.sizes:
        raise ConfigError("give either --sizes or a range with -b, -e and -f")
    if factor < 2 or not 0 < first <= last:
        raise ConfigError(f"-b {first} -e {last} -f {factor} is not a rising range of sizes")
    return [first * factor**i for i in range(64) if first * factor**i <= last]


def _workloads(options: argparse.Namespace, size: int) -> list[Workload]:
    collectives = COLLECTIVES if "all" in options.collectives else options.collectives
    dtype = options.dtype or np.dtype(np.float32)
    counts = list(dict.fromkeys(-(-nbytes // dtype.itemsize) for nbytes in _sizes(options)))
    if options.scalar:
        collectives = [name for name in collectives if name in _SCALAR_REDUCTIONS]
        dtype, counts = np.dtype(float), [1]
        if not collectives or options.also:
            names = ", ".join(_SCALAR_REDUCTIONS)
            raise ConfigError(f"--scalar is for {names}, and takes no --also")
    if not 0 <= options.root < size:
        raise ConfigError(f"root {options.root} is out of range: the ranks are 0 to {size - 1}")
    if dtype.kind == "c" and options.op in ("min", "max"):
        raise ConfigError(f"MPI has no {options.op} of {dtype} to compare with")
    try:
        ops.bind(ops.resolve(options.op), dtype, size)
    except TypeError as error:
        raise ConfigError(str(error)) from None
    if options.algorithm and "=" not in options.algorithm:
        options.algorithm = dict.fromkeys(collectives, options.algorithm)
    return [
        Workload(collective, count, dtype, options.op, options.root, size)
        for collective in collectives
        for count in ([0] if collective == "barrier" else counts)
    ]


def _check_files(options: argparse.Namespace) -> None:
    for path in filter(None, (options.json, options.csv)):
        require_writable(path)
    if options.plot:
        console.require_plottable(options.plot)


def _mode(options: argparse.Namespace) -> str:
    if options.burst:
        return f"bursts of {options.burst}"
    return "isolated" if options.isolated else "streamed"


def _run_grid(options: argparse.Namespace, is_default: bool) -> int:
    world = MPI.COMM_WORLD
    if options.timing and not (options.streamed or options.burst):
        options.isolated = True  # as the simulator has it
    workloads = _workloads(options, world.size)
    vendor, version = MPI.get_vendor()
    with contextlib.ExitStack() as cleanup:
        runner = Runner(options, cleanup)
        results = Results(
            pycoll=pycoll.__version__,
            mpi=f"{vendor} {'.'.join(map(str, version))}",
            processor=platform.processor(),
            cores=os.cpu_count() or 1,
            ranks=world.size,
            hosts=len(runner.topology.hosts.members),
            crowded=runner.topology.crowded,
            mode=_mode(options),
            dtype=workloads[0].dtype.name,
            op=options.op,
            root=options.root,
            rounds=options.rounds,
            timing=str(runner.timing) if runner.timing else None,
        )
        for workload in console.with_progress(
            workloads, lambda w: f"{w.collective} {format_nbytes(w.nbytes)}", show=world.rank == 0
        ):
            results.rows.append(runner.run(workload))
        sample = everyday.sample(runner.first, options.rounds) if is_default else []
    if world.rank != 0:
        return 0
    display.show(results)
    show_sample(sample)
    display.show_verdict(results, sample)
    if options.json:
        results.save_json(options.json)
    if options.csv:
        results.save_csv(options.csv)
    if options.plot:
        display.plot(results, options.plot)
    return int(any(row.wrong for row in results.rows) or any(row.wrong for row in sample))


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    given = [flag for flag, value in vars(options).items() if value != parser.get_default(flag)]
    suite, *others = everyday.suites_of(options) or [""]
    if others:
        raise ConfigError(f"{others[0]} does not go with {suite}")
    for flag in given:
        if flag not in _SHARED_FLAGS and bool(suite) != (flag in everyday.FLAGS):
            rule = (
                f"does not go with {suite}" if suite else "needs --everyday, --layouts or --moves"
            )
            raise ConfigError(f"--{flag} {rule}")
    console.on_rank_zero(lambda: _check_files(options))
    if options.seconds is None:
        options.seconds = everyday.ROUND_SECONDS if suite else _ROUND_SECONDS
    if options.layouts or options.moves:
        return layouts.run(options)
    if options.everyday:
        return everyday.run(options)
    return _run_grid(options, is_default=set(given) <= {"rounds", "seconds"})


def main(argv: Sequence[str] | None = None, prog: str = "python -m pycoll.bench") -> int:
    parser = _parser(prog)
    return console.run_on_ranks(parser, argv, lambda options: _run(parser, options))
