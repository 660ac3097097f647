"""The rules for arguments: what counts as an array, and where a result goes."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from pycoll._protocols import LateError
from pycoll.ops import DType
from pycoll.transport.signals import Array

PYTHON_NUMBERS = (bool, int, float, complex)
_DLPACK_CPU = (1, 3)  # ordinary, and pinned for CUDA


def is_number(x: object) -> bool:
    return isinstance(x, (*PYTHON_NUMBERS, np.generic))


def on_device(x: Any) -> bool:
    """Whether `x` lies in memory that the processor cannot read."""
    if hasattr(x, "__dlpack_device__"):
        return x.__dlpack_device__()[0] not in _DLPACK_CPU
    return hasattr(x, "__cuda_array_interface__")


def as_array(x: Any, name: str = "x") -> Array:
    """View `x` as an ndarray, without a copy where it has memory of its own."""
    array = x if type(x) is np.ndarray else _convert(x, name)
    if array.dtype.hasobject:
        found = f"dtype {array.dtype}" if isinstance(x, np.ndarray) else f"type {type(x).__name__}"
        raise TypeError(
            f"{name} of {found} holds Python objects, not fixed-size values; convert it to a "
            "numeric or fixed-width dtype, or use the _object calls, such as bcast_object"
        )
    return array


def _convert(x: Any, name: str) -> Array:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(x, masked.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask would be lost; pass {name}.filled(value), or "
            "its data and its mask in two calls"
        )
    if isinstance(x, np.ndarray | np.generic | list | tuple):
        return np.asarray(x)
    if on_device(x):
        raise TypeError(f"{name} is in a device's memory; copy it to the host first")
    if hasattr(x, "__dlpack__"):
        return np.from_dlpack(x)
    try:
        return np.asarray(memoryview(x))
    except (TypeError, ValueError, BufferError):
        return np.asarray(x)


@functools.lru_cache(maxsize=256)
def _native(dtype: DType) -> DType:
    swapped = dtype.newbyteorder("=")
    return dtype if swapped == dtype else swapped


def native(dtype: DType) -> DType:
    # `isnative` overlooks a field that is an array of swapped values.
    return dtype if dtype.isnative and dtype.names is None else _native(dtype)


def plain(array: Array) -> Array:
    """The same values, C-contiguous, aligned and in native byte order; a copy only if need be."""
    flags, dtype = array.flags, native(array.dtype)
    if flags.c_contiguous and flags.aligned and dtype == array.dtype:
        return array
    return np.array(array, dtype, order="C")


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None


def rank_in(size: int, value: Any, name: str = "root") -> int:
    rank = integer(value, name)
    if not 0 <= rank < size:
        raise ValueError(f"{name} {rank} is out of range: the ranks are 0 to {size - 1}")
    return rank


def to_front(array: Array, axis: Any) -> tuple[Array, int]:
    """The array with `axis` first, and that axis counted from the left."""
    axis = integer(axis, "axis")
    if not array.ndim:
        raise ValueError(f"x is the scalar {array}, which has no axis to split")
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"axis {axis} is out of range for x of shape {array.shape}")
    axis %= array.ndim
    return (np.moveaxis(array, axis, 0) if axis else array), axis


def counts_for(size: int, counts: Any) -> tuple[int, ...]:
    if not isinstance(counts, Iterable):
        raise TypeError(f"counts must be a sequence of {size} integers, not {counts!r}")
    listed = tuple(integer(count, "each of counts") for count in counts)
    if len(listed) != size:
        raise ValueError(f"counts has {len(listed)} entries, but there are {size} ranks")
    if min(listed) < 0:
        raise ValueError(f"counts has the negative entry {min(listed)}")
    return listed


def require_total(counts: tuple[int, ...], rows: int) -> None:
    if sum(counts) != rows:
        raise ValueError(f"counts add up to {sum(counts)}, but x has length {rows}")


class Destination:
    """The caller's `out`, which may be `None`, strided, byte-swapped, or overlap the input."""

    def __init__(self, out: Any, name: str = "out") -> None:
        self.out, self._name = out, name
        self.array: Array | None = None
        if out is None:
            return
        if isinstance(out, list | tuple | str) or is_number(out):
            raise TypeError(f"{name} must be an array to write into, not a {type(out).__name__}")
        self.array = array = as_array(out, name)
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only: {array.dtype}{list(array.shape)}")
        if type(out) is not np.ndarray and array.flags.owndata and array is not out:
            if not np.may_share_memory(array, as_array(out, name)):
                raise TypeError(f"{name} of type {type(out).__name__} cannot be written in place")
        if 0 in array.strides and array.size:
            if any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)):
                raise ValueError(f"{name} is a broadcast view, whose elements share memory")

    def misfit(self, shape: tuple[int, ...], dtype: DType) -> ValueError | None:
        array, name = self.array, self._name
        if array is not None and array.shape != shape:
            return ValueError(f"{name} has shape {array.shape}, but the result has shape {shape}")
        if array is not None and array.dtype != dtype and native(array.dtype) != native(dtype):
            return ValueError(f"{name} has dtype {array.dtype}, but the result has dtype {dtype}")
        return None

    def require(self, shape: tuple[int, ...], dtype: DType) -> None:
        if error := self.misfit(shape, dtype):
            raise error

    def require_scalar(self) -> None:
        """Its dtype can be judged only once the ranks' values have been promoted."""
        if self.array is not None:
            self.require((), self.array.dtype)

    def is_exactly(self, source: Array) -> bool:
        """Whether `out` is the very memory of a plain `source`, so that a call works in place."""
        array = self.array
        return array is source or (
            array is not None
            and (array.shape, array.strides, array.dtype)
            == (source.shape, source.strides, source.dtype)
            and np.may_share_memory(array, source)
            and array.ctypes.data == source.ctypes.data
        )

    def place(
        self, shape: tuple[int, ...], dtype: DType, source: Array | None, axis: int = 0
    ) -> Array:
        """A plain array for a result with `axis` in front: `out` itself, if that will do."""
        array = self.array
        if array is not None and not axis and array.shape == shape and array.dtype == dtype:
            flags = array.flags
            if flags.c_contiguous and flags.aligned:
                if source is None or not np.may_share_memory(array, source):
                    return array
        return np.empty(shape, dtype)

    def deliver(self, result: Array, axis: int = 0, like: DType | None = None) -> Any:
        """What the call returns. Without `out`, the result takes the byte order of `like`."""
        if result is self.array:
            return self.out
        if axis:
            result = np.moveaxis(result, 0, axis)
        if self.array is None:
            dtype = like if like is not None and native(like) == result.dtype else result.dtype
            return np.asarray(result, dtype, order="C")
        if error := self.misfit(result.shape, result.dtype):
            raise LateError(error)
        self.array[...] = result
        return self.out

    def deliver_scalar(self, value: Any) -> Any:
        if self.array is None or value is None:
            return value
        weak = not isinstance(value, np.generic)  # a Python number fits any dtype that holds it
        if weak and np.result_type(value, self.array.dtype) == native(self.array.dtype):
            try:
                return self.deliver(np.array(value, self.array.dtype))
            except OverflowError as error:
                raise LateError(
                    ValueError(f"{self._name} cannot hold the result: {error}")
                ) from None
        return self.deliver(np.asarray(value))
