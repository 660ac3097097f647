"""Tensors as arrays on the same memory, and torch's ops as pycoll's."""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch.distributed import ReduceOp

from pycoll._util import dlpack
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, DType

_OPS = {
    "SUM": "sum",
    "AVG": "mean",
    "PRODUCT": "prod",
    "MIN": "min",
    "MAX": "max",
    "BAND": "and",
    "BOR": "or",
    "BXOR": "xor",
}
_BY_NUMBER = {hash(ReduceOp(getattr(ReduceOp, name))): op for name, op in _OPS.items()}
_STRIDED = torch.strided


@functools.cache
def _dtype_of(kind: torch.dtype) -> DType:
    name = str(kind).removeprefix("torch.")
    if name.startswith("q"):
        raise TypeError(f"pycoll cannot move quantized tensors ({kind}); pass their int_repr()")
    if name in np.sctypeDict and np.dtype(name).kind in "biufc" and np.dtype(name).isbuiltin == 1:
        return np.dtype(name)
    raw = np.dtype(f"u{kind.itemsize}")
    # Other types that NumPy lacks, such as float8, become records: they move, but do not fold.
    return np.dtype(dlpack.bfloat16() if name == "bfloat16" else [(name, raw)])


def array_of(tensor: torch.Tensor) -> Array:
    """Flat, if the tensor is contiguous. It keeps the tensor's memory alive.

    `Tensor.numpy` would forbid the storage ever to be resized, which FSDP does at each step.
    """
    if not tensor.is_cpu or tensor.layout is not _STRIDED or tensor.is_conj() or tensor.is_neg():
        raise _unfit(tensor)
    dtype, address = _dtype_of(tensor.dtype), tensor.data_ptr()
    if not address:
        return _without_memory(tensor, dtype)
    if tensor.is_contiguous():
        return nd.at(address, dtype, (tensor.numel(),), None, tensor.untyped_storage())
    strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
    return nd.at(address, dtype, tensor.shape, strides, tensor.untyped_storage())


def _without_memory(tensor: torch.Tensor, dtype: DType) -> Array:
    if not tensor.numel():
        return np.empty(0, dtype)
    if hasattr(tensor, "trigger_wait"):  # the result of a functional collective
        return array_of(tensor.trigger_wait())
    raise TypeError(
        f"this {type(tensor).__name__} has no memory of its own; for a DTensor, pass to_local()"
    )


def _unfit(tensor: torch.Tensor) -> TypeError:
    if not tensor.is_cpu:
        return TypeError(
            f"pycoll moves tensors on the CPU, not on {tensor.device}; "
            'make a group for those, as with new_group(backend="nccl")'
        )
    if tensor.layout is not _STRIDED:
        return TypeError(
            f"this call cannot take a tensor of layout {tensor.layout}; pass to_dense(). "
            "Only all_reduce takes sparse tensors, and only torch.sparse_coo"
        )
    return TypeError(
        "the tensor is a lazy conjugate or negation; pass resolve_conj().resolve_neg()"
    )


def op_for(op: ReduceOp, dtype: DType) -> str:
    name = _BY_NUMBER.get(hash(op))  # which is `op.op.value`, in a third of the time
    if name is None:
        raise ValueError(f"pycoll takes the ops {', '.join(_OPS)}, not {op.op.name}")
    if dtype.kind == "b":
        if name == "mean":
            raise TypeError("AVG needs a tensor of numbers, not of bool")
        if name == "sum":  # as in torch, where True + True is True
            return "any"
    elif dtype.names:
        raise TypeError(f"pycoll cannot reduce {dtype.names[0]}; convert the tensor first")
    return name
