cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd


@cython.final
cdef class Layout:
    cdef int64_t blocks, longest, output_length
    cdef int64_t *lengths
    cdef int64_t *offsets
    cdef object _tables
    cdef int64_t _capacity, _rows, _row, _wholes

    cdef int open(self, int64_t blocks) except -1
    cdef int copy(self, Layout other) except -1
    cpdef int whole(self, int64_t blocks, int64_t rows, int64_t row) except -1
    cpdef int scattered(self, int64_t blocks, int64_t rows, int64_t row) except -1
    cpdef int gathered(self, int64_t blocks, int64_t rows, int64_t row) except -1
    cdef void end_whole(self) noexcept
    cdef void end_scattered(self) noexcept
    cdef void end_gathered(self) noexcept
    cdef int _even(self, int64_t blocks, int64_t rows, int64_t row, bint whole_input, bint whole_output) except -1
    cdef void _in_order(self, bint whole_input, bint whole_output) noexcept
    cdef void exchanged(self, int64_t padded) noexcept
    @cython.locals(rows=int64_t, longest=int64_t)
    cdef int among(self, int64_t blocks, list sent, list received, int64_t row) except -1


cdef int64_t part_length(int64_t rows, int64_t parts, int64_t part) except -1
