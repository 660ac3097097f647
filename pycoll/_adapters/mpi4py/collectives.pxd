cimport cython

from pycoll._adapters.mpi4py cimport folds, moves, objects
from pycoll._adapters.mpi4py.state cimport State

cdef bint _EVEN, _VECTOR
cdef dict _PLAIN

@cython.locals(state=State)
cdef object _plain(comm, str name)
cdef object _on_objects(comm, str name, op, root, tuple arguments)
cdef bint _barrier(State state) except -1
