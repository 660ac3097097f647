"""Writing what a pool's ranks print to the caller's own streams."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import TextIO

_HOLD_SECONDS = 1.0  # for the rest of a line, so that those of different ranks do not mix
_FLUSH_SECONDS = 0.1  # each flush is a message to a notebook's server, which limits their rate


class Echo:
    def __init__(self) -> None:
        self._held: dict[tuple[str, int], tuple[str, float]] = {}  # and since when
        self._unflushed: set[str] = set()
        self._flushed_at = 0.0

    def show(self, printed: Mapping[tuple[str, int], str], is_last: bool = True) -> None:
        """`printed` is by stream and rank. Unless it `is_last`, some is kept for the next call."""
        now = time.monotonic()
        for key in sorted({*self._held, *printed}):
            text, since = self._held.pop(key, ("", now))
            text += printed.get(key, "")
            cut = max(text.rfind("\n"), text.rfind("\r")) + 1
            if is_last or (not cut and key not in printed and now > since + _HOLD_SECONDS):
                cut = len(text)
            if cut < len(text):
                self._held[key] = text[cut:], now if cut else since
            if cut and (stream := getattr(sys, key[0])) is not None:
                _write(stream, text[:cut])
                self._unflushed.add(key[0])
        if is_last or now > self._flushed_at + _FLUSH_SECONDS:
            self._flushed_at = now
            while self._unflushed:
                getattr(sys, self._unflushed.pop()).flush()


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
    except UnicodeEncodeError:  # which would cost the run its results, and the pool its ranks
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
