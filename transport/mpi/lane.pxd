cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport channel, typemaps
from pycoll.transport.channel cimport Frame, Lane, Transfer
from pycoll.transport.mpi.rendezvous cimport Announced, Payloads, Sending

cdef int64_t _EAGER_NBYTES, _MEDIUM_NBYTES, _BOX_WORDS, _FOLLOWS, _LENT, _NBYTES_SHIFT, _PACE
cdef int64_t _UNASKED_NBYTES
cdef int64_t _UNATTENDED_NBYTES, _LENGTHS, _POSTED_AHEAD, _STEPS, _MESSAGES
cdef int64_t _MOST_POSTING, _posting
cdef int64_t _PIECE_NBYTES, _IN_PIECES, _SLOW_SEND_NS, _VOTES, _FIRST_TIMED
cdef object _BYTE, _WORD

cdef int64_t _payload_at(int64_t count) noexcept


@cython.final
cdef class _Persistent:
    cdef object request, start, test


cdef class _Inbox(Frame):
    cdef object _comm, _peer, _tag
    cdef list receives
    cdef int64_t landed, pieces

    cdef int open(self, comm, int peer, tag) except -1
    @cython.locals(receive=_Persistent)
    cdef int post(self) except -1
    @cython.locals(receive=_Persistent)
    cdef bint fill_up(self) except -1
    @cython.locals(receive=_Persistent)
    cdef bint has_more(self) except -1
    @cython.locals(receive=_Persistent, start=int64_t, length=int64_t)
    cdef int _post_rest(self, int64_t first) except -1
    @cython.locals(receive=_Persistent)
    cdef int free(self) except -1
    cdef Transfer read(self, into)
    cdef Frame hold(self)


@cython.final
cdef class _Peer:
    cdef int rank
    cdef _Inbox inbox, other_inbox
    cdef bint is_posted, is_listed
    cdef object address, tag, outbox, pacer
    cdef dict sends
    cdef Sending leaving
    cdef Payloads payloads
    cdef int64_t messages, unpaced, unasked, votes

    cdef bint is_slow(self) noexcept


cdef class MpiLane(Lane):
    cdef object _comm, _tag, _status, _addresses
    cdef int _rank, _index
    cdef bint _probes_first
    cdef list _peers, _stages, _unfinished
    cdef dict _posted, _busy, _ranks
    cdef Py_ssize_t _sweep_at

    cdef _Peer _peer(self, int rank)
    cdef _Peer _new_peer(self, int rank)
    cdef Payloads _payloads(self, _Peer peer)
    @cython.locals(first=int64_t)
    cdef Transfer send(self, int peer, int64_t *head, int64_t count, payload, bint attended)
    cdef bint _copies(self, _Peer peer, int64_t nbytes, bint attended) except -1
    @cython.locals(
        at=int64_t, piece=int64_t, start=int64_t, length=int64_t, is_paced=bint, paces=bint,
        send=_Persistent, sending=Sending,
    )
    cdef Sending _send_frame(self, _Peer peer, int64_t first, int64_t *head, int64_t count, payload)
    @cython.locals(is_timed=bint, is_slow=bint, began=int64_t)
    cdef Sending _start(self, _Peer peer, _Persistent send, box, bint paces, Sending earlier)
    @cython.locals(sending=Sending)
    cdef Sending _sending(self, request, Sending earlier)
    @cython.locals(send=_Persistent)
    cdef _Persistent _send_for(self, _Peer peer, length)
    cdef Sending _watch(self, Sending sending)
    @cython.locals(sending=Sending)
    cdef int _sweep(self) except -1
    cdef Frame next(self, int source)
    @cython.locals(peer=_Peer)
    cdef Frame _next_posted(self)
    cdef Frame _next_probed(self)
    cdef int _post(self, _Peer peer) except -1
    cdef bint _may_post(self) except -1
    cdef int _list(self, _Peer peer) except -1
    cdef int _unlist(self, _Peer peer) except -1
    @cython.locals(count=int64_t, nbytes=int64_t)
    cdef Frame _next_from(self, _Peer peer)
    @cython.locals(payloads=Payloads)
    cpdef int advance(self) except -1
    cdef list _known_peers(self)
    @cython.locals(peer=_Peer, idle=bint)
    cpdef bint is_idle(self) except -1
    @cython.locals(payloads=Payloads)
    cdef bint has_work(self) except -1
    cpdef bint has_frame(self, int peer) except -1
    cpdef bint gave_up(self, int peer) except -1
    @cython.locals(payloads=Payloads)
    cpdef int abandon(self) except -1
    @cython.locals(peer=_Peer)
    cpdef int restart(self) except -1
    @cython.locals(peer=_Peer)
    cpdef int close(self) except -1


cdef int _free(_Inbox inbox) except -1
@cython.locals(send=_Persistent)
cdef int _forget_sends(_Peer peer) except -1
