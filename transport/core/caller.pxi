# What every shortcut does: find its route, take a call number, and run plans.
#
# Nothing is decided here. Python picks the plan and names the call (`host.lookup`), and this
# remembers its answer.

from cpython.list cimport PyList_GET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject

cdef extern from *:
    int __builtin_clzll(unsigned long long) nogil

cdef enum:
    # The layout of pycoll/_ledger.py, in words.
    COUNT = 0
    DIGEST = 1
    ENTRIES_AT = 8
    ENTRIES = 1024
    ENTRY_WORDS = 8
    TEXTS_AT = ENTRIES_AT + ENTRIES * ENTRY_WORDS
    TEXTS = 256
    TEXT_WORDS = 32
    # The engine's gate.
    BUSY = 0
    DETOUR = 1
    # What to look up, where it is not a size class.
    OPENING = -1  # the call's name, and the plan that sends shapes or lengths ahead of the data
    SCALAR = -2
    ROUTES = 512

cdef object ZERO = 0


cdef inline uint64_t mix(uint64_t digest, uint64_t word) noexcept:
    digest = (digest ^ word) * 0x9E3779B97F4A7C15ULL
    return digest ^ (digest >> 32)


cdef inline int size_class(uint64_t nbytes) noexcept:
    return 0 if nbytes <= 1 else 64 - __builtin_clzll(nbytes - 1)


@cython.final
cdef class Route:
    cdef object collective, dtype, op
    cdef int root, size_class
    cdef Program program  # None if only the general method can serve this
    cdef uint64_t text[TEXT_WORDS]  # its first word is the hash of the call's kind
    cdef int64_t name
    cdef uint64_t worded  # the hash of the call that `words` describes
    cdef bytes words
    cdef object result  # the result's dtype; for scalars, the op as a function
    cdef int early  # its first steps that are writes, if they need nothing from other ranks
    cdef bint one_hop  # the root writes straight to every rank's memory
    cdef pc_plan *brief  # or NULL
    cdef int64_t brief_rows, brief_row  # the split that `brief` is for; -1 rows for none

    def __dealloc__(self):
        PyMem_Free(self.brief)


