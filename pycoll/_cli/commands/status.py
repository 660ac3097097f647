"""Show where each rank of your jobs on this host is. It only reads, and the jobs need no flag."""

from __future__ import annotations

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycoll._cli import console
from pycoll._faults import deadlocks, reports
from pycoll._system import procfs, status
from pycoll._system.status import Status
from pycoll._util.interrupts import suppress
from pycoll._util.text import name_ranks, printable, show_stacks

_STALE_SECONDS = 2.0  # a process that runs renews its file several times a second
_MOST_ROWS = 20


class _Row(NamedTuple):
    call: str
    site: str
    seconds: float | None
    stack: tuple[str, ...]


def _row(rank: Status) -> _Row:
    now = time.monotonic()
    sample = status.parse_sample(rank.sample) if rank.sample else None
    if sample is not None and sample.at < now - _STALE_SECONDS:
        return _Row("stopped", sample.site, now - sample.at, sample.lines())
    report = reports.parse(rank.waits) if rank.waits else None
    if report and report.state.is_waiting and report.checked_at > now - _STALE_SECONDS:
        return _Row(*deadlocks.place_of(report.state), now - report.began_at, ())
    if sample is None or not sample.stacks:
        return _Row("running", "", None, ())
    seconds = now - sample.at + sample.stacks[-1].seconds
    if sample.mpi_call:
        return _Row(f"MPI_{sample.mpi_call}", sample.site, seconds, ())
    return _Row("running", sample.site, seconds, sample.lines())


def _ranks() -> Iterator[Status]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.stat(f"/proc/{name}").st_uid == os.getuid() and (found := status.read(int(name))):
                yield found


def _jobs() -> list[list[Status]]:
    jobs: defaultdict[tuple[int, int], list[Status]] = defaultdict(list)
    for rank in _ranks():
        with suppress(OSError):
            jobs[rank.job or -procfs.stat(rank.pid).parent, rank.size].append(rank)
    return [sorted(job, key=lambda rank: rank.rank) for job in jobs.values()]


def _for(seconds: list[float]) -> str:
    ends = dict.fromkeys(f"{pick(seconds):,.0f}" for pick in (min, max) if seconds)
    return f"{'-'.join(ends)} s" if ends else ""


def _show(job: list[Status]) -> None:
    """Ranks that are in the same kind of call at the same line make one row."""
    rows, size = {rank.rank: _row(rank) for rank in job}, job[0].size
    calls = deadlocks.merged({rank: deadlocks.Place(*row[:2]) for rank, row in rows.items()})
    groups: defaultdict[deadlocks.Place, list[Status]] = defaultdict(list)
    for rank in job:
        groups[calls[rank.rank]].append(rank)
    table = [
        [
            name_ranks(rank.rank for rank in group).partition(" ")[2],
            f"{group[0].pid}{', ...' * (len(group) > 1)}",
            *map(printable, place),
            _for([s for rank in group if (s := rows[rank.rank].seconds) is not None]),
        ]
        for place, group in groups.items()
    ]
    here = f", {len(job)} of them on this host" * (len(job) != size)
    print(f"{size} rank{'s' * (size != 1)}{here}: {printable(job[0].program)}\n")
    console.print_table(["ranks", "pid", "call", "line", "for"], table[:_MOST_ROWS], left=range(4))
    if len(table) > _MOST_ROWS:
        print(f"and {len(table) - _MOST_ROWS} more rows")
    if lines := show_stacks({rank: row.stack for rank, row in rows.items()}):
        print("", *map(printable, lines), sep="\n")


def _is_under(pid: int, rank: Status) -> bool:
    return pid == rank.pid or any(pid == found for found, _ in procfs.ancestors(rank.pid))


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog, description=__doc__, epilog="Example: pycoll status", allow_abbrev=False
    )
    parser.add_argument(
        "pid", nargs="?", type=int, metavar="PID", help="only the job of this rank or launcher"
    )
    pid, jobs = parser.parse_args(argv).pid, _jobs()
    if pid is not None:
        jobs = [job for job in jobs if any(_is_under(pid, rank) for rank in job)]
        if not jobs:
            parser.exit(
                2,
                f"{prog}: error: process {pid} is no rank of yours that uses pycoll, nor its "
                "launcher; start a plain MPI program with `pycoll run --check`\n",
            )
    if not jobs:
        print("No job of yours on this host uses pycoll.")
    for index, job in enumerate(jobs):
        print(end="\n" * bool(index))
        _show(job)
    return 0
