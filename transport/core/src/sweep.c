/* Only folds whose bits are the same in any correct loop are written here. The rest (float min and
 * max, complex products, long double) run NumPy's own loop, so that both executors agree. */
#include "sweep.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "machine.h"
#include "vectors.h"

enum {
    AHEAD_NBYTES = 1024,  /* how far ahead the sources are prefetched */
    ALIGN_FROM = 4 << 10, /* shorter sweeps do not repay the steps up to a cache line */
    STRING_FROM = 4 << 10,
    TRIAL_NBYTES = 16 << 10,
    TRIAL_GAP_NS = 200000,    /* a trial takes about a hundredth of this */
    SETTLED_GAP_NS = 2000000, /* while trials change no vote */
};

typedef void span(const pc_pass *pass, size_t at, size_t end);

struct pc_fold {
    span *edge;               /* any whole elements, through the cache */
    span *strides[PC_LEVELS]; /* whole strides. A target that streams starts on a line */
};

#if defined(__x86_64__)
#include <immintrin.h>
#define STREAM_16(to, value) _mm_stream_si128((__m128i *)(to), (__m128i)(value))
#define STREAM_32(to, value) _mm256_stream_si256((__m256i *)(to), (__m256i)(value))
#define STREAM_64(to, value) _mm512_stream_si512((__m512i *)(to), (__m512i)(value))
void pc_fence(void) { _mm_sfence(); }
#else
#define STREAM_16(to, value) (*(to) = (value))
#define STREAM_32 STREAM_16
#define STREAM_64 STREAM_16
void pc_fence(void) {}
#endif
#define UNROLLED _Pragma("GCC unroll 16")

/* A load whose low address bits match those of a streaming store just before it can be held up, so
 * that the sweep takes three times as long. That happens all the way along an output that lies
 * just past its input, modulo a page, unless the sweep runs backwards. */
static inline bool runs_backwards(const pc_pass *pass) {
    for (int s = 0; pass->targets[0].streams && !pass->repeats && s < pass->count; s++) {
        uintptr_t past = ((uintptr_t)pass->targets[0].at - (uintptr_t)pass->sources[s]) % PC_PAGE;
        if (past && past < AHEAD_NBYTES) return true;
    }
    return false;
}

/* clang-format off */

/* Every loop works on vectors, if only of one element, so that each op is written once. */
#define VECTOR(type, width) typedef type vector __attribute__((vector_size(width), aligned(1), may_alias))
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
/* Of two NaNs the processor returns the first, and the compiler swaps operands as it likes. Ranks
 * must get the same bits from any of these loops, so a NaN on the left meets a zero. */
#define UNLESS_NAN(a, b) ((vector)((__typeof__((a) == (a)))(b) & ((a) == (a))))
#define FLOAT_ADD(a, b) ((a) + UNLESS_NAN(a, b))
#define FLOAT_MULTIPLY(a, b) ((a) * UNLESS_NAN(a, b))
#define MINIMUM(a, b) ((b) ^ (((a) ^ (b)) & (vector)((a) < (b))))
#define MAXIMUM(a, b) ((b) ^ (((a) ^ (b)) & (vector)((a) > (b))))

