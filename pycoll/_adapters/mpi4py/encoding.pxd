cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd

cdef int64_t _MARK, _HEAD_WORDS, _SCALAR, _MAX_NDIM
cdef dict _COMES_BACK
cdef object _SERIALIZER, _PICKLE, _UNPICKLE, _held_by, _dumps, _loads, _asarray

@cython.locals(is_plain=bint)
cdef bint is_bare_array(value) except -1
cdef bint is_bare_scalar(value) except -1
@cython.locals(found=int)
cdef bint is_pickled_plainly() except -1
@cython.locals(ndim=int64_t)
cpdef bytes encode(value)
cpdef tuple encode_each(values, int size)
cdef object decode(data)
@cython.locals(at=int64_t)
cdef list decode_each(data, counts, int how_many)
