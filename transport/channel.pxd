cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport typemaps

cdef int ANY
cdef int64_t HEAD_WORDS
cdef object _BYTE


cdef class Transfer:
    cpdef bint test(self) except -1
    cdef void attend(self) noexcept


cdef class Frame:
    cdef int source
    cdef int64_t *words
    cdef int64_t count, nbytes, offset
    cdef bint lent, waiting
    cdef object _head, holder

    cdef void describe(self, int source, int64_t *words, int64_t count, int64_t nbytes, bint lent) noexcept
    cdef int copy_head(self, Frame frame) except -1
    cdef Transfer read(self, into)
    cdef Transfer fill(self, into)
    cdef bint has_come(self) except -1
    cdef bint is_whole(self) noexcept
    cdef Frame hold(self)
    cdef Frame keep(self)


cdef class Stored(Frame):
    cdef Transfer arriving

    cdef int take(self, Frame frame) except -1
    cdef bint has_come(self) except -1
    cdef Transfer read(self, into)
    cdef Frame keep(self)


cdef class _Copying(Transfer):
    cdef Stored stored
    cdef object into

    cpdef bint test(self) except -1


cdef Stored store(Frame frame)


cdef class _Dropped(Frame):
    cdef Transfer read(self, into)


cdef Frame drop(Frame frame)


cdef class Lane:
    cdef object _tally
    cdef int size
    cdef int64_t *sent
    cdef int64_t *received
    cdef int64_t moved

    cdef bint send_now(self, int peer, int64_t *head, int64_t count, payload) except -1
    cdef Transfer send(self, int peer, int64_t *head, int64_t count, payload, bint attended)
    cdef Frame next(self, int source)
    cpdef int advance(self) except -1
    cpdef bint is_idle(self) except -1
    cdef bint has_work(self) except -1
    cpdef bint has_frame(self, int peer) except -1
    cpdef bint gave_up(self, int peer) except -1
    cpdef int64_t moves(self) except -1


cdef class Mixed(Lane):
    cdef Lane _near, _far
    cdef list _lanes

    cdef Lane _to(self, int peer)
    cdef Transfer send(self, int peer, int64_t *head, int64_t count, payload, bint attended)
    cdef Frame next(self, int source)
    cpdef int advance(self) except -1
    cpdef bint is_idle(self) except -1
    cdef bint has_work(self) except -1
    cpdef bint has_frame(self, int peer) except -1
    cpdef bint gave_up(self, int peer) except -1
    cpdef int64_t moves(self) except -1


@cython.final
cdef class Mailbox:
    cdef readonly Lane lane
    cdef object _no_head
    cdef list _outgoing, _arriving

    @cython.locals(stored=Stored)
    cpdef list poll(self, int tries=*)


cdef bint _is_done(Transfer transfer) except -1
