"""The program that the watcher starts to judge the ranks' reports, which are its input.

It prints a verdict, and then any message: `end` the job, `warn`, go on (`fine`), or ask again
(`undecided`).
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping

from pycoll._faults.deadlocks import describe
from pycoll._pmpi import deadlocks, mismatches, reports
from pycoll._pmpi.reports import KNOWS, OUTSIDE, Report
from pycoll._util.text import at_site, name_ranks, show_stacks, who_said_what

_PATIENCE_SECONDS = 10  # of a rank that suspects a mismatch, for the others' reports


def _everyone(found: Mapping[int, Report], size: int) -> str:
    """A row for each rank, and then the stacks of those that do not wait."""
    places = {rank: report.place() for rank, report in found.items()}
    said = dict.fromkeys(range(size), OUTSIDE) | {r: at_site(*p) for r, p in places.items()}
    samples = {rank: found[rank].sample for rank, place in places.items() if place.text == OUTSIDE}
    stacks = show_stacks({rank: sample.lines() for rank, sample in samples.items() if sample})
    return "\n".join([who_said_what(said), *stacks])


def judge(
    found: Mapping[int, Report], size: int, is_steady: bool, timeout: float
) -> tuple[str, str]:
    """`is_steady` says that the reports are as they were in the round before."""
    mismatch = mismatches.find(found)
    if mismatch and mismatch.is_certain:
        return "end", f"MismatchError: {mismatch.message}"
    edges = deadlocks.find(found)
    # What a rank inside MPI has sent through pycoll is unknown, so it must have had time to come.
    if edges and (is_steady or all(found[rank].waits for rank in edges)):
        return "end", describe(edges, {rank: found[rank].place() for rank in edges})
    if late := [rank for rank, report in found.items() if report.has_timed_out]:
        subject = f"{name_ranks(late)} waited {timeout:g} s in an MPI call"
        return "end", f"CollectiveTimeoutError: {subject}\n{_everyone(found, size)}"
    suspecting = [report for report in found.values() if report.suspicion]
    is_patient = any(report.seconds < _PATIENCE_SECONDS for report in suspecting)
    if edges or (is_patient and (mismatch or len(found) < size)):
        return "undecided", ""
    if any(report.suspicion == KNOWS for report in suspecting):
        return (
            "end",
            "MismatchError: ranks disagree about a collective that their logs no longer have",
        )
    if overdue := {rank: report.seconds for rank, report in found.items() if report.is_overdue}:
        subject = f"{name_ranks(overdue)} waited {min(overdue.values())} s in an MPI call"
        return "warn", f"{subject}\n{_everyone(found, size)}"
    return "fine", ""


def main() -> None:
    job = json.loads(sys.stdin.readline())
    found = {report.rank: report for report in map(reports.parse, sys.stdin)}
    verdict, message = judge(found, job["size"], job["is_steady"], job["timeout"])
    sys.stdout.buffer.write(f"{verdict}\npycoll: {message}\n".encode())


if __name__ == "__main__":
    main()
