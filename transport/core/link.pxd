cimport cython

from pycoll.transport.core.c cimport pc_link, pc_sizes

cdef enum:
    DEFER_FROM_NBYTES = 256 << 10  # a shorter move is over before the progress thread has woken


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
    cdef public bint defers  # long moves are left for the progress thread
    cdef public double linger  # while that thread drives: the seconds that a plan may wait in C
