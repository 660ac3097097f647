/* What the layer keeps for each thread, communicator and request, and how it finds that. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "layer.h"

void *allocate(size_t nbytes) {
    void *memory = calloc(1, nbytes ? nbytes : 1);
    if (memory) return memory;
    fputs("pycoll: there is no memory left to watch MPI's calls with\n", stderr);
    abort();
}

/* Threads. */

static _Thread_local Thread *current;
static pthread_key_t thread_key;

static void retire_thread(void *ended) {
    lock();
    Thread **link = &layer.threads;
    while (*link != ended) link = &(*link)->next;
    *link = (*link)->next;
    unlock();
    free(ended);
    current = NULL;
}

static void make_thread_key(void) { pthread_key_create(&thread_key, retire_thread); }

Thread *this_thread(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (current) return current;
    current = allocate(sizeof(Thread));
    current->id = (int)syscall(SYS_gettid);
    pthread_once(&once, make_thread_key);
    pthread_setspecific(thread_key, current);
    lock();
    current->next = layer.threads;
    layer.threads = current;
    unlock();
    return current;
}

/* Hash tables with linear probing. A slot with no value is free. */

typedef struct {
    word key;
    void *value;
} Slot;

typedef struct {
    Slot *slots;
    size_t capacity, used;
} Table;

static Table tables[SPACES];

static size_t home_of(const Table *table, word key) {
    return mix(0, (uint64_t)key) & (table->capacity - 1);
}

static Slot *slot_for(Table *table, word key) {
    size_t at = home_of(table, key);
    while (table->slots[at].value && table->slots[at].key != key)
        at = (at + 1) & (table->capacity - 1);
    return &table->slots[at];
}

static void *get(Table *table, word key) {
    return table->capacity ? slot_for(table, key)->value : NULL;
}

/* Gives the value that it replaces. */
static void *put(Table *table, word key, void *value) {
    if (2 * table->used >= table->capacity) {
        Table old = *table;
        table->capacity = old.capacity ? 2 * old.capacity : 64;
        table->slots = allocate(table->capacity * sizeof(Slot));
        for (size_t at = 0; at < old.capacity; at++)
            if (old.slots[at].value) *slot_for(table, old.slots[at].key) = old.slots[at];
        free(old.slots);
    }
    Slot *slot = slot_for(table, key);
    void *before = slot->value;
    *slot = (Slot){key, value};
    table->used += !before;
    return before;
}

static void erase(Table *table, word key) {
    size_t mask = table->capacity - 1, gap = (size_t)(slot_for(table, key) - table->slots);
    for (size_t at = (gap + 1) & mask; table->slots[at].value; at = (at + 1) & mask)
        if (((at - home_of(table, table->slots[at].key)) & mask) >= ((at - gap) & mask)) {
            table->slots[gap] = table->slots[at];
            gap = at;
        }
    table->slots[gap].value = NULL;
    table->used--;
}

/* Requests and messages. */

void put_op(Space space, Op *op) { op->next = put(&tables[space], op->request, op); }

Op *take_op(Space space, word handle) {
    Op *op = get(&tables[space], handle);
    if (op && op->next)
        slot_for(&tables[space], handle)->value = op->next;
    else if (op)
        erase(&tables[space], handle);
    return op;
}

void each_request(void (*visit)(const Op *, FILE *), FILE *file) {
    const Table *table = &tables[REQUESTS];
    for (size_t at = 0; at < table->capacity; at++)
        for (const Op *op = table->slots[at].value; op; op = op->next) visit(op, file);
}

void clear_op(Op *op) {
    if (op->to || op->blocks || op->dests) {
        free(op->to);
        free(op->blocks);
        free(op->dests);
    }
    release_comm(op->comm);
}

/* Communicators. */

enum { KEPT_COMMS = 64 };

/* For a handle that the layer has not seen made, such as that of a spawned job's parent. */
static Comm stranger = {.references = 1, .is_foreign = true, .name = "unknown"};

Comm *find_comm(Space space, word handle) {
    Comm *comm = get(&tables[space], handle);
    comm = comm ? comm : &stranger;
    comm->references++;
    return comm;
}

void release_comm(Comm *comm) {
    if (--comm->references) return;
    *(comm->previous ? &comm->previous->next : &layer.comms) = comm->next;
    if (comm->next) comm->next->previous = comm->previous;
    for (int peer = 0; comm->counts && peer < comm->peers; peer++) free(comm->counts[peer]);
    free(comm->counts);
    for (int at = 0; at < 2; at++) free(comm->sequences[at].types);
    free(comm->ranks);
    free(comm->sources);
    free(comm);
}

