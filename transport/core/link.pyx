"""One communicator's shared memory (src/link.h), and the system calls that it needs."""

from cpython.exc cimport PyErr_SetFromErrno
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, madvise, mmap, munmap

from pycoll._util cimport ndarrays as nd
from pycoll.transport.core.c cimport *

cdef extern from *:
    enum: __ATOMIC_SEQ_CST
    uint64_t __atomic_load_n(uint64_t *, int)
    uint64_t __atomic_exchange_n(uint64_t *, uint64_t, int)

cdef enum:  # Linux's numbers, which an older C library's headers lack
    REMOVE = 9
    POPULATE_WRITE = 23

WINDOWS = PC_WINDOWS
VECTOR_INSTRUCTIONS = pc_vector_instructions().decode()

cdef extern from "<stdatomic.h>":
    enum: memory_order_release
    void atomic_thread_fence(int order)


cdef class Sizes:
    """What fixes the layout of a part, and where that puts the call log and the pipes."""

    def __init__(self, places, cells, outbox_nbytes, log_nbytes, pipes):
        if len(pipes) > PC_MAX_LANES:
            raise ValueError(f"there is no room for {len(pipes)} lanes")
        self.c.places, self.c.cells = places, cells
        self.c.outbox_nbytes, self.c.log_nbytes = outbox_nbytes, log_nbytes
        for lane, nbytes in enumerate(pipes):
            self.c.pipe_nbytes[lane] = nbytes
        cdef pc_layout layout = pc_lay_out(&self.c)
        self.part_nbytes, self.log_at, self.pipes_at = layout.end, layout.log, layout.pipes[0]


cdef class Link:
    """`parts` has the part of each rank of this host, and `None` for the others or for all."""

    def __init__(self, int rank, parts, pids, Sizes sizes, bint crowded):
        cdef int peer, size = len(parts)
        cdef char **starts = <char **>PyMem_Calloc(size, sizeof(char *))
        cdef int *numbers = <int *>PyMem_Calloc(size, sizeof(int))
        self._parts, self._windows = list(parts), {}
        self._sizes = Sizes.__new__(Sizes) if sizes is None else sizes
        try:
            if not starts or not numbers:
                raise MemoryError
            for peer in range(size):
                starts[peer], numbers[peer] = nd.address(self._parts[peer]), pids[peer]
            if not pc_link_open(&self.c, rank, size, starts, numbers, &self._sizes.c):
                raise MemoryError
        finally:
            PyMem_Free(starts)
            PyMem_Free(numbers)
        self.c.crowded = crowded

    def __dealloc__(self):
        pc_link_close(&self.c)

    def log_of(self, int peer):
        return nd.span(self._parts[peer], self._sizes.log_at, self.c.sizes.log_nbytes)

    def set_mark(self, size_t at, char value):
        """A byte of this rank's call log."""
        atomic_thread_fence(memory_order_release)
        (<volatile char *>self.c.peers[self.c.rank].header)[self._sizes.log_at + at] = value

    def have_all_marked(self, size_t at):
        cdef int peer
        for peer in range(self.c.size):
            if not (<volatile char *>self.c.peers[peer].header)[self._sizes.log_at + at]:
                return False
        return True

    def ring(self, int peer):
        """Have a rank of this host look for control messages at its next call."""
        cdef pc_header *header = self.c.peers[peer].header
        if header:
            header.doorbell = 1
            pc_wake(header)

    def answer_doorbell(self):
        cdef pc_header *header = self.c.peers[self.c.rank].header
        if not header.doorbell:
            return False
        header.doorbell = 0
        return True

    def is_written_to(self, int lane):
        """Whether any rank has ever sent this one a frame on that lane."""
        cdef int peer
        for peer in range(self.c.size):
            if self.c.peers[peer].header and pc_is_opened(&self.c, lane, peer):
                return True
        return False

    def doze(self, double seconds):
        with nogil:
            pc_doze(&self.c, <int64_t>(seconds * 1e9))

    def wake(self):
        """End another thread's `doze`."""
        pc_wake(self.c.peers[self.c.rank].header)

    def recall(self, bint recalled):
        pc_recall(&self.c, recalled)

    def abandon(self):
        self.c.peers[self.c.rank].header.abandoned = 1
        atomic_thread_fence(memory_order_release)  # ahead of the caller's stores into its buffers

    def reset(self):
        pc_link_reset(&self.c)

    def leave(self):
        pc_link_leave(&self.c)
        self.c.windows_in_use = 0
        self._windows.clear()

    def is_gone(self, int peer):
        return self.c.peers[peer].header != NULL and self.c.peers[peer].header.gone != 0

    def wipe(self):
        if not pc_link_wipe(&self.c):
            return False
        memset(nd.address(self._parts[self.c.rank]) + self._sizes.log_at, 0, PC_LINE)  # its head
        return True

    def set_window(self, int index, memory):
        self._windows[index] = memory
        self.c.windows[index].base = nd.address(memory)
        self.c.windows[index].nbytes = nd.nbytes(memory)
        self.c.windows_in_use = max(
            [i + 1 for i, window in self._windows.items() if window is not None], default=0
        )


cdef class _Mapping:
    cdef void *start
    cdef size_t nbytes

    def __dealloc__(self):
        if self.nbytes:
            munmap(self.start, self.nbytes)


def map_file(int descriptor, int64_t start, size_t nbytes, bint is_writable=True):
    """Python's own `mmap` would keep a descriptor open for each mapping."""
    cdef _Mapping mapping = _Mapping()
    cdef int access = PROT_READ | (PROT_WRITE if is_writable else 0)
    mapping.start = mmap(NULL, nbytes, access, MAP_SHARED, descriptor, start)
    if mapping.start == MAP_FAILED:
        PyErr_SetFromErrno(OSError)
    mapping.nbytes = nbytes
    memory = nd.view(<char *>mapping.start, nbytes, mapping)
    if not is_writable:
        memory.flags.writeable = False
    return memory


def populate(memory):
    """Take the page faults of whole pages now. An old kernel takes them one by one instead."""
    madvise(nd.address(memory), nd.nbytes(memory), POPULATE_WRITE)


def discard(memory):
    """Give whole pages back to the system. They then read as zeros."""
    madvise(nd.address(memory), nd.nbytes(memory), REMOVE)


def pull(int pid, into, uint64_t address):
    return pc_pull(pid, nd.address(into), address, nd.nbytes(into))


def load(words, Py_ssize_t index):
    return __atomic_load_n(<uint64_t *>nd.words(words, index), __ATOMIC_SEQ_CST)


def exchange(words, Py_ssize_t index, uint64_t value):
    return __atomic_exchange_n(<uint64_t *>nd.words(words, index), value, __ATOMIC_SEQ_CST)
