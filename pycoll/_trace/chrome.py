"""Records as Chrome's trace event JSON, which Perfetto opens."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycoll._faults.calllog import NAMES
from pycoll._util.files import replacing
from pycoll.transport.records import KINDS, ONE_SIDED

VERSION = 1
Event = dict[str, Any]


class Part(NamedTuple):
    about: dict[str, Any]
    records: NDArray[np.int64]
    dropped: int


class _End(NamedTuple):
    """One end of an arrow."""

    rank: int
    track: int
    begin_ns: int
    end_ns: int


class _Tracks:
    """Slices on one track must nest, so one that would straddle another goes to a further track."""

    def __init__(self) -> None:
        self._lanes: defaultdict[str, list[tuple[int, list[int]]]] = defaultdict(list)
        self.names: list[str] = []

    def place(self, group: str, begin: int, end: int) -> int:
        for track, open_ends in self._lanes[group]:
            while open_ends and open_ends[-1] <= begin:
                open_ends.pop()
            if not open_ends or end <= open_ends[-1]:
                open_ends.append(end)
                return track
        self.names.append(group + " (overlapping)" * bool(self._lanes[group]))
        self._lanes[group].append((len(self.names), [end]))
        return len(self.names)


def write(path: Path, parts: list[Part], complete: bool) -> None:
    parts = sorted(parts, key=lambda part: part.about["rank"])
    about = {"format": "pycoll-trace", "version": VERSION, "complete": complete}
    about["dropped"] = {part.about["rank"]: part.dropped for part in parts}
    with replacing(path) as file:
        file.write(f'{{"otherData": {json.dumps(about)}, "displayTimeUnit": "ns", "traceEvents": [')
        for index, event in enumerate(_events(parts)):
            file.write(",\n" * (index > 0) + json.dumps(event, separators=(",", ":")))
        file.write("]}\n")


def _events(parts: list[Part]) -> Iterator[Event]:
    # A rank that was killed may have counted a record that it never wrote.
    parts = [part._replace(records=part.records[part.records[:, 4] > 0]) for part in parts]
    firsts = [int(p.records[:, 3].min()) + p.about["offset_ns"] for p in parts if len(p.records)]
    origin = min(firsts, default=0)
    writes: defaultdict[tuple[int, ...], list[_End]] = defaultdict(list)
    reads: defaultdict[tuple[int, ...], list[_End]] = defaultdict(list)
    for about, records, _ in parts:
        rank, tracks, shift = about["rank"], _Tracks(), about["offset_ns"] - origin
        yield {"ph": "M", "name": "process_name", "pid": rank, "args": {"name": f"rank {rank}"}}
        yield {"ph": "M", "name": "process_sort_index", "pid": rank, "args": {"sort_index": rank}}
        in_order = records[np.lexsort((-records[:, 4], records[:, 3]))].tolist()
        for code, peer, nbytes, begin, end, call in in_order:
            kind, (name, token, ranks) = KINDS[code & 255], about["communicators"][code >> 8]
            begin, end = begin + shift, max(end, begin + 1) + shift
            track = tracks.place(name, begin, end)
            event = {
                "ph": "X",
                "pid": rank,
                "tid": _tid(rank, track),
                "ts": begin / 1e3,
                "dur": (end - begin) / 1e3,
            }
            if kind == "injected":
                yield event | {"cat": "injected", "name": "injected"}
            elif kind == "call":
                arguments = {"call": call, "communicator": f"{name} {token:x}"}
                yield event | {"cat": "collective", "name": NAMES[peer], "args": arguments}
            else:
                arguments = {"peer": ranks[peer], "nbytes": nbytes}
                if call:
                    arguments |= {"one_sided": True} if call == ONE_SIDED else {"call": call}
                yield event | {"cat": "transfer", "name": kind, "args": arguments}
                if call > 0 and kind in ("write", "post"):
                    writes[token, call, rank, ranks[peer]].append(_End(rank, track, begin, end))
                elif call > 0:
                    reads[token, call, ranks[peer], rank].append(_End(rank, track, begin, end))
        for track, name in enumerate(tracks.names, 1):
            yield {
                "ph": "M",
                "name": "thread_name",
                "pid": rank,
                "tid": _tid(rank, track),
                "args": {"name": name},
            }

    # Messages between two ranks keep their order, so the nth write is the nth read.
    pairs = (pair for key in writes for pair in zip(writes[key], reads[key], strict=False))
    for number, (sent, taken) in enumerate(pairs):
        leaves, lands = min((sent.begin_ns + sent.end_ns) // 2, taken.end_ns - 2), taken.end_ns - 1
        if (
            leaves >= sent.begin_ns
        ):  # else the hosts' clocks are further apart than the message took
            arrow = {"cat": "message", "name": "message", "id": number}
            for phase, end, moment in (("s", sent, leaves), ("f", taken, lands)):
                where = {"pid": end.rank, "tid": _tid(end.rank, end.track), "ts": moment / 1e3}
                yield arrow | where | {"ph": phase, "bp": "e"}


def _tid(rank: int, track: int) -> int:
    """Unique in the whole trace, and no rank's process id."""
    return (1 << 30) + (rank << 14) + track
