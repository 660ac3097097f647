cimport cython

from pycoll._runtime cimport progress
from pycoll._runtime.call cimport Call
from pycoll._util cimport system

cdef Py_ssize_t _LONG_LIST

cdef list _listed(requests)

@cython.locals(call=Call)
cdef list _unfinished(list calls)

@cython.locals(call=Call)
cdef object _report(list calls)

@cython.locals(call=Call)
cdef list _finish(list calls)

cdef int _leave_hints(requests, list calls) except -1

@cython.locals(call=Call)
cdef int _leave_hint(finished, request, Py_ssize_t index) except -1

@cython.locals(call=Call, index=Py_ssize_t, length=Py_ssize_t, deadline=double)
cdef object _report_by_hint(requests, double seconds_each)

@cython.locals(index=Py_ssize_t)
cdef Py_ssize_t _index_of(Call call, requests) except -2
