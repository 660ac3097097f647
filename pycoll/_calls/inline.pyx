"""The inline case of the queue: a repeated collective, an exchange of scalars, or a short message.

A short call takes less time than making an object for it. So a call that comes down to one plan
leaves that plan behind, bound to its dtypes and shapes. If the same call comes again while the
queue is empty, the plan is run at once, and becomes an object only if it has to wait. Nothing is
decided here: whatever differs from last time is worked out by the call itself.

`inline.py` says what each function does.
"""

from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.string cimport memcmp, memcpy

from pycoll._faults cimport calllog
from pycoll._runtime cimport engine as engines
from pycoll._runtime cimport header, matcher, progress
from pycoll._runtime cimport worker as workers
from pycoll._runtime.call cimport Call
from pycoll._runtime.header cimport Header
from pycoll._runtime.matcher cimport Matcher
from pycoll._runtime.scratch cimport Scratch
from pycoll._util cimport dtypes, system
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport buffers, pickled, typemaps
from pycoll.transport.channel cimport Frame
from pycoll.transport.core.executor cimport Executor
from pycoll.transport.core.link cimport DEFER_FROM_NBYTES
from pycoll.transport.pickled cimport Pickled
from pycoll.transport.typemaps cimport Mapped

import numpy as np

from pycoll._calls.messages import Labelled
from pycoll._util.interrupts import is_interrupt
from pycoll.handles import Status
from pycoll.transport.signals import ForeignMessageError, UnreadablePeerError

MISSED, BYTES = object(), object()
cdef object BYTE = np.dtype(np.uint8)

cdef enum:
    SLOTS = 64


cdef void take_form(Form *form, dtype, int ndim, int64_t *dims) noexcept:
    form.ndim, form.nbytes = ndim, nd.itemsize(dtype)
    for axis in range(ndim):
        form.dims[axis] = dims[axis]
        form.nbytes *= dims[axis]


cdef class Bound:
    def __cinit__(self):
        self.layout, self.entry = Layout(), nd.zero_words(calllog.ENTRY_WORDS)

    cdef int gives(self, dtype, int ndim, int64_t *dims, bint receives) except -1:
        take_form(&self.output, dtype, ndim, dims)
        self.output_dtype, self.receives = dtype, receives
        if dtype is not self.source_dtype and (names := dtypes.names_in(dtype)) is not None:
            self.names = names + (self.names or [])
        return 0

    cdef int keep_header(self, Engine engine, Route route, int stride, int sent_words) except -1:
        cdef Scratch scratch = engine.scratch
        cdef int peer
        if self.records is None:
            self.records, self.rows = nd.zero_words(6 * engine.size), nd.zero_words(engine.size)
        self.route, self.sent_words, self.received_words = route, sent_words, stride * engine.size
        self.layout.copy(scratch.layout)
        cdef int64_t *received = nd.words(self.records, sent_words)
        memcpy(nd.address(self.records), nd.address(scratch.sent), 8 * sent_words)
        memcpy(received, nd.address(scratch.received), 8 * self.received_words)
        for peer in range(engine.size):
            nd.words(self.rows, 0)[peer] = received[peer * stride]
        self.listed_rows = None
        return 0


cdef class Resumed(Call):
    """A bound plan that has to wait."""

    cdef Engine engine
    cdef Layout layout

    cpdef bint advance(self) except -1:
        return self.engine.executor.run()


cdef inline Py_ssize_t slot_of(name, op, int root, source) noexcept:
    if source is None:
        return system.hash_ids(name, op, None, None, root) % SLOTS
    if op is BYTES:
        return system.hash_ids(name, op, None, None, root + nd.nbytes(source)) % SLOTS
    return system.hash_ids(name, op, <object>nd.nd_dtype(source), None, root + nd.size(source)) % SLOTS


cdef Bound remember(
    Engine engine, name, op, int root, Route route, Program program, source, int ndim
):
    return bind(engine.bound, engine, name, op, root, route.signature, program, source, ndim, 0)


cdef Bound remember_ragged(Engine engine, Signature signature, op, int root, Program program, source):
    cdef int ndim = nd.ndim(source)
    return bind(engine.bound, engine, signature.name, op, root, signature, program, source, ndim, 1)


