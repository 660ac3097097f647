/* A plan with its op, and what one of its steps does to memory. */
#ifndef PYCOLL_PROGRAM_H
#define PYCOLL_PROGRAM_H

#include <stdint.h>
#include <string.h>

#include "convert.h"
#include "sweep.h"

enum { PC_INPUT, PC_OUTPUT, PC_SCRATCH };
enum { PC_CONVERTS = 1, PC_STABLE = 2, PC_STABLE_IN_PLACE = 4, PC_LAST_USE = 8, PC_READS = 16 };
enum { PC_NOWHERE = -1, PC_REMOTE = -2, PC_REMOTE_KEPT = -3 };

/* A plan is one array of int32: its head, its steps, and then the lists that they point to. */
typedef struct {
    int32_t buffer; /* or one of the three codes above */
    int32_t at;     /* the list of blocks; for a remote, the peer itself */
    int32_t first;  /* the first of those blocks */
} pc_operand;

typedef struct {
    int32_t flags, width; /* a step has `width` blocks in each of its regions */
    pc_operand extent, into;
    int32_t source_count, sources_at, peer_count, peers_at;
} pc_step;

typedef struct {
    int32_t step_count, blocks, scratch_buffers;
    pc_step steps[];
} pc_plan;

static inline const int32_t *pc_list(const pc_plan *plan, int32_t at) {
    return (const int32_t *)plan + at;
}

static inline const pc_operand *pc_sources(const pc_plan *plan, const pc_step *step) {
    return (const pc_operand *)pc_list(plan, step->sources_at);
}

/* The inner loop of a NumPy ufunc. */
typedef void pc_ufunc_loop(char **operands, const intptr_t *count, const intptr_t *strides,
                           void *data);

/* An op on three dtypes. Whatever is NULL here is left to the executor's hooks. */
typedef struct {
    size_t itemsize[3]; /* of the input, the output, and the accumulator */
    const pc_fold *fold;
    pc_ufunc_loop *loop; /* stands in where there is no fold */
    void *loop_data;
    bool load_copies, store_copies; /* those conversions change nothing */
    pc_convert *load, *store;
    double divisor;
    bool has_identity;
    char identity[32];
} pc_kernel;

/* Everything about a call but its buffers and counts. */
typedef struct {
    const pc_plan *plan;
    pc_kernel kernel;
    int64_t piece_length, direct_from, direct_stride;
    bool simple;      /* no step has several blocks or converts, and the kernel needs no hook */
    bool shares_work; /* its one reader may be left to fetch any slice from the input */
    bool by_lanes;    /* a slice would not fit the outbox, so every message is relayed */
} pc_program;

/* Store the op's identity. */
void pc_fill(const pc_kernel *kernel, pc_target into, size_t nbytes);

/* The sweep, for an op that has only NumPy's loop, which takes two operands. */
void pc_fold_by_numpy(const pc_kernel *kernel, pc_pass pass, size_t nbytes);

/* One element. Neither need be aligned for its type. */
void pc_fold_one(const pc_kernel *kernel, char *left, const char *right);

/* Fold or copy. The first target is the step's `into`, and the second its message. */
static inline void pc_apply(const pc_kernel *kernel, pc_pass *pass, size_t nbytes) {
    if (pass->count > 1) {
        if (kernel->fold)
            pc_sweep(kernel->fold, pass, nbytes);
        else
            pc_fold_by_numpy(kernel, *pass, nbytes);
        return;
    }
    pc_target *into = &pass->targets[0], *message = &pass->targets[1];
    if (into->at == pass->sources[0]) into->at = NULL;
    if (nbytes >= PC_SWEEP_FROM_NBYTES) {
        if (into->at || message->at) pc_sweep(NULL, pass, nbytes);
        return;
    }
    if (message->at) memcpy(message->at, pass->sources[0], nbytes);
    if (into->at) memcpy(into->at, pass->sources[0], nbytes);
}

#endif
