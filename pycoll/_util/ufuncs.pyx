"""The loops of `ufuncs.h` as ufuncs. `ufuncs.py` says what they are for."""

cdef extern from "ufuncs.h":
    enum: PC_UFUNC_COUNT
    object pc_make_ufunc(int)
    int PyUFunc_ImportUFuncAPI() except -1

PyUFunc_ImportUFuncAPI()
BY_NAME = {made.__name__: made for made in [pc_make_ufunc(index) for index in range(PC_UFUNC_COUNT)]}
