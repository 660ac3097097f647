cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport arithmetic, collective
from pycoll._calls.collective cimport Collective
from pycoll._calls cimport arguments, inline
from pycoll._runtime cimport header, router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport pickled
from pycoll._util cimport system
from pycoll.transport.core cimport executor
from pycoll.transport.core.executor cimport Program

cdef int64_t _PICKLED, _WITH_INITIAL
cdef object _BYTE, _WORD, _new_tuple


cdef class Scalars(Collective):
    cdef object initial, pickle
    cdef list values, lengths, senders
    cdef bint alike

    cdef int bind(self, Engine engine, Route route, x, out) except -1
    cdef object conclude(self, list values)
    cpdef bint advance(self) except -1
    cdef int _send_record(self) except -1
    cdef int _start_records(self) except -1
    cdef int _read_records(self) except -1
    @cython.locals(program=Program)
    cdef void _start_pickles(self) except *
    @cython.locals(start=int64_t, nbytes=int64_t)
    cdef int _read_pickles(self, list senders) except -1
    cdef object common_dtype(self)


cdef class FoldScalars(Scalars):
    cdef object op
    cdef Route typed
    cdef int root

    cdef int choose(self, op, Route typed, int root) except -1
    cdef object conclude(self, list values)
    cdef object _fold(self, list values, dtype)
    cdef int release(self) except -1


cdef class GatherScalars(Scalars):
    cdef bint receives, counted

    cdef int choose(self, bint receives, bint counted) except -1
    cdef object conclude(self, list values)
    cdef object _stack(self, list values, dtype)


cdef class ArgExtreme(Scalars):
    cdef object conclude(self, list values)


@cython.locals(call=Scalars)
cdef Call share(Engine engine, Route route, value)
cdef object stack(Engine engine)
cdef bint _are_alike(Engine engine, int count) noexcept
@cython.locals(first=int64_t, is_there=bint)
cdef list load(Engine engine, int count)
cdef object fold_alike(Engine engine, Route route, Route typed, op, x)

@cython.locals(call=FoldScalars)
cdef FoldScalars fold(Engine engine, str name, x, op, int root, out)
cdef Route typed_route(Engine engine, str name, x, op, int root)
cdef object _dtype_of(scalar)

@cython.locals(call=GatherScalars)
cdef Call gather(Engine engine, Route route, x, out, bint receives, bint counted)

@cython.locals(start=object, total=object)
cdef tuple start_and_total(list lengths, int rank)

@cython.locals(call=ArgExtreme)
cdef Call arg_extreme(Engine engine, str name, x)
