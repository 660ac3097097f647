/* The thread that notices when its rank is held up, and has the cause found.
 *
 * On one host it calls MPI only while its rank waits anyway, or once a peer has rung the bell.
 * Between hosts no bell rings, so it also polls now and then. A rank that has been held up for long
 * asks all others for their reports, and has them judged by Python in a process of its own, since a
 * blocked call may hold this one's GIL.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "layer.h"

enum { ASK, ASK_URGENTLY, REPORT, END }; /* tags */

static const double TICK = 0.05, SHORT_TICK = 0.005;
static const double BLOCKED = 0.5; /* a call that has lasted so long is reported */
static const double PERIOD = 1.5;  /* before the first round of asking, and between rounds */
static const double POLL = 0.25;   /* between hosts, while its rank computes */
static const double STAGGER = 0.05, ANSWERS = 0.7, BELL = 5, FLUSHING = 1;

typedef struct Sending {
    word request;
    char *text;
    struct Sending *next;
} Sending;

typedef struct {
    char *report;
    bool is_asked; /* and has yet to answer */
} Peer;

static pthread_t watcher;
static pthread_mutex_t stop_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool is_on;
static Peer *peers;
static uint64_t *sent, received; /* messages, so that none is left at the end */
static Sending *sendings;
static Trouble trouble;
static bool has_warned;
static double quiet_until[2]; /* another rank is asking: at all, and urgently */
static int lowest_asker[2];

bool is_watched(void) { return is_on; }

uint64_t serial_of_threads(void) {
    uint64_t serial = (uint64_t)layer.exiting;
    for (const Thread *thread = layer.threads; thread; thread = thread->next)
        if (thread->id != layer.exiting && thread->frame) serial += mix(thread->serial, thread->id);
    return serial;
}

static void look(void) {
    static double exiting_since, suspecting_since;
    double time = now(), shortest = -1;
    Trouble found = {0};
    const char *call = NULL;
    lock();
    for (Thread *thread = layer.threads; thread; thread = thread->next) {
        if (thread->suspicion > found.suspicion) found.suspicion = thread->suspicion;
        if (!thread->frame || thread->id == layer.exiting) continue;
        if (thread->seen_serial != thread->serial)
            thread->seen_serial = thread->serial, thread->since = time;
        double seconds = time - thread->since;
        bool is_last = thread->frame->call == &calls[Finalize_];
        found.has_timed_out |= !is_last && seconds > layer.timeout;
        found.is_overdue |= !is_last && seconds > layer.warn_seconds;
        if (seconds > found.seconds) call = thread->frame->call->name;
        found.seconds = seconds > found.seconds ? seconds : found.seconds;
        shortest = shortest < 0 || seconds < shortest ? seconds : shortest;
    }
    exiting_since = !layer.exiting ? 0 : exiting_since ? exiting_since : time;
    if (layer.exiting && shortest < 0) shortest = time - exiting_since;
    found.serial = serial_of_threads();
    unlock();
    suspecting_since = !found.suspicion ? 0 : suspecting_since ? suspecting_since : time;
    found.is_blocked = shortest >= BLOCKED && !found.suspicion;
    found.answers = found.is_blocked || found.seconds >= BLOCKED || is_stuck_in_pycoll();
    layer.stacks->mpi_call = call;
    if (found.suspicion) found.seconds = time - suspecting_since;
    trouble = found;
}

static bool is_urgent(void) { return trouble.suspicion || trouble.has_timed_out; }

/* Messages. */

static void send_text(int rank, int tag, char *text, size_t nbytes) {
    Sending *sending = allocate(sizeof(Sending));
    *sending = (Sending){.text = text, .next = sendings};
    sendings = sending, sent[rank]++;
    MPI(Isend, (word)text, (word)nbytes, layer.abi.byte, rank, tag, layer.hidden,
        AT(sending->request));
}

static void finish_sends(void) {
    for (Sending **link = &sendings, *sending; (sending = *link);) {
        int is_done = 0;
        MPI(Test, AT(sending->request), AT(is_done), layer.abi.ignored_status);
        if (!is_done) {
            link = &sending->next;
            continue;
        }
        *link = sending->next;
        free(sending->text);
        free(sending);
    }
}

static void *save_files(void *unused) {
    if (layer.has_interpreter) layer.tell(IS_ABORTING, 0);
    return NULL;
}

