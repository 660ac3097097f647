cimport cython
from libc.stdint cimport int64_t

from pycoll._adapters.mpi4py cimport messages
from pycoll._adapters.mpi4py.messages cimport Message
from pycoll._adapters.mpi4py.state cimport State
from pycoll._calls.ragged cimport Exchange, Gather, Ragged
from pycoll._calls.spread cimport Spread
from pycoll._runtime cimport repeats, router
from pycoll._runtime.engine cimport Engine
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system

cdef object _BYTE


cdef class _Spreading(Spread):
    cdef object deliver(self, output)


cdef class _Gathering(Gather):
    cdef Message received
    cdef bint in_place

    cdef int expect(self, Message received, bint in_place) except -1
    cdef int place(self) except -1
    cdef object conclude(self)


cdef class _Exchanging(Exchange):
    cdef Message received

    cdef int expect(self, Message received) except -1
    cdef int place(self) except -1
    cdef object conclude(self)


@cython.locals(call=_Spreading)
cdef object _spread(Engine engine, bint cuts, source, int root, list counts, out)
cdef int _receive_part(Engine engine, bint cuts, int root, Message received) except -1
cdef bint bcast(State state, buf, root) except -1
@cython.locals(kept=Message)
cdef bint scatter(State state, sendbuf, recvbuf, root, bint is_vector) except -1
@cython.locals(nbytes=int64_t, fits=bint)
cdef int _place(Ragged call, Message received, bint in_place) except -1
@cython.locals(at=int64_t)
cdef list _parts_to_write(Ragged call)
cdef int _write(Message received, list parts) except -1
cdef bint gather(State state, sendbuf, recvbuf, root, bint is_vector) except -1
cdef bint allgather(State state, sendbuf, recvbuf, bint is_vector) except -1
@cython.locals(call=_Gathering, received=Message, sent=Message, receives=bint)
cdef bint _gather(State state, str name, sendbuf, recvbuf, int root, bint is_vector) except -1
@cython.locals(call=_Exchanging)
cdef bint alltoall(State state, sendbuf, recvbuf, bint is_vector) except -1
