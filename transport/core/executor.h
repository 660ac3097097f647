/* Runs a plan, slice by slice. It knows no algorithm.
 *
 * transport/executor.py is its twin in Python. The two send the same messages, so ranks need not
 * agree on which of them they use.
 */
#ifndef PYCOLL_EXECUTOR_H
#define PYCOLL_EXECUTOR_H

#include "link.h"
#include "program.h"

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
    bool streams;      /* this call's output goes past the cache */
    int streaming_won; /* up with each trial that streaming wins, down with each other */
    size_t tried_at;
    int64_t next_trial_ns;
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

/* Bind blocks that share `rows` rows of `row` elements evenly, or have the lengths already in
 * lengths[0]. */
void pc_split(pc_executor *executor, int64_t rows, int64_t row);
void pc_lay_out(pc_executor *executor, bool whole_input, bool whole_output);

pc_status pc_start(pc_executor *executor);

/* Run until done, or until one wait has outlasted both spans. Resume with another call. It also
 * returns PC_PAUSED now and then in a long call, so that Python can answer signals. */
pc_status pc_run(pc_executor *executor, int64_t spin_ns, int64_t yield_ns);

/* Mark the peers that the rest of the current slice reads from. */
void pc_still_needs(const pc_executor *executor, char *peers);

void pc_note(pc_executor *executor, pc_record record);

#endif
