"""The seam for moving bytes to a peer: shared memory (`shm/`) or mpi4py (`mpi/`).

A channel has several *lanes*, so that one kind of traffic never holds up another. A lane carries
*frames*, which between two ranks arrive in the order they were sent. A frame is a head of a few
words and a payload of any length. A short payload is *eager*: it travels with its head. A long one
is a *rendezvous payload*: it stays in the sender's buffer until the receiver asks for it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Words
from pycoll.transport import typemaps
from pycoll.transport.typemaps import Memory

# Steps of plans that cells do not carry, point to point, windows' requests, control messages.
STEPS, MESSAGES, WINDOWS, CONTROL = 0, 1, 2, 3
ANY = -1
HEAD_WORDS = 512  # at most
COPIED_NBYTES = 64 << 10  # `send` is done with a payload of at most this length when it returns

_BYTE = np.dtype(np.uint8)


class Transfer:
    """A payload on its way. It keeps its buffer alive."""

    def test(self) -> bool:
        """Whether it is done. That may take calls of its lane's `advance`."""
        raise NotImplementedError

    def attend(self) -> None:
        """From now until it is done, its sender waits for it."""

    def outlive_calls(self) -> None:
        """Its buffer is no caller's, so it is to be filled even if the communicator fails."""


class Frame:
    """What has come from `source`: `count` words of head, and `nbytes` of payload."""

    holder: Any  # for a frame that is held, the array in which its payload lies
    offset: int

    def describe(self, source: int, words: Words, count: int, nbytes: int, lent: bool) -> None:
        self.source, self.words, self.count, self.nbytes = source, words, count, nbytes
        self.lent = lent  # the payload is read from the sender's own buffer: ask `gave_up` after
        self.waiting = lent  # and it is still there

    def copy_head(self, frame: Frame) -> None:
        self._head = nd.zero_words(frame.count)
        self.describe(frame.source, nd.words(self._head, 0), frame.count, frame.nbytes, frame.lent)
        for index in range(frame.count):
            self.words[index] = frame.words[index]

    def read(self, into: Memory | None) -> Transfer | None:
        """Move the payload into memory of its length, or with `None` drop it.

        A result of `None` means that it is there. Once the lane has been abandoned, nothing more is
        written there.
        """
        raise NotImplementedError

    def fill(self, into: Memory | None) -> Transfer | None:
        """`read`, into memory that is no caller's, and may be written even after a failure."""
        transfer = self.read(into)
        if transfer is not None:
            transfer.outlive_calls()
        return transfer

    def has_come(self) -> bool:
        return True

    def is_whole(self) -> bool:
        """Whether `read` is sure to be done at once."""
        return False

    def hold(self) -> Frame:
        """`keep`, but only until the next frame but one from its source."""
        return self.keep()

    def keep(self) -> Frame:
        """The same frame, to be read at any later time."""
        return self if self.waiting else store(self)


class Stored(Frame):
    """A frame whose payload has been taken into memory of its own, or is on its way there."""

    def take(self, frame: Frame) -> None:
        self.copy_head(frame)
        self.waiting = False
        self.holder, self.offset = nd.vector(_BYTE, frame.nbytes), 0
        self.arriving = frame.fill(self.holder)

    def has_come(self) -> bool:
        return self.arriving is None or self.arriving.test()

    def read(self, into: Memory | None) -> Transfer | None:
        if self.has_come():
            if into is not None:
                typemaps.unpack(into, 0, self.holder, 0, self.nbytes)
            return None
        copying = _Copying()
        copying.stored, copying.into = self, into
        return copying

    def keep(self) -> Frame:
        return self


class _Copying(Transfer):
    def __init__(self) -> None:
        self.stored: Stored | None = None
        self.into: Memory | None = None

    def test(self) -> bool:
        if self.stored is not None and self.stored.has_come():
            self.stored.read(self.into)
            self.stored = self.into = None
        return self.stored is None


def store(frame: Frame) -> Stored:
    stored = Stored()
    stored.take(frame)
    return stored


class _Dropped(Frame):
    def read(self, into: Memory | None) -> Transfer | None:
        raise MemoryError(f"there was no memory to keep a message of {self.nbytes} bytes")


def drop(frame: Frame) -> Frame:
    """Release the sender, and keep the head alone."""
    dropped = _Dropped()
    dropped.copy_head(frame)
    dropped.waiting = False
    frame.read(None)
    return dropped


