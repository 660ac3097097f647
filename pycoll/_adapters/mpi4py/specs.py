# mypy: no-warn-return-any
"""mpi4py's message specifications, read by its rules and with its types of error.

A message is used where it lies. MPI copies one that is on a device or at absolute addresses, or
whose datatype cannot be decoded.
"""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._adapters.mpi4py import datatypes, exporters
from pycoll._adapters.mpi4py.datatypes import Kind
from pycoll._util import dlpack, system
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, DType
from pycoll.errors import MismatchError
from pycoll.transport import buffers, typemaps
from pycoll.transport.buffers import Buffer
from pycoll.transport.typemaps import Memory

_BYTE = np.dtype(np.uint8)
_IN_PLACE, _BOTTOM, _index = MPI.IN_PLACE, MPI.BOTTOM, operator.index
_NATIVE = "@<" if sys.byteorder == "little" else "@>"
_Datatype = MPI.Datatype
_NOTHING = np.empty(0, np.uint8)
# MPI forbids a call's buffers to overlap, but its eager sends forgive that in a short message.
_FORGIVEN_NBYTES = 64 << 10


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
        self.is_sent = self.has_own_block = False  # in place: in an alltoall, and in a gather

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
        if self.total and not self.kind.is_committed:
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

    def kind_of(self, block: int) -> Kind:
        return self.kind

    def offset_of(self, block: int) -> int:
        return self.start_of(block) * self.kind.extent

    def length_of(self, block: int) -> int:
        return self.count_of(block) * self.kind_of(block).size

    def leave_out(self, block: int) -> None:
        counts, starts = [], []
        for each in range(self.blocks):
            counts.append(0 if each == block else self.count_of(each))
            starts.append(self.start_of(each))
        self.total = 0
        self.cut(self.blocks, counts, starts)

    def lengths(self) -> list[int] | None:
        return None if self.counts is None else self.all_lengths()

    def all_lengths(self) -> list[int]:
        return [self.length_of(block) for block in range(self.blocks)]

    def _spec(self, block: int, count: int) -> Any:
        # As a vector's block, whose displacement may be anything.
        return [self.data, [count], [self.start_of(block)], self.kind.datatype]

    def pack_by_mpi(self, block: int, data: Array) -> None:
        datatypes.call_alone(
            "Scatterv", self._spec(block, self.count_of(block)), [data, MPI.PACKED]
        )

    def unpack_by_mpi(self, block: int, count: int, data: Array) -> None:
        datatypes.call_alone("Gatherv", [data, MPI.PACKED], self._spec(block, count))

    # As bytes, since ranks may describe the same data by different datatypes.

    def _items(self, kind: Kind, offset: int, count: int) -> Any:
        """Where they lie, if we can tell."""
        nbytes = count * kind.size
        if not nbytes:
            return _NOTHING
        if self.reachable and kind.dense:
            return nd.span(self.memory, offset, nbytes)
        if self.memory is None or not self.capacity or kind.typemap is None:
            return None
        typemap = typemaps.strided(count, kind.extent, kind.typemap)
        return buffers.within(self.memory, offset + kind.offset, typemap)

    def _block(self, block: int) -> Any:
        return self._items(self.kind_of(block), self.offset_of(block), self.count_of(block))

    def view(self) -> Any:
        if self.joined:
            return self._items(self.kind, self.start * self.kind.extent, self.total)
        kind = self.kind
        if self.memory is None or not self.capacity or kind.typemap is None:
            return None
        offsets, items = [], []
        for block in range(self.blocks):
            offsets.append(self.offset_of(block) + kind.offset)
            items.append(typemaps.strided(self.count_of(block), kind.extent, kind.typemap))
        return buffers.within(self.memory, 0, typemaps.listed(offsets, items))

    def packed(self) -> Array | None:
        if not (self.joined and self.reachable and self.kind.dense):
            return None
        if self.total * self.kind.size == nd.nbytes(self.memory):
            return self.memory
        return self.view()

    def is_apart(self, view: Memory, source: Memory) -> bool:
        """Bounds alone cannot tell, where a program sends and receives parts of one array."""
        if self.has_own_block or not typemaps.may_overlap(view, source):
            return True
        if self.is_sent or min(typemaps.nbytes(view), typemaps.nbytes(source)) <= _FORGIVEN_NBYTES:
            return False
        return not all([self.kind_of(block).dense for block in range(self.blocks)])  # noqa: C419

    def read(self) -> Any:
        data = self.view()
        if data is None:
            data, at = nd.vector(_BYTE, sum(self.all_lengths())), 0
            for block in range(self.blocks):
                self._read_into(nd.span(data, at, self.length_of(block)), block)
                at += self.length_of(block)
        return data

    def read_block(self, block: int) -> Any:
        data = self._block(block)
        if data is None:
            data = nd.vector(_BYTE, self.length_of(block))
            self.pack_by_mpi(block, data)
        return data

    def _read_into(self, data: Array, block: int) -> None:
        memory = self._block(block)
        if memory is None:
            self.pack_by_mpi(block, data)
        else:
            typemaps.pack(memory, 0, data, 0, nd.nbytes(data))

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
        memory, size = self._block(block), self.kind_of(block).size
        if memory is not None:
            typemaps.unpack(memory, 0, data, 0, nbytes)
        elif nbytes:
            self.unpack_by_mpi(block, (nbytes + size - 1) // size, data)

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
            datatypes.call_alone(
                "Scatterv", self._spec(0, self.total), [values, self.kind.datatype]
            )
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
            datatypes.call_alone(
                "Gatherv", [values, self.kind.datatype], self._spec(0, len(values))
            )


class _Blocks:
    """What an `Alltoallw` is told of one side. Programs give the same again and again."""

    def __init__(self, counts: list[int], starts: list[int], given: Any) -> None:
        self.counts, self.starts = counts, starts
        self.kinds: list[Kind] = []
        self.lengths: list[int] = []
        offsets, items, is_mapped = [], [], True
        for block in range(len(counts)):
            kind, count = _kind_at(given, block), counts[block]
            if count < 0:
                raise MPI.Exception(MPI.ERR_COUNT)
            if count and not kind.is_committed:
                raise MPI.Exception(MPI.ERR_TYPE)
            self.kinds.append(kind)
            self.lengths.append(count * kind.size)
            if count and kind.typemap is None:
                is_mapped = False
            elif count:
                offsets.append(starts[block] + kind.offset)
                items.append(typemaps.strided(count, kind.extent, kind.typemap))
        self.typemap = typemaps.listed(offsets, items) if is_mapped else None

    def are_as(self, counts: Any, starts: Any, given: Any) -> bool:
        if not (_are_as(counts, self.counts) and _are_as(starts, self.starts)):
            return False
        if len(given) != len(self.kinds):
            return False
        for block in range(1, len(self.kinds)):
            if _kind_at(given, block) is not self.kinds[block]:
                return False
        return True


def _are_as(values: Any, known: list[int]) -> bool:
    if type(values) is not list and type(values) is not tuple:
        return len(values) == len(known) and integers(values, len(known)) == known
    if len(values) != len(known):
        return False
    for index in range(len(known)):
        value = values[index]
        if value is not known[index] and (type(value) is not int or value != known[index]):
            return False
    return True


def _kind_at(given: Any, block: int) -> Kind:
    datatype = given[block]
    if type(datatype) is not _Datatype and not isinstance(datatype, _Datatype):
        raise TypeError(f"expecting a Datatype, not {datatype!r}")
    return datatypes.kind_of(datatype)


class Typed(Message):
    """For `Alltoallw`. Each block has a datatype of its own, and starts are in bytes."""

    def take(self, blocks: int, counts: Any, starts: Any, given: Any, writable: bool) -> None:
        if self.data is _BOTTOM and (counts is None or starts is None):
            raise ValueError("message: BOTTOM requires counts and displacements")
        if counts is None and starts is None:
            counts, starts = [1] * blocks, [0] * blocks
        if len(given) != blocks:
            raise ValueError(f"expecting {blocks} items, got {len(given)}")
        first = _kind_at(given, 0)
        last = first.last_blocks[writable]
        if last is None or not last.are_as(counts, starts, given):
            last = first.last_blocks[writable] = _Blocks(
                integers(counts, blocks), integers(starts, blocks), given
            )
        self.blocks, self.counts, self.starts, self.known = blocks, last.counts, last.starts, last

    def view(self) -> Any:
        if self.memory is None or not self.capacity or self.known.typemap is None:
            return None
        return buffers.within(self.memory, 0, self.known.typemap)

    def lengths(self) -> list[int] | None:
        return self.known.lengths

    def length_of(self, block: int) -> int:
        return self.known.lengths[block]

    def kind_of(self, block: int) -> Kind:
        return self.known.kinds[block]

    def offset_of(self, block: int) -> int:
        return self.start_of(block)

    def pack_by_mpi(self, block: int, data: Array) -> None:
        shifted = _shifted(self.kind_of(block).datatype, self.count_of(block), self.start_of(block))
        try:
            datatypes.call_alone("Scatterv", [self.data, [1], [0], shifted], [data, MPI.PACKED])
        finally:
            shifted.Free()

    def unpack_by_mpi(self, block: int, count: int, data: Array) -> None:
        shifted = _shifted(self.kind_of(block).datatype, count, self.start_of(block))
        try:
            datatypes.call_alone("Gatherv", [data, MPI.PACKED], [self.data, [1], [0], shifted])
        finally:
            shifted.Free()


def _shifted(datatype: Any, count: int, offset: int) -> Any:
    """On one rank, Open MPI 5.0's `Alltoallw` takes its displacements for items, not bytes."""
    return datatype.Create_hindexed([count], [offset]).Commit()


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
    if (type(values) is list or type(values) is tuple) and _are_ints(values):
        return list(values)
    listed = []
    for position in range(length):
        value = values[position]
        listed.append(value if type(value) is int else _index(value))
    return listed


def _are_ints(values: Any) -> bool:
    for value in values:  # noqa: SIM110 (a generator would cost more than the call)
        if type(value) is not int:
            return False
    return True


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


def typed(spec: Any, blocks: int, writable: bool) -> Message:
    message, counts, starts = system.new(Typed), None, None
    if len(spec) == 2:
        data, given = spec
    elif len(spec) == 3:
        data, (counts, starts), given = spec
    elif len(spec) == 4:
        data, counts, starts, given = spec
    else:
        raise ValueError("message: expecting 2 to 4 items")
    message.open(data, "B", writable)
    message.take(blocks, counts, starts, given, writable)
    return message


def to_send(spec: Any, blocks: int = 1, is_vector: bool = False) -> Message:
    return _read(spec, blocks, False, is_vector)


def to_receive(spec: Any, blocks: int = 1, is_vector: bool = False) -> Message:
    return _read(spec, blocks, True, is_vector)
