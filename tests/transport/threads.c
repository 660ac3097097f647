/* Real plans on the real executor, with threads as ranks, so that a sanitizer sees both ends of
 * every message. test_sanitizers.py writes the plans to standard input. */
#define _GNU_SOURCE
#include "brief.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A tiny outbox and shallow rings, so that every rank keeps running into their ends. */
enum { RANKS = 3, CELLS = 4, OUTBOX = 128 << 10, LONGEST = 18001, MAX_PLANS = 64 };

typedef struct {
    int32_t first, end, words, *code; /* the ranks whose inputs this rank's result sums */
} job;

static job jobs[MAX_PLANS][RANKS];
static int job_count;
static char *parts[RANKS];
static uint32_t window[RANKS][2][LONGEST];

static uint32_t value(int rank, int call, int i) { return (rank + 1) * 7919u + call * 31u + i; }

static void *run_rank(void *argument) {
    int rank = (intptr_t)argument, pids[RANKS] = {0}, call = 0;
    pc_executor e = {.stream_from = 20000};
    if (!pc_link_open(&e.link, rank, RANKS, parts, pids, CELLS, OUTBOX)) abort();
    if (!pc_executor_open(&e)) abort();
    e.link.windows[0] = (pc_window){(char *)window, sizeof window};
    e.link.windows_in_use = 1;
    for (int j = 0; j < job_count; j++) {
        const job *mine = &jobs[j][rank];
        pc_program program = {.plan = (pc_plan *)mine->code, .itemsize = {4, 4, 4}};
        program.fold = pc_find_fold("add_uint32");
        program.piece_length = OUTBOX / 4 / program.plan->blocks / PC_LINE * PC_LINE / 4;
        program.direct_from = INT64_MAX;
        pc_plan *brief = malloc(program.plan_nbytes = 4 * mine->words);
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
            pc_split(&e, count, 1);
            pc_lay_out(&e, true, true);
            e.streaming_won = (call + rank) % 3 * 5; /* whatever the trials say */
            pc_status status = pc_start(&e);
            if ((call + rank) % 3 && pc_brief_of(&e, brief))
                e.step = pc_run_brief(&e, &program, brief, 0, brief->step_count, 500);
            while (status != PC_DONE) {
                if ((status = pc_run(&e, 500, 500)) > PC_PAUSED) abort();
                if (status == PC_BLOCKED) pc_await(&e.link, 0, 0, 5000000);
            }
            for (int i = 0; i < count && mine->first >= 0; i++) {
                uint32_t expected = 0;
                for (int r = mine->first; r < mine->end; r++) expected += value(r, call, i);
                if (output[i] != expected) abort();
            }
            if (!lends && !in_place) free(output);
            if (!lends) free(input);
        }
        free(brief);
    }
    pc_executor_close(&e);
    return NULL;
}

int main(void) {
    for (int32_t head[3], at = 0; fread(head, sizeof head, 1, stdin); job_count = ++at / RANKS) {
        job *next = &jobs[at / RANKS][at % RANKS];
        *next = (job){head[0], head[1], head[2], malloc(4 * head[2])};
        if (!fread(next->code, 4 * head[2], 1, stdin)) abort();
    }
    size_t nbytes = pc_part_nbytes(RANKS, CELLS, OUTBOX);
    pthread_t threads[RANKS];
    for (int r = 0; r < RANKS; r++) parts[r] = memset(aligned_alloc(4096, nbytes), 0, nbytes);
    for (intptr_t r = 0; r < RANKS; r++) pthread_create(&threads[r], NULL, run_rank, (void *)r);
    for (int r = 0; r < RANKS; r++) pthread_join(threads[r], NULL);
    printf("%d plans\n", job_count);
}
