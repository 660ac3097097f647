cimport cython
from libc.stdint cimport int64_t, uint64_t

from pycoll._system cimport stacks
from pycoll._util cimport ndarrays as nd

cdef int64_t _COUNT, _DIGEST, _FORGOTTEN, _ENTRIES_AT, ENTRY_WORDS, _DIMS_AT, _MAX_NDIM
cdef int64_t _TEXTS_AT, _TEXTS, _TEXT_WORDS, _ENTRIES, _REFUSED, _guards
cdef int64_t _SITES_AT, _SITES, _SITE_WORDS, _SITE_SHIFT
cdef uint64_t _MULTIPLIER, _MASK

cdef int64_t guards_entered() noexcept
@cython.locals(mixed=uint64_t)
cdef int64_t mix(int64_t digest, int64_t word) noexcept


@cython.final
cdef class Signature:
    cdef readonly str name
    cdef readonly int64_t traits, name_index
    cdef readonly int64_t kind
    cdef public int64_t seed
    cdef bint has_shape
    cdef readonly bytes template


cdef void describe(Signature signature, array, uint64_t omitted, int64_t *entry) noexcept


@cython.final
cdef class CallLog:
    cdef object _memory, _next
    cdef int64_t *_words
    cdef readonly int64_t guards

    cdef int64_t last(self) noexcept
    cpdef int64_t append(self, Signature signature, array, uint64_t omitted) except -1
    cdef int64_t commit(self, Signature signature, int64_t *entry) noexcept
    cdef void _write_text(self, Signature signature, int64_t at) noexcept
    cdef int64_t site_of(self, int64_t number) noexcept
    cdef int64_t label(self, int64_t number, int64_t *into, int64_t first, bint is_whole) noexcept
