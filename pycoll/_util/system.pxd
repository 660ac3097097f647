from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint64_t, uintptr_t

cdef extern from "Python.h":
    int answer_signals "PyErr_CheckSignals"() except -1

cdef extern from "machine.h" nogil:
    int64_t now_ns "pc_now_ns"() noexcept
    void relax "pc_relax"() noexcept

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef inline double now() noexcept:
    return now_ns() * 1e-9

cdef inline void yield_core() noexcept:
    with nogil:
        sched_yield()

cdef extern from *:
    """
    static inline PyObject *pc_allocate(PyObject *kind, PyObject *no_arguments) {
        return ((PyTypeObject *)kind)->tp_new((PyTypeObject *)kind, no_arguments, NULL);
    }

    /* PyThread_get_thread_ident, without its two calls through tables. */
    static inline unsigned long pc_thread(void) {
    #if defined(__x86_64__)
        unsigned long self;
        __asm__("mov %%fs:0, %0" : "=r"(self));
        return self;
    #else
        return PyThread_get_thread_ident();
    #endif
    }
    """
    unsigned long thread "pc_thread"() noexcept
    object allocate "pc_allocate"(object, tuple)
    int __builtin_clzll(unsigned long long) noexcept nogil

cdef inline object new(kind):
    return allocate(kind, ())

cdef inline int64_t whole_number(value) noexcept:
    cdef int overflow
    if value is 0:  # the usual root
        return 0
    return max(PyLong_AsLongLongAndOverflow(value, &overflow), -1) if type(value) is int else -1

cdef inline int bit_length(uint64_t number) noexcept:
    return 64 - __builtin_clzll(number) if number else 0

cdef inline int64_t hash_ids(a, b, c, d, uint64_t number) noexcept:
    cdef uint64_t mixed = <uintptr_t><void *>a + 3 * <uintptr_t><void *>b + number
    mixed += 5 * <uintptr_t><void *>c + 7 * <uintptr_t><void *>d
    return mixed * 0x9E3779B97F4A7C15ULL >> 32
