# What Cython uses of the C core. The headers in src/ define it and say what it does.

from libc.stdint cimport int32_t, int64_t, intptr_t, uint32_t, uint64_t

cdef extern from "vectors.h" nogil:
    const char *pc_vector_instructions()

cdef extern from "link.h" nogil:
    enum: PC_LINE, PC_PAGE, PC_WINDOWS, PC_MAX_LANES, PC_SHORT_NBYTES

    ctypedef struct pc_sizes:
        size_t places, cells, outbox_nbytes, log_nbytes
        size_t *pipe_nbytes

    ctypedef struct pc_layout:
        size_t log, end
        size_t *pipes

    ctypedef struct pc_cell:
        uint64_t signature, offset
        double stamp

    ctypedef struct pc_header:
        uint32_t doorbell, abandoned, gone

    ctypedef struct pc_peer:
        pc_header *header
        int pid

    ctypedef struct pc_window:
        char *base
        size_t nbytes

    ctypedef struct pc_link:
        int rank, size, members, culprit, windows_in_use
        bint crowded
        uint64_t written, taken, records
        pc_sizes sizes
        pc_peer *peers
        pc_window *windows

    pc_layout pc_lay_out(const pc_sizes *)
    bint pc_link_open(pc_link *, int, int, char **, const int *, const pc_sizes *)
    void pc_link_close(pc_link *)
    void pc_link_reset(pc_link *)
    void pc_link_leave(pc_link *)
    bint pc_link_wipe(pc_link *)
    void pc_wake(pc_header *)
    void pc_let_a_stream_get_ahead(pc_link *)
    bint pc_spin(pc_link *, int64_t)
    void pc_doze(pc_link *, int64_t)
    void pc_recall(pc_link *, bint)
    bint pc_is_recalled(pc_link *)
    bint pc_pull(int, void *, uint64_t, size_t)
    const pc_cell *pc_peek(pc_link *, int)
    bint pc_gave_up(pc_link *, int)

cdef extern from "pipe.h" nogil:
    ctypedef struct pc_record:
        int kind, head_nbytes
        uint64_t nbytes
        int64_t *head

    ctypedef struct pc_pipe:
        char *ring
        size_t capacity
        uint64_t at

    void pc_open_to(pc_pipe *, pc_link *, int, int)
    bint pc_is_opened(const pc_link *, int, int)
    bint pc_open_from(pc_pipe *, pc_link *, int, int)
    pc_pipe pc_overflow(const pc_pipe *, char *, size_t)
    uint64_t pc_taken_from(const pc_pipe *)
    void pc_await_offers(pc_link *, int, uint64_t)
    bint pc_is_awaited(const pc_link *, int, uint64_t, int64_t)
    pc_record *pc_record_at(const pc_pipe *, uint64_t)
    size_t pc_record_length(size_t, size_t)
    size_t pc_body_offset(size_t, size_t)
    void pc_fetch_ahead(const pc_record *)
    char *pc_body(const pc_record *, size_t)
    bint pc_has_room(pc_pipe *, size_t, size_t)
    size_t pc_free_run(const pc_pipe *)
    pc_record *pc_reserve(pc_pipe *, size_t)
    void pc_commit(pc_pipe *, pc_record *, size_t)
    void pc_claim_ahead(const pc_pipe *, size_t)
    pc_record *pc_next_record(pc_pipe *)
    void pc_release(pc_pipe *, const pc_record *)

cdef extern from "executor.h" nogil:
    enum: PC_INPUT, PC_OUTPUT, PC_SCRATCH, PC_NOWHERE, PC_REMOTE, PC_REMOTE_KEPT
    enum: PC_CONVERTS, PC_STABLE, PC_STABLE_IN_PLACE, PC_LAST_USE, PC_READS, PC_SWEEP_FROM_NBYTES

    ctypedef enum pc_status:
        PC_RAISED, PC_DONE, PC_BLOCKED, PC_PAUSED, PC_MISMATCH, PC_LOST, PC_NO_MEMORY

    ctypedef struct pc_target:
        char *at
        bint streams

    ctypedef struct pc_pass:
        const char **sources
        int count
        pc_target targets[2]

    ctypedef struct pc_stores:
        pass

    ctypedef struct pc_operand:
        int32_t buffer, at, first

    ctypedef struct pc_step:
        int32_t flags, width
        pc_operand extent, into
        int32_t source_count, sources_at, peer_count, peers_at

    ctypedef struct pc_plan:
        int32_t step_count, blocks, scratch_buffers
        pc_step *steps

    ctypedef struct pc_kernel:
        size_t itemsize[3]
        const void *fold
        void *loop
        void *loop_data
        bint load_copies, store_copies, has_identity
        void *load
        void *store
        double divisor
        char identity[32]

    ctypedef struct pc_program:
        const pc_plan *plan
        pc_kernel kernel
        int64_t piece_length, direct_from, direct_stride
        bint simple, shares_work, by_lanes

    ctypedef struct pc_blocks:
        const int64_t *lengths
        const int64_t *offsets
        int64_t longest, output_length

    ctypedef struct pc_executor:
        pc_link *link
        const void *hooks
        void *context
        int64_t stream_from, slice, nbytes
        const pc_program *program
        char *buffers[2]
        const void *maps[2]
        pc_blocks blocks
        uint64_t signature
        bint has_far_peers, timed, observed, relays, simple, mapped
        const char *initial
        intptr_t initial_stride
        int step, relayed_count
        const pc_cell **cells
        double *stamps

    const void *pc_find_fold(const char *)
    void *pc_find_convert(const char *)
    void pc_fold_one(const pc_kernel *, char *, const char *)
    void pc_copy(pc_target, const char *, size_t)
    bint pc_copies_strings()
    void pc_try_stores(pc_stores *, char *, size_t)
    bint pc_streaming_wins(const pc_stores *, bint)
    bint pc_executor_open(pc_executor *, pc_link *)
    void pc_executor_close(pc_executor *)
    void pc_start(pc_executor *, int)
    pc_status pc_run(pc_executor *, int64_t) except PC_RAISED
    pc_status pc_linger(pc_executor *, int64_t, int64_t) except PC_RAISED
    bint pc_attempt(pc_executor *, int64_t)
    pc_status pc_run_until(pc_executor *, int) except PC_RAISED

cdef extern from "executor.h":
    ctypedef struct pc_hooks:
        pc_status (*read)(void *, int, int, char *, size_t, pc_cell *) except PC_RAISED
        pc_status (*stage)(void *, size_t, char **) except PC_RAISED
        pc_status (*write)(void *, int, const char *, size_t, double) except PC_RAISED
        pc_status (*next_slice)(void *) except PC_RAISED
        pc_status (*settled)(void *) except PC_RAISED
        pc_status (*apply)(void *, const pc_pass *, size_t) except PC_RAISED nogil
        pc_status (*convert)(void *, int, char *, const char *, int64_t, int64_t) except PC_RAISED nogil
        pc_status (*admit)(void *, int, size_t) except PC_RAISED nogil
        pc_status (*stamp)(void *, int, size_t) except PC_RAISED nogil
        pc_status (*observe)(void *, int, size_t, int64_t) except PC_RAISED nogil
