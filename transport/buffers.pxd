cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport typemaps
from pycoll.transport.typemaps cimport Mapped, TypeMap

cdef int64_t MAPPED_FROM_NBYTES, _SLOTS, _MASK
cdef list _slabs, _cuts


cdef class Buffer:
    cdef object packed(self)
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


@cython.final
@cython.no_gc
cdef class _Recent:
    cdef TypeMap typemap
    cdef int axis, count, ndim
    cdef int64_t itemsize
    cdef object _memory
    cdef int64_t *_words
    cdef int64_t *rows

    cdef bint is_for(self, array, int axis) noexcept
    @cython.locals(part=int)
    cdef bint has_rows(self, int64_t *rows, int step, int count) noexcept


@cython.locals(mixed=int64_t)
cdef int64_t _slot_of(array, int axis, int64_t rows) except -1
@cython.locals(recent=_Recent)
cpdef TypeMap slab_of(array, int axis, int64_t length)
@cython.locals(count=int64_t, inner=int)
cdef TypeMap _make_slab(array, int axis, int64_t length)
@cython.locals(start=int64_t, length=int64_t)
cdef TypeMap _make_parts(array, int axis, list rows)
cdef Mapped within(array, int64_t offset, TypeMap typemap)
cpdef object of(given)
@cython.locals(origin=int64_t, is_writable=bint)
cpdef object of_all(list arrays)
@cython.locals(recent=_Recent)
cdef Mapped of_parts(array, int axis, int64_t *rows, int step, int count)
cdef int pack(array, into) except -1
cdef int unpack(array, source) except -1
