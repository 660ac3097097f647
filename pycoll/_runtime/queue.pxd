cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime.call cimport Call


@cython.final
cdef class Queue:
    cdef readonly Call first, last
    cdef int64_t started
    cdef readonly bint begun
    cdef readonly dict others
    cdef object moving

    cdef int append(self, Call call) except -1
    cdef int pop(self, Call first) except -1
    cdef int keep(self, Call call, bint blocks) except -1
    cdef int discard(self, Call call) except -1
    @cython.locals(call=Call)
    cdef list take_all(self)
