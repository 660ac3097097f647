"""A trace's events one at a time, since a whole trace may not fit in memory."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

import ijson

from pycoll._util.text import format_nbytes
from pycoll.errors import ConfigError

MAX_NBYTES = 2 << 30
MAX_VALUE_NBYTES = 4 << 20  # of one event, or of the list of ranks

_Tokens = Iterator[tuple[str, Any]]


def members(path: Path, long_key: str) -> Iterator[tuple[str, Any]]:
    """The object's keys and values. The list at `long_key` comes as one pair for each item."""
    with open(path, "rb") as file:
        source, has_list = _Limited(file), False
        # Not `ijson.items`, whose memory grows with the square of the depth of nesting.
        tokens = ijson.basic_parse(source, use_float=True)
        try:
            if next(tokens)[0] != "start_map":
                raise ValueError("it is not a JSON object")
            for token, key in tokens:
                if token == "map_key":
                    token, scalar = next(tokens)
                    is_long = key == long_key and token == "start_array"
                    has_list |= is_long
                    for value in _items(tokens) if is_long else [_value(token, scalar, tokens)]:
                        source.value_nbytes = 0
                        yield key, value
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except ijson.JSONError as error:
            cause = str(error).splitlines()[0]  # the rest quotes the file
            raise ValueError(f"bad JSON before byte {source.nbytes:,} ({cause})") from None
    if not has_list:
        raise KeyError(long_key)


def _items(tokens: _Tokens) -> Iterator[Any]:
    return (_value(*first, tokens) for first in iter(tokens.__next__, ("end_array", None)))


def _value(token: str, value: Any, tokens: _Tokens) -> Any:
    if token == "start_map":
        value = {}
        for token, key in tokens:
            if token == "end_map":
                break
            token, member = next(tokens)
            value[key] = _value(token, member, tokens) if member is None else member
    return list(_items(tokens)) if token == "start_array" else value


class _Limited:
    """The file as UTF-8, which is all that ijson reads, up to the limits."""

    def __init__(self, file: BufferedReader) -> None:
        _require_short(os.fstat(file.fileno()).st_size)
        self._file, self.nbytes, self.value_nbytes = file, 0, 0
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(file.peek(4)))()

    def read(self, size: int) -> bytes:
        if self.value_nbytes > MAX_VALUE_NBYTES:
            raise ValueError(
                f"a value is longer than the limit of {format_nbytes(MAX_VALUE_NBYTES)}"
            )
        data = self._file.read(size)
        self.nbytes, self.value_nbytes = self.nbytes + len(data), self.value_nbytes + len(data)
        _require_short(self.nbytes)  # a pipe does not tell its length
        return self._decoder.decode(data).encode()


def _require_short(nbytes: int) -> None:
    if nbytes > MAX_NBYTES:
        raise ConfigError(
            f"it is longer than the limit of {format_nbytes(MAX_NBYTES)}; "
            "trace fewer ranks or records"
        )
