cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, messages, pickles, reductions
from pycoll._calls.ragged cimport Exchange, Gather, Ragged
from pycoll._calls.spread cimport Spread
from pycoll._faults.calllog cimport Signature
from pycoll._runtime cimport buffers, progress, router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.call cimport Call, Scripted
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system

cdef object _BYTE, _sign


cdef class _Gathering(Gather):
    cdef list outs

    @cython.locals(own_at=int64_t)
    cdef int place(self) except -1
    cdef object conclude(self)


cdef class _Exchanging(Exchange):
    cdef list outs, expected
    cdef object kind

    cdef int place(self) except -1
    cdef object _mismatch(self, int peer)
    cdef object conclude(self)


cpdef object fold(Engine engine, str name, x, op, root, bint blocking)
cpdef object fold_objects(Engine engine, value, form, conclude, bint blocking)
cpdef object reduce_scatter(Engine engine, x, op, counts, out, bint blocking)
cpdef object barrier(Engine engine, bint blocking)
cpdef object bcast(Engine engine, x, root, bint blocking)
cpdef object scatter(Engine engine, list parts, root, out, bint blocking)
@cython.locals(call=Spread)
cdef Call _spread(Engine engine, bint cuts, source, root, out)
@cython.locals(nbytes=int64_t, at=int64_t)
cdef object _joined(list parts)
@cython.locals(nbytes=int64_t)
cdef int _place(Ragged call, list outs, int64_t own_at) except -1
@cython.locals(at=int64_t)
cdef int _conclude(Ragged call, list outs) except -1
cdef list _writable(list outs)
@cython.locals(call=_Gathering, rank=int)
cpdef object gather(Engine engine, x, shapes, root, list outs, bint blocking)
@cython.locals(call=_Exchanging)
cpdef object alltoall(
    Engine engine, list parts, list sent_nbytes, list outs, list expected_nbytes, bint blocking
)
cpdef object send(Engine engine, x, dest, tag)
cpdef object receive(Engine engine, out, source, tag)
cpdef int wait(Engine engine, Call call, stop) except -1
cpdef int set_timeout(Engine engine, double seconds) except -1
