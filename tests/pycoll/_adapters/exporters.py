"""Stand-ins for other libraries' tensors, which offer their memory through DLPack alone."""

import ctypes

_DTYPE_IN_TENSOR = 20
_TENSOR_IN_VERSIONED = 32
FLOAT, BFLOAT = 2, 4  # DLPack's type codes

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor:
    """An array's memory. `dtype` is DLPack's (code, bits, lanes), for types that NumPy lacks."""

    def __init__(self, array, dtype=None):
        self._array, self._dtype = array, dtype

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self._array.__dlpack__(**options)
        if self._dtype:
            if options.get("max_version"):
                tensor = _pointer_of(capsule, b"dltensor_versioned") + _TENSOR_IN_VERSIONED
            else:
                tensor = _pointer_of(capsule, b"dltensor")
            field = tensor + _DTYPE_IN_TENSOR
            (ctypes.c_uint8 * 2).from_address(field)[:] = self._dtype[:2]
            ctypes.c_uint16.from_address(field + 2).value = self._dtype[2]
        return capsule


class OldTensor(Tensor):
    """From before DLPack 1.0, which brought versions and read-only tensors."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__()
