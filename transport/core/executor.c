#include "executor.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEND_FROM_NBYTES = 8192, /* below this, copying beats waiting for the reader to finish */
    PAUSE_NBYTES = 256 << 20,
    VOTES = 5,             /* a single trial can be wrong */
    TRIAL_GAP_NS = 200000, /* a trial takes about a hundredth of this */
};

bool pc_executor_open(pc_executor *e) {
    size_t size = e->link.size, blocks = 2 * size; /* no algorithm has more */
    int64_t *tables = e->lengths[0] = calloc(5 * blocks, sizeof *tables);
    e->cells = calloc(size + 1, sizeof *e->cells);
    e->sources = calloc(size + 1, sizeof *e->sources);
    e->fetched = calloc(size + 1, sizeof *e->fetched);
    e->near = calloc(2 * size, sizeof *e->near);
    if (!tables || !e->cells || !e->sources || !e->fetched || !e->near) return false;
    for (int i = 1; i < 3; i++) e->lengths[i] = tables + i * blocks;
    for (int i = 0; i < 2; i++) e->offsets[i] = tables + (3 + i) * blocks;
    e->far = e->near + size;
    return true;
}

void pc_executor_close(pc_executor *e) {
    pc_link_close(&e->link);
    void *owned[] = {e->lengths[0], e->cells, e->sources, e->fetched, e->near, e->scratch};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
    *e = (pc_executor){0};
}

/* The next three functions are transport/tiling.py again, for calls that never reach Python. */

void pc_split(pc_executor *e, int64_t rows, int64_t row) {
    int blocks = e->program->plan->blocks;
    int64_t tail_size = blocks == 1 ? rows : rows / blocks, front = rows - tail_size * blocks;
    for (int block = 0; block < blocks; block++)
        e->lengths[0][block] = (tail_size + (block < front)) * row;
}

void pc_lay_out(pc_executor *e, bool whole_input, bool whole_output) {
    int64_t start = 0;
    for (int block = 0; block < e->program->plan->blocks; block++) {
        e->offsets[PC_INPUT][block] = whole_input ? start : 0;
        e->offsets[PC_OUTPUT][block] = whole_output ? start : 0;
        start += e->lengths[1][block] = e->lengths[2][block] = e->lengths[0][block];
    }
}

static inline int64_t stride_of(const pc_program *program, int64_t length) {
    return length >= program->direct_from ? program->direct_stride : program->piece_length;
}

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }

pc_status pc_start(pc_executor *e) {
    const pc_program *program = e->program;
    const pc_plan *plan = program->plan;
    int64_t longest = 0, output = 0;
    e->slices = 1;
    for (int block = 0; block < plan->blocks; block++) {
        for (int buffer = 0; buffer < 3; buffer++) {
            int64_t length = e->lengths[buffer][block], stride = stride_of(program, length);
            if (length > stride) e->slices = max(e->slices, (length + stride - 1) / stride);
            longest = max(longest, length);
        }
        output = max(output, e->offsets[PC_OUTPUT][block] + e->lengths[PC_OUTPUT][block]);
    }
    e->slice = e->step = e->step_began_ns = e->fetched_count = 0;
    e->slice_begun = true;
    e->nbytes = longest * plan->blocks * program->itemsize[PC_SCRATCH];
    e->streams = output * (int64_t)program->itemsize[PC_OUTPUT] >= e->stream_from &&
                 e->buffers[PC_INPUT] != e->buffers[PC_OUTPUT];
    if (!plan->scratch_buffers) return PC_PAUSED;

    e->scratch_stride = min(longest, program->piece_length) * program->itemsize[PC_SCRATCH];
    size_t needed =
        (e->scratch_stride * plan->blocks * plan->scratch_buffers / PC_LINE + 1) * PC_LINE;
    if (needed > e->scratch_nbytes) {
        free(e->scratch);
        e->scratch = aligned_alloc(PC_LINE, needed);
        e->scratch_nbytes = e->scratch ? needed : 0;
    }
    return e->scratch ? PC_PAUSED : PC_NO_MEMORY;
}

void pc_note(pc_executor *e, pc_record record) {
    int64_t index = atomic_fetch_add_explicit(&e->log->count, 1, memory_order_relaxed);
    record.kind |= e->log_tag << 8;
    if (index < e->log_capacity) e->log->records[index] = record;
}

