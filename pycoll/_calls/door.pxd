cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport (
    arguments, collective, consensus, derived, exchanges, forms, ghosts, halos, inline, messages,
    pickles, ragged, reductions, rooted, scalars,
)
from pycoll._calls.collective cimport Collective
from pycoll._calls.ghosts cimport Forest, Side
from pycoll._calls.messages cimport Receive, SendReceive
from pycoll._calls.pickles cimport Sent
from pycoll._runtime cimport header, matcher, progress, router
from pycoll._runtime cimport worker as workers
from pycoll._runtime.call cimport Call
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport pickled, typemaps
from pycoll.transport.buffers cimport Buffer
from pycoll.transport.pickled cimport Pickled

cdef object _BYTE
cdef int64_t _COPIED_NBYTES


@cython.final
cdef class Door:
    cdef Engine _engine
    cdef bint _is_shut
    cdef readonly int rank, size
    cdef readonly object name

    cdef bint is_closed(self) noexcept
    cdef inline Engine _open(self)
    cdef int _refuse_use(self) except -1
    cpdef object fold(self, str name, x, op, root, out, bint blocking)
    @cython.locals(is_bare=bint)
    cdef object _fold_array(self, str name, x, op, root, out, bint blocking)
    @cython.locals(route=Route, typed=Route, call=Call, is_plain=bint)
    cdef object _fold_scalar(self, str name, x, op, root, out, bint blocking)
    cdef object exscan(self, x, op, initial, out, bint blocking)
    cpdef object reduce_scatter(self, x, op, counts, out, bint blocking)
    cdef object cumsum(self, x, axis)
    cdef object arg_extreme(self, str name, x)
    cdef object exact_sum(self, x)
    cpdef object barrier(self, bint blocking)
    cdef object bcast(self, x, root, out, bint blocking)
    cdef object scatter(self, x, root, counts, axis, out, bint blocking)
    cdef object _from_root(self, str name, x, root, counts, axis, out, bint blocking)
    cdef Call _build_from_root(self, str name, x, root, counts, axis, out, Buffer sink)
    @cython.locals(call=object, rank=int64_t)
    cdef object gather(self, str name, x, root, axis, out, bint counted, bint blocking)
    @cython.locals(receives=bint)
    cdef object _gather_scalar(self, str name, x, int root, axis, out, bint counted, bint blocking)
    cdef object alltoall(self, x, counts, axis, join, out, bint counted, bint blocking)
    cdef object halo(self, u, dims, width, periodic, bint blocking)
    cdef dict exchange(self, str name, parts)
    cdef object forward(self, Forest forest, owned, out, bint blocking)
    cdef object reverse(self, Forest forest, values, into, op, bint blocking)
    cpdef object bcast_buffer(self, Buffer data, int root, form, bint blocking)
    cpdef object scatter_buffer(self, Buffer sent, Buffer into, int root, form, bint blocking)
    cdef object _buffer_from_root(self, str name, source, lengths, int root, Buffer into, form, bint blocking)
    cdef object _bytes_from_root(self, str name, source, lengths, int root, out, Buffer sink, form, bint blocking)
    cpdef object gather_buffer(self, str name, sent, Buffer into, int root, form, bint blocking)
    cpdef object alltoall_buffer(self, Buffer sent, Buffer into, form, bint blocking)
    cdef object _make(self, Call call, form, bint blocking)
    cpdef list share(self, str name, value, op_name)
    cdef tuple offset(self, n)
    @cython.locals(sent=Sent)
    cdef object bcast_object(self, value, root)
    cdef object scatter_object(self, values, root)
    cdef object _object_from_root(self, str name, Sent sent, root)
    cpdef object gather_objects(self, str name, value, root)
    cdef object alltoall_objects(self, values)
    cdef object fold_objects(self, str name, value, op, root)
    @cython.locals(call=Call)
    cpdef object fold_objects_by(self, conclude, value, form, bint blocking)
    cdef Pickled bcast_pickle(self, Pickled part, int root)
    cdef Pickled scatter_pickles(self, list parts, int root)
    cdef list gather_pickles(self, str name, Pickled part, int root)
    cdef list alltoall_pickles(self, list parts)
    cpdef object send(self, x, dest, tag, bint blocking)
    cdef object _send(self, x, int peer, int64_t tag, bint blocking)
    cdef object send_object(self, value, dest, tag, bint blocking)
    cpdef object receive(self, source, tag, out, bint with_status, bint blocking)
    @cython.locals(call=SendReceive)
    cdef object send_receive(self, x, dest, source, send_tag, receive_tag, out)
    cdef object probe(self, source, tag, bint blocking)
    cdef int64_t begin_exchange(self, str name, op_name, int root) except -1
    cdef int send_part(self, int64_t tag, x, int dest) except -1
    @cython.locals(call=Receive)
    cdef object receive_part(self, int64_t tag, int source)
    cdef int take_turn(self) except -1
    cdef int end_turn(self) except -1
    cpdef int hand_over(self, bint at_once) except -1


cdef object _packed_if_short(x)
@cython.locals(buffer=Buffer)
cdef object _packed(given)
@cython.locals(buffer=Buffer)
cdef object _bytes_of(given)
cdef bint is_short(value) except -1
cdef int most_buffers() noexcept
cdef Pickled pack(array, bint is_scalar)
cdef object unpack(Pickled packed)
