from libc.stdint cimport int64_t

cdef int64_t *site() noexcept
cdef void *shared() noexcept
