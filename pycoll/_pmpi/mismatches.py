"""The first collective in which ranks' logs differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pycoll._pmpi.reports import NONE, Comm, Entry, Report
from pycoll._util.text import at_site, disagreement


class Mismatch(NamedTuple):
    message: str
    is_certain: bool = True  # otherwise that depends on a rank that has yet to make the call


def find(reports: Mapping[int, Report]) -> Mismatch | None:
    calls: defaultdict[tuple[int, int], dict[int, Entry]] = defaultdict(dict)
    comms: dict[int, Comm] = {}
    for rank, report in reports.items():
        comms = report.comms | comms
        for call, entry in report.log.items():
            calls[call][rank] = entry
    doubtful = None
    for (key, number), entries in sorted(calls.items(), key=lambda item: item[0][1]):
        comm = comms.get(key)
        absent = _absent(reports, comm, key, number)
        differs = bool(absent) or _differ(entries)
        if differs is not False:
            said = {
                rank: at_site(each.text(), each.site) for rank, each in entries.items()
            } | absent
            is_earlier = not absent and len({each.text() for each in entries.values()}) == 1
            found = Mismatch(disagreement(_subject(number, comm, is_earlier), said), bool(differs))
            if differs:
                return found
            doubtful = doubtful or found
    return doubtful


def _subject(number: int, comm: Comm | None, is_unclear: bool) -> str:
    doubt = ": about the size of some rank's part, or about an earlier call" * is_unclear
    if comm is None:
        return f"call {number} on a communicator that has been freed{doubt}"
    call = f"{'non-blocking ' * comm.is_nonblocking}call {number - comm.set_up}"
    return f'{call} on {comm.kind} "{comm.name}"{doubt}'


def _absent(
    reports: Mapping[int, Report], comm: Comm | None, key: int, number: int
) -> dict[int, str]:
    """Words for the ranks that can no longer make the call."""
    said = {}
    for rank in comm.members if comm else ():
        if (report := reports.get(rank)) is None:
            continue
        if (theirs := report.comms.get(key)) is None or theirs.number >= number:
            continue
        is_final = any(wait.name == "Finalize" for wait in report.waits)
        if theirs.is_freed:
            said[rank] = "has freed it"
        elif is_final or (report.has_ended and report.is_stuck):
            said[rank] = report.place().text
    return said


def _differ(entries: Mapping[int, Entry]) -> bool | None:
    """`None` if it is too early to say."""
    first = next(iter(entries.values()))
    if any(entry.digest != first.digest for entry in entries.values()):
        return True
    if len(entries) == first.members and sum(e.balance for e in entries.values()) % (1 << 64):
        return True
    if len({entry.type for entry in entries.values()} - {0}) < 2:
        return False
    if first.root == NONE and first.block >= 0:
        return True
    # Where all data passes through one rank, the others' types may differ if that one takes bytes.
    pivot = next((entry for entry in entries.values() if entry.rank == max(first.root, 0)), None)
    return None if pivot is None else pivot.type != 0