cdef Bound remember_halo(Engine engine, Signature signature, u, uint64_t omitted):
    return bind(engine.bound, engine, "halo", None, 0, signature, None, u, nd.ndim(u), omitted)


cdef Bound remember_rows(
    list slots, Engine engine, name, op, Route route, array, source, output
):
    cdef Program program = route.program_at(0)
    cdef int ndim = nd.ndim(array)
    cdef Bound bound = bind(slots, engine, name, op, 0, route.signature, program, array, ndim, 1)
    if bound is not None:
        bound.source_map = (<Mapped>source).typemap if typemaps.is_mapped(source) else None
        bound.output_map = (<Mapped>output).typemap if typemaps.is_mapped(output) else None
        bound.is_mapped = bound.source_map is not None or bound.output_map is not None
    return bound


cdef Bound bind(
    list slots, Engine engine, name, op, int root, Signature signature, Program program, source,
    int ndim, uint64_t omitted,
):
    if engine.busy and engine.thread != system.thread():  # this call is about to be refused
        return None
    if not (engine.allows_inline and ndim <= MAX_NDIM):
        return None
    if not (program is None or program.is_self_contained):
        return None
    if not slots:
        slots += [None] * SLOTS
    cdef Bound bound = slots[slot_of(name, op, root, source)]
    if bound is None or bound.lent:  # a call may still be running on its layout
        bound = slots[slot_of(name, op, root, source)] = Bound.__new__(Bound)
    bound.name, bound.op, bound.root, bound.program = name, op, root, program
    bound.signature, bound.counts, bound.next, bound.route = signature, None, None, None
    bound.reads, bound.receives, bound.in_place, bound.headers_seen = source is not None, 0, 0, -1
    bound.source_dtype = bound.output_dtype = bound.names = None
    bound.takes_placeholder = False
    if source is not None:
        bound.source_dtype = nd.dtype(source)
        bound.names = dtypes.names_in(bound.source_dtype)
        take_form(&bound.source, bound.source_dtype, nd.ndim(source), nd.dims(source))
    signed = source if signature.has_shape else None
    calllog.describe(signature, signed, omitted, nd.words(bound.entry, 0))
    return bound


cdef inline bint clear(Engine engine) noexcept:
    if engine.busy or engine.borrower or engine.thread != system.thread():
        return False
    if engine.queue.first is not None:
        return False
    if not engine.allows_inline or engine.has_failed or engine._troubled or engine.shut is not None:
        return False
    if engine.executor.has_observer() or engine.executor.is_rung():
        return False
    # Control messages from another host ring no bell, so the queue has to look for them.
    if not (engine._calls + 1) & engines.PROGRESS_MASK:
        if progress.any_has_work() or not engine.one_memory:
            return False
    engine._calls += 1
    return True


cdef bint attempt_any(
    Engine engine, Program program, Layout layout, source, result, int sender
) except -1:
    """`Executor.attempt` through the relay, or under maps. With no program, it is `is_repeat`."""
    cdef int spins = engine.spins() if engine.executor.patient and not engine.one_memory else 0
    cdef int64_t found
    engine.busy = True  # mpi4py lets go of the GIL
    try:
        engine.executor.number = engine.log.last()
        if program is None:
            while (found := engine.executor.peek(sender)) < 0 and spins:
                spins -= 1
            return found == engine.executor.signature ^ REPEAT
        engine.executor.start(program, layout, source, result, 0)
        while not engine.executor.run():
            if not spins:
                return False
            spins -= 1
        return True
    except (ForeignMessageError, UnreadablePeerError):  # the queue will find these again
        return False
    except BaseException as error:
        engine.queue.begun = True
        engine.abandon(error)
        raise
    finally:
        engine.busy = False


