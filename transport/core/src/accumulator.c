/* Each block of values takes the quickest of three ways to the digits:
 *
 * - Values of like size are cut into bins of 52 bits by adding and subtracting constants, as in
 *   ReproBLAS (Ahrens, Demmel and Nguyen, 2020). That runs in vectors, and here loses no bit.
 * - Other finite values go to a counter for each sign and exponent, as in Neal's large
 *   superaccumulator (2015).
 * - The rest are added one by one, as in his small one.
 */
#include "accumulator.h"

#include <float.h>
#include <stdbool.h>
#include <string.h>

#include "vectors.h"

enum {
    BLOCK = 1024, /* values: they stay in the L1 cache, and their bins cannot overflow */
    RUN = 8,      /* a block is a whole number of these */
    FRACTION_BITS = 52,
    EXPONENTS = 2048,
    NOT_FINITE = EXPONENTS - 1,
    MOST_BINS = 4,
};

#define SPECIALISED static inline __attribute__((always_inline))
#define LEADING_ONE ((uint64_t)1 << FRACTION_BITS)

static inline uint64_t bits_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double double_of(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The digits are signed, and keep their carries until the end. */
static inline void add_shifted(int64_t *digits, uint64_t magnitude, bool is_negative, int shift) {
    uint64_t low = magnitude << shift % 32, high = magnitude >> 32 >> (32 - shift % 32);
    int64_t sign = is_negative ? -1 : 1, *at = digits + shift / 32;
    at[0] += sign * (int64_t)(uint32_t)low;
    at[1] += sign * (int64_t)(low >> 32);
    at[2] += sign * (int64_t)high;
}

/* A value's top 12 bits are its sign and exponent. Its significand is shifted left by this. */
static inline int shift_of(int top) { return top % EXPONENTS ? top % EXPONENTS - 1 : 0; }

static inline uint64_t significand_of(uint64_t bits) {
    return bits % LEADING_ONE | (bits << 1 >= 2 * LEADING_ONE ? LEADING_ONE : 0);
}

static int add_each(int64_t *digits, const double *values, size_t count) {
    int found = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = bits_of(values[i]);
        int top = bits >> FRACTION_BITS;
        if (top % EXPONENTS != NOT_FINITE)
            add_shifted(digits, significand_of(bits), top >= EXPONENTS, shift_of(top));
        else if (bits % LEADING_ONE)
            found |= PC_HAS_NAN;
        else
            found |= top >= EXPONENTS ? PC_HAS_MINUS_INFINITY : PC_HAS_INFINITY;
    }
    return found;
}

__attribute__((cold, noinline)) static void add_carry(int64_t *digits, int top) {
    add_shifted(digits, 1, top >= EXPONENTS, shift_of(top) + 64);
}

/* A zero or a subnormal number has no leading one. Taking those back afterwards runs in vectors. */
SPECIALISED void add_to_counters(int64_t *digits, uint64_t *counters, const double *values,
                                 size_t count) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = bits_of(values[i]), top = bits >> FRACTION_BITS;
        if (__builtin_add_overflow(counters[top], bits % LEADING_ONE | LEADING_ONE, &counters[top]))
            add_carry(digits, top);
    }
    int64_t excess = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t top = bits_of(values[i]) >> FRACTION_BITS;
        excess += ((top - 1) >> 63) - (((top ^ EXPONENTS) - 1) >> 63);
    }
    digits[1] -= excess * (int64_t)(LEADING_ONE >> 32);
}

typedef struct {
    int least, greatest; /* of the values that are not zero. The first may be one too low */
} exponents;

/* Few x86 processors can take the larger of two words, so they compare quarters of words. Only the
 * highest of each counts. */
#if defined(__x86_64__)
#include <immintrin.h>
#define PICK(which, prefix, a, b) prefix##_##which##_epi16(a, b)
#else
#define PICK(which, prefix, a, b) PICK_##which(a, b)
#define PICK_min(a, b) ((a & (a < b)) | (b & ~(a < b)))
#define PICK_max(a, b) ((a & (a > b)) | (b & ~(a > b)))
#endif

#define EXPONENTS_IN(target, name, nbytes, prefix)                                                 \
    target static exponents name(const double *values, size_t count) {                             \
        typedef long long words __attribute__((vector_size(nbytes), aligned(8), may_alias));       \
        words greatest = {0}, least = greatest + INT64_MAX;                                        \
        _Pragma("GCC unroll 4") for (size_t at = 0; at < count; at += nbytes / 8) {                \
            words magnitudes = *(const words *)(values + at) & INT64_MAX;                          \
            words below = (magnitudes - 1) & INT64_MAX; /* a zero wraps round */                   \
            least = PICK(min, prefix, least, below);                                               \
            greatest = PICK(max, prefix, greatest, magnitudes);                                    \
        }                                                                                          \
        exponents found = {NOT_FINITE, 0};                                                         \
        for (int i = 0; i < nbytes / 8; i++) {                                                     \
            int low = least[i] >> FRACTION_BITS, high = greatest[i] >> FRACTION_BITS;              \
            found.least = low < found.least ? low : found.least;                                   \
            found.greatest = high > found.greatest ? high : found.greatest;                        \
        }                                                                                          \
        return found;                                                                              \
    }

