"""`stacks.py` says what each function does."""

from cpython.buffer cimport PyBUF_WRITABLE, PyObject_GetBuffer
from libc.stdint cimport uintptr_t, uint32_t, uint64_t

from pycoll._system.libraries import prefixes

cdef extern from "stacks.h" nogil:
    ctypedef struct Site:
        int64_t index
        char *text
        Site *next_with_text
        uint64_t ran_ns

    ctypedef struct Section:
        pass

    ctypedef struct Stacks:
        Section *sample
        Section *waits
        size_t waits_nbytes
        int sampler

    ctypedef struct Post:
        uintptr_t iprobe, recv, isend, test
        uintptr_t comm, byte, any_source, question_tag, answer_tag, source_at

    Stacks stacks
    bint add_prefix(const uint32_t *letters, int length, int owner)
    void watch_code()
    const Site *site_with_gil()
    const Site *newest_with_text()
    bint is_computing
    void start_sampler()
    void c_count_profile "count_profile"(int change)
    void c_start_answers "start_answers"(const Post *given)
    void c_stop_answers "stop_answers"()

cdef Py_buffer status_file  # never given back, since the sampler outlives Python

watch_code()
for prefix, owner in prefixes().items():
    letters = prefix.encode("utf-32", "surrogatepass")[4:]  # past its byte order mark
    if not add_prefix(<uint32_t *><char *>letters, len(prefix), owner):
        raise MemoryError


cdef int64_t *site() noexcept:
    return <int64_t *>site_with_gil()


cdef void *shared() noexcept:
    return &stacks


def here():
    return site_with_gil().text.decode()


def index_here():
    return site_with_gil().index


def texts():
    cdef const Site *each = newest_with_text()
    found = []
    while each != NULL:
        found.append(each.text.decode())
        each = each.next_with_text
    return ["", *reversed(found)]


def start_sampling(memory, size_t sample_at, size_t waits_at):
    PyObject_GetBuffer(memory, &status_file, PyBUF_WRITABLE)
    stacks.sample = <Section *>(<char *>status_file.buf + sample_at)
    stacks.waits = <Section *>(<char *>status_file.buf + waits_at)
    stacks.waits_nbytes = status_file.len - waits_at - sizeof(Section)
    start_sampler()


def count_profile(int change):
    c_count_profile(change)


def note_computing(bint is_on):
    global is_computing
    is_computing = is_on


def profile():
    cdef const Site *each = newest_with_text()
    found = {}
    while each != NULL:
        if each.ran_ns:
            found[each.text.decode()] = each.ran_ns * 1e-9
        each = each.next_with_text
    return found


def sampler():
    return stacks.sampler


def start_answers(dict words):
    cdef Post post = words
    c_start_answers(&post)


def stop_answers():
    with nogil:
        c_stop_answers()
