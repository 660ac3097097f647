/* Runs a plan, slice by slice. It knows no algorithm. */
#ifndef PYCOLL_EXECUTOR_H
#define PYCOLL_EXECUTOR_H

#include "link.h"
#include "program.h"
#include "typemap.h"

typedef enum {
    PC_RAISED = -1, /* a hook has left a Python exception */
    PC_DONE,
    PC_BLOCKED,
    PC_PAUSED, /* now and then in a long call, so that Python can answer signals; or recalled */
    PC_MISMATCH,
    PC_LOST,
    PC_NO_MEMORY,
} pc_status;

/* The ways back into Python. Each takes the executor's context, and returns PC_DONE, PC_BLOCKED
 * for "not yet", or PC_RAISED. */
typedef struct {
    /* The relay, to peers that cells do not reach. `read` gives the message's stamp and its
     * address, which may be `into`. Staged room stays put until it has been sent. */
    pc_status (*read)(void *, int peer, int position, char *into, size_t nbytes, pc_cell *message);
    pc_status (*stage)(void *, size_t nbytes, char **room);
    pc_status (*write)(void *, int peer, const char *data, size_t nbytes, double stamp);
    pc_status (*next_slice)(void *);
    pc_status (*settled)(void *);

    /* What the kernel lacks. `convert` is given the buffer that it stores into. */
    pc_status (*apply)(void *, const pc_pass *pass, size_t nbytes);
    pc_status (*convert)(void *, int buffer, char *into, const char *source, int64_t first,
                         int64_t count);

    /* Injected timing: a step's messages have all come; and when its own are to leave. */
    pc_status (*admit)(void *, int step, size_t nbytes);
    pc_status (*stamp)(void *, int step, size_t nbytes);

    /* Profiling: a step is done. Its first piece starts at element `first` of its buffer. */
    pc_status (*observe)(void *, int step, size_t nbytes, int64_t first);
} pc_hooks;

/* Where the blocks of a call lie, in elements. Each table has `blocks` entries for each buffer. */
typedef struct {
    const int64_t *lengths; /* input, output, scratch */
    const int64_t *offsets; /* input, output */
    int64_t longest, output_length;
} pc_blocks;

typedef struct {
    pc_link *link;
    const pc_hooks *hooks;
    void *context;
    int64_t stream_from; /* outputs of this many bytes are stored past the cache */
    bool has_far_peers;

    /* The caller sets these, then calls pc_start. */
    const pc_program *program;
    char *buffers[2];
    const pc_typemap *maps[2]; /* NULL for a packed buffer. Otherwise that is the map's origin */
    pc_blocks blocks;
    uint64_t signature;
    bool timed, observed;
    const char *initial;     /* or NULL. It is folded in on the left as the input is loaded */
    intptr_t initial_stride; /* zero for one value */

    int64_t slice, slices, nbytes;
    int step;
    bool relays;  /* some of this call's peers are reached through the relay */
    bool simple;  /* one slice of short messages in cells, with no hook */
    bool mapped;  /* a buffer has a map */
    bool streams; /* this call's output goes past the cache */
    bool slice_begun, lacks_scratch;
    bool starts_at_zero; /* there is one block */
    pc_stores stores;
    size_t tried_at;
    char *scratch;
    size_t scratch_nbytes, scratch_stride;
    char *packed; /* for the pieces of mapped buffers that a step folds */
    size_t packed_nbytes;

    /* Room for a step's operands: one for each rank, and one more. */
    const pc_cell **cells;
    const char **sources;
    int32_t *near;
    double *stamps, *near_stamps;
    pc_cell *relayed; /* what the relay has delivered for the step so far, by position */
    int relayed_count;
} pc_executor;

bool pc_executor_open(pc_executor *executor, pc_link *link);
void pc_executor_close(pc_executor *executor);

/* Get ready to run from `step` on. */
void pc_start(pc_executor *executor, int step);

/* Run until done, or until one wait has outlasted the spin. Resume with another call. */
pc_status pc_run(pc_executor *executor, int64_t spin_ns);

/* For the progress thread and a plan that does not relay: pc_run, asleep while it waits. It returns
 * when the link is recalled, or once nothing has moved for `linger_ns`. */
pc_status pc_linger(pc_executor *executor, int64_t spin_ns, int64_t linger_ns);

/* pc_start and pc_run in one. True if the plan is done. */
bool pc_attempt(pc_executor *executor, int64_t spin_ns);

/* Run the first slice's steps before `end`, as far as that takes no waiting. */
pc_status pc_run_until(pc_executor *executor, int end);

#endif
