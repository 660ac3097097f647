/* Checking between hosts. Every so many collectives, the ranks add up their balances along a tree.
 *
 * That goes by messages on a communicator of the layer's, whenever a rank happens to make a call. A
 * collective on the program's communicator could land among its own non-blocking ones in another
 * order on each rank, or still be open when the program frees that.
 */
#include <pthread.h>

#include "layer.h"

enum { FAN_IN = 16, SUM_AT = 16, SQUARES_AT = 37 };

/* For each call: how many ranks know its type, and the sums of its code and of the square of that,
 * from which any difference shows. */
typedef struct {
    uint64_t sequence, number, balance, types[CHECKPOINT_CALLS];
} Sums;

typedef struct Checkpoint {
    Sums sums;
    int parent, missing; /* until this rank's own share is in, `missing` is not above zero */
    bool has_own;
    word request;
    struct Checkpoint *next;
} Checkpoint;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static word channel;
static Checkpoint *unfinished, *sending;
static uint64_t *sent, received, sent_in_all;
static Suspicion found;

void open_checkpoints(void) {
    if (!memchr(layer.is_near, false, (size_t)layer.size)) return;
    MPI(Comm_dup, layer.hidden, AT(channel));
    sent = allocate(sizeof(uint64_t) * (size_t)layer.size);
}

void note_type(Sequence *sequence, TypeCode code) {
    uint64_t type = code;
    if (!sequence->types) sequence->types = allocate(sizeof(uint64_t) * CHECKPOINT_CALLS);
    sequence->types[sequence->unchecked++] =
        type ? 1 | type << SUM_AT | type * type << SQUARES_AT : 0;
}

static Suspicion judge(const Sums *sums) {
    if (sums->balance) return KNOWS;
    for (int at = 0; at < CHECKPOINT_CALLS && !layer.mixes_types; at++) {
        uint64_t count = sums->types[at] & ((1u << SUM_AT) - 1);
        uint64_t sum = sums->types[at] >> SUM_AT & ((1u << (SQUARES_AT - SUM_AT)) - 1);
        if (count * (sums->types[at] >> SQUARES_AT) != sum * sum) return SUSPECTS;
    }
    return UNSUSPECTING;
}

/* With `children` below zero, it is a child's share. */
static void add(const Sums *share, int children, int parent) {
    Checkpoint **link = &unfinished, *point;
    while ((point = *link) &&
           (point->sums.sequence != share->sequence || point->sums.number != share->number))
        link = &point->next;
    if (!point) {
        point = *link = allocate(sizeof(Checkpoint));
        point->sums = (Sums){share->sequence, share->number};
    }
    point->sums.balance += share->balance;
    for (int at = 0; at < CHECKPOINT_CALLS; at++) point->sums.types[at] += share->types[at];
    point->missing += children < 0 ? -1 : children;
    if (children >= 0) point->has_own = true, point->parent = parent;
    if (point->missing || !point->has_own) return;
    *link = point->next;
    if (point->parent == NONE) {
        Suspicion suspicion = judge(&point->sums);
        found = suspicion > found ? suspicion : found;
        free(point);
        return;
    }
    point->next = sending, sending = point, sent[point->parent]++, sent_in_all++;
    MPI(Isend, AT(point->sums), sizeof(Sums), layer.abi.byte, point->parent, 0, channel,
        AT(point->request));
}

static void exchange(void) {
    while (true) {
        Sums share;
        word status[STATUS_WORDS];
        int has_come = 0;
        MPI(Iprobe, layer.abi.any_source, 0, channel, AT(has_come), (word)status);
        if (!has_come) break;
        MPI(Recv, AT(share), sizeof share, layer.abi.byte,
            *(int *)((char *)status + layer.abi.source_at), 0, channel, layer.abi.ignored_status);
        received++;
        add(&share, -1, NONE);
    }
    for (Checkpoint **link = &sending, *point; (point = *link);) {
        int is_done = 0;
        MPI(Test, AT(point->request), AT(is_done), layer.abi.ignored_status);
        if (is_done)
            *link = point->next, free(point);
        else
            link = &point->next;
    }
}

/* All ranks order the members alike. Of an intercommunicator's groups, the leader's is first. */
static void add_own(const Comm *comm, Sequence *sequence) {
    int members = comm->members, first = 0;
    for (int at = comm->peers; at < members; at++)
        if (comm->ranks[at] == comm->leader) first = comm->peers;
    int place = (members - comm->size + comm->rank - first + members) % members;
    int children = members - 1 - place * FAN_IN;
    Sums share = {sequence->id, (uint64_t)sequence->number, sequence->balance};
    memcpy(share.types, sequence->types, sizeof(uint64_t) * (size_t)sequence->unchecked);
    sequence->unchecked = 0;
    add(&share,
        children < 0        ? 0
        : children < FAN_IN ? children
                            : FAN_IN,
        place ? comm->ranks[((place - 1) / FAN_IN + first) % members] : NONE);
}

static void add_if_due(Comm *comm, bool is_last) {
    for (Sequence *sequence = comm->sequences; sequence < comm->sequences + 2; sequence++)
        if (sequence->unchecked >= (is_last ? 1 : CHECKPOINT_CALLS)) add_own(comm, sequence);
}

static void act_on_sums(Thread *thread) {
    Suspicion suspicion = found;
    found = UNSUSPECTING;
    pthread_mutex_unlock(&mutex);
    if (suspicion) suspect(thread, suspicion);
}

void check_between_hosts(Comm *comm, bool is_last, Thread *thread) {
    if (!comm->spans_hosts) return;
    pthread_mutex_lock(&mutex);
    thread->depth++;
    add_if_due(comm, is_last);
    if (unfinished || sending) exchange();
    thread->depth--;
    act_on_sums(thread);
}

/* Collective. Each round takes the sums one step up their trees. */
void close_checkpoints(Thread *thread, bool heeds) {
    if (!sent) return;
    pthread_mutex_lock(&mutex);
    for (Comm *comm = layer.comms; comm; comm = comm->next) add_if_due(comm, true);
    for (uint64_t more = 1, expected = 0; more;) {
        uint64_t before = sent_in_all;
        MPI(Reduce_scatter_block, (word)sent, AT(expected), 1, layer.abi.uint64, layer.abi.sum,
            channel);
        while (received < expected) exchange();
        more = sent_in_all - before;
        MPI(Allreduce, layer.abi.in_place, AT(more), 1, layer.abi.uint64, layer.abi.sum, channel);
    }
    while (sending) exchange();
    MPI(Comm_free, AT(channel));
    found = heeds ? found : UNSUSPECTING;
    act_on_sums(thread);
}