cdef class Caller:
    cdef Executor executor
    cdef pc_executor *e
    cdef pc_header *header
    cdef uint64_t *ledger
    cdef uint64_t *gate
    cdef object owners  # of those two
    cdef object host
    cdef list routes
    cdef int rank, size
    cdef pc_record record

    def __init__(self, Executor executor not None, uint64_t[::1] ledger, uint64_t[::1] gate, host):
        self.executor, self.e = executor, &executor.c
        self.rank, self.size = self.e.link.rank, self.e.link.size
        self.ledger, self.gate, self.owners = &ledger[0], &gate[0], [gate, ledger]
        self.host, self.header = host, self.e.link.peers[self.rank].header
        self.routes = [Route()] * ROUTES

    def close(self):
        """Let go of the shared memory. The gate is shut for good, so nothing below runs again."""
        self.executor = None
        del self.owners[1:]

    @cython.final
    cdef inline bint is_clear(self) except -1:
        # Now and then the general method must run: to look for the notices of other hosts, which
        # cannot ring, and to advance this thread's work on other communicators.
        if self.gate[BUSY] | self.gate[DETOUR] or self.header.doorbell:
            return False
        if self.ledger[COUNT] % 256 == 255 and (self.e.gateway != NULL or self.host.has_other_work()):
            return False
        return not self.gate[BUSY]  # Python code may have handed over to another thread

    @cython.final
    cdef inline int rank_of(self, root) noexcept:
        cdef int overflow
        if root is ZERO:
            return 0
        cdef long long rank = PyLong_AsLongLongAndOverflow(root, &overflow) if type(root) is int else -1
        return rank if 0 <= rank < self.size else -1

    @cython.final
    cdef inline Route route(self, collective, dtype, op, int root, int size_class):
        cdef uint64_t key = (
            <uintptr_t><PyObject *>collective + 3 * <uintptr_t><PyObject *>dtype
            + 5 * <uintptr_t><PyObject *>op + (<uint64_t>root << 8) + <unsigned char>size_class
        )
        cdef size_t index = mix(0, key) % (ROUTES // 2) * 2
        cdef PyObject *route
        cdef int way
        for way in range(2):
            route = PyList_GET_ITEM(self.routes, index + way)
            if (<Route>route).collective is collective and (<Route>route).dtype is dtype:
                if (<Route>route).op is op and (<Route>route).root == root:
                    if (<Route>route).size_class == size_class:
                        return <Route>route
        return self.learn(index, collective, dtype, op, root, size_class)

    @cython.final
    cdef Route learn(self, size_t index, collective, dtype, op, int root, int size_class):
        cdef Route route = Route()
        cdef bytes text
        cdef uint64_t busy = self.gate[BUSY]
        route.collective, route.dtype, route.op = collective, dtype, op
        route.root, route.size_class, route.brief_rows = root, size_class, -1
        self.gate[BUSY] = 1  # Python code may hand over to another thread
        try:
            answer = self.host.lookup(collective, dtype, op, root, size_class)
        finally:
            self.gate[BUSY] = busy
        if answer is not None:
            route.program, text, route.name, route.result, route.early, route.one_hop = answer
            memcpy(route.text, <char *>text, min(<size_t>len(text), sizeof(route.text)))
        self.routes[index + 1], self.routes[index] = self.routes[index], route
        return route

    @cython.final
    cdef inline int begin(self, Route route, int ndim, cnp.npy_intp *shape) except -1:
        """Take the next call number, as `Ledger.append` does."""
        cdef uint64_t *ledger = self.ledger
        cdef uint64_t number = ledger[COUNT] + 1, kind = route.text[0], call = mix(kind, ndim)
        cdef uint64_t *entry = ledger + ENTRIES_AT + number % ENTRIES * ENTRY_WORDS
        cdef uint64_t *text = ledger + TEXTS_AT + kind % TEXTS * TEXT_WORDS
        cdef int axis
        self.gate[BUSY] = 1
        for axis in range(ndim):
            call = mix(call, shape[axis])
            entry[3 + axis] = shape[axis]
        self.e.signature = ledger[DIGEST] = entry[0] = mix(ledger[DIGEST], call)
        entry[1] = kind
        entry[2] = ndim
        if text[0] != kind:
            memcpy(text, route.text, sizeof(route.text))
        self.e.call = ledger[COUNT] = number
        if self.e.log:
            self.record = pc_record(PC_CALL, route.name, 0, pc_now_ns(), 0, number)
        if self.e.gateway:
            try:
                if route.worded != call:
                    route.words, route.worded = self.host.words(), call
                self.executor.mpi.begin(number, self.e.signature, route.words)
            except BaseException as error:
                self.host.abandon(error)
                self.end()
                raise
        return 0

    @cython.final
    cdef inline void end(self) noexcept:
        self.gate[BUSY] = 0
        if self.e.gateway:
            self.executor.bound = None
        if self.e.log:
            self.record.end_ns = pc_now_ns()
            pc_note(self.e, self.record)

    @cython.final
    cdef inline void hold(self, x, result):
        if self.e.gateway:
            self.executor.bound = (x, result)

    @cython.final
    cdef inline bint is_brief(self, Route route, int64_t rows, int64_t row) noexcept:
        return route.brief_rows == rows and route.brief_row == row and not self.e.log

    @cython.final
    cdef inline int go(
        self, Route route, void *source, void *result, int64_t rows, int64_t row=1,
        bint whole_input=True, bint whole_output=True, int done=0,
    ) except -1:
        """Run the route's plan on blocks that share `rows` rows of `row` elements evenly."""
        self.e.buffers[0], self.e.buffers[1] = <char *>source, <char *>result
        if self.is_brief(route, rows, row):
            done = pc_run_brief(
                self.e, &route.program.c, route.brief, done, route.brief.step_count, KEEP_GIL_NS
            )
            if done == route.brief.step_count:
                return 0
        return self.go_on(route, done, rows, row, whole_input, whole_output)

    @cython.final
    cdef inline int send_early(self, Route route, void *source, int64_t rows, int64_t row) noexcept:
        """Run those of the plan's opening writes that can go at once, and say how many did."""
        if not self.is_brief(route, rows, row):
            return 0
        self.e.buffers[0] = <char *>source
        return pc_run_brief(self.e, &route.program.c, route.brief, 0, route.early, 0)

    @cython.final
    cdef int go_on(
        self, Route route, int done, int64_t rows, int64_t row, bint whole_input, bint whole_output
    ) except -1:
        self.executor.load(route.program)
        pc_split(self.e, rows, row)
        pc_lay_out(self.e, whole_input, whole_output)
        self.start()
        if route.brief_rows != rows or route.brief_row != row:
            if not route.brief:
                route.brief = <pc_plan *>PyMem_Malloc(route.program.c.plan_nbytes)
            route.brief_row = row
            route.brief_rows = rows if route.brief and pc_brief_of(self.e, route.brief) else -1
        self.e.step = done
        return self.complete()

    @cython.final
    cdef inline int start(self) except -1:
        if pc_start(self.e) == PC_NO_MEMORY:
            raise MemoryError
        return 0

    @cython.final
    cdef inline int complete(self) except -1:
        if self.executor.drive(True) != PC_DONE:
            self.host.finish()
        return 0
