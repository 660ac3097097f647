cimport cython

from pycoll._faults cimport calllog
from pycoll._runtime cimport progress
from pycoll._runtime.progress cimport Call, Worker
from pycoll._util cimport system


@cython.final
cdef class Ending:
    cdef public double at, transferring, overhead
    cdef object actions, free_at
    cdef Ending earlier


@cython.final
cdef class Request(Call):
    cdef Call call


@cython.locals(deferred=Request)
cdef Call call_of(Call request)
@cython.locals(call=Call, ending=Ending, at=double)
cpdef double _end_of(Call request) except? -1
@cython.locals(call=Call)
cdef list _open_calls(list requests)


@cython.final
cdef class Pacer:
    cdef Worker _worker
    cdef object _executor, _board, _journal, _token, _ranks, _direct
    cdef readonly object station, timeline, model, queue
    cdef readonly bint is_virtual
    cdef bint _takes_turns, _as_blocking, _as_synchronous
    cdef double _lag, _offset, _began_at

    cpdef int begin(self, Call call) except -1
    @cython.locals(ending=Ending)
    cdef int _end_collective(self, Call call, double start, began_ns, list opening) except -1
    cpdef int end(self, Call call, bint blocking) except -1
    @cython.locals(ending=Ending)
    cdef int _settle(self, list held, Call call) except -1
    cdef bint _has_turn(self, asker, double moment) except -1
    @cython.locals(call=Call, pacer=Pacer)
    cdef int _finish(self, list held, Call request) except -1
    @cython.locals(ending=Ending)
    cpdef int received(self, Call call, peer, tag, nbytes, double arrival) except -1
    cdef int _write_down(self, actions) except -1
