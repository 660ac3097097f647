"""What compiled code asks of NumPy arrays. `ndarrays.py` says what each function does."""

from cpython.buffer cimport PyBuffer_IsContiguous
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Next
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.string cimport memset

from typing import Any

import numpy
from numpy.typing import NDArray

cdef extern from "<sys/mman.h>":
    enum: MADV_HUGEPAGE
    int madvise(void *, size_t, int)

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_Descr
    ctypedef struct PyArray_ArrayDescr:
        PyArray_Descr *base
    ctypedef struct PyArrayObject
    ctypedef Py_ssize_t npy_intp
    enum: NPY_ARRAY_WRITEABLE, NPY_HALF, NPY_INT64, NPY_UINT8
    enum: NPY_MAXDIMS
    PyTypeObject PyArray_Type, PyGenericArrType_Type

    int PyArray_ImportNumPyAPI() except -1
    object PyArray_DescrFromType "(PyObject *)PyArray_DescrFromType"(int)
    object PyArray_DescrFromScalar "(PyObject *)PyArray_DescrFromScalar"(object)
    object PyArray_DescrNew "(PyObject *)PyArray_DescrNew"(PyArray_Descr *)
    PyObject *PyDataType_FIELDS(PyArray_Descr *)
    PyArray_ArrayDescr *PyDataType_SUBARRAY(PyArray_Descr *)
    void PyArray_ScalarAsCtype(object, void *)
    object PyArray_Scalar(void *, PyArray_Descr *, PyObject *)
    # These two steal their reference to the dtype, and to the base.
    object PyArray_NewFromDescr(
        PyTypeObject *, PyArray_Descr *, int, npy_intp *, npy_intp *, void *, int, PyObject *
    )
    int PyArray_SetBaseObject(PyArrayObject *, object) except -1

Array, Bytes, DType, Words = NDArray[Any], NDArray[numpy.uint8], numpy.dtype[Any], Any

PyArray_ImportNumPyAPI()
ARRAY_TYPE = &PyArray_Type

cdef enum:
    KEEP_GIL_NBYTES = 1 << 18
    PAGE = 4096

cdef list BY_CODE = [PyArray_DescrFromType(code) for code in range(NPY_HALF + 1)]
cdef object BYTE = BY_CODE[NPY_UINT8], WORD = BY_CODE[NPY_INT64]


cdef inline object new_array(kind, int count, int64_t *shape, const char *data, int flags):
    Py_INCREF(kind)
    return PyArray_NewFromDescr(
        &PyArray_Type, <PyArray_Descr *>kind, count, <npy_intp *>shape, NULL, <void *>data, flags, NULL
    )


cdef inline object borrowed(kind, int64_t length, const char *data, int flags, owner):
    array = new_array(kind, 1, &length, data, flags if data else 0)
    if data and owner is not None:
        Py_INCREF(owner)
        PyArray_SetBaseObject(<PyArrayObject *>array, owner)
    return array


cdef bint holds_fields(PyArray_Descr *kind) noexcept:
    while PyDataType_SUBARRAY(kind):
        kind = PyDataType_SUBARRAY(kind).base
    return nd_has_fields(<object>kind)


cdef object copy_with_fields(kind):
    cdef PyObject *fields = PyDataType_FIELDS(<PyArray_Descr *>kind)
    cdef PyObject *field
    cdef Py_ssize_t position = 0
    while PyDict_Next(<object>fields, &position, NULL, &field):
        if holds_fields(<PyArray_Descr *>PyTuple_GET_ITEM(<object>field, 0)):
            return kind.newbyteorder("|")  # a deep copy, which takes several times as long
    return PyArray_DescrNew(<PyArray_Descr *>kind)


cpdef object unshared(kind):
    return copy_with_fields(kind) if nd_has_fields(kind) else kind


cdef object dtype_of(int code):
    return BY_CODE[code]


cdef object empty(kind, int count, int64_t *shape):
    return new_array(kind, count, shape, NULL, 0)


cdef object vector(kind, int64_t length):
    return new_array(kind, 1, &length, NULL, 0)


cdef object zero_words(int64_t count):
    array = vector(WORD, count)
    memset(address(array), 0, 8 * count)
    return array


cdef object view(const char *data, int64_t length, owner):
    """Raw memory as bytes. It keeps `owner` alive."""
    return borrowed(BYTE, length, data, NPY_ARRAY_WRITEABLE, owner)


def at(size_t start, kind, shape, strides, owner):
    cdef npy_intp[NPY_MAXDIMS] lengths, steps
    cdef int axis, count = len(shape)
    if count > NPY_MAXDIMS:
        raise ValueError(f"an array has at most {NPY_MAXDIMS} dimensions, not {count}")
    for axis in range(count):
        lengths[axis], steps[axis] = shape[axis], 0 if strides is None else strides[axis]
    Py_INCREF(kind)
    array = PyArray_NewFromDescr(
        &PyArray_Type, <PyArray_Descr *>kind, count, lengths, NULL if strides is None else &steps[0],
        <void *>start, NPY_ARRAY_WRITEABLE, NULL,
    )
    Py_INCREF(owner)
    PyArray_SetBaseObject(<PyArrayObject *>array, owner)
    return array


