# mypy: no-warn-return-any
"""mpi4py's message specifications, read by its rules and with its types of error.

A message that is one run of host memory is viewed where it lies. Any other pays for its own copy.
"""

from __future__ import annotations

import functools
import operator
import sys
import threading
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._adapters.mpi4py import datatypes, exporters
from pycoll._adapters.mpi4py.datatypes import Kind
from pycoll._util import dlpack, system
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, DType
from pycoll.errors import MismatchError
from pycoll.transport.buffers import Buffer
from pycoll.transport.mpi import world

_BYTE = np.dtype(np.uint8)
_IN_PLACE, _BOTTOM, _index = MPI.IN_PLACE, MPI.BOTTOM, operator.index
_NATIVE = "@<" if sys.byteorder == "little" else "@>"
_NOTHING = np.empty(0, np.uint8)
_lock = threading.Lock()


class TruncationError(MismatchError, MPI.Exception, ValueError):
    """More came than a receive buffer holds. Programs may catch it as MPI's error or as ours."""

    def __init__(self, text: str) -> None:
        MPI.Exception.__init__(self, MPI.ERR_TRUNCATE)
        self.args = (text,)

    def __str__(self) -> str:
        return str(self.args[0])

    def __int__(self) -> int:  # mpi4py reads the code from the arguments, which are now the text
        return int(MPI.ERR_TRUNCATE)


