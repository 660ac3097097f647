"""mpi4py's buffer specifications, as runs of bytes."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import operator
import struct
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from mpi4py import MPI

from pycoll._runtime.buffers import on_device
from pycoll._util.ndarrays import Bytes

_DLPACK_DTYPE_AT = 20
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


def _is_type(value: Any) -> bool:
    return isinstance(value, MPI.Datatype | str)


def _fields(spec: Any, vector: bool) -> tuple[Any, Any, Any, Any]:
    """The buffer, counts, displacements and datatype; `None` for those left out."""
    if not isinstance(spec, list | tuple):
        return spec, None, None, None
    if not 2 <= len(spec) <= 4:
        raise ValueError("message: expecting 2 to 4 items")
    if len(spec) == 4:
        return spec[0], spec[1], spec[2], spec[3]
    if len(spec) == 2 and _is_type(spec[1]):
        return spec[0], None, None, spec[1]
    counts, displacements = spec[1], None
    # A list of two counts is told from (counts, displacements) only by being no tuple.
    if isinstance(counts, tuple) or (not vector and isinstance(counts, list)):
        counts, displacements = counts
    return spec[0], counts, displacements, spec[2] if len(spec) == 3 else None


def _typecode(data: Any) -> str:
    if isinstance(data, MPI.buffer):
        return "B"
    with contextlib.suppress(TypeError):
        return memoryview(data).format
    if hasattr(data, "__cuda_array_interface__"):
        return str(np.dtype(data.__cuda_array_interface__["typestr"]).char)
    # NumPy would refuse a device's tensor, so read the type out of the DLTensor itself.
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = data.__dlpack__()
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    code, bits, lanes = struct.unpack("BBH", ctypes.string_at(tensor + _DLPACK_DTYPE_AT, 4))
    if lanes != 1:  # mpi4py takes pairs of floats for complex numbers, and the rest for bytes
        return (
            str(np.dtype(f"c{bits // 4}").char)
            if (_DLPACK_KINDS.get(code), lanes) == ("f", 2)
            else "B"
        )
    return str(np.dtype(f"{_DLPACK_KINDS[code]}{bits // 8}").char)


class Message:
    """A specification cut into blocks, as the call that it was given to cuts it."""

    def __init__(self, spec: Any, blocks: int = 1, *, writable: bool, vector: bool = False) -> None:
        self._data, counts, displacements, datatype = _fields(spec, vector)
        absolute = self._data is None or self._data is MPI.BOTTOM
        memory = (
            MPI.buffer() if absolute else MPI.buffer.frombuffer(self._data, readonly=not writable)
        )
        if datatype is None:
            datatype = "B" if absolute else _typecode(self._data)
        self.datatype: MPI.Datatype = (
            MPI.Datatype.fromcode(datatype) if isinstance(datatype, str) else datatype
        )
        lower, extent = self.datatype.Get_extent()
        self.counts, self._starts = (_vector if vector else _even)(
            len(memory), extent, blocks, counts, displacements
        )
        size = self.datatype.Get_size()
        self.lengths = [count * size for count in self.counts]
        ends = [start + count for start, count in zip(self._starts, self.counts, strict=True)]
        dense = self.datatype.is_predefined and (lower, extent) == (0, size)
        self._bytes: Bytes | None = None
        if not sum(self.lengths):
            self._bytes = np.empty(0, np.uint8)
        elif dense and not absolute and not on_device(self._data) and self._starts[1:] == ends[:-1]:
            if not 0 <= self._starts[0] <= ends[-1] <= len(memory) // size:
                raise ValueError(
                    f"message: {ends[-1]} items do not fit a buffer of {len(memory)} bytes"
                )
            self._bytes = np.frombuffer(cast(bytes, memory), np.uint8)[
                self._starts[0] * size : ends[-1] * size
            ]

    def _block(self, index: int) -> Any:
        # As a vector's block, whose displacement may be anything.
        return [self._data, [self.counts[index]], [self._starts[index]], self.datatype]

    def _spans(self) -> list[slice]:
        ends = itertools.accumulate(self.lengths)
        return [slice(end - length, end) for length, end in zip(self.lengths, ends, strict=True)]

    def read(self, alone: MPI.Intracomm, only: int | None = None) -> Bytes:
        """The blocks' bytes, or one block's. MPI packs what is not simply a run of host memory."""
        spans = self._spans()
        data = self._bytes
        if data is None:
            data = np.empty(sum(self.lengths), np.uint8)
            for index in range(len(spans)) if only is None else [only]:
                alone.Scatterv(self._block(index), [data[spans[index]], MPI.PACKED])
        return data if only is None else data[spans[only]]

    @contextlib.contextmanager
    def writing(self, alone: MPI.Intracomm) -> Iterator[Bytes]:
        if self._bytes is not None:
            yield self._bytes
            return
        data = np.empty(sum(self.lengths), np.uint8)
        yield data
        for index, span in enumerate(self._spans()):
            alone.Gatherv([data[span], MPI.PACKED], self._block(index))


def _even(
    nbytes: int, extent: int, blocks: int, count: Any, displacement: Any
) -> tuple[list[int], list[int]]:
    start = 0 if displacement is None else operator.index(displacement)
    if start < 0 or start * extent > nbytes:
        raise ValueError(f"message: displacement {start} is out of bounds")
    if count is None:
        items = _items(nbytes - start * extent, extent)
        if items % blocks:
            raise ValueError(
                f"message: cannot infer count, {items} entries do not make {blocks} blocks"
            )
        count = items // blocks
    if (count := operator.index(count)) < 0:
        raise ValueError(f"message: negative count {count}")
    return [count] * blocks, [start + count * block for block in range(blocks)]


def _vector(
    nbytes: int, extent: int, blocks: int, counts: Any, displacements: Any
) -> tuple[list[int], list[int]]:
    if counts is None:
        each, extra = divmod(_items(nbytes, extent), blocks)
        counts = [each + (block < extra) for block in range(blocks)]
    elif not hasattr(counts, "__len__"):
        counts = [counts] * blocks
    counts = integers(counts, blocks)
    if displacements is None:
        displacements = [0, *itertools.accumulate(counts[:-1])]
    elif not hasattr(displacements, "__len__"):
        displacements = [displacements * block for block in range(blocks)]
    return counts, integers(displacements, blocks)


def integers(values: Any, length: int) -> list[int]:
    if len(values) != length:
        raise ValueError(f"expecting {length} items, got {len(values)}")
    return [operator.index(value) for value in values]


def _items(nbytes: int, extent: int) -> int:
    if nbytes and (extent <= 0 or nbytes % extent):
        raise ValueError(
            f"message: cannot infer count, {nbytes} bytes are no multiple of extent {extent}"
        )
    return nbytes // extent if nbytes else 0


def is_in_place(spec: Any) -> bool:
    return spec is None or spec is MPI.IN_PLACE
