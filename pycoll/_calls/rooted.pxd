cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective
from pycoll._calls.collective cimport Collective
from pycoll._calls cimport arguments, inline
from pycoll._runtime cimport header, router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.header cimport Header
from pycoll._runtime.call cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport dtypes, system
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport buffers, layout, typemaps
from pycoll.transport.buffers cimport Buffer
from pycoll.transport.core.executor cimport Program
from pycoll.transport.layout cimport Layout
from pycoll.transport.typemaps cimport Mapped

cdef object _BYTE
cdef int _SPARE, _AWAIT_ROOT, _TOKEN


cdef class FromRoot(Collective):
    cdef int root
    cdef int64_t nbytes
    cdef object axis
    cdef bint cuts
    cdef list counts
    cdef object given, described, held, labels, objection
    cdef Header header

    cdef int bind(self, Engine engine, Route route, int root, x, out, bint cuts) except -1
    cdef int offer(self) except -1
    @cython.locals(axis=int)
    cdef void examine(self) except *
    @cython.locals(data=Buffer)
    cdef int _take_bytes(self, x) except -1
    cdef bint _fits_view(self, int64_t nbytes) except -1
    cpdef bint advance(self) except -1
    @cython.locals(sender=int, other=int, found=int64_t, repeat=int64_t)
    cdef bint _hear_from_root(self) except -1
    cdef bint _may_repeat(self) noexcept
    cdef int64_t _row_nbytes(self) noexcept
    @cython.locals(program=Program)
    cdef Program _program_for(self, int64_t row)
    cdef Header _header_of(self, int key)
    cdef void _send_header(self) except *
    cdef int _start_header(self) except -1
    cdef bint _start_next(self) except -1
    cdef int _start_bcast(self, data, content, int phase) except -1
    cdef int _start_data(self, bint is_repeat) except -1
    cdef int _lay_out(self, Layout blocks, Program program, int64_t row) except -1
    cdef void remember(self, Program program, int64_t row) except *
    cdef int _require_agreement(self) except -1
    cdef int release(self) except -1


cdef int64_t _rows_for(Header known, int size, int peer) except -1

@cython.locals(call=FromRoot)
cdef FromRoot from_root(Engine engine, str name, x, root, counts, axis, out, Buffer sink)
