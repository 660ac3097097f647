"""Records as Chrome's trace event JSON, which Perfetto opens.

Perfetto binds each end of an arrow to the slice that began last on its track, even one that has
ended. So a write keeps its first moments to itself, and nothing begins within a read. It also
points an arrow at whichever slice began later, so a read never begins before its write.
"""

from __future__ import annotations

import heapq
import itertools
import json
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycoll._faults.calllog import NAMES
from pycoll._util.files import head_of, replacing
from pycoll.transport.records import KINDS, ONE_SIDED, split

VERSION = 1
Event = dict[str, Any]

_MOMENT_NS = 4  # room for an arrow's end, however a reader rounds microseconds
_NESTING_TRACKS = 8  # of a communicator. Further ones hold one slice at a time, and need no search
_BEGIN, _END = 3, 4  # columns of a part's records, as `records.Log` writes them
_Channel = tuple[int, int, int, int]  # a communicator's token, a writer, a reader and any tag


class Part(NamedTuple):
    about: dict[str, Any]
    records: NDArray[np.int64]
    dropped: int


class _Slice(NamedTuple):
    begin: int
    end: int
    kind: str
    tag: int
    peer: int
    nbytes: int
    call: int
    site: int
    posted: int | None = None  # of a receive that is drawn from a later moment

    @property
    def is_paired(self) -> bool:
        return self.call > 0 or self.call < ONE_SIDED

    @property
    def sends(self) -> bool:
        """Whether an arrow starts here."""
        return self.is_paired and self.kind in ("write", "post")

    @property
    def takes(self) -> bool:
        return self.is_paired and self.kind not in ("write", "post", "call", "injected")


class _Step(NamedTuple):
    """Records that share one interval. Its reads have from `begin` to `end` to share out."""

    begin: int
    end: int
    writes: list[_Slice]
    reads: list[_Slice]
    others: list[_Slice]


class _Queue:
    """Numbers for each message of a channel, packed, since there may be millions.

    Messages between two ranks keep their order, so a call's nth write is its nth read.
    """

    def __init__(self) -> None:
        self._words, self._at = array("q"), 0

    def put(self, call: int, tid: int, begin: int, end: int) -> None:
        self._words.extend((call, tid, begin, end))

    def take(self, call: int) -> Sequence[int] | None:
        """The call's next track and interval. What earlier calls left was never read."""
        while self._at < len(self._words) and self._words[self._at] <= call:
            self._at += 4
            if self._words[self._at - 4] == call:
                return self._words[self._at - 3 : self._at]
        return None

    def __iter__(self) -> Iterator[Sequence[int]]:
        return (self._words[at : at + 4] for at in range(0, len(self._words), 4))


class _Tracks:
    """Slices on one track must nest, so one that would straddle another goes to a further track."""

    def __init__(self) -> None:
        self._nesting: defaultdict[str, list[tuple[int, list[_Slice]]]] = defaultdict(list)
        self._further: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self.names: list[str] = []

    def place(self, group: str, new: _Slice) -> int:
        nesting, further = self._nesting[group], self._further[group]
        for track, stack in nesting:
            while stack and stack[-1].end <= new.begin:
                stack.pop()
            if not stack or _may_hold(stack[-1], new):
                stack.append(new)
                return track
        if further and further[0][0] <= new.begin:
            return heapq.heapreplace(further, (new.end, further[0][1]))[1]
        self.names.append(group + " (overlapping)" * bool(nesting))
        if len(nesting) < _NESTING_TRACKS:
            nesting.append((len(self.names), [new]))
        else:
            heapq.heappush(further, (new.end, len(self.names)))
        return len(self.names)


def _may_hold(outer: _Slice, inner: _Slice) -> bool:
    room = outer.begin + _MOMENT_NS * outer.sends
    return inner.end <= outer.end and inner.begin >= room and not outer.takes


