"""What ranks tell each other when a call is in trouble, and what each has heard so far.

Notices go to every rank over MPI, on both transports. None is sent while calls run smoothly.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Literal, NamedTuple

from pycoll.errors import CollectiveTimeoutError, Error, MismatchError, PeerError
from pycoll.transport.mailbox import Mailbox
from pycoll.transport.signals import Entry

PERSISTENT = 8  # tries at a poll whose notice may be queued behind data
DEAD = 0  # the `since` of a rank's death, which nothing recovers from


class Failure(NamedTuple):
    """Why a communicator failed. Every rank that learns of it passes on the same first cause."""

    kind: Literal["mismatch", "timeout", "peer"]
    text: str
    since: int  # the first call that it affects
    rank: int = -1  # the rank to blame, or the one that timed out
    missing: tuple[int, ...] = ()

    def error(self, rank: int) -> Error:
        """The exception for `rank` to raise."""
        if self.kind == "timeout" and rank not in self.missing:
            return CollectiveTimeoutError(self.text, self.missing)
        if self.kind == "mismatch" or rank == self.rank:
            return MismatchError(self.text)
        return PeerError(self.text, self.rank)


class Notice(NamedTuple):
    # stalled: in a long wait, or just refused a call.  alarm: has found that calls differ.
    # failed: has given up.  recovering, recovered: the two rounds at the end of a guard.
    # left: will send nothing more.
    kind: Literal["stalled", "alarm", "failed", "recovering", "recovered", "left"]
    epoch: int
    current: int  # the first call that the rank has not finished
    entries: list[Entry]
    doing: str = ""
    needs: frozenset[int] = frozenset()  # peers that it has yet to hear from in this call
    veto: str = ""  # why it refuses its current call; see pycoll/_calls/veto.py
    failure: Failure | None = None
    guards: tuple[int, ...] = ()  # those that it is inside
    counts: tuple[int, ...] = ()  # on each channel, the messages it has sent to the reader


class Bulletin:
    """The notices of the current epoch. An epoch ends when the ranks recover from a failure."""

    def __init__(self, mailbox: Mailbox, rank: int, ring: Callable[[int], None]) -> None:
        self._mailbox, self._ring = mailbox, ring
        self.peers = [peer for peer in range(len(mailbox.sent)) if peer != rank]
        self.epoch = 0
        self.left: dict[int, Notice] = {}
        self._early: list[tuple[int, Notice]] = []
        self.latest: dict[int, Notice] = {}
        self.entries: dict[int, dict[int, Entry]] = {}  # by peer and number, until verified
        self.alarms: dict[int, int] = {}
        self.failures: dict[int, Notice] = {}
        self.recovering: dict[int, Notice] = {}
        self.recovered: set[int] = set()
        self.vetoes: dict[int, Notice] = {}  # each peer's last

    @property
    def troubled(self) -> bool:
        """Whether something was heard that a later call must be held against."""
        return bool(self.entries or self.alarms or self.failures)

    @property
    def sent(self) -> bool:
        return self._mailbox.outgoing.test()

    def tell(self, notice: Notice, counts: Callable[[int], tuple[int, ...]]) -> None:
        for peer in self.peers:
            self._mailbox.send(peer, pickle.dumps(notice._replace(counts=counts(peer))))
            self._ring(peer)

    def poll(self, tries: int = 2) -> None:
        for peer, data in self._mailbox.poll(tries):
            self._hear(peer, pickle.loads(data.data))

    def gave_up(self, peer: int, number: int) -> bool:
        """Whether the peer failed before it had finished that call.

        Ask after receiving from its own buffer: it sent its notice before the buffer could change.
        """
        self.poll(PERSISTENT)
        notice = self.failures.get(peer)
        return notice is not None and notice.current <= number

    def note(self, peer: int, entries: list[Entry]) -> None:
        if entries:
            known = self.entries.setdefault(peer, {})
            known.update((entry.number, entry) for entry in entries)

    def next_epoch(self) -> None:
        self.epoch += 1
        for heard in (self.latest, self.entries, self.alarms, self.failures, self.recovering):
            heard.clear()
        self.recovered.clear()
        self.vetoes.clear()
        early, self._early = self._early, []
        for peer, notice in early:
            self._hear(peer, notice)

    def _hear(self, peer: int, notice: Notice) -> None:
        if notice.kind == "left":
            self.left[peer] = notice
        if notice.epoch > self.epoch:
            self._early.append((peer, notice))
        if notice.epoch != self.epoch:
            return
        self.latest[peer] = notice
        self.note(peer, notice.entries)
        if notice.veto:
            self.vetoes[peer] = notice
        if notice.kind == "alarm":
            self.alarms[peer] = notice.current
        elif notice.kind == "failed":
            self.failures[peer] = notice
        elif notice.kind == "recovering":
            self.recovering[peer] = notice
        elif notice.kind == "recovered":
            self.recovered.add(peer)
