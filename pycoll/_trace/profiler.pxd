from libc.stdint cimport int64_t

from pycoll._runtime.call cimport Call, Mark
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.observer cimport Observer
from pycoll._util cimport system
from pycoll.transport.core.executor cimport Executor


cdef class Began(Mark):
    cdef readonly int64_t began_ns
    cdef public int64_t site


cdef class Profiler(Observer):
    cdef Engine _engine
    cdef Executor _executor
    cdef object _callbacks, _complained, _ids
    cdef bint _has_entered, _is_metered
    cdef readonly object timeline

    cdef int note(self, kind, int peer, int64_t nbytes, int64_t begin_ns, int64_t end_ns, int64_t call, int64_t site) except -1
    cdef int note_call(self, Call call, int64_t begin_ns, int64_t end_ns) except -1
    cdef int _note_start(self, Call call) except -1
    cdef int _note_end(self, Call call, kind, int peer, int64_t tag, int64_t nbytes) except -1
    cdef int enter(self) except -1
    cdef int leave(self) except -1
    cdef int begin(self, Call call) except -1
    cdef int end(self, Call call, bint blocking) except -1
    cdef int reach_front(self, Call call) except -1
    cdef int leave_queue(self, Call call) except -1
    cdef double start_send(self, Call call, int peer, int64_t tag, int64_t nbytes, bint blocking) except? -1
    cdef int end_send(self, Call call, int peer, int64_t tag, int64_t nbytes, double receipt) except -1
    cdef double start_receive(self, Call call) except? -1
    cdef int end_receive(self, Call call, int peer, int64_t tag, int64_t nbytes, double arrival) except -1
