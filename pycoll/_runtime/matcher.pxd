cimport cython
from libc.stdint cimport int64_t

from pycoll._faults cimport calllog
from pycoll._runtime.call cimport Call
from pycoll._runtime.header cimport Header
from pycoll._runtime.observer cimport Observer
from pycoll._util cimport ndarrays as nd
from pycoll._util cimport system
from pycoll.transport cimport channel
from pycoll.transport.channel cimport Frame, Lane, Transfer

cdef int _TAG, _CONTEXT, _NUMBER, _STAMP, ANY, _RECEIPT, _URGE, PRIVATE
cdef object deque


cdef class Posted(Call):
    cdef int source
    cdef int64_t tag, order
    cdef double posted_at, arrival

    cdef void want(self, int source, int64_t tag) noexcept
    cdef int accept(self, Frame frame, Header header) except -1


@cython.final
cdef class Early:
    cdef Frame frame
    cdef int64_t serial
    cdef double arrival


cdef int _push(dict index, tag, item) except -1
cdef object _first(dict index, tag)
cdef int _pop(dict index, tag) except -1
cdef int64_t _tag_of(Early early) noexcept
cdef bint _matches(Frame frame, int source, int64_t tag) noexcept
cdef Posted _older(Posted first, Posted second)


@cython.final
cdef class Matcher:
    cdef readonly Lane lane
    cdef Observer _clock
    cdef object _head, _matched
    cdef int _size, _from
    cdef Header header
    cdef int64_t _header_at, _serial, _waiting, _wildcards, _listed
    cdef Frame _probed
    cdef Posted _only
    cdef readonly dict receipts
    cdef public bint answers
    cdef list _posted, _early
    cdef dict _in_order, _unfetched, _blocked, _urged

    cdef bint fits(self) noexcept
    cdef Transfer send(self, int peer, int64_t tag, payload, bint blocked, double stamp)
    cdef bint send_now(self, int peer, int64_t tag, payload) except -1
    cdef int64_t _write_head(self, int peer, int64_t tag, bint blocked, double stamp) noexcept
    cdef int urge(self, int peer) except -1
    @cython.locals(early=Early)
    cdef void post(self, Posted receive, int spins) except *
    @cython.locals(early=Early, frame=Frame)
    cdef Frame probe(self, int source, int64_t tag)
    @cython.locals(frame=Frame)
    cdef Frame peek(self, int source, int64_t tag, int spins)
    cdef int take(self, Frame frame, into) except -1
    cdef void withdraw(self, Posted receive) except *
    cdef Frame _next(self, int source)
    cdef int advance(self) except -1
    cpdef int take_in(self) except -1
    @cython.locals(early=Early)
    cpdef int relieve(self, int source, bint only_blocked) except -1
    @cython.locals(early=Early)
    cpdef int restart(self, is_void) except -1
    cdef bint has_blocked_senders(self) except -1
    cdef bint _is_owed_a_receipt(self, Early early) except -1
    cdef int _note_fetched(self, Early early) except -1
    cdef int _fetch(self, Early early) except -1
    cdef int _index(self, Posted receive) except -1
    @cython.locals(receive=Posted)
    cdef int _match(self, Frame frame) except -1
    @cython.locals(receive=Posted)
    cdef Posted _claim(self, Frame frame)
    cdef int _hand_over(self, Posted receive, Frame frame, double arrival) except -1
    cdef int _list(self, Early early) except -1
    cdef int _unlist(self, Early early) except -1
    @cython.locals(oldest=Early, first=Early)
    cdef Early _find(self, int source, int64_t tag)
    cdef int64_t tag_of(self, Frame frame) noexcept
    cdef double stamp_of(self, Frame frame) noexcept
    cdef double _time(self, Frame frame, double posted_at) except? -1