/* In a thread of its own, since it needs the GIL. */
static void begin_to_save(void) {
    static bool has_begun;
    pthread_t saver;
    if (has_begun) return;
    has_begun = true;
    fflush(NULL);
    pthread_create(&saver, NULL, save_files, NULL);
}

/* Gives the tag, or -1 if nothing has come. */
static int receive_text(int *source, char **text) {
    word status[STATUS_WORDS];
    int has_come = 0, nbytes = 0;
    for (int poll = 0; poll < 16 && !has_come; poll++) /* one need not take a message in */
        MPI(Iprobe, layer.abi.any_source, layer.abi.any_tag, layer.hidden, AT(has_come),
            (word)status);
    if (!has_come) return -1;
    int tag = *(int *)((char *)status + layer.abi.tag_at);
    *source = *(int *)((char *)status + layer.abi.source_at);
    MPI(Get_count, (word)status, layer.abi.byte, AT(nbytes));
    *text = allocate((size_t)nbytes + 1);
    MPI(Recv, (word)*text, nbytes, layer.abi.byte, *source, tag, layer.hidden,
        layer.abi.ignored_status);
    received++;
    return tag;
}

static void listen_to_peers(void) {
    char *text;
    for (int source, tag; (tag = receive_text(&source, &text)) >= 0;) {
        if (tag == REPORT) {
            free(peers[source].report);
            peers[source] = (Peer){text, false};
            continue;
        }
        free(text);
        if (tag == END) begin_to_save();
        for (int urgency = 0; urgency <= (tag != ASK); urgency++) {
            quiet_until[urgency] = now() + (tag == END ? 3600 : 2 * PERIOD);
            if (tag == END || source < lowest_asker[urgency])
                lowest_asker[urgency] = tag == END ? -1 : source;
        }
        size_t nbytes = 0;
        if (tag != END && (text = write_report(&nbytes, &trouble, tag == ASK_URGENTLY)))
            send_text(source, REPORT, text, nbytes);
    }
    finish_sends();
}

/* Judging. */

/* What the command prints: a word on a line of its own, and then a message. */
static char *judge(bool is_steady) {
    int input = (int)syscall(SYS_memfd_create, "pycoll reports", 1), output[2];
    FILE *file = input < 0 ? NULL : fdopen(input, "w+");
    if (!file) return NULL;
    fprintf(file, "{\"size\":%d,\"is_steady\":%d,\"timeout\":%g}\n", layer.size, is_steady,
            layer.timeout < 1e300 ? layer.timeout : 0);
    for (int rank = 0; rank < layer.size; rank++)
        if (peers[rank].report)
            fwrite(peers[rank].report, 1, strcspn(peers[rank].report, "\n") + 1, file);
    rewind(file);
    char *verdict = NULL;
    if (!pipe2(output, O_CLOEXEC)) {
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
        posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
        pid_t child;
        int error = posix_spawn(&child, layer.diagnosis[0], &actions, NULL, layer.diagnosis,
                                layer.environment);
        posix_spawn_file_actions_destroy(&actions);
        close(output[1]);
        FILE *answer = fdopen(output[0], "r");
        size_t room = 0;
        if (getdelim(&verdict, &room, 0, answer) <= 0) free(verdict), verdict = NULL;
        fclose(answer);
        if (!error) waitpid(child, NULL, 0);
    }
    fclose(file);
    return verdict;
}

static void end_job(const char *message) {
    for (int rank = 0; rank < layer.size; rank++)
        if (rank != layer.rank) send_text(rank, END, NULL, 0);
    ++*host_bell();
    dprintf(STDERR_FILENO, "%s", message);
    begin_to_save();
    for (double until = now() + FLUSHING; now() < until; nap(SHORT_TICK)) listen_to_peers();
    MPI(Abort, layer.abi.world, 1);
    /* MPICH's returns once it has told the launcher. The call that differs must not be made. */
    sleep(5);
    _exit(1);
}

/* Gives false if it is to be judged again. */
static bool act_on(const char *verdict) {
    const char *message = verdict ? strchr(verdict, '\n') + 1 : NULL;
    if (!verdict && (trouble.has_timed_out || trouble.suspicion == KNOWS))
        end_job(trouble.has_timed_out ? "pycoll: an MPI call has timed out\n"
                                      : "pycoll: the ranks' collective calls differ\n");
    if (verdict && !strncmp(verdict, "end\n", 4)) end_job(message);
    if (verdict && !strncmp(verdict, "warn\n", 5) && !has_warned)
        has_warned = dprintf(STDERR_FILENO, "%s", message) > 0;
    if (verdict && !strncmp(verdict, "undecided\n", 10)) return false;
    lock();
    for (Thread *thread = layer.threads; thread; thread = thread->next)
        if (trouble.suspicion) thread->suspicion = UNSUSPECTING;
    unlock();
    return true;
}

