"""Viewing a DLPack tensor where NumPy alone falls short.

NumPy has no bfloat16, and it makes the view read-only if it is version 2.0, or if the exporter is
from before DLPack 1.0.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from pycoll._util.ndarrays import Array

# In dlpack.h: where a DLTensor has its dtype, and the versioned wrapper its flags and its DLTensor.
_DTYPE_AT, _FLAGS_AT, _TENSOR_AT = 20, 24, {b"dltensor": 0, b"dltensor_versioned": 32}
_READ_ONLY_OR_COPIED = 3
_UINT, _BFLOAT = 1, 4
_CPU = (1, 3)  # ordinary, and pinned for CUDA
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def on_device(x: Any) -> bool:
    """Whether `x` lies in memory that the processor cannot read."""
    if hasattr(x, "__dlpack_device__"):
        return x.__dlpack_device__()[0] not in _CPU
    return hasattr(x, "__cuda_array_interface__")


class DataType(ctypes.Structure):
    _fields_ = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))


def dtype_in(capsule: Any) -> DataType:
    """Where it lies, so it is valid only while the capsule is."""
    name = _name_of(capsule)
    return DataType.from_address(_pointer_of(capsule, name) + _TENSOR_AT[name] + _DTYPE_AT)


def _is_writable(capsule: Any) -> bool:
    name = _name_of(capsule)
    if not _TENSOR_AT[name]:  # such a capsule cannot say otherwise, so only writable data is in one
        return True
    flags = ctypes.c_uint64.from_address(_pointer_of(capsule, name) + _FLAGS_AT)
    return not flags.value & _READ_ONLY_OR_COPIED


class _Exporter:
    """Passes a tensor on to NumPy, with bfloat16 as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.is_bfloat16 = self.is_writable = False

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        dtype, self.is_writable = dtype_in(capsule), _is_writable(capsule)
        if (dtype.code, dtype.bits) == (_BFLOAT, 16):
            dtype.code, self.is_bfloat16 = _UINT, True
        return capsule


def is_lazy(tensor: Any) -> bool:
    """Whether torch has yet to negate or conjugate what lies in memory. DLPack cannot say so."""
    return hasattr(tensor, "resolve_neg") and bool(tensor.is_neg() or tensor.is_conj())


def view(tensor: Any) -> Array:
    """Its values: where they lie, unless it is lazy."""
    return _view(tensor.resolve_conj().resolve_neg() if is_lazy(tensor) else tensor)


def _view(tensor: Any) -> Array:
    try:
        array: Array = np.from_dlpack(tensor)
    except (RuntimeError, BufferError):  # its dtype, or something that is raised again below
        pass
    else:
        if array.flags.writeable and not array.flags.owndata:
            return array
    exporter = _Exporter(tensor)
    array = np.from_dlpack(exporter)
    if array.flags.owndata and array.size:  # for a null pointer, NumPy allocates
        raise TypeError(
            f"this {type(tensor).__name__} has no memory of its own; pass a plain tensor, such as "
            "its clone() or to_local()"
        )
    if exporter.is_writable and not array.flags.writeable:
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return array.view(bfloat16()) if exporter.is_bfloat16 else array


def bfloat16() -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("a bfloat16 tensor needs ml_dtypes: pip install ml_dtypes") from None
    return ml_dtypes.bfloat16
