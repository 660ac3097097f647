cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport arithmetic, collective, pickles
from pycoll._calls.collective cimport Collective
from pycoll._calls.pickles cimport GatherObjects
from pycoll._runtime cimport buffers, header, router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.progress cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system

cdef int64_t _PICKLED, _WITH_INITIAL
cdef object _WORD


cdef class Scalars(Collective):
    cdef object initial
    cdef GatherObjects pickled
    cdef list values

    cdef int bind(self, Engine engine, Route route, x, out) except -1
    cdef object conclude(self, list values, dtype)
    cpdef bint advance(self) except -1
    cdef int _start_exchange(self, value, int64_t mark) except -1
    cdef int _read_records(self) except -1
    cdef int _read_initial(self) except -1
    cdef int _start_pickles(self) except -1
    @cython.locals(alike=bint)
    cdef object _common_dtype(self)


cdef class FoldScalars(Scalars):
    cdef object op
    cdef Route typed
    cdef int root

    cdef int choose(self, op, Route typed, int root) except -1
    cdef object conclude(self, list values, dtype)
    cdef int release(self) except -1


cdef class GatherScalars(Scalars):
    cdef bint receives, counted

    cdef int choose(self, bint receives, bint counted) except -1
    cdef object conclude(self, list values, dtype)
    cdef object _stack(self, list values, dtype)


cdef class Offset(Scalars):
    @cython.locals(start=object, total=object)
    cdef object conclude(self, list values, dtype)


cdef class ArgExtreme(Scalars):
    cdef object conclude(self, list values, dtype)


@cython.locals(call=FoldScalars)
cdef Collective fold(Engine engine, str name, x, op, int root, out, initial)

cdef object _dtype_of(scalar)

@cython.locals(call=GatherScalars)
cdef Call gather(Engine engine, str name, x, int root, axis, out, bint counted)

@cython.locals(call=Offset)
cdef Call offset(Engine engine, n)

@cython.locals(call=ArgExtreme)
cdef Call arg_extreme(Engine engine, str name, x)
