cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport typemaps
from pycoll.transport.channel cimport Frame, Lane, Transfer

cdef int64_t _SHORT_FRAGMENT_NBYTES, _LONG_FRAGMENT_NBYTES, _LONG_FROM_NBYTES, _STAGES, _AT_ONCE
cdef object _GOOD, _VOID, _BYTE

cdef class Payloads

cdef int64_t _fragment_nbytes(int64_t nbytes) noexcept


cdef class Sending(Transfer):
    cdef Lane _lane
    cdef list requests
    cdef Py_ssize_t finished
    cdef Sending earlier
    cdef Payloads awaits_trailer_of

    cdef int bind(self, Lane lane, request) except -1
    cdef bint has_left(self) except -1
    cpdef bint test(self) except -1


@cython.final
cdef class _Packing:
    cdef Sending sending
    cdef object _payload, stages
    cdef int64_t start, nbytes

    cdef object next_fragment(self, stage, bint packs)


cdef class _Arriving(Transfer):
    cdef Payloads _payloads
    cdef int64_t _nbytes, _fragment, unmatched, _posted, _landed
    cdef object claimed, into, trailer, verdict, _open
    cdef bint is_staged, is_whole

    cdef void _post(self) except *
    cdef int advance(self) except -1
    cpdef bint test(self) except -1


cdef class Announced(Frame):
    cdef Payloads _payloads
    cdef _Arriving _arriving

    cdef int open(self, Frame frame, Payloads payloads) except -1
    cdef Transfer read(self, into)
    cdef Transfer fill(self, into)


@cython.final
cdef class Payloads:
    cdef Lane lane
    cdef object _comm, _peer, _tag, _sent_tag, _loans, _unmatched, _unconfirmed, _wanted
    cdef dict _busy
    cdef list stages
    cdef bint voided
    cdef _Packing _packing

    @cython.locals(start=int64_t)
    cdef int send(self, Sending sending, payload, bint lent) except -1
    cdef int _send_fragment(self, Sending sending, fragment) except -1
    @cython.locals(packing=_Packing, sending=Sending, is_whole=bint)
    cdef void _pack(self) except *
    @cython.locals(packing=_Packing, stage=object)
    cdef int _finish_packing(self, bint packs) except -1
    @cython.locals(oldest=Sending)
    cdef int confirm(self) except -1
    @cython.locals(oldest=Sending)
    cdef int _send_trailer(self, verdict) except -1
    cdef _Arriving expect(self, int64_t nbytes, bint lent)
    cdef int fetch(self, _Arriving arriving) except -1
    @cython.locals(first=_Arriving)
    cdef bint is_next(self, _Arriving arriving) except -1
    cdef object receive(self, _Arriving arriving, fragment)
    cdef int _note_match(self, _Arriving first) except -1
    cdef object take_stage(self, int64_t nbytes)
    @cython.locals(arriving=_Arriving, index=Py_ssize_t)
    cdef int advance(self) except -1
    cdef bint has_work(self) except -1
    @cython.locals(arriving=_Arriving)
    cdef int abandon(self) except -1