/* Another thread may have been given its handle since MPI freed it. The last few are kept, since
 * their peers may yet be found waiting on them. */
void forget_comm(Space space, Comm *comm) {
    static Comm *freed[KEPT_COMMS];
    static unsigned count;
    if (comm != &stranger && get(&tables[space], comm->handle) == comm) {
        erase(&tables[space], comm->handle);
        comm->handle = 0;
        Comm **place = &freed[count++ % KEPT_COMMS];
        if (*place) release_comm(*place);
        *place = comm;
    }
}

static void translate(word group, int size, int *ranks) {
    int *order = allocate(sizeof(int) * (size_t)size);
    for (int rank = 0; rank < size; rank++) order[rank] = rank;
    MPI(Group_translate_ranks, group, size, (word)order, layer.world_group, (word)ranks);
    MPI(Group_free, AT(group));
    free(order);
}

static void ask_for_ranks(Comm *comm) {
    int is_inter = 0;
    word local = 0, remote = 0;
    MPI(Comm_test_inter, comm->handle, AT(is_inter));
    MPI(Comm_rank, comm->handle, AT(comm->rank));
    MPI(Comm_size, comm->handle, AT(comm->size));
    MPI(Comm_group, comm->handle, AT(local));
    comm->is_inter = is_inter;
    comm->members = comm->peers = comm->size;
    if (is_inter) {
        MPI(Comm_remote_group, comm->handle, AT(remote));
        MPI(Group_size, remote, AT(comm->peers));
        comm->members += comm->peers;
    }
    comm->ranks = allocate(sizeof(int) * (size_t)comm->members);
    translate(local, comm->size, comm->ranks + comm->members - comm->size);
    if (is_inter) translate(remote, comm->peers, comm->ranks);
}

static void copy_ranks(Comm *comm, const Comm *parent) {
    size_t nbytes = sizeof(int) * (size_t)parent->members;
    comm->rank = parent->rank, comm->size = parent->size, comm->peers = parent->peers;
    comm->members = parent->members, comm->is_inter = parent->is_inter;
    if (nbytes) comm->ranks = memcpy(allocate(nbytes), parent->ranks, nbytes);
}

/* All its ranks work out the same, with no message. They make the children of a communicator in
 * one order, and so too those of the same ranks that have no parent in common. */
static uint64_t id_of(const Frame *frame, Comm *parent, uint64_t members) {
    if (frame && !(frame->call->flags & APART))
        return mix(mix(parent->id, (uint64_t)frame->child), members);
    if (frame && has(frame->call, 'g'))
        members = mix(mix(members, parent->id), (uint32_t)integer(frame, 'g'));
    word births = (word)get(&tables[BIRTHS], (word)members) + 1;
    put(&tables[BIRTHS], (word)members, (void *)births);
    return mix(members, (uint64_t)births);
}

/* A new communicator, window or file. With no frame it is the world, or COMM_SELF. */
void adopt(const Frame *frame, Comm *parent, word handle, Space space) {
    int flags = frame ? frame->call->flags : APART;
    Comm *comm = allocate(sizeof(Comm));
    *comm = (Comm){.handle = handle, .references = 1, .leader = layer.size, .ins = -1};
    comm->is_window = space == WINDOWS, comm->is_file = space == FILES;
    comm->is_foreign = flags & OUTSIDE || (!(flags & APART) && parent->is_foreign);
    comm->is_hidden = parent && parent->is_hidden;
    if (flags & COPIES)
        copy_ranks(comm, parent);
    else
        ask_for_ranks(comm);
    uint64_t members = 0;
    for (int at = 0; at < comm->members; at++) {
        int rank = comm->ranks[at];
        comm->is_foreign |= rank < 0;
        comm->spans_hosts |= rank >= 0 && layer.is_near && !layer.is_near[rank];
        comm->leader = rank < comm->leader ? rank : comm->leader;
        members += mix(mix(0, (uint32_t)rank), 0);
    }
    if (!frame)
        strcpy(comm->name, handle == layer.abi.world ? "world" : "self");
    else if (flags & APART)
        strcpy(comm->name, frame->call->name);
    else
        snprintf(comm->name, NAME_NBYTES, "%.24s.%.26s%d", parent->name, frame->call->name,
                 (int)(frame->child - parent->children_of_set_up));
    lock();
    comm->sequences[0].id = comm->id = id_of(frame, parent, members);
    comm->sequences[1].id = mix(comm->id, 0x5EC0D);
    comm->next = layer.comms;
    if (comm->next) comm->next->previous = comm;
    layer.comms = comm;
    Comm *stale = put(&tables[space], handle, comm);
    if (stale) release_comm(stale);
    unlock();
}
