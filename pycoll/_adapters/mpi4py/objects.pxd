cimport cython
from libc.stdint cimport int64_t

from pycoll._adapters.mpi4py cimport encoding
from pycoll._adapters.mpi4py.state cimport State
from pycoll._calls cimport door as doors
from pycoll._calls.door cimport Door
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport pickled
from pycoll.transport.pickled cimport Pickled

cdef object DECLINED, _Op, _SUM, _OWN
cdef int64_t _MOST_RANKS, _MOST_NBYTES
cdef dict _ON_ARRAYS, _NAMES

cdef object run(State state, str name, obj, op, root)
cdef object _run(Door door, str name, obj, op, int root)
cdef Pickled _encode(obj)
cdef object _gather(Door door, str name, Pickled data, int root, int how_many)
@cython.locals(rank=int, mask=int, has_children=bint, is_shared=bint)
cdef object _reduce(Door door, obj, op, int root)
cdef object _as_message(obj)
cdef object _from_message(message)
@cython.locals(encoded=Pickled)
cdef object _copy(message, obj)
cdef object _combine(op, left, right)
@cython.locals(data=Pickled, values=list, count=int, record=object)
cdef object _fold(Door door, str name, obj, op)
@cython.locals(result=Pickled)
cdef object _fold_once(Door door, op, Pickled data)
cdef object _name_of(op)
cdef bint _has_pair(list records) noexcept
cdef bint _are_equal(list records) except -1
@cython.locals(nbytes=int64_t)
cdef bint _are_too_many(list records) except -1
@cython.locals(is_pythons=bint, is_bare=bint)
cdef bint _is_scalar(obj) except -1
cdef object _op_on(obj, op)
@cython.locals(half=int)
cdef object _tree(op, list values, int first, int count)
@cython.locals(is_open=bint, end=int, count=int)
cdef object _prefix(op, list values, int rank)
