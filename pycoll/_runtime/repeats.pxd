cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime.engine cimport Engine
from pycoll._runtime.progress cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport.core.executor cimport Program
from pycoll.transport.layout cimport Layout

cdef object MISSED
cdef int64_t REPEAT, _SLOTS, _MAX_NDIM


@cython.final
cdef class Form:
    cdef object _memory, dtype, _names
    cdef int64_t *dims
    cdef int ndim

    cdef int take(self, dtype, int ndim, int64_t *dims) except -1
    cdef bint is_intact(self) noexcept
    cdef bint fits(self, x) noexcept


@cython.final
cdef class Bound:
    cdef Form source, output
    cdef Layout layout
    cdef object name, op
    cdef int root
    cdef Route route
    cdef Program program
    cdef bint reads, receives, in_place, lent
    cdef int64_t headers_seen

    cdef int bind(self, name, op, int root, Route route, Program program) except -1


cdef class Resumed(Call):
    cdef Engine engine
    cdef Layout layout

    cdef int bind(self, Engine engine, Bound bound, source, output) except -1
    cpdef bint advance(self) except -1


cdef int64_t _slot(name, op, int root, source) noexcept

@cython.locals(bound=Bound)
cdef Bound remember(Engine engine, name, op, int root, Route route, Program program, source, int ndim)

@cython.locals(bound=Bound, call=Resumed, has_header=bint)
cdef object run(Engine engine, name, op, int root, x, out, bint blocking)

cdef object _make(Form form)
