/* Loops over elements. Vector instructions are chosen when the process runs, not when it builds. */
#ifndef PYCOLL_KERNELS_H
#define PYCOLL_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* `into` may be `left` or `right` exactly, but may not overlap them otherwise. */
typedef void pc_fold(void *into, const void *left, const void *right, size_t count);

/* Changes dtype. Where the source is floating point it is first divided by `divisor`. */
typedef void pc_convert(void *into, const void *source, size_t count, double divisor);

/* The inner loop of a NumPy ufunc. */
typedef void pc_ufunc_loop(char **operands, const intptr_t *count, const intptr_t *strides,
                           void *data);

/* By names such as "add_float32" and "float16_to_float32". NULL if there is none. */
pc_fold *pc_find_fold(const char *name);
pc_convert *pc_find_convert(const char *name);

/* The widest instruction set that the kernels use on this processor. */
const char *pc_vector_instructions(void);

/* memcpy, for bytes that stay in the cache. The C library picks `rep movsb` for these sizes, which
 * on AMD Zen 3 is ten times slower when the two addresses are nearly equal modulo 4096. */
void pc_copy(void *into, const void *source, size_t nbytes);

/* Copy past the cache. Call pc_stream_done before anyone else may read the bytes. */
void pc_stream(void *into, const void *source, size_t nbytes);
void pc_stream_done(void);

#endif
