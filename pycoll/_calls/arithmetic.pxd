cimport cython

from pycoll._calls cimport arguments
from pycoll._runtime cimport router
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll.transport.core.reducer cimport Reducer

cdef dict _OPERATORS, _ON_BOOLS
cdef tuple _ORDERS
cdef object _add, _multiply

cpdef object _fold(pairwise, list values)

@cython.locals(exact=bint, real=bint, is_ring=bint)
cdef object fold_numbers(Route route, op, list values, sample)

cdef object _kind_of(number)

@cython.locals(reducer=Reducer)
cdef object fold_typed(Route route, op, initial, list values)

@cython.locals(reducer=Reducer)
cdef object fold_mixed(Route route, op, list values)

@cython.locals(count=Py_ssize_t)
cdef object _fold_promoting(Route route, op, list values)

@cython.locals(keys=list, best=int, index=int)
cdef int extreme(list values, bint least) except -1
