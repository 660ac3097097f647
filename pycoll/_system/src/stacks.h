/* Where the program is: the source line of each call, and samples of its stacks. None of this takes
 * the GIL. */
#ifndef PYCOLL_STACKS_H
#define PYCOLL_STACKS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SITE_NBYTES = 56, MOST_LETTERS = 1024, SAMPLE_NBYTES = 8000 };

/* Whose a file is, as `libraries.py` says. */
typedef enum { OWN, INSTALLED, LIBRARY } Owner;

/* One line of the program's. Its first eight words go into call logs. It is never freed. */
typedef struct Site {
    int64_t index;          /* of its text, from 1. 0 is for a thread that runs no such code */
    char text[SITE_NBYTES]; /* "solver.py:41" */
    int line, length;
    uint32_t *path;
    struct Site *first;      /* with its text */
    _Atomic uint64_t ran_ns; /* of that one: for how long the program has been seen there */
    struct Site *next, *next_with_text;
} Site;

/* A part of the status file, which `status.py` describes. Its text follows it. */
typedef struct {
    _Atomic uint64_t version; /* odd while it is written */
    uint64_t nbytes, state;
} Section;

/* What the layer uses. It is a library of its own. */
typedef struct {
    const Site *(*current_site)(void);
    Section *sample, *waits;        /* NULL without a status file */
    size_t waits_nbytes;            /* at most */
    _Atomic(const char *) mpi_call; /* the one that has lasted, by its name */
    _Atomic int sampler;            /* its thread's id */
    _Atomic bool polls_mpi;         /* a thread of pycoll's may, while the program computes */
} Stacks;

extern Stacks stacks;

/* sites.c */
extern _Atomic uint64_t calls_made;
extern void *_Atomic last_caller; /* its thread state */
bool add_prefix(const uint32_t *letters, int length, Owner owner);
Owner owner_of(const uint32_t *path, int length);
void watch_code(void); /* once, with the GIL */
Site *site_at(const uint32_t *path, int length, int line);
const Site *current_site(void);
const Site *site_with_gil(void); /* the same, more quickly */
const Site *newest_with_text(void);

/* sampler.c */
extern _Atomic bool is_computing;
void start_sampler(void);
void count_profile(int change);

/* answers.c. These are MPI's functions and handles, each as one word, and where a
 * status has its source. */
typedef struct {
    uintptr_t iprobe, recv, isend, test;
    uintptr_t comm, byte, any_source, question_tag, answer_tag, source_at;
} Post;

void start_answers(const Post *given);
void stop_answers(void);
void answer_questions(void);

#endif
