cimport cython
from libc.stdint cimport int64_t

from pycoll._faults.calllog cimport Signature
from pycoll._util cimport dtypes, system
from pycoll._util cimport ndarrays as nd
from pycoll.transport.core.executor cimport Program
from pycoll.transport.core.folder cimport Folder

cdef int64_t _RECENT
cdef dict _operations
cdef object _ufunc, _is_pure, _is_from_python, NO_OP


@cython.final
cdef class Route:
    cdef readonly Signature signature
    cdef public Signature loose
    cdef public int64_t dtype_word
    cdef readonly Program header
    cdef readonly bint sends_ahead, own, has_identity, is_mean
    cdef readonly int folded
    cdef readonly object operation, function
    cdef readonly Folder folder
    cdef public bint may_diverge
    cdef public object closing_bcast
    cdef object _make_program
    cdef list _programs

    cpdef Program program(self, int64_t nbytes)
    @cython.locals(program=Program)
    cdef Program program_at(self, int index)


@cython.final
cdef class _Recent:
    cdef object name, dtype, op, detail
    cdef int root
    cdef list names
    cdef Route route


@cython.final
cdef class Router:
    cdef object _plan
    cdef dict _routes
    cdef list _recent

    @cython.locals(recent=_Recent)
    cdef Route route(self, name, dtype, op, int root, detail)
    @cython.locals(route=Route)
    cdef Route _look_up(self, name, dtype, op, int root, detail, int64_t slot)


cpdef object operation_of(op)
cdef object _key_of(function)
cpdef object function_of(op)
cdef object identity_of(op)
cdef Folder folder_for(Route route, op, shape)
