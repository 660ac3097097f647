/* Type maps: where in memory each byte of a message lies, counted from an origin.
 *
 * A map is a tree. Any range of its bytes can be copied alone, so a message is packed and unpacked
 * one slice at a time. Offsets and strides are in bytes, and may be negative.
 */
#ifndef PYCOLL_TYPEMAP_H
#define PYCOLL_TYPEMAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sweep.h"

typedef enum {
    PC_RUN,     /* `nbytes` bytes at the origin */
    PC_STRIDED, /* `count` items, the i-th at i * stride */
    PC_INDEXED, /* the i-th at indices[i] * stride */
    PC_LISTED,  /* the i-th is items[i], at indices[i]. Without `items`, all are runs */
} pc_kind;

typedef struct pc_typemap pc_typemap;
struct pc_typemap {
    pc_kind kind;
    bool is_tiled;  /* its items share cache lines, and their own parts lie further apart */
    bool has_tiles; /* it or some part of it is tiled */
    int64_t nbytes, count, stride;
    int64_t longest_run;
    int64_t low, high;    /* every byte lies in [low, high) */
    int64_t least_stride; /* if it is strided all the way down to a run; otherwise -1 */
    const pc_typemap *item;
    const int64_t *indices;
    const int64_t *ends; /* if it is listed, the bytes up to the end of each item */
    const pc_typemap *const *items;
};

/* Work out the rest from the kind, the count, the stride, the items and the tables. */
void pc_complete(pc_typemap *map);

/* Copy `nbytes` of the map's bytes, from `start` on, to one run or from it. */
void pc_pack(const pc_typemap *map, const char *origin, int64_t start, int64_t nbytes,
             pc_target into);
void pc_unpack(const pc_typemap *map, pc_target origin, int64_t start, int64_t nbytes,
               const char *source);

/* The same, where the run was last read behind another cache; and where it was last written by
 * another core. */
void pc_pack_far(const pc_typemap *map, const char *origin, int64_t start, int64_t nbytes,
                 pc_target into);
void pc_unpack_shared(const pc_typemap *map, pc_target origin, int64_t start, int64_t nbytes,
                      const char *source);

/* The same from one map to another. */
void pc_repack(const pc_typemap *map, const char *origin, int64_t start, int64_t nbytes,
               const pc_typemap *into_map, pc_target into_origin, int64_t into_start);

/* Move `*origin` to the map's byte `start`, and return how many lie together from there on. */
int64_t pc_find_run(const pc_typemap *map, char **origin, int64_t start);

/* False if the two are known to share no byte. */
bool pc_may_overlap(const pc_typemap *first, const char *first_origin, const pc_typemap *second,
                    const char *second_origin);

/* Add each row of `values` to the row of `into` that its index names, in order. False if there is
 * no loop for numbers of that size. */
bool pc_add_at(char *into, const int64_t *indices, const char *values, int64_t rows,
               int64_t row_nbytes, size_t itemsize, bool is_float);

#endif
