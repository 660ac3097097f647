"""`pycoll rehearse`: run a program here, and predict its time on more ranks or another network."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from pycoll._cli import console, rehearsal
from pycoll._cli.rehearsal import ProgramError, Run
from pycoll._rehearsal.simulated import simgrid
from pycoll._session.config import read_settings
from pycoll._system import platform, quotas
from pycoll._util.files import replacing, require_writable
from pycoll._util.text import format_seconds, round_nbytes
from pycoll.errors import ConfigError
from pycoll.launch.rank_main import Watch
from pycoll.timing import platform_xml
from pycoll.timing.timing import Timing, as_timing

VERSION = 1
Row = dict[str, Any]

_SHARES = {"computing": "#2f855a", "communicating": "#2b6cb0", "waiting": "#e08a1e"}
_RANK_NBYTES = 30 << 20  # that Python, NumPy and MPI take before the program does anything
_NOTABLE = 0.1  # as a share of a run's time
_SHORT_STRETCH_SECONDS = 200e-6  # taking over a core slows a rank by tens of microseconds


def _program(options: argparse.Namespace) -> list[str]:
    if options.module:
        return ["-m", *options.module, *options.script]
    program: list[str] = options.script[options.script[:1] == ["--"] :]
    if not program:
        raise ConfigError("give a script, or a module with -m")
    if not os.path.exists(program[0]):
        raise ConfigError(f"there is no script {program[0]!r}")
    return program


def _timing(options: argparse.Namespace, counts: Sequence[int]) -> Timing:
    """The timing, on the virtual clock. This also checks the other options, before any run."""
    if not options.timing:
        raise ConfigError(
            f"give --timing: a config string, a file, or one of {', '.join(Timing.presets())}"
        )
    model = replace(as_timing(options.timing)._model, is_virtual=True)
    read_settings({"timing": Timing(model)})
    if (platform.launched_size() or 1) > 1:
        raise ConfigError("it launches its own ranks, so start it without a launcher")
    if model.stragglers and (rank := model.stragglers[-1][0]) >= counts[0]:
        raise ConfigError(f"straggler {rank} is out of range on {counts[0]} ranks")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if counts[-1] * _RANK_NBYTES > memory:
        raise ConfigError(
            f"{counts[-1]:,} ranks are as many processes, and need more than this machine's "
            f"{round_nbytes(memory)} of memory; `pycoll simulate` needs no processes"
        )
    for path in filter(None, (options.json, options.trace)):
        require_writable(path)
    if options.plot:
        console.require_plottable(options.plot)
    if options.simgrid:
        platform_xml.write_cluster(model, 1)
        simgrid.prepare(options.simgrid, counts[-1])
    if model.remarks:  # the ranks get only the values, so they cannot make these remarks
        print(f"Note: {'; '.join(model.remarks)}.")
    return Timing(model)


@contextlib.contextmanager
def _progress(runs: int) -> Iterator[tuple[Callable[[int, int], None], Any]]:
    """What to call before each run, and on a terminal, what shows the program's lines."""
    if not sys.stderr.isatty():
        yield lambda done, ranks: None, None
        return
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    screen = Console(stderr=True)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=runs)
        yield (
            lambda done, ranks: bar.update(task, completed=done, description=f"{ranks} ranks"),
            lambda line: screen.out(line, highlight=False),
        )


def _rehearse(options: argparse.Namespace) -> int:
    program, counts = _program(options), sorted(set(options.ranks))
    timing, runs, replay, failure = _timing(options, counts), [], None, None
    watch = Watch(check=True, accelerate=not options.check)
    with _progress(len(counts)) as (announce, show):
        for done, ranks in enumerate(counts):
            announce(done, ranks)
            is_last = ranks == counts[-1]
            trace = options.trace.absolute() if options.trace and is_last else ""
            variables = {"PYCOLL_TIMING": str(timing), "PYCOLL_TRACE": str(trace)}
            exports = is_last and options.simgrid is not None
            words = [program[0], *(word.replace("{ranks}", str(ranks)) for word in program[1:])]
            with tempfile.TemporaryDirectory(prefix="pycoll-rehearsal-") as name:
                try:
                    runs.append(
                        rehearsal.run(words, watch, ranks, variables, Path(name), exports, show)
                    )
                except ProgramError as error:
                    failure = error
                    break
                if exports:
                    replay = rehearsal.export(runs[-1], Path(name), timing._model, options.simgrid)
    if runs:  # even those before a failure may have taken long
        _report(options, program, timing, runs)
    if failure:
        print(f"pycoll rehearse: error: {failure}", file=sys.stderr)
        return failure.status if 0 < failure.status < 256 else 1
    if options.trace:
        print(f"Wrote the trace of {counts[-1]} ranks to {options.trace}.")
    if replay:
        where = shlex.quote(str(options.simgrid))
        print(f"Replay {counts[-1]} ranks with: cd {where} && {shlex.join(replay)}")
    return 0