def is_trace(path: Path) -> bool:
    """Whether `write` wrote it."""
    return b'"format": "pycoll-trace"' in head_of(path, 64)


def write(path: Path, parts: list[Part], complete: bool) -> None:
    parts = sorted(parts, key=lambda part: part.about["rank"])
    about = {"format": "pycoll-trace", "version": VERSION, "complete": complete}
    about["dropped"] = {part.about["rank"]: part.dropped for part in parts}
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with replacing(path) as file:
        file.write(f'{{"otherData": {json.dumps(about)}, "displayTimeUnit": "ns", "traceEvents": [')
        for index, event in enumerate(_events(parts)):
            file.write(",\n" * (index > 0) + encode(event))
        file.write("]}\n")


def _events(parts: list[Part]) -> Iterator[Event]:
    # A rank that was killed may have counted a record that it never wrote.
    parts = [part._replace(records=part.records[part.records[:, _END] > 0]) for part in parts]
    firsts = [
        int(part.records[:, _BEGIN].min()) + part.about["offset_ns"]
        for part in parts
        if len(part.records)
    ]
    origin = min(firsts, default=0)
    written: defaultdict[_Channel, _Queue] = defaultdict(_Queue)
    for part in parts:
        for step in _steps(part, origin):
            for each in step.writes:
                written[_channel(part, each)].put(each.call, 0, each.begin, each.end)
    starts: defaultdict[_Channel, _Queue] = defaultdict(_Queue)
    finishes: defaultdict[_Channel, _Queue] = defaultdict(_Queue)
    for part in parts:
        rank, tracks = part.about["rank"], _Tracks()
        yield {"ph": "M", "name": "process_name", "pid": rank, "args": {"name": f"rank {rank}"}}
        yield {"ph": "M", "name": "process_sort_index", "pid": rank, "args": {"sort_index": rank}}
        if lines := part.about.get("lines"):
            yield {"ph": "M", "name": "seconds_by_line", "pid": rank, "args": lines}
        sites = dict(enumerate(part.about.get("sites", ())))
        for each in sorted(_apart(part, origin, written), key=lambda s: (s.begin, -s.end)):
            name, token, ranks = part.about["communicators"][each.tag]
            group = name + " (injected)" * (each.kind == "injected")
            tid = _tid(rank, tracks.place("computing" if each.kind == "computing" else group, each))
            event = {"ph": "X", "pid": rank, "tid": tid}
            event |= {"ts": each.begin / 1e3, "dur": (each.end - each.begin) / 1e3}
            where = {"site": site} if (site := sites.get(each.site)) else {}
            if each.kind in ("injected", "computing"):
                yield event | {"cat": each.kind, "name": each.kind}
            elif each.kind == "call":
                arguments = {"call": each.call, "communicator": f"{name} {token:x}"} | where
                yield event | {"cat": "collective", "name": NAMES[each.peer], "args": arguments}
            else:
                arguments = {"peer": ranks[each.peer], "nbytes": each.nbytes}
                if (call := each.call) < ONE_SIDED:
                    arguments |= {"tag": ONE_SIDED - 1 - call, **where}
                    arguments["communicator"] = f"{name} {token:x}"
                    if each.posted is not None:
                        arguments["posted"] = each.posted / 1e3
                elif call:
                    arguments |= {"one_sided": True} if call == ONE_SIDED else {"call": call}
                yield event | {"cat": "transfer", "name": each.kind, "args": arguments}
                if (sends := each.sends) or each.takes:
                    ends = starts if sends else finishes
                    ends[_channel(part, each)].put(each.call, tid, each.begin, each.end)
        for track, name in enumerate(tracks.names, 1):
            yield {
                "ph": "M",
                "name": "thread_name",
                "pid": rank,
                "tid": _tid(rank, track),
                "args": {"name": name},
            }

    yield from _arrows(starts, finishes)


