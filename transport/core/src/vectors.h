/* Vector instructions are chosen when the process runs, not when it is built. */
#ifndef PYCOLL_VECTORS_H
#define PYCOLL_VECTORS_H

#include <stdbool.h>

#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2,f16c")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#else
#define AVX2
#define AVX512
#endif

enum { PC_BASELINE, PC_AVX2, PC_AVX512, PC_LEVELS };

static inline int pc_vector_level(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2")) return PC_BASELINE; /* all with AVX2 have F16C */
    bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vl");
    return wide ? PC_AVX512 : PC_AVX2;
#else
    return PC_BASELINE;
#endif
}

static inline const char *pc_vector_instructions(void) {
    return (const char *[]){"baseline", "AVX2", "AVX-512"}[pc_vector_level()];
}

#endif
