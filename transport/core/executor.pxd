cimport cython
from libc.stdint cimport int64_t

from pycoll.transport.core.base cimport BaseExecutor, BaseProgram
from pycoll.transport.core.c cimport (
    PC_RAISED, pc_executor, pc_header, pc_program, pc_status, pc_stores
)
from pycoll.transport.core.reducer cimport Reducer
from pycoll.transport.core.link cimport Link
from pycoll.transport.layout cimport Layout


@cython.final
cdef class Program(BaseProgram):
    cdef pc_program c
    cdef readonly bytes code


@cython.final
cdef class Executor(BaseExecutor):
    cdef pc_executor c
    cdef Link _link
    cdef pc_header *_header
    cdef Reducer _reducer
    cdef object _owners, _staged, _short_view
    cdef int64_t _pauses

    cpdef int start(self, Program program, Layout layout, source, result, int step) except -1
    cdef int use(self, Reducer reducer) except -1
    cpdef bint run(self) except -1
    cdef bint attempt(self, Program program, Layout layout, source, result) noexcept
    cdef int attempt_ahead(self, Program program, Layout layout, source) noexcept
    cdef bint attempt_rest(self, Program program, Layout layout, source, result, int step) noexcept
    cdef pc_status _run(self) except PC_RAISED
    cdef int run_until(self, int end) except -1
    cdef int64_t peek(self, int peer) except -2
    cpdef int stop(self) except -1
    cpdef int64_t moves(self) except -1

    cdef inline bint has_observer(self) noexcept:
        return self.log is not None or self.callback is not None

    cdef inline bint is_rung(self) noexcept:
        return self._header != NULL and self._header.doorbell


cdef bint fold_records(Program program, int64_t *records, int count) noexcept
cdef void move(char *into, const char *source, size_t nbytes, bint streams) noexcept nogil
cdef bint prefers_streaming(pc_stores *stores, char *lines, size_t nbytes) noexcept nogil
cdef bint is_reader_far(pc_stores *stores, char *lines, size_t nbytes) noexcept nogil
