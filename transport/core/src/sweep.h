/* One pass over memory: fold any number of sources, and store the result in up to two places.
 * A copy is the fold of one source. */
#ifndef PYCOLL_SWEEP_H
#define PYCOLL_SWEEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PC_STRIDE = 256, /* the bytes that a sweep holds in registers */
    /* From here on the C library copies with `rep movsb`, which on AMD Zen 3 is ten times slower
     * when the two addresses are nearly equal modulo 4096. */
    PC_SWEEP_FROM_NBYTES = 2048,
};

typedef struct {
    char *at; /* or NULL. It may be a source exactly, but may not overlap one otherwise */
    /* Store past the cache, and call pc_fence before anyone else reads there. It is copied as a
     * word, and loading a word just after storing one byte of it waits for every earlier store. */
    intptr_t streams;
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

/* Whether sweeps copy with the processor's string instruction, as they do where a trial finds it
 * sound. On some processors that overwrites whole lines without fetching them. */
bool pc_copies_strings(void);

/* A sweep and its fence. With no source, it stores zeros. */
void pc_copy(pc_target into, const char *source, size_t nbytes);

/* Whether staging memory is much quicker to overwrite past the cache than through it. It is when
 * its last reader sits behind another cache, as on another chiplet: each ordinary store must then
 * take its line back from there, at a fifth of the speed. */
typedef struct {
    int votes[2]; /* against ordinary stores, and against the string instruction */
    int64_t next_trial_ns;
} pc_stores;

/* Ranks and whole virtual machines move between cores, so ask again and again, giving the lines
 * that are next to be written. Now and then this times each way, and leaves junk in them. */
void pc_try_stores(pc_stores *stores, char *lines, size_t nbytes);

enum { PC_VOTES = 5 }; /* a single trial can be wrong */
static inline bool pc_streaming_wins(const pc_stores *stores, bool over_strings) {
    return 2 * stores->votes[over_strings] > PC_VOTES;
}

#endif
