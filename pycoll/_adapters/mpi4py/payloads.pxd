cimport cython

from pycoll._adapters.mpi4py cimport specs
from pycoll.transport cimport typemaps
from pycoll._adapters.mpi4py.specs cimport Message


@cython.final
cdef class Room:
    cdef Message message
