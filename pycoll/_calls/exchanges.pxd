cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, inline, messages, scalars
from pycoll._calls.collective cimport Collective
from pycoll._calls.messages cimport Receive, Send
from pycoll._runtime cimport matcher, router
from pycoll._runtime.call cimport Call
from pycoll._runtime.engine cimport Engine
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport pickled, typemaps

cdef int64_t _AHEAD_NBYTES
cdef object algorithm


cdef class Parts(Call):
    cdef Engine engine
    cdef str name
    cdef int64_t tag, nbytes
    cdef Py_ssize_t sent, received
    cdef bint started
    cdef list dests, items, sends, receives
    cdef object late

    cdef int bind(self, Engine engine, str name) except -1
    cdef int add(self, int dest, x) except -1
    cdef Send send_of(self, int dest, x)
    @cython.locals(ahead=_Start, send=Send, dest=int, nbytes=int64_t)
    cdef int send_ahead(self) except -1
    @cython.locals(receive=Receive)
    cdef int expect(self, int source) except -1
    @cython.locals(send=Send, receive=Receive)
    cpdef bint advance(self) except -1
    cdef bint _is_sent(self, Send send) except -1
    cdef bint _take(self, Receive receive) except -1
    cdef int release(self) except -1


cdef class _Start(Call):
    cdef str name
    cdef list sends

    @cython.locals(send=Send)
    cpdef bint advance(self) except -1


@cython.locals(send=Send)
cdef object _longest_to_another_host(list sends)
@cython.locals(call=_Start)
cdef _Start _start_for(Parts parts)


cdef class Notices(Collective):
    cdef list held, rounds
    cdef int64_t room

    cdef int bind(self, Engine engine, str name, list dests) except -1
    cpdef bint advance(self) except -1
    cdef int _start_round(self) except -1
    cdef bint _start_rest(self) except -1
    @cython.locals(engine=Engine)
    cdef int _pass(self, sent, received) except -1


@cython.locals(call=Parts, are_ints=bint)
cdef Parts prepare(Engine engine, str name, given)
cdef dict _pickles_of(objects)
@cython.locals(notices=Notices)
cpdef dict run(Engine engine, Parts parts)
@cython.locals(one=int64_t, bits=int64_t, dest=int, everyone=list)
cdef int _expect_by_bits(Engine engine, Parts parts) except -1