class Message(Buffer):
    """Blocks of items in a buffer. Counts and starts are in items, and lengths in bytes."""

    def __init__(self) -> None:
        self.data: Any = None  # as it was given
        self.memory: Any = None  # a packed array of all of it, if the processor can read it
        self.counts: list[int] | None = None  # of a vector's blocks
        self.starts: list[int] | None = None
        self.blocks = self.count = self.start = self.total = self.capacity = 0
        self.reachable = False  # every block lies in `memory`
        self.joined = False  # and each starts where the one before it ends

    # Reading the specification.

    def open(self, data: Any, datatype: Any, writable: bool) -> None:
        self.data = data
        is_ready = nd.is_array(data) and nd.is_packed(data)
        if is_ready and datatype is None:
            is_ready = nd.code_of(nd.dtype(data)) >= 0
        if is_ready and (nd.is_writable(data) or not writable):
            self.memory, self.capacity = data, nd.nbytes(data)
            if datatype is None:
                self.kind: Kind = datatypes.of_number(nd.code_of(nd.dtype(data)))
                return
        elif data is not None and data is not _BOTTOM:
            datatype = self._export(datatype, writable)
        self.kind = datatypes.kind_of(datatype)

    def _export(self, datatype: Any, writable: bool) -> Any:
        """Returns the datatype, which is inferred unless it was given."""
        data, view = self.data, None
        if nd.has_buffer(data):
            try:
                view = memoryview(data)
            except (TypeError, ValueError, BufferError):  # it may still give bytes, or a tensor
                if datatype is None and not hasattr(data, "__dlpack__"):
                    raise
            if view is not None:
                self.memory = nd.of_memory(view)
                datatype = _code_of(view) if datatype is None else datatype
        if self.memory is not None and (nd.is_writable(self.memory) or not writable):
            self.capacity = nd.nbytes(self.memory)
            return datatype
        # Not by NumPy, for a tensor: it keeps one past its capsule, which some exporters forbid.
        memory: Any = MPI.buffer.frombuffer(data, not writable)  # which raises if mpi4py would
        self.capacity = len(memory)
        self.memory = None if dlpack.on_device(data) else nd.of_memory(memoryview(memory))
        return exporters.datatype_of(data) if datatype is None else datatype

    def _items_from(self, offset: int) -> int:
        nbytes, extent = self.capacity - offset, self.kind.extent
        if not nbytes:
            return 0
        if extent <= 0 or nbytes % extent:
            raise ValueError(
                f"message: cannot infer count, {nbytes} bytes are no multiple of extent {extent}"
            )
        return nbytes // extent

    def cut_evenly(self, blocks: int, count: Any, start: Any) -> None:
        self.blocks, self.start, self.joined = blocks, 0 if start is None else _index(start), True
        offset = self.start * self.kind.extent
        if self.start and not (self.start > 0 and 0 < offset <= self.capacity):
            raise ValueError(f"message: displacement {start} is out of bounds")
        if count is None:
            self.total = self.count = self._items_from(offset)
            if blocks > 1:
                self.count = self.total // blocks
                if self.total % blocks:
                    raise ValueError(
                        f"message: cannot infer count, {self.total} items are not {blocks} blocks"
                    )
        else:
            self.count = _index(count)
            self.total = self.count * blocks
            if self.count < 0 or (self.count and self.data is None):
                raise ValueError(f"message: the buffer cannot have the count {count}")
        self._judge_reach(self.start, self.start + self.total)

    def cut(self, blocks: int, counts: Any, starts: Any) -> None:
        if counts is None:
            items = self._items_from(0)
            lengths = [(items + blocks - 1 - block) // blocks for block in range(blocks)]
        else:
            lengths = [_index(counts)] * blocks if _is_integer(counts) else integers(counts, blocks)
        if starts is None:
            places, place = [], 0
            for count in lengths:
                places.append(place)
                place += count
        elif _is_integer(starts):
            places = [_index(starts) * block for block in range(blocks)]
        else:
            places = integers(starts, blocks)
        self.blocks, self.counts, self.starts = blocks, lengths, places
        self.joined, first, end = True, 0, 0
        for block in range(blocks):
            count, place = lengths[block], places[block]
            if count < 0:
                raise MPI.Exception(MPI.ERR_COUNT)
            if count and not self.total:
                self.start = first = end = place
            if count:
                self.joined &= place == self.start + self.total
                first, end = min(first, place), max(end, place + count)
                self.total += count
        self._judge_reach(first, end)

    def _judge_reach(self, first: int, end: int) -> None:
        """mpi4py lets a count run past the buffer, so programs pass views as pointers."""
        if self.total and not self.kind.size and not self.kind.datatype:
            raise MPI.Exception(MPI.ERR_TYPE)
        memory = self.memory
        self.reachable = memory is not None and first >= 0
        if end * self.kind.extent > self.capacity:
            self.reachable = False
            if self.kind.dense and self.total and nd.is_array(self.data) and self.data.base is None:
                raise ValueError(f"message: {end} items do not fit {self.capacity} bytes")

    # Its blocks.

    def count_of(self, block: int) -> int:
        return self.count if self.counts is None else self.counts[block]

    def start_of(self, block: int) -> int:
        return self.start + block * self.count if self.starts is None else self.starts[block]

    def length_of(self, block: int) -> int:
        return self.count_of(block) * self.kind.size

    def lengths(self) -> list[int] | None:
        return None if self.counts is None else self.all_lengths()

    def all_lengths(self) -> list[int]:
        return [self.length_of(block) for block in range(self.blocks)]

    def _spec(self, block: int, count: int) -> Any:
        # As a vector's block, whose displacement may be anything.
        return [self.data, [count], [self.start_of(block)], self.kind.datatype]

    # As bytes, since ranks may describe the same data by different datatypes.

    def view(self) -> Array | None:
        """All the blocks where they lie, if they are one run of bytes."""
        size = self.kind.size
        if not self.total * size:
            return _NOTHING
        if not (self.reachable and self.joined and self.kind.dense):
            return None
        return nd.span(self.memory, self.start * size, self.total * size)

    def read(self) -> Array:
        data = self.view()
        if data is None:
            data, at = nd.vector(_BYTE, self.total * self.kind.size), 0
            for block in range(self.blocks):
                self._read_into(nd.span(data, at, self.length_of(block)), block)
                at += self.length_of(block)
        return data

    def read_block(self, block: int) -> Array:
        length = self.length_of(block)
        if length and self.reachable and self.kind.dense:
            return nd.span(self.memory, self.start_of(block) * self.kind.size, length)
        data = nd.vector(_BYTE, length)
        self._read_into(data, block)
        return data

    def _read_into(self, data: Array, block: int) -> None:
        if not nd.nbytes(data):
            return
        if self.reachable and self.kind.dense:
            nd.copy_bytes(data, self.memory, self.start_of(block) * self.kind.size)
        else:
            _copy_by_mpi("Scatterv", self._spec(block, self.count_of(block)), [data, MPI.PACKED])

    def write(self, data: Array, lengths: list[int]) -> Any:
        at = 0
        for block in range(len(lengths)):
            self.write_block(block, nd.span(data, at, lengths[block]))
            at += lengths[block]

    def write_block(self, block: int, data: Array) -> None:
        """Less data than the block holds fills its start, as it would a receive."""
        nbytes, length = nd.nbytes(data), self.length_of(block)
        if nbytes > length:
            where = f" for rank {block}" if self.blocks > 1 else ""
            raise TruncationError(f"{nbytes} bytes came, but the buffer has {length}{where}")
        if not nbytes:
            return
        size = self.kind.size
        if self.reachable and self.kind.dense:
            nd.copy_bytes(nd.span(self.memory, self.start_of(block) * size, nbytes), data, 0)
        else:
            _copy_by_mpi(
                "Gatherv", [data, MPI.PACKED], self._spec(block, (nbytes + size - 1) // size)
            )

    # As values, for a reduction.

    def values(self, dtype: DType) -> Array | None:
        """A vector of its items where they lie, if the processor can read them."""
        if not self.reachable:
            return None
        memory = self.memory
        if nd.dtype(memory) is dtype and nd.ndim(memory) == 1 and nd.size(memory) == self.total:
            return memory
        return nd.typed(memory, dtype, self.start, self.total)

    def read_values(self, dtype: DType) -> Array:
        values = self.values(dtype)
        if values is None:
            values = nd.vector(dtype, self.total)
            _copy_by_mpi("Scatterv", self._spec(0, self.total), [values, self.kind.datatype])
        return values

    def write_values(self, values: Array) -> None:
        """Write them to the start of the buffer."""
        if self.reachable:
            into = nd.typed(self.memory, nd.dtype(values), self.start, len(values))
            if self.kind.dense:
                nd.copy_bytes(into, values, 0)
            for start, nbytes in self.kind.fields:  # the program may keep data between them
                nd.copy_field(into, values, start, nbytes)
        else:
            _copy_by_mpi("Gatherv", [values, self.kind.datatype], self._spec(0, len(values)))


def _copy_by_mpi(call: str, source: Any, into: Any) -> None:
    """MPI packs derived datatypes, and reaches devices and absolute addresses."""
    with _lock:  # threads may not make collective calls on one communicator at once
        getattr(_alone(), call)(source, into)


@functools.cache
def _alone() -> Any:
    return world.alone().Split()  # `Dup` would run the copy functions of its attributes


def _code_of(view: memoryview) -> str:
    code = view.format
    if len(code) > 1 and code[0] in "@<>":
        if code[0] not in _NATIVE:
            raise BufferError(f"format string {code!r} with non-native byte order")
        return code[1:]
    return code


def _is_integer(value: Any) -> bool:
    if type(value) is list or type(value) is tuple:
        return False
    return not nd.ndim(value) if nd.is_array(value) else hasattr(value, "__index__")


def integers(values: Any, length: int) -> list[int]:
    if len(values) != length:
        raise ValueError(f"expecting {length} items, got {len(values)}")
    if nd.is_array(values):
        values = values.tolist()
    listed = []
    for position in range(length):
        value = values[position]
        listed.append(value if type(value) is int else _index(value))
    return listed


def is_in_place(spec: Any) -> bool:
    if type(spec) is list or type(spec) is tuple:
        return len(spec) > 1 and spec[0] is _IN_PLACE
    return spec is None or spec is _IN_PLACE


def _read(spec: Any, blocks: int, writable: bool, is_vector: bool) -> Message:
    message, data, count, start, datatype = system.new(Message), spec, None, None, None
    if isinstance(spec, (list, tuple)):
        if len(spec) == 2:
            data, count = spec
            if datatypes.is_datatype(count):
                count, datatype = None, count
        elif len(spec) == 3:
            data, count, datatype = spec
        elif len(spec) == 4:
            data, count, start, datatype = spec
        else:
            raise ValueError("message: expecting 2 to 4 items")
        # A vector's two counts are told from (counts, displacements) only by being no tuple.
        if len(spec) < 4 and (isinstance(count, tuple) or (not is_vector and type(count) is list)):
            count, start = count
    elif spec is None:
        raise TypeError("message: expecting buffer or list/tuple")
    message.open(data, datatype, writable)
    if is_vector:
        message.cut(blocks, count, start)
    else:
        message.cut_evenly(blocks, count, start)
    return message


def lengths_of(spec: Any, blocks: int, is_vector: bool) -> list[int]:
    return _read(spec, blocks, False, is_vector).all_lengths()


def to_send(spec: Any, blocks: int = 1, is_vector: bool = False) -> Message:
    return _read(spec, blocks, False, is_vector)


def to_receive(spec: Any, blocks: int = 1, is_vector: bool = False) -> Message:
    return _read(spec, blocks, True, is_vector)
