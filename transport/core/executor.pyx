"""The binding of the C executor (src/executor.h). `executor.py` says what each method does."""

from libc.stdint cimport int32_t, uintptr_t
from libc.string cimport memcpy

from pycoll._util cimport ndarrays as nd
from pycoll.transport cimport buffers, typemaps
from pycoll.transport cimport relay as relays
from pycoll.transport.core.c cimport *
from pycoll.transport.core.link cimport DEFER_FROM_NBYTES
from pycoll.transport.relay cimport Relay
from pycoll.transport.typemaps cimport Mapped

from pycoll.transport.signals import ForeignMessageError, UnreadablePeerError

COMPILED = True

cdef enum:
    # Dropping the GIL and taking it back costs a quarter of a short call, so those keep it.
    KEEP_GIL_NBYTES = 32768
    KEEP_GIL_LENGTH = 1024  # elements: at any itemsize, within KEEP_GIL_NBYTES
    KEEP_GIL_NS = 2000
    # Beside a longer copy, one more round is little. Each block of a relayed plan is then eager.
    AHEAD_NBYTES = 128 << 10
    SPIN_NS = 20000

include "program.pxi"
include "hooks.pxi"


cdef void move(char *into, const char *source, size_t nbytes, bint streams) noexcept nogil:
    if nbytes < PC_SWEEP_FROM_NBYTES:
        memcpy(into, source, nbytes)
    else:
        pc_copy(pc_target(into, streams), source, nbytes)


cdef bint prefers_streaming(pc_stores *stores, char *lines, size_t nbytes) noexcept nogil:
    pc_try_stores(stores, lines, nbytes)
    return pc_streaming_wins(stores, pc_copies_strings())


cdef bint is_reader_far(pc_stores *stores, char *lines, size_t nbytes) noexcept nogil:
    pc_try_stores(stores, lines, nbytes)
    return pc_streaming_wins(stores, False)


cdef bint fold_records(Program program, int64_t *records, int count) noexcept:
    cdef pc_kernel *kernel = &program.c.kernel
    if not (kernel.loop and kernel.load_copies and kernel.store_copies):
        return False
    for index in range(1, count):
        pc_fold_one(kernel, <char *>(records + 1), <char *>(records + 3 * index + 1))
    return True


def copy(into, source, bint streams):
    pc_copy(pc_target(nd.address(into), streams), nd.address(source), nd.nbytes(into))


cdef inline void load(Executor executor, Program program, Layout layout) noexcept:
    cdef pc_executor *e = &executor.c
    if executor.running is not program:
        executor.running = program
    if executor._reducer is not None:  # a simple program ends without `stop`
        executor._reducer = None
    e.program, e.signature, e.initial = &program.c, executor.signature, NULL
    e.blocks = pc_blocks(layout.lengths, layout.offsets, layout.longest, layout.output_length)


cdef inline void load_packed(
    Executor executor, Program program, Layout layout, source, result
) noexcept:
    cdef pc_executor *e = &executor.c
    load(executor, program, layout)
    e.buffers[PC_INPUT], e.buffers[PC_OUTPUT] = nd.address(source), nd.address(result)
    e.maps[PC_INPUT] = e.maps[PC_OUTPUT] = NULL
    e.timed = e.observed = False


cdef inline void point(pc_executor *e, int buffer, memory) noexcept:
    if typemaps.is_mapped(memory):
        e.buffers[buffer], e.maps[buffer] = <char *>(<Mapped>memory).origin, &(<Mapped>memory).typemap.c
    else:
        e.buffers[buffer], e.maps[buffer] = nd.address(memory), NULL


