cimport cython

from pycoll._adapters.mpi4py cimport specs
from pycoll._adapters.mpi4py.specs cimport Message
from pycoll._adapters.mpi4py.state cimport State

@cython.locals(message=Message)
cdef bint bcast(State state, buf, root) except -1
@cython.locals(sent=Message, received=Message, is_in_place=bint)
cdef bint scatter(State state, sendbuf, recvbuf, root, bint is_vector) except -1
cdef bint gather(State state, sendbuf, recvbuf, root, bint is_vector) except -1
cdef bint allgather(State state, sendbuf, recvbuf, bint is_vector) except -1
@cython.locals(received=Message, receives=bint)
cdef bint _gather(State state, str name, sendbuf, recvbuf, int root, bint is_vector) except -1
cdef bint alltoall(State state, sendbuf, recvbuf, bint is_vector) except -1
cdef bint alltoall_typed(State state, sendbuf, recvbuf) except -1
cdef bint _exchange(State state, Message sent, Message received) except -1
