# What the shortcuts ask of NumPy arrays.

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject

cdef enum:
    MAX_NDIM = 5  # what the ledger records of a shape
    BFLOAT16 = 24  # its number in a description

cdef PyTypeObject *NDARRAY = <PyTypeObject *>cnp.ndarray
cdef list DTYPES = [cnp.PyArray_DescrFromType(kind) for kind in range(BFLOAT16)] + [None]


def set_bfloat16(cnp.dtype dtype not None):
    DTYPES[BFLOAT16] = dtype


cdef inline bint is_plain(x) noexcept:
    return (
        Py_TYPE(x) == NDARRAY
        and cnp.PyArray_CHKFLAGS(<cnp.ndarray>x, cnp.NPY_ARRAY_CARRAY_RO)
        and cnp.PyArray_NDIM(<cnp.ndarray>x) <= MAX_NDIM
    )


cdef inline int64_t nbytes_of(x) noexcept:
    cdef int64_t nbytes = cnp.PyArray_ITEMSIZE(<cnp.ndarray>x)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(<cnp.ndarray>x)):
        nbytes *= cnp.PyArray_DIM(<cnp.ndarray>x, axis)
    return nbytes


cdef inline bint is_open(out, x) noexcept:
    """No `out`, or a plain writable one that lies apart from `x`."""
    if out is None:
        return True
    if not is_plain(out) or not cnp.PyArray_CHKFLAGS(<cnp.ndarray>out, cnp.NPY_ARRAY_WRITEABLE):
        return False
    return (
        x is None
        or data_of(out) + nbytes_of(out) <= data_of(x)
        or data_of(x) + nbytes_of(x) <= data_of(out)
    )


cdef inline bint is_in_place(out, x) noexcept:
    return (
        is_open(out, None)
        and data_of(out) == data_of(x)
        and nbytes_of(out) == nbytes_of(x)
    )


cdef inline bint describe(x, int64_t *head) noexcept:
    """Write the head of pycoll/_calls/description.py, if the array has its simple form."""
    if not is_plain(x) or not cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>x):
        return False
    cdef int axis, ndim = cnp.PyArray_NDIM(<cnp.ndarray>x), kind = cnp.PyArray_TYPE(<cnp.ndarray>x)
    if <PyObject *>cnp.PyArray_DESCR(<cnp.ndarray>x) == PyList_GET_ITEM(DTYPES, BFLOAT16):
        kind = BFLOAT16
    elif kind > cnp.NPY_CLONGDOUBLE and kind != cnp.NPY_FLOAT16:
        return False
    head[0] = kind | ndim << 8
    for axis in range(3):
        head[1 + axis] = cnp.PyArray_DIM(<cnp.ndarray>x, axis) if axis < ndim else 0
    return 1 <= ndim <= 3


def bytes_of(x):
    """A vector of numbers as bytes; `None` for anything else."""
    if not is_plain(x) or cnp.PyArray_NDIM(<cnp.ndarray>x) != 1:
        return None
    if cnp.PyArray_TYPE(<cnp.ndarray>x) > cnp.NPY_CLONGDOUBLE:
        return None
    if not cnp.PyArray_CHKFLAGS(<cnp.ndarray>x, cnp.NPY_ARRAY_WRITEABLE):
        return None
    return view_of(data_of(x), nbytes_of(x), x)


cdef inline object dtype_of(x):
    return <object>cnp.PyArray_DESCR(<cnp.ndarray>x)


cdef inline bint fits(out, dtype, int ndim, cnp.npy_intp *shape) noexcept:
    cdef int axis
    if out is None or dtype_of(out) is not dtype or cnp.PyArray_NDIM(<cnp.ndarray>out) != ndim:
        return False
    for axis in range(ndim):
        if cnp.PyArray_DIM(<cnp.ndarray>out, axis) != shape[axis]:
            return False
    return True


cdef extern from "numpy/arrayobject.h":
    object empty_stealing "PyArray_Empty"(int ndim, cnp.npy_intp *shape, cnp.PyArray_Descr *, int)
    void Py_INCREF(object)


cdef inline object place(out, dtype, int ndim, cnp.npy_intp *shape):
    """Where a result goes: `out` if that fits, else a new array."""
    if fits(out, dtype, ndim, shape):
        return out
    Py_INCREF(dtype)
    return empty_stealing(ndim, shape, <cnp.PyArray_Descr *>dtype, 0)


cdef inline int64_t row_length(int ndim, cnp.npy_intp *shape) noexcept:
    cdef int64_t length = 1
    cdef int axis
    for axis in range(1, ndim):
        length *= shape[axis]
    return length
