/* Only folds whose bits are the same in any correct loop are written here. The rest (float min and
 * max, complex products, long double) run NumPy's own loop, so that both executors agree. */
#include "kernels.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2,f16c")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#else
#define AVX2
#define AVX512
#endif

#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

enum { BASELINE, WITH_AVX2, WITH_AVX512, LEVELS };

static int level(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return WITH_AVX512;
    if (__builtin_cpu_supports("avx2")) return WITH_AVX2; /* every such processor has F16C */
#endif
    return BASELINE;
}

const char *pc_vector_instructions(void) {
    return (const char *[]){"baseline", "AVX2", "AVX-512"}[level()];
}

/* clang-format off */

/* Integers wrap, so sums and products are unsigned, and at least as wide as an int. */
#define INTEGER_FOLDS(X, bits, wide)                                                               \
    X(add_uint##bits, uint##bits##_t, (wide)a + b)                                                 \
    X(multiply_uint##bits, uint##bits##_t, (wide)a * b)                                            \
    X(minimum_uint##bits, uint##bits##_t, a < b ? a : b)                                           \
    X(maximum_uint##bits, uint##bits##_t, a > b ? a : b)                                           \
    X(add_int##bits, uint##bits##_t, (wide)a + b)                                                  \
    X(multiply_int##bits, uint##bits##_t, (wide)a * b)                                             \
    X(minimum_int##bits, int##bits##_t, a < b ? a : b)                                             \
    X(maximum_int##bits, int##bits##_t, a > b ? a : b)

#define FOLDS(X)                                                                                   \
    INTEGER_FOLDS(X, 8, uint32_t)                                                                  \
    INTEGER_FOLDS(X, 16, uint32_t)                                                                 \
    INTEGER_FOLDS(X, 32, uint32_t)                                                                 \
    INTEGER_FOLDS(X, 64, uint64_t)                                                                 \
    X(add_float32, float, a + b)                                                                   \
    X(multiply_float32, float, a * b)                                                              \
    X(add_float64, double, a + b)                                                                  \
    X(multiply_float64, double, a * b)

#define CONVERSIONS(X)                                                                             \
    X(bool_to_int64, uint8_t, int64_t, a != 0)                                                     \
    X(float32_to_float32, float, float, a / (float)divisor)                                        \
    X(float64_to_float64, double, double, a / divisor)                                             \
    X(bfloat16_to_float32, uint16_t, float, float_of((uint32_t)a << 16))                           \
    X(float32_to_bfloat16, float, uint16_t, round_to_bfloat16(a / (float)divisor))

#define FOLD_LOOP(attribute, name, type, expression)                                               \
    attribute static void name(void *into, const void *left, const void *right, size_t count) {    \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            type a = ((const type *)left)[i], b = ((const type *)right)[i];                        \
            ((type *)into)[i] = expression;                                                        \
        }                                                                                          \
    }

#define CONVERT_LOOP(attribute, name, from, to, expression)                                        \
    attribute static void name(void *into, const void *source, size_t count, double divisor) {     \
        (void)divisor;                                                                             \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            from a = ((const from *)source)[i];                                                    \
            ((to *)into)[i] = expression;                                                          \
        }                                                                                          \
    }

#define AT_EACH_LEVEL(LOOP, name, ...)                                                             \
    LOOP(, name##_baseline, __VA_ARGS__)                                                           \
    LOOP(AVX2, name##_avx2, __VA_ARGS__)                                                           \
    LOOP(AVX512, name##_avx512, __VA_ARGS__)
#define DEFINE_FOLD(...) AT_EACH_LEVEL(FOLD_LOOP, __VA_ARGS__)
#define DEFINE_CONVERSION(...) AT_EACH_LEVEL(CONVERT_LOOP, __VA_ARGS__)
#define ENTRY(name, ...) {#name, {name##_baseline, name##_avx2, name##_avx512}},

/* clang-format on */

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* To nearest, ties to even. */
static inline uint16_t round_to_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return is_nan ? (bits >> 16 & 0x8000) | 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline float from_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7fff, sign = (uint32_t)(half & 0x8000) << 16;
    if (magnitude >= 0x7c00) return float_of(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400) return float_of(sign | bits_of(magnitude * 0x1p-24f));
    return float_of(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline uint16_t round_to_float16(float value) {
    uint32_t magnitude = bits_of(value) & 0x7fffffff, sign = bits_of(value) >> 16 & 0x8000;
    if (magnitude > 0x7f800000) return sign | 0x7e00 | (magnitude >> 13 & 0x3ff);
    if (fabsf(value) >= 65520.0f) return sign | 0x7c00;
    /* The last place of 0.5f is float16's smallest subnormal, so this addition does the rounding.
     */
    if (fabsf(value) < 0x1p-14f) return sign | (bits_of(fabsf(value) + 0.5f) - bits_of(0.5f));
    return sign | (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

FOLDS(DEFINE_FOLD)
CONVERSIONS(DEFINE_CONVERSION)
CONVERT_LOOP(, load_float16, uint16_t, float, from_float16(a))
CONVERT_LOOP(, store_float16, float, uint16_t, round_to_float16(a / (float)divisor))

#if defined(__x86_64__)
AVX2 static void load_float16_f16c(void *into, const void *source, size_t count, double divisor) {
    float *to = into;
    const uint16_t *from = source;
    for (; count >= 8; count -= 8, to += 8, from += 8)
        _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from)));
    load_float16(to, from, count, divisor);
}

AVX2 static void store_float16_f16c(void *into, const void *source, size_t count, double divisor) {
    uint16_t *to = into;
    const float *from = source;
    for (; count >= 8; count -= 8, to += 8, from += 8) {
        __m256 values = _mm256_loadu_ps(from);
        if (divisor != 1) values = _mm256_div_ps(values, _mm256_set1_ps((float)divisor));
        _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    }
    store_float16(to, from, count, divisor);
}

/* Whole cache lines of the destination go through `store`, and the two ends through memcpy. */
#define COPY_LOOP(name, store)                                                                     \
    AVX2 static void name(char *to, const char *from, size_t nbytes) {                             \
        size_t lead = -(uintptr_t)to % 64;                                                         \
        memcpy(to, from, lead);                                                                    \
        to += lead, from += lead, nbytes -= lead;                                                  \
        for (; nbytes >= 128; to += 128, from += 128, nbytes -= 128) {                             \
            __m256i lines[4];                                                                      \
            for (int i = 0; i < 4; i++) lines[i] = _mm256_loadu_si256((const __m256i *)from + i);  \
            for (int i = 0; i < 4; i++) store((__m256i *)to + i, lines[i]);                        \
        }                                                                                          \
        memcpy(to, from, nbytes);                                                                  \
    }
COPY_LOOP(copy_avx2, _mm256_store_si256)
COPY_LOOP(stream_avx2, _mm256_stream_si256)

void pc_copy(void *into, const void *source, size_t nbytes) {
    if (nbytes >= 2048 && __builtin_cpu_supports("avx2"))
        copy_avx2(into, source, nbytes);
    else
        memcpy(into, source, nbytes);
}

void pc_stream(void *into, const void *source, size_t nbytes) {
    if (nbytes >= 256 && __builtin_cpu_supports("avx2"))
        stream_avx2(into, source, nbytes);
    else
        memcpy(into, source, nbytes);
}

void pc_stream_done(void) { _mm_sfence(); }
#else
#define load_float16_f16c load_float16
#define store_float16_f16c store_float16
void pc_copy(void *into, const void *source, size_t nbytes) { memcpy(into, source, nbytes); }
void pc_stream(void *into, const void *source, size_t nbytes) { memcpy(into, source, nbytes); }
void pc_stream_done(void) {}
#endif

pc_fold *pc_find_fold(const char *name) {
    static const struct {
        const char *name;
        pc_fold *at[LEVELS];
    } folds[] = {FOLDS(ENTRY)};
    for (size_t i = 0; i < sizeof folds / sizeof *folds; i++)
        if (!strcmp(name, folds[i].name)) return folds[i].at[level()];
    return NULL;
}

pc_convert *pc_find_convert(const char *name) {
    static const struct {
        const char *name;
        pc_convert *at[LEVELS];
    } conversions[] = {
        {"float16_to_float32", {load_float16, load_float16_f16c, load_float16_f16c}},
        {"float32_to_float16", {store_float16, store_float16_f16c, store_float16_f16c}},
        CONVERSIONS(ENTRY)};
    for (size_t i = 0; i < sizeof conversions / sizeof *conversions; i++)
        if (!strcmp(name, conversions[i].name)) return conversions[i].at[level()];
    return NULL;
}
