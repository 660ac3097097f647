#include "executor.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEND_FROM_NBYTES = 8192, /* below this, copying beats waiting for the reader to finish */
    PULL_NBYTES = 128 << 10, /* at a time, for an output that is mapped */
    PAUSE_NBYTES = 256 << 20,
    DOZE_NS = 2000000, /* what a missed wake-up costs */
};

/* A step is written once, and compiled twice: with `simple` true, most of it folds away. For a
 * message of a few cache lines, the general case takes longer than moving the data. */
#define SPECIALISED static inline __attribute__((always_inline))

#define TRY(attempt)                                                                               \
    do {                                                                                           \
        pc_status status = (attempt);                                                              \
        if (status != PC_DONE) return status;                                                      \
    } while (0)

bool pc_executor_open(pc_executor *e, pc_link *link) {
    size_t room = link->size + 1;
    e->link = link;
    e->has_far_peers = link->members < link->size;
    e->cells = calloc(room, sizeof *e->cells);
    e->sources = calloc(room, sizeof *e->sources);
    e->relayed = calloc(room, sizeof *e->relayed);
    e->near = calloc(room, sizeof *e->near);
    e->stamps = calloc(2 * room, sizeof *e->stamps);
    if (!e->cells || !e->sources || !e->relayed || !e->near || !e->stamps) return false;
    e->near_stamps = e->stamps + room;
    return true;
}

void pc_executor_close(pc_executor *e) {
    void *owned[] = {e->cells, e->sources, e->relayed, e->near, e->stamps, e->scratch, e->packed};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
    *e = (pc_executor){0};
}

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t stride_of(const pc_program *program, int64_t length) {
    return length >= program->direct_from ? program->direct_stride : program->piece_length;
}

static pc_status make_room(char **room, size_t *nbytes, size_t needed) {
    needed = (needed / PC_LINE + 1) * PC_LINE;
    if (needed > *nbytes) {
        free(*room);
        *room = aligned_alloc(PC_LINE, needed);
        *nbytes = *room ? needed : 0;
    }
    return *room ? PC_DONE : PC_NO_MEMORY;
}

static pc_status make_scratch(pc_executor *e) {
    const pc_program *program = e->program;
    e->scratch_stride =
        min(e->blocks.longest, program->piece_length) * program->kernel.itemsize[PC_SCRATCH];
    size_t needed = e->scratch_stride * program->plan->blocks * program->plan->scratch_buffers;
    return make_room(&e->scratch, &e->scratch_nbytes, needed);
}

static inline bool is_short(const pc_executor *e) {
    const pc_program *program = e->program;
    return program->simple && e->blocks.longest <= program->piece_length &&
           e->blocks.longest * program->kernel.itemsize[PC_SCRATCH] < PC_SHORT_NBYTES;
}

void pc_start(pc_executor *e, int step) {
    const pc_program *program = e->program;
    const size_t *itemsize = program->kernel.itemsize;
    int64_t longest = e->blocks.longest, block_nbytes = longest * itemsize[PC_SCRATCH];
    e->slices = 1;
    for (int i = 0; longest > program->piece_length && i < 3 * program->plan->blocks; i++) {
        int64_t length = e->blocks.lengths[i], stride = stride_of(program, length);
        e->slices = max(e->slices, (length + stride - 1) / stride);
    }
    e->step = step;
    e->starts_at_zero = program->plan->blocks == 1;
    e->slice = e->relayed_count = 0;
    e->slice_begun = true;
    e->nbytes = block_nbytes * program->plan->blocks;
    e->relays = e->has_far_peers || program->by_lanes;
    e->mapped = e->maps[PC_INPUT] || e->maps[PC_OUTPUT];
    e->simple = is_short(e) && !(e->relays | e->timed | e->observed | e->mapped);
    e->streams = e->blocks.output_length * (int64_t)itemsize[PC_OUTPUT] >= e->stream_from &&
                 e->buffers[PC_INPUT] != e->buffers[PC_OUTPUT];
    e->lacks_scratch = program->plan->scratch_buffers && make_scratch(e) != PC_DONE;
    e->simple &= !e->lacks_scratch;
}

