cimport cython
from libc.stdint cimport int64_t

from pycoll._faults.calllog cimport CallLog, Signature
from pycoll._runtime cimport progress, router
from pycoll._runtime cimport worker as workers
from pycoll._runtime.call cimport Call
from pycoll._runtime.lanes cimport Lanes
from pycoll._runtime.matcher cimport Posted
from pycoll._runtime.observer cimport Observer
from pycoll._runtime.queue cimport Queue
from pycoll._runtime.router cimport Route, Router
from pycoll._runtime.scratch cimport Scratch
from pycoll._runtime.worker cimport Worker
from pycoll._util cimport system
from pycoll.transport cimport channel
from pycoll.transport.core.executor cimport Executor

cdef int64_t PROGRESS_MASK, _SPINS, _TRIES
cdef double _CONTROL_POLL_SECONDS


cdef class Engine(Worker):
    cdef readonly object connection, settings, topology
    cdef readonly Router router
    cdef readonly int rank, size, no_rank
    cdef readonly bint one_memory
    cdef readonly CallLog log
    cdef readonly Queue queue
    cdef readonly Lanes lanes
    cdef readonly Executor executor
    cdef readonly Observer observer
    cdef object _faults
    cdef Scratch scratch
    cdef list bound
    cdef bint _strict, allows_inline, _suspicious, _troubled
    cdef int64_t _calls, _moves, _watched
    cdef double _polled_at

    cpdef bint is_timed(self) except -1
    cpdef int occupy(self) except -1
    @cython.locals(has_work=bint)
    cpdef int leave(self) except -1
    cdef bint is_free(self) noexcept
    cpdef object call(self, Call call)
    cpdef object start(self, Call call)
    @cython.locals(request=Call)
    cdef object make(self, call, bint blocking)
    cdef object try_once(self, Call call)
    cpdef int64_t mark(self, Signature signature) except -1
    cdef int _submit(self, Call call, bint blocking) except -1
    cdef int _begin(self, Call call) except -1
    cdef int _enqueue(self, Call call) except -1
    @cython.locals(due=bint)
    cdef int _catch_up(self, Call call) except -1
    cdef int start_barrier(self, Route route) except -1
    cpdef bint has_work(self) except -1
    cdef int enter_for(self, call, bint blocking) except -1
    cdef int attend(self, list held, list calls, bint blocking) except -1
    @cython.locals(finished=bint, has_others=bint)
    cdef bint advance(self, bint patient) except -1
    @cython.locals(call=Call, tries=int, finished=bint)
    cdef bint _advance_others(self) except -1
    cdef int _run_queue(self, bint patient) except -1
    @cython.locals(call=Call)
    cdef bint drive(self, given) except -1
    cdef int _finish(self, Call call) except -1
    cdef int spins(self) except -1
    cdef void make_room(self, int world_rank) except *
    @cython.locals(call=Call, now=double, mine=list)
    cpdef void look(self, awaited, bint is_poll) except *
    @cython.locals(call=Call, watched=Call)
    cdef Call _watched_among(self, list mine, bint is_poll)
    @cython.locals(receive=Posted)
    cdef int _depends_on(self, watched) except -3
    @cython.locals(call=Call)
    cpdef object describe(self, given)
    @cython.locals(call=Call)
    cpdef int drop_calls(self, error) except -1
    cpdef int end_call(self, Call call, error) except -1
    @cython.locals(call=Call)
    cpdef int dismantle(self) except -1


cdef bint _resume(Call call) except -1
