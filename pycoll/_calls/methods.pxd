from pycoll._calls cimport (
    collective, consensus, derived, forms, ghosts, messages, pickles, ragged, reductions, scalars,
    spread,
)
from pycoll._runtime cimport buffers
from pycoll._runtime.engine cimport Engine

cdef bint _WAITS, _STARTS, _CUTS, _COPIES

cdef object _gather(Engine engine, str name, x, root, axis, out, bint counted, bint blocking)


cdef class Methods:
    cdef readonly Engine _engine