typedef struct {
    int64_t start, length;
    bool direct;
} piece;

SPECIALISED int block_of(const pc_executor *e, const pc_operand *region, int i) {
    return i ? pc_list(e->program->plan, region->at)[i] : region->first;
}

/* The part of the step's block `i` that lies in the current slice. */
SPECIALISED piece piece_of(const pc_executor *e, const pc_step *step, int i, bool simple) {
    int table = min(step->extent.buffer, PC_SCRATCH) * e->program->plan->blocks;
    int64_t length = e->blocks.lengths[table + block_of(e, &step->extent, i)];
    if (simple) return (piece){0, length, false};
    int64_t stride = stride_of(e->program, length), start = min(e->slice * stride, length);
    return (piece){start, min(stride, length - start), length >= e->program->direct_from};
}

/* Of a block in the input or the output. */
SPECIALISED int64_t offset_of(const pc_executor *e, const pc_operand *region, int i) {
    return e->blocks.offsets[region->buffer * e->program->plan->blocks + block_of(e, region, i)];
}

SPECIALISED char *address_of(const pc_executor *e, const pc_operand *region, int i, int64_t start) {
    if (!i && !start && region->buffer < PC_SCRATCH && e->starts_at_zero)
        return e->buffers[region->buffer];
    if (region->buffer >= PC_SCRATCH) {
        size_t before = (size_t)(region->buffer - PC_SCRATCH) * e->program->plan->blocks;
        return e->scratch + (before + block_of(e, region, i)) * e->scratch_stride;
    }
    int64_t offset = offset_of(e, region, i) + start;
    return e->buffers[region->buffer] + offset * e->program->kernel.itemsize[region->buffer];
}

static inline const pc_typemap *map_of(const pc_executor *e, const pc_operand *region) {
    return region->buffer >= 0 && region->buffer < PC_SCRATCH ? e->maps[region->buffer] : NULL;
}

/* A piece of a mapped buffer, in the map's bytes. */
static inline piece range_of(const pc_executor *e, const pc_operand *region, int i, piece part) {
    int64_t itemsize = e->program->kernel.itemsize[region->buffer];
    return (piece){(offset_of(e, region, i) + part.start) * itemsize, part.length * itemsize, 0};
}

/* Where a piece lies, if it is one run. Under a map that may be unaligned, so only bytes count. */
static inline char *run_of(const pc_executor *e, const pc_operand *region, int i, piece part) {
    const pc_typemap *map = map_of(e, region);
    if (!map) return address_of(e, region, i, part.start);
    if (!part.length || e->program->kernel.itemsize[region->buffer] != 1) return NULL;
    char *at = e->buffers[region->buffer];
    return pc_find_run(map, &at, range_of(e, region, i, part).start) >= part.length ? at : NULL;
}

SPECIALISED bool is_far(const pc_executor *e, int peer, bool simple) {
    return !simple && e->relays && (e->program->by_lanes || !e->link->peers[peer].header);
}

/* Where the step's message lies, if it is one run of bytes that stays put until the call ends. */
static const char *resting_place(const pc_executor *e, const pc_step *step) {
    if (step->width != 1) return NULL;
    piece part = piece_of(e, step, 0, false);
    bool in_place = e->buffers[PC_INPUT] == e->buffers[PC_OUTPUT];
    if (!part.direct && !(step->flags & (in_place ? PC_STABLE_IN_PLACE : PC_STABLE))) return NULL;
    const pc_operand *first = pc_sources(e->program->plan, step);
    bool unchanged = step->source_count == 1 && first->buffer >= 0;
    return run_of(e, unchanged ? first : &step->into, 0, part);
}

/* An idle reader may as well fetch a slice for itself, though the kernel copies more slowly. It
 * must have taken a slice of this call, and have more to come, or this rank would wait for it. */
