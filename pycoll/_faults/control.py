"""What ranks tell each other when a call is in trouble, and what each has heard so far.

Control messages have a lane of their own. None is sent while calls run smoothly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from pycoll._faults.calllog import Entry
from pycoll.errors import CollectiveTimeoutError, DeadlockError, Error, MismatchError, PeerError
from pycoll.transport import plain
from pycoll.transport.channel import Mailbox

if TYPE_CHECKING:
    from pycoll.transport.core.link import Link

PERSISTENT = 8  # tries at a poll whose message may be queued behind data
DEAD = 0  # the `since` of a rank's death, which nothing recovers from


class Failure(NamedTuple):
    """Why a communicator failed. Every rank that learns of it passes on the same first cause."""

    # For the last three, `rank` is to blame: it raised, a signal or an exit stopped it, or it left.
    kind: Literal["mismatch", "timeout", "deadlock", "peer", "interrupted", "left"]
    text: str
    since: int  # the first call that it affects
    rank: int = -1  # the rank to blame, or the one that timed out
    missing: tuple[int, ...] = ()
    # If set, each rank adds where all are, and any words here are for the one to blame.
    row: str | None = None
    # Of a deadlock, those that fail: each token and epoch, and the world's ranks that are awaited.
    comms: tuple[tuple[int, int, tuple[int, ...]], ...] = ()

    @property
    def is_ending(self) -> bool:
        """Whether it may only be the first sign that all ranks are being told to stop."""
        return self.kind in ("interrupted", "left")

    def error(self, rank: int) -> Error:
        """The exception for `rank` to raise."""
        if self.kind == "deadlock":
            return DeadlockError(self.text, set(self.missing) - {rank})
        if self.kind == "timeout" and rank not in self.missing:
            return CollectiveTimeoutError(self.text, self.missing)
        if self.kind == "mismatch" or rank == self.rank:
            return MismatchError(self.text)
        return PeerError(self.text, self.rank)


class DisagreementError(Exception):
    """The running call has found that ranks differ in what its signature does not hold."""

    def __init__(self, said: dict[int, str]) -> None:
        self.said = said


class ControlMessage(NamedTuple):
    # stalled: in a long wait, or just refused a call.  alarm: has found that calls differ.
    # failed: has given up.  recovering, recovered: the two rounds at the end of a guard.
    # left: will send nothing more.  question, answer: for status files, and with them.
    kind: Literal[
        "stalled", "alarm", "failed", "recovering", "recovered", "left", "question", "answer"
    ]
    epoch: int
    current: int  # the first call that the rank has not finished
    entries: list[Entry]
    doing: str = ""
    site: str = ""  # where it does that
    in_collective: bool = False  # what it is doing is call `current`
    closing: bool = False  # what it is doing is closing the communicator
    to_all: bool = True  # or only to a few
    needs: frozenset[int] = frozenset()  # peers that it has yet to hear from in this call
    refusal: str = ""  # why it refuses its current call; see pycoll/_calls/root_refusal.py
    failure: Failure | None = None
    torn: bool = False  # its lanes may never drain
    guards: tuple[int, ...] = ()  # those that it is inside
    gives_up: int = 0  # the guard at whose end it has stopped trying to recover
    entered: int = 0  # the count of guards that its process had on entering the innermost
    counts: tuple[int, ...] = ()  # on each other lane, the frames it has sent to the reader
    said: dict[int, str] | None = None  # with an alarm, how the ranks differ in call `current`
    subjects: tuple[int, ...] = ()  # of a question
    statuses: dict[int, tuple[bytes, bytes]] | None = None


class Control:
    """The control messages of the current epoch, which ends when the ranks recover."""

    def __init__(self, mailbox: Mailbox, rank: int, size: int, link: Link | None) -> None:
        self.mailbox, self._link = mailbox, link
        self.peers = [peer for peer in range(size) if peer != rank]
        self.epoch = 0
        self._polling = self._torn = False
        self.left: dict[int, ControlMessage] = {}
        self._early: list[tuple[int, ControlMessage]] = []
        self.latest: dict[int, ControlMessage] = {}
        self.entries: dict[int, dict[int, Entry]] = {}  # by peer and number, until verified
        self.alarms: dict[int, int] = {}
        self.failures: dict[int, ControlMessage] = {}
        self.recovering: dict[int, ControlMessage] = {}
        self.recovered: set[int] = set()
        self.refusals: dict[int, ControlMessage] = {}  # each peer's last
        self.disagreement: tuple[int, dict[int, str]] | None = None  # a call, and who said what
        self.questions: dict[int, set[int]] = {}  # that each peer has asked
        self.asked: set[int] = set()  # the peers that have yet to answer
        self.answers: dict[int, tuple[bytes, bytes]] = {}

    @property
    def troubled(self) -> bool:
        """Whether something was heard that a later call must be held against."""
        return bool(self.entries or self.alarms or self.failures)

    def tell(self, message_for: Callable[[int], ControlMessage], peers: Iterable[int]) -> None:
        for peer in peers:
            if not self.is_gone(peer):
                self.mailbox.send(peer, plain.dumps(message_for(peer)))
                if self._link:
                    self._link.ring(peer)

    def poll(self, tries: int = 2) -> None:
        self._torn, self._polling = self.may_have_missed, True
        if self._link:
            self._link.answer_doorbell()
        for peer, data in self.mailbox.poll(tries):
            self._hear(peer, plain.loads(data.data))
        self._polling = False

    @property
    def may_have_missed(self) -> bool:
        """Whether an interrupt has cut a poll short, which can lose a message."""
        return self._torn or self._polling

    def is_gone(self, peer: int) -> bool:
        """Whether a rank of this host has closed the communicator and needs nothing more."""
        return self._link is not None and self._link.is_gone(peer)

    def staying(self) -> list[int]:
        return [peer for peer in self.peers if peer not in self.left and not self.is_gone(peer)]

    def note(self, peer: int, entries: list[Entry]) -> None:
        if entries:
            known = self.entries.setdefault(peer, {})
            known.update((entry.number, entry) for entry in entries)

    def next_epoch(self) -> None:
        self.epoch += 1
        for heard in (self.latest, self.entries, self.alarms, self.failures, self.recovering):
            heard.clear()
        self.recovered.clear()
        self.refusals.clear()
        self.disagreement = None
        early, self._early = self._early, []
        for peer, message in early:
            self._hear(peer, message)

    def _hear(self, peer: int, message: ControlMessage) -> None:
        if message.kind == "question":
            self.questions.setdefault(peer, set()).update(message.subjects)
            return
        if message.kind == "answer":
            self.asked.discard(peer)
            self.answers |= message.statuses or {}
            return
        if message.kind == "left":
            self.left[peer] = message
        if message.epoch > self.epoch:
            self._early.append((peer, message))
        if message.epoch != self.epoch:
            return
        self.latest[peer] = message
        self.note(peer, message.entries)
        if message.refusal:
            self.refusals[peer] = message
        if message.kind == "alarm":
            self.alarms[peer] = message.current
            if message.said and not self.disagreement:
                self.disagreement = message.current, message.said
        elif message.kind == "failed":
            self.failures[peer] = message
        elif message.kind == "recovering":
            self.recovering[peer] = message
        elif message.kind == "recovered":
            self.recovered.add(peer)
