/* Finding out that ranks' collectives differ, without making any rank wait for another.
 *
 *   On a host   each rank compares its digest with that of the last rank to have come to the same
 *               call, in one word of shared memory, before it calls MPI.
 *   Between     the ranks' balances are added up now and then (`checkpoints.c`). They make zero if
 *   hosts       all have made the same calls.
 *   At the end  the balances of all calls are added up.
 *
 * All that gives only a suspicion. The rank then stops, and its watcher has the logs compared.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "layer.h"

enum { SLOTS = 8192, TYPE_BITS = 5, TYPE_MASK = (1 << TYPE_BITS) - 1 };

typedef struct {
    uint64_t token;
    _Atomic uint64_t digests[SLOTS]; /* which call, a digest and a type */
    _Atomic uint64_t sums[SLOTS];    /* which call, how many have come and their balance */
    _Atomic uint64_t bell;
} Shared;

Entry call_log[ENTRIES];
uint64_t logged;
static Shared *shared;
static uint64_t balance;

_Atomic uint64_t *host_bell(void) { return &shared->bell; }

/* An anonymous file of the host's first rank, which the others open through /proc. In another
 * namespace of process ids that may be a stranger's file, so it starts with a random token. */
static Shared *map_shared(word host) {
    struct {
        uint64_t token;
        int pid, descriptor;
    } offer = {0, getpid(), -1};
    int place = 0, descriptor = -1;
    MPI(Comm_rank, host, AT(place));
    if (!place && syscall(SYS_getrandom, &offer.token, sizeof offer.token, 0) > 0) {
        descriptor = (int)syscall(SYS_memfd_create, "pycoll", 1 /* MFD_CLOEXEC */);
        if (!fchmod(descriptor, 0600) && !posix_fallocate(descriptor, 0, sizeof(Shared)) &&
            pwrite(descriptor, &offer.token, sizeof offer.token, 0) > 0)
            offer.descriptor = descriptor;
    }
    MPI(Bcast, AT(offer), sizeof offer, layer.abi.byte, 0, host);
    char path[64], target[16] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", offer.pid, offer.descriptor);
    if (place && readlink(path, target, sizeof target - 1) > 0 &&
        !strncmp(target, "/memfd:pycoll", strlen("/memfd:pycoll")))
        descriptor = open(path, O_RDWR | O_CLOEXEC);
    uint64_t token = ~offer.token, failures;
    void *memory = MAP_FAILED;
    if (pread(descriptor, &token, sizeof token, 0) > 0 && token == offer.token)
        memory = mmap(NULL, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    failures = memory == MAP_FAILED;
    MPI(Allreduce, layer.abi.in_place, AT(failures), 1, layer.abi.uint64, layer.abi.sum, host);
    if (descriptor >= 0) close(descriptor);
    if (failures && memory != MAP_FAILED) munmap(memory, sizeof(Shared));
    return failures ? NULL : memory;
}

/* Ranks that cannot share memory are checked as if each had a host of its own. */
void open_checks(void) {
    const Abi *abi = &layer.abi;
    word host = 0;
    int neighbours = 0;
    MPI(Comm_dup, abi->world, AT(layer.hidden));
    MPI(Comm_split_type, layer.hidden, abi->shared_type, 0, abi->null_info, AT(host));
    MPI(Comm_size, host, AT(neighbours));
    int *ranks = allocate(sizeof(int) * (size_t)neighbours);
    MPI(Allgather, AT(layer.rank), sizeof(int), abi->byte, (word)ranks, sizeof(int), abi->byte,
        host);
    shared = map_shared(host);
    layer.is_near = allocate((size_t)layer.size);
    for (int at = 0; at < neighbours; at++)
        layer.is_near[ranks[at]] = shared || ranks[at] == layer.rank;
    shared = shared ? shared : allocate(sizeof(Shared));
    free(ranks);
    MPI(Comm_free, AT(host));
    open_checkpoints();
}

void suspect(Thread *thread, Suspicion suspicion) {
    thread->suspicion = suspicion;
    while (thread->suspicion && is_watched()) nap(0.001);
    thread->suspicion = UNSUSPECTING;
    layer.mixes_types = true;
}

void count_message(const Op *op, bool is_sent) {
    Comm *comm = op->comm;
    int peer = is_sent ? op->dest : op->found_source, tag = is_sent ? op->send_tag : op->found_tag;
    if (comm->is_foreign || comm->is_hidden || peer == NONE || op->call->flags & OF_WINDOW) return;
    if ((comm->has_lost_count |= peer < 0 || tag < 0)) return;
    if (!comm->counts) comm->counts = allocate(sizeof(Counts *) * (size_t)comm->peers);
    if (!comm->counts[peer]) comm->counts[peer] = allocate(sizeof(Counts));
    Counts *counts = comm->counts[peer];
    int kind = tag % TAG_CLASSES;
    if (is_sent) counts->tags[kind] = !counts->sent[kind] || counts->tags[kind] == tag ? tag : ANY;
    (is_sent ? counts->sent : counts->received)[kind]++;
}

/* What each rank sends to each other, less what it expects of it, weighted for the pair. */
static void weigh_pairs(const Op *op, Entry *entry) {
    const int *ranks = op->comm->ranks;
    uint64_t me = (uint64_t)layer.rank;
    for (int at = 0; at < op->outs; at++)
        if (op->to[at] > 0) {
            entry->sent += op->to[at];
            entry->balance += (mix(me << 32, (uint64_t)ranks[op->dests[at]]) | 1) * op->to[at];
        }
    for (int at = 0; at < op->ins; at++)
        if (op->from[at] > 0) {
            entry->expected += op->from[at];
            entry->balance -= (mix((uint64_t)ranks[op->sources[at]] << 32, me) | 1) * op->from[at];
        }
}

static bool has_same_digest(const Entry *entry) {
    uint64_t call = entry->comm + (uint64_t)entry->number;
    _Atomic uint64_t *slot = &shared->digests[call % SLOTS];
    uint64_t mine = call / SLOTS << 32 | ((uint32_t)entry->digest & ~TYPE_MASK) | entry->type;
    uint64_t theirs = atomic_load_explicit(slot, memory_order_relaxed);
    do {
        if ((theirs ^ mine) >> 32) continue;
        if ((theirs ^ mine) >> TYPE_BITS) return false;
        if (theirs & TYPE_MASK || !entry->type) return theirs == mine || !entry->type;
    } while (!atomic_compare_exchange_weak(slot, &theirs, mine));
    return true;
}

/* The last rank to come sees the sum. */
static bool has_even_balance(const Entry *entry, int members) {
    uint64_t call = entry->comm + (uint64_t)entry->number, key = (call / SLOTS & 0xFFFF) << 48;
    _Atomic uint64_t *slot = &shared->sums[call % SLOTS];
    uint64_t theirs = atomic_load_explicit(slot, memory_order_relaxed), come, sum;
    do {
        bool is_first = (theirs ^ key) >> 48;
        come = is_first ? 1 : (theirs >> 32 & 0xFFFF) + 1;
        sum = (uint32_t)((is_first ? 0 : theirs) + entry->balance);
    } while (!atomic_compare_exchange_weak(slot, &theirs, key | (come & 0xFFFF) << 32 | sum));
    return come != (uint64_t)members || !sum;
}

void check_collective(Op *op, const Site *site, Thread *thread) {
    Comm *comm = op->comm;
    Sequence *sequence = sequence_of(op);
    /* A callback may make one before the call that has filled the checkpoint has returned. */
    if (sequence->unchecked == CHECKPOINT_CALLS) check_between_hosts(comm, false, thread);
    Entry entry = {.comm = sequence->id, .call = op->call, .op = op->op, .type = op->type};
    entry.site = site, entry.rank = comm->rank, entry.members = comm->members;
    entry.root = comm->is_inter ? NONE : op->root;
    entry.block = op->to ? -1 : op->block;
    uint64_t digest = mix(sequence->digest, op->call->kind);
    digest = mix(mix(digest, (uint64_t)entry.root << 8 ^ (uint8_t)op->op), (uint64_t)op->block);
    for (int peer = 0; op->blocks && peer < comm->size; peer++) {
        entry.block += op->blocks[peer];
        digest = mix(digest, (uint64_t)op->blocks[peer]);
    }
    if (op->to) weigh_pairs(op, &entry);
    uint64_t weight = layer.rank == comm->leader ? (uint64_t)(1 - comm->members) : 1;
    lock();
    entry.digest = sequence->digest = digest;
    entry.number = op->number = ++sequence->number;
    uint64_t share = weight * mix(digest, entry.comm) + (mix(digest, 1) | 1) * entry.balance;
    sequence->balance += share, balance += share;
    call_log[logged++ % ENTRIES] = entry;
    unlock();
    if (comm->spans_hosts) note_type(sequence, op->type);
    if (comm->members == 1 && !op->to) return;
    if (layer.mixes_types && (entry.root != NONE || op->to)) entry.type = 0;
    bool is_alike = has_same_digest(&entry);
    if (op->to && !comm->spans_hosts) is_alike &= has_even_balance(&entry, comm->members);
    if (!is_alike) suspect(thread, SUSPECTS);
}

/* Within MPI_Finalize, where all ranks meet anyway. One that has failed has its own tale to tell.
 */
void close_checks(Thread *thread) {
    Frame frame = {&calls[Finalize_]};
    uint64_t sums[2] = {balance, layer.has_failed};
    lock();
    thread->frame = &frame, thread->serial++;
    unlock();
    MPI(Allreduce, layer.abi.in_place, (word)sums, 2, layer.abi.uint64, layer.abi.sum,
        layer.hidden);
    if (sums[0] && !sums[1]) suspect(thread, KNOWS);
    close_checkpoints(thread, !sums[1]);
    MPI(Barrier, layer.hidden); /* a peer's watcher may still need this rank's log */
    stop_watcher();
    thread->frame = NULL;
    MPI(Comm_free, AT(layer.hidden));
}
