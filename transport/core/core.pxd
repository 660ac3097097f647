# What the binding uses of the C core. The headers document it.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from "brief.h" nogil:
    enum:
        PC_WINDOWS
        PC_CALL

    ctypedef enum pc_status:
        PC_DONE, PC_BLOCKED, PC_PAUSED, PC_MISMATCH, PC_LOST, PC_NO_MEMORY

    enum:
        PC_PROCESS

    ctypedef struct pc_cell:
        uint64_t signature, offset
        uint32_t nbytes
        int place
        double stamp

    ctypedef struct pc_header:
        uint32_t doorbell, abandoned

    ctypedef struct pc_peer:
        pc_header *header
        int pid

    ctypedef struct pc_window:
        char *base
        size_t nbytes

    ctypedef struct pc_link:
        int rank, size, culprit, windows_in_use
        bint crowded
        uint64_t written, taken
        void *awaited
        pc_peer *peers
        pc_window *windows

    ctypedef struct pc_target:
        char *at
        bint streams

    ctypedef struct pc_plan:
        int32_t step_count, blocks

    ctypedef struct pc_program:
        const pc_plan *plan
        size_t plan_nbytes
        size_t itemsize[3]
        const void *fold
        void *loop
        void *loop_data
        void *load
        void *store
        double divisor
        bint is_header, shares_work
        char identity[32]
        int64_t piece_length, direct_from, direct_stride

    ctypedef struct pc_record:
        int64_t kind, peer, nbytes, begin_ns, end_ns, call

    ctypedef struct pc_log:
        pass

    ctypedef struct pc_gateway:
        void *read
        void *stage
        void *write
        void *next_slice
        void *settled

    ctypedef struct pc_executor:
        pc_link link
        const pc_gateway *gateway
        void *context
        int64_t stream_from, call, nbytes, log_capacity, log_tag
        pc_log *log
        const pc_program *program
        char *buffers[2]
        int64_t *lengths[3]
        int64_t *offsets[2]
        uint64_t signature
        int step

    size_t pc_part_nbytes(int members, size_t cells, size_t outbox_nbytes)
    bint pc_link_open(pc_link *, int rank, int size, char **parts, int *pids, size_t, size_t)
    void pc_link_reset(pc_link *)
    bint pc_has_cells(pc_link *, const int32_t *to, int count)
    char *pc_stage(pc_link *, pc_cell *, const int32_t *to, size_t phase, size_t period)
    bint pc_find_window(pc_link *, const char *, size_t, pc_cell *)
    void pc_publish(pc_link *, const pc_cell *, const int32_t *to, int count, const double *)
    const pc_cell *pc_peek(pc_link *, int peer)
    const char *pc_payload(pc_link *, int peer, const pc_cell *)
    void pc_take(pc_link *, int peer)
    bint pc_repeats_preface(pc_link *, const void *)
    bint pc_take_preface(pc_link *, int peer, uint64_t signature, void *into)
    bint pc_intact(pc_link *, int peer, const pc_cell *)
    bint pc_settled(pc_link *)
    bint pc_await(pc_link *, int64_t spin_ns, int64_t yield_ns, int64_t sleep_ns)
    void pc_wake(pc_header *)
    bint pc_pull(int pid, void *into, uint64_t address, size_t nbytes)
    int64_t pc_now_ns()

    void pc_copy(pc_target, const char *source, size_t nbytes)
    const void *pc_find_fold(const char *)
    void *pc_find_convert(const char *)

    bint pc_executor_open(pc_executor *)
    void pc_executor_close(pc_executor *)
    void pc_split(pc_executor *, int64_t rows, int64_t row)
    void pc_lay_out(pc_executor *, bint whole_input, bint whole_output)
    pc_status pc_start(pc_executor *)
    pc_status pc_run(pc_executor *, int64_t spin_ns, int64_t yield_ns)
    bint pc_brief_of(pc_executor *, pc_plan *)
    int pc_run_brief(pc_executor *, const pc_program *, const pc_plan *, int done, int end, int64_t spin_ns)
    void pc_still_needs(pc_executor *, char *peers)
    void pc_note(pc_executor *, pc_record)

cdef extern from "vectors.h":
    const char *pc_vector_instructions()

cdef extern from "<stdbool.h>":
    ctypedef bint cbool "bool"

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    """
    #define pc_load(word) atomic_load((_Atomic uint64_t *)(word))
    #define pc_exchange(word, value) atomic_exchange((_Atomic uint64_t *)(word), value)
    """
    uint64_t pc_load(uint64_t *)
    uint64_t pc_exchange(uint64_t *, uint64_t)
