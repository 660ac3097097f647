cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport system

cdef int NEVER, WHEN_LEFT_OPEN, AT_ONCE, ANY_RANK, NO_RANK
cdef unsigned long _last_thread

cdef int heed_eviction() except -1


cdef class Worker:
    cdef readonly object name, link, poll
    cdef public object shut
    cdef public double timeout
    cdef readonly bint crowded, has_failed
    cdef public bint busy
    cdef readonly unsigned long thread, borrower
    cdef bint is_claimed, awaits_calls, listed, is_hot, limits_sleep
    cdef readonly int background
    cdef int relieves
    cdef int64_t left_at
    cdef unsigned long _turn
    cdef int _depth
    cdef list _queueing
    cdef readonly dict hooked
    cdef double wake_at, looked_at

    cpdef int admit(self) except -1
    cpdef int occupy(self) except -1
    cpdef int recall(self) except -1
    @cython.locals(tries=int)
    cdef void _await_return(self) except *
    cdef int take_turn(self) except -1
    cdef int _await_turn(self, unsigned long thread) except -1
    cdef int end_turn(self) except -1
    cpdef int leave(self) except -1
    cdef bint is_free(self) noexcept
    cpdef bint has_work(self) except -1
    cdef bint advance(self, bint patient) except -1
    cdef bint drive(self, call) except -1
    cdef int attend(self, list held, list calls, bint blocking) except -1
    cdef int enter_for(self, call, bint blocking) except -1
    cpdef bint is_timed(self) except -1
    cdef void make_room(self, int world_rank) except *
    cpdef void look(self, awaited, bint is_poll) except *