/* Adding 1.5 times a large power of two rounds a value to the unit of a bin, and the sum's own bits
 * then count those units. What was rounded off is exact, and goes to the next bin. */
SPECIALISED void add_to_bins(int64_t *digits, const double *values, size_t count, int exponent,
                             const int bins) {
    double offsets[MOST_BINS];
    uint64_t units[MOST_BINS] = {0};
    for (int bin = 0; bin < bins; bin++)
        offsets[bin] = double_of((exponent - bin * FRACTION_BITS) * LEADING_ONE + LEADING_ONE / 2);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        double rest = values[i];
        for (int bin = 0; bin < bins; bin++) {
            double rounded = rest + offsets[bin];
            units[bin] += bits_of(rounded);
            rest -= rounded - offsets[bin];
        }
    }
    for (int bin = 0; bin < bins; bin++) {
        uint64_t sum = units[bin] - count * bits_of(offsets[bin]);
        add_shifted(digits, sum >> 63 ? -sum : sum, sum >> 63, exponent - bin * FRACTION_BITS - 1);
    }
}

typedef struct {
    int64_t digits[PC_DIGITS];
    bool may_use_bins, has_counters;
    uint64_t counters[2 * EXPONENTS];
} accumulator;

/* False if the block is left to be added one by one. */
SPECIALISED bool add_block(accumulator *total, const double *values, size_t count,
                           exponents found) {
    if (found.least > found.greatest) return true; /* all are zero */
    if (found.greatest == NOT_FINITE) return false;
    int first = found.greatest + 2, bins = (first - found.least - 1) / FRACTION_BITS + 2;
    if (first <= (bins - 1) * FRACTION_BITS) first = (bins - 1) * FRACTION_BITS + 1; /* subnormal */
    if (first >= NOT_FINITE - 1 || !total->may_use_bins) bins = 0;
    switch (bins) {
    case 2:
        add_to_bins(total->digits, values, count, first, 2);
        return true;
    case 3:
        add_to_bins(total->digits, values, count, first, 3);
        return true;
    case 4:
        add_to_bins(total->digits, values, count, first, 4);
        return true;
    }
    if (count < BLOCK && !total->has_counters) return false; /* clearing them would not pay */
    if (!total->has_counters) memset(total->counters, 0, sizeof total->counters);
    total->has_counters = true;
    add_to_counters(total->digits, total->counters, values, count);
    return true;
}

#define ADD_BLOCK(target, level, nbytes, prefix)                                                   \
    EXPONENTS_IN(target, exponents_##level, nbytes, prefix)                                        \
    target static bool add_block_##level(accumulator *total, const double *values, size_t count) { \
        return add_block(total, values, count, exponents_##level(values, count));                  \
    }
ADD_BLOCK(, baseline, 16, _mm)
ADD_BLOCK(AVX2, avx2, 32, _mm256)
ADD_BLOCK(AVX512, avx512, 64, _mm512)

/* A library may have changed the rounding, or have the processor flush subnormal numbers to zero.
 */
static bool is_ieee_default(void) {
    volatile double one = 1, little = 0x1p-60, least = 0x1p-1074;
    return FLT_EVAL_METHOD == 0 && one + little == one && one - little == one && least + least > 0;
}

int pc_sum_exactly(const double *values, size_t count, unsigned char sum[4 * PC_DIGITS],
                   int level) {
    static bool (*const by_level[PC_LEVELS])(accumulator *, const double *, size_t) = {
        add_block_baseline, add_block_avx2, add_block_avx512};
    accumulator total;
    int64_t *digits = memset(total.digits, 0, sizeof total.digits);
    total.may_use_bins = is_ieee_default(), total.has_counters = false;
    size_t in_runs = count / RUN * RUN;
    int others = add_each(digits, values + in_runs, count - in_runs);
    for (size_t at = 0; at < in_runs; at += BLOCK) {
        size_t length = in_runs - at < BLOCK ? in_runs - at : BLOCK;
        if (!by_level[level](&total, values + at, length))
            others |= add_each(digits, values + at, length);
    }
    for (int top = 0; total.has_counters && top < 2 * EXPONENTS; top++)
        if (total.counters[top])
            add_shifted(digits, total.counters[top], top >= EXPONENTS, shift_of(top));
    int64_t carry = 0;
    for (int digit = 0; digit < PC_DIGITS; digit++, carry >>= 32) {
        carry += digits[digit];
        for (int byte = 0; byte < 4; byte++) sum[4 * digit + byte] = (uint64_t)carry >> 8 * byte;
    }
    return others;
}