def _row(run: Run, first: Run) -> Row:
    speedup = first.seconds / run.seconds if run.seconds and first.seconds else None
    return {
        "ranks": run.ranks,
        "seconds": run.seconds,
        "speedup": speedup,
        "efficiency": speedup and speedup * first.ranks / run.ranks,
        **run.shares,
        "rank_seconds": [account.seconds for account in run.accounts],
    }


def _doubts(run: Run, cpu_factor: float) -> Iterator[str]:
    """Warnings for a run in which what the model leaves out is likely to matter."""
    if (more := max(account.overflow for account in run.accounts)) > _NOTABLE * run.seconds:
        yield (
            "collectives send a rank more at once than its link could take in: "
            f"expect up to {format_seconds(more)} more"
        )
    if run.ranks > quotas.core_budget() and run.shares["computing"] > _NOTABLE:
        stretches = sum(account.stretches for account in run.accounts)
        computing = sum(account.computing for account in run.accounts)
        if 0 < computing < _SHORT_STRETCH_SECONDS * stretches * cpu_factor:
            yield (
                f"computing is overstated: it comes in stretches of "
                f"{format_seconds(computing / stretches)}, each begun with cold caches"
            )


def _report(
    options: argparse.Namespace, program: list[str], timing: Timing, runs: list[Run]
) -> None:
    rows = [_row(run, runs[0]) for run in runs]
    print(f"\n{shlex.join(program)}, predicted for {options.timing}\n")
    console.print_table(
        ["ranks", "time", "speed-up", "efficiency", *_SHARES],
        (
            [
                str(row["ranks"]),
                format_seconds(row["seconds"]),
                f"{row['speedup']:.2f}" if row["speedup"] else "-",
                f"{row['efficiency']:.0%}" if row["speedup"] else "-",
                *(f"{row[name]:.0%}" for name in _SHARES),
            ]
            for row in rows
        ),
        left=(),
    )
    first = runs[0].ranks
    print(
        f"\nSpeed-up and efficiency are against {first} rank{'s' * (first > 1)}. Left out: "
        "contention at receivers and in switches,\ncaches that crowded ranks share, and I/O."
    )
    for run in runs:
        for doubt in _doubts(run, timing._model.cpu_factor):
            print(f"On {run.ranks} ranks, {doubt}.")
    if options.json:
        about = {"format": "pycoll-rehearsal", "version": VERSION, "program": program}
        with replacing(options.json) as file:
            json.dump(about | {"timing": str(timing), "runs": rows}, file, indent=1)
            file.write("\n")
    if options.plot:
        _plot(options.plot, f"{shlex.join(program)} (predicted)", rows)


def _plot(path: Path, title: str, rows: list[Row]) -> None:
    counts = [row["ranks"] for row in rows]
    with console.plotting(path, figsize=(10, 4)) as figure:
        figure.suptitle(title, parse_math=False)
        times, shares = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
        ideal = [rows[0]["seconds"] * counts[0] / count for count in counts]
        times.plot(counts, [row["seconds"] for row in rows], "o-", label="predicted")
        times.plot(counts, ideal, "--", color="gray", label="ideal")
        times.set(xscale="log", xlabel="ranks", ylabel="seconds")
        times.set_yscale("log" if all(row["seconds"] for row in rows) else "linear")
        times.set_xticks(counts, map(str, counts))
        times.set_xticks([], minor=True)
        times.legend()
        below = [0.0] * len(rows)
        for name, color in _SHARES.items():
            heights = [100 * row[name] for row in rows]
            shares.bar(list(map(str, counts)), heights, bottom=below, label=name, color=color)
            below = [a + b for a, b in zip(below, heights, strict=True)]
        shares.set(xlabel="ranks", ylabel="% of all ranks' time", ylim=(0, 100))
        shares.legend(loc="upper left", bbox_to_anchor=(1, 1))


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog,
        usage="%(prog)s -n RANKS --timing CONFIG [options] (SCRIPT | -m MODULE) [arguments]",
        description=__doc__,
        epilog="In the program's arguments, {ranks} stands for the number of ranks. "
        "Example: pycoll rehearse -n 1,8,64 --timing ethernet-10g job.py",
        allow_abbrev=False,
    )
    add = parser.add_argument
    counts = console.listing(console.positive)
    add("-n", "-np", dest="ranks", type=counts, required=True, help="such as 2,8,32")
    timing = os.environ.get("PYCOLL_TIMING")
    add("--timing", metavar="CONFIG", default=timing, help="a config string, a preset or a file")
    add("--check", action="store_true", help="have MPI run every call, and accelerate none")
    add("--json", type=Path, metavar="FILE", help="write the figures")
    add("--plot", type=Path, metavar="FILE", help="draw the times and the shares")
    add("--trace", type=Path, metavar="FILE", help="trace the run with the most ranks")
    add("--simgrid", type=Path, metavar="FOLDER", help="export that run for smpirun -replay")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    try:
        return console.run_here(parser, argv, _rehearse)
    except KeyboardInterrupt:
        return 130
