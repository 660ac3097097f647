cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, pickles
from pycoll._calls.collective cimport Collective
from pycoll._calls cimport arguments
from pycoll._runtime cimport header, router
from pycoll._runtime.call cimport Call
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport pickled
from pycoll._util cimport system

cdef int64_t _PICKLED, _RAISED


cdef class Consensus(Collective):
    cdef Collective folding
    cdef Collective sharing
    cdef object failure

    cpdef bint advance(self) except -1
    cdef bint _fold(self) except -1
    cdef int _send_record(self) except -1
    cdef int _read_record(self) except -1
    cdef object _pickled_result(self)
    cdef int release(self) except -1


@cython.locals(call=Consensus)
cdef Call settled(Collective folding)
