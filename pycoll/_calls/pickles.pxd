cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport ragged
from pycoll._calls.collective cimport Collective
from pycoll._runtime cimport router
from pycoll._runtime.engine cimport Engine
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport.buffers cimport Buffer

cdef object _dumps, _loads

cdef object pickled(value)
cdef object unpickled(data)


cdef class Pickle(Buffer):
    cdef object value
    cdef int count
    cdef list _lengths

    cdef object read(self)
    cdef list lengths(self)
    cdef object write(self, data, list lengths)


cdef class Objects(Buffer):
    @cython.locals(start=int64_t, nbytes=int64_t)
    cdef object write(self, data, list lengths)


cdef class Concluded(Objects):
    cdef object _conclude

    cdef object write(self, data, list lengths)


cdef class Folded(Objects):
    cdef object function
    cdef int count
    cdef bint is_mean

    @cython.locals(values=list)
    cdef object write(self, data, list lengths)


cdef Objects _OBJECTS

@cython.locals(data=Pickle)
cdef Pickle of(value, int count)
cpdef Collective gather(Engine engine, str name, value, int root)
cdef Collective gather_pickle(Engine engine, str name, data, int root)
cdef Collective gather_for(Engine engine, conclude, value)
cdef Collective alltoall(Engine engine, values)
@cython.locals(sink=Folded)
cdef Collective fold(Engine engine, str name, value, op, int root)
