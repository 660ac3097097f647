/* Copying between a strided array and packed bytes. NumPy's way takes 200 ns to get going. */
#ifndef PYCOLL_SLABS_H
#define PYCOLL_SLABS_H

#include "ndarrays.h"

/* A block of an array, with neighbouring axes merged where that changes no address. */
typedef struct {
    char *start;
    int64_t run; /* the bytes that lie together */
    int ndim;    /* at least two, the innermost first */
    int64_t dims[NPY_MAXDIMS + 2], strides[NPY_MAXDIMS + 2];
    int64_t nbytes;
} nd_slab;

static inline void nd_find_slab(nd_slab *slab, PyObject *array, int axis, int64_t start,
                                int64_t length) {
    const npy_intp *strides = PyArray_STRIDES(ND(array));
    slab->start = nd_data(array) + (axis < 0 ? 0 : start * strides[axis]);
    slab->nbytes = slab->run = nd_itemsize(nd_dtype(array));
    int n = 0;
    for (int a = nd_ndim(array) - 1; a >= 0; a--) {
        int64_t dim = a == axis ? length : nd_dims(array)[a];
        slab->nbytes *= dim;
        if (dim == 1) continue;
        if (!n && strides[a] == slab->run) {
            slab->run *= dim;
        } else if (n && strides[a] == slab->strides[n - 1] * slab->dims[n - 1]) {
            slab->dims[n - 1] *= dim;
        } else {
            slab->dims[n] = dim;
            slab->strides[n++] = strides[a];
        }
    }
    for (; n < 2; n++) slab->dims[n] = 1, slab->strides[n] = 0;
    slab->ndim = n;
}

/* The two innermost axes. With a constant `run`, each copy is a load and a store. */
static inline __attribute__((always_inline)) char *
nd_copy_plane(const nd_slab *slab, char *plane, char *packed, int64_t run, bool unpacks) {
    const int64_t rows = slab->dims[1], row_stride = slab->strides[1];
    const int64_t columns = slab->dims[0], stride = slab->strides[0];
    for (int64_t row = 0; row < rows; row++) {
        char *at = plane + row * row_stride;
#pragma GCC unroll 4
        for (int64_t column = 0; column < columns; column++, at += stride, packed += run)
            memcpy(unpacks ? at : packed, unpacks ? packed : at, run);
    }
    return packed;
}

#define ND_COPY_PLANE(run)                                                                         \
    (unpacks ? nd_copy_plane(slab, plane, packed, run, true)                                       \
             : nd_copy_plane(slab, plane, packed, run, false))

static void nd_copy_slab(const nd_slab *slab, char *packed, bool unpacks) {
    int64_t index[NPY_MAXDIMS + 2];
    for (int a = 2; a < slab->ndim; a++) index[a] = 0;
    char *plane = slab->start;
    for (const char *end = packed + slab->nbytes; packed < end;) {
        packed = slab->run == 8    ? ND_COPY_PLANE(8)
                 : slab->run == 4  ? ND_COPY_PLANE(4)
                 : slab->run == 16 ? ND_COPY_PLANE(16)
                 : slab->run == 2  ? ND_COPY_PLANE(2)
                 : slab->run == 1  ? ND_COPY_PLANE(1)
                                   : ND_COPY_PLANE(slab->run);
        for (int a = 2; a < slab->ndim; a++) {
            bool wraps = ++index[a] == slab->dims[a];
            plane += slab->strides[a] * (wraps ? 1 - slab->dims[a] : 1);
            if (!wraps) break;
            index[a] = 0;
        }
    }
}

#endif
