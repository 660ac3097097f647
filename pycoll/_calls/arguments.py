# mypy: no-warn-return-any
"""The rules for arguments: what counts as an array, and where a result goes."""

from __future__ import annotations

import operator
from array import array as stdlib_array
from collections import UserList, deque
from typing import Any

import numpy as np

from pycoll import ops
from pycoll._runtime.call import LateError
from pycoll._util import casts, dlpack, labels, system
from pycoll._util import ndarrays as nd
from pycoll._util.labels import Labels
from pycoll._util.ndarrays import Array, DType, Words
from pycoll.transport import buffers
from pycoll.transport.core.reducer import Reducer

_CACHED_DTYPES = 256
_BARE = frozenset((memoryview, bytes, bytearray, stdlib_array))  # they have no labels to look for
_NUMBER, _WIDE, _TEXT = 1, 2, 4  # in a list. A wide value may change beside one of another kind
_EXACT, _MAX_NDIM = 1 << 53, 64  # a float64 holds every integer below the first
_OVERLAP_WORK: Any = 1000  # solutions that NumPy may try
_OTHER_LISTS = (deque, range, UserList)
_NUMBERS = {np.dtype(code).type: np.dtype(code) for code in "hHiIlLqQefdgFDG"}
_native_records: set[DType] = set()
_index, _asarray, _ndarray = operator.index, np.asarray, np.ndarray


def is_number(x: object) -> bool:
    return not nd.is_array(x) and (nd.is_scalar(x) or isinstance(x, (float, int, complex)))


def as_array(x: Any, name: str) -> Array:
    """View `x` as an ndarray, without a copy where it has memory of its own."""
    array = x if nd.is_array(x) else _convert(x, name)
    if nd.holds_objects(nd.dtype(array)):
        found = f"dtype {array.dtype}" if isinstance(x, _ndarray) else f"type {type(x).__name__}"
        advice = "convert it to a numeric or fixed-width dtype"
        if name == "x":
            advice += (
                ", or use the call's form for objects, such as allreduce_object, bcast_object, "
                "allgather_object or send_object"
            )
        raise TypeError(f"{name} of {found} holds Python objects, not fixed-size values; {advice}")
    return array


def _convert(x: Any, name: str) -> Array:
    if type(x) is memoryview:
        return _asarray(x)
    if isinstance(x, (list, tuple)):
        return _from_list(x, name)
    if isinstance(x, _OTHER_LISTS):
        return _from_list(list(x), name)
    if isinstance(x, str) or (isinstance(x, bytes) and nd.is_scalar(x)):
        casts.require_no_padding(x)
    if is_number(x):
        return _asarray(x)
    if type(x) not in _BARE:
        labels.require_no_mask(x, name)
    if isinstance(x, _ndarray):
        return _asarray(x)
    if dlpack.on_device(x):
        raise TypeError(f"{name} is in a device's memory; copy it to the host first")
    if hasattr(x, "__dlpack__"):
        return dlpack.view(x)
    try:
        return _asarray(memoryview(x))
    except (TypeError, ValueError, BufferError):
        array = _asarray(x)
    if _has_own_dtypes(x):
        casts.require_exact(x, array, f"{name} mixes")
    return array


def _has_own_dtypes(x: Any) -> bool:
    """A table, or a column that may have gaps. NumPy gets it in some one dtype."""
    return hasattr(x, "dtypes") or (
        hasattr(x, "astype") and not isinstance(getattr(x, "dtype", None), np.dtype)
    )


def _from_list(x: Any, name: str) -> Array:
    foreign: list[Any] = []
    found = _survey(x, foreign, _MAX_NDIM)
    for item in foreign:
        labels.require_no_mask(item, f"an item of {name}")
        if _has_own_dtypes(item):
            casts.require_exact(item, _asarray(item), f"an item of {name} mixes")
    if foreign:
        labels.of_items(foreign + [None] * (found != 0), name)
        x = _resolved(x, _MAX_NDIM)
    try:
        array = _asarray(x)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise TypeError(
            f"the items of {name} differ in shape, so they make no array; join them with "
            "np.concatenate (scatter and alltoall take their lengths as counts=), or use the "
            "call's form for objects, such as scatter_object or alltoall_object"
        ) from None
    if foreign or found & _WIDE or (found & _TEXT and found != _TEXT):
        casts.require_exact(x, array, f"{name} mixes")
    return array


