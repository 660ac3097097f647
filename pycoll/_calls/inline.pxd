cimport cython
from libc.stdint cimport int64_t, uint64_t

from pycoll._faults.calllog cimport Signature
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.router cimport Route
from pycoll.transport.buffers cimport Buffer
from pycoll.transport.core.executor cimport Program
from pycoll.transport.layout cimport Layout
from pycoll.transport.typemaps cimport TypeMap

cdef object MISSED, BYTES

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
    cdef object counts
    cdef Signature signature
    cdef Program program
    cdef Layout layout
    cdef TypeMap source_map, output_map
    # Of a gather or an alltoall.
    cdef Route route
    cdef object records, rows
    cdef list listed_rows
    cdef int64_t sent_words, received_words, own_at
    # Of a halo's axis.
    cdef int axis
    cdef int64_t face
    cdef Bound next

    cdef int gives(self, dtype, int ndim, int64_t *dims, bint receives) except -1
    cdef int keep_header(self, Engine engine, Route route, int stride, int sent_words) except -1


cdef Bound remember(
    Engine engine, name, op, int root, Route route, Program program, source, int ndim
)
cdef object repeat(Engine engine, name, op, int root, x, out, bint blocking)
cdef object repeat_cut(Engine engine, name, op, int root, x, counts, out, bint blocking)
cdef Bound remember_ragged(Engine engine, Signature signature, op, int root, Program program, source)
cdef object repeat_ragged(Engine engine, name, int root, x, counts, out, bint counted, bint blocking)
cdef object repeat_bytes(Engine engine, name, int root, x, Buffer sent, Buffer into)
cdef object repeat_pickles(Engine engine, Route route, x, list lengths)
cdef Bound remember_halo(Engine engine, Signature signature, u, uint64_t omitted)
cdef object repeat_halo(Engine engine, u, dims, width, periodic, bint blocking)
cdef Bound remember_rows(
    list slots, Engine engine, name, op, Route route, array, source, output
)
cdef object repeat_rows(list slots, Engine engine, name, op, x, out, bint blocking)
cdef object exchange(Engine engine, Route route, x, bint blocking)
cdef object send(Engine engine, x, int peer, int64_t tag)
cdef object receive(Engine engine, source, tag, out, bint with_status)
