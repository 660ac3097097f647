/* Messages between the ranks of one host, through memory that they all map.
 *
 * For each communicator a rank owns one part, laid out as
 *
 *   header | for each lane and peer, whether that peer has begun to write on it
 *          | for each peer, how much of its traffic this rank has taken
 *          | for each peer, a ring of cells | the outbox | the call log
 *          | for each lane and peer, a pipe (pipe.h)
 *
 * A plan's message is one cell. A tiny payload rides in the cell; a longer one lies in the outbox,
 * once for all its readers, or stays in the writer's own buffer. The cells of a rank share a fixed
 * budget, so rings get shallower as ranks are added and memory stays linear in the ranks.
 *
 * Only pc_spin and pc_doze wait for a peer. A call that cannot go on notes the counter that it
 * needs in the link and returns, so the caller decides how to wait.
 */
#ifndef PYCOLL_LINK_H
#define PYCOLL_LINK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "machine.h"

enum {
    PC_INLINE_NBYTES = 32,
    PC_TINY_NBYTES = 1024,  /* a call that moves no more takes about as long as a cache miss */
    PC_SHORT_NBYTES = 4096, /* a shorter message is always staged, and through the cache */
    PC_SLOTS = 32,          /* the outbox is reclaimed in this many equal slots */
    PC_WINDOWS = 64,
    PC_MAX_LANES = 7,
};

/* PC_RELAYED is never sent: it stands for bytes that came by a lane. */
typedef enum { PC_INLINE, PC_STAGED, PC_RELAYED, PC_WINDOW, PC_PROCESS } pc_place;

/* What fixes the layout of a part. All but the first and the log's are powers of two. */
typedef struct {
    size_t places; /* the most ranks that it has room for */
    size_t cells, outbox_nbytes, log_nbytes;
    size_t pipe_nbytes[PC_MAX_LANES]; /* zero for a lane that does not exist */
} pc_sizes;

/* Where things start in a part. */
typedef struct {
    size_t opened, taken, cells, outbox, log, pipes[PC_MAX_LANES], end;
} pc_layout;

typedef struct {
    _Atomic uint64_t sequence; /* stored last, with release: it publishes all the rest */
    uint64_t signature;
    uint32_t nbytes;
    uint8_t place;
    uint16_t window;
    double stamp; /* for injected timing */
    union {
        char payload[PC_INLINE_NBYTES];
        uint64_t offset; /* into the outbox, a window, or the writer's address space */
    };
} pc_cell;

typedef struct {
    _Atomic uint32_t asleep;    /* the futex word */
    _Atomic uint32_t doorbell;  /* a peer has sent this rank a control message */
    _Atomic uint32_t abandoned; /* this rank gave up, so its own buffers are not to be read */
    _Atomic uint32_t gone;      /* this rank will not touch the communicator's memory again */
    _Atomic uint32_t departed;  /* how many ranks are gone. With all, the part may be used anew */
} pc_header;

typedef struct {
    _Alignas(PC_APART) _Atomic uint64_t cells;
    _Atomic uint64_t pipe_nbytes[PC_MAX_LANES];
    _Atomic uint64_t awaited; /* this rank waits for all its open offers, up to this ticket */
} pc_taken;

typedef struct {
    pc_header *header; /* the start of its part, or NULL for a rank on another host */
    pc_cell *cells_to, *cells_from;
    pc_taken *taken_by_peer, *taken_by_us;
    const char *outbox;
    uint64_t sent, taken;
    uint64_t known_taken; /* the last value seen of taken_by_peer, which is costly to read */
    uint64_t lent;        /* messages up to this one may point into our own buffers */
    int place;            /* among the ranks of this host */
    int pid;
    unsigned pipes_written; /* a bit for each lane */
} pc_peer;

typedef struct {
    char *base;
    size_t nbytes;
} pc_window;

/* The traffic as it was when its pace was last judged. */
typedef struct {
    uint64_t written, taken;
    int64_t at_ns, rest_until_ns;
    bool lagged;
} pc_pace;

typedef struct {
    int rank, size, members;
    pc_peer *peers; /* by rank, this one included */
    pc_sizes sizes;
    pc_layout layout;
    uint64_t cell_mask;
    char *outbox;
    int slot_shift;        /* a slot has 1 << slot_shift bytes */
    size_t head, free_end; /* outbox[head, free_end) may be written */
    uint64_t *slot_needs;  /* [slot][rank]: the last message to that rank with bytes in the slot */
    bool lending;
    bool crowded; /* ranks outnumber cores, so spinning only keeps the awaited rank off its core */
    _Atomic bool recalled;     /* a caller wants the communicator back from the progress thread */
    _Atomic uint64_t *awaited; /* what the last blocked call needs: *awaited >= awaited_value */
    uint64_t awaited_value;
    bool is_full;            /* it needs a cell to write in */
    int culprit;             /* the peer behind the last PC_MISMATCH or PC_LOST */
    uint64_t written, taken; /* cells and records */
    uint64_t records;        /* how many of those were in pipes */
    pc_pace pace;
    int windows_in_use;
    pc_window windows[PC_WINDOWS];
} pc_link;

