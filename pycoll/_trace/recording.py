"""One process's share of a trace.

Records go to a mapped file in the folder TRACE.parts, so that they outlive a rank that is killed.
A job that ends well gathers them to rank 0. Otherwise, whoever comes first (a failing rank, or
`pycoll report`) makes the trace from the parts that it can see.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import mmap
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pycoll._trace import chrome, leftovers
from pycoll._trace.chrome import Part
from pycoll.transport.records import Log, log_nbytes

DEFAULT_RECORDS = 100_000


class Recovery(NamedTuple):
    is_written: bool
    damaged: list[str]  # the names of the files that could not be used


def parts_folder(path: Path) -> Path:
    return path.with_name(path.name + ".parts")


class Recording:
    def __init__(self, path: Path, job: int, rank: int, capacity: int) -> None:
        """`job` tells this trace's parts from those that an earlier job left."""
        self.path = path
        self._about: dict[str, Any] = {"version": chrome.VERSION, "job": job, "rank": rank}
        self._about |= {"offset_ns": 0, "communicators": []}
        self._file: Path | None = parts_folder(path) / f"{rank}.log"
        nbytes = log_nbytes(2 * capacity)
        try:
            self.log = Log(self._map(self._file, nbytes), capacity)
        except OSError:  # this host has no such folder, or no room in it
            self.log, self._file = Log(np.zeros(nbytes // 8, np.int64), capacity), None

    @staticmethod
    def _map(file: Path, nbytes: int) -> Any:
        file.parent.mkdir(exist_ok=True)
        file.unlink(missing_ok=True)
        with open(file, "w+b") as opened:
            if hasattr(os, "posix_fallocate"):  # or a full disk would be SIGBUS later
                os.posix_fallocate(opened.fileno(), 0, nbytes)
            opened.truncate(nbytes)
            return np.frombuffer(mmap.mmap(opened.fileno(), nbytes), np.int64)

    def add_communicator(self, name: str, token: int, ranks: Sequence[int]) -> int:
        """Returns the tag for its records. `ranks` are its ranks' numbers in the trace."""
        self._about["communicators"].append([name, token, list(ranks)])
        self._save_about()
        return len(self._about["communicators"]) - 1

    def align(self, job: int, offset_seconds: float) -> None:
        """Take the number and the clock that all ranks have agreed on."""
        self._about |= {"job": job, "offset_ns": round(offset_seconds * 1e9)}
        self._save_about()

    def _save_about(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.with_suffix(".json").write_text(json.dumps(self._about))

    def part(self) -> Part:
        return Part(self._about, self.log.records(), self.log.dropped)

    def finish(self, parts: list[Part] | None) -> None:
        """Rank 0 has every rank's part. Until it has written the trace, the files are the copy."""
        if parts is not None:
            chrome.write(self.path, parts, complete=True)
            _remove(parts_folder(self.path))

    def salvage(self) -> None:
        if self._file:
            recover(self.path, self._about["job"])
        elif self._about["rank"] == 0:
            chrome.write(self.path, [self.part()], complete=False)


def recover(path: Path, job: int | None = None) -> Recovery:
    """Write the trace from the parts of `job`, by default the latest."""
    folder = parts_folder(path)
    with contextlib.suppress(OSError), open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several ranks may fail together
        parts, damaged = leftovers.read(folder, job)
        if parts:
            chrome.write(path, parts, complete=False)
            _remove(folder)
        return Recovery(bool(parts), damaged)
    return Recovery(False, [])


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for file in folder.iterdir():
            if file.name == "lock" or (file.stem.isdecimal() and file.suffix in (".log", ".json")):
                file.unlink(missing_ok=True)
        folder.rmdir()
