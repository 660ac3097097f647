cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, inline
from pycoll._calls.inline cimport Bound
from pycoll._calls.collective cimport Collective
from pycoll._faults cimport calllog
from pycoll._calls cimport arguments
from pycoll._runtime cimport router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport buffers, typemaps
from pycoll.transport.layout cimport Layout


cdef class Halo(Collective):
    cdef tuple grid, widths, periodic
    cdef int axis

    cdef int bind(self, Engine engine, Route route, u, grid) except -1
    cpdef bint advance(self) except -1
    cdef bint _exchanges(self, int axis) except -1
    cdef int64_t _edge_at(self, int axis) except? -1
    @cython.locals(width=int64_t)
    cdef tuple _lay_out(self, int axis, Layout blocks)
    @cython.locals(last=Bound, bound=Bound)
    cdef void remember(self, tuple given) except *


@cython.locals(hashed=int64_t)
cdef int64_t _face_of(u, int axis) noexcept
@cython.locals(is_one=bint)
cdef bint _cannot_change(value) except -1
cdef list _for_each_axis(value, Py_ssize_t count, name)
cdef bint _are_all(given, kind) except -1
cdef tuple _grid_of(Engine engine, dims, width, periodic)
cdef int _require_room(u, tuple widths) except -1

@cython.locals(call=Halo)
cdef Call halo(Engine engine, u, dims, width, periodic)