static inline const int32_t *list_at(const pc_executor *e, int32_t at) {
    return (const int32_t *)e->program->plan + at;
}

typedef struct {
    int64_t start, length;
    bool direct;
} piece;

/* The part of the step's block `i` that lies in the current slice. */
static inline piece piece_of(const pc_executor *e, const pc_step *step, int i) {
    int block = list_at(e, step->extent.at)[i];
    int64_t length = e->lengths[min(step->extent.buffer, PC_SCRATCH)][block];
    int64_t stride = stride_of(e->program, length), start = min(e->slice * stride, length);
    return (piece){start, min(stride, length - start), length >= e->program->direct_from};
}

static inline char *address_of(const pc_executor *e, pc_operand region, int i, int64_t start) {
    size_t block = list_at(e, region.at)[i];
    if (region.buffer >= PC_SCRATCH) {
        size_t before = (size_t)(region.buffer - PC_SCRATCH) * e->program->plan->blocks;
        return e->scratch + (before + block) * e->scratch_stride;
    }
    int64_t offset = e->offsets[region.buffer][block] + start;
    return e->buffers[region.buffer] + offset * e->program->itemsize[region.buffer];
}

/* Where the step's message lies, if it is one run of bytes that stays put until the call ends. */
static const char *resting_place(const pc_executor *e, const pc_step *step) {
    if (step->width != 1) return NULL;
    piece part = piece_of(e, step, 0);
    bool in_place = e->buffers[PC_INPUT] == e->buffers[PC_OUTPUT];
    if (!part.direct && !(step->flags & (in_place ? PC_STABLE_IN_PLACE : PC_STABLE))) return NULL;
    const pc_operand *first = (const pc_operand *)list_at(e, step->sources_at);
    bool unchanged = step->source_count == 1 && first->buffer >= 0;
    return address_of(e, unchanged ? *first : step->into, 0, part.start);
}

/* An idle reader may as well fetch a slice for itself, though the kernel copies more slowly. It
 * must have taken a slice of this call, and have more to come, or this rank would wait for it. */
static bool reader_is_idle(pc_executor *e, const pc_step *step) {
    pc_peer *reader = &e->link.peers[*list_at(e, step->peers_at)];
    return e->slice > 1 && e->slice + 2 < e->slices &&
           pc_has_taken(&e->link, reader, reader->sent - 1);
}

/* If peers of this host may read the message where it lies, say so in it. */
static inline bool lend(pc_executor *e, const pc_step *step, pc_cell *message) {
    if (message->nbytes < LEND_FROM_NBYTES && !e->slice) return false;
    const char *data = resting_place(e, step);
    if (!data) return false;
    if (pc_find_window(&e->link, data, message->nbytes, message)) return true;
    message->place = PC_PROCESS;
    message->offset = (uintptr_t)data;
    return piece_of(e, step, 0).direct || (e->program->shares_work && reader_is_idle(e, step));
}

/* Ranks and whole virtual machines move between cores, so this is asked again and again, on the
 * lines that are next to be written. */
static void try_stores(pc_executor *e) {
    pc_link *link = &e->link;
    int64_t now = pc_now_ns();
    e->tried_at = link->free_end;
    if (now < e->next_trial_ns || link->free_end - link->head < PC_TRIAL_NBYTES) return;
    e->next_trial_ns = now + TRIAL_GAP_NS;
    int vote = pc_streaming_wins(link->outbox + link->head) ? 1 : -1;
    e->streaming_won = max(0, min(VOTES, e->streaming_won + vote));
}

/* Room for the step's message in the outbox, and the quicker way to store it there. */
static inline pc_target stage(pc_executor *e, const pc_step *step, pc_cell *message,
                              const int32_t *to) {
    if (message->nbytes < PC_BRIEF_NBYTES)
        return (pc_target){pc_stage(&e->link, message, to, 0, 1), false};
    /* Start as far into a cache line as our own array does, so that one pass can align both. In
     * a call that streams, start half a page from it, so that no store holds up a load. */
    uintptr_t ours = (uintptr_t)address_of(e, step->extent, 0, piece_of(e, step, 0).start);
    size_t period = e->streams && message->nbytes >= 4 * PC_PAGE ? PC_PAGE : PC_LINE;
    char *room = pc_stage(&e->link, message, to, ours + PC_PAGE / 2, period);
    if (room && e->tried_at != e->link.free_end) try_stores(e);
    return (pc_target){room, 2 * e->streaming_won > VOTES};
}

