cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime.engine cimport Engine
from pycoll._runtime.router cimport Route
from pycoll.transport.core.executor cimport Program
from pycoll.transport.layout cimport Layout
from pycoll.transport.typemaps cimport TypeMap

cdef object MISSED

cdef enum:
    REPEAT = 1
    MAX_NDIM = 6

cdef struct Form:
    int ndim
    int64_t nbytes
    int64_t dims[MAX_NDIM]


@cython.final
cdef class Bound:
    cdef object name, op
    cdef int root
    cdef bint reads, receives, in_place, takes_placeholder, lent, is_mapped
    cdef int64_t headers_seen
    cdef Form source, output
    cdef object source_dtype, output_dtype, entry
    cdef list names  # of the fields of both dtypes
    cdef Route route
    cdef Program program
    cdef Layout layout
    cdef TypeMap source_map, output_map

    cdef int gives(self, dtype, int ndim, int64_t *dims, bint receives) except -1


cdef Bound remember(
    Engine engine, name, op, int root, Route route, Program program, source, int ndim
)
cdef object repeat(Engine engine, name, op, int root, x, out, bint blocking)
cdef Bound remember_rows(
    list slots, Engine engine, name, op, Route route, array, source, output
)
cdef object repeat_rows(list slots, Engine engine, name, op, x, out, bint blocking)
cdef object exchange(Engine engine, Route route, x, bint blocking)
cdef object send(Engine engine, x, int peer, int64_t tag)
