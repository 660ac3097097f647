cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport system
from pycoll.transport.core.reducer cimport Reducer
from pycoll.transport.records cimport Log
from pycoll.transport.relay cimport Relay


cdef class BaseProgram:
    cdef readonly object plan, tiling
    cdef readonly Reducer reducer
    cdef readonly bint is_header, by_lanes, shares_work, is_self_contained
    cdef readonly int blocks, opening_writes
    cdef list transfers, sources
    cdef object _staged

    cdef object staged(self)


cdef class BaseExecutor:
    cdef object _open_relay, _delay
    cdef readonly Relay relay
    cdef int64_t number, signature, step_began_ns, _admitted_step
    cdef list stamps
    cdef bint patient
    cdef BaseProgram running
    cdef public object clock, callback
    cdef public Log log
    cdef public int64_t log_tag

    cdef int use_relay(self) except -1
    cdef int begin_hooks(self) except -1
    cdef int64_t now_ns(self) except -1
    cdef bint admit(self, int64_t index, int step, list stamps, int64_t nbytes) except -1
    cdef int observe(self, int step, int64_t nbytes, int64_t first) except -1
    cpdef int close(self) except -1
