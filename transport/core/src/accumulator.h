/* The exact sum of doubles, as one long fixed-point number: a superaccumulator. */
#ifndef PYCOLL_ACCUMULATOR_H
#define PYCOLL_ACCUMULATOR_H

#include <stddef.h>
#include <stdint.h>

enum {
    PC_DIGITS = 68,            /* of 32 bits: a double's 2,098, and room for carries */
    PC_MOST_ADDENDS = 1 << 30, /* so that no digit overflows before the carries are passed on */
};
enum { PC_HAS_NAN = 1, PC_HAS_INFINITY = 2, PC_HAS_MINUS_INFINITY = 4 };

/* Stores the sum of the finite values, in units of 2^-1074, as two's complement with the lowest
 * byte first. Returns which other values there are. `level` is a `pc_vector_level`. */
int pc_sum_exactly(const double *values, size_t count, unsigned char sum[4 * PC_DIGITS], int level);

#endif