/* The message of the step's source `s`, which is on another host, or NULL. */
static const pc_cell *fetch(pc_executor *e, const pc_step *step, int s, pc_cell expected) {
    if (s < e->fetched_count) return &e->fetched[s];
    const pc_operand *source = (const pc_operand *)list_at(e, step->sources_at) + s;
    char *into = NULL;
    if (step->source_count == 1 && step->width == 1 && step->into.buffer >= 0)
        into = address_of(e, step->into, 0, piece_of(e, step, 0).start);
    e->link.awaited = NULL;
    const char *data = e->gateway->read(e->context, source->at, s, into, expected.nbytes);
    if (!data) return NULL;
    expected.place = PC_FETCHED;
    expected.offset = (uintptr_t)data;
    e->fetched[s] = expected;
    e->fetched_count = s + 1;
    return &e->fetched[s];
}

/* Do the step's work on memory. False if a peer's memory could not be read. */
static bool compute(pc_executor *e, const pc_step *step, pc_target staged) {
    const pc_program *program = e->program;
    const pc_operand *sources = (const pc_operand *)list_at(e, step->sources_at);
    bool streams = e->streams && step->flags & PC_LAST_USE;
    size_t packed = 0;
    for (int i = 0; i < step->width; i++) {
        piece part = piece_of(e, step, i);
        if (!part.length) continue;
        size_t nbytes = part.length * program->itemsize[PC_SCRATCH];
        char *into = step->into.buffer >= 0 ? address_of(e, step->into, i, part.start) : NULL;
        for (int s = 0; s < step->source_count; s++) {
            if (sources[s].buffer >= 0) {
                e->sources[s] = address_of(e, sources[s], i, part.start);
            } else if (e->cells[s]->place == PC_PROCESS) { /* only ever a plain read */
                e->link.culprit = sources[s].at;
                return pc_pull(e->link.peers[sources[s].at].pid, into, e->cells[s]->offset, nbytes);
            } else {
                e->sources[s] = pc_payload(&e->link, sources[s].at, e->cells[s]) + packed;
            }
        }
        pc_convert *convert = step->into.buffer == PC_OUTPUT ? program->store : program->load;
        if (!step->source_count) {
            pc_fill(program, (pc_target){into, streams}, nbytes);
        } else if (step->flags & PC_CONVERTS && convert) {
            double divisor = step->into.buffer == PC_OUTPUT ? program->divisor : 1;
            convert(into, e->sources[0], part.length, divisor);
        } else {
            pc_pass pass = {e->sources, step->source_count, false, {{into, streams}, staged}};
            pc_apply(program, &pass, nbytes);
        }
        packed += nbytes;
        if (staged.at) staged.at += nbytes;
    }
    if (streams || staged.streams) pc_fence();
    return true;
}

static void note_step(pc_executor *e, const pc_step *step, int64_t nbytes) {
    const pc_operand *sources = (const pc_operand *)list_at(e, step->sources_at);
    pc_record record = {0, 0, nbytes, e->step_began_ns, pc_now_ns(), e->call};
    record.kind = !step->width ? PC_WAIT : step->source_count > 1 ? PC_READ_REDUCE : PC_READ;
    for (int s = 0; s < step->source_count; s++) {
        record.peer = sources[s].at;
        if (sources[s].buffer == PC_REMOTE) pc_note(e, record);
    }
    record.kind = step->width ? PC_WRITE : PC_POST;
    for (int i = 0; i < step->peer_count; i++) {
        record.peer = list_at(e, step->peers_at)[i];
        pc_note(e, record);
    }
    e->step_began_ns = record.end_ns;
}

