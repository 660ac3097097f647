cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport.layout cimport Layout


@cython.final
cdef class Scratch:
    cdef Layout layout, header_layout, records
    cdef object sent, received, dims, bound
    cdef int progress
    cdef list headers
    cdef int64_t headers_seen
