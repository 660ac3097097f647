"""Point to point: letters and parcels on pycoll's own MPI communicator, on both transports.

A *letter* is bounded: tag, description and a short payload. Long data follows as a *parcel*, whose
receive is posted only once its letter has been matched. Letters are matched here and not by MPI,
so tags are not limited by MPI's, and an unmatched message never holds up a collective.
"""

from __future__ import annotations

import math
import struct
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pycoll._calls.arrays import Destination, integer, native, rank_in
from pycoll._calls.description import HEAD, Description, describe
from pycoll._engine import Engine
from pycoll._mpi import MPI
from pycoll.requests import Request, Status
from pycoll.transport.executor import as_bytes
from pycoll.transport.mailbox import (
    FIRST_PARCEL_TAG,
    LETTER_TAG,
    PARCEL_TAGS,
    Mailbox,
    Pending,
    fragments,
)
from pycoll.transport.mpi import EAGER_NBYTES
from pycoll.transport.signals import Array, UnreadablePeerError, Work

# The tag; the parcel's MPI tag, or 0; the sender's last call number; whether the sender is blocked;
# and for injected timing, the letter's number and its stamp.
_ENVELOPE = struct.Struct("qqqqqd")
_RECEIPT = -1  # the tag of an answer that tells a sender when its transfer ends
_MAX_TAG = 2**63 - 1


@dataclass(eq=False)
class _Letter:
    source: int
    tag: int
    parcel_tag: int
    after_call: int
    sender_blocked: bool
    number: int
    stamp: float
    description: Description
    payload: Array
    arrival: float | None = None  # by injected timing
    data: Array | None = None  # where the values go, once that is decided
    arriving: Pending = field(default_factory=Pending)

    @property
    def status(self) -> Status:
        return Status(self.source, self.tag, _nbytes(self.description))


def _nbytes(description: Description) -> int:
    dtype, shape, _, _, value = description
    return np.asarray(value).nbytes if dtype is None else math.prod(shape) * dtype.itemsize


@dataclass(eq=False)
class _Wanted:
    source: int | None
    tag: int | None
    posted: float
    letter: _Letter | None = None

    def matches(self, letter: _Letter) -> bool:
        return self.source in (None, letter.source) and self.tag in (None, letter.tag)

    def __str__(self) -> str:
        return f"source={self.source}, tag={self.tag}"


def _tag(value: Any) -> int:
    tag = integer(value, "tag")
    if not 0 <= tag <= _MAX_TAG:
        raise ValueError(
            f"tag {tag} is out of range: tags are 0 to 2**63 - 1, and None matches any"
        )
    return tag