pc_layout pc_lay_out(const pc_sizes *sizes);

/* parts[r] is the part of rank r, or NULL. Each is all zeros, or has been wiped. */
bool pc_link_open(pc_link *link, int rank, int size, char *const *parts, const int *pids,
                  const pc_sizes *sizes);
void pc_link_close(pc_link *link);

/* Forget every unread cell. All ranks do this between two barriers. */
void pc_link_reset(pc_link *link);

/* This rank's last touch of its peers' parts. */
void pc_link_leave(pc_link *link);

/* Once every rank has left, make this rank's part as good as new, and say so. */
bool pc_link_wipe(pc_link *link);

bool pc_reclaim(pc_link *link, size_t nbytes);
void pc_wake(pc_header *header);

/* True once no peer can still be reading this rank's own buffers. */
bool pc_settled(pc_link *link);

/* Call on finding nothing to read. It may wait for some microseconds. */
void pc_let_a_stream_get_ahead(pc_link *link);

/* The same if the peer's stream is only a little way ahead. Call every PC_LOOK_AHEAD cells. */
enum { PC_LOOK_AHEAD = 32 };
void pc_keep_behind(pc_link *link, const pc_peer *writer);

/* Spin for at most so long, until the last blocked call can go on. */
bool pc_spin(pc_link *link, int64_t spin_ns);

/* Sleep until a peer writes to this rank or takes from it. If the peers do not know yet that they
 * must wake this rank, this only tells them: look for work once more, then call again. */
void pc_doze(pc_link *link, int64_t limit_ns);

/* From any thread: have the one that is moving data stop soon, or let it go on again. */
void pc_recall(pc_link *link, bool recalled);

static inline bool pc_is_recalled(pc_link *link) { return atomic_load(&link->recalled); }

/* Copy out of another process. False if the kernel refuses. */
bool pc_pull(int pid, void *into, uint64_t address, size_t nbytes);

/* If the bytes lie inside a window, say so in the message. */
bool pc_find_window(const pc_link *link, const char *data, size_t nbytes, pc_cell *message);

static inline bool pc_block(pc_link *link, _Atomic uint64_t *counter, uint64_t value) {
    link->awaited = counter;
    link->awaited_value = value;
    link->is_full = false;
    return false;
}

static inline bool pc_has_taken(pc_link *link, pc_peer *peer, uint64_t count) {
    if (peer->known_taken >= count) return true;
    /* Acquire: the peer's reads of those messages come before our writes over them. */
    peer->known_taken = atomic_load_explicit(&peer->taken_by_peer->cells, memory_order_acquire);
    return peer->known_taken >= count || pc_block(link, &peer->taken_by_peer->cells, count);
}

static inline bool pc_has_cells(pc_link *link, const int32_t *to, int count) {
    for (int i = 0; i < count; i++) {
        pc_peer *peer = &link->peers[to[i]];
        if (peer->sent <= link->cell_mask || pc_has_taken(link, peer, peer->sent - link->cell_mask))
            continue;
        link->is_full = true;
        return false;
    }
    return true;
}

static inline pc_cell *pc_next_cell(const pc_link *link, int to) {
    return &link->peers[to].cells_to[link->peers[to].sent & link->cell_mask];
}

/* Find room for a copy of the message's bytes, or return NULL. Its offset will equal `phase`
 * modulo `period`, a power of two. Ask pc_has_cells first. The room is taken only by pc_publish. */
static inline char *pc_stage(pc_link *link, pc_cell *message, const int32_t *to, size_t phase,
                             size_t period) {
    if (message->nbytes <= PC_INLINE_NBYTES) {
        message->place = PC_INLINE;
        return pc_next_cell(link, to[0])->payload;
    }
    size_t nbytes = period - 1 + message->nbytes;
    if (link->head + nbytes > link->free_end && !pc_reclaim(link, nbytes)) return NULL;
    message->place = PC_STAGED;
    message->offset = link->head + ((phase - link->head) & (period - 1));
    return link->outbox + message->offset;
}

/* There is no fence between a counter's store and this load: it would stall every message until
 * the line came over from the reader. So a wake-up can be missed, if it races with a peer that is
 * just lying down. pc_doze makes that rare, and never sleeps without a limit. */
