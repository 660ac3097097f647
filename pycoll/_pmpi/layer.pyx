"""The compiled layer, as Python sees it. `layer.pyi` says what each name is."""

from cpython.exc cimport PyErr_CheckSignals, PyErr_SetObject
from cpython.unicode cimport PyUnicode_4BYTE_KIND, PyUnicode_AsUTF8, PyUnicode_FromKindAndData
from libc.string cimport strdup

from pycoll._system cimport stacks

import sys

include "declarations.pxi"

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void *) noexcept, void *argument)

IS_SUPPORTED = bool(LAYER_IS_SUPPORTED)
ANY, NONE = C_ANY, C_NONE

cdef object listener = None, observer = None
cdef dict texts = {}  # by the addresses of the table's strings
cdef dict names = {}  # of pycoll's calls. Their addresses are keys in the tally


cdef str text_of(const char *text):
    found = texts.get(<size_t>text)
    if found is None:
        found = texts[<size_t>text] = sys.intern(text.decode())
    return found


cdef char **strings(list words):
    cdef char **made = <char **>allocate(sizeof(char *) * (len(words) + 1))
    for index, text in enumerate(words):
        made[index] = strdup(text)
    return made


# Setting up.


def bind(size_t library, dict abi):
    layer.abi, layer.stacks = abi, <Stacks *>stacks.shared()
    layer.before, layer.after, layer.tell, layer.read_clock = before, after, tell, read_clock
    cdef const char *missing = bind_calls(<void *>library)
    return missing.decode() if missing != NULL else None


def listen(new):
    global listener
    listener, layer.has_interpreter = new, new is not None


def check(double timeout, double warn_seconds, list command, list environment):
    layer.checks, layer.timeout, layer.warn_seconds = True, timeout, warn_seconds
    layer.diagnosis, layer.environment = strings(command), strings(environment)


def observe(new):
    global observer
    layer.observes = new is not None
    if new is not None:  # another thread may yet be in a call that the last one has seen begin
        observer = new


def time_packing(bint is_on):
    layer.times_packing = is_on


def take_measuring_seconds():
    cdef Thread *thread = this_thread()
    seconds, thread.measuring = thread.measuring, 0
    return seconds


def end_set_up():
    c_end_set_up()


def has_started():
    return layer.has_started


def is_running():
    return layer.is_running


def silence(int change):
    this_thread().silences += change


def note_exit(bint is_waiting, bint has_failed):
    layer.exiting, layer.has_failed = this_thread().id if is_waiting else 0, has_failed


# What the observer sees.


cdef class Form:
    cdef const Call *call

    @property
    def name(self):
        return text_of(self.call.name)

    @property
    def pattern(self):
        return text_of(pattern_names[self.call.pattern])

    @property
    def is_blocking(self):
        return not self.call.flags & (NONBLOCKING | POLLS)

    @property
    def is_persistent(self):
        return self.call.flags & PERSISTENT != 0

    @property
    def polls(self):
        return self.call.flags & POLLS != 0


cdef class Operation(Form):
    cdef Op *op
    cdef readonly int64_t serial, nbytes
    cdef readonly uint64_t comm
    cdef readonly int dest, send_tag, source, receive_tag
    cdef readonly bint is_done

    @property
    def is_synchronous(self):
        return self.call.flags & SYNCHRONOUS != 0

    @property
    def is_buffered(self):
        return self.call.flags & BUFFERED != 0

    @property
    def takes_message(self):
        return has(self.call, b"m")

    @property
    def request(self):
        return self.op.request

    @property
    def packing_seconds(self):
        return self.op.packing

    @property
    def found(self):
        return self.op.found_source, self.op.found_tag, self.op.found_nbytes

    @property
    def key(self):
        return self.op.number * (-1 if self.call.flags & NONBLOCKING else 1), self.op.starts

    @property
    def root(self):
        return self.op.root

    @property
    def blocks(self):
        if self.op.blocks == NULL:
            return self.op.block
        return tuple([self.op.blocks[peer] for peer in range(self.op.comm.size)])

    @property
    def pairs(self):
        cdef Op *op = self.op
        if op.to == NULL:
            return None
        return (
            [(op.dests[at], op.to[at]) for at in range(op.outs) if op.to[at] >= 0],
            [(op.sources[at], op.from_[at]) for at in range(op.ins) if op.from_[at] >= 0],
        )

    @property
    def group(self):
        return [self.op.dests[at] for at in range(self.op.outs)]

    def about_comm(self):
        cdef Comm *comm = self.op.comm
        ranks = [] if comm.is_foreign else [comm.ranks[at] for at in range(comm.members)]
        return comm.name.decode(errors="replace"), comm.rank, comm.peers, ranks

    def has_message(self, int source):
        return has_message(self.op, source)

    def narrow(self, int source):
        self.op.source = self.source = source