static bool reader_is_idle(pc_executor *e, const pc_step *step) {
    pc_peer *reader = &e->link->peers[*pc_list(e->program->plan, step->peers_at)];
    return e->slice > 1 && e->slice + 2 < e->slices &&
           pc_has_taken(e->link, reader, reader->sent - 1);
}

/* If peers of this host may read the message where it lies, say so in it. */
static inline bool lend(pc_executor *e, const pc_step *step, pc_cell *message) {
    if (message->nbytes < LEND_FROM_NBYTES && !e->slice) return false;
    const char *data = resting_place(e, step);
    if (!data) return false;
    if (pc_find_window(e->link, data, message->nbytes, message)) return true;
    message->place = PC_PROCESS;
    message->offset = (uintptr_t)data;
    return piece_of(e, step, 0, false).direct ||
           (e->program->shares_work && reader_is_idle(e, step));
}

/* Room for the step's message in the outbox, and the quicker way to store it there. */
SPECIALISED pc_target stage(pc_executor *e, const pc_step *step, pc_cell *message,
                            const int32_t *to, bool simple) {
    pc_link *link = e->link;
    if (simple || message->nbytes < PC_SHORT_NBYTES)
        return (pc_target){pc_stage(link, message, to, 0, 1), false};
    /* Start as far into a cache line as our own array does, so that one pass can align both. In
     * a call that streams, start half a page from it, so that no store holds up a load. */
    char *ours = address_of(e, &step->extent, 0, piece_of(e, step, 0, false).start);
    if (map_of(e, &step->extent)) ours = NULL; /* a map's origin may be unaligned */
    size_t period = e->streams && message->nbytes >= 4 * PC_PAGE ? PC_PAGE : PC_LINE;
    char *room = pc_stage(link, message, to, (uintptr_t)ours + PC_PAGE / 2, period);
    bool is_copied = step->source_count == 1 || step->into.buffer >= 0;
    bool by_strings = is_copied && !e->streams && pc_copies_strings();
    if (room && e->tried_at != link->free_end) {
        e->tried_at = link->free_end;
        pc_try_stores(&e->stores, link->outbox + link->head, link->free_end - link->head);
    }
    return (pc_target){room, pc_streaming_wins(&e->stores, by_strings)};
}

/* Have the relay deliver the message of the step's source `s`, unless it has. */
static pc_status fetch(pc_executor *e, const pc_step *step, int s, size_t nbytes) {
    e->cells[s] = &e->relayed[s];
    if (s < e->relayed_count) return PC_DONE;
    char *into = NULL;
    if (step->source_count == 1 && step->width == 1 && step->into.buffer >= 0)
        into = run_of(e, &step->into, 0, piece_of(e, step, 0, false));
    e->link->awaited = NULL;
    e->relayed[s].place = PC_RELAYED;
    int peer = pc_sources(e->program->plan, step)[s].at;
    TRY(e->hooks->read(e->context, peer, s, into, nbytes, &e->relayed[s]));
    e->relayed_count = s + 1;
    return PC_DONE;
}

/* Point `cells` at the step's messages, once all have come. */
SPECIALISED pc_status gather_messages(pc_executor *e, const pc_step *step, size_t nbytes,
                                      bool simple) {
    const pc_operand *sources = pc_sources(e->program->plan, step);
    for (int s = 0; s < step->source_count; s++) {
        int from = sources[s].at;
        if (sources[s].buffer >= 0) continue;
        if (is_far(e, from, simple)) {
            TRY(fetch(e, step, s, nbytes));
            continue;
        }
        const pc_cell *cell = e->cells[s] = pc_peek(e->link, from);
        if (!cell) return PC_BLOCKED;
        if (cell->signature != e->signature || cell->nbytes != nbytes) {
            e->link->culprit = from;
            return PC_MISMATCH;
        }
        /* Ask for all its lines at once, since a fold would wait for them a few at a time. */
        for (size_t at = 0; simple && cell->place == PC_STAGED && at < nbytes; at += PC_LINE)
            __builtin_prefetch(pc_payload(e->link, from, cell) + at);
    }
    return PC_DONE;
}

