cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime.engine cimport Engine
from pycoll._util cimport system

cdef int64_t YOUTH, NBYTES_PER_CALL


@cython.final
cdef class State:
    cdef object _owner, _heritage
    cdef readonly object session
    cdef Engine engine
    cdef readonly int rank, size
    cdef readonly int64_t accelerated
    cdef readonly dict delegated
    cdef int64_t _youth

    cpdef int prepare_for_children(self) except -1
    cdef int root_of(self, root) except -2
    cdef bint is_young(self) noexcept
    cdef int age(self, int64_t nbytes) except -1
    cdef bint takes(self, int64_t nbytes) except -1
    cdef void _set_up(self) except *
    cdef int note(self, str name) except -1
    cpdef int release(self) except -1