def _arrows(starts: dict[_Channel, _Queue], finishes: dict[_Channel, _Queue]) -> Iterator[Event]:
    numbers, half = itertools.count(), _MOMENT_NS // 2
    for channel in starts:
        _, writer, reader, _ = channel
        for call, tid, begin, end in finishes.get(channel, ()):
            start = starts[channel].take(call)
            if start and start[1] < begin:  # else the hosts' clocks are further apart than it took
                arrow = {"cat": "message", "name": "message", "id": next(numbers), "bp": "e"}
                leaves, lands = (start[1] + half) / 1e3, (end - half) / 1e3
                yield arrow | {"ph": "s", "pid": writer, "tid": start[0], "ts": leaves}
                yield arrow | {"ph": "f", "pid": reader, "tid": tid, "ts": lands}


def _recorded(part: Part, origin: int) -> Iterator[_Slice]:
    records, shift = part.records, part.about["offset_ns"] - origin
    in_order = records[np.argsort(records[:, _BEGIN], kind="stable")].tolist()
    for code, peer, nbytes, begin, end, call in in_order:
        end, (site, tag, kind) = max(end, begin + 1), split(code)
        yield _Slice(begin + shift, end + shift, KINDS[kind], tag, peer, nbytes, call, site)


def _channel(part: Part, transfer: _Slice) -> _Channel:
    _, token, ranks = part.about["communicators"][transfer.tag]
    here, there = part.about["rank"], ranks[transfer.peer]
    ends = (here, there) if transfer.sends else (there, here)
    return (token, *ends, min(transfer.call, 0))


def _steps(part: Part, origin: int) -> Iterator[_Step]:
    """A step's transfers are all recorded with its whole interval. Its writes are made to nest.

    On the virtual clock steps may take no time, so each is moved clear of the one before.
    """
    ends: dict[int, int] = {}  # of each communicator's last step
    for (begin, end), group in itertools.groupby(_recorded(part, origin), lambda each: each[:2]):
        sends: list[_Slice] = []
        reads: list[_Slice] = []
        others: list[_Slice] = []
        for each in group:
            (sends if each.sends else reads if each.takes else others).append(each)
        tags = {each.tag for each in sends + reads if each.call > 0}
        begin = max([begin + 1, *(ends.get(tag, 0) for tag in tags)])
        end = max(end, begin + _MOMENT_NS * (len(sends) + len(reads)))
        ends |= dict.fromkeys(tags, end)
        writes = [_Slice(begin + _MOMENT_NS * at, end, *each[2:]) for at, each in enumerate(sends)]
        yield _Step(begin + _MOMENT_NS * len(writes), end, writes, reads, others)


def _apart(part: Part, origin: int, queues: defaultdict[_Channel, _Queue]) -> Iterator[_Slice]:
    """A step's reads follow one another, in the order in which their messages were written."""
    for free, end, writes, reads, others in _steps(part, origin):
        yield from others
        yield from writes
        unmatched = (0, free - _MOMENT_NS, end)
        pairs = [(queues[_channel(part, r)].take(r.call) or unmatched, r) for r in reads]
        pairs.sort(key=lambda pair: pair[0][2])
        for (_, offered, _), read in [pair for pair in pairs if pair[1].call < ONE_SIDED]:
            begin = min(max(free, offered + _MOMENT_NS), end - _MOMENT_NS)
            yield read._replace(begin=begin, end=end, posted=read.begin)
        pairs = [pair for pair in pairs if pair[1].call > 0]
        for position, ((_, offered, written), read) in enumerate(pairs, 1):
            latest = end - (len(reads) - position) * _MOMENT_NS
            begin = min(max(free, offered + _MOMENT_NS), latest - _MOMENT_NS)
            free = end if latest == end else min(max(written, begin) + _MOMENT_NS, latest)
            yield _Slice(begin, free, *read[2:])


def _tid(rank: int, track: int) -> int:
    """Unique in the whole trace, and no rank's process id."""
    return (1 << 30) + (rank << 14) + track