cdef class Executor(BaseExecutor):
    def __init__(self, open_relay, Link link not None, int64_t stream_from):
        BaseExecutor.__init__(self, open_relay)
        self._link, self._header = link, link.c.peers[link.c.rank].header
        if not pc_executor_open(&self.c, &link.c):
            raise MemoryError
        self._short_view = nd.view(<char *>&self.c, 1, None)  # one array for every short write
        self.c.hooks, self.c.context, self.c.stream_from = &HOOKS, <void *>self, stream_from

    def __dealloc__(self):
        pc_executor_close(&self.c)

    cpdef int close(self) except -1:
        self.stop()
        pc_executor_close(&self.c)
        self._link, self._header = None, NULL
        return BaseExecutor.close(self)

    cpdef int start(self, Program program, Layout layout, source, result, int step) except -1:
        cdef pc_executor *e = &self.c
        is_in_place = result is source
        source = buffers.of(source)
        result = source if is_in_place else buffers.of(result)
        load(self, program, layout)
        point(e, PC_INPUT, source)
        point(e, PC_OUTPUT, result)
        e.timed = self.clock is not None and not program.is_header
        e.observed = self.has_observer() and not program.is_header
        pc_start(e, step)
        if e.relays or e.mapped:
            # After a failure, a lane may hold a view of these for longer than the call lasts.
            self._owners = (source, result)
        if e.relays:
            self.use_relay()
        if e.timed or e.observed:
            self.begin_hooks()
        return 0

    cdef int use(self, Reducer reducer) except -1:
        self._reducer = reducer
        self.c.initial = nd.address(reducer.initial)
        if reducer.initial is not None:
            self.c.initial_stride = nd.itemsize(reducer.accumulator) * (nd.size(reducer.initial) > 1)
        return 0

    cdef pc_status _run(self) except PC_RAISED:
        cdef pc_status status
        cdef int64_t linger_ns
        if self.c.nbytes <= KEEP_GIL_NBYTES:
            status = pc_run(&self.c, KEEP_GIL_NS if self.patient and not self.c.relays else 0)
        elif self._link.defers and self.c.nbytes >= DEFER_FROM_NBYTES:
            return PC_BLOCKED
        elif self.c.relays:  # mpi4py lets go of the GIL in each call, and MPI must be polled
            status = pc_run(&self.c, 0)
        elif self._link.linger:
            linger_ns = <int64_t>(self._link.linger * 1e9)
            with nogil:
                status = pc_linger(&self.c, SPIN_NS, linger_ns)
        else:
            with nogil:
                status = pc_run(&self.c, SPIN_NS if self.patient else 0)
        # A plan that has ended is run again if the inline case hands it over, and waits for its sends.
        if status == PC_BLOCKED and self.c.relays and self.running is not None:
            # Data that was sent ahead of its header's plan may wait for a peer to do the same.
            looks = self.c.nbytes > KEEP_GIL_NBYTES or self.relay._finished < self.relay._started
            self.relay.attend(self.running.sources if looks else None, self.c.signature)
        if status == PC_DONE and not self.c.simple:
            self.stop()
        return status

    cdef bint attempt(self, Program program, Layout layout, source, result) noexcept:
        """`start` and `run`, for a self-contained program on packed arrays, with no hook or relay.

        It leaves any trouble for `run` to find.
        """
        load_packed(self, program, layout, source, result)
        if layout.longest * program.blocks <= KEEP_GIL_LENGTH:
            return pc_attempt(&self.c, KEEP_GIL_NS if self.patient else 0)
        pc_start(&self.c, 0)
        return self._run() == PC_DONE

    cdef int attempt_ahead(self, Program program, Layout layout, source) noexcept:
        """Likewise, `start` and `run_until` the end of its opening writes."""
        load_packed(self, program, layout, source, None)
        pc_start(&self.c, 0)
        return self.run_until(program.opening_writes)

    cdef bint attempt_rest(self, Program program, Layout layout, source, result, int step) noexcept:
        """Likewise, from that step on."""
        if not step:
            return self.attempt(program, layout, source, result)
        load_packed(self, program, layout, source, result)
        pc_start(&self.c, step)
        return self._run() == PC_DONE

    cpdef bint run(self) except -1:
        cdef pc_status status = self._run()
        if status == PC_DONE:
            return True
        if status == PC_MISMATCH:
            raise ForeignMessageError(self.c.link.culprit)
        if status == PC_NO_MEMORY:
            raise MemoryError
        if status == PC_LOST:
            raise UnreadablePeerError(self.c.link.culprit)
        self._pauses += status == PC_PAUSED
        return False

    cdef int run_until(self, int end) except -1:
        # The peers must be able to leave these messages unread until their headers have come.
        cdef int64_t longest = self.c.blocks.longest
        if longest >= min(self.c.program.piece_length, self.c.program.direct_from):
            pass
        elif longest < PC_SHORT_NBYTES:
            pc_run_until(&self.c, end)
        elif self.c.nbytes <= AHEAD_NBYTES and not self.c.link.windows_in_use:
            pc_run_until(&self.c, end)
        return self.c.step

    cdef int64_t peek(self, int peer) except -2:
        cdef pc_link *link = self.c.link
        if not link.peers[peer].header:
            self.use_relay()
            return self.relay.peek(peer)
        cdef const pc_cell *cell = pc_peek(link, peer)
        if not cell and self.patient and pc_spin(link, KEEP_GIL_NS):
            cell = pc_peek(link, peer)
        return <int64_t>cell.signature if cell else -1

    cpdef int stop(self) except -1:
        self.running = self._reducer = self._owners = self._staged = None
        return 0

    def position(self):
        return self.c.step, self.c.relayed_count

    cpdef int64_t moves(self) except -1:
        cdef pc_link *link = self.c.link
        cdef int64_t moves = link.written + link.taken - link.records + self._pauses
        return moves if self.relay is None else moves + self.relay.lane.moves()
