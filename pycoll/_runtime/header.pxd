cimport cython
from libc.stdint cimport int64_t

from pycoll._util cimport dtypes, system
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport pickled
from pycoll.transport.pickled cimport Pickled

cdef int ARRAY, SPLIT_ARRAY, SCALAR, VALUE, PICKLED_DATA, SHORT_WORDS
cdef int _BOOL, _INT, _FLOAT, _COMPLEX, _PAIR, _OTHER
cdef int64_t _MARK, _MAPPED, _MOST_WORDS
cdef list _DTYPES
cdef dict _pickles, _known
cdef object _anywhere, _dumps, _loads

cdef int store_scalar(x, int64_t *into, int64_t first) except -2
cdef bint _fits_word(x) except -1
cdef bint fits_record(x) except -1
cdef int64_t _first_word(int64_t form, int64_t code, int64_t ndim, int64_t axis, int64_t count) noexcept
cdef Pickled pack(array, bint is_scalar)
cdef object unpack(Pickled packed)
cdef object load_scalar(int code, int64_t *source, int64_t first)
cdef object numpy_dtype(int code)
cdef object _dtype_of_scalar(int code)
cdef object stack_scalars(int64_t *records, int64_t count)
cdef bytes _pickle_of(dtype)
cdef tuple _unpickled(bytes data)


@cython.final
cdef class Header:
    cdef object memory, dtype, _coded_dtype, _labels
    cdef list _coded_names
    cdef tuple _last
    cdef bytes _dtype_pickle, _last_pickle
    cdef int64_t *words
    cdef int64_t *dims
    cdef int form, code, ndim, axis
    cdef bint is_mapped
    cdef int64_t count, _size, _capacity

    cdef void _point(self) noexcept
    cdef int _begin(self, int64_t form, int64_t code, int64_t ndim, int64_t axis, int64_t count) except -1
    cdef int open(self) except -1
    cdef int _end_with(self, bytes data, int64_t at) except -1
    @cython.locals(form=int, end=int64_t, data=bytes)
    cdef int describe(self, array, int axis, list counts, labels) except -1
    cdef bytes _pickled_dtype(self)
    cdef int hold(self, value) except -1
    cdef void note_mapped(self) noexcept
    @cython.locals(count=int64_t, index=int64_t)
    cdef int announce_pickle(self, int64_t nbytes, list table) except -1
    cdef list table(self)
    cdef int load(self, int64_t *source, int64_t first) except -1
    cdef int parse(self) except -1
    cdef object labels(self)
    cdef bint is_array(self) noexcept
    cdef object value(self)
    cdef int64_t reported_nbytes(self, int64_t data_nbytes) except -1
    cdef bint equals(self, Header other) noexcept
