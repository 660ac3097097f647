#include "typemap.h"

#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "vectors.h"

enum {
    TILE_ROWS = 8,
    LEAST_TILE_ROWS = 3,
    TILE_COLUMNS = 64,
    FEW_COLUMNS = 8,        /* a row of fewer runs does not repay a call of its own */
    LONG_RUN_NBYTES = 1024, /* in `pc_repack`, this repays finding it */
    CHUNK_NBYTES = 16 << 10,
    SHORT_RUN_NBYTES = 16,
    SWEPT_RUN_NBYTES = 8192, /* a shorter run repays a sweep's edges only if it streams */
    AHEAD_NBYTES = 2048,
    MOST_COMPARED = 64, /* items of a list that are looked at one by one for overlaps */
};

#define INLINED static inline __attribute__((always_inline))

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t start_of(const pc_typemap *list, int64_t i) {
    return i ? list->ends[i - 1] : 0;
}

static void complete_list(pc_typemap *map) {
    map->nbytes = start_of(map, map->count);
    map->low = INT64_MAX, map->high = INT64_MIN;
    for (int64_t i = 0; i < map->count; i++) {
        int64_t nbytes = map->ends[i] - start_of(map, i);
        if (!nbytes) continue;
        map->longest_run = max(map->longest_run, map->items ? map->items[i]->longest_run : nbytes);
        map->has_tiles |= map->items && map->items[i]->has_tiles;
        map->low = min(map->low, map->indices[i] + (map->items ? map->items[i]->low : 0));
        map->high = max(map->high, map->indices[i] + (map->items ? map->items[i]->high : nbytes));
    }
}

void pc_complete(pc_typemap *map) {
    const pc_typemap *item = map->item;
    map->is_tiled = map->has_tiles = false, map->least_stride = -1, map->longest_run = 0;
    if (map->kind == PC_RUN) {
        map->low = 0, map->high = map->longest_run = map->nbytes, map->least_stride = INT64_MAX;
    } else if (map->kind == PC_LISTED) {
        complete_list(map);
    } else {
        int64_t least = 0, most = map->count - 1, step = llabs(map->stride);
        if (map->kind == PC_INDEXED) {
            least = INT64_MAX, most = INT64_MIN;
            for (int64_t i = 0; i < map->count; i++)
                least = min(least, map->indices[i]), most = max(most, map->indices[i]);
        } else if (item->least_stride >= 0) {
            map->least_stride = min(step, item->least_stride);
            map->is_tiled = map->count >= LEAST_TILE_ROWS && item->kind == PC_STRIDED &&
                            step < min(item->least_stride, PC_LINE);
        }
        map->nbytes = map->count * item->nbytes, map->longest_run = item->longest_run;
        map->has_tiles = map->is_tiled || item->has_tiles;
        map->low = min(least * map->stride, most * map->stride) + item->low;
        map->high = max(least * map->stride, most * map->stride) + item->high;
    }
    if (!map->nbytes) map->low = map->high = 0;
}

/* Which way a copy goes, and whether long runs are stored past the cache. */
typedef struct {
    bool unpacks, streams;
} way;

/* One run. Its two places may be the same. */

#define MOVE(width, at)                                                                            \
    do {                                                                                           \
        typedef char vector __attribute__((vector_size(width), aligned(1), may_alias));            \
        *(vector *)(into + (at)) = *(const vector *)(source + (at));                               \
    } while (0)

#define MOVE_BOTH_ENDS(width)                                                                      \
    do {                                                                                           \
        MOVE(width, 0);                                                                            \
        MOVE(width, nbytes - width);                                                               \
    } while (0)

