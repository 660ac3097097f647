from libc.stdint cimport int64_t

from pycoll._runtime.call cimport Call
from pycoll._util cimport system


cdef class Observer:
    cdef public bint is_timed, is_virtual, limits_sleep, sees_all

    cdef int enter(self) except -1
    cdef int leave(self) except -1
    cdef int begin(self, Call call) except -1
    cdef int join_queue(self, Call call) except -1
    cdef int reach_front(self, Call call) except -1
    cdef int leave_queue(self, Call call) except -1
    cdef int end(self, Call call, bint blocking) except -1
    cdef Call request_for(self, Call call)
    cdef int poll(self, Call probe) except -1
    cdef double start_send(self, Call call, int peer, int64_t tag, int64_t nbytes, bint blocking) except? -1
    cdef int end_send(self, Call call, int peer, int64_t tag, int64_t nbytes, double receipt) except -1
    cdef double start_receive(self, Call call) except? -1
    cdef int end_receive(self, Call call, int peer, int64_t tag, int64_t nbytes, double arrival) except -1
    cdef bint has_heard(self, Call call, int peer, double stamp, bint blocking) except -1
