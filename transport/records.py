"""A bounded log of what a rank did and when. Both executors write to it."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# In the order of core/executor.h. A "call" record spans a whole call; its `peer` is a name's index.
KINDS = (
    *("read", "write", "read_reduce", "write_reduce", "batch", "post", "wait"),
    *("call", "injected"),
)
_CODES = {kind: code for code, kind in enumerate(KINDS)}
_RECORD = struct.Struct("6q")  # kind, peer, nbytes, begin_ns, end_ns, call


class Transfer(NamedTuple):
    """One UB operation, as an executor or a window reports it."""

    kind: str
    peer: int
    spans: tuple[tuple[int | None, int | None, int], ...]  # local and remote offset, and length
    begin_ns: int
    end_ns: int

    @property
    def nbytes(self) -> int:
        return sum(span[2] for span in self.spans)


class Log:
    """A `pc_log`. Records past its capacity are counted and dropped."""

    def __init__(self, capacity: int) -> None:
        self.words = np.zeros(2 + 6 * capacity, np.int64)  # pages are taken only as they fill
        self._head = self.words.data
        self._head[0] = capacity

    def note(
        self, kind: str, peer: int, nbytes: int, begin_ns: int, end_ns: int, call: int
    ) -> None:
        capacity, count = self._head[0], self._head[1]
        if count < capacity:
            fields = (_CODES[kind], peer, nbytes, begin_ns, end_ns, call)
            _RECORD.pack_into(self._head, 16 + _RECORD.size * count, *fields)
        self._head[1] = count + 1

    @property
    def dropped(self) -> int:
        return max(0, self._head[1] - self._head[0])

    def records(self) -> NDArray[np.int64]:
        return self.words[2:].reshape(-1, 6)[: self._head[1]].copy()
