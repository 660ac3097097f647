"""Ufuncs that are made at run time and have one loop, as numba's are."""

import ctypes
from ctypes import c_char_p, c_double, c_int, c_void_p, py_object

import numpy as np
from numpy._core import _multiarray_umath

_FROM_FUNC_AND_DATA, _LOOP_ON_DOUBLES = 1, 15  # in NumPy's table of functions
_table = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)(_multiarray_umath._UFUNC_API, None)
_make = ctypes.PYFUNCTYPE(py_object, *[c_void_p] * 3, *[c_int] * 4, c_char_p, c_char_p, c_int)(
    _table[_FROM_FUNC_AND_DATA]
)
_kept = []  # a ufunc only points to these


def ufunc_of(name, function):
    callback = ctypes.CFUNCTYPE(c_double, c_double, c_double)(function)
    loops = (c_void_p * 1)(_table[_LOOP_ON_DOUBLES])
    data = (c_void_p * 1)(ctypes.cast(callback, c_void_p))
    types, spelled = bytes([np.dtype(float).num] * 3), name.encode()
    _kept.append((callback, loops, data, types, spelled))
    return _make(loops, data, types, 1, 2, 1, -1, spelled, None, 0)
