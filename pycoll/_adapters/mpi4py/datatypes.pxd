cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport typemaps
from pycoll.transport.typemaps cimport TypeMap

cdef object _Datatype, _Op
cdef dict _known, _by_code
cdef list _by_number, _constants
cdef set _CONSTANTS
cdef int64_t _SLOTS


@cython.final
cdef class Folding:
    cdef object dtype, op, ufunc_name


@cython.final
cdef class Kind:
    cdef object datatype, constant, last_op
    cdef Folding last_folding
    cdef int64_t size, extent, offset
    cdef TypeMap typemap
    cdef bint dense, is_committed
    cdef dict foldings
    cdef list fields, last_blocks

    cdef Folding folding(self, op)


cdef bint is_datatype(value) except -1
@cython.locals(kind=Kind)
cdef Kind kind_of(datatype)
@cython.locals(kind=Kind)
cdef Kind _new_kind(datatype)
cdef int call_alone(str method, first, second) except -1
@cython.locals(kind=Kind)
cdef Kind of_code(code)
cdef Kind of_number(int number)
