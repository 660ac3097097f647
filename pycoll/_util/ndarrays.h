/* NumPy's arrays, through its C interface alone: its .pxd files differ between releases.
 *
 * Nothing here calls through NumPy's table of functions, so only ndarrays.pyx has to load that. */
#ifndef PYCOLL_NDARRAYS_H
#define PYCOLL_NDARRAYS_H

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarraytypes.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are read as words");

#define ND(array) ((PyArrayObject *)(array))

/* Not only a record has them: np.dtype((np.int32, fields)) is a number. */
static inline bool nd_has_fields(PyObject *dtype) {
    return PyDataType_ISLEGACY((PyArray_Descr *)dtype) && ((_PyArray_LegacyDescr *)dtype)->names;
}

static inline int nd_code_of(PyObject *dtype) {
    PyArray_Descr *descr = (PyArray_Descr *)dtype;
    bool is_number = descr->type_num <= NPY_CLONGDOUBLE || descr->type_num == NPY_HALF;
    bool is_plain = PyArray_ISNBO(descr->byteorder) && !nd_has_fields(dtype);
    return descr->type_num >= 0 && is_number && is_plain ? descr->type_num : -1;
}

static inline PyObject *nd_dtype(PyObject *array) { return (PyObject *)PyArray_DESCR(ND(array)); }
static inline int64_t nd_itemsize(PyObject *dtype) { return ((PyArray_Descr *)dtype)->elsize; }
static inline int nd_ndim(PyObject *array) { return PyArray_NDIM(ND(array)); }
static inline int64_t *nd_dims(PyObject *array) { return (int64_t *)PyArray_DIMS(ND(array)); }
static inline char nd_kind(PyObject *dtype) { return ((PyArray_Descr *)dtype)->kind; }

static inline int64_t *nd_strides(PyObject *array) { return (int64_t *)PyArray_STRIDES(ND(array)); }

static inline char *nd_data(PyObject *array) {
    return array == Py_None ? NULL : PyArray_BYTES(ND(array));
}

static inline bool nd_is_packed(PyObject *array) {
    return PyArray_CHKFLAGS(ND(array), NPY_ARRAY_CARRAY_RO);
}

static inline bool nd_is_writable(PyObject *array) {
    return PyArray_CHKFLAGS(ND(array), NPY_ARRAY_WRITEABLE);
}

static inline bool nd_has_form(PyObject *array, PyObject *dtype, int ndim, const int64_t *dims) {
    if (nd_dtype(array) != dtype || nd_ndim(array) != ndim || !nd_is_packed(array)) return false;
    for (int axis = 0; axis < ndim; axis++)
        if (nd_dims(array)[axis] != dims[axis]) return false;
    return true;
}

static inline bool nd_is_plainly_native(PyObject *dtype) {
    PyArray_Descr *descr = (PyArray_Descr *)dtype;
    return PyArray_ISNBO(descr->byteorder) && descr->type_num != NPY_VOID && !nd_has_fields(dtype);
}

static inline bool nd_holds_objects(PyObject *dtype) {
    return ((PyArray_Descr *)dtype)->flags & NPY_ITEM_HASOBJECT;
}

static inline int64_t nd_size(PyObject *array) {
    int64_t size = 1;
    for (int axis = 0; axis < nd_ndim(array); axis++) size *= nd_dims(array)[axis];
    return size;
}

static inline int64_t nd_nbytes(PyObject *array) {
    return array == Py_None ? 0 : nd_size(array) * nd_itemsize(nd_dtype(array));
}

/* Its elements lie in [*low, *high). */
static inline void nd_find_bounds(PyObject *array, intptr_t *low, intptr_t *high) {
    *low = (intptr_t)nd_data(array);
    if (nd_is_packed(array) || !nd_size(array)) {
        *high = *low + nd_nbytes(array);
        return;
    }
    *high = *low + nd_itemsize(nd_dtype(array));
    for (int axis = 0; axis < nd_ndim(array); axis++) {
        int64_t reach = (nd_dims(array)[axis] - 1) * nd_strides(array)[axis];
        *(reach < 0 ? low : high) += reach;
    }
}

static inline bool nd_overlap(PyObject *first, PyObject *second) {
    intptr_t first_low, first_high, second_low, second_high;
    nd_find_bounds(first, &first_low, &first_high);
    nd_find_bounds(second, &second_low, &second_high);
    return first_low < second_high && second_low < first_high;
}

static inline bool nd_coincide(PyObject *first, PyObject *second) {
    if (nd_data(first) != nd_data(second) || nd_nbytes(first) != nd_nbytes(second)) return false;
    if (nd_is_packed(first) && nd_is_packed(second)) return true;
    if (nd_ndim(first) != nd_ndim(second)) return false;
    for (int axis = 0; axis < nd_ndim(first); axis++) {
        int64_t length = nd_dims(first)[axis];
        if (length != nd_dims(second)[axis]) return false;
        if (length > 1 && nd_strides(first)[axis] != nd_strides(second)[axis]) return false;
    }
    return true;
}

#endif
