/* A pipe: records of any length from one rank of a host to one other, in a ring of bytes.
 *
 * Every pair has its own on each lane, so a reader that is away holds up nobody else's traffic.
 * A record starts on a cache line and never wraps round the end. Its length is stored last, and
 * the writer first zeroes the length of the record to come, so old bytes never pass for a record.
 */
#ifndef PYCOLL_PIPE_H
#define PYCOLL_PIPE_H

#include "link.h"

enum { PC_SKIP = 0 }; /* the kind of record that pads the ring's end. The rest are the user's */

typedef struct {
    _Atomic uint32_t length; /* to the next record; stored with release, it publishes the rest */
    uint16_t kind, head_nbytes;
    uint64_t nbytes;
    int64_t head[]; /* the body follows */
} pc_record;

/* One end. */
typedef struct {
    char *ring; /* NULL until it is opened */
    size_t capacity;
    uint64_t at;          /* bytes written, or read, so far */
    uint64_t known_taken; /* for the writer, the last value seen of `taken` */
    _Atomic uint64_t *taken;
    pc_header *other;
} pc_pipe;

static inline void pc_open_to(pc_pipe *pipe, pc_link *link, int lane, int reader) {
    pc_peer *peer = &link->peers[reader];
    *pipe = (pc_pipe){.ring = pc_pipe_memory(link, link->rank, reader, lane),
                      .capacity = link->sizes.pipe_nbytes[lane],
                      .taken = &peer->taken_by_peer->pipe_nbytes[lane],
                      .other = peer->header};
    peer->pipes_written |= 1u << lane;
    atomic_store(pc_opened(link, reader, lane) + link->peers[link->rank].place, 1);
}

static inline bool pc_is_opened(const pc_link *link, int lane, int writer) {
    _Atomic uint8_t *flag = pc_opened(link, link->rank, lane) + link->peers[writer].place;
    return atomic_load_explicit(flag, memory_order_relaxed);
}

/* False while the writer has not opened its end. Reading a page would make it take up memory. */
static inline bool pc_open_from(pc_pipe *pipe, pc_link *link, int lane, int writer) {
    if (!pc_is_opened(link, lane, writer)) return false;
    pc_peer *peer = &link->peers[writer];
    *pipe = (pc_pipe){.ring = pc_pipe_memory(link, writer, link->rank, lane),
                      .capacity = link->sizes.pipe_nbytes[lane],
                      .taken = &peer->taken_by_us->pipe_nbytes[lane],
                      .other = peer->header};
    return true;
}

/* The same end of another ring, which follows a page with the reader's counter at its end. */
static inline pc_pipe pc_overflow(const pc_pipe *pipe, char *memory, size_t capacity) {
    return (pc_pipe){.ring = memory + PC_PAGE,
                     .capacity = capacity,
                     .taken = (_Atomic uint64_t *)(memory + PC_PAGE - PC_APART),
                     .other = pipe->other};
}

static inline uint64_t pc_taken_from(const pc_pipe *pipe) { return atomic_load(pipe->taken); }

static inline pc_record *pc_record_at(const pc_pipe *pipe, uint64_t at) {
    return (pc_record *)(pipe->ring + (at & (pipe->capacity - 1)));
}

static inline size_t pc_whole_lines(size_t nbytes) { return (nbytes + PC_LINE - 1) & -PC_LINE; }

/* A body that is not tiny starts on a line. */
static inline size_t pc_body_offset(size_t head_nbytes, size_t body_nbytes) {
    size_t offset = sizeof(pc_record) + head_nbytes;
    return body_nbytes > 4 * PC_LINE ? pc_whole_lines(offset) : offset;
}

static inline size_t pc_record_length(size_t head_nbytes, size_t body_nbytes) {
    return pc_whole_lines(pc_body_offset(head_nbytes, body_nbytes) + body_nbytes);
}

static inline char *pc_body(const pc_record *record, size_t body_nbytes) {
    return (char *)record + pc_body_offset(record->head_nbytes, body_nbytes);
}

