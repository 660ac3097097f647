cimport cython
from libc.stdint cimport int64_t

from pycoll._faults.calllog cimport Signature
from pycoll._util cimport dtypes, system
from pycoll._util cimport ndarrays as nd
from pycoll.transport.core.executor cimport Program
from pycoll.transport.core.reducer cimport Reducer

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
    cdef readonly Reducer reducer
    cdef public bint may_diverge, is_rooted
    cdef public int root, heard
    cdef public object closing_bcast, listeners, identity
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
    cdef readonly object planner
    cdef dict _routes
    cdef list _recent

    cdef Route untyped(self, name, int root)
    cdef Route untyped_with(self, name, op_name, int root)
    cdef Route meeting(self, name)
    cdef Route bcast(self, int root, content)
    cdef Route along_axis(self, name, dtype, int root, axis)
    cdef Route alltoall(self, dtype, cut_axis, int join_axis)
    cdef Route halo(self, dtype, grid)
    cdef Route among_neighbours(self, name, dtype, op, neighbours)
    cdef Route reduction(self, name, dtype, op, int root, variant=*)
    cdef Route reduce_scatter(self, dtype, op, counts)
    @cython.locals(recent=_Recent)
    cdef Route _route(self, name, dtype, op, int root, detail)
    @cython.locals(route=Route)
    cdef Route _look_up(self, name, dtype, op, int root, detail, int64_t slot)


cpdef object operation_of(op)
cdef object _key_of(function)
cpdef object function_of(op)
cdef object identity_of(op)
cdef Reducer reducer_for(Route route, op, shape)