class Post:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._comm = engine, engine.comm
        self._mailbox = Mailbox(engine.comm, LETTER_TAG)
        self.sent, self.received = self._mailbox.sent, self._mailbox.received
        self._unmatched: list[_Letter] = []  # in order of arrival
        self._wanted: list[_Wanted] = []  # in order of posting
        self._matched: dict[_Letter, None] = {}  # those whose receives have not yet gone on
        self._unfetched: dict[tuple[int, int], _Letter] = {}  # by source and parcel tag
        self._parcels: set[Pending] = set()  # in flight, either way
        self._receipts: dict[tuple[int, int], float] = {}
        self._clock = engine.clock
        self.moves = 0

    def send(self, x: Any, dest: Any, tag: Any, blocking: bool) -> Request[None]:
        dest, tag = rank_in(self._engine.size, dest, "dest"), _tag(tag)
        description, array = describe(x)
        data, parcel_tag, parcel = as_bytes(array), 0, Pending()
        if len(data) > EAGER_NBYTES:
            parcel_tag = FIRST_PARCEL_TAG + self.sent[dest] % PARCEL_TAGS
        clock, nbytes, number, stamp = self._clock, _nbytes(description), self.sent[dest], 0.0
        began = time.monotonic_ns()
        if clock:
            clock.begin_call()
            stamp = clock.send(nbytes, "send" if blocking else "isend")
        envelope = _ENVELOPE.pack(
            tag, parcel_tag, self._engine.ledger.count, blocking, number, stamp
        )
        parts = (envelope, *description.pack(), b"" if parcel_tag else data.data)
        parcel.requests.append(self._mailbox.post(dest, b"".join(parts)))
        for fragment in fragments(data) if parcel_tag else ():
            parcel.requests.append(self._comm.Isend((fragment, MPI.BYTE), dest, parcel_tag))
        self._parcels.add(parcel)
        if clock:
            clock.pause()

        def work() -> Work[None]:
            yield from self._carry(parcel)
            if clock and not clock.is_detached(nbytes):
                while (dest, number) not in self._receipts:
                    yield None
                yield from clock.until(self._receipts.pop((dest, number)))
            self._engine.profiler.note("write", dest, nbytes, began, time.monotonic_ns())

        request = Request(self._engine, work(), f"send(dest={dest}, tag={tag})", None)
        request._hopes = lambda: [dest] if dest != self._engine.rank else []
        return request

    def receive(self, source: Any, tag: Any, out: Any, return_status: bool) -> Request[Any]:
        wanted, destination = self._want(source, tag), Destination(out)
        clock, began = self._clock, time.monotonic_ns()
        if clock:
            clock.begin_call()
            wanted.posted = clock.time
        if letter := self._find(wanted):
            self._unmatched.remove(letter)
            wanted.letter = letter
        else:
            self._wanted.append(wanted)

        def work() -> Work[Any]:
            while (letter := wanted.letter) is None:
                yield None
            self._matched.pop(letter, None)
            request._status, description = letter.status, letter.description
            arrival = self._time(letter, wanted.posted)
            data = None if description.dtype is None else self._fetch(letter, destination)
            yield from self._carry(letter.arriving)
            if letter.parcel_tag and self._engine.bulletin.gave_up(letter.source, sys.maxsize):
                raise UnreadablePeerError(letter.source)
            nbytes = letter.status.nbytes
            if clock:
                yield from clock.deliver(nbytes, arrival)
                yield from clock.until()
            self._engine.profiler.note("read", letter.source, nbytes, began, time.monotonic_ns())
            if data is None:
                result = destination.deliver_scalar(description.value)
            else:
                result = destination.deliver(data, like=description.dtype)
            return (result, request._status) if return_status else result

        request = Request(self._engine, work(), f"recv({wanted})", None)
        request._hopes = lambda: () if wanted.letter else self._senders(wanted)
        return request

    def probe(self, source: Any, tag: Any, blocking: bool) -> Request[Status | None]:
        wanted = self._want(source, tag)

        def work() -> Work[Status | None]:
            while not (letter := self._find(wanted)) and blocking:
                yield None
            if letter and self._clock:  # its envelope must have had time to come
                known = letter.stamp + self._clock.model.latency_seconds(0)
                if not (blocking or self._clock.has_passed(known)):
                    return None
                yield from self._clock.until(known)
            return letter.status if letter else None

        request = Request(self._engine, work(), f"probe({wanted})", None)
        request._hopes = lambda: self._senders(wanted)
        return request

    def _want(self, source: Any, tag: Any) -> _Wanted:
        source = None if source is None else rank_in(self._engine.size, source, "source")
        return _Wanted(source, None if tag is None else _tag(tag), 0.0)

    def _senders(self, wanted: _Wanted) -> Collection[int]:
        peers = self._engine.bulletin.peers
        return peers if wanted.source is None else [p for p in peers if p == wanted.source]

    def _find(self, wanted: _Wanted) -> _Letter | None:
        return next(filter(wanted.matches, self._unmatched), None)

    def _time(self, letter: _Letter, posted: float) -> float:
        """When injected timing has the transfer end. A sender that waits for that is told."""
        clock, nbytes = self._clock, letter.status.nbytes
        if clock and letter.arrival is None:
            letter.arrival = clock.arrival(nbytes, letter.stamp, posted)
            if not clock.is_detached(nbytes) and not self._engine.shut:
                receipt = _ENVELOPE.pack(_RECEIPT, 0, 0, 0, letter.number, letter.arrival)
                self._mailbox.send(letter.source, receipt)
        return letter.arrival or 0.0

    def _fetch(self, letter: _Letter, destination: Destination) -> Array:
        """Start moving the letter's values into an array, unless that has begun."""
        if letter.data is None:
            dtype, shape = letter.description[:2]
            assert dtype is not None
            letter.data = destination.place(shape, native(dtype), None)
            if letter.parcel_tag:
                del self._unfetched[letter.source, letter.parcel_tag]
            else:
                as_bytes(letter.data)[:] = letter.payload
            for fragment in fragments(as_bytes(letter.data)) if letter.parcel_tag else ():
                request = self._comm.Irecv((fragment, MPI.BYTE), letter.source, letter.parcel_tag)
                letter.arriving.requests.append(request)
            self._parcels.add(letter.arriving)
        return letter.data

    def _carry(self, parcel: Pending) -> Work[None]:
        while not self._test(parcel):
            yield None

    def _test(self, parcel: Pending) -> bool:
        before, done = parcel.finished, parcel.test()
        self.moves += parcel.finished - before
        if done:
            self._parcels.discard(parcel)
        return done

    # As a service of the engine.

    active = False  # its work is all in requests

    def serve(self, stalled: bool) -> None:
        for source, data in self._mailbox.poll():
            self.moves += 1
            envelope = _ENVELOPE.unpack_from(data.data)
            if envelope[0] == _RECEIPT:
                self._receipts[source, envelope[-2]] = envelope[-1]
                continue
            tag, parcel_tag, after_call, blocked, number, stamp = envelope
            at = _ENVELOPE.size + HEAD.size
            head = data[_ENVELOPE.size : at].tobytes()
            end = at + Description.rest_nbytes(head)
            description = Description.unpack(head, data[at:end].tobytes())
            letter = _Letter(
                source, tag, parcel_tag, after_call, blocked, number, stamp, description, data[end:]
            )
            if parcel_tag:
                # Parcel tags come round again, and MPI matches those of one tag oldest first.
                if older := self._unfetched.get((source, parcel_tag)):
                    self._fetch(older, Destination(None))
                self._unfetched[source, parcel_tag] = letter
            if wanted := next((w for w in self._wanted if w.matches(letter)), None):
                self._wanted.remove(wanted)
                wanted.letter = letter
                self._matched[letter] = None
            else:
                self._unmatched.append(letter)
        if stalled and not self._wanted:
            # This rank may be waiting for one that is blocked in a send to it. Taking the data in
            # ends that deadlock, at the price of holding it.
            for letter in self._unmatched:
                if letter.sender_blocked and self._clock:
                    self._time(letter, self._clock.catch_up())
                if letter.sender_blocked and letter.parcel_tag:
                    self._fetch(letter, Destination(None))
                    self._test(letter.arriving)

    def flush(self) -> Work[None]:
        yield from ()

    def drain(self, expected: list[int]) -> bool:
        self.serve(stalled=False)
        for letter in list(self._unfetched.values()):
            self._fetch(letter, Destination(None))
        for parcel in list(self._parcels):
            self._test(parcel)
        return not self._parcels and self._mailbox.outgoing.test() and self.received == expected

    def restart(self, first_void_call: int) -> None:
        """What was sent inside the failed guard is dropped; what was sent before it still waits."""
        letters = [*self._matched, *self._unmatched]
        self._unmatched = [letter for letter in letters if letter.after_call < first_void_call]
        self._matched.clear()
        self._receipts.clear()
        self._wanted.clear()
