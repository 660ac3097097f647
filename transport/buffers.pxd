cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd

cdef object _BYTE


cdef class Buffer:
    cdef object view(self)
    cdef object read(self)
    cdef list lengths(self)
    cdef int64_t length_of(self, int block) except -2
    cdef object write(self, data, list lengths)


cdef class Arrays(Buffer):
    cdef list _arrays, _lengths
    cdef str _item

    cdef object view(self)
    @cython.locals(nbytes=int64_t, at=int64_t)
    cdef object read(self)
    cdef list lengths(self)
    cdef int64_t length_of(self, int block) except -2
    @cython.locals(at=int64_t)
    cdef object write(self, data, list lengths)