INLINED void move(char *into, const char *source, int64_t nbytes, bool streams) {
    if (nbytes >= (streams ? PC_SWEEP_FROM_NBYTES : SWEPT_RUN_NBYTES)) {
        pc_sweep(NULL, &(pc_pass){(const char *[]){source}, 1, false, {{into, streams}}}, nbytes);
    } else if (nbytes > 64) {
        for (int64_t at = 0; at + 64 < nbytes; at += 64) {
            MOVE(32, at);
            MOVE(32, at + 32);
        }
        MOVE(32, nbytes - 64);
        MOVE(32, nbytes - 32);
    } else if (nbytes >= 32) {
        MOVE_BOTH_ENDS(32);
    } else if (nbytes >= 16) {
        MOVE_BOTH_ENDS(16);
    } else if (nbytes >= 8) {
        MOVE_BOTH_ENDS(8);
    } else if (nbytes >= 4) {
        MOVE_BOTH_ENDS(4);
    } else if (nbytes >= 2) {
        MOVE_BOTH_ENDS(2);
    } else if (nbytes) {
        *into = *source;
    }
}

INLINED void copy_run(char *at, char *packed, int64_t nbytes, way way) {
    move(way.unpacks ? at : packed, way.unpacks ? packed : at, nbytes, way.streams);
}

/* With a constant `run`, this is a load and a store, or two. */
INLINED void copy_short(char *at, char *packed, int64_t run, bool unpacks) {
    char value[32];
    memcpy(value, unpacks ? packed : at, run);
    memcpy(unpacks ? at : packed, value, run);
}

/* Runs of one length, in rows and columns. A row's are packed together. */
typedef struct {
    char *origin, *packed;
    int64_t run, rows, row_stride, packed_stride, columns, stride;
    const int64_t *indices; /* of the columns, or NULL */
    bool is_tiled;
} plane;

INLINED void copy_tiles(const plane p, int64_t run, bool unpacks) {
    for (int64_t first = 0; first < p.columns; first += TILE_COLUMNS) {
        int64_t columns = min(TILE_COLUMNS, p.columns - first);
        for (int64_t row = 0; row < p.rows; row += TILE_ROWS) {
            char *at = p.origin + row * p.row_stride + first * p.stride;
            char *packed = p.packed + row * p.packed_stride + first * run;
            if (row + TILE_ROWS <= p.rows) {
                for (int64_t j = 0; j < columns; j++, at += p.stride, packed += run) {
#pragma GCC unroll 8
                    for (int i = 0; i < TILE_ROWS; i++)
                        copy_short(at + i * p.row_stride, packed + i * p.packed_stride, run,
                                   unpacks);
                }
                continue;
            }
            for (int64_t i = row; i < p.rows; i++, at += p.row_stride, packed += p.packed_stride)
                for (int64_t j = 0; j < columns; j++)
                    copy_short(at + j * p.stride, packed + j * run, run, unpacks);
        }
    }
}

INLINED void copy_short_runs(const plane p, int64_t run, bool unpacks) {
    if (p.is_tiled) {
        copy_tiles(p, run, unpacks);
        return;
    }
    for (int64_t row = 0; row < p.rows; row++) {
        char *at = p.origin + row * p.row_stride, *packed = p.packed + row * p.packed_stride;
        if (p.indices) {
#pragma GCC unroll 4
            for (int64_t i = 0; i < p.columns; i++)
                copy_short(at + p.indices[i] * p.stride, packed + i * run, run, unpacks);
        } else {
#pragma GCC unroll 4
            for (int64_t i = 0; i < p.columns; i++)
                copy_short(at + i * p.stride, packed + i * run, run, unpacks);
        }
    }
}

INLINED void copy_any_runs(const plane p, way way) {
    for (int64_t row = 0; row < p.rows; row++) {
        char *at = p.origin + row * p.row_stride, *packed = p.packed + row * p.packed_stride;
        for (int64_t i = 0; i < p.columns; i++, packed += p.run)
            copy_run(at + (p.indices ? p.indices[i] : i) * p.stride, packed, p.run, way);
    }
}

static void copy_runs_baseline(const plane *p, way way) { copy_any_runs(*p, way); }
AVX2 static void copy_runs_avx2(const plane *p, way way) { copy_any_runs(*p, way); }

