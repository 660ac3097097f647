cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime cimport worker as workers
from pycoll._runtime.call cimport Call
from pycoll._runtime.worker cimport Worker
from pycoll._util cimport system

cdef double _SPIN_SECONDS, _YIELD_SECONDS, _POLL_SECONDS, _LOOK_SECONDS, _IDLE_POLL_SECONDS
cdef double _SLEEP_SECONDS, _BURST_SECONDS, _OVERSLEEP_SECONDS
cdef double _looked_at, _polled_at, _processor_seconds, _worked_at
cdef Py_ssize_t _SPINS, _VISITS
cdef object _open, _listed
cdef dict _hot
cdef unsigned long _progress_thread
cdef int64_t _ticks, _polls

cpdef int forget(Worker worker) except -1
cdef bint note_work(Worker worker) except -1
cdef int unlist(Worker worker) except -1
cpdef bint any_has_work() except -1
cdef Worker _next_in(ring)
cdef bint _may_borrow(Worker worker) noexcept

@cython.locals(worker=Worker, call=Call, moved=bint, listed=Py_ssize_t, has_others=bint)
cdef bint advance(list held, list calls, bint patient) except -1

@cython.locals(worker=Worker, moved=bint)
cdef bint advance_others(Py_ssize_t cold_visits, bint looks) except -1

@cython.locals(moved=bint)
cdef bint _visit(Worker worker, bint looks) except -1
cdef int advance_beside(Worker worker) except -1

@cython.locals(moved=bint, in_background=bint, has_work=bint)
cdef bint _borrow(Worker worker, bint advances, bint looks, int relieved) except -1

@cython.locals(worker=Worker, relieved=int, is_due=bint, now=double)
cdef void look(list held, list calls, double idle_seconds, bint is_poll) except *
cdef int _look_at_others(int relieved) except -1
cpdef int inspect(Worker worker) except -1

@cython.locals(call=Call)
cdef bint _any_done(list calls) except -1

@cython.locals(worker=Worker, limiter=Worker, crowded=bint, moved=bint, spins=int, alarm=double, poll=object)
@cython.locals(dozes=bint, rest=double, began=double, idle_from=double, burst_until=double, idle=double)
cdef void await_any(list held, list calls, until, bint sleeps) except *

@cython.locals(worker=Worker, only=Worker, call=Call)
cdef bint _doze(list held, list calls, double seconds) except -1

@cython.locals(worker=Worker)
cdef double _next_alarm(list held) except -1

@cython.locals(call=Call, now=double, began=double, spent=double)
cdef void poll(list held, list calls) except *

@cython.locals(worker=Worker, last=Worker, leader=Worker, call=Call, held=list, seen=dict)
cpdef void attend(list calls, bint blocking, until) except *

cpdef bint serve(bint is_tick) except -1
