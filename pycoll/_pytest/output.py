"""What launched ranks print. It goes to files, unbuffered, so that it outlives a crash."""

from __future__ import annotations

import codecs
import contextlib
import os
from pathlib import Path
from typing import TextIO

_STREAMS = ("stdout", "stderr")
_STACKS, _REPORT = "stacks", "report"
_NOISE = (
    "/_pytest/",
    "/pluggy/",
    os.path.dirname(__file__),
    "<frozen runpy>",
    "Extension modules:",
)


def is_noise(frame: str) -> bool:
    return any(noise in frame for noise in _NOISE)


def redirect(folder: Path, rank: int) -> int:
    """On a rank. Returns the descriptor for stack dumps, which no capturing fixture can take."""
    for descriptor, stream in enumerate(_STREAMS, 1):
        file = os.open(folder / f"{rank}.{stream}", os.O_WRONLY | os.O_APPEND)
        os.dup2(file, descriptor)
        os.close(file)
    return os.open(folder / f"{rank}.{_STACKS}", os.O_WRONLY | os.O_APPEND)


def own_report(folder: Path, rank: int) -> TextIO:
    """On a rank: where its own pytest writes. It is read only if the rank fails to start."""
    return (folder / f"{rank}.{_REPORT}").open("a", buffering=1)


class Output:
    """The reading end."""

    def __init__(self, folder: Path, size: int) -> None:
        self._files = contextlib.ExitStack()
        self._readers = {
            (stream, rank): (
                self._files.enter_context((folder / f"{rank}.{stream}").open("w+b", buffering=0)),
                codecs.getincrementaldecoder("utf-8")(errors="replace"),
            )
            for rank in range(size)
            for stream in (*_STREAMS, _STACKS, _REPORT)
        }

    def _read(self, stream: str, rank: int) -> str:
        file, decoder = self._readers[stream, rank]
        return decoder.decode(file.read())

    def printed(self) -> dict[tuple[str, int], str]:
        """By stream and rank, what has been printed since the last time."""
        texts = {key: self._read(*key) for key in self._readers if key[0] in _STREAMS}
        return {key: text for key, text in texts.items() if text}

    def everything(self) -> list[str]:
        return [self._read(*key) for key in self._readers]

    def stack(self, rank: int) -> str:
        """What faulthandler has dumped since the last time, without pytest's own frames."""
        lines = self._read(_STACKS, rank).splitlines()
        return "\n".join(line for line in lines if not is_noise(line)).strip()

    def close(self) -> None:
        self._files.close()