/* Where two ranks ask at once, the lower goes on. */
static void hold_round(void) {
    static uint64_t judged, previous;
    int urgency = is_urgent(), answered = 0;
    bool was_overdue = trouble.is_overdue;
    lowest_asker[urgency] = layer.rank;
    if (urgency || (was_overdue && !has_warned)) ++*host_bell();
    for (int rank = 0; rank < layer.size; rank++) {
        free(peers[rank].report);
        peers[rank].report = NULL;
        if (rank != layer.rank && !peers[rank].is_asked)
            send_text(rank, urgency ? ASK_URGENTLY : ASK, NULL, 0);
        peers[rank].is_asked = rank != layer.rank;
    }
    for (double until = now() + ANSWERS; answered < layer.size - 1 && now() < until;) {
        nap(SHORT_TICK);
        look();
        if (!is_on || !(trouble.answers || is_urgent())) return;
        if (is_urgent() > urgency || trouble.is_overdue > was_overdue)
            return; /* to ring the bell */
        listen_to_peers();
        answered = 0;
        for (int rank = 0; rank < layer.size; rank++) answered += peers[rank].report != NULL;
    }
    if (lowest_asker[urgency] < layer.rank) return;
    quiet_until[0] = quiet_until[1] = 0;
    size_t nbytes;
    uint64_t state = 0;
    peers[layer.rank].report = write_report(&nbytes, &trouble, urgency);
    bool is_alone = layer.size > 1 && !trouble.is_overdue;
    for (int rank = 0; rank < layer.size; rank++) {
        const char *report = peers[rank].report;
        uint64_t theirs = report ? strtoull(strchr(report, '\n'), NULL, 10) : 0;
        if (theirs) state += mix(theirs, rank), is_alone &= rank == layer.rank;
    }
    bool is_steady = state == previous;
    previous = state;
    if (!urgency && (state == judged || is_alone)) return;
    char *verdict = judge(is_steady);
    listen_to_peers();
    if (lowest_asker[urgency] >= 0 && act_on(verdict)) judged = state;
    free(verdict);
}

/* Gives false once it is to stop. */
static bool rest(void) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)(TICK * 1e9);
    until.tv_sec += until.tv_nsec / 1000000000, until.tv_nsec %= 1000000000;
    return pthread_mutex_timedlock(&stop_lock, &until) != 0;
}

static void *watch(void *unused) {
    this_thread()->depth = 1;
    uint64_t rings = 0;
    double rung_until = 0, next_poll = 0, next_round[2] = {0, 0};
    double delay = PERIOD + STAGGER * (64 - __builtin_clzll((uint64_t)layer.rank + 1));
    while (rest()) {
        look();
        if (rings != *host_bell()) rings = *host_bell(), rung_until = now() + BELL;
        int urgency = is_urgent();
        bool polls = layer.stacks->polls_mpi && now() > next_poll;
        if (!(trouble.answers || urgency || polls || now() < rung_until)) continue;
        next_poll = now() + POLL;
        listen_to_peers();
        bool is_due = now() > quiet_until[urgency] && now() > next_round[urgency];
        if (is_due && (urgency || trouble.seconds > delay)) {
            hold_round();
            next_round[urgency] = now() + (urgency ? 0 : PERIOD);
        }
    }
    return NULL;
}

void start_watcher(void) {
    sigset_t all, before;
    peers = allocate(sizeof(Peer) * (size_t)layer.size);
    sent = allocate(sizeof(uint64_t) * (size_t)layer.size);
    pthread_mutex_lock(&stop_lock);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    is_on = !pthread_create(&watcher, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Collective. */
void stop_watcher(void) {
    if (!sent) return;
    bool was_on = atomic_exchange(&is_on, false);
    pthread_mutex_unlock(&stop_lock);
    if (was_on) pthread_join(watcher, NULL);
    uint64_t expected = 0;
    MPI(Reduce_scatter_block, (word)sent, AT(expected), 1, layer.abi.uint64, layer.abi.sum,
        layer.hidden);
    while (received < expected || sendings) {
        int source;
        char *text;
        if (receive_text(&source, &text) >= 0) free(text);
        finish_sends();
    }
}
