"""The datatype of an object that NumPy cannot view: one on a device, above all."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

import numpy as np
from mpi4py import MPI

# In dlpack.h: where a DLTensor has its dtype, and where the versioned wrapper has the DLTensor.
_DTYPE_AT, _TENSOR_AT = 20, {b"dltensor": 0, b"dltensor_versioned": 32}
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def datatype_of(data: Any) -> MPI.Datatype | str:
    """What mpi4py infers. It takes a type that it does not know, such as bfloat16, for bytes."""
    if not hasattr(data, "__dlpack__"):
        return str(np.dtype(data.__cuda_array_interface__["typestr"]).char)
    try:
        capsule = data.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = data.__dlpack__()
    name = _name_of(capsule)
    at = _pointer_of(capsule, name) + _TENSOR_AT[name] + _DTYPE_AT
    code, bits, lanes = struct.unpack("BBH", ctypes.string_at(at, 4))
    kind = _KINDS.get(code)
    if (kind, lanes) == ("f", 2):
        kind, bits, lanes = "c", 2 * bits, 1
    if kind is None or lanes != 1 or bits % 8:
        return MPI.BYTE
    return str(np.dtype(f"{kind}{bits // 8}").char)