/* A step that changes dtype: from the input into scratch, or from scratch into the output. */
static pc_status convert(pc_executor *e, const pc_step *step, int i, piece part, char *into) {
    const pc_kernel *kernel = &e->program->kernel;
    bool stores = step->into.buffer == PC_OUTPUT;
    pc_convert *loop = stores ? kernel->store : kernel->load;
    intptr_t itemsize = kernel->itemsize[PC_SCRATCH], count = part.length;
    int64_t first = offset_of(e, &step->extent, i) + part.start;
    bool needs_hook = !loop && !(stores ? kernel->store_copies : kernel->load_copies);
    if (needs_hook || (!stores && e->initial && !kernel->loop))
        return e->hooks->convert(e->context, step->into.buffer, into, e->sources[0], first, count);
    if (loop)
        loop(into, e->sources[0], count, stores ? kernel->divisor : 1);
    else
        pc_copy((pc_target){into, false}, e->sources[0], count * itemsize);
    if (!stores && e->initial) {
        char *operands[] = {(char *)e->initial + first * e->initial_stride, into, into};
        kernel->loop(operands, &count, (intptr_t[]){e->initial_stride, itemsize, itemsize},
                     kernel->loop_data);
    }
    return PC_DONE;
}

/* Fold, copy, fill or convert one piece, whose sources are in `e->sources`. */
SPECIALISED pc_status apply(pc_executor *e, const pc_step *step, int i, piece part, pc_pass *pass,
                            size_t nbytes, bool simple) {
    const pc_kernel *kernel = &e->program->kernel;
    int count = pass->count;
    if (!simple && step->flags & PC_CONVERTS) return convert(e, step, i, part, pass->targets[0].at);
    if (!simple && (count ? count > 1 && !kernel->fold && !kernel->loop : !kernel->has_identity))
        return e->hooks->apply(e->context, pass, nbytes);
    if (count)
        pc_apply(kernel, pass, nbytes);
    else
        pc_fill(kernel, pass->targets[0], nbytes);
    return PC_DONE;
}

static inline void pack(const pc_executor *e, const pc_operand *region, int i, piece part,
                        pc_target into) {
    piece range = range_of(e, region, i, part);
    pc_pack(map_of(e, region), e->buffers[region->buffer], range.start, range.length, into);
}

static inline void unpack(const pc_executor *e, const pc_operand *region, int i, piece part,
                          const char *source, bool streams) {
    piece range = range_of(e, region, i, part);
    pc_target origin = {e->buffers[region->buffer], streams};
    pc_unpack(map_of(e, region), origin, range.start, range.length, source);
}

/* A plain read of bytes that lie in the peer's process. */
static pc_status pull(pc_executor *e, const pc_step *step, int i, piece part, size_t nbytes) {
    int pid = e->link->peers[e->link->culprit = pc_sources(e->program->plan, step)->at].pid;
    uint64_t address = e->cells[0]->offset;
    char *into = run_of(e, &step->into, i, part);
    if (into) return pc_pull(pid, into, address, nbytes) ? PC_DONE : PC_LOST;
    TRY(make_room(&e->packed, &e->packed_nbytes, PULL_NBYTES));
    pc_target origin = {e->buffers[step->into.buffer], false};
    int64_t start = range_of(e, &step->into, i, part).start;
    for (size_t at = 0, span; at < nbytes; at += span) {
        span = min(PULL_NBYTES, nbytes - at);
        if (!pc_pull(pid, e->packed, address + at, span)) return PC_LOST;
        pc_unpack(map_of(e, &step->into), origin, start + at, span, e->packed);
    }
    return PC_DONE;
}

