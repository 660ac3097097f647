cimport cython
from libc.stdint cimport int64_t

from pycoll._calls.door cimport Door
from pycoll._util cimport system


@cython.final
cdef class State:
    cdef object _owner
    cdef readonly object session
    cdef public object make_session
    cdef Door door
    cdef readonly int rank, size
    cdef readonly int64_t accelerated
    cdef readonly dict delegated

    cdef int _use(self, made) except -1
    cdef int root_of(self, root) except -2
    cdef bint takes(self) except -1
    cdef int note(self, str name) except -1
    cpdef int release(self) except -1
