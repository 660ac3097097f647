cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective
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


cdef class Halo(Collective):
    cdef tuple grid, widths, periodic
    cdef int axis

    cdef int bind(self, Engine engine, Route route, u, grid) except -1
    cpdef bint advance(self) except -1
    @cython.locals(width=int64_t)
    cdef int _start_axis(self) except -1


cdef list _for_each_axis(value, Py_ssize_t count, name)
cdef bint _are_all(given, kind) except -1
cdef tuple _grid_of(Engine engine, dims, width, periodic)
cdef int _require_room(u, tuple widths) except -1

@cython.locals(call=Halo)
cdef Call halo(Engine engine, u, dims, width, periodic)
