/* What the core assumes of the processor, and the clock. */
#ifndef PYCOLL_MACHINE_H
#define PYCOLL_MACHINE_H

#include <stdint.h>
#include <time.h>

enum {
    PC_LINE = 64,
    PC_PAGE = 4096,
    PC_APART = 128, /* between flags of different writers: processors fetch lines in pairs */
};

/* The clock of Python's time.monotonic. */
static inline int64_t pc_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* One turn of a spin. */
static inline void pc_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Start taking a line back from its last reader, so that a later store need not wait for it. */
static inline void pc_claim(const void *line) {
#if defined(__x86_64__)
    /* The builtin gives this instruction only with -march. */
    __asm__("prefetchw %0" ::"m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

#endif
