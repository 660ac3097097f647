cimport cython
from libc.stdint cimport int64_t

from pycoll._faults.calllog cimport CallLog
from pycoll._runtime cimport progress
from pycoll._runtime.matcher cimport Matcher
from pycoll._runtime.progress cimport Call, Worker
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport channel, relay
from pycoll.transport.channel cimport Lane
from pycoll.transport.core.executor cimport Executor
from pycoll.transport.relay cimport Relay


cdef class Endpoint(Worker):
    cdef readonly object connection, name, settings, topology, link
    cdef readonly int rank, size, no_rank
    cdef readonly double timeout
    cdef readonly bint one_memory
    cdef readonly CallLog log
    cdef readonly Executor executor
    cdef dict _lanes
    cdef Call _first, _last
    cdef object _others, _faults
    cdef Py_ssize_t _kept
    cdef Matcher _matcher
    cdef public object server, profiler, shut
    cdef public bint serving
    cdef bint _failed, _suspicious, _troubled, begun
    cdef int64_t _started

    cpdef int admit(self) except -1
    cpdef int recall(self) except -1
    cpdef int leave(self) except -1
    cdef int end_call(self, Call call, error) except -1
    cdef bint has_work(self) except -1
    cdef Matcher matcher(self)
    @cython.locals(call=Call)
    cpdef int drop_calls(self, error) except -1
    @cython.locals(call=Call)
    cdef int _close_calls(self) except -1
