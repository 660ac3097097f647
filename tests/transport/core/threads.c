/* Real plans on the real executor, and records through pipes, with threads as ranks, so that a
 * sanitizer sees both ends of every message. test_sanitizers.py writes the plans to standard input.
 */
#define _GNU_SOURCE
#include "executor.h"
#include "pipe.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A tiny outbox and shallow rings, so that every rank keeps running into their ends. */
enum { RANKS = 3, CELLS = 4, OUTBOX = 128 << 10, LONGEST = 18001, MAX_PLANS = 64 };
enum { PIPE = 4096, RECORDS = 3000 };
static const pc_sizes sizes = {RANKS, CELLS, OUTBOX, 0, {PIPE}};

typedef struct {
    int32_t first, end, words, *code; /* the ranks whose inputs this rank's result sums */
} job;

static job jobs[MAX_PLANS][RANKS];
static int job_count;
static char *parts[RANKS];
static uint32_t window[RANKS][2][LONGEST];

static uint32_t value(int rank, int call, int i) { return (rank + 1) * 7919u + call * 31u + i; }

/* Records of many lengths, round the ring of ranks. */
static void pass_records(pc_link *link) {
    int next = (link->rank + 1) % RANKS, previous = (link->rank + RANKS - 1) % RANKS;
    pc_pipe outgoing, incoming = {0};
    pc_open_to(&outgoing, link, 0, next);
    for (int sent = 0, taken = 0; sent < RECORDS || taken < RECORDS; sched_yield()) {
        size_t nbytes = sent * 37 % 900, length = pc_record_length(8, nbytes);
        if (sent < RECORDS && pc_has_room(&outgoing, length, length)) {
            pc_record *record = pc_reserve(&outgoing, length);
            record->kind = 1, record->head_nbytes = 8, record->nbytes = nbytes;
            record->head[0] = sent;
            memset(pc_body(record, nbytes), sent++ | 1, nbytes);
            pc_commit(&outgoing, record, length);
        }
        if (!incoming.ring && !pc_open_from(&incoming, link, 0, previous)) continue;
        pc_record *record = pc_next_record(&incoming);
        if (!record) continue;
        if (record->head[0] != taken || record->nbytes != (size_t)taken * 37 % 900) abort();
        for (size_t i = 0; i < record->nbytes; i++)
            if (pc_body(record, record->nbytes)[i] != (char)(taken | 1)) abort();
        pc_release(&incoming, record);
        taken++;
    }
}

/* As Layout.even does. */
static pc_blocks lay_out(int64_t *tables, int blocks, int count) {
    for (int block = 0, start = 0; block < blocks; start += tables[block++]) {
        for (int row = 0; row < 3; row++)
            tables[row * blocks + block] = (count + blocks - 1 - block) / blocks;
        tables[3 * blocks + block] = tables[4 * blocks + block] = start;
    }
    return (pc_blocks){tables, tables + 3 * blocks, tables[0], count};
}

typedef struct {
    pc_executor *executor;
    pc_status status;
} turn;

static void *linger(void *argument) {
    turn *mine = argument;
    mine->status = pc_linger(mine->executor, 500, INT64_C(1000000000000));
    return NULL;
}

/* As with progress="thread": another thread drives the plan, until this one recalls the link. */
static pc_status run_in_background(pc_executor *e, int microseconds) {
    turn theirs = {e, PC_BLOCKED};
    pthread_t thread;
    if (pthread_create(&thread, NULL, linger, &theirs)) abort();
    usleep(microseconds);
    pc_recall(e->link, true);
    pthread_join(thread, NULL);
    pc_recall(e->link, false);
    if (theirs.status != PC_DONE && theirs.status != PC_PAUSED) abort();
    return theirs.status;
}

static void *run_rank(void *argument) {
    int rank = (intptr_t)argument, pids[RANKS] = {0}, call = 0;
    int64_t tables[5 * 2 * RANKS];
    pc_link link;
    pc_executor e = {.stream_from = 20000};
    if (!pc_link_open(&link, rank, RANKS, parts, pids, &sizes)) abort();
    if (!pc_executor_open(&e, &link)) abort();
    link.windows[0] = (pc_window){(char *)window, sizeof window};
    link.windows_in_use = 1;
    pass_records(&link);
    for (int j = 0; j < job_count; j++) {
        const job *mine = &jobs[j][rank];
        pc_program program = {.plan = (pc_plan *)mine->code, .direct_from = INT64_MAX};
        program.kernel = (pc_kernel){{4, 4, 4}, pc_find_fold("add_uint32"), .has_identity = true};
        program.piece_length = OUTBOX / 4 / program.plan->blocks / PC_LINE * PC_LINE / 4;
        bool narrow = true;
        for (int i = 0; i < program.plan->step_count; i++)
            narrow &= program.plan->steps[i].width <= 1;
        for (int round = 0; round < 24; round++, call++) {
            int count = (int[]){0, 1, 8, 9, 700, LONGEST}[round / 4];
            bool lends = (round + rank) % 2, in_place = round % 4 == 3;
            uint32_t *input = lends ? window[rank][0] : malloc(4 * count + 1);
            uint32_t *output = in_place ? input : lends ? window[rank][1] : malloc(4 * count + 1);
            for (int i = 0; i < count; i++) input[i] = value(rank, call, i);
            if (call % 7 == rank) usleep(300); /* long enough for the others to fall asleep */
            e.program = &program;
            e.signature = call;
            e.buffers[PC_INPUT] = (char *)input;
            e.buffers[PC_OUTPUT] = (char *)output;
            e.blocks = lay_out(tables, program.plan->blocks, count);
            /* Whatever the trials say. */
            e.stores.votes[0] = e.stores.votes[1] = (call + rank) % 3 ? PC_VOTES : 0;
            program.simple = narrow && (call + rank) % 3;
            pc_start(&e, 0);
            pc_status status = PC_BLOCKED;
            if (count == LONGEST && (call + rank) % 3)
                status = run_in_background(&e, call % 5 * 100);
            while (status != PC_DONE && (status = pc_run(&e, 500)) != PC_DONE) {
                if (status > PC_PAUSED) abort();
                pc_doze(&link, 5000000);
            }
            for (int i = 0; i < count && mine->first >= 0; i++) {
                uint32_t expected = 0;
                for (int r = mine->first; r < mine->end; r++) expected += value(r, call, i);
                if (output[i] != expected) abort();
            }
            if (!lends && !in_place) free(output);
            if (!lends) free(input);
        }
    }
    pc_executor_close(&e);
    pc_link_leave(&link);
    while (!pc_link_wipe(&link)) sched_yield();
    pc_link_close(&link);
    return NULL;
}

int main(void) {
    for (int32_t head[3], at = 0; fread(head, sizeof head, 1, stdin); job_count = ++at / RANKS) {
        job *next = &jobs[at / RANKS][at % RANKS];
        *next = (job){head[0], head[1], head[2], malloc(4 * head[2])};
        if (!fread(next->code, 4 * head[2], 1, stdin)) abort();
    }
    size_t nbytes = pc_lay_out(&sizes).end;
    pthread_t threads[RANKS];
    for (int r = 0; r < RANKS; r++) parts[r] = memset(aligned_alloc(4096, nbytes), 0, nbytes);
    for (intptr_t r = 0; r < RANKS; r++) pthread_create(&threads[r], NULL, run_rank, (void *)r);
    for (int r = 0; r < RANKS; r++) pthread_join(threads[r], NULL);
    printf("%d plans\n", job_count);
}
