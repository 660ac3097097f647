"""A lane over mpi4py's point-to-point calls. All framing and pacing over MPI is here.

A frame's head and an eager payload are one MPI message. It is received into an inbox of the largest
size that such a frame can have, and both ends use persistent requests. On a slow link a long frame
goes in *pieces*, which land one behind the other in that inbox. Longer payloads are in
`rendezvous.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array, Words
from pycoll.transport import channel, typemaps
from pycoll.transport.channel import Frame, Lane, Transfer
from pycoll.transport.group import Address
from pycoll.transport.mpi.library import MPI
from pycoll.transport.mpi.rendezvous import Announced, Payloads, Sending
from pycoll.transport.typemaps import Memory

_EAGER_NBYTES, _STEPS, _MESSAGES = channel.COPIED_NBYTES, channel.STEPS, channel.MESSAGES
# On a slow link, copying this much is quicker than a rendezvous. It holds a slice of one block.
_MEDIUM_NBYTES = 1 << 20
_UNASKED_NBYTES = 16 << 20  # of such messages between two that wait for their receiver
# Over TCP, MPIs send up to 64 KiB without asking the receiver, and Linux passes that much on as one
# segment. A few bytes more take half as long again.
_PIECE_NBYTES = 64960
# A link is slow if starting a send takes about as long as a system call on a socket does.
_SLOW_SEND_NS, _VOTES, _FIRST_TIMED = 2000, 5, 16
_BOX_WORDS = 2 + channel.HEAD_WORDS + _MEDIUM_NBYTES // 8  # whose pages are taken on use
# A message opens with a word that holds the head's length, three flags, and the payload's length.
_FOLLOWS, _LENT, _IN_PIECES, _NBYTES_SHIFT = 1 << 13, 1 << 14, 1 << 15, 16
_TAGS, _LANES = 3, channel.CONTROL + 1  # each lane has tags for heads, fragments and trailers
# MPI buffers short sends without limit. Among steps and the pieces of medium payloads, every so
# many one is synchronous, and a rank does not get further than two of those ahead of its reader.
_PACE = 64
_UNATTENDED_NBYTES = 1024  # every MPI delivers a send this short without its sender's further help
_LENGTHS = 64  # of messages to one peer that are remembered
_POSTED_AHEAD = 8  # a look for a frame from any peer has to test each
# MPI searches past the posted receives for each message. So only this many of a process's lanes
# leave one posted, and the others probe first.
_MOST_POSTING = 32
_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.int64)
_posting = 0


def _payload_at(count: int) -> int:
    """In bytes. It may be folded where it lies, so it is aligned for any dtype."""
    return 8 * (count + 2 & ~1)


class _Persistent:
    def __init__(self, request: Any) -> None:
        self.request, self.start, self.test = request, request.Start, request.Test


class _Inbox(Frame):
    """A buffer with its persistent receives. It is also the frame that it holds."""

    def open(self, comm: Any, peer: int, tag: int) -> None:
        self._comm, self._peer, self._tag = comm, peer, tag
        self.holder = nd.vector(_WORD, _BOX_WORDS)
        self.receives = [_Persistent(comm.Recv_init((self.holder, MPI.BYTE), peer, tag))]
        self.landed = self.pieces = 0

    def post(self) -> None:
        receive = self.receives[0]
        receive.start()
        self.landed, self.pieces = 0, 1

    def fill_up(self) -> bool:
        """Whether the whole frame has come."""
        while self.landed < self.pieces:
            receive = self.receives[self.landed]
            if not receive.test():
                return False
            self.landed += 1
            if self.landed == 1 and nd.words(self.holder, 0)[0] & _IN_PIECES:
                self._post_rest(nd.words(self.holder, 0)[0])
        return True

    def has_more(self) -> bool:
        """Whether `fill_up` would find another piece."""
        receive = self.receives[self.landed]
        return bool(receive.request.Get_status())

    def _post_rest(self, first: int) -> None:
        length = _payload_at(first & _FOLLOWS - 1) + (first >> _NBYTES_SHIFT)
        while (start := self.pieces * _PIECE_NBYTES) < length:
            if self.pieces == len(self.receives):
                room = nd.span(self.holder, start, min(_PIECE_NBYTES, 8 * _BOX_WORDS - start))
                request = self._comm.Recv_init((room, MPI.BYTE), self._peer, self._tag)
                self.receives.append(_Persistent(request))
            receive = self.receives[self.pieces]
            receive.start()
            self.pieces += 1

    def free(self) -> None:
        for receive in self.receives[self.landed : self.pieces]:
            receive.request.Cancel()
            receive.request.Wait()
        for receive in self.receives:
            receive.request.Free()

    def read(self, into: Memory | None) -> Transfer | None:
        if into is not None:
            typemaps.unpack(into, 0, self.holder, self.offset, self.nbytes)
        return None

    def hold(self) -> Frame:
        return self


class _Peer:
    """What is needed for one direction only is made on first use."""

    def __init__(self, rank: int, address: int, tag: int) -> None:
        self.rank, self.address, self.tag = rank, address, tag  # what MPI is given to send to it
        self.inbox: Any = None  # for the next frame
        self.other_inbox: Any = None
        self.is_posted = self.is_listed = False
        self.outbox: Any = None
        self.sends: dict[int, _Persistent | None] = {}  # from the outbox, by length
        self.leaving: Sending | None = None  # what is in the outbox
        self.pacer: Any = None
        self.messages = self.unpaced = 0  # that MPI has been given
        self.unasked = 0  # bytes of medium messages, since one last waited for it
        self.votes = 0  # that the link is slow
        self.payloads: Any = None

    def is_slow(self) -> bool:
        return 2 * self.votes > _VOTES


class MpiLane(Lane):
    """`comm` carries the lanes of many communicators. Each receives by the tags of its own slot."""

    def __init__(
        self, comm: Any, index: int, tally: Array, rank: int, addresses: Sequence[Address]
    ) -> None:
        Lane.__init__(self, tally)
        self._comm, self._rank, self._index, self._addresses = comm, rank, index, addresses
        self._tag = self._tag_of(rank)
        self._ranks = {address.rank: peer for peer, address in enumerate(addresses)}
        self._peers: list[Any] = [None] * self.size
        self._posted: dict[_Peer, None] = {}  # whose receive has been left open
        self._probes_first = False
        self._status = MPI.Status()
        self._busy: dict[Payloads, None] = {}
        self._stages: list[Array] = []
        self._unfinished: list[Sending] = []
        self._sweep_at = _PACE

    def _tag_of(self, rank: int) -> int:
        return _TAGS * (_LANES * self._addresses[rank].slot + self._index)

    def _peer(self, rank: int) -> _Peer:
        peer = self._peers[rank]
        return self._new_peer(rank) if peer is None else peer

    def _new_peer(self, rank: int) -> _Peer:
        peer = self._peers[rank] = _Peer(rank, self._addresses[rank].rank, self._tag_of(rank))
        return peer

    def _payloads(self, peer: _Peer) -> Payloads:
        if peer.payloads is None:
            tags = (peer.tag + 1, self._tag + 1)
            peer.payloads = Payloads(self, self._comm, peer.address, tags, self._busy, self._stages)
        return peer.payloads  # type: ignore[no-any-return]

    # Sending.

    def send(
        self, peer: int, head: Words, count: int, payload: Memory | None, attended: bool
    ) -> Transfer | None:
        nbytes, other = typemaps.nbytes(payload), self._peer(peer)
        self.sent[peer] += 1
        self.moved += 1
        first = nbytes << _NBYTES_SHIFT | count
        if payload is None or nbytes <= _EAGER_NBYTES or self._copies(other, nbytes, attended):
            sending = self._send_frame(other, first, head, count, payload)
        else:
            # A trailer would keep the receiver waiting for a sender that has gone on to other work.
            payload = payload if attended else typemaps.copy_of(payload)
            first |= _FOLLOWS | _LENT * attended
            sending = self._send_frame(other, first, head, count, None)
            sending = self._watch(self._sending(None, sending))
            self._payloads(other).send(sending, payload, attended)
        answered = self._index == _MESSAGES or (
            self._index == _STEPS and nbytes > _UNATTENDED_NBYTES
        )
        if answered and len(self._posted) < _POSTED_AHEAD and self._may_post():
            self._post(other)  # for the answer
            self._list(other)
        # Some MPIs finish a send to oneself only once it has been received.
        return None if peer == self._rank and nbytes <= _EAGER_NBYTES else sending

    def _copies(self, peer: _Peer, nbytes: int, attended: bool) -> bool:
        """Whether to send a payload of medium length eagerly, which spares two more messages.

        An `isend` may not stand in the way of the messages behind it while its sender is away. A
        rank that waits for others keeps all the messages that come, so a sender must wait at times.
        """
        if nbytes > _MEDIUM_NBYTES or peer.rank == self._rank:
            return False
        if self._index == _STEPS:
            return peer.is_slow() or not attended
        if not (attended and peer.is_slow()):
            return False
        peer.unasked = peer.unasked + nbytes if peer.unasked < _UNASKED_NBYTES else 0
        return peer.unasked > 0

    def _send_frame(
        self, peer: _Peer, first: int, head: Words, count: int, payload: Any
    ) -> Sending | None:
        at, nbytes = _payload_at(count), typemaps.nbytes(payload)
        piece = _PIECE_NBYTES if peer.is_slow() else at + nbytes
        first |= _IN_PIECES * (at + nbytes > piece)
        is_paced = self._index == _STEPS or nbytes > _EAGER_NBYTES
        sending, start = None, 0
        while at or start < nbytes:
            length = min(piece, at + nbytes - start)
            peer.unpaced += is_paced
            paces = peer.unpaced == _PACE
            send = None if paces else self._send_for(peer, length)
            box = nd.vector(_BYTE, length) if send is None else peer.outbox
            if at:
                words = nd.words(box, 0)
                words[0] = first
                for index in range(count):
                    words[1 + index] = head[index]
            if length > at:
                typemaps.pack(payload, start, box, at, length - at)
            sending = self._start(peer, send, box, paces, sending)
            start, at = start + length - at, 0
        return sending

    def _start(
        self,
        peer: _Peer,
        send: _Persistent | None,
        box: Array,
        paces: bool,
        earlier: Sending | None,
    ) -> Sending | None:
        """Give MPI one message. Returns what is left to wait for, `earlier` included."""
        peer.messages += 1
        is_timed = peer.messages <= _FIRST_TIMED or peer.messages % (_PACE - 1) == 0
        began = system.now_ns() if is_timed else 0
        if send is not None:
            send.start()
            request = send.request
        elif not paces:
            request = self._comm.Isend((box, MPI.BYTE), peer.address, peer.tag)
        else:
            request = self._comm.Issend((box, MPI.BYTE), peer.address, peer.tag)
            peer.unpaced = 0
            if nd.nbytes(box) <= _UNATTENDED_NBYTES:
                request, peer.pacer = peer.pacer, request
        if is_timed:  # a request that is new takes time of its own
            is_slow = system.now_ns() - began > _SLOW_SEND_NS * (2 if send is None else 1)
            peer.votes = min(peer.votes + 1, _VOTES) if is_slow else max(peer.votes - 1, 0)
        if send is not None:
            peer.leaving = self._sending(request, earlier)
            return peer.leaving
        if request is None or request.Test():
            return earlier
        return self._watch(self._sending(request, earlier))

    def _sending(self, request: Any, earlier: Sending | None) -> Sending:
        sending = system.new(Sending)
        sending.bind(self, request)
        sending.earlier = earlier
        return sending

    def _send_for(self, peer: _Peer, length: int) -> _Persistent | None:
        """A persistent send, if the outbox is free and this length has been sent before."""
        if peer.leaving is not None:
            if not peer.leaving.has_left():
                return None
            peer.leaving = None
        send = peer.sends.get(length)
        if send is not None:
            return send
        if length not in peer.sends:
            if len(peer.sends) >= _LENGTHS:
                _forget_sends(peer)
        else:
            if peer.outbox is None:
                peer.outbox = nd.vector(_WORD, _BOX_WORDS)
            message = (nd.span(peer.outbox, 0, length), MPI.BYTE)
            send = _Persistent(self._comm.Send_init(message, peer.address, peer.tag))
        peer.sends[length] = send
        return send

    def _watch(self, sending: Sending) -> Sending:
        """It is kept, and so is its buffer, until MPI is done with it."""
        if len(self._unfinished) >= self._sweep_at:
            self._sweep()
        self._unfinished.append(sending)
        return sending

    def _sweep(self) -> None:
        unfinished = []
        for sending in self._unfinished:
            if not sending.test():
                unfinished.append(sending)
        self._unfinished, self._sweep_at = unfinished, 2 * len(unfinished) + _PACE

    # Receiving.

    def next(self, source: int) -> Frame | None:
        if source != channel.ANY:
            return self._next_from(self._peer(source))
        self._probes_first = not self._probes_first  # so that neither kind starves the other
        frame = self._next_probed() if self._probes_first else self._next_posted()
        if frame is not None:
            return frame
        return self._next_posted() if self._probes_first else self._next_probed()

    def _next_posted(self) -> Frame | None:
        for peer in self._posted:
            if (frame := self._next_from(peer)) is not None:
                return frame
        return None

    def _next_probed(self) -> Frame | None:
        # Between hosts, MPICH 5.0.2 over UCX never completes a receive from any source whose
        # message came before it. So a probe finds the source.
        if not self._comm.Iprobe(MPI.ANY_SOURCE, self._tag, self._status):
            return None
        return self._next_from(self._peer(self._ranks[self._status.source]))

    def _post(self, peer: _Peer) -> None:
        if not peer.is_posted:
            if peer.inbox is None:
                peer.inbox = _Inbox()
                peer.inbox.open(self._comm, peer.address, self._tag)
            peer.inbox.post()
            peer.is_posted = True

    def _may_post(self) -> bool:
        return _posting < _MOST_POSTING or len(self._posted) > 0

    def _list(self, peer: _Peer) -> None:
        global _posting
        if not peer.is_listed:
            _posting += not self._posted
            peer.is_listed, self._posted[peer] = True, None

    def _unlist(self, peer: _Peer) -> None:
        global _posting
        if peer.is_listed:
            del self._posted[peer]
            _posting -= not self._posted
            peer.is_listed = False

    def _next_from(self, peer: _Peer) -> Frame | None:
        if not (peer.is_posted or self._may_post() or self._comm.Iprobe(peer.address, self._tag)):
            return None
        self._post(peer)
        inbox = peer.inbox
        if not inbox.fill_up():
            self._list(peer)
            return None
        self._unlist(peer)
        peer.is_posted = False
        peer.inbox, peer.other_inbox = peer.other_inbox, inbox
        self.received[peer.rank] += 1
        self.moved += 1
        first = nd.words(inbox.holder, 0)[0]
        count, nbytes = first & _FOLLOWS - 1, first >> _NBYTES_SHIFT
        inbox.describe(peer.rank, nd.words(inbox.holder, 1), count, nbytes, first & _LENT != 0)
        inbox.offset = _payload_at(count)
        if not first & _FOLLOWS:
            return inbox  # type: ignore[no-any-return]
        frame = Announced()
        frame.open(inbox, self._payloads(peer))
        return frame

    # Progress.

    def advance(self) -> None:
        if self._busy:
            for payloads in list(self._busy):
                payloads.advance()

    def _known_peers(self) -> list[_Peer]:
        return [peer for peer in self._peers if peer is not None]

    def is_idle(self) -> bool:
        self.advance()
        self._sweep()
        idle = not (self._busy or self._unfinished)
        for peer in self._known_peers():
            idle &= peer.pacer is None or peer.pacer.Test()
            idle &= peer.leaving is None or peer.leaving.has_left()
        return idle

    def has_work(self) -> bool:
        for payloads in self._busy:  # noqa: SIM110 (a generator would slow each call)
            if payloads.has_work():
                return True
        return False

    def has_frame(self, peer: int) -> bool:
        other = self._peer(peer)
        if other.is_posted and other.inbox.has_more():
            return True
        return bool(self._comm.Iprobe(other.address, self._tag))

    def gave_up(self, peer: int) -> bool:
        payloads = self._payloads(self._peer(peer))
        payloads.advance()
        return payloads.voided

    def abandon(self) -> None:
        for payloads in self._busy:
            payloads.abandon()

    def restart(self) -> None:
        for peer in self._known_peers():
            peer.payloads = None

    def close(self) -> None:
        for peer in self._known_peers():
            self._unlist(peer)
            _free(peer.inbox)
            _free(peer.other_inbox)
            _forget_sends(peer)
        self._peers, self._stages = [None] * self.size, []


def _free(inbox: _Inbox | None) -> None:
    if inbox is not None:
        inbox.free()


def _forget_sends(peer: _Peer) -> None:
    for send in peer.sends.values():
        if send is not None:
            send.request.Free()
    peer.sends.clear()
