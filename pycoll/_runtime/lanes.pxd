cimport cython
from libc.stdint cimport int64_t

from pycoll._faults.calllog cimport CallLog
from pycoll._runtime.matcher cimport Matcher
from pycoll._runtime.observer cimport Observer
from pycoll.transport cimport channel
from pycoll.transport.channel cimport Lane
from pycoll.transport.core.executor cimport Executor
from pycoll.transport.relay cimport Labeller, Relay


cdef class _FromLog(Labeller):
    cdef CallLog _log

    cdef int64_t label(self, int64_t number, int64_t *into, int64_t first, bint is_whole) except -1


@cython.final
cdef class Lanes:
    cdef object _connection, _matched, _link
    cdef CallLog _log
    cdef dict _open
    cdef Executor executor
    cdef Observer timer
    cdef Matcher messages
    cdef public object server
    cdef public bint serving

    cpdef Lane get(self, index)
    cdef Matcher matcher(self)
    cdef bint may_have_messages(self) except -1
    cdef int advance(self) except -1
    cdef bint has_work(self) except -1
    @cython.locals(moves=int64_t)
    cpdef int64_t message_moves(self) except -1
    @cython.locals(lane=Lane)
    cpdef bint are_idle(self) except -1
