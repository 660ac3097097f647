"""Reading a JSON object piece by piece, since a whole trace may not fit in memory."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pycoll._util.text import format_nbytes
from pycoll.errors import ConfigError

MAX_NBYTES = 2 << 30
MAX_VALUE_NBYTES = 4 << 20  # of one event, or of the list of ranks

_MARK = re.compile(r"[ \t\r\n]*(.?)[ \t\r\n]*", re.DOTALL)


def members(path: Path, long_key: str) -> Iterator[tuple[str, Any]]:
    """The object's keys and values. The list at `long_key` comes as one pair for each item."""
    with open(path, "rb") as file:
        _require_short(os.fstat(file.fileno()).st_size)
        reader, has_list = _Reader(file), False
        for _ in reader.items("{", "}"):
            key = reader.value()
            reader.expect(":")
            if key == long_key:
                has_list = True
                yield from ((key, reader.value()) for _ in reader.items("[", "]"))
            else:
                yield key, reader.value()
        reader.expect("")
    if not has_list:
        raise KeyError(long_key)


def _require_short(nbytes: int) -> None:
    if nbytes > MAX_NBYTES:
        raise ConfigError(
            f"it is longer than the limit of {format_nbytes(MAX_NBYTES)}; "
            "trace fewer ranks or records"
        )


class _Reader:
    """It has the longest value's worth of text at hand, so no value is cut by a read."""

    def __init__(self, file: BinaryIO) -> None:
        head = file.read(4)
        self._file, self._nbytes, self._is_at_end = file, len(head), False
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(head))()
        self._text, self._at, self._passed = self._decoder.decode(head), 0, 0
        self._scan = json.JSONDecoder().raw_decode

    def _fill(self) -> None:
        while len(self._text) - self._at < MAX_VALUE_NBYTES and not self._is_at_end:
            data = self._file.read(MAX_VALUE_NBYTES)
            self._nbytes, self._is_at_end = self._nbytes + len(data), not data
            _require_short(self._nbytes)  # a pipe does not tell its length
            self._text = self._text[self._at :] + self._decoder.decode(data, self._is_at_end)
            self._at, self._passed = 0, self._passed + self._at

    def expect(self, *marks: str) -> str:
        """One of these characters, between any blanks. The end of the text is ""."""
        self._fill()
        match = _MARK.match(self._text, self._at)
        assert match
        if match[1] not in marks:
            wanted = " or ".join(repr(mark) if mark else "the end" for mark in marks)
            raise ValueError(f"expecting {wanted} at character {self._passed + match.start(1):,}")
        self._at = match.end()
        return match[1]

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each item of a list or an object, for the caller to read it."""
        self.expect(opening)
        if self._text.startswith(closing, self._at):
            self.expect(closing)
            return
        yield
        while self.expect(",", closing) == ",":
            yield

    def value(self) -> Any:
        try:
            value, self._at = self._scan(self._text, self._at)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except json.JSONDecodeError as error:
            cause = f"bad JSON at character {self._passed + error.pos:,}"
            if not self._is_at_end:
                cause += f", or a value longer than the limit of {format_nbytes(MAX_VALUE_NBYTES)}"
            raise ValueError(cause) from None
        except ValueError:
            raise ValueError("a number has too many digits") from None
        return value
