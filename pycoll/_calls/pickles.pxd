cimport cython
from libc.stdint cimport int64_t

from pycoll._calls.collective cimport Collective
from pycoll._calls.ragged cimport Exchange, Gather, Ragged
from pycoll._calls.spread cimport Spread
from pycoll._runtime cimport buffers, router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport.core.executor cimport Program

cdef object _dumps, _loads
cdef dict _OPERATORS

cdef object pickled(value)
cdef object unpickled(data)
cdef tuple _pickle_each(values, int size)
cdef list _unpickle_parts(Ragged call, data, int count)
cdef bint _has_array(left, right) except -1


cdef class SpreadObjects(Spread):
    cdef void examine(self) except *
    cdef void remember(self, Program program, int64_t row) except *
    cdef object deliver(self, output)


cdef class GatherObjects(Gather):
    cdef object deliver(self, output)


cdef class ExchangeObjects(Exchange):
    cdef object deliver(self, output)


cdef class FoldObjects(Gather):
    cdef object function
    cdef int count

    cdef int choose(self, op) except -1
    cdef int release(self) except -1
    cdef object deliver(self, output)


@cython.locals(call=SpreadObjects)
cdef Call spread(Engine engine, str name, value, root)

cpdef Call gather(Engine engine, str name, value, root, bint to_root)

@cython.locals(call=GatherObjects, rank=int)
cdef GatherObjects gather_pickle(Engine engine, str name, data, root, bint to_root)

@cython.locals(call=ExchangeObjects)
cdef Call alltoall(Engine engine, values)

@cython.locals(call=FoldObjects)
cdef FoldObjects fold(Engine engine, str name, value, op, root)
