/* What a rank that is held up tells of itself: a line of JSON, which `reports.py` reads. */
#define _GNU_SOURCE
#include <dirent.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "layer.h"

/* Whether another thread could end the wait. */

enum { MOST_THREADS = 1024, FEW_RANKS = 64, FEW_ENTRIES = 128 };

static int earlier[MOST_THREADS], of_mpi[MOST_THREADS];
static int earlier_count, mpi_count;

static bool is_among(int id, const int *ids, int count) {
    for (int at = 0; at < count; at++)
        if (ids[at] == id) return true;
    return false;
}

/* Gives -1 if they cannot all be listed. */
static int list_threads(int *ids) {
    DIR *folder = opendir("/proc/self/task");
    int count = folder ? 0 : -1;
    for (struct dirent *entry; count >= 0 && (entry = readdir(folder));) {
        if (count == MOST_THREADS)
            count = -1;
        else if (atoi(entry->d_name))
            ids[count++] = atoi(entry->d_name);
    }
    if (folder) closedir(folder);
    return count;
}

/* Before MPI starts, and after. The threads that it has made call nothing of the program's. */
void note_threads(bool are_mpis) {
    int ids[MOST_THREADS], count = list_threads(are_mpis ? ids : earlier);
    if (!are_mpis) earlier_count = count;
    for (int at = 0; are_mpis && at < count; at++)
        if (!is_among(ids[at], earlier, earlier_count)) of_mpi[mpi_count++] = ids[at];
}

static bool is_handled(int signal) {
    struct sigaction action;
    return !sigaction(signal, NULL, &action) && action.sa_handler != SIG_DFL &&
           action.sa_handler != SIG_IGN;
}

/* A thread that waits on a private futex with no timeout goes on only if another thread wakes it.
 * But Python's main thread also runs signal handlers, and may be waiting for one. */
static bool is_parked(int id) {
    if (id == getpid() &&
        (is_handled(SIGALRM) || is_handled(SIGUSR1) || is_handled(SIGUSR2) || is_handled(SIGCHLD)))
        return false;
    char path[64];
    long number = -1;
    unsigned long operation = 0, timeout = 1;
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", id);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    int read = fscanf(file, "%ld %*x %lx %*x %lx", &number, &operation, &timeout);
    fclose(file);
    return read == 3 && number == SYS_futex && operation & FUTEX_PRIVATE_FLAG && !timeout;
}

static bool is_in_mpi(int id) {
    bool found = id == layer.exiting || id == layer.stacks->sampler || id == this_thread()->id;
    lock();
    for (const Thread *thread = layer.threads; thread; thread = thread->next)
        found |= thread->id == id && thread->frame;
    unlock();
    return found;
}

static long sleeps_of(int id) {
    char line[256];
    long count = 0;
    snprintf(line, sizeof line, "/proc/self/task/%d/status", id);
    FILE *file = fopen(line, "re");
    while (file && fgets(line, sizeof line, file))
        sscanf(line, "voluntary_ctxt_switches: %ld", &count);
    if (file) fclose(file);
    return count;
}

/* The one other thread that may act: 0 if there is none, and -1 if there are more. One may wake
 * another between two looks, but must then go to sleep anew. */
static int find_actor(void) {
    if (layer.thread_level < THREAD_MULTIPLE) return 0;
    int ids[MOST_THREADS], count = list_threads(ids), others = 0, actor = count < 0 ? -1 : 0;
    long sleeps[MOST_THREADS];
    for (int at = 0; at < count; at++)
        if (!is_among(ids[at], of_mpi, mpi_count) && !is_in_mpi(ids[at])) ids[others++] = ids[at];
    for (int at = 0; at < others; at++) sleeps[at] = sleeps_of(ids[at]);
    for (int at = 0; at < others; at++) sleeps[at] = is_parked(ids[at]) ? sleeps[at] : -1;
    for (int at = 0; at < others; at++)
        if (sleeps[at] != sleeps_of(ids[at])) actor = actor ? -1 : ids[at];
    return actor;
}

/* The report. Each list ends in a null, which spares it the commas' bookkeeping. */

static int world_rank(const Comm *comm, int peer) {
    return peer >= 0 && comm->ranks ? comm->ranks[peer] : peer;
}

/* In hexadecimal, which needs no escapes. */
static void write_text(const char *text, FILE *file) {
    fputc('"', file);
    while (*text) fprintf(file, "%02x", (uint8_t)*text++);
    fputs("\",", file);
}

static void write_site(const Site *site, FILE *file) { write_text(site ? site->text : "", file); }

/* One of the status file's, or null. Gives its state. */
static uint64_t write_section(const char *name, const Section *section, size_t room, FILE *file) {
    uint64_t state = 0;
    char *text = NULL;
    for (int tries = 100; section && tries && !text; tries--, sched_yield()) {
        uint64_t version = section->version, nbytes = section->nbytes;
        if (version % 2 || nbytes > room) continue;
        text = memcpy(allocate(nbytes + 1), section + 1, nbytes), state = section->state;
        atomic_thread_fence(memory_order_acquire);
        if (section->version != version) free(text), text = NULL, state = 0;
    }
    fprintf(file, "\"%s\":%s,", name, text && *text ? text : "null");
    free(text);
    return state;
}

bool is_stuck_in_pycoll(void) { return layer.stacks->waits && layer.stacks->waits->state % 2; }

