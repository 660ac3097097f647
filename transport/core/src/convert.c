#include "convert.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "vectors.h"

#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

/* clang-format off */

#define INTEGER_CONVERSIONS(X, type)                                                               \
    X(type##_to_bool, type##_t, uint8_t, a != 0)                                                   \
    X(type##_to_float64, type##_t, double, a)

#define CONVERSIONS(X)                                                                             \
    X(bool_to_int64, uint8_t, int64_t, a != 0)                                                     \
    X(float32_to_bool, float, uint8_t, a != 0)                                                     \
    X(float64_to_bool, double, uint8_t, a != 0)                                                    \
    INTEGER_CONVERSIONS(X, int8) INTEGER_CONVERSIONS(X, uint8)                                     \
    INTEGER_CONVERSIONS(X, int16) INTEGER_CONVERSIONS(X, uint16)                                   \
    INTEGER_CONVERSIONS(X, int32) INTEGER_CONVERSIONS(X, uint32)                                   \
    INTEGER_CONVERSIONS(X, int64) INTEGER_CONVERSIONS(X, uint64)                                   \
    X(bool_to_float64, uint8_t, double, a != 0)                                                    \
    X(float32_to_float32, float, float, a / (float)divisor)                                        \
    X(float64_to_float64, double, double, a / divisor)                                             \
    X(bfloat16_to_float32, uint16_t, float, float_of((uint32_t)a << 16))                           \
    X(float32_to_bfloat16, float, uint16_t, round_to_bfloat16(a / (float)divisor))

#define CONVERT_LOOP(attribute, name, from, to, expression)                                        \
    attribute static void name(void *into, const void *source, size_t count, double divisor) {     \
        (void)divisor;                                                                             \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            from a = ((const from *)source)[i];                                                    \
            ((to *)into)[i] = expression;                                                          \
        }                                                                                          \
    }

#define DEFINE_CONVERSION(name, ...)                                                               \
    CONVERT_LOOP(, name##_baseline, __VA_ARGS__)                                                   \
    CONVERT_LOOP(AVX2, name##_avx2, __VA_ARGS__)                                                   \
    CONVERT_LOOP(AVX512, name##_avx512, __VA_ARGS__)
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

CONVERSIONS(DEFINE_CONVERSION)
CONVERT_LOOP(, load_float16, uint16_t, float, from_float16(a))
CONVERT_LOOP(, store_float16, float, uint16_t, round_to_float16(a / (float)divisor))

#if defined(__x86_64__)
#include <immintrin.h>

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
#else
#define load_float16_f16c load_float16
#define store_float16_f16c store_float16
#endif

pc_convert *pc_find_convert(const char *name) {
    static const struct {
        const char *name;
        pc_convert *at[PC_LEVELS];
    } conversions[] = {
        {"float16_to_float32", {load_float16, load_float16_f16c, load_float16_f16c}},
        {"float32_to_float16", {store_float16, store_float16_f16c, store_float16_f16c}},
        CONVERSIONS(ENTRY)};
    for (size_t i = 0; i < sizeof conversions / sizeof *conversions; i++)
        if (!strcmp(name, conversions[i].name)) return conversions[i].at[pc_vector_level()];
    return NULL;
}
