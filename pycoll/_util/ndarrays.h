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

static inline int nd_code_of(PyObject *dtype) {
    PyArray_Descr *descr = (PyArray_Descr *)dtype;
    bool is_number = descr->type_num <= NPY_CLONGDOUBLE || descr->type_num == NPY_HALF;
    return descr->type_num >= 0 && is_number && PyArray_ISNBO(descr->byteorder) ? descr->type_num
                                                                                : -1;
}

static inline PyObject *nd_dtype(PyObject *array) { return (PyObject *)PyArray_DESCR(ND(array)); }
static inline int64_t nd_itemsize(PyObject *dtype) { return ((PyArray_Descr *)dtype)->elsize; }
static inline int nd_ndim(PyObject *array) { return PyArray_NDIM(ND(array)); }
static inline int64_t *nd_dims(PyObject *array) { return (int64_t *)PyArray_DIMS(ND(array)); }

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

static inline bool nd_is_void(PyObject *dtype) {
    return ((PyArray_Descr *)dtype)->type_num == NPY_VOID;
}

static inline int64_t nd_size(PyObject *array) {
    int64_t size = 1;
    for (int axis = 0; axis < nd_ndim(array); axis++) size *= nd_dims(array)[axis];
    return size;
}

static inline int64_t nd_nbytes(PyObject *array) {
    return array == Py_None ? 0 : nd_size(array) * nd_itemsize(nd_dtype(array));
}

#endif
