"""The binding of src/accumulator.h. `accumulator.py` says what it does."""

from pycoll._util cimport ndarrays as nd

cdef extern from "accumulator.h" nogil:
    enum: PC_DIGITS, PC_MOST_ADDENDS
    int pc_sum_exactly(const double *, size_t, unsigned char *, int)

cdef extern from "vectors.h":
    int pc_vector_level()

cdef int LEVEL = pc_vector_level()
cdef size_t KEEP_GIL_LENGTH = 32768


def sum_exactly(values, int level=-1):
    if not (nd.is_simple(values) and values.dtype == float and nd.size(values) <= PC_MOST_ADDENDS):
        raise ValueError(f"this takes a packed array of at most {PC_MOST_ADDENDS} float64s")
    cdef const double *first = <double *>nd.address(values)
    cdef size_t count = nd.size(values)
    cdef unsigned char[4 * PC_DIGITS] total
    cdef int others
    level = level if 0 <= level < LEVEL else LEVEL
    if count <= KEEP_GIL_LENGTH:
        others = pc_sum_exactly(first, count, total, level)
    else:
        with nogil:
            others = pc_sum_exactly(first, count, total, level)
    return int.from_bytes(total[:sizeof(total)], "little", signed=True), others
