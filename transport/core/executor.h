/* Runs a plan, slice by slice. It knows no algorithm.
 *
 * transport/executor.py is its twin in Python. The two send the same messages, so ranks need not
 * agree on which of them they use.
 */
#ifndef PYCOLL_EXECUTOR_H
#define PYCOLL_EXECUTOR_H

#include "kernels.h"
#include "link.h"

enum { PC_INPUT, PC_OUTPUT, PC_SCRATCH };
enum { PC_CONVERTS = 1, PC_STABLE = 2, PC_STABLE_IN_PLACE = 4, PC_LAST_USE = 8 };
enum { PC_NOWHERE = -1, PC_REMOTE = -2, PC_REMOTE_KEPT = -3 };

/* A plan is one array of int32, written by transport/program.py. `at` fields index that array. */
typedef struct {
    int32_t buffer; /* or one of the three codes above */
    int32_t at;     /* the list of blocks; for a remote, the peer itself */
} pc_operand;

typedef struct {
    int32_t flags, width;
    pc_operand extent, into;
    int32_t source_count, sources_at, peer_count, peers_at;
} pc_step;

typedef struct {
    int32_t step_count, blocks, scratch_buffers;
    pc_step steps[];
} pc_plan;

/* A plan with its op and tiling: everything about a call but its buffers and counts. */
typedef struct {
    const pc_plan *plan;
    size_t itemsize[3]; /* of the input, the output, and the accumulator */
    pc_fold *fold;
    pc_ufunc_loop *loop; /* stands in where there is no fold */
    void *loop_data;
    pc_convert *load, *store;
    double divisor;
    bool is_header; /* it sends a call's shapes or lengths, and so leaves no records */
    char identity[32];
    int64_t piece_length, direct_from, direct_stride;
} pc_program;

/* The layout of transport/records.py. */
enum { PC_READ, PC_WRITE, PC_READ_REDUCE, PC_WRITE_REDUCE, PC_BATCH, PC_POST, PC_WAIT, PC_CALL };
typedef struct {
    int64_t kind, peer, nbytes, begin_ns, end_ns, call;
} pc_record;

typedef struct {
    _Atomic int64_t count; /* threads share a log; records past its capacity are counted only */
    pc_record records[];
} pc_log;

/* The way to peers that the link does not reach. It leads back to Python, and from there to MPI.
 * NULL or false means "not yet", or that Python has an exception waiting. */
typedef struct {
    /* The peer's next message, in `into` if that is not NULL. */
    const char *(*read)(void *context, int peer, int position, char *into, size_t nbytes);
    char *(*stage)(void *context, size_t nbytes); /* room that stays put until it has been sent */
    bool (*write)(void *context, const int32_t *to, int count, const char *data, size_t nbytes);
    bool (*next_slice)(void *context);
    bool (*settled)(void *context);
} pc_gateway;

typedef struct {
    pc_link link;
    const pc_gateway *gateway; /* NULL if the link reaches every rank */
    void *context;
    int64_t stream_from; /* outputs of this many bytes are stored past the cache */
    pc_log *log;         /* or NULL */
    int64_t log_capacity, log_tag;

    /* The caller binds these, then calls pc_start. */
    const pc_program *program;
    char *buffers[2];
    int64_t *lengths[3], *offsets[2]; /* by block, in elements */
    uint64_t signature;
    int64_t call;

    int64_t slice, slices, nbytes, step_began_ns;
    int step;
    bool streams;
    char *scratch;
    size_t scratch_nbytes, scratch_stride;
    const pc_cell **cells; /* room for a step's operands */
    const char **sources;
    int32_t *near, *far;
    pc_cell *fetched; /* what the gateway has delivered for the step so far, by position */
    int fetched_count;
    bool slice_begun;
} pc_executor;

bool pc_executor_open(pc_executor *executor); /* once its link is open */
void pc_executor_close(pc_executor *executor);

/* Bind blocks that split `count` elements evenly, or have the lengths already in lengths[0]. */
void pc_split(pc_executor *executor, int64_t count);
void pc_lay_out(pc_executor *executor, bool whole_input, bool whole_output);

pc_status pc_start(pc_executor *executor);

/* Run until done, or until one wait has outlasted both spans. Resume with another call. It also
 * returns PC_PAUSED now and then in a long call, so that Python can answer signals. */
pc_status pc_run(pc_executor *executor, int64_t spin_ns, int64_t yield_ns);

/* Mark the peers that the rest of the current slice reads from. */
void pc_still_needs(const pc_executor *executor, char *peers);

void pc_note(pc_executor *executor, pc_record record);

#endif
