cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime.engine cimport Engine
from pycoll._util cimport ndarrays as nd

cdef object NOTHING
cdef int64_t AXIS_UNIT
cdef int _AXES_BITS, _SHAPE_BITS

@cython.locals(axes=int, axis=int, bits=int, word=int64_t)
cdef int64_t shape_word(array, int joined) except -2
cdef bint are_alike(Engine engine) noexcept
