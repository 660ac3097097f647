cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport channel
from pycoll.transport.channel cimport Frame, Lane, Stored, Transfer

cdef int _SIGNATURE, _STAMP, _SLOT, _LABEL_AT, _CACHED_AT, _KEY_WORDS, _SLOTS, _BUFFERS
cdef int _HAS_PIGGYBACK, _LENGTH, _PIGGYBACK_AT, _PIGGYBACK_WORDS
cdef int64_t BUFFER_NBYTES, _SHORT_NBYTES, _KEEP_NBYTES
cdef object _BYTE


cdef class Labeller:
    cdef int64_t label(self, int64_t number, int64_t *into, int64_t first, bint is_whole) except -1


@cython.final
cdef class _Peer:
    cdef Frame frame
    cdef bint is_fetched, has_piggyback_out, has_piggyback_in
    cdef Transfer arriving
    cdef list labels
    cdef object keys, piggyback_out, piggyback_in


@cython.final
cdef class Relay:
    cdef readonly Lane lane
    cdef Labeller _labeller
    cdef object _head, holder, _short, _sends, _slice_ends
    cdef int64_t number, offset, _ahead, _started, _finished, _slot, _staged
    cdef double stamp
    cdef list _peers, _buffers, _held
    cdef bint attended, _corked, _slice_ended, _is_long, _oversized
    cdef dict _spares, _read

    cdef inline _Peer _peer(self, int rank)
    cdef _Peer _new_peer(self, int rank)
    cdef object outgoing(self, int64_t nbytes)
    cdef void cork(self) noexcept
    @cython.locals(peer=int)
    cdef int uncork(self) except -1
    cdef int write(self, int peer, int64_t signature, data, double stamp) except -1
    @cython.locals(count=int64_t, index=int64_t)
    cdef int _send(self, int peer, int64_t signature, data, double stamp) except -1
    @cython.locals(known=bint, mixed=int64_t, slot=int64_t)
    cdef bint _has_label(self, _Peer peer) except -1
    @cython.locals(oldest=Transfer)
    cdef bint has_sent(self, int64_t count) except -1
    cdef int64_t peek(self, int peer) except -2
    cdef int _take_head(self, _Peer peer, Frame frame) except -1
    cdef bytes _label_of(self, _Peer peer)
    cdef bint read(self, int peer, int64_t signature, int64_t nbytes, int position, into) except -1
    cdef bint _has_arrived(self, _Peer peer) except -1
    cdef void _fetch(self, _Peer peer, into) except *
    cdef int _fetch_ahead(self, int peer, int64_t signature) except -1
    cdef int _recycle(self, buffer) except -1
    cdef int attend(self, list sources, int64_t signature) except -1
    cdef bint next_slice(self, int64_t in_flight) except -1
    cdef bint settled(self) except -1
    @cython.locals(peer=_Peer, frame=Frame)
    cpdef int discard(self) except -1
