"""The inline case of the queue: a repeated collective, an exchange of scalars, or a short send.

A short call takes less time than making an object for it. So a call that comes down to one plan
leaves that plan behind, bound to its dtypes and shapes. If the same call comes again while the
queue is empty, the plan is run at once, and becomes an object only if it has to wait. Nothing is
decided here: whatever differs from last time is worked out by the call itself.

`inline.py` says what each function does.
"""

from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject

from pycoll._faults cimport calllog
from pycoll._runtime cimport engine as engines
from pycoll._runtime cimport header, progress
from pycoll._runtime cimport worker as workers
from pycoll._runtime.call cimport Call
from pycoll._runtime.matcher cimport Matcher
from pycoll._runtime.scratch cimport Scratch
from pycoll._util cimport dtypes, system
from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport buffers, typemaps
from pycoll.transport.core.link cimport DEFER_FROM_NBYTES
from pycoll.transport.typemaps cimport Mapped

from pycoll.transport.signals import ForeignMessageError, UnreadablePeerError

MISSED = object()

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


cdef class Resumed(Call):
    """A bound plan that has to wait."""

    cdef Engine engine
    cdef Layout layout

    cpdef bint advance(self) except -1:
        return self.engine.executor.run()


cdef inline Py_ssize_t slot_of(name, op, int root, source) noexcept:
    if source is None:
        return system.hash_ids(name, op, None, None, root) % SLOTS
    return system.hash_ids(name, op, <object>nd.nd_dtype(source), None, root + nd.size(source)) % SLOTS


cdef Bound remember(
    Engine engine, name, op, int root, Route route, Program program, source, int ndim
):
    return bind(engine.bound, engine, name, op, root, route, program, source, ndim, 0)


cdef Bound remember_rows(
    list slots, Engine engine, name, op, Route route, array, source, output
):
    cdef Program program = route.program_at(0)
    cdef Bound bound = bind(slots, engine, name, op, 0, route, program, array, nd.ndim(array), 1)
    if bound is not None:
        bound.source_map = (<Mapped>source).typemap if typemaps.is_mapped(source) else None
        bound.output_map = (<Mapped>output).typemap if typemaps.is_mapped(output) else None
        bound.is_mapped = bound.source_map is not None or bound.output_map is not None
    return bound


cdef Bound bind(
    list slots, Engine engine, name, op, int root, Route route, Program program, source, int ndim,
    int omitted,
):
    if engine.busy and engine.thread != system.thread():  # this call is about to be refused
        return None
    if not (engine.allows_inline and program.is_self_contained and ndim <= MAX_NDIM):
        return None
    if not slots:
        slots += [None] * SLOTS
    cdef Bound bound = slots[slot_of(name, op, root, source)]
    if bound is None or bound.lent:  # a call may still be running on its layout
        bound = slots[slot_of(name, op, root, source)] = Bound.__new__(Bound)
    bound.name, bound.op, bound.root, bound.route, bound.program = name, op, root, route, program
    bound.reads, bound.receives, bound.in_place, bound.headers_seen = source is not None, 0, 0, -1
    bound.source_dtype = bound.output_dtype = bound.names = None
    bound.takes_placeholder = False
    if source is not None:
        bound.source_dtype = nd.dtype(source)
        bound.names = dtypes.names_in(bound.source_dtype)
        take_form(&bound.source, bound.source_dtype, nd.ndim(source), nd.dims(source))
    signed = source if route.signature.has_shape else None
    calllog.describe(route.signature, signed, omitted, nd.words(bound.entry, 0))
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
    engine.executor.signature = engine.log.append(route.signature, None, 0)
    engine.executor.patient, engine.queue.begun = blocking and not engine.queue.others, True
    if engine.one_memory:
        done = engine.executor.attempt(route.header, scratch.records, scratch.sent, scratch.received)
    else:
        done = attempt_any(engine, route.header, scratch.records, scratch.sent, scratch.received, 0)
    if not done or sent[0] < 0:
        return MISSED
    for peer in range(engine.size):
        if received[3 * peer] != sent[0]:
            return MISSED
    engine.queue.begun = False
    return None


cdef object send(Engine engine, x, int peer, int64_t tag):
    if peer < 0 or not (nd.is_simple(x) and engine.one_memory and clear(engine)):
        return MISSED
    cdef Matcher messages = engine.lanes.matcher()
    messages.header.describe(x, 0, None, None)
    return None if messages.send_now(peer, tag, x) else MISSED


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


cdef object repeat(Engine engine, name, op, int root, x, out, bint blocking):
    return repeat_from(engine.bound, engine, name, op, root, x, out, blocking)


cdef object repeat_rows(list slots, Engine engine, name, op, x, out, bint blocking):
    return MISSED if x is None else repeat_from(slots, engine, name, op, 0, x, out, blocking)


cdef inline object repeat_from(
    list slots, Engine engine, name, op, int root, x, out, bint blocking
):
    if not PyList_GET_SIZE(slots) or not (x is None or nd.is_array(x)):
        return MISSED
    # A pointer, since counting references would take as long as all the rest.
    cdef PyObject *found = PyList_GET_ITEM(slots, slot_of(name, op, root, x))
    if <object>found is None or (<Bound>found).name is not name or (<Bound>found).op is not op:
        return MISSED
    if (<Bound>found).root != root or not fits(<Bound>found, x, out):
        return MISSED
    if 0 <= (<Bound>found).headers_seen != engine.scratch.headers_seen:
        return MISSED
    if not blocking and engine.background == workers.AT_ONCE:
        if max((<Bound>found).source.nbytes, (<Bound>found).output.nbytes) >= DEFER_FROM_NBYTES:
            return MISSED
    if (<Bound>found).names is not None and not dtypes.are_unchanged((<Bound>found).names):
        return MISSED
    if not clear(engine):
        return MISSED
    if not (<Bound>found).receives:
        return replay(engine, <Bound>found, x, None, blocking)
    if out is not None:
        return replay(engine, <Bound>found, x, out, blocking)
    cdef Bound bound = <Bound>found
    result = nd.empty(nd.unshared(bound.output_dtype), bound.output.ndim, bound.output.dims)
    return replay(engine, bound, x, result, blocking)


cdef inline bint is_repeat(Engine engine, int sender) except -1:
    if engine.one_memory:
        return engine.executor.peek(sender) == engine.executor.signature ^ REPEAT
    return attempt_any(engine, None, None, None, None, sender)


cdef object under(TypeMap typemap, array):
    return array if typemap is None else buffers.within(array, 0, typemap)


cdef inline object replay(Engine engine, Bound bound, x, output, bint blocking):
    cdef int64_t signature = engine.log.commit(bound.route.signature, nd.words(bound.entry, 0))
    engine.executor.signature, engine.executor.patient = signature, blocking and not engine.queue.others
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


cdef object resume(Engine engine, Bound bound, x, output, bint blocking):
    cdef Resumed call = Resumed.__new__(Resumed)
    call.engine, call.layout, call.signature = engine, bound.layout, bound.route.signature
    call.signed, call.value, engine.queue.begun = x, output, True
    return engine.make(call, blocking)