static void copy_plane(const plane *p, way way) {
#define SHORT_RUNS(run)                                                                            \
    case run:                                                                                      \
        way.unpacks ? copy_short_runs(*p, run, true) : copy_short_runs(*p, run, false);            \
        break;
    switch (p->run) {
        SHORT_RUNS(1)
        SHORT_RUNS(2)
        SHORT_RUNS(4)
        SHORT_RUNS(8)
        SHORT_RUNS(12)
        SHORT_RUNS(16)
        SHORT_RUNS(24)
        SHORT_RUNS(32)
    default:
        (pc_vector_level() == PC_BASELINE ? copy_runs_baseline : copy_runs_avx2)(p, way);
    }
}

/* The plane of some rows and the innermost axis of their item, for each index of those between. */
static void copy_planes(const pc_typemap *item, plane p, way way) {
    if (item->item->kind == PC_RUN) {
        p.run = item->item->nbytes, p.columns = item->count, p.stride = item->stride;
        p.indices = item->indices;
        copy_plane(&p, way);
        return;
    }
    for (int64_t i = 0; i < item->count; i++) {
        copy_planes(item->item, p, way);
        p.origin += item->stride, p.packed += item->item->nbytes;
    }
}

/* A few short runs, as a struct with padding has. */
static bool is_record(const pc_typemap *map) {
    if (map->kind != PC_LISTED || map->count > FEW_COLUMNS || map->nbytes > 2 * PC_LINE)
        return false;
    for (int64_t i = 0; map->items && i < map->count; i++)
        if (map->items[i]->kind != PC_RUN) return false;
    return true;
}

/* One field at a time, of as many records as stay in L1. */
static void copy_records(const pc_typemap *record, plane p, int64_t count, way way) {
    p.columns = 1, p.is_tiled = true;
    for (; count; count -= p.rows) {
        p.rows = min(count, 2 * TILE_COLUMNS);
        for (int64_t i = 0; i < record->count; i++) {
            plane field = p;
            field.origin += record->indices[i], field.packed += start_of(record, i);
            field.run = record->ends[i] - start_of(record, i);
            copy_plane(&field, way);
        }
        p.origin += p.rows * p.row_stride, p.packed += p.rows * p.packed_stride;
    }
}

static void copy_range(const pc_typemap *map, char *origin, int64_t start, int64_t nbytes,
                       char *packed, way way);

static inline int64_t offset_of(const pc_typemap *map, int64_t i) {
    return (map->kind == PC_INDEXED ? map->indices[i] : i) * map->stride;
}

/* Whole items of a map that is strided or indexed. */
static void copy_items(const pc_typemap *map, char *origin, int64_t first, int64_t count,
                       char *packed, way way) {
    const pc_typemap *item = map->item;
    bool is_strided = map->kind == PC_STRIDED;
    plane p = {.origin = is_strided ? origin + first * map->stride : origin, .packed = packed};
    if (item->kind == PC_RUN) {
        p.run = item->nbytes, p.rows = 1, p.columns = count, p.stride = map->stride;
        p.indices = is_strided ? NULL : map->indices + first;
        copy_plane(&p, way);
    } else if (is_strided && (map->is_tiled || (item->item && item->item->kind == PC_RUN))) {
        p.rows = count, p.row_stride = map->stride, p.packed_stride = item->nbytes;
        p.is_tiled = map->is_tiled || (!item->indices && item->count < FEW_COLUMNS);
        copy_planes(item, p, way);
    } else if (is_strided && is_record(item)) {
        p.row_stride = map->stride, p.packed_stride = item->nbytes;
        copy_records(item, p, count, way);
    } else {
        for (int64_t i = first; i < first + count; i++, packed += item->nbytes) {
            if (item->item)
                copy_items(item, origin + offset_of(map, i), 0, item->count, packed, way);
            else
                copy_range(item, origin + offset_of(map, i), 0, item->nbytes, packed, way);
        }
    }
}

/* The item of a list that has its byte `start`. */
static inline int64_t item_with(const pc_typemap *list, int64_t start) {
    int64_t low = 0, high = start ? list->count - 1 : 0;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (list->ends[middle] <= start)
            low = middle + 1;
        else
            high = middle;
    }
    while (list->ends[low] <= start) low++;
    return low;
}

