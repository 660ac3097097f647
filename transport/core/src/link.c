#define _GNU_SOURCE
#include "link.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

_Static_assert(sizeof(pc_cell) == PC_LINE, "a message's flag and payload share one cache line");

static size_t round_up(size_t nbytes, size_t unit) { return (nbytes + unit - 1) / unit * unit; }

pc_layout pc_lay_out(const pc_sizes *sizes) {
    pc_layout at = {.opened = PC_APART};
    at.taken = at.opened + round_up(PC_MAX_LANES * sizes->places, PC_APART);
    at.cells = at.taken + sizes->places * sizeof(pc_taken);
    at.outbox = round_up(at.cells + sizes->places * sizes->cells * sizeof(pc_cell), PC_PAGE);
    at.log = at.outbox + sizes->outbox_nbytes;
    at.end = round_up(at.log + sizes->log_nbytes, PC_PAGE);
    for (int lane = 0; lane < PC_MAX_LANES; lane++) {
        at.pipes[lane] = at.end;
        at.end += sizes->places * sizes->pipe_nbytes[lane];
    }
    return at;
}

bool pc_link_open(pc_link *link, int rank, int size, char *const *parts, const int *pids,
                  const pc_sizes *sizes) {
    *link = (pc_link){.rank = rank, .size = size, .sizes = *sizes, .cell_mask = sizes->cells - 1};
    link->peers = calloc(size, sizeof *link->peers);
    link->slot_needs = calloc((size_t)PC_SLOTS * size, sizeof *link->slot_needs);
    if (!link->peers || !link->slot_needs) return false;
    char *ours = parts[rank];
    if (!ours) return true;

    pc_layout at = link->layout = pc_lay_out(sizes);
    int our_place = 0;
    for (int r = 0; r < rank; r++) our_place += parts[r] != NULL;
    for (int r = 0; r < size; r++) {
        if (!parts[r]) continue;
        int place = link->members++;
        link->peers[r] = (pc_peer){
            .header = (pc_header *)parts[r],
            .cells_to = (pc_cell *)(ours + at.cells) + place * sizes->cells,
            .cells_from = (pc_cell *)(parts[r] + at.cells) + our_place * sizes->cells,
            .taken_by_peer = (pc_taken *)(parts[r] + at.taken) + our_place,
            .taken_by_us = (pc_taken *)(ours + at.taken) + place,
            .outbox = parts[r] + at.outbox,
            .place = place,
            .pid = pids[r],
        };
    }
    link->outbox = ours + at.outbox;
    link->slot_shift = __builtin_ctzll(sizes->outbox_nbytes / PC_SLOTS);
    return true;
}

void pc_link_close(pc_link *link) {
    free(link->peers);
    free(link->slot_needs);
    *link = (pc_link){0};
}

void pc_link_reset(pc_link *link) {
    for (int r = 0; r < link->size; r++)
        while (link->peers[r].header && pc_peek(link, r)) pc_take(link, r);
    link->lending = false;
    if (link->members) atomic_store(&link->peers[link->rank].header->abandoned, 0);
}

void pc_link_leave(pc_link *link) {
    if (link->members && atomic_exchange(&link->peers[link->rank].header->gone, 1)) return;
    for (int r = 0; r < link->size; r++)
        if (link->peers[r].header) atomic_fetch_add(&link->peers[r].header->departed, 1);
}

/* Only what was written is cleared, so that a communicator pays for no more than it used. */
bool pc_link_wipe(pc_link *link) {
    pc_header *header = link->peers[link->rank].header;
    if (atomic_load(&header->departed) < (uint32_t)link->members) return false;
    for (int r = 0; r < link->size; r++) {
        pc_peer *peer = &link->peers[r];
        if (!peer->header) continue;
        size_t used = peer->sent < link->sizes.cells ? peer->sent : link->sizes.cells;
        memset(peer->cells_to, 0, used * sizeof(pc_cell));
        for (int lane = 0; lane < PC_MAX_LANES; lane++)
            if (peer->pipes_written >> lane & 1)
                memset(pc_pipe_memory(link, link->rank, r, lane), 0, PC_LINE);
    }
    memset(header, 0, link->layout.cells);
    return true;
}

/* A root waits for nobody, so it would lap a slow reader. This is the one place that stops it. */
bool pc_reclaim(pc_link *link, size_t nbytes) {
    if (link->head + nbytes > link->sizes.outbox_nbytes) link->head = link->free_end = 0;
    while (link->free_end < link->head + nbytes) {
        const uint64_t *needs =
            link->slot_needs + (link->free_end >> link->slot_shift) * link->size;
        for (int r = 0; r < link->size; r++)
            if (!pc_has_taken(link, &link->peers[r], needs[r])) return false;
        link->free_end += (size_t)1 << link->slot_shift;
    }
    return true;
}

