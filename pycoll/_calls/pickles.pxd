cimport cython
from libc.stdint cimport int64_t

from pycoll._calls cimport collective, inline, ragged, rooted
from pycoll._calls.collective cimport Collective
from pycoll._calls.rooted cimport FromRoot
from pycoll._runtime cimport router
from pycoll._runtime.engine cimport Engine
from pycoll._runtime.router cimport Route
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport buffers, pickled, typemaps
from pycoll.transport.buffers cimport Buffer
from pycoll.transport.pickled cimport Pickled

cdef int _BCAST, _SCATTER, _GATHER, _ALLGATHER, _ALLTOALL


cdef class Sent(Buffer):
    cdef object value, _error
    cdef int count
    cdef list parts, _lengths

    @cython.locals(most=int64_t)
    cdef list _dump(self)
    cdef object read_ahead(self)
    @cython.locals(part=Pickled)
    cdef object read(self)
    cdef object _take_error(self)
    cdef list lengths(self)


cdef class _Received(Buffer):
    @cython.locals(start=int64_t, nbytes=int64_t)
    cdef object write(self, data, list lengths)


cdef class Result:
    cdef object of(self, list parts)


cdef class Objects(Result):
    @cython.locals(part=Pickled)
    cdef object of(self, list parts)


cdef class _Only(Result):
    @cython.locals(part=Pickled)
    cdef object of(self, list parts)


cdef class Concluded(Objects):
    cdef object _conclude

    cdef object of(self, list parts)


cdef class Folded(Objects):
    cdef object function
    cdef int count
    cdef bint is_mean

    @cython.locals(values=list)
    cdef object of(self, list parts)


cdef class OnObjects(Collective):
    cdef Collective first
    cdef Result ending
    cdef list sent, received
    cdef int pattern, root
    cdef int64_t buffer_nbytes

    cpdef bint advance(self) except -1
    @cython.locals(part=Pickled, sent=list, received=list)
    cdef bint _start_buffers(self) except -1
    @cython.locals(part=Pickled, nbytes=int64_t)
    cdef object _lay_out_for_all(self, list received)
    cdef object _lay_out_for_some(self, list sent, list received)
    cdef int release(self) except -1


cdef _Received _RECEIVED
cdef Result PICKLES, OBJECTS, OBJECT

cdef object announcement_of(Pickled part)
@cython.locals(sent=Sent)
cdef Sent to_send(value, int count)
@cython.locals(sent=Sent)
cdef Sent already_pickled(list parts, int count)
@cython.locals(part=Pickled)
cdef bint _has_buffers(list parts) except -1
@cython.locals(part=Pickled)
cdef dict _lengths_by_rank(list parts, ranks)
@cython.locals(part=Pickled, arrays=list)
cdef object _buffers_of(list parts)
@cython.locals(call=OnObjects)
cdef Collective _around(Collective first, int pattern, int root, sent, Result ending)
@cython.locals(first=FromRoot)
cdef Collective from_root(Engine engine, str name, x, root, Sent sent, Result ending)
cdef Collective gather_by(Engine engine, Route route, int root, Pickled part, Result ending)
cpdef Collective gather(Engine engine, str name, value, int root)
cdef Collective gather_pickle(Engine engine, str name, Pickled part, int root)
cdef Collective gather_for(Engine engine, conclude, value)
@cython.locals(ending=Folded)
cdef Result folding(Route route, op)
@cython.locals(pattern=int)
cdef object run_gather(Engine engine, Route route, int root, Pickled part, Result ending)
cdef object run_alltoall(Engine engine, str name, Sent sent, data, Result ending)
cdef object repeat_scatter(Engine engine, str name, Sent sent, int root, Result ending)
@cython.locals(call=OnObjects)
cdef object _conclude(Engine engine, Route route, int pattern, int root, list sent, list received, Result ending)
