cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport channel
from pycoll.transport.channel cimport Frame, Lane, Transfer

cdef int LABEL_AT
cdef int64_t _KEEP_NBYTES
cdef object _BYTE


@cython.final
cdef class Relay:
    cdef readonly Lane lane
    cdef object _head_memory
    cdef int64_t *head
    cdef int64_t label_words, number
    cdef double stamp
    cdef Frame _frame
    cdef Transfer _arriving
    cdef bint _lent, _slice_ended, _oversized
    cdef object _sends, _slice_ends
    cdef int64_t _started, _slot, _staged
    cdef dict _spares

    cdef object spare(self, key, int64_t nbytes)
    cdef object outgoing(self, int64_t nbytes)
    cdef int write(self, int peer, int64_t signature, data, double stamp) except -1
    cdef int64_t peek(self, int peer) except -2
    cdef bint is_waiting_for(self, int peer) except -1
    cdef bint read(self, int peer, int64_t signature, into) except -1
    @cython.locals(oldest=Transfer)
    cdef bint has_sent(self, int64_t leaving) except -1
    cdef bint next_slice(self, int64_t in_flight) except -1
    cdef bint settled(self) except -1
