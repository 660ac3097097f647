cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport arguments, inline
from pycoll._runtime cimport router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport system
from pycoll.transport.buffers cimport Buffer

cdef int START, HEADER, MORE_HEADER, DATA


cdef class Collective(Call):
    cdef Engine engine
    cdef Route route
    cdef int phase
    cdef Buffer sink
    cdef object out, target, out_labels, source, output, view, like

    cdef int open(self, Engine engine, Route route, out) except -1
    cdef object deliver(self, output)
    cdef object pour(self, Buffer sink, list lengths)
    cdef int release(self) except -1


cdef int heed_labels(Collective call, x, int64_t cut) except -1
cdef int _compare_labels(Collective call, found, int64_t cut) except -1


cdef class Barrier(Collective):
    cpdef bint advance(self) except -1


@cython.locals(call=Barrier)
cdef Call barrier(Engine engine)

@cython.locals(call=Barrier)
cpdef Call meeting(Engine engine, name)
