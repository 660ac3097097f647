/* Loops that change an array's dtype. */
#ifndef PYCOLL_CONVERT_H
#define PYCOLL_CONVERT_H

#include <stddef.h>

/* Where the source is floating point it is first divided by `divisor`. */
typedef void pc_convert(void *into, const void *source, size_t count, double divisor);

/* By a name such as "float16_to_float32". NULL if there is none. */
pc_convert *pc_find_convert(const char *name);

#endif
