cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport arguments, collective, inline
from pycoll._calls.collective cimport Collective
from pycoll._runtime cimport router
from pycoll._runtime.call cimport Call
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport buffers, typemaps
from pycoll.transport.core.reducer cimport Reducer
from pycoll.transport.layout cimport Layout
from pycoll.transport.typemaps cimport TypeMap

cdef object _add


@cython.final
cdef class Side:
    cdef int64_t length, _row_nbytes, _stride
    cdef object rows
    cdef readonly tuple peers
    cdef list counts
    cdef bint _is_in_order
    cdef TypeMap _typemap

    cdef object within(self, array)


@cython.final
cdef class Forest:
    cdef Side owned, ghosts
    cdef object forward, reverse
    cdef list bound


cdef class Exchange(Collective):
    cdef Side sending, receiving
    cdef int64_t row_nbytes
    cdef object rows

    cdef int bind(self, Engine engine, Route route, array, out) except -1
    cdef int connect(self, Side sending, Side receiving) except -1
    cdef int lay_out(self, Layout layout) except -1
    cdef int remember(self, Forest forest, str name, op) except -1
    cpdef bint advance(self) except -1
    cdef object conclude(self)
    cdef int release(self) except -1


cdef class Reverse(Exchange):
    cdef object op

    cdef object conclude(self)
    cdef int release(self) except -1


cdef object _fold(Route route, op, into, indices, rows)
cdef tuple examine(n, indices)
cdef object starts_of(list claims)
cdef tuple group(indices, starts)
cdef object _rows(x, str name, Side side, str what)
cdef object _native(array)
cdef object _shape_like(array, int64_t rows)
@cython.locals(call=Exchange)
cdef Call forward(Engine engine, Forest forest, owned, out)
@cython.locals(call=Reverse)
cdef Call reverse(Engine engine, Forest forest, values, into, op)
cdef bint repeat_reverse(Engine engine, Forest forest, values, into, op) except -1