static void copy_list(const pc_typemap *map, char *origin, int64_t start, int64_t nbytes,
                      char *packed, way way) {
    for (int64_t i = item_with(map, start), end = start + nbytes; start < end; i++) {
        int64_t skipped = start - start_of(map, i), span = min(map->ends[i], end) - start;
        if (!map->items || map->items[i]->kind == PC_RUN)
            copy_run(origin + map->indices[i] + skipped, packed, span, way);
        else
            copy_range(map->items[i], origin + map->indices[i], skipped, span, packed, way);
        start += span, packed += span;
    }
}

static void copy_range(const pc_typemap *map, char *origin, int64_t start, int64_t nbytes,
                       char *packed, way way) {
    if (!nbytes) return;
    if (map->kind == PC_RUN) {
        copy_run(origin + start, packed, nbytes, way);
        return;
    }
    if (map->kind == PC_LISTED) {
        copy_list(map, origin, start, nbytes, packed, way);
        return;
    }
    if (nbytes == map->nbytes) {
        copy_items(map, origin, 0, map->count, packed, way);
        return;
    }
    int64_t size = map->item->nbytes, i = start / size, skipped = start % size;
    if (skipped) {
        int64_t span = min(size - skipped, nbytes);
        copy_range(map->item, origin + offset_of(map, i++), skipped, span, packed, way);
        nbytes -= span, packed += span;
    }
    int64_t whole = nbytes / size, rest = nbytes % size;
    if (whole) copy_items(map, origin, i, whole, packed, way);
    if (rest)
        copy_range(map->item, origin + offset_of(map, i + whole), 0, rest, packed + whole * size,
                   way);
}

/* Short runs are gathered in L1 first, so that whole lines are stored without being fetched. That
 * is up to 1.7 times as fast where the reader is on another chiplet, and a tenth slower where not.
 */
void pc_pack_far(const pc_typemap *map, const char *origin, int64_t start, int64_t nbytes,
                 pc_target into) {
    _Alignas(PC_LINE) char chunk[CHUNK_NBYTES];
    if (map->longest_run >= PC_PAGE || map->has_tiles || nbytes < PC_PAGE) {
        copy_range(map, (char *)origin, start, nbytes, into.at, (way){false, into.streams});
        return;
    }
    for (int64_t at = 0, span; at < nbytes; at += span) {
        span = nbytes - at > CHUNK_NBYTES ? CHUNK_NBYTES - PC_PAGE : nbytes - at;
        copy_range(map, (char *)origin, start + at, span, chunk, (way){0});
        move(into.at + at, chunk, span, into.streams);
    }
}

/* A loop over very short runs would have only a few of the writer's lines on their way at once. */
void pc_unpack_shared(const pc_typemap *map, pc_target origin, int64_t start, int64_t nbytes,
                      const char *source) {
    int64_t most = map->longest_run > SHORT_RUN_NBYTES || map->has_tiles ? nbytes : AHEAD_NBYTES;
    for (int64_t at = 0, fetched = 0, span; at < nbytes; at += span) {
        span = min(nbytes - at, most);
        for (; fetched < min(at + 2 * AHEAD_NBYTES, nbytes); fetched += PC_LINE)
            __builtin_prefetch(source + fetched);
        pc_unpack(map, origin, start + at, span, source + at);
    }
}

void pc_pack(const pc_typemap *map, const char *origin, int64_t start, int64_t nbytes,
             pc_target into) {
    if (into.streams)
        pc_pack_far(map, origin, start, nbytes, into);
    else
        copy_range(map, (char *)origin, start, nbytes, into.at, (way){0});
}

void pc_unpack(const pc_typemap *map, pc_target origin, int64_t start, int64_t nbytes,
               const char *source) {
    copy_range(map, origin.at, start, nbytes, (char *)source, (way){true, origin.streams});
}

