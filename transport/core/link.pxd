cimport cython

from pycoll.transport.core.c cimport pc_link, pc_sizes


@cython.final
cdef class Sizes:
    cdef pc_sizes c
    cdef readonly size_t part_nbytes, log_at, pipes_at


@cython.final
cdef class Link:
    cdef pc_link c
    cdef list _parts
    cdef dict _windows
    cdef Sizes _sizes
