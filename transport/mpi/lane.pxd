cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport channel, typemaps
from pycoll.transport.channel cimport Frame, Lane, Transfer
from pycoll.transport.mpi.rendezvous cimport Announced, Payloads, Sending

cdef int64_t _EAGER_NBYTES, _MEDIUM_NBYTES, _BOX_WORDS, _FOLLOWS, _LENT, _NBYTES_SHIFT, _PACE
cdef int64_t _UNATTENDED_NBYTES, _LENGTHS, _POSTED_AHEAD, _STEPS, _MESSAGES
cdef int64_t _MOST_POSTING, _posting
cdef double _COPIED_PER_SECOND
cdef object _WORD

cdef int64_t _payload_at(int64_t count) noexcept


@cython.final
cdef class _Persistent:
    cdef object request, start, test


cdef class _Inbox(Frame):
    cdef _Persistent receive

    cdef int open(self, comm, int peer, tag) except -1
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


cdef class MpiLane(Lane):
    cdef object _comm, _tag, _status, _head, _addresses
    cdef int _rank, _index
    cdef bint _probes_first
    cdef list _peers, _stages, _unfinished
    cdef dict _posted, _busy, _ranks
    cdef Py_ssize_t _sweep_at

    cdef _Peer _peer(self, int rank)
    cdef Payloads _payloads(self, _Peer peer)
    @cython.locals(first=int64_t)
    cdef Transfer send(self, int peer, int64_t *head, int64_t count, payload, bint attended)
    cdef bint _copies(self, _Peer peer, int64_t nbytes, bint attended) except -1
    @cython.locals(paces=bint, send=_Persistent)
    cdef Sending _send_message(self, _Peer peer, int64_t first, int64_t *head, int64_t count, payload)
    @cython.locals(send=_Persistent)
    cdef _Persistent _send_for(self, _Peer peer, length)
    cdef Sending _watch(self, request)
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
