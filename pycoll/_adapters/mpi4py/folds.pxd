cimport cython
from libc.stdint cimport int64_t

from pycoll._adapters.mpi4py cimport specs
from pycoll._adapters.mpi4py.datatypes cimport Folding
from pycoll._adapters.mpi4py.specs cimport Message
from pycoll._adapters.mpi4py.state cimport State

cdef dict _UFUNCS

cdef object _op_for(State state, Folding folding)
cdef int _require_alike(Message sent, Message received, int64_t count) except -1
@cython.locals(sent=Message, received=Message)
cdef bint fold(State state, str name, sendbuf, recvbuf, op, int root) except -1
cdef bint reduce(State state, sendbuf, recvbuf, op, root) except -1
cdef bint reduce_scatter_block(State state, sendbuf, recvbuf, op) except -1
cdef bint reduce_scatter(State state, sendbuf, recvbuf, recvcounts, op) except -1
cdef int _require_counts(State state, Message sent, Message received, list counts) except -1
cdef int _fold_and_scatter(
    State state, Message sent, Message received, Folding folding, op, counts
) except -1