def _resolved(x: Any, depth: int) -> Any:
    """A nested list with the values of its lazy tensors, which NumPy cannot read."""
    if depth and isinstance(x, (list, tuple, *_OTHER_LISTS)):
        return [_resolved(item, depth - 1) for item in x]
    return dlpack.view(x) if dlpack.is_lazy(x) else x


def _survey(items: Any, foreign: list[Any], depth: int) -> int:
    """Which kinds of bare values a nested list has. Any other items are added to `foreign`."""
    found = 0
    for item in items:
        if type(item) is float:
            found |= _NUMBER
        elif type(item) is int:
            found |= _NUMBER if 0 <= system.whole_number(item) < _EXACT else _kind_of(item)
        elif isinstance(item, (list, tuple)):
            found |= _survey(item, foreign, depth - 1) if depth else 0
        elif nd.is_array(item) or is_number(item) or isinstance(item, (str, bytes)):
            found |= _kind_of(item)
        elif isinstance(item, _OTHER_LISTS):
            found |= _survey(item, foreign, depth - 1) if depth else 0
        else:
            foreign.append(item)
    return found


def _kind_of(item: Any) -> int:
    if isinstance(item, int):
        return _NUMBER if -_EXACT < item < _EXACT else _WIDE
    if isinstance(item, str):
        return _TEXT | _WIDE if item.endswith("\0") else _TEXT
    if isinstance(item, bytes):
        return _WIDE
    kind = item.dtype.kind if nd.is_array(item) or nd.is_scalar(item) else "f"
    return _TEXT if kind == "U" else _WIDE if kind in "iuSmM" else _NUMBER


def labels_of(x: Any) -> Labels | None:
    """The unit and labels, if any, of an input that `as_array` has accepted."""
    return None if x is None or nd.is_array(x) else _find_labels(x)


def _find_labels(x: Any) -> Labels | None:
    if not isinstance(x, (list, tuple)):
        if type(x) in _BARE or is_number(x):
            return None
        if not isinstance(x, _OTHER_LISTS):
            return labels.of(x) or None
    foreign: list[Any] = []
    _survey(x, foreign, _MAX_NDIM)
    return (labels.of_items(foreign, "x") or None) if foreign else None


def native(dtype: DType) -> DType:
    """The dtype in native byte order: the very same object, if it is."""
    return dtype if nd.is_plainly_native(dtype) else _made_native(dtype)


def _made_native(dtype: DType) -> DType:
    if dtype in _native_records:
        return dtype
    number = _NUMBERS.get(dtype.type)  # the usual object, which lets a repeat run inline
    if number is not None and dtype.metadata is None and dtype.names is None:
        return number
    # `isnative` overlooks a field that is an array of swapped values.
    converted = dtype.newbyteorder("=")
    if converted != dtype:
        return converted
    if len(_native_records) >= _CACHED_DTYPES:
        _native_records.clear()
    _native_records.add(dtype)
    return dtype


def plain(array: Array) -> Array:
    """The same values, C-contiguous, aligned and in native byte order; a copy only if need be."""
    dtype = native(nd.dtype(array))
    if dtype is not nd.dtype(array):
        return array.astype(dtype, "C")
    if nd.is_packed(array):
        return array
    packed = nd.empty(dtype, nd.ndim(array), nd.dims(array))
    buffers.pack(array, packed)
    return packed


def operand(array: Array) -> Array:
    """The array itself if a call is to read it where it lies, and otherwise `plain` of it."""
    return array if _is_used_as_it_lies(array) and swapped(array) is None else plain(array)


def _is_used_as_it_lies(array: Array) -> bool:
    return nd.is_packed(array) or nd.nbytes(array) >= buffers.MAPPED_FROM_NBYTES


def overlap(first: Array, second: Array) -> bool:
    """False if they are known to share no byte, as two columns of one array do not."""
    if not nd.overlap(first, second):
        return False
    are_packed = nd.is_packed(first) and nd.is_packed(second)
    return are_packed or np.may_share_memory(first, second, _OVERLAP_WORK)


