cimport cython
from libc.stdint cimport int64_t, uint64_t

from pycoll._faults.calllog cimport Signature
from pycoll._util cimport system

cdef double _SPIN_SECONDS, _YIELD_SECONDS, _POLL_SECONDS, _LOOK_SECONDS
cdef double _SLEEP_SECONDS, _BURST_SECONDS, _OVERSLEEP_SECONDS
cdef int _SPINS
cdef dict _open, _listed, _driven
cdef unsigned long _last_thread

cdef class Worker


cdef class Call:
    cdef readonly Signature signature
    cdef object signed
    cdef uint64_t omitted
    cdef readonly int64_t number
    cdef public int64_t serial
    cdef int64_t digest
    cdef readonly bint done
    cdef bint reported, polls
    cdef readonly object value, error
    cdef public object refusal, script, ending, entry
    cdef readonly Worker worker
    cdef Call next
    cdef double tested_at
    cdef list hooks

    cpdef bint advance(self) except -1
    cdef int release(self) except -1
    cdef int call_hooks(self) except -1
    cpdef object result(self)


cdef class Worker:
    cdef readonly bint crowded
    cdef public bint busy
    cdef bint listed
    cdef public unsigned long thread
    cdef readonly object driver
    cdef dict hooked
    cdef double wake_at, looked_at
    cdef readonly object clock, poll, watch
    cdef public object timeline
    cdef object entered

    cpdef int admit(self) except -1
    @cython.final
    cdef int occupy(self) except -1
    cpdef int leave(self) except -1
    cdef bint advance(self, bint patient) except -1
    cdef bint drive(self, Call call) except -1
    cdef bint has_work(self) except -1


cdef int reopen(Call call) except -1
cdef int add_hook(Call call, hook) except -1
cdef int heed_eviction() except -1
cdef int enlist(Worker worker) except -1
cdef int dismiss_thread(Worker worker) except -1
cpdef int forget(Worker worker) except -1
cdef bint any_has_work() noexcept
cdef bint _is_free(Worker worker) noexcept

@cython.locals(worker=Worker)
cdef int _have_thread_look() except -1

@cython.locals(worker=Worker, moved=bint)
cdef bint advance_others(Py_ssize_t held_and_listed, bint looks) except -1

@cython.locals(worker=Worker, call=Call, moved=bint, listed=Py_ssize_t)
cdef bint _advance(list held, list calls, bint patient, bint looks) except -1

@cython.locals(call=Call)
cdef bint _any_done(list calls) except -1

@cython.locals(worker=Worker, crowded=bint, looks=bint, moved=bint, spins=int, alarm=double, poll=object)
@cython.locals(watch=object, dozes=bint, rest=double, began=double, idle_from=double, burst_until=double, idle=double)
cdef void await_any(list held, list calls, until, bint sleeps) except *

@cython.locals(worker=Worker)
cdef int _make_room(double idle) except -1

@cython.locals(worker=Worker, call=Call, wakes=bint)
cdef bint _can_be_woken(list held, list calls) except -1

cdef bint _sleep(list held, list calls, double idle, bint sleeps) except -1

@cython.locals(worker=Worker)
cdef double _next_alarm(list held) except -1

@cython.locals(worker=Worker, call=Call, held=list, clock=object)
cdef int attend(list calls, bint blocking) except -1

@cython.locals(worker=Worker, call=Call, now=double, looks=bint)
cdef int test_once(list held, list calls) except -1