/* `apply`, for a copy. It packs straight into the message, and unpacks straight out of one. */
static void copy_mapped(pc_executor *e, const pc_step *step, int i, piece part, pc_pass *pass,
                        size_t nbytes) {
    const pc_operand *from = pc_sources(e->program->plan, step), *to = &step->into;
    pc_target into = pass->targets[0], message = pass->targets[1];
    const char *source = map_of(e, from) ? NULL : e->sources[0];
    if (message.at && source) pc_copy(message, source, nbytes);
    if (message.at && !source)
        (pc_streaming_wins(&e->stores, false) ? pc_pack_far : pc_pack)(
            map_of(e, from), e->buffers[from->buffer], range_of(e, from, i, part).start, nbytes,
            message);
    if (to->buffer < 0) return;
    if (!source && map_of(e, to)) {
        pc_target origin = {e->buffers[to->buffer], into.streams};
        pc_repack(map_of(e, from), e->buffers[from->buffer], range_of(e, from, i, part).start,
                  nbytes, map_of(e, to), origin, range_of(e, to, i, part).start);
    } else if (source) {
        pc_target origin = {e->buffers[to->buffer], into.streams};
        (from->buffer < 0 ? pc_unpack_shared : pc_unpack)(
            map_of(e, to), origin, range_of(e, to, i, part).start, nbytes, source);
    } else if (message.at && !message.streams) {
        pc_copy(into, message.at, nbytes);
    } else {
        pack(e, from, i, part, into);
    }
}

/* `apply`, in a call with a mapped buffer. A fold takes pieces that are packed, in the cache. */
static pc_status apply_mapped(pc_executor *e, const pc_step *step, int i, piece part, pc_pass *pass,
                              size_t nbytes) {
    const pc_operand *sources = pc_sources(e->program->plan, step);
    const size_t *itemsize = e->program->kernel.itemsize;
    bool unpacks = map_of(e, &step->into), converts = step->flags & PC_CONVERTS;
    int mapped = unpacks;
    for (int s = 0; s < pass->count; s++) mapped += map_of(e, &sources[s]) != NULL;
    if (!mapped) return apply(e, step, i, part, pass, nbytes, false);
    if (pass->count == 1 && !converts) {
        copy_mapped(e, step, i, part, pass, nbytes);
        return PC_DONE;
    }
    size_t stride = part.length * max(itemsize[PC_INPUT], itemsize[PC_OUTPUT]);
    stride = (stride / PC_PAGE + 1) * PC_PAGE + PC_PAGE / 4; /* so that low address bits differ */
    TRY(make_room(&e->packed, &e->packed_nbytes, mapped * stride));
    char *room = e->packed;
    for (int s = 0; s < pass->count; s++) {
        if (!map_of(e, &sources[s])) continue;
        pack(e, &sources[s], i, part, (pc_target){room, false});
        e->sources[s] = room;
        room += stride;
    }
    if (!unpacks) return apply(e, step, i, part, pass, nbytes, false);
    bool streams = pass->targets[0].streams;
    pass->targets[0] = (pc_target){room, false};
    TRY(apply(e, step, i, part, pass, nbytes, false));
    unpack(e, &step->into, i, part, room, streams);
    return PC_DONE;
}

/* Do the step's work on memory. */
SPECIALISED pc_status compute(pc_executor *e, const pc_step *step, size_t whole_nbytes,
                              pc_target staged, bool simple) {
    const pc_operand *sources = pc_sources(e->program->plan, step);
    bool streams = !simple && e->streams && step->flags & PC_LAST_USE;
    int count = step->source_count;
    size_t packed = 0;
    for (int i = 0; i < (simple ? 1 : step->width); i++) {
        piece part = simple ? (piece){0} : piece_of(e, step, i, simple);
        size_t itemsize = e->program->kernel.itemsize[PC_SCRATCH];
        size_t nbytes = simple ? whole_nbytes : part.length * itemsize;
        if (!nbytes) continue;
        char *into = step->into.buffer >= 0 ? address_of(e, &step->into, i, part.start) : NULL;
        for (int s = 0; s < count; s++) {
            if (sources[s].buffer >= 0)
                e->sources[s] = address_of(e, &sources[s], i, part.start);
            else if (!simple && e->cells[s]->place == PC_PROCESS) /* only ever a plain read */
                return pull(e, step, i, part, nbytes);
            else
                e->sources[s] = pc_payload(e->link, sources[s].at, e->cells[s]) + packed;
        }
        pc_pass pass = {e->sources, count, false, {{into, streams}, staged}};
        if (!simple && e->mapped)
            TRY(apply_mapped(e, step, i, part, &pass, nbytes));
        else
            TRY(apply(e, step, i, part, &pass, nbytes, simple));
        packed += nbytes;
        if (staged.at) staged.at += nbytes;
    }
    if (streams || staged.streams) pc_fence();
    return PC_DONE;
}