static void write_op(const Op *op, FILE *file) {
    const Call *call = op->call;
    const Comm *comm = op->comm;
    bool is_known =
        !(comm->is_foreign || comm->is_hidden || op->may_be_cancelled || op->is_matched);
    bool is_message = call->pattern == MESSAGE || call->pattern == PROBE;
    /* Ranks may start persistent collectives in any order. */
    bool is_collective = call->pattern >= BARRIER && !(call->flags & PERSISTENT);
    const char *kind = !is_known       ? "other"
                       : is_message    ? "message"
                       : is_collective ? "collective"
                                       : "other";
    fprintf(file, "[\"%s\",\"%s\",%" PRIu64 ",%" PRId64 ",%" PRId64 ",%d,%d,%d,%d,%d],", call->name,
            kind, is_collective ? sequence_of(op)->id : comm->id, op->serial, op->number,
            world_rank(comm, op->dest), op->send_tag, (call->flags & BUFFERED) != 0,
            world_rank(comm, op->source), op->receive_tag);
}

static void write_if_receive(const Op *op, FILE *file) {
    if (op->is_active && op->source != NONE && !op->is_matched) write_op(op, file);
}

static void write_wait(const Thread *thread, FILE *file) {
    const Frame *frame = thread->frame;
    const Call *call = frame->call;
    bool has_unknown = false;
    fputc('[', file), write_site(frame->site, file);
    fprintf(file, "\"%s\",%d,[", call->name, has(call, 'i') || has(call, 'u'));
    for (int at = 0; at < frame->count; at++) {
        const Op *op = frame->ops[at];
        if (op && op->is_active) write_op(op, file);
        has_unknown |= !op && frame->handles[at] != layer.abi.null_request;
    }
    fprintf(file, "null],%d],", has_unknown);
}

/* Once for each of its sequences. The counts go with the first. */
static void write_comm(const Comm *comm, int index, FILE *file) {
    const Sequence *sequence = &comm->sequences[index];
    fprintf(file, "[%" PRIu64 ",", sequence->id);
    write_text(comm->name, file);
    fprintf(file, "\"%s\",%d,%d,%" PRId64 ",%" PRId64 ",%d,%d,[",
            comm->is_window ? "window"
            : comm->is_file ? "file"
                            : "communicator",
            index, !comm->handle, sequence->number, sequence->set_up, comm->has_lost_count,
            comm->peers);
    /* As runs, since most are all the world's. */
    for (int at = 0, end; at < comm->members; at = end) {
        for (end = at + 1; end < comm->members && comm->ranks[end] == comm->ranks[end - 1] + 1;)
            end++;
        fprintf(file, "[%d,%d],", comm->ranks[at], end - at);
    }
    fputs("null],[", file);
    for (int peer = 0; !index && comm->counts && peer < comm->peers; peer++)
        for (int tag = 0; comm->counts[peer] && tag < TAG_CLASSES; tag++) {
            const Counts *counts = comm->counts[peer];
            if (counts->sent[tag] || counts->received[tag])
                fprintf(file, "[%d,%d,%u,%u,%d],", comm->ranks[peer], tag, counts->sent[tag],
                        counts->received[tag], counts->tags[tag]);
        }
    fputs("null]],", file);
}

static void write_entry(const Entry *entry, FILE *file) {
    fputc('[', file), write_site(entry->site, file);
    fprintf(file,
            "%" PRIu64 ",%" PRId64 ",%" PRIu64 ",%" PRIu64 ",\"%s\",%d,%d,%d,%d,%d,%" PRId64
            ",%" PRId64 ",%" PRId64 "],",
            entry->comm, entry->number, entry->digest, entry->balance, entry->call->name,
            entry->rank, entry->members, entry->root, entry->op, entry->type, entry->block,
            entry->sent, entry->expected);
}

/* Its last line is a number that changes whenever the verdict could, or 0 if the rank computes. */
char *write_report(size_t *nbytes, const Trouble *trouble, bool is_urgent) {
    char *text = NULL;
    FILE *file = open_memstream(&text, nbytes);
    if (!file) return NULL;
    int actor = trouble->is_blocked ? find_actor() : -1;
    uint64_t kept = layer.size <= FEW_RANKS || is_urgent ? ENTRIES : FEW_ENTRIES;
    fputc('{', file);
    write_section("sample", layer.stacks->sample, SAMPLE_NBYTES, file);
    uint64_t state = write_section("native", layer.stacks->waits, layer.stacks->waits_nbytes, file);
    lock();
    /* No thread may have moved since the watcher looked. */
    if (serial_of_threads() != trouble->serial) actor = -1;
    state = mix(mix(state, trouble->serial), (uint64_t)actor << 1 | trouble->is_overdue);
    fprintf(file, "\"rank\":%d,\"actor\":%d,\"seconds\":%d,", layer.rank, actor,
            (int)trouble->seconds);
    fprintf(file, "\"has_timed_out\":%d,\"is_overdue\":%d,\"suspicion\":%d,\"waits\":[",
            trouble->has_timed_out, trouble->is_overdue, trouble->suspicion);
    if (layer.exiting) fputs("[\"\",\"exit\",0,[null],0],", file);
    for (const Thread *thread = layer.threads; thread; thread = thread->next)
        if (thread->frame && thread->id != layer.exiting) write_wait(thread, file);
    fputs("null],\"receives\":[", file);
    each_request(write_if_receive, file);
    fputs("null],\"comms\":[", file);
    for (const Comm *comm = layer.comms; comm; comm = comm->next)
        for (int index = 0; index < 2 && !comm->is_foreign && !comm->is_hidden; index++)
            write_comm(comm, index, file);
    fputs("null],\"log\":[", file);
    for (uint64_t at = logged > kept ? logged - kept : 0; at < logged; at++)
        write_entry(&call_log[at % ENTRIES], file);
    unlock();
    fprintf(file, "null]}\n%" PRIu64, trouble->answers ? state : 0);
    fclose(file);
    return text;
}
