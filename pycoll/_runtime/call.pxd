from libc.stdint cimport int64_t, uint64_t

from pycoll._faults.calllog cimport Signature
from pycoll._runtime.worker cimport Worker


cdef class Mark:
    pass


cdef class Call:
    cdef readonly Signature signature
    cdef object signed
    cdef uint64_t omitted
    cdef readonly int64_t number
    cdef public int64_t serial
    cdef int64_t digest
    cdef readonly bint done
    cdef bint reported, polls, is_blocking
    cdef readonly object value, error
    cdef public object refusal, script
    cdef readonly Worker worker
    cdef Call next
    cdef double awaited_at
    cdef list hooks
    cdef object finished
    cdef Py_ssize_t list_index
    cdef public Mark mark

    cpdef bint advance(self) except -1
    cdef bint is_unmatched(self) noexcept
    cdef void attend(self) noexcept
    cdef int release(self) except -1
    cdef void tell_waiters(self) except *
    cpdef int add_hook(self, hook) except -1
    cpdef object result(self)


cdef class Scripted(Call):
    cdef object _text, _peers
    cdef bint _is_receive
