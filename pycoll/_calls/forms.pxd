cimport cython
from libc.stdint cimport int64_t

from pycoll._runtime.engine cimport Engine
from pycoll._util cimport ndarrays as nd

cdef object NOTHING

@cython.locals(axes=int, axis=int, bits=int, word=int64_t)
cdef int64_t shape_word(array) except -2
cdef object agree(Engine engine, source)
cdef object _settle(Engine engine, source)
