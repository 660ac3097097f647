cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime cimport buffers, repeats, router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport system

cdef int START, HEADER, MORE_HEADER, DATA


cdef class Collective(Call):
    cdef Engine engine
    cdef Route route
    cdef int phase
    cdef object out, target, out_labels, source, output, like

    cdef int open(self, Engine engine, Route route, out) except -1
    cdef object deliver(self, output)
    cdef int release(self) except -1


cdef int heed_labels(Collective call, x, int64_t cut) except -1
cdef int _compare_labels(Collective call, found, int64_t cut) except -1


cdef class Barrier(Collective):
    cpdef bint advance(self) except -1


@cython.locals(call=Barrier, flushes=bint)
cdef object barrier(Engine engine, bint blocking)

@cython.locals(call=Barrier)
cpdef Call meeting(Engine engine, name)