cdef object span(array, int64_t start, int64_t length):
    return typed(array, BYTE, start, length)


cdef object of_memory(view):
    cdef Py_buffer *memory = PyMemoryView_GET_BUFFER(view)
    if not PyBuffer_IsContiguous(memory, b"A"):
        return None
    cdef int flags = 0 if memory.readonly else NPY_ARRAY_WRITEABLE
    return borrowed(BYTE, memory.len, <char *>memory.buf, flags, view)


cdef object from_bytes(bytes data):
    return borrowed(BYTE, len(data), PyBytes_AS_STRING(data), 0, data)


cdef object typed(data, kind, int64_t start, int64_t length):
    cdef int flags = NPY_ARRAY_WRITEABLE if is_writable(data) else 0
    return borrowed(kind, length, address(data) + start * itemsize(kind), flags, data)


cdef int copy_bytes(into, source, int64_t start) except -1:
    cdef char *to = address(into)
    cdef char *data = address(source) + start
    cdef size_t length = nbytes(into)
    if length <= KEEP_GIL_NBYTES:
        memcpy(to, data, length)
    else:
        with nogil:
            memcpy(to, data, length)
    return 0


cdef int copy_field(into, source, int64_t start, int64_t length) except -1:
    cdef char *to = address(into)
    cdef char *data = address(source)
    cdef int64_t at = start, end = nbytes(into), stride = itemsize(dtype(into))
    while at < end:
        if length == 12:  # the usual one, which then needs no call
            memcpy(to + at, data + at, 12)
        else:
            memcpy(to + at, data + at, length)
        at += stride
    return 0


cdef void choose_bytes(into, flags, unsigned char yes, unsigned char no) noexcept:
    cdef unsigned char *to = octets(into)
    cdef unsigned char *given = octets(flags)
    cdef int64_t index
    for index in range(nbytes(into)):
        to[index] = yes if given[index] else no


cdef object blank(int64_t length):
    cdef npy_intp stride = 0
    Py_INCREF(BYTE)
    return PyArray_NewFromDescr(
        &PyArray_Type, <PyArray_Descr *>BYTE, 1, <npy_intp *>&length, &stride, <void *>BYTE, 0, NULL
    )


cdef inline char *start_of_bytes(data) noexcept:
    return PyBytes_AS_STRING(data) if type(data) is bytes else PyByteArray_AS_STRING(data)


cdef object new_bytes(int64_t length, bint is_writable):
    cdef object data
    if is_writable:
        data = PyByteArray_FromStringAndSize(NULL, length)
    else:
        data = PyBytes_FromStringAndSize(NULL, length)
    cdef char *start = start_of_bytes(data)
    if length >= HUGE_FROM_NBYTES:
        madvise(start + (-<size_t>start & PAGE - 1), length - PAGE, MADV_HUGEPAGE)
    return data


cdef object of_bytes(data):
    return borrowed(BYTE, len(data), start_of_bytes(data), NPY_ARRAY_WRITEABLE, data)


cdef bytes read_bytes(int64_t *source, int64_t first, int64_t length):
    return PyBytes_FromStringAndSize(<char *>(source + first), length)


cdef int write_bytes(int64_t *into, int64_t first, bytes data) except -1:
    memcpy(into + first, PyBytes_AS_STRING(data), len(data))
    return 0


cdef bytes join(int64_t *head, int64_t count, array):
    cdef int64_t length = nbytes(array)
    cdef bytes joined = PyBytes_FromStringAndSize(NULL, 8 * count + length)
    memcpy(PyBytes_AS_STRING(joined), head, 8 * count)
    if length:
        memcpy(PyBytes_AS_STRING(joined) + 8 * count, address(array), length)
    return joined


cdef bint is_scalar(x) noexcept:
    return PyObject_TypeCheck(x, &PyGenericArrType_Type)


cdef int store_scalar(scalar, int64_t *into, int64_t first) except -2:
    kind = PyArray_DescrFromScalar(scalar)
    cdef int code = code_of(kind) if itemsize(kind) <= 16 else -1
    if code >= 0:
        into[first] = into[first + 1] = 0
        PyArray_ScalarAsCtype(scalar, into + first)
    return code


cdef object load_scalar(int code, int64_t *source, int64_t first):
    cdef long double[2] aligned
    memcpy(aligned, source + first, 16)
    kind = BY_CODE[code]
    return PyArray_Scalar(aligned, <PyArray_Descr *>kind, NULL)
