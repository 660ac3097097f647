cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport typemaps
from pycoll.transport.typemaps cimport Mapped, TypeMap

cdef int64_t MAPPED_FROM_NBYTES


cdef class Buffer:
    cdef object view(self)
    cdef object read(self)
    cdef list lengths(self)
    cdef int64_t length_of(self, int block) except -2
    cdef bint is_apart(self, view, source) except -1
    cdef object write(self, data, list lengths)


cdef class Arrays(Buffer):
    cdef list _arrays, _lengths
    cdef str _item

    cdef object view(self)
    cdef object read(self)
    cdef list lengths(self)
    cdef int64_t length_of(self, int block) except -2
    cdef object write(self, data, list lengths)


@cython.locals(count=int64_t, inner=int)
cpdef TypeMap slab_of(array, int axis, int64_t length)
cdef Mapped within(array, int64_t offset, TypeMap typemap)
cpdef object of(given)
@cython.locals(origin=int64_t, is_writable=bint)
cpdef object of_all(list arrays)
@cython.locals(start=int64_t, last=int64_t, slab=TypeMap)
cdef Mapped of_parts(array, int axis, int64_t *rows, int step, int count)
cdef int pack(array, into) except -1
cdef int unpack(array, source) except -1
