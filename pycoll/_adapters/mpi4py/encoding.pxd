cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport door
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport pickled
from pycoll.transport.pickled cimport Pickled

cdef dict _COMES_BACK
cdef object _SERIALIZER, _PICKLE, _UNPICKLE, _held_by, _dumps, _loads, _asarray

@cython.locals(is_plain=bint)
cdef bint is_bare_array(value) except -1
cdef bint is_bare_scalar(value) except -1
@cython.locals(found=int)
cdef bint is_pickled_plainly() except -1
cdef Pickled encode(value, int64_t most)
cdef list encode_each(values, int size)
cdef object decode(Pickled part)
cdef list decode_each(list parts, int count)