/* Whether records of so many bytes can be written now, none longer than `longest`. */
static inline bool pc_has_room(pc_pipe *pipe, size_t nbytes, size_t longest) {
    uint64_t end = pipe->at + nbytes + longest + PC_LINE; /* a skip, and the next length */
    if (end <= pipe->known_taken + pipe->capacity) return true;
    /* Acquire: the reader's loads of those bytes come before our stores over them. */
    pipe->known_taken = atomic_load_explicit(pipe->taken, memory_order_acquire);
    return end <= pipe->known_taken + pipe->capacity;
}

/* The bytes from the next record on that the reader is known to be done with, up to the end. */
static inline size_t pc_free_run(const pc_pipe *pipe) {
    size_t unused = pipe->known_taken + pipe->capacity - pipe->at;
    size_t to_end = pipe->capacity - (pipe->at & (pipe->capacity - 1));
    return unused < to_end ? unused : to_end;
}

static inline void pc_commit(pc_pipe *pipe, pc_record *record, size_t length) {
    pipe->at += length;
    atomic_store_explicit(&record->length, length, memory_order_release);
    pc_nudge(pipe->other);
}

static inline pc_record *pc_open_record(pc_pipe *pipe, size_t length) {
    atomic_store_explicit(&pc_record_at(pipe, pipe->at + length)->length, 0, memory_order_relaxed);
    return pc_record_at(pipe, pipe->at);
}

/* Where to write a record, for which there is room. Fill it in, then commit it. Write its first
 * line last: the reader is polling that, and takes it back between any two stores that lie apart.
 */
static inline pc_record *pc_reserve(pc_pipe *pipe, size_t length) {
    size_t to_end = pipe->capacity - (pipe->at & (pipe->capacity - 1));
    if (length > to_end) {
        pc_record *skip = pc_open_record(pipe, to_end);
        skip->kind = PC_SKIP;
        pc_commit(pipe, skip, to_end);
    }
    return pc_open_record(pipe, length);
}

/* Start fetching a short record, while its head is being looked at. */
static inline void pc_fetch_ahead(const pc_record *record) {
    size_t length = atomic_load_explicit(&record->length, memory_order_relaxed);
    for (size_t at = PC_LINE; at < length && at < PC_SHORT_NBYTES; at += PC_LINE)
        __builtin_prefetch((const char *)record + at);
}

/* The next record is likely to be as long as the last. */
static inline void pc_claim_ahead(const pc_pipe *pipe, size_t length) {
    if (length < PC_SHORT_NBYTES && length + PC_LINE <= pc_free_run(pipe))
        for (size_t at = PC_LINE; at <= length; at += PC_LINE)
            pc_claim((char *)pc_record_at(pipe, pipe->at) + at);
}

static inline void pc_await_offers(pc_link *link, int reader, uint64_t last_ticket) {
    atomic_store_explicit(&link->peers[reader].taken_by_us->awaited, last_ticket,
                          memory_order_relaxed);
}

/* Whether the writer of an offer waits for it, or comes to do so within `spin_ns`. */
static inline bool pc_is_awaited(const pc_link *link, int writer, uint64_t ticket,
                                 int64_t spin_ns) {
    _Atomic uint64_t *awaited = &link->peers[writer].taken_by_peer->awaited;
    for (int64_t end = pc_now_ns() + spin_ns;;) {
        if (atomic_load_explicit(awaited, memory_order_relaxed) >= ticket) return true;
        if (pc_now_ns() >= end) return false;
    }
}

/* Done with the next record. */
static inline void pc_release(pc_pipe *pipe, const pc_record *record) {
    pipe->at += atomic_load_explicit(&record->length, memory_order_relaxed);
    atomic_store_explicit(pipe->taken, pipe->at, memory_order_release);
    pc_nudge(pipe->other);
}

/* The next record, or NULL. */
static inline pc_record *pc_next_record(pc_pipe *pipe) {
    for (;;) {
        pc_record *record = pc_record_at(pipe, pipe->at);
        if (!atomic_load_explicit(&record->length, memory_order_acquire)) return NULL;
        if (record->kind != PC_SKIP) return record;
        pc_release(pipe, record);
    }
}

#endif
