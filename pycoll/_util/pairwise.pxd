cdef object _Array

cdef bint _has_array(left, right) except -1
