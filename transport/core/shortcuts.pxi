# The common cases of the blocking collectives, with no Python between the caller and the executor.
#
# Nothing is decided or refused here. Python picks the plan and names the call (`host.lookup`), and
# this remembers its answer. Whatever is not a plain array goes to the general method, which sends
# the same messages, so each rank may take either way.

from cpython.float cimport PyFloat_AS_DOUBLE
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
    # The tags of pycoll/_calls/scalars.py.
    PYTHON_INT = 2
    PYTHON_FLOAT = 3
    NUMPY_FLOAT64 = 256 + 100

cdef object ZERO = 0
cdef object float64 = __import__("numpy").float64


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


@cython.final
cdef class Shortcuts:
    cdef Executor executor
    cdef pc_executor *e
    cdef pc_header *header
    cdef uint64_t *ledger
    cdef uint64_t *gate
    cdef object owners  # of those two
    cdef int64_t[::1] sent, received  # three words for each rank
    cdef object host
    cdef list routes
    cdef int rank, size
    cdef pc_record record

    def __init__(self, Executor executor not None, uint64_t[::1] ledger, uint64_t[::1] gate, host):
        self.executor, self.e = executor, &executor.c
        self.rank, self.size = self.e.link.rank, self.e.link.size
        self.ledger, self.gate, self.owners = &ledger[0], &gate[0], [gate, ledger]
        self.host, self.header = host, self.e.link.peers[self.rank].header
        self.sent, self.received = __import__("numpy").zeros((2, 3 * self.size), "int64")
        self.routes = [Route()] * ROUTES

    def close(self):
        """Let go of the shared memory. The gate is shut for good, so nothing below runs again."""
        self.executor = None
        del self.owners[1:]

    cdef inline bint is_clear(self) except -1:
        # Now and then the general method must run: to look for the notices of other hosts, which
        # cannot ring, and to advance this thread's work on other communicators.
        if self.gate[BUSY] | self.gate[DETOUR] or self.header.doorbell:
            return False
        if self.ledger[COUNT] % 256 == 255 and (self.e.gateway != NULL or self.host.has_other_work()):
            return False
        return not self.gate[BUSY]  # Python code may have handed over to another thread

    cdef inline int rank_of(self, root) noexcept:
        cdef int overflow
        if root is ZERO:
            return 0
        cdef long long rank = PyLong_AsLongLongAndOverflow(root, &overflow) if type(root) is int else -1
        return rank if 0 <= rank < self.size else -1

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

    cdef inline void end(self) noexcept:
        self.gate[BUSY] = 0
        if self.e.gateway:
            self.executor.bound = None
        if self.e.log:
            self.record.end_ns = pc_now_ns()
            pc_note(self.e, self.record)

    cdef inline void hold(self, x, result):
        if self.e.gateway:
            self.executor.bound = (x, result)

    cdef inline bint is_brief(self, Route route, int64_t rows, int64_t row) noexcept:
        return route.brief_rows == rows and route.brief_row == row and not self.e.log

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

    cdef inline int send_early(self, Route route, void *source, int64_t rows, int64_t row) noexcept:
        """Run those of the plan's opening writes that can go at once, and say how many did."""
        if not self.is_brief(route, rows, row):
            return 0
        self.e.buffers[0] = <char *>source
        return pc_run_brief(self.e, &route.program.c, route.brief, 0, route.early, 0)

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

    cdef inline int start(self) except -1:
        if pc_start(self.e) == PC_NO_MEMORY:
            raise MemoryError
        return 0

    cdef inline int complete(self) except -1:
        if self.executor.drive(True) != PC_DONE:
            self.host.finish()
        return 0

    cdef inline object deliver(self, result, out):
        return result if out is None or result is out else self.host.deliver(result, out)

    # Each `try_` method returns `self` if the general method must take the call.

    cdef object try_reduction(self, collective, x, op, int root, out):
        if root < 0 or not self.is_clear():
            return self
        if not is_plain(x):
            return self.try_scalar(collective, x, op, root) if out is None else self
        if not (is_open(out, x) or is_in_place(out, x)):
            return self
        cdef cnp.ndarray array = <cnp.ndarray>x
        cdef int ndim = cnp.PyArray_NDIM(array)
        cdef cnp.npy_intp *shape = cnp.PyArray_DIMS(array)
        cdef int64_t count = row_length(ndim, shape) * (shape[0] if ndim else 1)
        cdef Route route = self.route(
            collective, dtype_of(x), op, root, size_class(count * cnp.PyArray_ITEMSIZE(array))
        )
        cdef bint receives = collective is not "reduce" or self.rank == root
        if route.program is None:
            return self
        if not (out is None or fits(out, route.result, ndim, shape)):
            if receives or cnp.PyArray_SIZE(<cnp.ndarray>out):
                return self
        if not receives:
            out = None
        elif out is None:
            out = place(None, route.result, ndim, shape)
        self.begin(route, ndim, shape)
        try:
            self.hold(x, out)
            self.go(route, data_of(x), data_of(out), count)
        except BaseException as error:
            self.host.abandon(error)
            raise
        finally:
            self.end()
        return out

    cdef object try_scalar(self, collective, x, op, int root):
        cdef int64_t *mine = &self.sent[0]
        cdef int64_t *theirs = &self.received[0]
        cdef int peer, overflow = 0, count = self.size
        cdef double number
        if type(x) is int:
            mine[0], mine[1] = PYTHON_INT, PyLong_AsLongLongAndOverflow(x, &overflow)
        elif type(x) is float or type(x) is float64:
            mine[0] = PYTHON_FLOAT if type(x) is float else NUMPY_FLOAT64
            number = PyFloat_AS_DOUBLE(x)
            memcpy(&mine[1], &number, 8)
        else:
            return self
        mine[2] = 0
        cdef Route route = self.route(collective, None, op, root, SCALAR)
        if overflow or route.program is None:
            return self
        if collective is "scan" or collective is "exscan":
            count = self.rank + (collective is "scan")
        self.begin(route, 0, NULL)
        try:
            try:
                self.go(route, mine, theirs, self.size, 24, False)
            except BaseException as error:
                self.host.abandon(error)
                raise
            for peer in range(self.size):
                if theirs[3 * peer] != mine[0] or not count:
                    records = (<char *>theirs)[:24 * self.size]
                    return self.host.finish_scalar(collective, x, op, root, records)
        finally:
            self.end()
        if collective is "reduce" and self.rank != root:
            return None
        result = None
        for peer in range(count):
            memcpy(&number, &theirs[3 * peer + 1], 8)
            value = <object>theirs[3 * peer + 1] if mine[0] == PYTHON_INT else <object>number
            result = route.result(result, value) if peer else value
        return float64(result) if mine[0] == NUMPY_FLOAT64 else result

    cdef object try_reduce_scatter(self, x, op, out):
        if not (self.is_clear() and is_plain(x) and is_open(out, x)):
            return self
        cdef cnp.ndarray array = <cnp.ndarray>x
        cdef int ndim = cnp.PyArray_NDIM(array)
        cdef cnp.npy_intp *shape = cnp.PyArray_DIMS(array)
        cdef cnp.npy_intp part[MAX_NDIM]
        cdef Route route = self.route(
            "reduce_scatter", dtype_of(x), op, 0, size_class(nbytes_of(x))
        )
        if route.program is None or not ndim:
            return self
        memcpy(part, shape, ndim * sizeof(part[0]))
        part[0] = (shape[0] + self.size - 1 - self.rank) // self.size
        if not (out is None or fits(out, route.result, ndim, part)):
            return self
        out = place(out, route.result, ndim, part)
        self.begin(route, ndim, shape)
        try:
            self.hold(x, out)
            self.go(route, data_of(x), data_of(out), shape[0], row_length(ndim, shape), True, False)
        except BaseException as error:
            self.host.abandon(error)
            raise
        finally:
            self.end()
        return out

    cdef object try_spread(self, collective, x, int root, out):
        """scatter and bcast: the root's description goes first (pycoll/_calls/description.py)."""
        cdef int64_t head[4]
        cdef cnp.npy_intp shape[3]
        cdef int axis, ndim
        cdef int64_t row
        cdef bint known
        cdef Route data = None
        if root < 0 or not self.is_clear():
            return self
        if self.rank == root:
            if not describe(x, head):
                return self
            if not (is_open(out, x) or (collective is "bcast" and is_in_place(out, x))):
                return self
            data = self.route(collective, None, None, root, size_class(nbytes_of(x)))
        elif not is_open(out, None):
            return self
        cdef char *source = data_of(x) if self.rank == root else NULL
        cdef Route route = self.route(collective, None, None, root, OPENING)
        if route.program is None:
            return self
        self.begin(route, 0, NULL)
        result = None
        try:
            try:
                if not route.one_hop:
                    known = False
                elif self.rank == root:
                    known = data.one_hop and pc_repeats_preface(&self.e.link, head)
                else:
                    known = pc_take_preface(&self.e.link, root, self.e.signature, head)
                if not known:
                    self.go(route, head, head, sizeof(head))
                if head[0] >= 0:
                    dtype = <object>PyList_GET_ITEM(DTYPES, head[0] & 255)
                    ndim = head[0] >> 8
                    for axis in range(3):
                        shape[axis] = head[1 + axis]
                    row = row_length(ndim, shape) * (<cnp.dtype>dtype).itemsize
                    if data is None:
                        data = self.route(collective, None, None, root, size_class(shape[0] * row))
                    if collective is "scatter":
                        shape[0] = (shape[0] + self.size - 1 - self.rank) // self.size
                    result = place(out, dtype, ndim, shape)
                    self.hold(x, result)
                    if collective is "scatter":
                        self.go(data, source, data_of(result), head[1], row, True, False)
                    else:
                        self.go(data, source, data_of(result), head[1] * row)
            except BaseException as error:
                self.host.abandon(error)
                raise
            if result is None:
                words = (<char *>head)[:sizeof(head)]
                return self.host.finish_spread(collective, x, root, out, words)
        finally:
            self.end()
        return self.deliver(result, out)

    cdef object try_collect(self, collective, x, int root, out):
        """gather, allgather and alltoall: the lengths go first (pycoll/_calls/ragged.py)."""
        if root < 0 or not (self.is_clear() and is_plain(x) and is_open(out, x)):
            return self
        cdef cnp.ndarray array = <cnp.ndarray>x
        cdef int peer, ndim = cnp.PyArray_NDIM(array)
        cdef Route route = self.route(collective, dtype_of(x), None, root, OPENING)
        if route.program is None or not ndim:
            return self
        cdef cnp.npy_intp shape[MAX_NDIM]
        memcpy(shape, cnp.PyArray_DIMS(array), ndim * sizeof(shape[0]))
        cdef int64_t rows = shape[0], row = row_length(ndim, shape) * cnp.PyArray_ITEMSIZE(array)
        cdef int64_t *sent = &self.sent[0]
        cdef int64_t *received = &self.received[0]
        cdef bint exchanges = collective is "alltoall", even = True
        cdef bint receives = collective is not "gather" or self.rank == root
        cdef int64_t longest = 0, lengths_row = 16 if exchanges else 8
        cdef int64_t even_rows = rows if exchanges else rows * self.size
        cdef int lengths_done = 0, done = 0
        cdef Route data = self.route(
            collective, None, None, root, 0 if collective is "gather" else size_class(even_rows * row)
        )
        self.begin(route, ndim - 1, shape + 1)
        result = None
        try:
            for peer in range(self.size):
                received[peer] = rows  # off a gather's root, the others' do not matter
            sent[0] = rows
            if exchanges:
                for peer in range(self.size):
                    sent[2 * peer] = (rows + self.size - 1 - peer) // self.size
                    sent[2 * peer + 1] = sent[0]
            if route.early and data.early:  # short data goes right behind its length: one round
                lengths_done = self.send_early(route, sent, self.size, lengths_row)
                if lengths_done == route.early:
                    done = self.send_early(data, data_of(x), even_rows, row)
            self.go(route, sent, received, self.size, lengths_row, exchanges, True, lengths_done)
            shape[0] = 0
            for peer in range(self.size):
                if exchanges:
                    longest = max(longest, received[2 * peer + 1])
                    received[peer] = received[2 * peer]
                even &= received[peer] == sent[0]
                shape[0] += received[peer]
            even &= not exchanges or longest * self.size == rows
            if not (even or done or collective is "gather"):
                data = self.route(
                    collective, None, None, 0,
                    size_class(row * (longest * self.size if exchanges else shape[0])),
                )
            if receives:
                result = place(out, dtype_of(x), ndim, shape)
            self.hold(x, result)
            if even:
                self.go(data, data_of(x), data_of(result), even_rows, row, exchanges, True, done)
            else:
                self.executor.load(data.program)
                self.lay_out_ragged(exchanges, rows, row, longest)
                self.e.buffers[0], self.e.buffers[1] = data_of(x), data_of(result)
                self.start()
                self.e.step = done
                self.complete()
        except BaseException as error:
            self.host.abandon(error)
            raise
        finally:
            self.end()
        return self.deliver(result, out) if receives else None

    cdef void lay_out_ragged(self, bint exchanges, int64_t rows, int64_t row, int64_t longest) noexcept:
        """As `Layout.of` or `Layout.exchange`, from the rows that each rank will send here."""
        cdef int peer
        cdef int64_t start = 0
        if not exchanges:
            for peer in range(self.size):
                self.e.lengths[0][peer] = self.received[peer] * row
            pc_lay_out(self.e, False, True)
            return
        pc_split(self.e, rows, row)
        pc_lay_out(self.e, True, True)
        for peer in range(self.size):
            self.e.offsets[1][peer] = start
            self.e.lengths[1][peer] = self.received[peer] * row
            self.e.lengths[2][peer] = longest * row
            start += self.e.lengths[1][peer]

    cdef object try_barrier(self):
        if not self.is_clear():
            return self
        cdef Route route = self.route("barrier", None, None, 0, 0)
        self.begin(route, 0, NULL)
        try:
            self.go(route, NULL, NULL, 0)
        except BaseException as error:
            self.host.abandon(error)
            raise
        finally:
            self.end()

    def fold_vectors(self, collective, x, out, op, root):
        """For the adapter: whether the reduction was done. Off a root, `out` is ignored."""
        cdef int rank = self.rank_of(root)
        if not is_plain(x) or cnp.PyArray_NDIM(<cnp.ndarray>x) != 1:
            return False
        if collective is "reduce" and self.rank != rank:
            out = None
        elif out is None:
            return False
        return self.try_reduction(collective, x, op, rank, out) is not self
