"""The datatype of a tensor, or of an array on a device."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._util import dlpack

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


def datatype_of(data: Any) -> MPI.Datatype | str:
    """What mpi4py infers. It takes a type that it does not know, such as bfloat16, for bytes."""
    if not hasattr(data, "__dlpack__"):
        return str(np.dtype(data.__cuda_array_interface__["typestr"]).char)
    try:
        capsule = data.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = data.__dlpack__()
    dtype = dlpack.dtype_in(capsule)
    code, bits, lanes = dtype.code, dtype.bits, dtype.lanes
    kind = _KINDS.get(code)
    if (kind, lanes) == ("f", 2):
        kind, bits, lanes = "c", 2 * bits, 1
    if kind is None or lanes != 1 or bits % 8:
        return MPI.BYTE
    return str(np.dtype(f"{kind}{bits // 8}").char)
