# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: initializedcheck=False
"""The binding of the C core. `_core.pyi` describes it. It never touches MPI."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from core cimport *

cnp.import_array()

# NumPy's own declaration of these fields differs between its versions, and Cython takes one that
# is not declared for a Python attribute. The C struct is the same in all of 2.x.
cdef extern from "numpy/ufuncobject.h":
    ctypedef struct UfuncLoops "PyUFuncObject":
        int ntypes
        const char *types
        void **functions
        void **data

DONE, BLOCKED, PAUSED, MISMATCH, LOST = PC_DONE, PC_BLOCKED, PC_PAUSED, PC_MISMATCH, PC_LOST
WINDOWS = PC_WINDOWS
VECTOR_INSTRUCTIONS = pc_vector_instructions().decode()

cdef enum:
    # Dropping the GIL and taking it back costs a quarter of a small call, so those keep it.
    KEEP_GIL_NBYTES = 32768
    KEEP_GIL_NS = 2000
    SPIN_NS = 20000
    YIELD_NS = 1000000  # then back to Python, which drives MPI and looks for trouble


cdef inline char *data_of(array) noexcept:
    return NULL if array is None else <char *>cnp.PyArray_DATA(<cnp.ndarray>array)


cdef inline object view_of(const char *data, cnp.npy_intp nbytes, owner):
    view = cnp.PyArray_SimpleNewFromData(1, &nbytes, cnp.NPY_UINT8, <void *>data)
    cnp.set_array_base(view, owner)
    return view


def part_nbytes(int members, size_t cells, size_t outbox_nbytes):
    return pc_part_nbytes(members, cells, outbox_nbytes)


def pull(int pid, cnp.ndarray into not None, uint64_t address):
    return pc_pull(pid, data_of(into), address, cnp.PyArray_NBYTES(into))


def copy(cnp.ndarray into not None, source, bint streams):
    pc_copy(pc_target(data_of(into), streams), data_of(source), nbytes_of(into))


def load(uint64_t[::1] words not None, Py_ssize_t index):
    return pc_load(&words[index])


def exchange(uint64_t[::1] words not None, Py_ssize_t index, uint64_t value):
    return pc_exchange(&words[index], value)


@cython.final
cdef class Program:
    cdef pc_program c
    cdef object code
    cdef int window

    def __init__(self, cnp.ndarray code not None, itemsizes, tiling, direct_stride, is_header):
        self.c.is_header = is_header
        self.code = code
        self.c.plan, self.c.plan_nbytes = <pc_plan *>data_of(code), code.nbytes
        self.c.itemsize = itemsizes
        self.c.piece_length, self.window, self.c.direct_from = tiling
        self.c.direct_stride = direct_stride

    def share_work(self):
        self.c.shares_work = True

    def set_fold(self, cnp.ufunc function not None, cnp.dtype dtype not None):
        cdef UfuncLoops *loops = <UfuncLoops *><void *>function
        cdef int i
        self.c.fold = pc_find_fold(f"{function.__name__}_{dtype.name}".encode())
        for i in range(loops.ntypes):
            if loops.types[3 * i] == loops.types[3 * i + 1] == dtype.type_num:
                if loops.types[3 * i + 2] == dtype.type_num:
                    self.c.loop = <void *>loops.functions[i]
                    self.c.loop_data = loops.data[i] if loops.data else NULL
        return self.c.fold != NULL or self.c.loop != NULL

    def set_load(self, str name not None):
        self.c.load = pc_find_convert(name.encode())
        return self.c.load != NULL

    def set_store(self, str name not None, double divisor):
        self.c.store = pc_find_convert(name.encode())
        self.c.divisor = divisor
        return self.c.store != NULL

    def set_identity(self, bytes value not None):
        memcpy(self.c.identity, <char *>value, min(<size_t>len(value), sizeof(self.c.identity)))


@cython.final
cdef class Executor:
    cdef pc_executor c
    cdef int32_t *to
    cdef double *stamps
    cdef Program program
    cdef object staged
    cdef object mpi, error  # the MpiLink behind the gateway, and what it raised
    cdef object segment, bound, log
    cdef dict windows
    cdef public uint64_t signature
    cdef readonly double stamp

    def __init__(
        self, cnp.ndarray segment not None, int rank, offsets, pids, size_t cells,
        size_t outbox_nbytes, bint crowded, int64_t stream_from,
    ):
        cdef int peer, size = len(offsets)
        cdef char **parts = <char **>PyMem_Malloc(size * sizeof(char *))
        self.to = <int32_t *>PyMem_Malloc(size * sizeof(int32_t))
        self.stamps = <double *>PyMem_Malloc(size * sizeof(double))
        self.segment = segment
        self.windows = {}
        try:
            if not parts or not self.to or not self.stamps:
                raise MemoryError
            for peer, offset in enumerate(offsets):
                parts[peer] = NULL if offset is None else data_of(segment) + <size_t>offset
                self.to[peer] = pids[peer]
            if not pc_link_open(&self.c.link, rank, size, parts, <int *>self.to, cells, outbox_nbytes):
                raise MemoryError
            if not pc_executor_open(&self.c):
                raise MemoryError
        finally:
            PyMem_Free(parts)
        self.c.link.crowded = crowded
        self.c.stream_from = stream_from

    def __dealloc__(self):
        pc_executor_close(&self.c)
        PyMem_Free(self.to)
        PyMem_Free(self.stamps)

    def set_gateway(self, mpi):
        self.mpi, self.c.gateway, self.c.context = mpi, &GATEWAY, <void *>self

    @property
    def moves(self):
        return self.c.link.written + self.c.link.taken

    @property
    def culprit(self):
        return self.c.link.culprit

    # Whole plans.

    cdef inline void load(self, Program program) noexcept:
        self.program, self.c.program = program, &program.c

    def start(self, Program program not None, source, result, layout, int64_t call):
        cdef int buffer, block
        self.bound = (source, result)
        self.load(program)
        self.c.buffers[0] = data_of(source)
        self.c.buffers[1] = data_of(result)
        self.c.signature = self.signature
        self.c.call = call
        for buffer, table in enumerate(layout.lengths):
            for block in range(program.c.plan.blocks):
                self.c.lengths[buffer][block] = table[block]
        for buffer, table in enumerate(layout.offsets):
            for block in range(program.c.plan.blocks):
                self.c.offsets[buffer][block] = table[block]
        if pc_start(&self.c) == PC_NO_MEMORY:
            raise MemoryError

    cdef inline pc_status drive(self, bint patient) noexcept:
        cdef pc_status status
        if self.c.gateway:
            return self.drive_across(patient)
        if self.c.nbytes <= KEEP_GIL_NBYTES:
            status = pc_run(&self.c, KEEP_GIL_NS if patient else 0, 0)
            if status != PC_BLOCKED or not patient:
                return status
        with nogil:
            status = pc_run(&self.c, SPIN_NS if patient else 0, YIELD_NS if patient else 0)
        return status

    cdef pc_status drive_across(self, bint patient) noexcept:
        """With the GIL, which mpi4py lets go of in each call. MPI must be polled all the while."""
        cdef pc_status status = pc_run(&self.c, 0, 0)
        cdef int64_t began = 0
        while status == PC_BLOCKED and patient and self.error is None:
            began = began or pc_now_ns()
            if pc_now_ns() > began + YIELD_NS:
                break
            if self.c.link.crowded or pc_now_ns() > began + SPIN_NS:
                with nogil:
                    sched_yield()
            if self.c.link.awaited:  # it is a neighbour that we wait for
                gateway_settled(<void *>self)
            if self.error is None:
                status = pc_run(&self.c, 0, 0)
        return status

    def still_needs(self):
        cdef bytearray marks = bytearray(self.c.link.size)
        if self.program is not None:
            pc_still_needs(&self.c, marks)
        return {peer for peer, mark in enumerate(marks) if mark}

    def run(self, bint patient):
        cdef pc_status status = self.drive(patient) if self.error is None else PC_BLOCKED
        if self.error is not None:
            error, self.error = self.error, None
            raise error
        if status == PC_DONE:
            self.bound = None
        return <int>status

    # Single messages, for the executor in Python.

    def write(self, peers, cnp.ndarray data not None, bint stable, bint direct, stamps):
        cdef pc_link *link = &self.c.link
        cdef int i, count = len(peers)
        cdef char *source = data_of(data)
        cdef char *staged
        cdef pc_cell message
        message.signature = self.signature
        message.nbytes = cnp.PyArray_NBYTES(data)
        for i in range(count):
            self.to[i], self.stamps[i] = peers[i], stamps[i] if stamps else 0
        if not pc_has_cells(link, self.to, count):
            return False
        if (stable or direct) and pc_find_window(link, source, message.nbytes, &message):
            pass
        elif direct:
            message.place = PC_PROCESS
            message.offset = <uintptr_t>source
        else:
            staged = pc_stage(link, &message, self.to, 0, 1)
            if not staged:
                return False
            memcpy(staged, source, message.nbytes)
        pc_publish(link, &message, self.to, count, self.stamps)
        return True

    def read(self, int peer, cnp.ndarray spare not None):
        cdef pc_link *link = &self.c.link
        cdef cnp.npy_intp nbytes = cnp.PyArray_NBYTES(spare)
        cdef char *into = data_of(spare)
        cdef bint pulled
        cdef const pc_cell *cell = pc_peek(link, peer)
        if not cell:
            return BLOCKED, spare
        link.culprit = peer
        if cell.signature != self.signature or cell.nbytes != nbytes:
            return MISMATCH, spare
        self.stamp = cell.stamp
        if cell.place == PC_PROCESS:
            with nogil:
                pulled = pc_pull(link.peers[peer].pid, into, cell.offset, nbytes)
            return DONE if pulled else LOST, spare
        return DONE, view_of(pc_payload(link, peer, cell), nbytes, self)

    def take(self, int peer, bint keep):
        cdef bint intact = pc_intact(&self.c.link, peer, pc_peek(&self.c.link, peer))
        if not keep:
            pc_take(&self.c.link, peer)
        return intact

    def settled(self):
        return pc_settled(&self.c.link)

    # Waiting and trouble.

    def doze(self, double seconds):
        with nogil:
            pc_await(&self.c.link, 0, 0, <int64_t>(seconds * 1e9))

    def ring(self, int peer):
        cdef pc_header *header = self.c.link.peers[peer].header
        header.doorbell = 1
        pc_wake(header)

    def answer_doorbell(self):
        cdef pc_header *header = self.c.link.peers[self.c.link.rank].header
        if not header.doorbell:
            return False
        header.doorbell = 0
        return True

    def abandon(self):
        self.c.link.peers[self.c.link.rank].header.abandoned = 1
        self.bound = self.error = None

    def reset(self):
        pc_link_reset(&self.c.link)

    def set_window(self, int index, cnp.ndarray memory):
        self.windows[index] = memory
        self.c.link.windows[index].base = data_of(memory)
        self.c.link.windows[index].nbytes = 0 if memory is None else cnp.PyArray_NBYTES(memory)
        self.c.link.windows_in_use = max(
            [i + 1 for i, window in self.windows.items() if window is not None], default=0
        )

    def set_log(self, cnp.ndarray log, int64_t tag):
        self.c.log_capacity, self.c.log_tag = 0 if log is None else (len(log) - 1) // 6, tag
        self.log = log
        self.c.log = <pc_log *>data_of(log)


include "core/gateway.pxi"
include "core/arrays.pxi"
include "core/caller.pxi"
include "core/shortcuts.pxi"
include "core/methods.pxi"
