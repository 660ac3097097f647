/* The statistics: each call by its line of the program, and when this rank was in any. */
#include "layer.h"

enum { BUCKETS = 4096 };
static const double FIRST_WIDTH = 2e-6;

Tally tally;
static Row *buckets[BUCKETS];

static Row *row_for(const void *key, const char *name, const Site *site, bool is_pycolls) {
    Row **bucket = &buckets[mix(mix(0, (uint64_t)key), (uint64_t)site) % BUCKETS];
    for (Row *row = *bucket; row; row = row->next)
        if (row->key == key && row->site == site) return row;
    Row *row = allocate(sizeof(Row));
    *row = (Row){.is_pycolls = is_pycolls, .key = key, .site = site};
    snprintf(row->name, sizeof row->name, "%s", name);
    row->next = *bucket, row->next_of_all = tally.rows;
    return *bucket = tally.rows = row;
}

/* Once the bins are full, each pair becomes one. */
static void note_interval(double begin, double end) {
    begin = begin > tally.origin ? begin - tally.origin : 0, end -= tally.origin;
    while (end >= BINS * tally.width) {
        for (int at = 0; at < BINS; at++)
            tally.bins[at] = at < BINS / 2 ? tally.bins[2 * at] + tally.bins[2 * at + 1] : 0;
        tally.width *= 2;
    }
    for (int at = (int)(begin / tally.width); begin < end && at < BINS; at++) {
        double edge = (at + 1) * tally.width < end ? (at + 1) * tally.width : end;
        tally.bins[at] += edge - begin;
        begin = edge;
    }
}

void reset_tally(double origin) {
    double *bins = allocate(sizeof(double) * BINS);
    lock();
    free(tally.bins);
    tally.bins = bins, tally.origin = origin, tally.width = FIRST_WIDTH;
    for (Row *row = tally.rows; row; row = row->next_of_all)
        row->count = row->nbytes = 0, row->seconds = 0;
    unlock();
}

double tally_enter(void) {
    double time = now();
    lock();
    if (!tally.inside++) tally.entered = time;
    unlock();
    return time;
}

/* `key` stands for the name. With none, the time is no call's own. */
void tally_leave(const void *key, const char *name, const Site *site, bool is_pycolls,
                 int64_t nbytes, double began) {
    double time = now();
    lock();
    if (!--tally.inside && layer.counts) note_interval(tally.entered, time);
    if (key && site && layer.counts) {
        Row *row = row_for(key, name, site, is_pycolls);
        row->count++, row->nbytes += nbytes, row->seconds += time - began;
    }
    unlock();
}
