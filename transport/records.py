"""A bounded log of what a rank did and when."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll._util import ndarrays as nd

# Stored parts of traces rely on this order. A "call" record spans a whole call, and its `peer` is
# the index of the call's name.
KINDS = (
    *("read", "write", "read_reduce", "write_reduce", "batch", "post", "wait"),
    *("call", "injected", "computing", "fetch_add"),
)
ONE_SIDED = -1  # as a record's call: a window's access. Point to point has `of_tag`
_LARGEST_TAG = 1 << 62
_BRIEF_NS = 20_000
_CODES = {kind: code for code, kind in enumerate(KINDS)}
_SITE_SHIFT = 40
_WORDS = 6  # the index of its site, its tag and its kind; then peer, nbytes, begin_ns, end_ns, call


def of_tag(tag: int) -> int:
    """As a record's call: a point-to-point message with this tag."""
    return ONE_SIDED - 1 - (tag if 0 <= tag < _LARGEST_TAG else _LARGEST_TAG)


def split(code: Any) -> tuple[Any, Any, Any]:
    """The site, the tag and the kind in a record's first word, or in an array of those."""
    return code >> _SITE_SHIFT, code >> 8 & (1 << 32) - 1, code & 255


def log_nbytes(capacity: int) -> int:
    return 8 * (1 + _WORDS * capacity)


class Log:
    """A count, then records. Those that do not fit are counted and dropped.

    Room for `spare` of them is kept for computing, which so displaces no record of a call.
    """

    def __init__(self, words: NDArray[np.int64], spare: int = 0) -> None:
        self.words, self._capacity, self._spare = words, (len(words) - 1) // _WORDS - spare, spare
        self._at, self._all_spare, self.is_paused = nd.words(words, 0), spare, False
        self.known_sites = 1  # `on_new_site` is called before a record with any later one
        self.on_new_site: Callable[[], None] | None = None

    def clear(self) -> None:
        self._capacity -= self._all_spare - self._spare
        self._at[0], self._spare = 0, self._all_spare

    def note(
        self,
        tag: int,
        kind: str,
        peer: int,
        nbytes: int,
        begin_ns: int,
        end_ns: int,
        call: int,
        site: int = 0,
    ) -> None:
        """`tag` tells one communicator's records from another's."""
        if site >= self.known_sites and self.on_new_site is not None:
            self.on_new_site()
        words = self._at
        count = words[0]
        words[0] = count + (not self.is_paused)
        if count < self._capacity and not self.is_paused:
            at = 1 + _WORDS * count
            words[at] = site << _SITE_SHIFT | tag << 8 | _CODES[kind]
            words[at + 1], words[at + 2] = peer, nbytes
            words[at + 3], words[at + 4], words[at + 5] = begin_ns, end_ns, call

    def note_computing(self, tag: int, begin_ns: int, end_ns: int) -> None:
        """A brief call that left no record, such as a poll, does not cut computing in two."""
        words, count = self._at, self._at[0]
        if count >= self._capacity or end_ns <= begin_ns or self.is_paused:
            return
        last = 1 + _WORDS * (count - 1)
        if count and words[last] & 255 == _CODES["computing"]:
            if begin_ns - words[last + 4] < _BRIEF_NS:
                words[last + 4] = end_ns
                return
        if self._spare:
            self._spare, self._capacity = self._spare - 1, self._capacity + 1
        self.note(tag, "computing", 0, 0, begin_ns, end_ns, 0)

    @property
    def dropped(self) -> int:
        return int(max(0, self._at[0] - self._capacity))

    def records(self) -> NDArray[np.int64]:
        return self.words[1:].reshape(-1, _WORDS)[: min(self._at[0], self._capacity)].copy()
