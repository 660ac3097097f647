"""Reading users' files, and writing them so that a failure never leaves half of one."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pycoll._util.text import format_nbytes
from pycoll.errors import ConfigError


def read_text(path: str | os.PathLike[str], max_nbytes: int = 1 << 20) -> str:
    """A file in UTF-8 or UTF-16, with or without a byte order mark. Line ends stay as they are.

    A byte that is neither becomes U+FFFD, which does no harm in a comment. It is for the caller to
    name the file in an `OSError`, or in the `ConfigError` for one that is too long.
    """
    with open(path, "rb") as file:
        data = file.read(max_nbytes + 1)
    if len(data) > max_nbytes:
        raise ConfigError(f"it may be at most {format_nbytes(max_nbytes)} long")
    # JSON's rule is exact for text that begins in ASCII. Statistical detectors are not: they take
    # a short list of IP addresses for Chinese, or for no text at all.
    return data.decode(json.detect_encoding(data), errors="replace")


def require_writable(path: Path) -> None:
    """Say so before the work, not after it."""
    folder = path.resolve().parent
    if path.is_dir():
        raise ConfigError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise ConfigError(f"cannot write {path}: there is no folder {folder}")
    if path.exists() and not os.access(path, os.W_OK):
        raise ConfigError(f"cannot write {path}: permission denied")
    if not _is_stream(path) and not os.access(folder, os.W_OK):  # where the draft goes
        raise ConfigError(f"cannot write {path}: permission denied in {folder}")


def _is_stream(path: Path) -> bool:
    """A pipe or a terminal."""
    return path.exists() and not path.is_file()


@contextlib.contextmanager
def replacing(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A new file that takes the place of `path` once it is whole."""
    mode, encoding, newline = ("wb", None, None) if binary else ("w", "utf-8", "")
    if _is_stream(path):
        with open(path, mode, encoding=encoding, newline=newline) as file:
            yield file
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with open(draft, mode, encoding=encoding, newline=newline) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
