cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd

cdef extern from "typemap.h" nogil:
    ctypedef enum pc_kind:
        PC_RUN, PC_STRIDED, PC_INDEXED, PC_LISTED

    ctypedef struct pc_typemap:
        pc_kind kind
        int64_t nbytes, count, stride
        const pc_typemap *item
        const int64_t *indices
        const int64_t *ends
        const pc_typemap **items


@cython.final
@cython.no_gc
cdef class TypeMap:
    cdef pc_typemap c
    cdef readonly int64_t nbytes
    cdef object _items, _tables


@cython.final
@cython.no_gc
cdef class Mapped:
    cdef readonly int64_t origin
    cdef readonly TypeMap typemap
    cdef object owner
    cdef bint is_writable


cpdef TypeMap run(int64_t nbytes)
cpdef bint is_run(TypeMap typemap) noexcept
cpdef TypeMap strided(int64_t count, int64_t stride, TypeMap item)
cpdef TypeMap indexed(indices, int64_t stride, TypeMap item)
cpdef TypeMap listed(list offsets, list items)
cpdef TypeMap runs(offsets, lengths)
cpdef Mapped mapped(int64_t origin, TypeMap typemap, owner, bint is_writable)
cpdef int64_t nbytes(memory) noexcept
cpdef int pack(memory, int64_t start, into, int64_t at, int64_t length) except -1
cpdef int unpack(memory, int64_t start, source, int64_t at, int64_t length) except -1
cpdef object copy_of(memory)
cpdef bint may_overlap(first, second) noexcept
cdef bint add_at(into, indices, values) except -1

# For compiled code alone: `pack` and `unpack` by an address in shared memory. They keep the GIL.
cdef void read(memory, int64_t start, char *into, int64_t length, bint is_far, bint streams) noexcept
cdef void write(memory, int64_t start, const char *source, int64_t length) noexcept


cdef inline bint is_mapped(memory) noexcept:
    return memory is not None and not nd.is_array(memory)


cdef inline bint is_writable(memory) noexcept:
    return (<Mapped>memory).is_writable if is_mapped(memory) else nd.is_writable(memory)
