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
ONE_SIDED = -1  # as a record's call: a window's access. Point to point has 0.
_CODES = {kind: code for code, kind in enumerate(KINDS)}
_RECORD = struct.Struct("6q")  # tag and kind, peer, nbytes, begin_ns, end_ns, call


class Transfer(NamedTuple):
    """One UB operation, as an executor or a window reports it."""

    kind: str
    peer: int
    nbytes: int
    begin_ns: int
    end_ns: int
    offsets: tuple[int, int] | None = None  # in bytes: on this rank, and on the peer


class Log:
    """A `pc_log`: a count, then records. Those that do not fit are counted and dropped."""

    def __init__(self, words: NDArray[np.int64]) -> None:
        self.words, self._view = words, words.data
        self._capacity = (len(words) - 1) // 6

    @staticmethod
    def nbytes(capacity: int) -> int:
        return 8 + _RECORD.size * capacity

    def note(self, tag: int, kind: str, *fields: int) -> None:
        count = self._view[0]
        self._view[0] = count + 1
        if count < self._capacity:
            _RECORD.pack_into(self._view, self.nbytes(count), tag << 8 | _CODES[kind], *fields)

    @property
    def dropped(self) -> int:
        return max(0, self._view[0] - self._capacity)

    def records(self) -> NDArray[np.int64]:
        return self.words[1:].reshape(-1, 6)[: self._view[0]].copy()