cdef object exchange(Engine engine, Route route, x, bint blocking):
    if not clear(engine):
        return MISSED
    cdef Scratch scratch = engine.scratch
    cdef int64_t *sent = nd.words(scratch.sent, 0)
    cdef int64_t *received = nd.words(scratch.received, 0)
    cdef bint done
    sent[0] = header.store_scalar(x, sent, 1)
    if sent[0] < 0:
        return MISSED
    engine.executor.signature = engine.log.append(route.signature, None, 0)
    engine.executor.patient, engine.queue.begun = blocking and not engine.queue.others, True
    if engine.one_memory:
        done = engine.executor.attempt(route.header, scratch.records, scratch.sent, scratch.received)
    else:
        done = attempt_any(engine, route.header, scratch.records, scratch.sent, scratch.received, 0)
    if not done:
        return MISSED
    for peer in range(route.heard):
        if received[3 * peer] != sent[0]:
            return MISSED
    engine.queue.begun = False
    return None


cdef inline bint fits(Bound bound, x, out) noexcept:
    cdef Form *source = &bound.source
    cdef Form *output = &bound.output
    if not (nd.nd_has_form(x, bound.source_dtype, source.ndim, source.dims) if bound.reads else x is None):
        return False
    if out is None:
        return True
    if not nd.is_array(out):
        return False
    if not nd.nd_has_form(out, bound.output_dtype, output.ndim, output.dims):
        return bound.takes_placeholder and not nd.size(out) and nd.is_writable(out)
    cdef char *into = nd.address(out)
    cdef char *start = nd.address(x)
    return nd.is_writable(out) and (
        x is None
        or into + output.nbytes <= start
        or start + source.nbytes <= into
        or (bound.in_place and into == start)
    )


cdef bint are_as(given, known) except -1:
    """Whether some integers are those of a list. It takes only the usual spellings."""
    if given is None or known is None:
        return given is known
    cdef Py_ssize_t index, count = PyList_GET_SIZE(known)
    if nd.is_array(given):
        return nd.ndim(given) == 1 and nd.kind_of(nd.dtype(given)) == b"i" and given.tolist() == known
    if not (type(given) is list or type(given) is tuple) or PySequence_Fast_GET_SIZE(given) != count:
        return False
    for index in range(count):
        item, expected = <object>PySequence_Fast_GET_ITEM(given, index), (<list>known)[index]
        if item is not expected and not (type(item) is int and item == expected):
            return False
    return True


# A pointer, since counting references would take as long as all the rest.
cdef inline PyObject *find(list slots, name, op, int root, x) noexcept:
    if not PyList_GET_SIZE(slots):
        return NULL
    cdef PyObject *found = PyList_GET_ITEM(slots, slot_of(name, op, root, x))
    if <object>found is None or (<Bound>found).name is not name or (<Bound>found).op is not op:
        return NULL
    return found if (<Bound>found).root == root else NULL


cdef inline bint may_run(Engine engine, Bound bound, bint blocking) except -1:
    if not blocking and engine.background == workers.AT_ONCE:
        if max(bound.source.nbytes, bound.output.nbytes) >= DEFER_FROM_NBYTES:
            return False
    return (bound.names is None or dtypes.are_unchanged(bound.names)) and clear(engine)


cdef inline object new_output(Bound bound):
    return nd.empty(nd.unshared(bound.output_dtype), bound.output.ndim, bound.output.dims)


cdef object repeat(Engine engine, name, op, int root, x, out, bint blocking):
    return repeat_from(engine.bound, engine, name, op, root, x, None, out, blocking)


cdef object repeat_cut(Engine engine, name, op, int root, x, counts, out, bint blocking):
    return repeat_from(engine.bound, engine, name, op, root, x, counts, out, blocking)


cdef object repeat_rows(list slots, Engine engine, name, op, x, out, bint blocking):
    return MISSED if x is None else repeat_from(slots, engine, name, op, 0, x, None, out, blocking)


cdef inline object repeat_from(
    list slots, Engine engine, name, op, int root, x, counts, out, bint blocking
):
    cdef PyObject *found = find(slots, name, op, root, x) if x is None or nd.is_array(x) else NULL
    if not found or not fits(<Bound>found, x, out):
        return MISSED
    if not ((<Bound>found).counts is None and counts is None or are_as(counts, (<Bound>found).counts)):
        return MISSED
    if 0 <= (<Bound>found).headers_seen != engine.scratch.headers_seen:
        return MISSED
    if not may_run(engine, <Bound>found, blocking):
        return MISSED
    if not (<Bound>found).receives:
        return replay(engine, <Bound>found, x, None, blocking)
    if out is not None:
        return replay(engine, <Bound>found, x, out, blocking)
    cdef Bound bound = <Bound>found
    return replay(engine, bound, x, new_output(bound), blocking)


