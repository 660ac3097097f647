cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, forms, inline
from pycoll._calls.collective cimport Collective
from pycoll._calls cimport arguments
from pycoll._runtime cimport router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport dtypes, system
from pycoll.transport cimport buffers, layout, typemaps
from pycoll.transport.buffers cimport Buffer
from pycoll.transport.core.executor cimport Program

cdef object _BYTE, _WORD
cdef int _WIDTH_AT
cdef int64_t _MAPPED


cdef class Ragged(Collective):
    cdef int axis
    cdef int ndim, stride, ahead
    cdef bint counted, receives, is_staged, is_bytes
    cdef object shaped, joined, dtype
    cdef list widths, counts

    cdef int bind(self, Engine engine, Route route, source, int axis, out, bint counted) except -1
    cdef int announce(self) except -1
    cdef int lay_out_own(self) except -1
    cdef int64_t lay_out(self) except -1
    cpdef bint advance(self) except -1
    @cython.locals(program=Program)
    cdef bint _run_phases(self) except -1
    cdef int _send_lengths(self) except -1
    cdef void _remember(self, Program program) except *
    cdef bint is_usual(self) except -1
    cdef int words_sent(self) except -1
    cdef int64_t rows_from(self, int peer) noexcept
    cdef int64_t itemsize_from(self, int peer, int64_t usual) noexcept
    cdef void place(self) except *
    @cython.locals(nbytes=int64_t, own_at=int64_t)
    cdef int _place_in(self, Buffer sink) except -1
    cdef bint works_in_place(self, view, int64_t own_at) except -1
    cdef int _judge_length(self, Buffer sink, int peer) except -1
    cdef object conclude(self)
    cdef int _widen(self, joined, list widths) except -1
    cdef int take_shape(self, array) except -1
    cdef int release(self) except -1


cdef class Gather(Ragged):
    cdef object named_axis

    @cython.locals(first=int64_t)
    cdef int announce(self) except -1
    cdef int lay_out_own(self) except -1
    cdef int64_t lay_out(self) except -1
    cdef bint works_in_place(self, view, int64_t own_at) except -1
    cdef bint is_usual(self) except -1
    cdef int words_sent(self) except -1
    cdef int _reconcile(self) except -1


cdef class Exchange(Ragged):
    cdef int cut_axis
    cdef int64_t row

    cdef int cut(self, int axis, list counts) except -1
    @cython.locals(is_packed=bint)
    cdef bint _is_mapped(self) noexcept
    cdef int64_t rows_for(self, int peer) except -1
    @cython.locals(longest=int64_t, rows=int64_t)
    cdef int announce(self) except -1
    cdef int _write_own_lengths(self) except -1
    cdef int lay_out_own(self) except -1
    @cython.locals(nbytes=int64_t, longest=int64_t)
    cdef int64_t lay_out(self) except -1
    cdef bint is_usual(self) except -1
    cdef int words_sent(self) except -1
    cdef int _take_widths(self) except -1
    cdef int _require_same_cut(self) except -1


@cython.locals(call=Gather, along=int)
cdef Gather gather(Engine engine, str name, array, int root, axis, out, bint counted)

@cython.locals(call=Exchange, listed=list, join=int)
cdef Call alltoall(Engine engine, x, counts, axis, join_axis, out, bint counted)

cdef Collective gather_bytes(Engine engine, str name, source, int root, Buffer sink)
@cython.locals(call=Gather)
cdef Collective gather_into(Engine engine, Route route, source, Buffer sink)
@cython.locals(call=Exchange)
cdef Collective alltoall_bytes(Engine engine, str name, source, list lengths, Buffer sink)
cdef Route route_of_bytes(Engine engine, str name)
