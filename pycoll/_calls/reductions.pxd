cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, scalars
from pycoll._calls.collective cimport Collective
from pycoll._calls cimport arguments, inline
from pycoll._runtime cimport router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport layout
from pycoll.transport.core.executor cimport Program
from pycoll.transport.core.reducer cimport Reducer
from pycoll.transport.layout cimport Layout

cdef list _last_number


cdef class Fold(Collective):
    cdef Program program, closing
    cdef Reducer reducer
    cdef object initial

    cdef int bind(self, Engine engine, Route route, op, x, source, out) except -1
    cdef int lay_out(self, Layout blocks) except -1
    @cython.locals(program=Program)
    cpdef bint advance(self) except -1
    cdef int release(self) except -1


cdef class FoldAndScatter(Fold):
    cdef list counts
    cdef int64_t start
    cdef object part

    cdef int cut(self, list counts) except -1
    cdef bint is_elementwise(self) noexcept
    cdef int64_t rows_of(self, int rank) except -1
    cdef int lay_out(self, Layout blocks) except -1
    cdef object deliver(self, output)


cdef int _require_fit(target, Route route, int ndim, int64_t *dims) except -1
cdef object _place(Route route, source, target)
cdef object operand(str name, x, op)
cdef Fold fold(Engine engine, str name, x, labelled, op, int root, out)
@cython.locals(call=Fold)
cdef Fold fold_array(Engine engine, str name, x, op, int root, out, variant)

cdef Call exscan(Engine engine, x, op, initial, out)
cdef int _require_like(x, operand, name) except -1
cdef Call _exscan_scalar(Engine engine, x, op, initial, out)
cdef Call _exscan_array(Engine engine, x, op, initial, out)
cdef object _withhold(Collective call)
cdef object _broadcast(value, Route route, shape, name)

@cython.locals(call=FoldAndScatter, listed=list)
cdef Call reduce_scatter(Engine engine, x, op, counts, out)
