cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport door
from pycoll._util cimport ndarrays as nd
from pycoll.transport.buffers cimport Buffer

cdef dict _COMES_BACK
cdef object _SERIALIZER, _PICKLE, _UNPICKLE, _held_by, _dumps, _loads, _asarray

@cython.locals(is_plain=bint)
cdef bint is_bare_array(value) except -1
cdef bint is_bare_scalar(value) except -1
@cython.locals(found=int)
cdef bint is_pickled_plainly() except -1
cpdef bytes encode(value)
cpdef tuple encode_each(values, int size)
cdef object decode(data)

cdef class Decoded(Buffer):
    cdef int _count

    @cython.locals(at=int64_t, nbytes=int64_t)
    cdef object write(self, data, list lengths)


cdef class Encoded(Buffer):
    cdef object _data
    cdef list _lengths

    cdef object read(self)
    cdef list lengths(self)
