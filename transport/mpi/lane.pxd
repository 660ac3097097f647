cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport channel
from pycoll.transport.channel cimport Frame, Lane, Transfer

cdef int64_t _EAGER_NBYTES, _PREFIX, _PACE, _UNATTENDED_NBYTES

cdef class MpiLane(Lane)


cdef class _Requests(Transfer):
    cdef Lane lane
    cdef int64_t expected, _finished
    cdef list requests

    cpdef bint test(self) except -1


cdef class _Eager(Frame):
    cdef object _inbox

    cdef Transfer read(self, into)


cdef class _Rendezvous(Frame):
    cdef MpiLane _lane
    cdef int64_t unclaimed, _at
    cdef _Requests _transfer
    cdef list _claimed
    cdef object _into

    cdef int open(self, MpiLane lane, Frame frame) except -1
    cdef int claim(self, message) except -1
    cdef Transfer read(self, into)
    cdef int _receive(self) except -1


cdef class MpiLane(Lane):
    cdef object _comm, _gave_up, _tag, _payload_tag, _outbox, _inbox, _status, _posted
    cdef bint _for_steps
    cdef _Eager _frame
    cdef int _rank, _posted_for
    cdef dict _receives, _unclaimed, _pacers
    cdef list _transfers
    cdef Py_ssize_t _sweep_at

    cdef Transfer send(self, int peer, int64_t *head, int64_t count, payload, bint attended)
    cdef int watch(self, Transfer transfer) except -1
    @cython.locals(transfer=Transfer)
    cdef int _sweep(self) except -1
    @cython.locals(named=bint)
    cdef Frame next(self, int source)
    cdef int _post(self, int source) except -1
    cdef bint _withdraw(self) except -1
    @cython.locals(source=int)
    cdef Frame _open_inbox(self)
    @cython.locals(frame=_Rendezvous)
    cpdef int advance(self) except -1
    cpdef bint is_idle(self) except -1
    cpdef bint has_frame(self, int peer) except -1
    cpdef bint gave_up(self, int peer, int64_t number) except -1
