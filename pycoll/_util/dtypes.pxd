cimport cython

from pycoll._util cimport ndarrays as nd

@cython.locals(code=int, parts=list, field=tuple)
cpdef object key_of(dtype)
@cython.locals(found=list)
cdef list names_in(dtype)
@cython.locals(index=Py_ssize_t)
cdef bint are_unchanged(list names) except -1
cdef bint are_same(first, second) except -1