/* Send the message to the far peers, and keep the stamps of the near ones. */
static pc_status write_far(pc_executor *e, const pc_step *step, const char *data, size_t nbytes) {
    const int32_t *peers = pc_list(e->program->plan, step->peers_at);
    for (int i = 0, near = 0; i < step->peer_count; i++) {
        double stamp = e->timed ? e->stamps[i] : 0;
        if (is_far(e, peers[i], false))
            TRY(e->hooks->write(e->context, peers[i], data, nbytes, stamp));
        else
            e->near_stamps[near++] = stamp;
    }
    return PC_DONE;
}

/* A blocked step has changed nothing but `relayed`, so it is simply tried again. */
SPECIALISED pc_status run_step(pc_executor *e, const pc_step *step, bool simple) {
    pc_link *link = e->link;
    const pc_operand *sources = pc_sources(e->program->plan, step);
    int64_t count = 0;
    for (int i = 0; i < (simple ? step->width > 0 : step->width); i++)
        count += piece_of(e, step, i, simple).length;
    if (!simple && !count && e->slice) return PC_DONE;
    size_t nbytes = count * e->program->kernel.itemsize[PC_SCRATCH];
    pc_cell message; /* only the fields that pc_publish reads are set: the rest takes too long */
    message.signature = e->signature, message.nbytes = nbytes, message.window = 0;
    message.place = PC_INLINE, message.offset = 0;

    bool reads = step->flags & PC_READS;
    if (reads) TRY(gather_messages(e, step, nbytes, simple));
    if (!simple && e->timed) {
        link->awaited = NULL;
        TRY(e->hooks->admit(e->context, e->step, nbytes));
    }

    const int32_t *near = pc_list(e->program->plan, step->peers_at);
    int near_count = step->peer_count;
    if (!simple && e->relays) {
        near_count = 0;
        for (int i = 0; i < step->peer_count; i++)
            if (!is_far(e, near[i], simple)) e->near[near_count++] = near[i];
        near = e->near;
    }
    pc_target staged = {0};
    if (near_count) {
        if (!pc_has_cells(link, near, near_count)) return PC_BLOCKED;
        bool lent = !simple && lend(e, step, &message);
        if (!lent && !(staged = stage(e, step, &message, near, simple)).at) return PC_BLOCKED;
    }
    bool crosses = !simple && near_count < step->peer_count;
    const char *crossing = crosses && count ? resting_place(e, step) : NULL;
    char *outgoing = NULL;
    if (crosses && !crossing) {
        TRY(e->hooks->stage(e->context, nbytes, &outgoing));
        crossing = outgoing;
    }
    TRY(compute(e, step, nbytes, outgoing ? (pc_target){outgoing, false} : staged, simple));
    if (outgoing && staged.at) memcpy(staged.at, outgoing, nbytes);

    /* What was read from a rank that gave up must be neither passed on nor returned. A simple
     * step reads only the short messages of a first slice, which are never lent. */
    for (int s = 0; !simple && reads && s < step->source_count; s++) {
        if (sources[s].buffer >= 0 || e->cells[s]->place < PC_WINDOW) continue;
        if (pc_gave_up(link, link->culprit = sources[s].at)) return PC_LOST;
    }
    bool stamped = !simple && e->timed && step->peer_count;
    if (stamped) TRY(e->hooks->stamp(e->context, e->step, nbytes));
    if (crosses || stamped) TRY(write_far(e, step, crossing, nbytes));
    if (near_count) pc_publish(link, &message, near, near_count, stamped ? e->near_stamps : NULL);
    for (int s = 0; reads && s < step->source_count; s++)
        if (sources[s].buffer == PC_REMOTE && !is_far(e, sources[s].at, simple))
            pc_take(link, sources[s].at);
    if (simple) return PC_DONE;

    /* A kept message is the first source of this step and of the next. */
    e->relayed_count = step->source_count && sources[0].buffer == PC_REMOTE_KEPT;
    if (!e->observed) return PC_DONE;
    int64_t first = 0;
    if (step->width) {
        pc_operand extent = step->extent;
        extent.buffer = min(extent.buffer, PC_OUTPUT);
        first = offset_of(e, &extent, 0) + piece_of(e, step, 0, false).start;
    }
    return e->hooks->observe(e->context, e->step, nbytes, first);
}