def integer(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    try:
        return _index(value)
    except TypeError:
        if name == "root" and isinstance(value, np.ndarray):  # as in mpi4py's Gather(x, y)
            raise TypeError("root must be an integer; a receive buffer is given as out=") from None
        raise TypeError(f"{name} must be an integer, not {value!r}") from None


def rank_in(size: int, value: Any, name: str) -> int:
    rank = system.whole_number(value)
    if rank < 0:
        rank = system.whole_number(value := integer(value, name))
    if not 0 <= rank < size:
        raise ValueError(f"{name} {value} is out of range: the ranks are 0 to {size - 1}")
    return rank


def axis_of(array: Array, value: Any, name: str) -> int:
    """The axis that `value` names, counted from the left."""
    ndim, quick = nd.ndim(array), system.whole_number(value)
    if 0 <= quick < ndim:
        return quick
    axis = integer(value, name)
    if not ndim:
        raise ValueError(f"x is the scalar {array}, which has no axis to split")
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name} {axis} is out of range for x of shape {array.shape}")
    return axis if axis >= 0 else axis + ndim


def row_length(array: Array, axis: int) -> int:
    """The elements for each index along an axis."""
    length, dims = 1, nd.dims(array)
    for other in range(nd.ndim(array)):
        length *= 1 if other == axis else dims[other]
    return length


def counts_for(size: int, counts: Any) -> list[int]:
    if nd.is_array(counts) and nd.ndim(counts) == 1:
        listed = counts.tolist()
    elif type(counts) is list or hasattr(counts, "__iter__"):
        listed = list(counts)
    else:
        raise TypeError(f"counts must be a sequence of {size} integers, not {counts!r}")
    for index, count in enumerate(listed):
        if system.whole_number(count) < 0:
            listed[index] = count = integer(count, "each of counts")
            if count < 0:
                raise ValueError(f"counts has the negative entry {count}")
    if len(listed) != size:
        raise ValueError(f"counts has {len(listed)} entries, but there are {size} ranks")
    return listed


def require_total(counts: list[int], rows: int) -> None:
    total = 0
    for count in counts:
        total += count
    if total != rows:
        raise ValueError(f"counts add up to {total}, but x has length {rows}")


# Where results go. The caller's `out` may be strided or byte-swapped, or overlap the input.


def target_of(out: Any, name: str) -> Array | None:
    """`out` as an ndarray to write into."""
    if out is None or (nd.is_simple(out) and nd.is_writable(out)):
        return out
    if isinstance(out, (list, tuple, str)) or is_number(out):
        raise TypeError(f"{name} must be an array to write into, not a {type(out).__name__}")
    array = as_array(out, name)
    if not nd.is_writable(array):
        raise ValueError(f"{name} is read-only: {array.dtype}{list(array.shape)}")
    if not (isinstance(out, _ndarray) or type(out) in _BARE) and nd.size(array):
        _require_own_memory(out, array, name)
    if not nd.is_packed(array) and 0 in array.strides and nd.size(array):
        for length, stride in zip(array.shape, array.strides, strict=True):
            if length > 1 and not stride:
                raise ValueError(f"{name} is a broadcast view, whose elements share memory")
    return array


def _require_own_memory(out: Any, array: Array, name: str) -> None:
    """What is written into a copy would be lost."""
    if hasattr(out, "__dlpack__"):
        if dlpack.is_lazy(out):
            raise TypeError(
                f"{name} is a lazy negation or conjugate, which cannot be written in place; pass "
                "its resolve_conj().resolve_neg()"
            )
    elif not np.may_share_memory(array, as_array(out, name)):
        raise TypeError(f"{name} of type {type(out).__name__} cannot be written in place")


def has_shape(array: Array, ndim: int, dims: Words) -> bool:
    if nd.ndim(array) != ndim:
        return False
    own = nd.dims(array)
    for axis in range(ndim):  # noqa: SIM110 (a generator would cost more than the call)
        if own[axis] != dims[axis]:
            return False
    return True


def has_dtype(array: Array, dtype: DType) -> bool:
    return nd.dtype(array) is dtype or nd.dtype(array) == dtype


def misfit(target: Array, dtype: DType, ndim: int, dims: Words) -> ValueError | None:
    if not has_shape(target, ndim, dims):
        shape = tuple([dims[axis] for axis in range(ndim)])
        return ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    if not has_dtype(target, dtype) and native(target.dtype) != native(dtype):
        return ValueError(f"out has dtype {target.dtype}, but the result has dtype {dtype}")
    return None


def place(target: Array | None, dtype: DType, ndim: int, dims: Words, source: Any) -> Array:
    """An array for a result that must lie apart from `source`: the target, if it can."""
    if target is not None and takes(target, dtype, ndim, dims):
        if source is None or not overlap(target, source):
            return target
    return nd.empty(nd.unshared(dtype), ndim, dims)


