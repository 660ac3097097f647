/* A plan with its op, and what one of its steps does to memory. */
#ifndef PYCOLL_PROGRAM_H
#define PYCOLL_PROGRAM_H

#include <stdint.h>
#include <string.h>

#include "convert.h"
#include "sweep.h"

enum { PC_INPUT, PC_OUTPUT, PC_SCRATCH };
enum { PC_CONVERTS = 1, PC_STABLE = 2, PC_STABLE_IN_PLACE = 4, PC_LAST_USE = 8 };
enum { PC_NOWHERE = -1, PC_REMOTE = -2, PC_REMOTE_KEPT = -3 };

/* A plan is one array of int32, written by transport/compiled.py. `at` fields index that array. */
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

/* The inner loop of a NumPy ufunc. */
typedef void pc_ufunc_loop(char **operands, const intptr_t *count, const intptr_t *strides,
                           void *data);

/* A plan with its op and tiling: everything about a call but its buffers and counts. */
typedef struct {
    const pc_plan *plan;
    size_t plan_nbytes;
    size_t itemsize[3]; /* of the input, the output, and the accumulator */
    const pc_fold *fold;
    pc_ufunc_loop *loop; /* stands in where there is no fold */
    void *loop_data;
    pc_convert *load, *store;
    double divisor;
    bool is_header;   /* it sends a call's shapes or lengths, and so leaves no records */
    bool shares_work; /* its one reader may be left to fetch any slice from the input */
    char identity[32];
    int64_t piece_length, direct_from, direct_stride;
} pc_program;

/* Store the op's identity. */
void pc_fill(const pc_program *program, pc_target into, size_t nbytes);

/* The sweep, for an op that has only NumPy's loop, which takes two operands. */
void pc_fold_by_numpy(const pc_program *program, pc_pass pass, size_t nbytes);

/* Fold or copy. The first target is the step's `into`, and the second its message. */
static inline void pc_apply(const pc_program *program, pc_pass *pass, size_t nbytes) {
    if (pass->count > 1) {
        if (program->fold)
            pc_sweep(program->fold, pass, nbytes);
        else
            pc_fold_by_numpy(program, *pass, nbytes);
        return;
    }
    pc_target *into = &pass->targets[0], *message = &pass->targets[1];
    if (into->at == pass->sources[0]) into->at = NULL;
    /* From here on the C library copies with `rep movsb`, which on AMD Zen 3 is ten times slower
     * when the two addresses are nearly equal modulo 4096. */
    if (nbytes >= 2048) {
        if (into->at || message->at) pc_sweep(NULL, pass, nbytes);
        return;
    }
    if (message->at) memcpy(message->at, pass->sources[0], nbytes);
    if (into->at) memcpy(into->at, pass->sources[0], nbytes);
}

#endif
