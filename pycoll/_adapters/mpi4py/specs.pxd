cimport cython
from libc.stdint cimport int64_t

from pycoll._adapters.mpi4py cimport datatypes
from pycoll._adapters.mpi4py.datatypes cimport Kind
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport buffers, typemaps
from pycoll.transport.buffers cimport Buffer
from pycoll.transport.typemaps cimport TypeMap

cdef object _BYTE, _IN_PLACE, _BOTTOM, _NOTHING, _Datatype, _index
cdef int64_t _FORGIVEN_NBYTES


@cython.no_gc
cdef class Message(Buffer):
    cdef object data, memory
    cdef list counts, starts
    cdef Kind kind
    cdef int blocks
    cdef int64_t count, start, total, capacity
    cdef bint reachable, joined, is_sent, has_own_block

    @cython.locals(is_ready=bint)
    cdef void open(self, data, datatype, bint writable) except *
    cdef object _export(self, datatype, bint writable)
    cdef int64_t _items_from(self, int64_t offset) except -1
    cdef int cut_evenly(self, int blocks, count, start) except -1
    @cython.locals(first=int64_t, end=int64_t, count=int64_t, place=int64_t, lengths=list, places=list)
    cdef int cut(self, int blocks, counts, starts) except -1
    cdef int _judge_reach(self, int64_t first, int64_t end) except -1
    cdef int64_t count_of(self, int block) except -2
    cdef int64_t start_of(self, int block) except? -2
    cdef int64_t length_of(self, int block) except -2
    cdef Kind kind_of(self, int block)
    cdef int64_t offset_of(self, int block) except? -2
    cdef int leave_out(self, int block) except -1
    cdef int pack_by_mpi(self, int block, data) except -1
    cdef int unpack_by_mpi(self, int block, int64_t count, data) except -1
    cdef object _items(self, Kind kind, int64_t offset, int64_t count)
    cdef object _block(self, int block)
    cdef object packed(self)
    cdef bint is_apart(self, view, source) except -1
    cdef list lengths(self)
    cdef list all_lengths(self)
    @cython.locals(at=int64_t)
    cdef object write(self, data, list lengths)
    cdef object _spec(self, int block, int64_t count)
    cdef object view(self)
    @cython.locals(at=int64_t)
    cdef object read(self)
    cdef object read_block(self, int block)
    cdef void _read_into(self, data, int block) except *
    cdef void write_block(self, int block, data) except *
    cdef object values(self, dtype)
    cdef object read_values(self, dtype)
    cdef int write_values(self, values) except -1


@cython.final
cdef class _Blocks:
    cdef list counts, starts, kinds, lengths
    cdef TypeMap typemap

    cdef bint are_as(self, counts, starts, given) except -1


cdef bint _are_as(values, list known) except -1
cdef Kind _kind_at(given, int block)


@cython.no_gc
cdef class Typed(Message):
    cdef _Blocks known

    @cython.locals(last=_Blocks)
    cdef int take(self, int blocks, counts, starts, given, bint writable) except -1
    cdef object view(self)
    cdef list lengths(self)
    cdef int64_t length_of(self, int block) except -2
    cdef Kind kind_of(self, int block)
    cdef int64_t offset_of(self, int block) except? -2
    cdef int pack_by_mpi(self, int block, data) except -1
    cdef int unpack_by_mpi(self, int block, int64_t count, data) except -1


@cython.locals(message=Typed)
cdef Message typed(spec, int blocks, bint writable)
@cython.locals(code=str)
cdef str _code_of(view)
cdef bint _is_integer(value) except -1
cdef list integers(values, int length)
cdef bint _are_ints(values) except -1
cpdef bint is_in_place(spec) except -1
@cython.locals(message=Message)
cdef Message _read(spec, int blocks, bint writable, bint is_vector)
cdef Message to_send(spec, int blocks=*, bint is_vector=*)
cdef Message to_receive(spec, int blocks=*, bint is_vector=*)