cdef inline bint is_repeat(Engine engine, int sender) except -1:
    if engine.one_memory:
        return engine.executor.peek(sender) == engine.executor.signature ^ REPEAT
    return attempt_any(engine, None, None, None, None, sender)


cdef object under(TypeMap typemap, array):
    return array if typemap is None else buffers.within(array, 0, typemap)


cdef inline int64_t take_number(Engine engine, Bound bound, bint blocking) noexcept:
    engine.executor.signature = engine.log.commit(bound.signature, nd.words(bound.entry, 0))
    engine.executor.patient = blocking and not engine.queue.others
    return engine.executor.signature


cdef inline object replay(Engine engine, Bound bound, x, output, bint blocking):
    cdef int64_t signature = take_number(engine, bound, blocking)
    if bound.headers_seen >= 0:
        if x is None and not is_repeat(engine, bound.program.sources[0]):
            engine.queue.begun = True
            return MISSED  # the call has its number, and its own object goes on from there
        engine.executor.signature = signature ^ REPEAT
    if bound.is_mapped:
        source, result = under(bound.source_map, x), under(bound.output_map, output)
        bound.lent = not attempt_any(engine, bound.program, bound.layout, source, result, 0)
    elif engine.one_memory:
        engine.busy = True  # a long plan lets go of the GIL
        bound.lent = not engine.executor.attempt(bound.program, bound.layout, x, output)
        engine.busy = False
    else:
        bound.lent = not attempt_any(engine, bound.program, bound.layout, x, output, 0)
    if bound.lent:
        return resume(engine, bound, x, output, blocking)
    return output if blocking else engine.make(output, False)


cdef object resume(Engine engine, Bound bound, x, value, bint blocking):
    cdef Resumed call = Resumed.__new__(Resumed)
    call.engine, call.layout, call.signature = engine, bound.layout, bound.signature
    call.signed, call.value, engine.queue.begun = x, value, True
    return engine.make(call, blocking)


cdef object leave_off(Engine engine, Bound bound, int progress):
    """The call has its number, and its own object goes on with the plan that is running."""
    engine.scratch.bound, engine.scratch.progress, engine.queue.begun = bound, progress, True
    return MISSED


include "inline_ragged.pxi"
include "inline_messages.pxi"


# Halos. Each axis has a bound plan, and all but the first hang on the one before.


cdef inline bint is_same(given, known) except -1:
    """Of a halo's argument. Only values that cannot change are kept."""
    return given is known or (type(given) is type(known) and type(known) is tuple and are_same(given, known))


cdef bint are_same(tuple given, tuple known) except -1:
    if len(given) != len(known):
        return False
    for index in range(len(known)):
        if given[index] is not known[index]:
            return False
    return True


cdef object repeat_halo(Engine engine, u, dims, width, periodic, bint blocking):
    cdef PyObject *found = find(engine.bound, "halo", None, 0, u) if nd.is_array(u) else NULL
    if not (found and fits(<Bound>found, u, None) and nd.is_writable(u)):
        return MISSED
    cdef Bound first = <Bound>found, bound = first.next
    cdef tuple known = first.counts
    if not (is_same(dims, known[0]) and is_same(width, known[1]) and is_same(periodic, known[2])):
        return MISSED
    if not may_run(engine, first, blocking):
        return MISSED
    cdef int64_t digest = take_number(engine, first, blocking)
    cdef bint done
    while bound is not None:
        engine.executor.signature = calllog.mix(digest, bound.face)
        if bound.is_mapped or not engine.one_memory:
            source = buffers.within(u, bound.own_at, bound.source_map) if bound.is_mapped else u
            result = under(bound.output_map, u)
            done = attempt_any(engine, bound.program, bound.layout, source, result, 0)
        else:
            engine.busy = True
            done = engine.executor.attempt(bound.program, bound.layout, u, u)
            engine.busy = False
        if not done:
            return leave_off(engine, bound, bound.axis)
        bound = bound.next
    return u if blocking else engine.make(u, False)
