cimport cython

from pycoll._runtime cimport pacing, progress
from pycoll._runtime.progress cimport Call
from pycoll._util cimport system

cdef list _listed(requests)

@cython.locals(call=Call)
cdef list _unfinished(list calls)

@cython.locals(call=Call)
cdef object _report(list calls)

@cython.locals(call=Call)
cdef list _finish(list calls)
