#define _GNU_SOURCE
#include "link.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

_Static_assert(sizeof(pc_cell) == PC_LINE, "a message's flag and payload share one cache line");

static size_t cells_at(int members) { return PC_APART * (1 + (size_t)members); }

size_t pc_part_nbytes(int members, size_t cells, size_t outbox_nbytes) {
    size_t page = PC_PAGE, rings_end = cells_at(members) + members * cells * sizeof(pc_cell);
    return (rings_end + page - 1) / page * page + outbox_nbytes;
}

bool pc_link_open(pc_link *link, int rank, int size, char *const *parts, const int *pids,
                  size_t cells, size_t outbox_nbytes) {
    *link = (pc_link){.rank = rank, .size = size, .cell_mask = cells - 1};
    link->peers = calloc(size, sizeof *link->peers);
    link->slot_needs = calloc((size_t)PC_SLOTS * size, sizeof *link->slot_needs);
    if (!link->peers || !link->slot_needs) return false;

    int members = 0, our_place = 0;
    for (int r = 0; r < size; r++) {
        if (r == rank) our_place = members;
        members += parts[r] != NULL;
    }
    size_t outbox_at = pc_part_nbytes(members, cells, 0);
    char *ours = parts[rank];
    for (int r = 0, place = 0; r < size; r++) {
        if (!parts[r]) continue;
        link->peers[r] = (pc_peer){
            .header = (pc_header *)parts[r],
            .cells_to = (pc_cell *)(ours + cells_at(members)) + place * cells,
            .cells_from = (pc_cell *)(parts[r] + cells_at(members)) + our_place * cells,
            .taken_by_peer = (_Atomic uint64_t *)(parts[r] + PC_APART * (1 + our_place)),
            .taken_by_us = (_Atomic uint64_t *)(ours + PC_APART * (1 + place)),
            .outbox = parts[r] + outbox_at,
            .pid = pids[r],
        };
        place++;
    }
    link->outbox = ours + outbox_at;
    link->outbox_nbytes = outbox_nbytes;
    link->slot_shift = outbox_nbytes ? __builtin_ctzll(outbox_nbytes / PC_SLOTS) : 0;
    return true;
}

void pc_link_close(pc_link *link) {
    free(link->peers);
    free(link->slot_needs);
    *link = (pc_link){0};
}

void pc_link_reset(pc_link *link) {
    for (int r = 0; r < link->size; r++) {
        while (link->peers[r].header && pc_peek(link, r)) pc_take(link, r);
        link->peers[r].mark = PC_UNMARKED;
    }
    link->lending = link->has_preface = false;
    atomic_store(&link->peers[link->rank].header->abandoned, 0);
}

/* A root waits for nobody, so it would lap a slow reader. This is the one place that stops it. */
bool pc_reclaim(pc_link *link, size_t nbytes) {
    if (link->head + nbytes > link->outbox_nbytes) link->head = link->free_end = 0;
    while (link->free_end < link->head + nbytes) {
        const uint64_t *needs =
            link->slot_needs + (link->free_end >> link->slot_shift) * link->size;
        for (int r = 0; r < link->size; r++)
            if (!pc_has_taken(link, &link->peers[r], needs[r])) return false;
        link->free_end += (size_t)1 << link->slot_shift;
    }
    return true;
}

void pc_wake(pc_header *header) {
    if (atomic_exchange(&header->asleep, 0))
        syscall(SYS_futex, &header->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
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

int64_t pc_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Relaxed: whoever goes on reads the counter again, with acquire. */
static inline bool arrived(const pc_link *link) {
    return atomic_load_explicit(link->awaited, memory_order_relaxed) >= link->awaited_value;
}

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline bool spin(const pc_link *link) {
    for (int i = 0; i < 64; i++) {
        if (arrived(link)) return true;
        relax();
    }
    return false;
}

/* A reader that keeps up with a quick stream of messages pulls at each line while its writer is
 * still on it, which slows both. So a rank that has only been reading, and fast, falls behind. */
static void let_a_stream_get_ahead(pc_link *link) {
    enum { MESSAGES = 8, GAP_NS = 1000, LAG_NS = 4000, REST_NS = 1000000 };
    pc_pace *pace = &link->pace;
    int64_t count = link->taken - pace->taken;
    /* If nothing piled up, the writer is waiting for us by some other way. */
    if (pace->lagged && count < LAG_NS / GAP_NS) pace->rest_until_ns = pace->at_ns + REST_NS;
    pace->lagged = false;
    if (link->written == pace->written) {
        if (count < MESSAGES) return;
        int64_t now = pc_now_ns();
        pace->lagged = now - pace->at_ns < count * GAP_NS && now > pace->rest_until_ns;
        for (int64_t end = now + LAG_NS; pace->lagged && now < end; now = pc_now_ns()) relax();
        pace->at_ns = now;
    }
    pace->written = link->written;
    pace->taken = link->taken;
}

bool pc_await(pc_link *link, int64_t spin_ns, int64_t yield_ns, int64_t sleep_ns) {
    if (!link->awaited) return false;
    if (spin_ns && !link->crowded) {
        let_a_stream_get_ahead(link);
        if (spin(link)) return true; /* most waits end before the clock is worth reading */
        for (int64_t end = pc_now_ns() + spin_ns; pc_now_ns() < end;)
            if (spin(link)) return true;
    }
    if (yield_ns) {
        int64_t end = pc_now_ns() + yield_ns;
        do {
            sched_yield();
            if (arrived(link)) return true;
        } while (pc_now_ns() < end);
    }
    if (sleep_ns) {
        pc_header *header = link->peers[link->rank].header;
        atomic_store(&header->asleep, 1);
        /* A peer that has just missed the flag has its own store in flight: let that land. */
        if (!spin(link)) {
            struct timespec limit = {sleep_ns / 1000000000, sleep_ns % 1000000000};
            syscall(SYS_futex, &header->asleep, FUTEX_WAIT, 1, &limit, NULL, 0);
        }
        atomic_store(&header->asleep, 0);
    }
    return arrived(link);
}
