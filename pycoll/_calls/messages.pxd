cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport arguments, inline
from pycoll._runtime cimport header, matcher
from pycoll._runtime cimport worker as workers
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.header cimport Header
from pycoll._runtime.matcher cimport Posted
from pycoll._runtime.call cimport Call
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport buffers, pickled, typemaps
from pycoll.transport.channel cimport Frame, Transfer
from pycoll.transport.pickled cimport Pickled

cdef object _BYTE, _new_tuple
cdef int _NOBODY, MOST_BUFFERS

cdef int64_t tag_of(value) except -1
cdef int peer_of(Engine engine, value, name) except -1


cdef class Send(Call):
    cdef Engine engine
    cdef int dest
    cdef int64_t tag, nbytes
    cdef bint blocked, attended, started, is_object
    cdef object given, payload, labels, receipt
    cdef list table
    cdef Transfer transfer

    cdef int bind(self, Engine engine, int dest, int64_t tag, bint blocked, bint attended) except -1
    @cython.locals(is_left=bint)
    cdef int carry(self, x) except -1
    cdef int carry_pickle(self, Pickled given) except -1
    cpdef bint advance(self) except -1
    @cython.locals(stamp=double)
    cdef int start(self) except -1
    cdef int _write_header(self, Header written) except -1
    cdef void attend(self) noexcept
    cdef int release(self) except -1


cdef class Listening(Posted):
    cdef Engine engine
    cdef bint matched
    cdef int64_t nbytes

    @cython.locals(peer=int)
    cdef int listen(self, Engine engine, source, tag) except -1
    cdef object status_now(self)


cdef class Receive(Listening):
    cdef object out, target, out_labels, objection, data, like
    cdef bint with_status, started, lent, patient, keeps_pickle
    cdef int form
    cdef Transfer transfer

    cdef int bind(self, Engine engine, source, tag, out, bint with_status) except -1
    cdef int accept(self, Frame frame, Header known) except -1
    cpdef bint advance(self) except -1
    cdef int start(self) except -1
    cdef bint is_unmatched(self) noexcept
    @cython.locals(part=Pickled)
    cdef object _place(self, Frame frame, Header known)
    cdef int _judge_out(self, sent) except -1
    @cython.locals(is_pickle=bint)
    cdef object _deliver(self)
    cdef int release(self) except -1


cdef class SendReceive(Receive):
    cdef Send sending

    cdef int carry(self, Send sending) except -1
    cpdef bint advance(self) except -1


cdef class Probe(Listening):
    cdef bint blocking

    cdef int bind(self, Engine engine, source, tag, bint blocking) except -1
    cpdef bint advance(self) except -1


@cython.locals(call=Send)
cdef Send send(Engine engine, x, int peer, int64_t tag, bint blocked, bint attended)

cdef Pickled pickle_of(value, bint blocking)

@cython.locals(call=Receive)
cdef Receive receive(Engine engine, source, tag, out, bint with_status, bint blocking)

@cython.locals(call=SendReceive)
cdef SendReceive send_receive(Engine engine, source, tag, out)
cdef object _unpickled(Pickled part)
cdef object _apart_from(target, array)

@cython.locals(call=Probe)
cdef Call probe(Engine engine, source, tag, bint blocking)


cdef class Delivery(Call):
    cdef Engine engine
    cdef double deadline

    cpdef bint advance(self) except -1
