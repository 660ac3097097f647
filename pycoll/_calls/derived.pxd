cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, pickles, reductions, scalars
from pycoll._calls.collective cimport Collective
from pycoll._calls.reductions cimport Fold
from pycoll._calls cimport arguments
from pycoll._runtime cimport router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._util cimport dtypes, system
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport buffers, typemaps

cdef int _NOBODY
cdef object _BYTE, _WORD, _equal, _not_equal, _add
cdef dict _sum_dtypes


cdef class ArgExtreme(Collective):
    cdef Fold extremes, holders

    cdef int bind(self, Engine engine, str name, source) except -1
    cpdef bint advance(self) except -1
    cdef object _claims(self, extremes)


cdef class Cumsum(Collective):
    cdef int axis
    cdef bint is_serial
    cdef object dtype, accumulator
    cdef Fold carries

    cdef int bind(self, Engine engine, array, int axis) except -1
    cdef object _nothing(self)
    cpdef object accumulate(self, carry, _)
    cpdef bint advance(self) except -1


@cython.locals(call=ArgExtreme)
cdef Call arg_extreme(Engine engine, str name, x)

cdef object _sum_dtype(dtype)

@cython.locals(call=Cumsum)
cdef Call cumsum(Engine engine, x, axis)


cdef class ExactSum(Collective):
    cdef object partial
    cdef int64_t nbytes
    cdef Collective inner_call

    cdef int bind(self, Engine engine, x) except -1
    cpdef bint advance(self) except -1


@cython.locals(call=ExactSum)
cdef Call exact_sum(Engine engine, x)
