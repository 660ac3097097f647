cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd

cdef dict _CODES
cdef int64_t _WORDS, _SITE_SHIFT


@cython.final
cdef class Log:
    cdef readonly object words
    cdef public bint is_paused
    cdef public int64_t known_sites
    cdef public object on_new_site
    cdef int64_t _capacity, _spare, _all_spare
    cdef int64_t *_at

    cpdef int note(
        self, int64_t tag, str kind, int64_t peer, int64_t nbytes, int64_t begin_ns, int64_t end_ns,
        int64_t call, int64_t site=*,
    ) except -1