static inline void pc_nudge(pc_header *header) {
    if (atomic_load_explicit(&header->asleep, memory_order_relaxed)) pc_wake(header);
}

/* `stamps` has one for each peer, or is NULL. */
static inline void pc_publish(pc_link *link, const pc_cell *message, const int32_t *to, int count,
                              const double *stamps) {
    size_t first_slot = 0, end_slot = 0;
    if (message->place == PC_STAGED) {
        first_slot = link->head >> link->slot_shift;
        link->head = (message->offset + message->nbytes + PC_LINE - 1) / PC_LINE * PC_LINE;
        end_slot = ((link->head - 1) >> link->slot_shift) + 1;
    }
    const pc_cell *first = pc_next_cell(link, to[0]);
    for (int i = 0; i < count; i++) {
        pc_peer *peer = &link->peers[to[i]];
        pc_cell *cell = pc_next_cell(link, to[i]);
        cell->signature = message->signature;
        cell->nbytes = message->nbytes;
        cell->place = message->place;
        cell->window = message->window;
        cell->stamp = stamps ? stamps[i] : 0;
        if (message->place != PC_INLINE)
            cell->offset = message->offset;
        else if (i)
            memcpy(cell->payload, first->payload, PC_INLINE_NBYTES);
        atomic_store_explicit(&cell->sequence, ++peer->sent, memory_order_release);
        for (size_t slot = first_slot; slot < end_slot; slot++)
            link->slot_needs[slot * link->size + to[i]] = peer->sent;
        if (message->place >= PC_WINDOW) {
            peer->lent = peer->sent;
            link->lending = true;
        }
        pc_nudge(peer->header);
        pc_claim(&peer->cells_to[(peer->sent + 1) & link->cell_mask]);
    }
    /* The next message is likely to be as long as this one. */
    if (message->place == PC_STAGED && message->nbytes < PC_SHORT_NBYTES &&
        link->head + message->nbytes <= link->free_end)
        for (size_t at = 0; at < message->nbytes; at += PC_LINE)
            pc_claim(link->outbox + link->head + at);
    link->written++;
}

/* The peer's next message, or NULL. */
static inline const pc_cell *pc_peek(pc_link *link, int from) {
    pc_peer *peer = &link->peers[from];
    pc_cell *cell = &peer->cells_from[peer->taken & link->cell_mask];
    if (atomic_load_explicit(&cell->sequence, memory_order_acquire) <= peer->taken) {
        pc_block(link, &cell->sequence, peer->taken + 1);
        return NULL;
    }
    return cell;
}

/* Where the message's bytes are in this process; NULL if they must be pulled. */
static inline const char *pc_payload(const pc_link *link, int from, const pc_cell *cell) {
    switch (cell->place) {
    case PC_INLINE:
        return cell->payload;
    case PC_STAGED:
        return link->peers[from].outbox + cell->offset;
    case PC_RELAYED:
        return (const char *)(uintptr_t)cell->offset;
    case PC_WINDOW:
        return link->windows[cell->window].base + cell->offset;
    }
    return NULL;
}

/* Ask after reading bytes that the peer lent. If it has given up, they may have been anything. */
static inline bool pc_gave_up(pc_link *link, int from) {
    /* As in a seqlock: the fence keeps our reads of the lent bytes ahead of the load. */
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&link->peers[from].header->abandoned, memory_order_relaxed);
}

/* Done with the peer's next message. */
static inline void pc_take(pc_link *link, int from) {
    pc_peer *peer = &link->peers[from];
    bool looks_ahead = !(peer->taken % PC_LOOK_AHEAD) &&
                       peer->cells_from[peer->taken & link->cell_mask].nbytes <= PC_TINY_NBYTES;
    atomic_store_explicit(&peer->taken_by_us->cells, ++peer->taken, memory_order_release);
    pc_nudge(peer->header);
    link->taken++;
    if (looks_ahead) pc_keep_behind(link, peer);
}

/* `bool` flags, by place. A reader looks only into the pipes that have been opened. */
static inline _Atomic uint8_t *pc_opened(const pc_link *link, int reader, int lane) {
    char *flags = (char *)link->peers[reader].header + link->layout.opened;
    return (_Atomic uint8_t *)flags + lane * link->sizes.places;
}

static inline char *pc_pipe_memory(const pc_link *link, int writer, int reader, int lane) {
    char *pipes = (char *)link->peers[writer].header + link->layout.pipes[lane];
    return pipes + link->peers[reader].place * link->sizes.pipe_nbytes[lane];
}

#endif
