cimport cython
from libc.stdint cimport int64_t

from pycoll._adapters.mpi4py cimport encoding
from pycoll._adapters.mpi4py.state cimport State
from pycoll._calls cimport ragged, reductions, scalars, spread
from pycoll._runtime cimport header, router
from pycoll._runtime.engine cimport Engine
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system

cdef object DECLINED, _Op, _SUM, _MIN, _MAX
cdef int64_t _ARRAY, _ENCODED, _MOST_RANKS, _MOST_NBYTES
cdef dict _ON_ARRAYS

cdef object bcast(State state, obj, root)
cdef object scatter(State state, objects, root)
cdef object _gather(Engine engine, str name, bytes data, int root, int how_many)
cdef object gather(State state, str name, obj, root)
cdef object alltoall(State state, objects)
@cython.locals(data=bytes, values=list, count=int, is_prefix=bint)
cdef object fold(State state, str name, obj, op, root)
cdef object _fold_once(Engine engine, op, bytes data)
cdef bint _is_pure(op) except -1
@cython.locals(least=int64_t)
cdef bint _are_scalars(Engine engine) noexcept
@cython.locals(equal=bint)
cdef bint _are_equal(Engine engine) noexcept
@cython.locals(nbytes=int64_t)
cdef bint _are_too_many(Engine engine) noexcept
@cython.locals(is_pythons=bint)
cdef bint _is_scalar(obj) except -1
cdef object _op_on(obj, op)
@cython.locals(half=int)
cdef object _tree(op, list values, int first, int count)
@cython.locals(is_open=bint, end=int, count=int)
cdef object _prefix(op, list values, int rank)