SPECIALISED pc_status run_steps(pc_executor *e, int end, int64_t spin_ns, bool simple) {
    const pc_step *steps = e->program->plan->steps;
    while (e->step < end) {
        pc_status status = run_step(e, &steps[e->step], simple);
        if (status == PC_DONE)
            e->step++;
        else if (status != PC_BLOCKED || !pc_spin(e->link, spin_ns))
            return status;
    }
    return PC_DONE;
}

static pc_status run_simple_steps(pc_executor *e, int end, int64_t spin_ns) {
    return run_steps(e, end, spin_ns, true);
}

static pc_status run_any_steps(pc_executor *e, int end, int64_t spin_ns) {
    if (e->lacks_scratch) return PC_NO_MEMORY;
    return run_steps(e, end, spin_ns, false);
}

pc_status pc_run_until(pc_executor *e, int end) {
    return e->simple ? run_simple_steps(e, end, 0) : run_any_steps(e, end, 0);
}

static pc_status run_slices(pc_executor *e, int64_t spin_ns) {
    for (int64_t first = e->slice; e->slice < e->slices; e->slice++, e->step = 0) {
        if (e->slice > first && ((e->slice - first) * (e->nbytes / e->slices) > PAUSE_NBYTES ||
                                 pc_is_recalled(e->link)))
            return PC_PAUSED;
        if (e->relays && !e->slice_begun) TRY(e->hooks->next_slice(e->context));
        e->slice_begun = true;
        TRY(run_any_steps(e, e->program->plan->step_count, spin_ns));
        e->slice_begun = false;
    }
    while (!pc_settled(e->link))
        if (!pc_spin(e->link, spin_ns)) return PC_BLOCKED;
    return e->relays ? e->hooks->settled(e->context) : PC_DONE;
}

pc_status pc_run(pc_executor *e, int64_t spin_ns) {
    if (e->simple) return run_simple_steps(e, e->program->plan->step_count, spin_ns);
    return run_slices(e, spin_ns);
}

pc_status pc_linger(pc_executor *e, int64_t spin_ns, int64_t linger_ns) {
    pc_link *link = e->link;
    int64_t until = pc_now_ns() + linger_ns;
    while (!pc_is_recalled(link)) {
        uint64_t moves = link->written + link->taken;
        pc_status status = pc_run(e, spin_ns);
        if (status != PC_BLOCKED || !link->awaited) return status;
        int64_t now = pc_now_ns();
        if (link->written + link->taken != moves) until = now + linger_ns;
        if (now >= until) return PC_BLOCKED;
        pc_doze(link, min(until - now, DOZE_NS));
    }
    return PC_PAUSED;
}

bool pc_attempt(pc_executor *e, int64_t spin_ns) {
    const pc_program *program = e->program;
    int step = 0;
    /* A simple plan that is done at once needs little of what pc_start works out. */
    if (is_short(e) && !(program->plan->scratch_buffers | program->by_lanes)) {
        e->step = e->nbytes = 0;
        e->simple = true, e->relays = false;
        e->starts_at_zero = program->plan->blocks == 1;
        if (run_simple_steps(e, program->plan->step_count, spin_ns) == PC_DONE) return true;
        step = e->step, spin_ns = 0;
    }
    pc_start(e, step);
    return pc_run(e, spin_ns) == PC_DONE;
}
