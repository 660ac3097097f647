/* One pass over memory: fold any number of sources, and store the result in up to two places.
 * A copy is the fold of one source. */
#ifndef PYCOLL_SWEEP_H
#define PYCOLL_SWEEP_H

#include <stdbool.h>
#include <stddef.h>

enum { PC_STRIDE = 256 }; /* the bytes that a sweep holds in registers */

typedef struct {
    char *at;     /* or NULL. It may be a source exactly, but may not overlap one otherwise */
    bool streams; /* store past the cache, and call pc_fence before anyone else reads there */
} pc_target;

typedef struct {
    const char *const *sources; /* folded from left to right */
    int count;
    bool repeats; /* the only source is two strides of a pattern, to be stored over and over */
    pc_target targets[2];
} pc_pass;

typedef struct pc_fold pc_fold;

/* By a name such as "add_float32". NULL if there is none. */
const pc_fold *pc_find_fold(const char *name);

/* `fold` may be NULL if there is one source. */
void pc_sweep(const pc_fold *fold, const pc_pass *pass, size_t nbytes);
void pc_fence(void);

/* A sweep and its fence. With no source, it stores zeros. */
void pc_copy(pc_target into, const char *source, size_t nbytes);

/* Whether these lines are much quicker to overwrite past the cache than through it. They are when
 * their last reader sits behind another cache, as on another chiplet: each ordinary store must
 * then take its line back from there, at a fifth of the speed. It leaves junk in them. */
enum { PC_TRIAL_NBYTES = 16 << 10 };
bool pc_streaming_wins(char *lines);

#endif
