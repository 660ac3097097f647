cimport cython
from libc.stdint cimport int64_t

from pycoll._faults.calllog cimport Signature
from pycoll._runtime cimport progress, router
from pycoll._runtime.endpoint cimport Endpoint
from pycoll._runtime.matcher cimport Posted
from pycoll._runtime.progress cimport Call
from pycoll._runtime.router cimport Route, Router
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport channel
from pycoll.transport.layout cimport Layout

cdef int64_t CHORES_MASK, _SPINS
cdef double _CONTROL_POLL_SECONDS


cdef class Scripted(Call):
    cdef object _text, _peers
    cdef bint _is_receive


cdef class Engine(Endpoint):
    cdef readonly Router router
    cdef Layout layout, header_layout, records
    cdef object sent, received, dims
    cdef list headers, bound
    cdef Py_ssize_t _sweep_at
    cdef bint _strict, allows_inline, _in_background
    cdef int64_t _calls, _moves, _began_ns, _watched, headers_seen
    cdef double _polled_at

    cdef bint advance(self, bint patient) except -1
    cdef bint drive(self, Call call) except -1
    cpdef object call(self, Call call)
    cpdef object start(self, Call call)
    @cython.locals(request=Call)
    cdef object make(self, call, bint blocking)
    @cython.locals(chores=bint)
    cdef int _submit(self, Call call, bint blocking) except -1
    cdef int _enqueue(self, Call call) except -1
    @cython.locals(due=bint)
    cdef int _do_chores(self, Call call) except -1
    cdef int polled_in_vain(self) except -1
    cdef int _keep(self, Call call) except -1
    cdef int start_barrier(self, Route route) except -1
    cdef int _advance_others(self) except -1
    cdef int _drop_finished(self) except -1
    @cython.locals(call=Call)
    cdef int _drive_hooked(self) except -1
    @cython.locals(moves=int64_t)
    cdef int64_t _other_moves(self) except -1
    cdef int _run_queue(self, bint patient) except -1
    cdef bint _resume(self, Call call) except -1
    cdef void delay(self, double until) noexcept
    cdef int spins(self) except -1
    @cython.locals(call=Call)
    cdef int _fail(self, list calls) except -1
    @cython.locals(receive=Posted)
    cdef int _relieve(self, watched) except -1