class Lane:
    """`tally` counts the frames sent to each rank, and then those received from each."""

    def __init__(self, tally: Array) -> None:
        self._tally, self.size = tally, len(tally) // 2
        self.sent, self.received = nd.words(tally, 0), nd.words(tally, self.size)
        self.moved = 0

    def send(
        self, peer: int, head: Words, count: int, payload: Memory | None, attended: bool
    ) -> Transfer | None:
        """Start sending a frame. `None` means that it has gone.

        attended: the caller will go on advancing the lane until it has.
        """
        raise NotImplementedError

    def send_now(self, peer: int, head: Words, count: int, payload: Array | None) -> bool:
        """Send a whole frame if that needs no wait, and otherwise do nothing."""
        return False

    def next(self, source: int) -> Frame | None:
        """A frame that has come. Read it or keep it before any other use of the lane."""
        raise NotImplementedError

    def advance(self) -> None:
        """Move the payloads that are on their way."""
        raise NotImplementedError

    def is_idle(self) -> bool:
        """Whether no payload is on its way."""
        raise NotImplementedError

    def holds_sent(self) -> bool:
        """Whether a send that has returned may still need this process."""
        return not self.is_idle()

    def has_work(self) -> bool:
        """Whether a peer may be waiting for `advance`. It is cheap if none is."""
        return False

    def has_frame(self, peer: int) -> bool:
        raise NotImplementedError

    def gave_up(self, peer: int) -> bool:
        """Whether the peer has taken back a buffer that it had lent."""
        raise NotImplementedError

    def moves(self) -> int:
        """A count that grows while anything moves."""
        return self.moved

    def abandon(self) -> None:
        """This rank's buffers are going back to their owners, sent or not."""

    def restart(self) -> None:
        """Begin afresh, once it has drained and before any peer sends again."""

    def close(self) -> None:
        """Free it, once it is idle and all that was sent to this rank has come."""

    def sent_to(self, peer: int) -> int:
        return int(self.sent[peer])

    def received_from(self, peer: int) -> int:
        return int(self.received[peer])


class Mixed(Lane):
    """Shared memory to the ranks of this host, and another way to the rest."""

    def __init__(self, tally: Array, near: Lane, far: Lane, neighbours: frozenset[int]) -> None:
        Lane.__init__(self, tally)
        self._near, self._far = near, far
        self._lanes = [near if peer in neighbours else far for peer in range(self.size)]

    def _to(self, peer: int) -> Lane:
        return self._lanes[peer]

    def send(
        self, peer: int, head: Words, count: int, payload: Memory | None, attended: bool
    ) -> Transfer | None:
        return self._to(peer).send(peer, head, count, payload, attended)

    def next(self, source: int) -> Frame | None:
        if source != ANY:
            return self._to(source).next(source)
        self._near, self._far = self._far, self._near  # so that neither starves the other
        frame = self._near.next(ANY)
        return self._far.next(ANY) if frame is None else frame

    def advance(self) -> None:
        self._near.advance()
        self._far.advance()

    def is_idle(self) -> bool:
        return self._near.is_idle() and self._far.is_idle()

    def holds_sent(self) -> bool:
        return self._near.holds_sent() or self._far.holds_sent()

    def has_work(self) -> bool:
        return self._near.has_work() or self._far.has_work()

    def has_frame(self, peer: int) -> bool:
        return self._to(peer).has_frame(peer)

    def gave_up(self, peer: int) -> bool:
        return self._to(peer).gave_up(peer)

    def moves(self) -> int:
        return self._near.moves() + self._far.moves()

    def abandon(self) -> None:
        self._near.abandon()
        self._far.abandon()

    def restart(self) -> None:
        self._near.restart()
        self._far.restart()

    def close(self) -> None:
        self._near.close()
        self._far.close()


class Mailbox:
    """A lane used for whole messages of bytes, each in its sender's order."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self._no_head = nd.zero_words(1)
        self._outgoing: list[Transfer] = []
        self._arriving: list[Stored] = []

    def send(self, peer: int, message: bytes) -> None:
        no_head = nd.words(self._no_head, 0)
        transfer = self.lane.send(peer, no_head, 0, nd.from_bytes(message), False)
        if transfer is not None:
            self._outgoing.append(transfer)

    def unsent(self) -> int:
        """How many messages are still on their way out."""
        self.lane.advance()
        self._outgoing = [transfer for transfer in self._outgoing if not _is_done(transfer)]
        return len(self._outgoing)

    def poll(self, tries: int = 2) -> list[tuple[int, Array]]:
        """What has arrived, with its sender.

        A look that misses is what makes MPI take in its next message, so it is tried again.
        """
        misses = 0
        while misses < tries:
            frame = self.lane.next(ANY)
            misses = misses + 1 if frame is None else 0
            if frame is not None:
                self._arriving.append(store(frame))
        self.unsent()
        whole, partial, behind = [], [], set()
        for stored in self._arriving:
            if stored.source in behind or not stored.has_come():
                behind.add(stored.source)
                partial.append(stored)
            else:
                whole.append((stored.source, stored.holder))
        self._arriving = partial
        return whole

    def is_idle(self) -> bool:
        return not self._arriving and self.lane.is_idle()


def _is_done(transfer: Transfer) -> bool:
    return transfer.test()