/* A caller and the progress thread may both be asleep. */
void pc_wake(pc_header *header) {
    if (atomic_exchange(&header->asleep, 0))
        syscall(SYS_futex, &header->asleep, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void pc_recall(pc_link *link, bool recalled) {
    atomic_store(&link->recalled, recalled);
    if (recalled && link->members) pc_wake(link->peers[link->rank].header);
}

bool pc_settled(pc_link *link) {
    if (!link->lending) return true;
    for (int r = 0; r < link->size; r++)
        if (!pc_has_taken(link, &link->peers[r], link->peers[r].lent)) return false;
    link->lending = false;
    return true;
}

static bool pull(int pid, void *into, uint64_t address, size_t nbytes) {
    for (size_t done = 0; done < nbytes;) {
        struct iovec ours = {(char *)into + done, nbytes - done};
        struct iovec theirs = {(void *)(uintptr_t)(address + done), nbytes - done};
        ssize_t moved = process_vm_readv(pid, &ours, 1, &theirs, 1, 0);
        if (moved <= 0) return false;
        done += moved;
    }
    return true;
}

bool pc_pull(int pid, void *into, uint64_t address, size_t nbytes) {
    /* The kernel copies with `rep movsb`, which on AMD Zen 3 is five times slower when `into` lies
     * just past `address`, modulo a page. Two arrays from one heap often do. */
    uintptr_t past = ((uintptr_t)into - address) % PC_PAGE;
    if (!past || past >= 32 || nbytes < PC_PAGE) return pull(pid, into, address, nbytes);
    /* So fetch each part a little further on than it belongs, and move it back. */
    enum { PART = 128 << 10, SHIFT = 2048 };
    size_t done = 0;
    for (size_t span; done + SHIFT < nbytes; done += span) {
        span = nbytes - SHIFT - done < PART ? nbytes - SHIFT - done : PART;
        char *to = (char *)into + done;
        if (!pull(pid, to + SHIFT, address + done, span)) return false;
        memmove(to, to + SHIFT, span);
    }
    return pull(pid, (char *)into + done, address + done, nbytes - done);
}

bool pc_find_window(const pc_link *link, const char *data, size_t nbytes, pc_cell *message) {
    for (int i = 0; i < link->windows_in_use; i++) {
        const pc_window *window = &link->windows[i];
        uintptr_t offset = (uintptr_t)data - (uintptr_t)window->base;
        if (offset < window->nbytes && nbytes <= window->nbytes - offset) {
            message->place = PC_WINDOW;
            message->window = i;
            message->offset = offset;
            return true;
        }
    }
    return false;
}

/* Relaxed: whoever goes on reads the counter again, with acquire. */
static inline bool arrived(const pc_link *link) {
    return atomic_load_explicit(link->awaited, memory_order_relaxed) >= link->awaited_value;
}

static inline bool spin(const pc_link *link) {
    for (int i = 0; i < 64; i++) {
        if (arrived(link)) return true;
        pc_relax();
    }
    return false;
}

enum { LAG_NS = 4000 };

/* Touch no shared line for a while, and return the time. */
static int64_t lag(int64_t now) {
    for (int64_t end = now + LAG_NS; now < end; now = pc_now_ns()) pc_relax();
    return now;
}

/* A reader that keeps up with a quick stream of messages pulls at each line while its writer is
 * still on it, which slows both. So a rank that has only been reading, and fast, falls behind. */
void pc_let_a_stream_get_ahead(pc_link *link) {
    enum { MESSAGES = 8, GAP_NS = 1000, REST_NS = 1000000 };
    pc_pace *pace = &link->pace;
    int64_t count = link->taken - pace->taken;
    /* If nothing piled up, the writer is waiting for us by some other way. */
    if (pace->lagged && count < LAG_NS / GAP_NS) pace->rest_until_ns = pace->at_ns + REST_NS;
    pace->lagged = false;
    if (link->written == pace->written) {
        if (count < MESSAGES) return;
        int64_t now = pc_now_ns();
        pace->lagged = now - pace->at_ns < count * GAP_NS && now > pace->rest_until_ns;
        pace->at_ns = pace->lagged ? lag(now) : now;
    }
    pace->written = link->written;
    pace->taken = link->taken;
}

/* A reader that is close behind may never find the ring empty. Its processor fetches the cells
 * ahead, and so slows the writer and itself to the same pace. */
void pc_keep_behind(pc_link *link, const pc_peer *writer) {
    if (link->crowded || link->cell_mask < 4 * PC_LOOK_AHEAD) return;
    uint64_t ahead = writer->taken + PC_LOOK_AHEAD;
    const pc_cell *cell = &writer->cells_from[ahead & link->cell_mask];
    if (link->written != link->pace.written ||
        atomic_load_explicit(&cell->sequence, memory_order_relaxed) <= ahead)
        pc_let_a_stream_get_ahead(link);
}

/* Each yield lets the others that share this core have a turn, and most waits end within a few. */
static bool take_turns(const pc_link *link) {
    enum { TURNS_NS = 100000 };
    for (int64_t end = 0;;) {
        sched_yield();
        if (arrived(link)) return true;
        int64_t now = pc_now_ns();
        if (!end) end = now + TURNS_NS;
        if (now >= end) return false;
    }
}

bool pc_spin(pc_link *link, int64_t spin_ns) {
    if (!link->awaited || !spin_ns) return false;
    if (link->crowded) return take_turns(link);
    if (link->is_full) lag(pc_now_ns()); /* or the reader would fetch its counter for each cell */
    pc_let_a_stream_get_ahead(link);
    if (spin(link)) return true; /* most waits end before the clock is worth reading */
    for (int64_t end = pc_now_ns() + spin_ns; pc_now_ns() < end;)
        if (spin(link)) return true;
    return false;
}

void pc_doze(pc_link *link, int64_t limit_ns) {
    pc_header *header = link->peers[link->rank].header;
    if (atomic_exchange(&header->asleep, 1)) {
        struct timespec limit = {limit_ns / 1000000000, limit_ns % 1000000000};
        syscall(SYS_futex, &header->asleep, FUTEX_WAIT, 1, &limit, NULL, 0);
    } else {
        /* A peer that has just missed the flag has its own store in flight: let that land. */
        for (int i = 0; i < 64; i++) pc_relax();
    }
}