/* Integers wrap, so their sums and products are unsigned. */
#define INTEGER_FOLDS(X, bits)                                                                     \
    X(add_uint##bits, uint##bits##_t, ADD)                                                         \
    X(multiply_uint##bits, uint##bits##_t, MULTIPLY)                                               \
    X(minimum_uint##bits, uint##bits##_t, MINIMUM)                                                 \
    X(maximum_uint##bits, uint##bits##_t, MAXIMUM)                                                 \
    X(minimum_int##bits, int##bits##_t, MINIMUM)                                                   \
    X(maximum_int##bits, int##bits##_t, MAXIMUM)
#define SIGNED_AS_UNSIGNED(bits)                                                                   \
    {"add_int" #bits, &add_uint##bits}, {"multiply_int" #bits, &multiply_uint##bits},

#define FOLDS(X)                                                                                   \
    INTEGER_FOLDS(X, 8) INTEGER_FOLDS(X, 16) INTEGER_FOLDS(X, 32) INTEGER_FOLDS(X, 64)             \
    X(add_float32, float, FLOAT_ADD)                                                               \
    X(multiply_float32, float, FLOAT_MULTIPLY)                                                     \
    X(add_float64, double, FLOAT_ADD)                                                              \
    X(multiply_float64, double, FLOAT_MULTIPLY)

#define EDGE_LOOP(type, OP, width)                                                                 \
    for (; at + width <= end; at += width) {                                                       \
        VECTOR(type, width);                                                                       \
        vector value = *(const vector *)(p.sources[0] + (p.repeats ? at % PC_STRIDE : at));        \
        for (int s = 1; s < p.count; s++) value = OP(value, *(const vector *)(p.sources[s] + at)); \
        for (int t = 0; t < 2; t++)                                                                \
            if (p.targets[t].at) *(vector *)(p.targets[t].at + at) = value;                        \
    }

#define EDGE(name, type, OP)                                                                       \
    static void name(const pc_pass *pass, size_t at, size_t end) {                                 \
        const pc_pass p = *pass;                                                                   \
        EDGE_LOOP(type, OP, 16)                                                                    \
        EDGE_LOOP(type, OP, sizeof(type))                                                          \
    }

/* The values must stay in registers: an ordinary store between the streaming stores of one line,
 * even to the stack, makes them three times slower. */
#define STRIDES(attribute, name, type, OP, width, n)                                               \
    attribute static void name(const pc_pass *pass, size_t at, size_t end) {                       \
        VECTOR(type, width);                                                                       \
        const pc_pass p = *pass;                                                                   \
        bool prefetches = end - at > AHEAD_NBYTES && !p.repeats;                                   \
        ptrdiff_t way = runs_backwards(pass) ? -1 : 1;                                             \
        size_t left = (end - at) / (n * width);                                                    \
        for (at = way > 0 ? at : end - n * width; left--; at += way * n * width) {                                                        \
            for (int s = 0; prefetches && s < p.count; s++)                                        \
                UNROLLED for (int i = 0; i < n * width; i += PC_LINE)                              \
                    __builtin_prefetch(p.sources[s] + at + way * AHEAD_NBYTES + i);                      \
            const vector *from = (const vector *)(p.sources[0] + (p.repeats ? at % PC_STRIDE : at)); \
            vector values[n];                                                                      \
            UNROLLED for (int i = 0; i < n; i++) values[i] = from[i];                              \
            for (int s = 1; s < p.count; s++) {                                                    \
                from = (const vector *)(p.sources[s] + at);                                        \
                UNROLLED for (int i = 0; i < n; i++) values[i] = OP(values[i], from[i]);           \
            }                                                                                      \
            UNROLLED for (int t = 0; t < 2; t++) {                                                 \
                if (!p.targets[t].at) continue;                                                    \
                vector *to = (vector *)(p.targets[t].at + at);                                     \
                if (p.targets[t].streams) {                                                        \
                    UNROLLED for (int i = 0; i < n; i++) STREAM_##width(to + i, values[i]);        \
                } else {                                                                           \
                    UNROLLED for (int i = 0; i < n; i++) to[i] = values[i];                        \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

#define DEFINE(name, type, OP)                                                                     \
    EDGE(name##_edge, type, OP)                                                                    \
    STRIDES(, name##_baseline, type, OP, 16, 8)                                                    \
    STRIDES(AVX2, name##_avx2, type, OP, 32, 8)                                                    \
    STRIDES(AVX512, name##_avx512, type, OP, 64, 4)                                                \
    static const pc_fold name = {name##_edge, {name##_baseline, name##_avx2, name##_avx512}};
#define ENTRY(name, ...) {#name, &name},

FOLDS(DEFINE)

static const struct {
    const char *name;
    const pc_fold *fold;
} folds[] = {
    FOLDS(ENTRY)
    SIGNED_AS_UNSIGNED(8) SIGNED_AS_UNSIGNED(16) SIGNED_AS_UNSIGNED(32) SIGNED_AS_UNSIGNED(64)
    {"add_complex64", &add_float32}, {"add_complex128", &add_float64},
};

/* clang-format on */

const pc_fold *pc_find_fold(const char *name) {
    for (size_t i = 0; i < sizeof folds / sizeof *folds; i++)
        if (!strcmp(name, folds[i].name)) return folds[i].fold;
    return NULL;
}

static void sweep(const pc_fold *fold, const pc_pass *pass, size_t nbytes) {
    if (nbytes < PC_STRIDE) {
        fold->edge(pass, 0, nbytes);
        return;
    }
    pc_pass p = *pass;
    size_t lead = 0;
    if (nbytes >= ALIGN_FROM) {
        const pc_target *first = &p.targets[0], *second = &p.targets[1];
        bool second_leads = !first->at || (second->streams && !first->streams);
        lead = -(uintptr_t)(second_leads ? second->at : first->at) % PC_LINE;
    }
    for (int t = 0; t < 2; t++) {
        uintptr_t at = (uintptr_t)p.targets[t].at;
        p.targets[t].streams &= at && (at + lead) % PC_LINE == 0;
    }
    size_t end = nbytes - (nbytes - lead) % PC_STRIDE;
    if (lead) fold->edge(&p, 0, lead);
    fold->strides[pc_vector_level()](&p, lead, end);
    if (end < nbytes) fold->edge(&p, end, nbytes);
}

/* A later store is not seen before these, so the usual release publishes them. */
static inline void copy_string(char *into, const char *source, size_t nbytes) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    __asm__ volatile("rep movsb" : "+D"(into), "+S"(source), "+c"(nbytes)::"memory");
#else
    memcpy(into, source, nbytes);
#endif
}

/* Times both ways of copying, at the distance where some processors' string copy collapses. */
static bool try_strings(void) {
    _Alignas(PC_PAGE) static char source[2 * TRIAL_NBYTES + PC_LINE];
    char *into = source + TRIAL_NBYTES + 16;
    const pc_pass pass = {(const char *[]){source}, 1, false, {{into, false}}};
    int64_t best[2] = {INT64_MAX, INT64_MAX};
    memset(source, 1, sizeof source);
    for (int turn = 0; turn < 32; turn++) {
        int64_t began = pc_now_ns();
        if (turn % 2)
            copy_string(into, source, TRIAL_NBYTES);
        else
            sweep(&add_uint8, &pass, TRIAL_NBYTES);
        int64_t took = pc_now_ns() - began;
        if (took < best[turn % 2]) best[turn % 2] = took;
    }
    return 2 * best[1] < 5 * best[0];
}

bool pc_copies_strings(void) {
#if defined(__x86_64__)
    enum { UNTRIED, NO, YES };
    static _Atomic int verdict;
    int known = atomic_load_explicit(&verdict, memory_order_relaxed);
    if (known != UNTRIED || !atomic_compare_exchange_strong(&verdict, &known, NO))
        return known == YES;
    bool wins = try_strings();
    atomic_store(&verdict, wins ? YES : NO);
    return wins;
#else
    return false;
#endif
}

/* On Intel's cores one sweep serves two targets sooner, unless it is a long copy. */
static inline bool prefers_one_pass(const pc_pass *pass, size_t nbytes) {
#if defined(__x86_64__)
    bool is_long_copy = pass->count == 1 && nbytes > 128 << 10;
    return pass->targets[0].at && pass->targets[1].at && !is_long_copy && __builtin_cpu_is("intel");
#else
    return false;
#endif
}

void pc_sweep(const pc_fold *fold, const pc_pass *pass, size_t nbytes) {
    char *first = pass->targets[0].at, *second = pass->targets[1].at;
    bool strings = nbytes >= STRING_FROM && !pass->repeats &&
                   !(first && pass->targets[0].streams) && !(second && pass->targets[1].streams) &&
                   !prefers_one_pass(pass, nbytes) && pc_copies_strings();
    if (strings && pass->count == 1) {
        if (second && second != pass->sources[0]) copy_string(second, pass->sources[0], nbytes);
        if (first && first != pass->sources[0]) copy_string(first, pass->sources[0], nbytes);
    } else if (strings && first && second) {
        sweep(fold, &(pc_pass){pass->sources, pass->count, false, {{first, false}}}, nbytes);
        copy_string(second, first, nbytes);
    } else {
        sweep(fold ? fold : &add_uint8, pass, nbytes);
    }
}

void pc_copy(pc_target into, const char *source, size_t nbytes) {
    static const char zeros[2 * PC_STRIDE];
    pc_sweep(NULL, &(pc_pass){(const char *[]){source ? source : zeros}, 1, !source, {into}},
             nbytes);
    pc_fence();
}

enum way { STREAMED, CACHED, BY_STRINGS, WAYS };

static int64_t time_to_store(char *lines, enum way way) {
    enum { NBYTES = TRIAL_NBYTES / 2 };
    _Alignas(PC_LINE) static char zeros[NBYTES];
    for (size_t at = 0; way == BY_STRINGS && at < NBYTES; at += PC_LINE)
        (void)*(volatile char *)&zeros[at];
    int64_t began = pc_now_ns();
    if (way == BY_STRINGS)
        copy_string(lines + way * NBYTES, zeros, NBYTES);
    else
        pc_copy((pc_target){lines + way * NBYTES, way == STREAMED}, NULL, NBYTES);
#if defined(__x86_64__)
    _mm_mfence();
#endif
    return pc_now_ns() - began;
}

/* Says whether that changed the count. */
static bool vote(int *votes, bool for_streaming) {
    int change = for_streaming ? *votes < PC_VOTES : -(*votes > 0);
    *votes += change;
    return change;
}

void pc_try_stores(pc_stores *stores, char *lines, size_t nbytes) {
    int64_t now = pc_now_ns();
    if (now < stores->next_trial_ns || nbytes < WAYS * TRIAL_NBYTES / 2) return;
    /* Streamed lines reach their reader through main memory, so a narrow win is no win. */
    int64_t bar = 3 * time_to_store(lines, STREAMED) / 2;
    bool changed = vote(&stores->votes[false], time_to_store(lines, CACHED) > bar);
    if (pc_copies_strings())
        changed |= vote(&stores->votes[true], time_to_store(lines, BY_STRINGS) > bar);
    stores->next_trial_ns = now + (changed ? TRIAL_GAP_NS : SETTLED_GAP_NS);
}
