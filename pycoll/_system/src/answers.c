/* Sending the last sample to a rank of another host that asks for it.
 *
 * The program may hold the GIL, so this calls MPI's own functions, and not mpi4py's. Each argument
 * takes one word on x86-64 and AArch64, whatever the MPI.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "stacks.h"

typedef uintptr_t word;
typedef int (*Function)(word, word, word, word, word, word, word);

#define MPI(name, a, b, c, d, e, f, g)                                                             \
    ((Function)post.name)((word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f),        \
                          (word)(g))

enum { POLLS = 16, STATUS_WORDS = 8 }; /* one poll need not take a message in */

static Post post;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static word request, status[STATUS_WORDS];
static bool is_sending;

void start_answers(const Post *given) {
    if (!owner) atexit(stop_answers); /* a library may exit while MPI runs */
    post = *given, owner = getpid(), stacks.polls_mpi = stacks.sample != NULL;
}

/* Once this returns, the sampler is out of MPI for good. */
void stop_answers(void) {
    stacks.polls_mpi = false;
    if (owner != getpid()) return;
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
}

static bool has_sent(void) {
    int is_done = !is_sending;
    for (int poll = 0; poll < POLLS && !is_done; poll++)
        MPI(test, &request, &is_done, status, 0, 0, 0, 0);
    return !(is_sending = !is_done);
}

static bool has_question(void) {
    int has_come = 0;
    for (int poll = 0; poll < POLLS && !has_come; poll++)
        MPI(iprobe, post.any_source, post.question_tag, post.comm, &has_come, status, 0, 0);
    return has_come;
}

/* A question is one byte. A zero asks this rank to leave MPI alone. */
void answer_questions(void) {
    static char text[SAMPLE_NBYTES];
    if (!stacks.polls_mpi) return;
    pthread_mutex_lock(&lock);
    while (stacks.polls_mpi && has_sent() && has_question()) {
        int asker,
            is_wanted = 0; /* MPICH can hang if a probed message is received from any source */
        memcpy(&asker, (char *)status + post.source_at, sizeof asker);
        MPI(recv, &is_wanted, 1, post.byte, asker, post.question_tag, post.comm, status);
        if (!is_wanted) {
            stacks.polls_mpi = false;
            break;
        }
        size_t nbytes = stacks.sample->nbytes;
        memcpy(text, stacks.sample + 1, nbytes);
        is_sending =
            !MPI(isend, text, nbytes, post.byte, asker, post.answer_tag, post.comm, &request);
    }
    pthread_mutex_unlock(&lock);
}
