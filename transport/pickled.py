# mypy: no-warn-return-any
"""A pickle whose long buffers are out of band, as protocol 5 allows. They travel from where they
lie into memory of their own, so a receiver must first be told their lengths.

In a *table* of those, a read-only buffer's is negative.
"""

from __future__ import annotations

import copyreg
import io
import pickle
from typing import Any

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array

OUT_OF_BAND_NBYTES = 16 << 10  # a shorter buffer is copied in less time than a second round takes
ALL = 1 << 62
_MARK = int.from_bytes(b"\x7ebuffer\x7e")  # no format of pickle starts like this
_dumps, _loads, _ndarray, _PickleBuffer = (
    pickle.dumps,
    pickle.loads,
    np.ndarray,
    pickle.PickleBuffer,
)
_had_buffers = False  # the last object did, so the next may repay a `Pickler`


class Pickled:
    def __init__(self) -> None:
        self.data: Any = None  # `bytes` at the sender, and an array of them at a receiver
        self.table: Any = None  # a list, if there are buffers
        self.buffers: Any = None  # as arrays of bytes
        self.room: Any = None  # at a receiver, what those are views of
        self.most = 0

    def __call__(self, buffer: pickle.PickleBuffer) -> bool:
        """As pickle's `buffer_callback`: whether the buffer stays in band."""
        global _had_buffers
        _had_buffers, memory = True, buffer.raw()
        if len(memory) < OUT_OF_BAND_NBYTES or not self.most:
            return True
        self.most -= 1
        self.add(nd.of_memory(memory))
        return False

    def add(self, data: Any) -> None:
        if self.table is None:
            self.table, self.buffers = [], []
        self.buffers.append(data)
        self.table.append(nd.nbytes(data) if nd.is_writable(data) else -nd.nbytes(data))

    def buffer_nbytes(self) -> int:
        total = 0
        for length in self.table or ():
            total += abs(length)
        return total

    def with_table(self) -> bytes:
        if self.table is None:
            return self.data
        count = len(self.table)
        head = nd.zero_words(2 + count)
        words = nd.words(head, 0)
        words[0], words[1] = _MARK, count
        for index in range(count):
            words[2 + index] = self.table[index]
        return nd.join(words, 2 + count, nd.from_bytes(self.data))

    def make_room(self) -> None:
        """They are of the types that pickle gives in band."""
        if self.table is not None:
            self.room, self.buffers = [], []
            for length in self.table:
                self.room.append(nd.new_bytes(abs(length), length > 0))
                self.buffers.append(nd.of_bytes(self.room[-1]))

    def as_received(self) -> Pickled:
        copy = of(nd.from_bytes(self.data), self.table)
        copy.make_room()
        for index in range(len(self.table or ())):
            nd.copy_bytes(copy.buffers[index], self.buffers[index], 0)
        return copy

    def load(self) -> Any:
        if self.room is None:
            return _loads(nd.memory_of(self.data))
        return _loads(nd.memory_of(self.data), buffers=self.room)


def of(data: Any, table: Any) -> Pickled:
    made = system.new(Pickled)
    made.data, made.table = data, table
    return made


def _reduce(array: Any) -> Any:
    """It loads as NumPy's own pickle does, and both ends take half the time."""
    if nd.is_simple(array) and nd.size(array):
        return _ndarray, (array.shape, nd.dtype(array), _PickleBuffer(array))
    return array.__reduce_ex__(5)


_REDUCERS = {_ndarray: _reduce}


def dump(value: Any, most: int) -> Pickled:
    """With at most so many buffers out of band. Those must not change until they have been sent."""
    global _had_buffers
    made, expects_arrays, _had_buffers = system.new(Pickled), _had_buffers, False
    made.most = most
    if expects_arrays:
        file = io.BytesIO()
        pickler = pickle.Pickler(file, 5, buffer_callback=made)
        pickler.dispatch_table = _REDUCERS | copyreg.dispatch_table
        pickler.dump(value)
        made.data = file.getvalue()
    else:
        made.data = _dumps(value, 5, buffer_callback=made)
    if made.table is not None and len(made.table) > 1 and reuse_memory([made]):
        return dump(value, 0)
    return made


def reuse_memory(parts: list[Pickled]) -> bool:
    """If so they must be pickled in band, since objects may fill one array again and again."""
    starts = []
    for part in parts:
        if part.table is not None:
            for data in part.buffers:
                starts.append(nd.start_of(data))
    return len(starts) > 1 and len(set(starts)) < len(starts)


def parse(data: Array) -> Pickled:
    """What `with_table` gave."""
    nbytes = nd.nbytes(data)
    if nbytes < 24 or nd.octets(data)[0] != _MARK & 255:
        return of(data, None)
    head = nd.zero_words(2)  # since `data` need not be aligned
    nd.copy_bytes(head, data, 0)
    if nd.words(head, 0)[0] != _MARK:
        return of(data, None)
    table = nd.zero_words(nd.words(head, 0)[1])
    nd.copy_bytes(table, data, 16)
    start = 16 + nd.nbytes(table)
    return of(nd.span(data, start, nbytes - start), table.tolist())
