from pycoll._calls.door cimport Door

cdef bint _WAITS, _STARTS


cdef class GhostPlan:
    cdef Door _door
    cdef object _forest


cdef class Methods:
    cdef readonly Door _door
