# mypy: no-warn-return-any
"""Matches point-to-point messages with receives, in time that does not grow with their number.

They are matched here and not by MPI, so tags are not limited by MPI's. A message that comes early
is kept as it is: an eager payload in memory of its own, a rendezvous payload with its sender.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from pycoll._faults import calllog
from pycoll._runtime.call import Call
from pycoll._runtime.header import Header
from pycoll._runtime.observer import Observer
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array
from pycoll.transport import channel
from pycoll.transport.channel import Frame, Lane, Transfer
from pycoll.transport.typemaps import Memory

# A frame's head, in words: the tag; twice the number of guards that the sender has entered, plus
# one if it is blocked; with injected timing, the message's number and its stamp; and its header.
_TAG, _CONTEXT, _NUMBER, _STAMP = 0, 1, 2, 3
ANY = -1  # as a source or a tag
# No wildcard matches a negative tag.
_RECEIPT = -2  # of an answer that tells a sender when its transfer ends
_URGE = -3  # the sender has come to wait for the messages that it sent before
PRIVATE = -4  # from here down, they are for collectives that are made of sends


class Posted(Call):
    """A receive, as far as matching goes."""

    def want(self, source: int, tag: int) -> None:
        self.source, self.tag = source, tag
        self.order = 0
        self.posted_at = self.arrival = 0.0  # by injected timing

    def is_send(self) -> bool:
        """Whether it waits for a send of its own too."""
        return False

    def accept(self, frame: Frame, header: Header) -> None:
        """Read the frame of the message that has matched. `source` and `tag` are now its."""
        raise NotImplementedError


class Early:
    """A message that no receive has matched yet."""

    def __init__(self, frame: Frame, serial: int) -> None:
        self.frame, self.serial = frame, serial
        self.arrival = 0.0  # by injected timing, once that is known


# An index holds, for each tag, one item or a queue of them.


def _push(index: dict[int, Any], tag: int, item: object) -> None:
    found = index.setdefault(tag, item)
    if type(found) is deque:
        found.append(item)
    elif found is not item:
        index[tag] = deque((found, item))


def _first(index: dict[int, Any], tag: int) -> Any:
    found = index.get(tag)
    return found[0] if type(found) is deque else found


def _pop(index: dict[int, Any], tag: int) -> None:
    found = index.pop(tag)
    if type(found) is deque and len(found) > 1:
        found.popleft()
        index[tag] = found


class Matcher:
    """With a `clock`, messages carry stamps. Open requests go into `matched` as they match."""

    def __init__(self, lane: Lane, clock: Observer | None, matched: deque[Call]) -> None:
        self.lane, self._clock, self._matched = lane, clock, matched
        self._urged: dict[int, int] = {}  # how many frames each peer had been sent by then
        self._size = self.lane.size
        self.header = Header(0)  # for whatever is being sent or accepted just now
        self._header_at = _NUMBER if clock is None else _STAMP + 1
        self._head = nd.zero_words(channel.HEAD_WORDS)
        self._serial = 0
        self._probed: Frame | None = None  # the lane's last frame, still where it lies
        self.receipts: dict[tuple[int, int], float] = {}
        self.answers = True  # false once this rank has told the others that it will send no more
        self.forget_receives()
        self._forget_early()

    def forget_receives(self) -> None:
        self._posted: list[dict[int, Any]] = [{} for _ in range(self._size + 1)]  # the last for any
        self._waiting = self._wildcards = 0
        self._only: Posted | None = None  # a receive that waits alone needs no index
        self._from = ANY  # the source, if every receive names the same

    def _forget_early(self) -> None:
        self._early: list[dict[int, Any]] = [{} for _ in range(self._size)]
        self._in_order: dict[int, OrderedDict[Early, None]] = {}  # by source
        self._listed = 0
        # By source, those whose senders still wait for this rank: perhaps, and for certain.
        self._unfetched: dict[int, dict[Early, None]] = {}
        self._blocked: dict[int, dict[Early, None]] = {}

    # Sending.

    def fits(self) -> bool:
        """Whether the header has room in a frame's head."""
        return self._header_at + self.header.count <= channel.HEAD_WORDS

    def send(
        self, peer: int, tag: int, payload: Memory | None, blocked: bool, stamp: float
    ) -> Transfer | None:
        """Send a message with the current header."""
        count = self._write_head(peer, tag, blocked, stamp)
        return self.lane.send(peer, nd.words(self._head, 0), count, payload, blocked)

    def send_now(self, peer: int, tag: int, payload: Array | None) -> bool:
        """The same if it can go at once, and otherwise nothing."""
        count = self._write_head(peer, tag, False, 0.0)
        return self.lane.send_now(peer, nd.words(self._head, 0), count, payload)

    def _write_head(self, peer: int, tag: int, blocked: bool, stamp: float) -> int:
        head, header = nd.words(self._head, 0), self.header
        head[_TAG], head[_CONTEXT] = tag, 2 * calllog.guards_entered() + blocked
        head[_NUMBER], head[_STAMP] = self.lane.sent[peer], nd.bits_of(stamp)
        for index in range(header.count):
            head[self._header_at + index] = header.words[index]
        return self._header_at + header.count

    def urge(self, peer: int) -> None:
        """Have a peer treat all that was sent to it as it does a blocked sender's messages."""
        if self.answers and self._urged.get(peer) != self.lane.sent[peer]:
            head = nd.words(self._head, 0)
            head[_TAG] = _URGE
            self.lane.send(peer, head, self._header_at, None, False)
            self._urged[peer] = self.lane.sent[peer]

    # Receiving.

    def post(self, receive: Posted, spins: int) -> None:
        """Match a receive or queue it. If it is the only one, first poll `spins` more times."""
        early = self._find(receive.source, receive.tag) if self._listed else None
        if early is not None:
            self._unlist(early)
            self._hand_over(receive, early.frame, early.arrival)
            return
        while not self._waiting and spins >= 0:  # so the next message is its own, if that matches
            frame = self._next(receive.source)
            if frame is None:
                spins -= 1
                system.relax()
            elif _matches(frame, receive.source, receive.tag):
                self._hand_over(receive, frame, 0.0)
                return
            else:
                self._match(frame)
        if self._only is not None:
            self._index(self._only)
            self._only = None
        if self._waiting:
            self._index(receive)
        else:
            self._only = receive
        self._from = receive.source if not self._waiting or self._from == receive.source else ANY
        self._waiting += 1

    def _index(self, receive: Posted) -> None:
        self._serial += 1
        receive.order = self._serial
        _push(self._posted[receive.source], receive.tag, receive)
        self._wildcards += receive.source == ANY or receive.tag == ANY

    def withdraw(self, receive: Posted) -> None:
        """Take back a receive that has not matched."""
        self._waiting -= 1
        if self._only is receive:
            self._only = None
            return
        found = self._posted[receive.source].pop(receive.tag)
        self._wildcards -= receive.source == ANY or receive.tag == ANY
        for other in found if type(found) is deque else ():
            if other is not receive:
                _push(self._posted[receive.source], receive.tag, other)

    def probe(self, source: int, tag: int) -> Frame | None:
        """The first message that a receive posted now would match. Its header is loaded."""
        while True:
            early = self._find(source, tag) if self._listed else None
            frame = self._next(source) if early is None else early.frame
            if frame is None:
                return None
            if early is None and (self._waiting or not _matches(frame, source, tag)):
                self._match(frame)
                continue
            if early is None:  # a receive is likely to follow, which then needs no further copy
                self._probed = frame
            self.header.load(frame.words, self._header_at)
            return frame

    def peek(self, source: int, tag: int, spins: int) -> Frame | None:
        """`probe`, but only for the lane's next frame, which it polls for `spins` more times."""
        while not (self._waiting or self._listed) and spins >= 0:
            frame = self._probed = self._next(source)
            if frame is None:
                spins -= 1
                system.relax()
            elif _matches(frame, source, tag):
                self.header.load(frame.words, self._header_at)
                return frame
            else:
                break
        return None

    def take(self, frame: Frame, into: Array | None) -> None:
        """Receive what `peek` has found, which must be whole."""
        self._probed = None
        frame.read(into)

    def _next(self, source: int) -> Frame | None:
        if self._probed is None:
            return self.lane.next(source)
        frame, self._probed = self._probed, None
        return frame

    def advance(self) -> None:
        if self._clock is not None:  # a sender may be waiting for a receipt
            self.take_in()
        while self._waiting and (frame := self._next(self._from)) is not None:
            self._match(frame)
        if self._probed is not None:
            frame, self._probed = self._probed, None
            self._match(frame)
        self.lane.advance()

    def take_in(self) -> None:
        """Match or keep every frame that has come, so that no sender is short of room."""
        while (frame := self._next(ANY)) is not None:
            self._match(frame)

    def unmatched(self) -> list[tuple[int, int]]:
        self.take_in()
        found = []
        for source, messages in self._in_order.items():
            for early in messages:
                if _tag_of(early) >= 0:
                    found.append((source, _tag_of(early)))
        return found

    def relieve(self, source: int, only_blocked: bool) -> None:
        """Fetch the payloads of early messages, at the price of holding them.

        This rank may be waiting for one that is blocked in a send to it. This ends the deadlock.
        """
        waiting = self._blocked if only_blocked else self._unfetched
        for peer in list(waiting) if source == ANY else [source]:
            for early in list(waiting.get(peer, ())):
                if self._clock is not None and self._is_owed_a_receipt(early):
                    if only_blocked and not self._clock.may_relieve():
                        continue
                    self.header.load(early.frame.words, self._header_at)
                    early.arrival = self._time(early.frame, self._clock.now_ns() * 1e-9)
                if early.frame.waiting:
                    self._fetch(early)
                if not early.frame.waiting:
                    self._note_fetched(early)

    def has_blocked_senders(self) -> bool:
        return len(self._blocked) > 0

    def blocked_senders(self) -> dict[int, int]:
        """How many messages each waits for this rank to ask for."""
        return {source: len(messages) for source, messages in list(self._blocked.items())}

    def _is_owed_a_receipt(self, early: Early) -> bool:
        return self._clock is not None and not early.arrival and self.stamp_of(early.frame) < 0

    def _note_fetched(self, early: Early) -> None:
        for index in (self._unfetched, self._blocked):
            messages = index.get(early.frame.source)
            if messages is not None:
                messages.pop(early, None)
                if not messages:
                    del index[early.frame.source]

    def _fetch(self, early: Early) -> None:
        try:
            early.frame = channel.store(early.frame)
        except MemoryError:  # it can stay with its sender, unless the lanes have to drain
            if not self.answers:
                early.frame = channel.drop(early.frame)

    def restart(self, is_void: Callable[[int, int], bool]) -> None:
        """Drop the messages that `is_void` picks, by their sources and their counts of guards."""
        in_order = self._in_order
        self._forget_early()
        self.receipts.clear()
        self.answers = True
        for source, messages in in_order.items():
            for early in messages:
                if not is_void(source, early.frame.words[_CONTEXT] // 2):
                    self._list(early)

    def _match(self, frame: Frame) -> None:
        if frame.words[_TAG] == _RECEIPT:
            self.receipts[frame.source, frame.words[_NUMBER]] = nd.float_of(frame.words[_STAMP])
            frame.read(None)
        elif frame.words[_TAG] == _URGE:
            if frame.source in self._unfetched:
                self._blocked[frame.source] = self._unfetched[frame.source].copy()
            frame.read(None)
        elif self._waiting and (receive := self._claim(frame)) is not None:
            self._waiting -= 1
            self._hand_over(receive, frame, 0.0)
            if not receive.is_blocking:
                self._matched.append(receive)
        else:
            self._serial += 1
            self._list(Early(frame.keep(), self._serial))

    def _claim(self, frame: Frame) -> Posted | None:
        """Take the oldest receive that matches off the lists."""
        receive, source, tag = self._only, frame.source, frame.words[_TAG]
        if receive is not None:
            if not _matches(frame, receive.source, receive.tag):
                return None
            self._only = None
            return receive
        receive = _first(self._posted[source], tag)
        if self._wildcards and tag >= 0:
            receive = _older(receive, _first(self._posted[source], ANY))
            receive = _older(receive, _first(self._posted[ANY], tag))
            receive = _older(receive, _first(self._posted[ANY], ANY))
        if receive is not None:
            _pop(self._posted[receive.source], receive.tag)
            self._wildcards -= receive.source == ANY or receive.tag == ANY
        return receive

    def _hand_over(self, receive: Posted, frame: Frame, arrival: float) -> None:
        receive.source, receive.tag = frame.source, frame.words[_TAG]
        self.header.load(frame.words, self._header_at)
        if self._clock is not None:
            receive.arrival = arrival or self._time(frame, receive.posted_at)
        receive.accept(frame, self.header)

    def _list(self, early: Early) -> None:
        source = early.frame.source
        _push(self._early[source], early.frame.words[_TAG], early)
        if source not in self._in_order:
            self._in_order[source] = OrderedDict()
        self._in_order[source][early] = None
        self._listed += 1
        if early.frame.waiting or self._is_owed_a_receipt(early):
            self._unfetched.setdefault(source, {})[early] = None
            if early.frame.words[_CONTEXT] & 1:
                self._blocked.setdefault(source, {})[early] = None

    def _unlist(self, early: Early) -> None:
        source = early.frame.source
        _pop(self._early[source], early.frame.words[_TAG])
        del self._in_order[source][early]
        self._listed -= 1
        if self._unfetched:
            self._note_fetched(early)

    def _find(self, source: int, tag: int) -> Early | None:
        if source != ANY:
            if tag != ANY:
                return _first(self._early[source], tag)
            for first in self._in_order.get(source, ()):
                if _tag_of(first) >= 0:
                    return first
            return None
        oldest = None
        for peer in self._in_order:
            early = self._find(peer, tag)
            if early is not None and (oldest is None or early.serial < oldest.serial):
                oldest = early
        return oldest

    # Injected timing.

    def tag_of(self, frame: Frame) -> int:
        return frame.words[_TAG]

    def stamp_of(self, frame: Frame) -> float:
        return nd.float_of(frame.words[_STAMP])

    def _time(self, frame: Frame, posted_at: float) -> float:
        """When the transfer of the message whose header is loaded ends. Its sender may be told."""
        nbytes = self.header.reported_nbytes(frame.nbytes)
        assert self._clock is not None
        arrival: float = self._clock.arrival(frame.source, nbytes, self.stamp_of(frame), posted_at)
        if self.answers and self.stamp_of(frame) < 0:
            head = nd.words(self._head, 0)
            head[_TAG], head[_NUMBER] = _RECEIPT, frame.words[_NUMBER]
            head[_STAMP] = nd.bits_of(arrival)
            self.lane.send(frame.source, head, self._header_at, None, False)
        return arrival


def _tag_of(early: Early) -> int:
    return early.frame.words[_TAG]


def _matches(frame: Frame, source: int, tag: int) -> bool:
    found = frame.words[_TAG]
    return source in (ANY, frame.source) and (tag == found or (tag == ANY and found >= 0))


def _older(first: Posted | None, second: Posted | None) -> Posted | None:
    return first if second is None or (first is not None and first.order < second.order) else second
