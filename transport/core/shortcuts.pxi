# The common cases of the blocking collectives, with no Python between the caller and the executor.
#
# Nothing is refused here. Whatever is not a plain array goes to the general method, which sends the
# same messages, so each rank may take either way.

from cpython.float cimport PyFloat_AS_DOUBLE

cdef enum:
    # The tags of pycoll/_calls/scalars.py.
    PYTHON_INT = 2
    PYTHON_FLOAT = 3
    NUMPY_FLOAT64 = 256 + 100

cdef object float64 = __import__("numpy").float64


@cython.final
cdef class Shortcuts(Caller):
    cdef int64_t[::1] sent, received  # three words for each rank

    def __init__(self, executor, ledger, gate, host):
        Caller.__init__(self, executor, ledger, gate, host)
        self.sent, self.received = __import__("numpy").zeros((2, 3 * self.size), "int64")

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
                dtype = <object>PyList_GET_ITEM(DTYPES, head[0] & 255) if head[0] >= 0 else None
                if dtype is not None:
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
