cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport channel, typemaps
from pycoll.transport.channel cimport Frame, Lane, Transfer

cdef int64_t _COUNT, _NBYTES, _HEAD_AT
cdef object _WORD

cdef int64_t _payload_at(int64_t count) noexcept


cdef class _Message(Frame):
    cdef Transfer read(self, into)
    cdef Frame hold(self)
    cdef Frame keep(self)


cdef class _Paced(Transfer):
    cdef object _wire, _inbox, _peer, _credit

    cpdef bint test(self) except -1


cdef class GlooLane(Lane):
    cdef object _wire, _own
    cdef int _index, _turn
    cdef list _ranks, _theirs, _last, _inboxes, _written, _read, _credited, _held

    cdef Transfer send(self, int peer, int64_t *head, int64_t count, payload, bint attended)
    cdef Frame next(self, int source)
    cdef Frame _next_from(self, int peer)
    cdef int _note_step(self, int peer, Frame frame) except -1
    cpdef int advance(self) except -1
    cpdef bint is_idle(self) except -1
    cpdef bint has_frame(self, int peer) except -1
    cpdef bint gave_up(self, int peer) except -1
