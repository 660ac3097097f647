"""What a rank says of itself once a wait has lasted. Every rank named here is one of the world."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable
from typing import Literal, NamedTuple


class Operation(NamedTuple):
    """A call that is not done."""

    text: str
    # A `meeting` cannot end before all its ranks have come, nor a `guard` before all its `peers`
    # have. Of an `other` nothing can be said.
    kind: Literal["meeting", "collective", "timed collective", "receive", "send", "guard", "other"]
    comm: int  # its communicator's token
    comm_name: str
    timeout: float
    number: int  # of the collective at the front; for a send, how many are open to its peer
    peers: list[int]  # that a collective needs and has not seen come; or one of which must act
    runs: list[list[int]]  # its communicator's ranks, as `as_runs` gives them
    pids: list[list[int]]  # of the first few of those on this host: each rank and its process id

    @property
    def is_collective(self) -> bool:
        return self.kind in ("meeting", "collective", "timed collective")

    @property
    def members(self) -> list[int]:
        return [rank for first, count in self.runs for rank in range(first, first + count)]


class Wait(NamedTuple):
    """Of one thread, or of the hooks of open calls. It ends once any of its operations has."""

    serial: int
    site: str
    operations: list[Operation]
    may_raise: bool  # otherwise it is in no call

    @property
    def text(self) -> str:
        first, more = self.operations[0], len(self.operations) - 1
        return f'{first.text} on "{first.comm_name}"' + f" or {more} more" * bool(more)


class Traffic(NamedTuple):
    """The frames between this rank and a peer."""

    steps_sent: int = 0
    steps_received: int = 0
    messages_sent: int = 0  # for point to point and windows
    messages_received: int = 0
    blocked: int = 0  # its long messages that it waits for this rank to ask for


class Comm(NamedTuple):
    entered: int  # the number of this rank's last collective
    epoch: int
    is_closing: bool
    moves: int
    traffic: dict[int, Traffic]


class State(NamedTuple):
    """It stays the same for as long as nothing happens."""

    is_stuck: bool  # nothing moves, and only other ranks could change that
    has_ended: bool
    waits: list[Wait]
    comms: dict[int, Comm] | None  # by token. `None` for a rank that is inside MPI, and cannot say
    idle_thread: int = 0  # the progress thread's id, if it reports that it has nothing to do

    @property
    def is_waiting(self) -> bool:
        return self.has_ended or bool(self.waits)


class Report(NamedTuple):
    rank: int
    began_at: float  # on its host's monotonic clock, the longest wait
    checked_at: float  # each wait has gone on until then at least
    state: State


def as_runs(ranks: Iterable[int]) -> list[list[int]]:
    """The first and the count of each stretch of consecutive ranks."""
    groups = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    return [[run[0][1], len(run)] for run in (list(group) for _, group in groups)]


def parse(text: bytes | str) -> Report:
    rank, began_at, checked_at, (is_stuck, has_ended, waits, comms, idle_thread) = json.loads(text)
    waits = [
        Wait(serial, site, [*map(Operation._make, operations)], may_raise)
        for serial, site, operations, may_raise in waits
    ]
    comms = {
        int(token): Comm._make([*words, {int(peer): Traffic(*n) for peer, n in traffic.items()}])
        for token, (*words, traffic) in comms.items()
    }
    return Report(rank, began_at, checked_at, State(is_stuck, has_ended, waits, comms, idle_thread))
