"""The reports of ranks that are held up, as `src/report.c` writes them, and their wording."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pycoll._faults import reports as native
from pycoll._faults.deadlocks import Place, place_of
from pycoll._pmpi.abi import OPS
from pycoll._system.status import Sample, parse_sample

ANY, NONE = -1, -2
SUSPECTS, KNOWS = 1, 2
TAG_CLASSES = 61
_KINDS = ("int", "uint", "float", "complex")
ENDINGS, OUTSIDE = ("exit", "Finalize"), "not waiting in MPI"
_STALE_SECONDS = 1.0


class Operation(NamedTuple):
    """Its peers are ranks of the world."""

    name: str
    kind: Literal["message", "collective", "other"]
    comm: int
    serial: int
    number: int
    dest: int
    send_tag: int
    is_buffered: bool
    source: int
    receive_tag: int


class Wait(NamedTuple):
    """The call that one thread is in."""

    site: str
    name: str
    takes_any: bool
    operations: list[Operation]
    has_unknown: bool  # it has requests besides


class Count(NamedTuple):
    sent: int = 0
    received: int = 0
    tag: int = ANY  # if all that were sent had the same


class Comm(NamedTuple):
    name: str
    kind: str  # communicator, window or file
    is_nonblocking: bool  # its non-blocking collectives have numbers, and an id, of their own
    is_freed: bool
    number: int  # of the last collective
    set_up: int  # so many of the first were pycoll's own
    has_lost_count: bool
    peers: list[int]
    members: list[int]
    counts: dict[tuple[int, int], Count]  # by peer and class of tag


class Entry(NamedTuple):
    """A collective."""

    site: str
    comm: int
    number: int
    digest: int  # of this call and all before it
    balance: int
    name: str
    rank: int  # in the communicator
    members: int
    root: int
    op: int
    type: int
    block: int  # in bytes; -1 if only pairs of ranks need agree
    sent: int
    expected: int

    def text(self) -> str:
        itemsize, words = 1 << self.type % 6, []
        dtype = f"{_KINDS[self.type // 6]}{8 * itemsize}" if self.type else "bytes"
        if self.block < 0:
            totals = {"sends": self.sent, "expects": self.expected}
            words += [f"{verb} {dtype}[{n // itemsize}]" for verb, n in totals.items() if n]
        elif self.block or self.op != NONE or self.root != NONE:
            words.append(f"{dtype}[{self.block // itemsize}]")
        if self.op != NONE:
            words.append(f"op={OPS[self.op] if self.op < len(OPS) else 'its own'}")
        if self.root != NONE:
            words.append(f"root={self.root}")
        return f"{self.name}({', '.join(words)})"


class Report(NamedTuple):
    rank: int
    actor: int  # the one thread of its own that could end its waits; 0 for none, and -1 for more
    seconds: int
    has_timed_out: bool
    is_overdue: bool
    suspicion: int
    waits: list[Wait]
    receives: list[Operation]  # those that are open, and that no thread waits for
    comms: dict[int, Comm]
    log: dict[tuple[int, int], Entry]  # by communicator and number
    sample: Sample | None
    native: native.State | None  # if it is in a wait of pycoll's, or has left work open

    @property
    def is_stuck(self) -> bool:
        """In MPI's calls."""
        return self.actor in (0, self.native.idle_thread if self.native else 0)

    @property
    def has_ended(self) -> bool:
        return any(wait.name in ENDINGS for wait in self.waits)

    def operations(self) -> Iterator[Operation]:
        for wait in self.waits:
            yield from wait.operations

    def place(self, most: int = 3) -> Place:
        if self.has_ended:
            return Place("has ended" if self.waits[0].name == "exit" else "Finalize()", "")
        if self.waits:
            texts = [self._text_of_wait(wait, most) for wait in self.waits]
            return Place("; ".join(texts), self.waits[0].site)
        if self.native is not None and self.native.waits:
            return place_of(self.native)
        return Place(OUTSIDE, self.sample.site if self.sample else "")

    def _text_of_wait(self, wait: Wait, most: int) -> str:
        texts = [self._text_of(operation) for operation in wait.operations[:most]]
        if len(wait.operations) == 1 and wait.operations[0].name == wait.name:
            return texts[0]
        texts += [f"{len(wait.operations) - most} more"] * (len(wait.operations) > most)
        return f"{wait.name} for {', '.join(texts)}" if texts else f"{wait.name}()"

    def _text_of(self, operation: Operation) -> str:
        comm, words = self.comms.get(operation.comm), []
        if comm is None:
            return f"{operation.name}(...)"
        if entry := operation.number and self.log.get((operation.comm, operation.number)):
            return f'{entry.text()} on "{comm.name}"'
        both = operation.dest != NONE and operation.source != NONE
        if operation.dest != NONE:
            words.append(f"dest={comm.peers.index(operation.dest)}")
            words += [f"{'send' * both}tag={operation.send_tag}"] * (comm.kind == "communicator")
        if operation.source != NONE:
            source = "any" if operation.source == ANY else comm.peers.index(operation.source)
            tag = "any" if operation.receive_tag == ANY else operation.receive_tag
            words.append(f"source={source}, {'recv' * both}tag={tag}")
        return f'{operation.name}({", ".join(words)}) on "{comm.name}"'


def _text(hexadecimal: str) -> str:
    return bytes.fromhex(hexadecimal).decode(errors="replace")


def _native(fields: Any, sample: Sample | None) -> native.State | None:
    """A wait that is not renewed is running the program's code."""
    report = native.parse(json.dumps(fields)) if fields else None
    is_fresh = report and sample and report.checked_at > sample.at - _STALE_SECONDS
    return report.state if report and is_fresh else None


def _comm(*fields: Any) -> Comm:
    name, kind, index, is_freed, number, set_up, lost, peers, runs, counts = fields
    members = [rank for first, length in runs[:-1] for rank in range(first, first + length)]
    by_peer = {(peer, tag): Count(*rest) for peer, tag, *rest in counts[:-1]}
    return Comm(
        _text(name),
        kind,
        bool(index),
        bool(is_freed),
        number,
        set_up,
        bool(lost),
        members[:peers],
        members,
        by_peer,
    )


def parse(line: str) -> Report:
    fields = json.loads(line)
    waits = [
        Wait(
            _text(site),
            name,
            takes_any,
            [Operation(*words) for words in operations[:-1]],
            has_unknown,
        )
        for site, name, takes_any, operations, has_unknown in fields["waits"][:-1]
    ]
    sample = parse_sample(json.dumps(fields["sample"])) if fields["sample"] else None
    entries = [Entry(_text(site), *words) for site, *words in fields["log"][:-1]]
    fields |= {
        "sample": sample,
        "native": _native(fields["native"], sample),
        "waits": waits,
        "receives": [Operation(*words) for words in fields["receives"][:-1]],
        "comms": {words[0]: _comm(*words[1:]) for words in fields["comms"][:-1]},
        "log": {(entry.comm, entry.number): entry for entry in entries},
    }
    return Report(**fields)
