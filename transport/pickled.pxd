cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system

cdef int64_t OUT_OF_BAND_NBYTES, ALL, _MARK
cdef object _dumps, _loads, _ndarray, _PickleBuffer
cdef bint _had_buffers


@cython.final
@cython.no_gc
cdef class Pickled:
    cdef readonly object data
    cdef list table, buffers, room
    cdef int64_t most

    cdef int add(self, data) except -1
    @cython.locals(total=int64_t, length=int64_t)
    cpdef int64_t buffer_nbytes(self) except -1
    cdef bytes with_table(self)
    @cython.locals(length=int64_t)
    cdef int make_room(self) except -1
    cdef Pickled as_received(self)
    cdef object load(self)


@cython.locals(made=Pickled)
cdef Pickled of(data, table)
@cython.locals(made=Pickled, expects_arrays=bint)
cdef Pickled dump(value, int64_t most)
cdef Pickled parse(data)
@cython.locals(part=Pickled)
cdef bint reuse_memory(list parts) except -1