/* A blocked step has changed nothing but `fetched`, so it is simply tried again. */
static pc_status run_step(pc_executor *e, const pc_step *step) {
    pc_link *link = &e->link;
    int64_t count = 0;
    for (int i = 0; i < step->width; i++) count += piece_of(e, step, i).length;
    if (!count && e->slice) return PC_DONE;
    pc_cell message = {.signature = e->signature};
    message.nbytes = count * e->program->itemsize[PC_SCRATCH];

    const pc_operand *sources = (const pc_operand *)list_at(e, step->sources_at);
    for (int s = 0; s < step->source_count; s++) {
        if (sources[s].buffer >= 0) continue;
        int from = sources[s].at;
        const pc_cell *cell =
            link->peers[from].header ? pc_peek(link, from) : fetch(e, step, s, message);
        if (!(e->cells[s] = cell)) return PC_BLOCKED;
        if (cell->signature != e->signature || cell->nbytes != message.nbytes) {
            link->culprit = from;
            return PC_MISMATCH;
        }
    }

    const int32_t *near = list_at(e, step->peers_at);
    int near_count = step->peer_count, far_count = 0;
    if (e->gateway) {
        near_count = 0;
        for (int i = 0; i < step->peer_count; i++) {
            if (link->peers[near[i]].header)
                e->near[near_count++] = near[i];
            else
                e->far[far_count++] = near[i];
        }
        near = e->near;
    }
    pc_target staged = {0};
    char *outgoing = NULL;
    if (near_count) {
        if (!pc_has_cells(link, near, near_count)) return PC_BLOCKED;
        if (!lend(e, step, &message) && !(staged = stage(e, step, &message, near)).at)
            return PC_BLOCKED;
    }
    const char *crossing = far_count && count ? resting_place(e, step) : NULL;
    if (far_count && !crossing &&
        !(crossing = outgoing = e->gateway->stage(e->context, message.nbytes)))
        return PC_BLOCKED;
    if (!compute(e, step, outgoing ? (pc_target){outgoing, false} : staged)) return PC_LOST;
    if (outgoing && staged.at) memcpy(staged.at, outgoing, message.nbytes);

    /* What was read from a rank that gave up must be neither passed on nor returned. */
    for (int s = 0; s < step->source_count; s++)
        if (sources[s].buffer < 0 && !pc_intact(link, sources[s].at, e->cells[s])) return PC_LOST;
    if (near_count) pc_publish(link, &message, near, near_count, NULL);
    if (far_count && !e->gateway->write(e->context, e->far, far_count, crossing, message.nbytes))
        return PC_BLOCKED;
    for (int s = 0; s < step->source_count; s++)
        if (sources[s].buffer == PC_REMOTE && e->cells[s]->place != PC_FETCHED)
            pc_take(link, sources[s].at);
    /* A kept message is the first source of this step and of the next. */
    e->fetched_count = step->source_count && sources[0].buffer == PC_REMOTE_KEPT;
    if (e->log && !e->program->is_header) note_step(e, step, message.nbytes);
    return PC_DONE;
}

void pc_still_needs(const pc_executor *e, char *peers) {
    const pc_plan *plan = e->program->plan;
    for (int i = e->step; i < plan->step_count; i++) {
        const pc_operand *sources = (const pc_operand *)list_at(e, plan->steps[i].sources_at);
        for (int s = i == e->step ? e->fetched_count : 0; s < plan->steps[i].source_count; s++)
            if (sources[s].buffer < 0) peers[sources[s].at] = 1;
    }
}

pc_status pc_run(pc_executor *e, int64_t spin_ns, int64_t yield_ns) {
    const pc_plan *plan = e->program->plan;
    if (e->log && !e->step_began_ns) e->step_began_ns = pc_now_ns();
    for (int64_t first = e->slice; e->slice < e->slices; e->slice++, e->step = 0) {
        if (e->slice > first && (e->slice - first) * (e->nbytes / e->slices) > PAUSE_NBYTES)
            return PC_PAUSED;
        if (e->gateway && !e->slice_begun && !(e->slice_begun = e->gateway->next_slice(e->context)))
            return PC_BLOCKED;
        while (e->step < plan->step_count) {
            pc_status status = run_step(e, &plan->steps[e->step]);
            if (status == PC_DONE)
                e->step++;
            else if (status != PC_BLOCKED || !pc_await(&e->link, spin_ns, yield_ns, 0))
                return status;
        }
        e->slice_begun = false;
    }
    while (!pc_settled(&e->link))
        if (!pc_await(&e->link, spin_ns, yield_ns, 0)) return PC_BLOCKED;
    return !e->gateway || e->gateway->settled(e->context) ? PC_DONE : PC_BLOCKED;
}
