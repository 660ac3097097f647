"""What compiled code asks of NumPy arrays, in plain Python.

`ndarrays.pyx` is the same in C. There, `Words` is an `int64_t *`: it holds no reference to its
array and has no length, so it is only ever indexed.
"""

from __future__ import annotations

import struct
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
DType: TypeAlias = np.dtype[Any]
Words: TypeAlias = Any

_BY_CODE: dict[int, DType] = {
    np.dtype(letter).num: np.dtype(letter) for letter in "?bBhHiIlLqQefdgFDG"
}


def is_array(x: object) -> bool:
    """An ndarray, and not of a subclass."""
    return type(x) is np.ndarray


def is_packed(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def is_simple(x: Any) -> bool:
    """A packed ndarray of one of NumPy's own number types, in native byte order."""
    return is_array(x) and is_packed(x) and code_of(x.dtype) >= 0


def is_writable(array: Array) -> bool:
    return array.flags.writeable


def ndim(array: Array) -> int:
    return array.ndim


def dims(array: Array) -> Words:
    return array.shape


def strides(array: Array) -> Words:
    return array.strides


def start_of(array: Array) -> int:
    """The address of its first element."""
    return array.ctypes.data


def size(array: Array) -> int:
    return array.size


def nbytes(array: Array | None) -> int:
    return 0 if array is None else array.nbytes


def dtype(array: Array) -> DType:
    return array.dtype


def itemsize(kind: DType) -> int:
    return kind.itemsize


def is_plainly_native(kind: DType) -> bool:
    """In native byte order, with no fields that might not be."""
    return kind.isnative and kind.kind != "V" and kind.names is None


def holds_objects(kind: DType) -> bool:
    return kind.hasobject


def unshared(kind: DType) -> DType:
    """Fields can be renamed in place, so a dtype with fields is copied, with those inside it."""
    return kind if kind.names is None else kind.newbyteorder("|")


def code_of(kind: DType) -> int:
    """The number of one of NumPy's own number types, if `is_plainly_native`; otherwise -1."""
    return kind.num if is_plainly_native(kind) and kind.num in _BY_CODE else -1


def dtype_of(code: int) -> DType:
    return _BY_CODE[code]


def overlap(first: Array, second: Array) -> bool:
    """By their bounds alone."""
    return bool(np.may_share_memory(first, second))


def coincide(first: Array, second: Array) -> bool:
    """Whether two arrays are the very same bytes, in the same order."""
    if (start_of(first), first.nbytes) != (start_of(second), second.nbytes):
        return False
    if is_packed(first) and is_packed(second):
        return True
    return first.shape == second.shape and first.squeeze().strides == second.squeeze().strides


def empty(kind: DType, count: int, shape: Words) -> Array:
    return np.empty([shape[axis] for axis in range(count)], kind)


def vector(kind: DType, length: int) -> Array:
    return np.empty(length, kind)


def zero_words(count: int) -> Array:
    return np.zeros(count, np.int64)


def words(array: Array, first: int) -> Words:
    """A packed array's memory, from a word on."""
    return span(array, 8 * first, array.nbytes // 8 * 8 - 8 * first).data.cast("q")


def octets(array: Array) -> Words:
    """A packed array's memory, to be indexed by byte."""
    return span(array, 0, array.nbytes).data


def memory_of(array: Array) -> memoryview | bytes:
    """A packed array's bytes, for as long as the caller keeps the array. If compiled, it copies a
    short one, which is quicker than making a view.
    """
    return span(array, 0, array.nbytes).data


def put_item(into: Array, index: int, source: Words, first: int) -> None:
    """Set an element of a packed vector from the bytes at some word."""
    length = into.itemsize
    span(into, index * length, length).data[:] = read_bytes(source, first, length)


def at(
    start: int, kind: DType, shape: tuple[int, ...], strides: tuple[int, ...] | None, owner: object
) -> Array:
    """The writable memory at an address. It keeps `owner` alive."""
    form = {"shape": shape, "strides": strides, "typestr": f"|V{kind.itemsize}"}
    interface = form | {"data": (start, False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(kind)


def span(array: Array, start: int, length: int) -> Bytes:
    """Some bytes of a packed array."""
    flat = array.reshape(-1).view(np.uint8) if array.nbytes else np.empty(0, np.uint8)
    return flat[start : start + length]


def has_buffer(x: Any) -> bool:
    """Whether its type offers the buffer protocol."""
    try:
        memoryview(x)
    except Exception as error:
        return not isinstance(error, TypeError)
    return True


def of_memory(view: memoryview) -> Bytes | None:
    """Its bytes as they lie, if they are one run."""
    if not view.contiguous:
        return None
    return np.frombuffer(view if view.c_contiguous else np.asarray(view).T.data, np.uint8)


def from_bytes(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


def typed(data: Array, kind: DType, start: int, length: int) -> Array:
    """Some elements of a packed array's memory, as a vector of another dtype."""
    return span(data, start * kind.itemsize, length * kind.itemsize).view(kind)


def copy_bytes(into: Array, source: Array, start: int) -> None:
    """Fill a packed array from the bytes of another."""
    span(into, 0, into.nbytes)[:] = span(source, start, into.nbytes)


def copy_field(into: Array, source: Array, start: int, length: int) -> None:
    """The same few bytes of each item, between two packed arrays that are alike."""
    to, data = (span(x, 0, x.nbytes).reshape(-1, x.itemsize) for x in (into, source))
    to[:, start : start + length] = data[:, start : start + length]


def choose_bytes(into: Array, flags: Array, yes: int, no: int) -> None:
    """`np.where` for packed arrays of bytes, which NumPy does not vectorize."""
    into.reshape(-1)[:] = np.where(flags, yes, no)


def put_bytes(into: Array, start: int, source: Array | None) -> None:
    """Copy a packed array among the bytes of another."""
    if source is not None:
        copy_bytes(span(into, start, source.nbytes), source, 0)


def blank(length: int) -> Bytes:
    """A vector of bytes that is only for its length, and takes no memory."""
    return np.broadcast_to(np.uint8(), length)


def new_bytes(length: int, is_writable: bool) -> Any:
    """A `bytearray`, or `bytes` of more than one, that is yet to be filled."""
    return bytearray(length) if is_writable else bytes(length)


def of_bytes(data: Any) -> Bytes:
    """What `new_bytes` gave, as an array to fill."""
    return at(start_of(np.frombuffer(data, np.uint8)), np.dtype(np.uint8), (len(data),), None, data)


def copy_line(into: Words, first: int, source: Words) -> None:
    """Eight words."""
    into[first : first + 8] = source[:8]


def read_bytes(source: Words, first: int, length: int) -> bytes:
    return bytes(source[first:].cast("B")[:length])


def write_bytes(into: Words, first: int, data: bytes) -> None:
    into[first:].cast("B")[: len(data)] = data


def join(head: Words, count: int, array: Array | None) -> bytes:
    """Some words, and then a packed array."""
    return read_bytes(head, 0, 8 * count) + (b"" if array is None else array.tobytes())


def bits_of(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def float_of(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


def is_scalar(x: object) -> bool:
    """One of NumPy's."""
    return isinstance(x, np.generic)


def store_scalar(scalar: Any, into: Words, first: int) -> int:
    """Put a NumPy scalar into two words, and return its dtype's code; -1 if it cannot be."""
    code = code_of(scalar.dtype) if scalar.itemsize <= 16 else -1
    if code >= 0:
        write_bytes(into, first, scalar.tobytes().ljust(16, b"\0"))
    return code


def load_scalar(code: int, source: Words, first: int) -> Any:
    return np.frombuffer(read_bytes(source, first, 16), _BY_CODE[code], count=1)[0]
