from cpython.buffer cimport PyBUF_READ
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.object cimport PyObject, Py_TYPE
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cdef extern from "ndarrays.h":
    bint is_packed "nd_is_packed"(object) noexcept
    bint is_writable "nd_is_writable"(object) noexcept
    int ndim "nd_ndim"(object) noexcept
    int64_t *dims "nd_dims"(object) noexcept
    int64_t size "nd_size"(object) noexcept
    int64_t nbytes "nd_nbytes"(object) noexcept
    int64_t itemsize "nd_itemsize"(object) noexcept
    int code_of "nd_code_of"(object) noexcept
    char *address "nd_data"(object) noexcept
    PyObject *nd_dtype(object) noexcept
    bint nd_has_form(object, object, int, const int64_t *) noexcept
    bint is_plainly_native "nd_is_plainly_native"(object) noexcept
    bint holds_objects "nd_holds_objects"(object) noexcept
    int64_t *strides "nd_strides"(object) noexcept
    char kind_of "nd_kind"(object) noexcept
    bint overlap "nd_overlap"(object, object) noexcept
    bint coincide "nd_coincide"(object, object) noexcept
    bint nd_has_fields(object) noexcept

cdef extern from "Python.h":
    bint has_buffer "PyObject_CheckBuffer"(object) noexcept

cdef enum:
    HUGE_FROM_NBYTES = 4 << 20  # NumPy asks for huge pages for an array this long

cdef void *ARRAY_TYPE

cdef inline bint is_array(x) noexcept:
    return <void *>Py_TYPE(x) == ARRAY_TYPE

cdef inline object dtype(array):
    return <object>nd_dtype(array)

cdef inline bint is_simple(x) noexcept:
    return is_array(x) and is_packed(x) and code_of(<object>nd_dtype(x)) >= 0

cdef inline void copy_line(int64_t *into, int64_t first, int64_t *source) noexcept:
    memcpy(into + first, source, 64)

cdef inline int64_t start_of(array) noexcept:
    return <int64_t>address(array)

cdef inline int64_t *words(array, int64_t first) noexcept:
    return <int64_t *>address(array) + first

cdef inline unsigned char *octets(array) noexcept:
    return <unsigned char *>address(array)

cdef inline object memory_of(array):
    if nbytes(array) <= 1024:
        return PyBytes_FromStringAndSize(address(array), nbytes(array))
    return PyMemoryView_FromMemory(address(array), nbytes(array), PyBUF_READ)

cdef inline void put_item(into, int64_t index, int64_t *source, int64_t first) noexcept:
    cdef int64_t length = itemsize(<object>nd_dtype(into))
    memcpy(address(into) + index * length, source + first, length)

cdef inline void put_bytes(into, int64_t start, source) noexcept:
    if nbytes(source):
        memcpy(address(into) + start, address(source), nbytes(source))

cdef inline int64_t bits_of(double number) noexcept:
    cdef int64_t bits
    memcpy(&bits, &number, 8)
    return bits

cdef inline double float_of(int64_t bits) noexcept:
    cdef double number
    memcpy(&number, &bits, 8)
    return number

cpdef object unshared(kind)
cdef object dtype_of(int code)
cdef object empty(kind, int count, int64_t *shape)
cdef object vector(kind, int64_t length)
cdef object zero_words(int64_t count)
cdef object view(const char *data, int64_t length, owner)
cdef object span(array, int64_t start, int64_t length)
cdef object of_memory(view)
cdef object from_bytes(bytes data)
cdef object typed(data, kind, int64_t start, int64_t length)
cdef int copy_bytes(into, source, int64_t start) except -1
cdef int copy_field(into, source, int64_t start, int64_t length) except -1
cdef void choose_bytes(into, flags, unsigned char yes, unsigned char no) noexcept
cdef object blank(int64_t length)
cdef object new_bytes(int64_t length, bint is_writable)
cdef object of_bytes(data)
cdef bytes read_bytes(int64_t *source, int64_t first, int64_t length)
cdef int write_bytes(int64_t *into, int64_t first, bytes data) except -1
cdef bytes join(int64_t *head, int64_t count, array)
cdef bint is_scalar(x) noexcept
cdef int store_scalar(scalar, int64_t *into, int64_t first) except -2
cdef object load_scalar(int code, int64_t *source, int64_t first)
