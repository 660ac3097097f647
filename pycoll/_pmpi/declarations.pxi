# What `layer.pyx` uses of `src/layer.h`.

from libc.stdint cimport int64_t, intptr_t, uint8_t, uint32_t, uint64_t


cdef extern from "layer.h" nogil:
    ctypedef bint flag "bool"
    ctypedef intptr_t word

    enum:
        LAYER_IS_SUPPORTED, OPS, BINS
        C_ANY "ANY"
        C_NONE "NONE"
        NONBLOCKING, PERSISTENT, POLLS, SYNCHRONOUS, BUFFERED, KEEPS

    ctypedef struct Site:
        int64_t index
        int line, length
        uint32_t *path

    ctypedef struct Stacks:
        const Site *(*current_site)() noexcept nogil

    ctypedef struct Abi:
        word handle_nbytes, status_nbytes, source_at, tag_at
        word world, self, null_comm, null_request, null_type, null_op, null_info, byte, uint64, sum
        word in_place, ignored_status, any_source, any_tag, no_rank, root
        word shared_type, cartesian, graph, distributed_graph
        word ops[12]

    ctypedef struct Call:
        const char *name
        int pattern, flags

    ctypedef struct Comm:
        uint64_t id
        int rank, size, peers, members
        int *ranks
        flag is_inter, is_foreign
        char *name

    ctypedef struct Op:
        const Call *call
        Comm *comm
        int64_t serial, nbytes, number, starts, block, found_nbytes
        word request
        double packing
        int dest, send_tag, source, receive_tag, root, outs, ins, found_source, found_tag
        int64_t *blocks
        int *dests
        int *sources
        int64_t *to
        int64_t *from_ "from"
        flag is_active, is_silent, is_done

    ctypedef struct Frame:
        const Call *call
        int count, error
        Op **ops
        word *handles
        flag *is_held
        flag is_skipped

    ctypedef struct Thread:
        int id, depth, silences
        double measuring

    ctypedef enum Event:
        IS_STARTING, HAS_STARTED, IS_FINALIZING, CONTROL, IS_ABORTING

    ctypedef struct Layer:
        Abi abi
        Stacks *stacks
        flag checks, counts, observes, times_packing
        flag has_started, is_running, has_failed, has_interpreter
        int exiting
        double timeout, warn_seconds
        char **diagnosis
        char **environment
        void (*before)(Frame *) noexcept nogil
        void (*after)(Frame *) noexcept nogil
        void (*tell)(Event, int) noexcept nogil
        double (*read_clock)(double) noexcept nogil

    ctypedef struct Row:
        char *name
        flag is_pycolls
        const Site *site
        int64_t count, nbytes
        double seconds
        Row *next_of_all

    ctypedef struct Tally:
        Row *rows
        double width
        double *bins

    Layer layer
    Tally tally
    const char *const pattern_names[]

    void *allocate(size_t nbytes)
    const char *bind_calls(void *library)
    bint has(const Call *call, char role)
    Thread *this_thread()
    void c_end_set_up "end_set_up"()
    bint ask_request(word handle, int *source, int *tag)
    bint has_message(const Op *op, int source)
    void reset_tally(double origin)
    double tally_enter()
    void tally_leave(
        const void *key, const char *name, const Site *site, bint is_pycolls, int64_t nbytes, double began
    )
