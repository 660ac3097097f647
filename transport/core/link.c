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
    size_t page = 4096, rings_end = cells_at(members) + members * cells * sizeof(pc_cell);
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
    link->slot_nbytes = outbox_nbytes / PC_SLOTS;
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
    atomic_store(&link->peers[link->rank].header->abandoned, 0);
}

/* A root waits for nobody, so it would lap a slow reader. This is the one place that stops it. */
bool pc_reclaim(pc_link *link, size_t nbytes) {
    if (link->head + nbytes > link->outbox_nbytes) link->head = link->free_end = 0;
    while (link->free_end < link->head + nbytes) {
        const uint64_t *needs = link->slot_needs + link->free_end / link->slot_nbytes * link->size;
        for (int r = 0; r < link->size; r++)
            if (!pc_has_taken(link, &link->peers[r], needs[r])) return false;
        link->free_end += link->slot_nbytes;
    }
    return true;
}

void pc_wake(pc_header *header) {
    if (atomic_exchange(&header->asleep, 0))
        syscall(SYS_futex, &header->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/* There is no fence between a counter's store and this load: it would stall every message until
 * the line came over from the reader. So a wake-up can be missed, if it races with a peer that is
 * just lying down. pc_await makes that rare, and never sleeps without a limit. */
static inline void nudge(pc_header *header) {
    if (atomic_load_explicit(&header->asleep, memory_order_relaxed)) pc_wake(header);
}

void pc_publish(pc_link *link, const pc_cell *message, const int32_t *to, int count,
                const double *stamps) {
    size_t first_slot = 0, end_slot = 0;
    if (message->place == PC_STAGED) {
        first_slot = link->head / link->slot_nbytes;
        link->head += (message->nbytes + PC_LINE - 1) / PC_LINE * PC_LINE;
        end_slot = (link->head - 1) / link->slot_nbytes + 1;
    }
    for (int i = 0; i < count; i++) {
        pc_peer *peer = &link->peers[to[i]];
        pc_cell *cell = &peer->cells_to[peer->sent++ & link->cell_mask];
        size_t body = offsetof(pc_cell, signature);
        memcpy((char *)cell + body, (const char *)message + body, sizeof *cell - body);
        if (stamps) cell->stamp = stamps[i];
        atomic_store_explicit(&cell->sequence, peer->sent, memory_order_release);
        for (size_t slot = first_slot; slot < end_slot; slot++)
            link->slot_needs[slot * link->size + to[i]] = peer->sent;
        if (message->place >= PC_WINDOW) {
            peer->lent = peer->sent;
            link->lending = true;
        }
        nudge(peer->header);
    }
    link->moves++;
}

void pc_take(pc_link *link, int from) {
    pc_peer *peer = &link->peers[from];
    atomic_store_explicit(peer->taken_by_us, ++peer->taken, memory_order_release);
    nudge(peer->header);
    link->moves++;
}

bool pc_settled(pc_link *link) {
    if (!link->lending) return true;
    for (int r = 0; r < link->size; r++)
        if (!pc_has_taken(link, &link->peers[r], link->peers[r].lent)) return false;
    link->lending = false;
    return true;
}

bool pc_pull(int pid, void *into, uint64_t address, size_t nbytes) {
    for (size_t done = 0; done < nbytes;) {
        struct iovec ours = {(char *)into + done, nbytes - done};
        struct iovec theirs = {(void *)(uintptr_t)(address + done), nbytes - done};
        ssize_t moved = process_vm_readv(pid, &ours, 1, &theirs, 1, 0);
        if (moved <= 0) return false;
        done += moved;
    }
    return true;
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

static inline bool spin(const pc_link *link) {
    for (int i = 0; i < 64; i++) {
        if (arrived(link)) return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    return false;
}

bool pc_await(pc_link *link, int64_t spin_ns, int64_t yield_ns, int64_t sleep_ns) {
    if (!link->awaited) return false;
    if (spin_ns && !link->crowded) {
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
