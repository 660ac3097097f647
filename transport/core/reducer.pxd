cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport buffers


@cython.final
cdef class Reducer:
    cdef readonly object reduction, identity, function, input, output, accumulator
    cdef bint _own
    cdef public object shape, initial

    cdef int fold(self, left, right, into) except -1
    cdef object _values(self, data)
    cpdef int apply(self, left, right, into) except -1
    cdef object _copy_of(self, data)
    cdef int _call(self, left, right, into) except -1
    cdef object _convertible(self, result)
    cdef int fill(self, into) except -1
    cdef void load(self, source, into, int64_t first) except *
    cdef int store(self, source, into) except -1
