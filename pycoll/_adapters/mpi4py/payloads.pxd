cimport cython

from pycoll._adapters.mpi4py cimport messages
from pycoll._adapters.mpi4py.messages cimport Message


@cython.final
cdef class Room:
    cdef Message message