def takes(target: Array, dtype: DType, ndim: int, dims: Words) -> bool:
    if not (_is_used_as_it_lies(target) and has_shape(target, ndim, dims)):
        return False
    return has_dtype(target, dtype) and (nd.code_of(dtype) >= 0 or not _has_gaps(dtype))


def _has_gaps(dtype: Any) -> bool:
    """Other fields may lie in them, as in `records[["x", "z"]]`, so they are not ours to write."""
    if not dtype.names:
        return False
    fields = [dtype[name] for name in dtype.names]
    covered = sum([field.itemsize for field in fields if not _has_gaps(field.base)])
    return bool(covered < dtype.itemsize)


def deliver(result: Array, target: Array | None, out: Any, like: DType | None) -> Any:
    """What the call returns. Without `out`, the result takes the byte order of `like`."""
    if result is target:
        return out
    if target is None:
        return (
            result
            if like is None or native(like) != result.dtype
            else result.astype(nd.unshared(like))
        )
    error = misfit(target, nd.dtype(result), nd.ndim(result), nd.dims(result))
    if error is not None:
        raise LateError(error)
    dtype = nd.dtype(result)
    if has_dtype(target, dtype) and (nd.code_of(dtype) >= 0 or not _is_assigned(dtype)):
        buffers.unpack(target, result)
    else:
        target[...] = result
    return out


def _is_assigned(dtype: DType) -> bool:
    """Rather than copied as bytes."""
    return nd.holds_objects(dtype) or _has_gaps(dtype)


def swapped(array: Array) -> DType | None:
    """Its dtype, if that is not native."""
    dtype = nd.dtype(array)
    return None if native(dtype) is dtype else dtype


def require_scalar(target: Array | None) -> None:
    """Its dtype can be judged only once the ranks' values have been promoted."""
    if target is not None and nd.ndim(target):
        raise ValueError(f"out has shape {target.shape}, but the result has shape ()")


def deliver_scalar(value: Any, target: Array | None, out: Any) -> Any:
    if target is None or value is None:
        return value
    if is_number(value) and not nd.is_scalar(value):  # it fits any dtype that holds it
        try:
            value = _in_dtype(value, native(target.dtype))
        except (OverflowError, ValueError) as error:
            raise LateError(ValueError(f"the result does not fit out: {error}")) from None
    return deliver(plain(_asarray(value)), target, out, None)


def _in_dtype(number: Any, dtype: DType) -> Any:
    given = _asarray(number)
    if has_dtype(given, dtype) or dtype.kind in "SUM" or dtype.names:
        return given
    if np.result_type(number, dtype) != dtype:
        return given
    return casts.store(given, dtype, "it") if dtype.kind in "fc" else np.array(number, dtype)


def to_accumulator(value: Any, reducer: Reducer, name: str) -> Array:
    """`value` in a reduction's accumulator dtype. It may be rounded to a float, as any operand."""
    array, dtype = as_array(value, name), reducer.accumulator
    if reducer.output is not dtype and reducer.output.kind == "f" and array.dtype.kind in "iuf":
        if _fitted(array, reducer.output) is None:  # float16, whose accumulator holds more
            raise ValueError(f"{name} {value!r} does not fit {reducer.output}")
    if has_dtype(array, dtype):
        return array
    kind = array.dtype.kind
    if kind in "biufc" and reducer.function in ops.LOGICAL:
        return array.astype(dtype)
    if kind in "biuf" and dtype.kind in "biufc":
        converts = kind != "f" or dtype.kind in "fc" or _are_whole(array)
    else:
        converts = np.can_cast(array.dtype, dtype, "same_kind")
    if not converts:
        raise TypeError(f"{name} {value!r} of dtype {array.dtype} does not convert to {dtype}")
    converted = _fitted(array, dtype)
    if converted is None:
        raise ValueError(f"{name} {value!r} does not fit {dtype}")
    return converted


def _fitted(array: Array, dtype: DType) -> Array | None:
    """Most are small numbers, which need no comparing."""
    if array.dtype.kind in "biuf" and dtype.kind in "iufc":
        if np.can_cast(np.min_scalar_type(array), dtype):
            return array.astype(dtype)
    return casts.fitted(array, dtype)


def _are_whole(floats: Array) -> bool:
    return bool(np.all(np.isfinite(floats) & (np.trunc(floats) == floats)))