cdef Operation operation_of(Op *op):
    if op == NULL or op.is_silent or not op.is_active:
        return None
    cdef Operation made = Operation.__new__(Operation)
    made.op, made.call, made.serial, made.nbytes = op, op.call, op.serial, op.nbytes
    made.dest, made.send_tag, made.comm = op.dest, op.send_tag, op.comm.id * (not op.comm.is_foreign)
    made.source, made.receive_tag, made.is_done = op.source, op.receive_tag, op.is_done
    return made


cdef class Invocation(Form):
    cdef Frame *frame
    cdef readonly list operations

    @property
    def has_failed(self):
        return self.frame.error != 0

    @property
    def needs_all(self):
        return not (has(self.call, b"i") or has(self.call, b"u"))

    @property
    def takes_one(self):
        return has(self.call, b"i")

    @property
    def requests(self):
        cdef Frame *frame = self.frame
        return [
            frame.handles[at] * (frame.handles[at] != layer.abi.null_request)
            if frame.ops[at] == NULL or frame.ops[at].is_active
            else 0
            for at in range(frame.count)
        ]

    def hold(self, int index):
        self.frame.is_held[index] = True

    def skip(self):
        self.frame.is_skipped = True


def ask(word request):
    cdef int source = 0, tag = 0
    cdef bint is_done
    with nogil:  # MPI may run callbacks
        is_done = ask_request(request, &source, &tag)
    return (source, tag) if is_done else None


# The hooks. An exception cannot pass through MPI's caller, so the main thread raises it later.


cdef object deferred = None
cdef bint is_scheduled = False


cdef int raise_deferred(void *unused) noexcept:
    global deferred, is_scheduled
    is_scheduled = False
    if deferred is None or this_thread().depth:  # it is in a hook again
        return 0
    error, deferred = deferred, None
    PyErr_SetObject(type(error), error)
    return -1


cdef void defer(error) noexcept:
    """At the end of every hook, with its exception or `None`."""
    global deferred, is_scheduled
    deferred = error if deferred is None else deferred
    if deferred is not None and not is_scheduled:
        is_scheduled = Py_AddPendingCall(raise_deferred, NULL) == 0


cdef void show(Frame *frame, bint is_over) noexcept:
    cdef Invocation call = Invocation.__new__(Invocation)
    try:
        PyErr_CheckSignals()  # or a handler would cut the observer short at its first line
    except BaseException as error:
        defer(error)
    try:
        call.frame, call.call = frame, frame.call
        call.operations = [operation_of(frame.ops[at]) for at in range(frame.count)]
        if is_over:
            observer.after(call)
        else:
            observer.before(call)
    except BaseException as error:
        defer(error)
    defer(None)


cdef void before(Frame *frame) noexcept with gil:
    show(frame, False)


cdef void after(Frame *frame) noexcept with gil:
    show(frame, True)


cdef double read_clock(double real) noexcept with gil:
    try:
        real = observer.read_clock(real)
    except BaseException as error:
        defer(error)
    defer(None)
    return real


cdef void tell(Event event, int value) noexcept with gil:
    try:
        if listener is None:
            pass
        elif event == IS_STARTING:
            listener.before_start()
        elif event == HAS_STARTED:
            listener.after_start(value >= 0, value > 0)
        elif event == IS_FINALIZING:
            listener.before_finalize()
        elif event == CONTROL:
            listener.control(value)
        else:
            listener.before_abort()
    except BaseException as error:
        defer(error)


# The tally.


def restart_tally(double origin):
    reset_tally(origin)


def count(bint is_on):
    layer.counts = is_on and layer.is_running


def enter_tally():
    return tally_enter()


def leave_tally(name, int64_t nbytes, double began):
    if name is None:
        tally_leave(NULL, NULL, NULL, True, 0, began)
    else:
        name = names.setdefault(name, name)
        tally_leave(<void *>name, PyUnicode_AsUTF8(name), <Site *>stacks.site(), True, nbytes, began)


def read_tally():
    cdef Row *row = tally.rows
    rows = []
    while row != NULL:
        if row.count:
            path = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, row.site.path, row.site.length)
            name, line = row.name.decode(), row.site.line
            rows.append((name, path, line, row.is_pycolls, row.count, row.nbytes, row.seconds))
        row = row.next_of_all
    return rows, tally.width, (<char *>tally.bins)[: BINS * sizeof(double)]
