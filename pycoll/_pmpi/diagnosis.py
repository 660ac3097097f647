"""The program that the watcher starts to judge the ranks' reports, which are its input.

It prints a verdict, and then any message: `end` the job, `warn`, go on (`fine`), or ask again
(`undecided`).
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping

from pycoll._pmpi import deadlocks, mismatches, reports
from pycoll._pmpi.reports import KNOWS, Report
from pycoll._util.text import name_ranks, who_said_what

_PATIENCE_SECONDS = 10  # of a rank that suspects a mismatch, for the others' reports
_MOST_LINES = 20


def _listing(said: Mapping[int, str]) -> str:
    lines = who_said_what(said).splitlines()
    rest = [f"  and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "\n".join(lines[:_MOST_LINES] + rest)


def _everyone(found: Mapping[int, Report], size: int) -> str:
    said = {rank: report.text() for rank, report in found.items()}
    return _listing(dict.fromkeys(range(size), "not waiting in MPI") | said)


def judge(found: Mapping[int, Report], size: int, timeout: float) -> tuple[str, str]:
    mismatch = mismatches.find(found)
    if mismatch and mismatch.is_certain:
        return "end", f"MismatchError: {mismatch.message}"
    if stuck := deadlocks.find(found):
        waits = _listing({rank: found[rank].text() for rank in stuck})
        return "end", f"deadlock: {name_ranks(stuck)} can never go on\n{waits}"
    if late := [rank for rank, report in found.items() if report.has_timed_out]:
        subject = f"{name_ranks(late)} waited {timeout:g} s in an MPI call"
        return "end", f"CollectiveTimeoutError: {subject}\n{_everyone(found, size)}"
    suspecting = [report for report in found.values() if report.suspicion]
    is_patient = any(report.seconds < _PATIENCE_SECONDS for report in suspecting)
    if is_patient and (mismatch or len(found) < size):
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
    verdict, message = judge(found, job["size"], job["timeout"])
    sys.stdout.buffer.write(f"{verdict}\npycoll: {message}\n".encode())


if __name__ == "__main__":
    main()
