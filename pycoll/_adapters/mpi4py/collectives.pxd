cimport cython

from pycoll._adapters.mpi4py cimport encoding, folds, moves, objects
from pycoll._adapters.mpi4py.state cimport State
from pycoll._calls cimport collective

cdef bint _EVEN, _VECTOR
cdef dict _PLAIN

@cython.locals(state=State)
cdef object _plain(comm, str name)
@cython.locals(state=State, was_made=bint)
cdef object _unless(result, comm, str name, tuple arguments)
cdef bint _barrier(State state) except -1
