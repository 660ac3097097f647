cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport buffers
from pycoll.transport.core.reducer cimport Reducer

cdef int _NUMBER, _WIDE, _TEXT, _MAX_NDIM
cdef int64_t _EXACT
cdef dict _NUMBERS
cdef set _native_records
cdef object _index, _asarray, _ndarray, _OTHER_LISTS

cpdef bint is_number(x) noexcept
cpdef object as_array(x, name)
cdef object _convert(x, name)
cdef bint _has_own_dtypes(x) except -1
@cython.locals(found=int, foreign=list)
cdef object _from_list(x, name)
@cython.locals(found=int)
cdef int _survey(items, list foreign, int depth) except -1
cdef int _kind_of(item) except -1
cpdef object labels_of(x)
@cython.locals(foreign=list)
cdef object _find_labels(x)
cpdef object native(dtype)
cdef object _made_native(dtype)
cpdef object plain(array)
cdef object operand(array)
cdef bint _is_used_as_it_lies(array) noexcept
@cython.locals(are_packed=bint)
cdef bint overlap(first, second) except -1
cpdef object integer(value, name)
cpdef int rank_in(int size, value, name) except -1
cdef int axis_of(array, value, name) except -1
@cython.locals(length=int64_t)
cdef int64_t row_length(array, int axis) noexcept
@cython.locals(listed=list)
cdef list counts_for(int size, counts)
@cython.locals(total=object)
cpdef int require_total(list counts, rows) except -1
cpdef object target_of(out, name)
cdef int _require_own_memory(out, array, name) except -1
cdef bint has_shape(array, int ndim, int64_t *dims) noexcept
cdef bint has_dtype(array, dtype) except -1
cdef object misfit(target, dtype, int ndim, int64_t *dims)
cdef object place(target, dtype, int ndim, int64_t *dims, source)
cdef bint takes(target, dtype, int ndim, int64_t *dims) except -1
cpdef object deliver(result, target, out, like)
cdef object swapped(array)
cdef int require_scalar(target) except -1
cpdef object deliver_scalar(value, target, out)
cdef object _in_dtype(number, dtype)
cpdef object to_accumulator(value, Reducer reducer, name)
