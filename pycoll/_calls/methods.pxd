from pycoll._calls.door cimport Door

cdef bint _WAITS, _STARTS


cdef class Methods:
    cdef readonly Door _door