int64_t pc_find_run(const pc_typemap *map, char **origin, int64_t start) {
    while (map->kind != PC_RUN) {
        if (map->kind != PC_LISTED) {
            *origin += offset_of(map, start / map->item->nbytes);
            map = map->item;
            start %= map->nbytes;
            continue;
        }
        int64_t i = item_with(map, start), left = map->ends[i] - start;
        *origin += map->indices[i];
        start -= start_of(map, i);
        if (!map->items) {
            *origin += start;
            return left;
        }
        map = map->items[i];
    }
    *origin += start;
    return map->nbytes - start;
}

/* A long run on one side is the other's packed form. Failing that, chunks pass through L1. */
void pc_repack(const pc_typemap *map, const char *origin, int64_t start, int64_t nbytes,
               const pc_typemap *into_map, pc_target into_origin, int64_t into_start) {
    _Alignas(PC_LINE) char chunk[CHUNK_NBYTES];
    if (map == into_map && origin == into_origin.at && start == into_start) return;
    for (int64_t span; nbytes; start += span, into_start += span, nbytes -= span) {
        char *source = (char *)origin, *into = into_origin.at;
        int64_t source_run = min(pc_find_run(map, &source, start), nbytes);
        int64_t into_run = min(pc_find_run(into_map, &into, into_start), nbytes);
        span = max(source_run, into_run);
        if (span < min(LONG_RUN_NBYTES, nbytes)) {
            span = min(CHUNK_NBYTES, nbytes);
            pc_pack(map, origin, start, span, (pc_target){chunk, false});
            pc_unpack(into_map, into_origin, into_start, span, chunk);
        } else if (span == source_run) {
            pc_unpack(into_map, into_origin, into_start, span, source);
        } else {
            pc_pack(map, origin, start, span, (pc_target){into, into_origin.streams});
        }
    }
}

static inline bool is_short_list(const pc_typemap *map) {
    return map->kind == PC_LISTED && map->items && map->count <= MOST_COMPARED;
}

bool pc_may_overlap(const pc_typemap *first, const char *first_origin, const pc_typemap *second,
                    const char *second_origin) {
    int64_t distance = (intptr_t)second_origin - (intptr_t)first_origin;
    if (!first->nbytes || !second->nbytes) return false;
    if (first->high <= distance + second->low || distance + second->high <= first->low)
        return false;
    if (!is_short_list(first))
        return !is_short_list(second) || pc_may_overlap(second, second_origin, first, first_origin);
    for (int64_t i = 0; i < first->count; i++)
        if (pc_may_overlap(first->items[i], first_origin + first->indices[i], second,
                           second_origin))
            return true;
    return false;
}

#define ADD_ROWS(type, length)                                                                     \
    for (int64_t row = 0; row < rows; row++) {                                                     \
        type *restrict total = (type *)into + indices[row] * (length);                             \
        const type *restrict value = (const type *)values + row * (length);                        \
        for (int64_t i = 0; i < (length); i++) total[i] += value[i];                               \
    }                                                                                              \
    break

/* A short row of a constant length is a few instructions, so many are fetched at once. */
#define ADD_AT(type)                                                                               \
    switch (length) {                                                                              \
    case 1:                                                                                        \
        ADD_ROWS(type, 1);                                                                         \
    case 2:                                                                                        \
        ADD_ROWS(type, 2);                                                                         \
    case 3:                                                                                        \
        ADD_ROWS(type, 3);                                                                         \
    case 4:                                                                                        \
        ADD_ROWS(type, 4);                                                                         \
    case 6:                                                                                        \
        ADD_ROWS(type, 6);                                                                         \
    case 8:                                                                                        \
        ADD_ROWS(type, 8);                                                                         \
    default:                                                                                       \
        ADD_ROWS(type, length);                                                                    \
    }

bool pc_add_at(char *into, const int64_t *indices, const char *values, int64_t rows,
               int64_t row_nbytes, size_t itemsize, bool is_float) {
    int64_t length = row_nbytes / itemsize;
    if (itemsize == 8 && is_float) {
        ADD_AT(double)
    } else if (itemsize == 4 && is_float) {
        ADD_AT(float)
    } else if (itemsize == 8) {
        ADD_AT(uint64_t)
    } else if (itemsize == 4) {
        ADD_AT(uint32_t)
    }
    return itemsize == 8 || itemsize == 4;
}
