"""A lane through shared memory: frames as records in a pipe for each pair (core/src/pipe.h).

An eager payload is written whole or not at all, in chunks, so that its reader can start early. For
a rendezvous payload the sender makes an offer. The receiver then reads it from the sender's process,
or asks for it to be streamed: where that is denied, where the payload is mapped, or where the sender
waits for it.

Programs count on short sends being buffered, even while their receiver is in an MPI call of its
own. So if one finds its pipe full for long, the pair moves to an overflow file until that is next
found empty. Each end maps one window of it at a time.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport channel, typemaps
from pycoll.transport.channel cimport Frame, Lane, Transfer
from pycoll.transport.core cimport executor
from pycoll.transport.core.c cimport *
from pycoll.transport.core.link cimport DEFER_FROM_NBYTES, Link

from collections import deque

from pycoll.transport.channel import COPIED_NBYTES, MESSAGES
from pycoll.transport.core.link import discard
from pycoll.errors import PeerError
from pycoll.transport.shm import segment
from pycoll.transport.shm.sizes import OVERFLOW_NBYTES, OVERFLOW_WINDOW_NBYTES

cdef enum Kind:
    EAGER = 1  # a head, the payload's length, and its first chunk
    REST  # a further chunk of that
    OFFER  # a head, the payload's length, and its Terms
    TAKEN  # the ticket of an offer that has been read
    STREAM_IT  # the ticket of an offer that is to be streamed
    STREAMED  # a chunk of the oldest such
    OVERFLOW  # the ticket of the file in which the next records are
    NEXT_WINDOW  # the last record in a window of that
    RETURN  # the last record of all

cdef struct Terms:
    uint64_t ticket, address  # a mapped payload has no address
    bint attended, is_buffered

cdef enum:
    CHUNK_NBYTES = 64 << 10
    LEAST_CHUNK_NBYTES = 16 << 10
    SPARE_NBYTES = 8 * PC_LINE  # always left, for the record that begins an overflow
    PULL_NBYTES = 1 << 20  # between looks whether a caller wants the communicator back
    UNPACK_NBYTES = 128 << 10  # pulled at a time, for memory that is mapped
    ATTEND_NS = 2000  # from an isend to its wait, at most, in a program that does nothing between
    OFFER_FROM_NBYTES = 1024  # when the pipe is full; a shorter payload is hardly more than Terms

cdef double OVERFLOW_SECONDS = 0.1


cdef class Pair


cdef class Moving(Transfer):
    """A record that waits for room, or a payload that is being offered, streamed or filled."""

    cdef Kind kind
    cdef bint done, attended, outlives_calls, may_be_offered
    cdef bint is_buffered  # a copy that the receiver can fetch unaided, so its send ends at the offer
    cdef bytes head
    cdef object payload
    cdef size_t at, nbytes
    cdef uint64_t ticket, address
    cdef double blocked_at
    cdef Pair unattended_in  # if it counts there

    cpdef bint test(self) except -1:
        return self.done

    cdef void attend(self) noexcept:
        cdef Pair pair = self.unattended_in
        if pair is not None:
            self.unattended_in = None
            pair.unattended -= 1
            if pair.link and not pair.unattended:
                pc_await_offers(pair.link, pair.peer, pair.last_ticket)

    def outlive_calls(self):
        self.outlives_calls = True

    cdef int finish(self) except -1:
        if self.unattended_in is not None:
            self.unattended_in.unattended -= 1
        self.done, self.payload, self.unattended_in = True, None, None
        return 0


cdef Moving moving(Kind kind, payload, size_t nbytes, uint64_t ticket):
    cdef Moving item = Moving.__new__(Moving)
    item.kind, item.payload, item.nbytes, item.ticket = kind, payload, nbytes, ticket
    return item


cdef inline void store(
    into, size_t start, const char *source, size_t nbytes, bint streams
) noexcept:
    if typemaps.is_mapped(into):
        typemaps.write(into, start, source, nbytes)
    else:
        executor.move(nd.address(into) + start, source, nbytes, streams)


cdef bint pull_range(int pid, into, size_t start, uint64_t address, size_t nbytes) except -1:
    """Some of a payload, out of its sender's process. False if the kernel refuses."""
    cdef bint is_mapped = typemaps.is_mapped(into), allowed = True
    stage = nd.zero_words(UNPACK_NBYTES // 8) if is_mapped else None
    cdef char *data = nd.address(stage) if is_mapped else nd.address(into) + start
    cdef size_t end = start + nbytes, span
    while allowed and start < end:
        span = min(end - start, <size_t>UNPACK_NBYTES) if is_mapped else nbytes
        with nogil:
            allowed = pc_pull(pid, data, address + start, span)
        if allowed and is_mapped:
            typemaps.write(into, start, data, span)
        start += span
    return allowed


@cython.final
cdef class Pair:
    """All that goes on with one peer."""

    cdef int peer
    cdef pc_pipe outgoing, incoming
    cdef pc_pipe usual_outgoing, usual_incoming  # while those are windows of overflow files
    cdef object overflow_out, overflow_in
    cdef pc_stores stores
    cdef object backlog  # of Moving, in the order in which they must be written
    cdef dict offers  # of Moving, by ticket
    cdef Moving filling  # with the rest of an eager payload
    cdef object streams  # of Moving, in the order in which they were asked for
    cdef list pulls  # of Moving: offers that are left for the progress thread to read
    cdef object held  # frames that stood in the way of an answer
    cdef bint has_backlog, has_held
    cdef int64_t unattended  # its open sends that nobody waits for yet
    cdef uint64_t last_ticket
    cdef pc_link *link  # until the lane is closed

    def __init__(self, int peer):
        self.peer, self.offers, self.pulls = peer, {}, []
        self.backlog, self.streams, self.held = deque(), deque(), deque()

    cdef bint overflow_is_empty(self) noexcept:
        return 0 < pc_taken_from(&self.outgoing) == self.outgoing.at

    cdef bint overflow_is_unmapped(self) noexcept:
        return self.overflow_out is not None and not pc_taken_from(&self.outgoing)

    cdef bint expects_answers(self) except -1:
        if self.overflow_is_unmapped():
            return True
        return self.filling is not None or len(self.offers) or len(self.streams)


cdef class InPipe(Frame):
    """An eager frame where it lies."""

    cdef PipeLane lane
    cdef Pair pair
    cdef pc_record *record

    cdef Transfer read(self, into):
        return self.lane.read_eager(self.pair, self.record, into)

    cdef bint is_whole(self) noexcept:
        return <size_t>self.nbytes <= self.lane.chunk_nbytes


cdef class Offered(Frame):
    cdef PipeLane lane
    cdef Pair pair
    cdef Terms terms

    cdef Transfer read(self, into):
        self.waiting = False
        return self.lane.read_offered(self.pair, &self.terms, into)


@cython.final
cdef class PipeLane(Lane):
    cdef Link link
    cdef int index, turn
    cdef bint single_copy
    cdef size_t capacity, chunk_nbytes, eager_nbytes, stream_from
    cdef uint64_t tickets
    cdef list pairs
    cdef dict busy  # the pairs that have something on its way
    cdef InPipe frame

    def __init__(self, Link link not None, int index, tally, bint single_copy, size_t stream_from):
        Lane.__init__(self, tally)
        self.link, self.index, self.single_copy = link, index, single_copy
        self.capacity, self.stream_from = link.c.sizes.pipe_nbytes[index], stream_from
        self.chunk_nbytes = min(<size_t>CHUNK_NBYTES, self.capacity // 16)
        self.eager_nbytes = self.capacity // 8 * 3
        self.pairs, self.busy = [None] * self.size, {}
        self.frame = InPipe()
        self.frame.lane = self

    cdef inline Pair pair_of(self, int peer):
        pair = self.pairs[peer]
        if pair is None:
            pair = self.pairs[peer] = Pair(peer)
        return <Pair>pair

    cdef inline size_t span_of(self, size_t nbytes) noexcept:
        """Of an eager payload's chunks. Its reader is idle for the first, and its writer for the last."""
        if nbytes <= self.chunk_nbytes:
            return nbytes
        return min(self.chunk_nbytes, max(<size_t>LEAST_CHUNK_NBYTES, nbytes // 8 // PC_PAGE * PC_PAGE))

    # Writing.

    cdef bint send_now(self, int peer, int64_t *head, int64_t count, payload) except -1:
        cdef Pair pair = self.pair_of(peer)
        cdef size_t nbytes = typemaps.nbytes(payload)
        if pair.overflow_out is not None and pair.overflow_is_empty():
            self.end_overflow(pair)
        if nbytes > self.eager_nbytes or pair.has_backlog:
            return False
        cdef bint done = self.write_eager(pair, <char *>head, 8 * count, payload, nbytes)
        self.sent[peer] += done
        return done

    cdef Transfer send(self, int peer, int64_t *head, int64_t count, payload, bint attended):
        if self.send_now(peer, head, count, payload):
            return None
        cdef Pair pair = self.pair_of(peer)
        cdef size_t nbytes = typemaps.nbytes(payload)
        cdef bint eager = nbytes <= self.eager_nbytes
        self.sent[peer] += 1
        if 0 < nbytes <= COPIED_NBYTES:
            payload = typemaps.copy_of(payload)
        self.tickets += 1
        cdef Moving item = moving(EAGER if eager else OFFER, payload, nbytes, self.tickets)
        # An offer lets the receiver go on without this rank, which may be about to compute.
        item.may_be_offered = nbytes > OFFER_FROM_NBYTES and self.single_copy and not attended
        item.head, item.attended = nd.read_bytes(head, 0, 8 * count), attended
        item.is_buffered = self.single_copy and self.index == MESSAGES and nbytes <= COPIED_NBYTES
        if self.index == MESSAGES and not attended:
            item.unattended_in, pair.link, pair.last_ticket = pair, &self.link.c, self.tickets
            pair.unattended += 1
        self.enqueue(pair, item)
        return item

    cdef int enqueue(self, Pair pair, Moving item) except -1:
        pair.backlog.append(item)
        pair.has_backlog = True
        self.busy[pair] = None
        return self.flush(pair)

    cdef inline bint has_room(self, Pair pair, size_t nbytes, size_t longest) noexcept:
        if not pair.outgoing.ring:
            pc_open_to(&pair.outgoing, &self.link.c, self.index, pair.peer)
        if pair.overflow_out is not None:  # it never wraps, so its reader may give pages back
            return pair.outgoing.at + nbytes + longest + 4 * PC_LINE <= pair.outgoing.capacity
        return pc_has_room(&pair.outgoing, nbytes, longest)

    cdef inline void write(
        self, Pair pair, Kind kind, const char *head, size_t head_nbytes, uint64_t number,
        const char *body, size_t body_nbytes, payload=None, size_t start=0,
    ) noexcept:
        """The body is at `body`, or it is some of `payload`."""
        cdef size_t length = pc_record_length(head_nbytes, body_nbytes)
        cdef pc_record *record = pc_reserve(&pair.outgoing, length)
        cdef bint streams = body_nbytes >= PC_SHORT_NBYTES and executor.prefers_streaming(
            &pair.stores, <char *>record + PC_LINE, pc_free_run(&pair.outgoing) - PC_LINE
        )
        cdef char *into = <char *>record + pc_body_offset(head_nbytes, body_nbytes)
        cdef bint is_far
        if typemaps.is_mapped(payload):
            is_far = body_nbytes >= PC_SHORT_NBYTES and executor.is_reader_far(
                &pair.stores, <char *>record + PC_LINE, pc_free_run(&pair.outgoing) - PC_LINE
            )
            typemaps.read(payload, start, into, body_nbytes, is_far, streams)
        elif body_nbytes:
            executor.move(into, body if body else nd.address(payload) + start, body_nbytes, streams)
        if head_nbytes:
            memcpy(record.head, head, head_nbytes)
        record.kind, record.head_nbytes, record.nbytes = kind, head_nbytes, number
        pc_commit(&pair.outgoing, record, length)
        pc_claim_ahead(&pair.outgoing, length)
        self.link.c.written += 1
        self.link.c.records += 1
        self.moved += 1

    cdef inline bint write_eager(
        self, Pair pair, const char *head, size_t head_nbytes, payload, size_t nbytes
    ) noexcept:
        cdef size_t step = self.span_of(nbytes), span = step, at = span
        cdef size_t first = pc_record_length(head_nbytes, span), needed = first
        if nbytes > span:
            needed += nbytes - span + nbytes // span * 2 * PC_LINE
        if pair.overflow_out is None:
            needed += self.capacity // 8  # which is left for offers and answers
        if not self.has_room(pair, needed, first):
            return False
        self.write(pair, EAGER, head, head_nbytes, nbytes, NULL, span, payload, 0)
        while at < nbytes:
            span = min(nbytes - at, step)
            self.write(pair, REST, NULL, 0, span, NULL, span, payload, at)
            at += span
        return True

    cdef bint write_item(self, Pair pair, Moving item) except -1:
        """Whether it has all been written."""
        cdef const char *data = NULL if typemaps.is_mapped(item.payload) else nd.address(item.payload)
        cdef Terms terms = Terms(item.ticket, <uintptr_t>data, item.attended, item.is_buffered)
        cdef size_t span, length
        if item.kind == EAGER:
            if self.write_eager(pair, item.head, len(item.head), item.payload, item.nbytes):
                return True
            if pair.overflow_out is not None or not item.may_be_offered:
                return False
        if item.kind == STREAMED:
            length = pc_record_length(0, self.chunk_nbytes)
            while item.at < item.nbytes and self.has_room(pair, length + SPARE_NBYTES, length):
                span = min(item.nbytes - item.at, self.chunk_nbytes)
                self.write(pair, STREAMED, NULL, 0, span, NULL, span, item.payload, item.at)
                item.at += span
            return item.at == item.nbytes
        length = pc_record_length(len(item.head or b""), sizeof(terms))
        if not self.has_room(pair, length + SPARE_NBYTES, length):
            return False
        if item.kind == OFFER or item.kind == EAGER:
            item.kind = OFFER
            self.write(
                pair, OFFER, item.head, len(item.head), item.nbytes, <char *>&terms, sizeof(terms)
            )
        else:
            self.write(pair, item.kind, NULL, 0, item.ticket, NULL, 0)
        return True

    cdef int flush(self, Pair pair) except -1:
        cdef Moving item
        while pair.has_backlog:
            item = pair.backlog[0]
            if not self.write_item(pair, item):
                if pair.overflow_out is not None and self.extend_overflow(pair):
                    continue
                break
            pair.backlog.popleft()
            pair.has_backlog = len(pair.backlog)
            if item.kind == OFFER:
                pair.offers[item.ticket] = item
                item.done = item.is_buffered
            else:
                item.finish()
        return 0

    cdef int consider_overflow(self, Pair pair) except -1:
        if pair.overflow_out is not None:
            if pair.overflow_is_empty():
                self.end_overflow(pair)
            return 0
        cdef Moving item = pair.backlog[-1]
        if not item.attended:
            item = pair.backlog[0]
        if item.nbytes > COPIED_NBYTES or not (item.kind == EAGER or item.kind == OFFER):
            return 0
        item.blocked_at = item.blocked_at or system.now()
        if system.now() < item.blocked_at + OVERFLOW_SECONDS:
            return 0
        item.blocked_at = 0
        if not self.has_room(pair, 2 * PC_LINE, 2 * PC_LINE):
            return 0
        try:
            file = segment.Overflow(OVERFLOW_WINDOW_NBYTES, OVERFLOW_NBYTES)
        except OSError:  # so the send goes on waiting
            return 0
        cdef bytes ticket = file.ticket
        self.write(pair, OVERFLOW, NULL, 0, len(ticket), ticket, len(ticket))
        pair.overflow_out, pair.usual_outgoing = file, pair.outgoing
        pair.outgoing = pc_overflow(&pair.outgoing, nd.address(file.window), OVERFLOW_WINDOW_NBYTES)
        return self.flush(pair)

    cdef bint extend_overflow(self, Pair pair) except -1:
        file = pair.overflow_out
        before = file.window  # which stays mapped for the last record
        try:
            if not file.move_on():
                return False
        except OSError:
            return False
        self.write(pair, NEXT_WINDOW, NULL, 0, 0, NULL, 0)
        pair.outgoing = pc_overflow(&pair.outgoing, nd.address(file.window), OVERFLOW_WINDOW_NBYTES)
        del before
        return True

    cdef int end_overflow(self, Pair pair) except -1:
        self.write(pair, RETURN, NULL, 0, 0, NULL, 0)
        file, pair.overflow_out, pair.outgoing = pair.overflow_out, None, pair.usual_outgoing
        file.close()
        return 0

    # Reading.

    cdef int change_pipes(self, Pair pair, pc_record *record) except -1:
        cdef int kind = record.kind
        file = pair.overflow_in
        before = None if file is None else file.window
        if kind == OVERFLOW:
            ticket = pc_body(record, record.nbytes)[:record.nbytes]
            try:
                file = segment.Overflow(OVERFLOW_WINDOW_NBYTES, OVERFLOW_NBYTES, ticket)
            except (FileNotFoundError, ProcessLookupError):
                text = f"rank {pair.peer} died before its last messages were read"
                raise PeerError(text, pair.peer) from None
        elif kind == NEXT_WINDOW:
            file.move_on()
        self.release(pair, record)
        if kind == RETURN:
            pair.incoming, pair.overflow_in = pair.usual_incoming, None
            file.close()
            return 0
        if kind == OVERFLOW:
            pair.usual_incoming, pair.overflow_in = pair.incoming, file
        else:
            discard(before)
        pair.incoming = pc_overflow(&pair.incoming, nd.address(file.window), OVERFLOW_WINDOW_NBYTES)
        return 0

    cdef Frame next(self, int source):
        cdef Frame frame
        cdef int step
        if source != channel.ANY:
            return self.next_from(source)
        for step in range(self.size):
            self.turn = self.turn + 1 if self.turn + 1 < self.size else 0
            if self.link.c.peers[self.turn].header:
                if (frame := self.next_from(self.turn)) is not None:
                    return frame
        return None

    cdef inline Frame next_from(self, int peer):
        if self.pairs[peer] is None and not pc_is_opened(&self.link.c, self.index, peer):
            return None
        cdef Pair pair = self.pair_of(peer)
        if not pair.has_held:
            return self.next_in_pipe(pair)
        pair.has_held = len(pair.held) > 1
        return pair.held.popleft()

    cdef Frame next_in_pipe(self, Pair pair):
        """The next frame, once the records before it have been dealt with."""
        cdef pc_pipe *pipe = &pair.incoming
        cdef pc_record *record
        if not pipe.ring and not pc_open_from(pipe, &self.link.c, self.index, pair.peer):
            return None
        while (record := pc_next_record(pipe)) != NULL:
            if record.kind == EAGER or record.kind == OFFER:
                return self.frame_of(pair, record)
            if record.kind >= OVERFLOW:
                self.change_pipes(pair, record)
            else:
                self.heed(pair, record)
                self.release(pair, record)
        if not self.link.c.crowded:
            pc_let_a_stream_get_ahead(&self.link.c)
        return None

    cdef inline Frame frame_of(self, Pair pair, pc_record *record):
        cdef InPipe frame = self.frame
        pc_fetch_ahead(record)
        self.received[pair.peer] += 1
        frame.describe(pair.peer, record.head, record.head_nbytes // 8, record.nbytes, record.kind == OFFER)
        if record.kind == EAGER:
            frame.pair, frame.record = pair, record
            return frame
        cdef Offered offered = Offered.__new__(Offered)
        offered.copy_head(frame)
        offered.lane, offered.pair = self, pair
        memcpy(&offered.terms, pc_body(record, sizeof(Terms)), sizeof(Terms))
        self.release(pair, record)
        return offered

    cdef inline void release(self, Pair pair, pc_record *record) noexcept:
        pc_release(&pair.incoming, record)
        self.link.c.taken += 1
        self.link.c.records += 1
        self.moved += 1

    cdef int heed(self, Pair pair, pc_record *record) except -1:
        cdef Moving item
        if record.kind == TAKEN:
            return (<Moving>pair.offers.pop(record.nbytes)).finish()
        if record.kind == STREAM_IT:
            item = pair.offers.pop(record.nbytes)
            item.kind = STREAMED
            return self.enqueue(pair, item)
        item = pair.filling if record.kind == REST else pair.streams[0]
        if item.payload is not None:
            body = pc_body(record, record.nbytes)
            store(item.payload, item.at, body, record.nbytes, item.nbytes >= self.stream_from)
        item.at += record.nbytes
        if item.at < item.nbytes:
            return 0
        if record.kind == REST:
            pair.filling = None
        else:
            pair.streams.popleft()
        return item.finish()

    cdef Transfer read_eager(self, Pair pair, pc_record *record, into):
        cdef size_t nbytes = record.nbytes, span = self.span_of(nbytes)
        if span and into is not None:
            store(into, 0, pc_body(record, span), span, False)
        self.release(pair, record)
        if span == nbytes:
            return None
        cdef Moving item = moving(REST, into, nbytes, 0)
        item.at, pair.filling = span, item
        while not item.done and (record := pc_next_record(&pair.incoming)) != NULL:
            self.heed(pair, record)
            self.release(pair, record)
        if item.done:
            return None
        self.busy[pair] = None
        return item

    cdef Transfer read_offered(self, Pair pair, Terms *terms, into):
        cdef size_t nbytes = typemaps.nbytes(into)
        cdef int pid = self.link.c.peers[pair.peer].pid
        cdef bint may_pull = self.single_copy and terms.address
        cdef bint pulled
        cdef Moving item
        if self.link.defers or self.link.linger:  # a stream's chunks are copied with the GIL
            if may_pull and nbytes >= DEFER_FROM_NBYTES:
                item = moving(STREAMED, into, nbytes, terms.ticket)
                item.address, self.busy[pair] = terms.address, None
                pair.pulls.append(item)
                return item
        pulled = may_pull and not self.is_worth_streaming(pair, terms, nbytes)
        if pulled:
            pulled = pull_range(pid, into, 0, terms.address, nbytes)
        if pulled or into is None:
            self.enqueue(pair, moving(TAKEN, None, 0, terms.ticket))
            return None
        item = moving(STREAMED, into, nbytes, terms.ticket)
        self.ask_to_stream(pair, item)
        return item

    cdef bint is_worth_streaming(self, Pair pair, Terms *terms, size_t nbytes) except -1:
        """Two cores that copy once each are quicker than the kernel's one copy."""
        if self.index != MESSAGES or self.link.c.crowded or terms.is_buffered:
            return False
        if nbytes >= min(self.stream_from, <size_t>nd.HUGE_FROM_NBYTES) and self.has_work():
            return False  # both are busy, and the kernel copies huge pages as quickly as we do
        cdef int64_t spin_ns = ATTEND_NS if nbytes >= DEFER_FROM_NBYTES else 0
        return terms.attended or pc_is_awaited(&self.link.c, pair.peer, terms.ticket, spin_ns)

    cdef int ask_to_stream(self, Pair pair, Moving item) except -1:
        item.at = 0
        pair.streams.append(item)
        return self.enqueue(pair, moving(STREAM_IT, None, 0, item.ticket))

    cdef bint pull(self, Pair pair, Moving item) except -1:
        """False if the link was recalled first."""
        cdef pc_link *link = &self.link.c
        cdef char *data = NULL if typemaps.is_mapped(item.payload) else nd.address(item.payload)
        cdef int pid = link.peers[pair.peer].pid
        cdef bint allowed = True
        cdef size_t span
        self.moved += 1
        with nogil:
            while data and allowed and item.at < item.nbytes and not pc_is_recalled(link):
                span = min(item.nbytes - item.at, <size_t>PULL_NBYTES)
                allowed = pc_pull(pid, data + item.at, item.address + item.at, span)
                item.at += span
        while typemaps.is_mapped(item.payload) and allowed and item.at < item.nbytes and not pc_is_recalled(link):
            span = min(item.nbytes - item.at, <size_t>PULL_NBYTES)
            allowed = pull_range(pid, item.payload, item.at, item.address, span)
            item.at += span
        if not allowed:
            self.ask_to_stream(pair, item)
        elif item.payload is not None and item.at < item.nbytes:
            return False
        else:
            self.enqueue(pair, moving(TAKEN, None, 0, item.ticket))
            item.finish()
        return True

    # Progress.

    cpdef int advance(self) except -1:
        cdef Pair pair
        cdef Frame frame
        for pair in list(self.busy) if self.busy else ():
            gone = self.link.c.peers[pair.peer].header.gone
            while pair.pulls and not self.link.defers and self.pull(pair, pair.pulls[0]):
                del pair.pulls[0]
            while pair.expects_answers() and (frame := self.next_in_pipe(pair)) is not None:
                pair.held.append(frame.keep())
                pair.has_held = True
            self.flush(pair)
            if gone:
                self.forget(pair)
            elif pair.has_backlog and self.index == MESSAGES:
                self.consider_overflow(pair)
            if not (pair.has_backlog or pair.pulls or pair.expects_answers()):
                del self.busy[pair]
        return 0

    cdef int forget(self, Pair pair) except -1:
        """The peer has closed the communicator without wanting what was still to be sent."""
        cdef Moving item
        for item in (*pair.backlog, *pair.offers.values()):
            item.finish()
        for each in (pair.backlog, pair.offers, pair.streams):
            each.clear()
        pair.has_backlog, pair.filling = False, None
        if pair.overflow_out is not None:
            self.end_overflow(pair)
        return 0

    cpdef bint is_idle(self) except -1:
        self.advance()
        return not self.busy

    def holds_sent(self):
        cdef Pair pair
        self.advance()
        for pair in self.busy:
            if pair.overflow_is_unmapped() or any([item.test() for item in pair.offers.values()]):
                return True
        return False

    cdef bint has_work(self) except -1:
        cdef Pair pair
        for pair in self.busy if self.busy else ():
            if pair.has_backlog or pair.pulls or len(pair.offers) or len(pair.streams):
                return True
        return False

    cpdef bint has_frame(self, int peer) except -1:
        cdef Pair pair = self.pair_of(peer)
        return pair.has_held or (pair.incoming.ring and pc_next_record(&pair.incoming))

    cpdef bint gave_up(self, int peer) except -1:
        return pc_gave_up(&self.link.c, peer)

    def abandon(self):
        """Callers have their buffers back: send a copy of an eager payload, and fill no more."""
        cdef Pair pair
        cdef Moving item
        for pair in self.busy:
            for item in pair.backlog:
                if item.kind == EAGER and item.payload is not None:
                    item.payload = typemaps.copy_of(item.payload)
            for item in (pair.filling, *pair.streams, *pair.pulls):
                if item is not None and not item.outlives_calls:
                    item.payload = None

    def close(self):
        cdef Pair pair
        for pair in filter(None, self.pairs):
            pair.link = NULL
            for file in (pair.overflow_out, pair.overflow_in):
                if file is not None:
                    file.close()
        self.frame, self.link, self.pairs = None, None, []
        self.busy.clear()
