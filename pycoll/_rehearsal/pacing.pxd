cimport cython
from libc.stdint cimport int64_t

from pycoll._faults cimport calllog
from pycoll._runtime cimport progress
from pycoll._runtime.call cimport Call
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.worker cimport Worker
from pycoll._trace.profiler cimport Began, Profiler
from pycoll._util cimport system


@cython.final
cdef class Ending:
    cdef public double at, transferring, overhead
    cdef object actions, free_at
    cdef Ending earlier


@cython.final
cdef class Timed(Began):
    cdef Ending ending
    cdef object entry


cdef Timed _timed(Call call)


@cython.final
cdef class TimedRequest(Call):
    cdef Call call


@cython.locals(call=Call, ending=Ending, at=double)
cpdef double _end_of(Call request) except? -1
@cython.locals(call=Call)
cdef list _open_calls(list requests)


cdef class Pacer(Profiler):
    cdef object _board, _journal, _token, _ranks, _direct
    cdef readonly object timed_rank, model, queue
    cdef bint _takes_turns
    cdef double _lag, _offset, _began_at

    @cython.locals(ending=Ending)
    cdef int _end_collective(self, Call call, double start, began_ns, list opening) except -1
    @cython.locals(ending=Ending)
    cdef int _settle(self, list held, Call call) except -1
    cdef bint _has_turn(self, asker, double moment) except -1
    @cython.locals(call=Call, pacer=Pacer)
    cdef int _finish(self, list held, Call request) except -1
    cdef int _note_transfer(self, Timed mark, kind, peer, tag, nbytes) except -1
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
    @cython.locals(ending=Ending)
    cdef int end_receive(self, Call call, int peer, int64_t tag, int64_t nbytes, double arrival) except -1
    cdef bint has_heard(self, Call call, int peer, double stamp, bint blocking) except -1
