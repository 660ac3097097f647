"""One process's share of a trace.

Records go to a mapped file in the folder TRACE.parts, so that they outlive a rank that is killed.
A job that ends well gathers them to rank 0. Otherwise, whoever comes first (a failing rank, or
`pycoll report`) makes the trace from the parts that it can see.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import itertools
import json
import mmap
import os
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pycoll._system import stacks
from pycoll._trace import chrome, leftovers
from pycoll._trace.chrome import Part
from pycoll._trace.folder import Folder, parts_folder
from pycoll.errors import ConfigError
from pycoll.transport.records import Log, log_nbytes

DEFAULT_RECORDS = 100_000
_MOST_LINES = 100


class Recording:
    def __init__(self, path: Path, job: int, rank: int, capacity: int) -> None:
        """`job` tells this trace's parts from those that another job left."""
        self.path = path
        self._about: dict[str, Any] = {"version": chrome.VERSION, "job": job, "rank": rank}
        self._about |= {"offset_ns": 0, "communicators": []}
        self._stem: str | None = None  # of its files, if it has any
        nbytes = log_nbytes(2 * capacity)
        try:
            with contextlib.suppress(FileExistsError):
                parts_folder(path).mkdir()
            with Folder(path) as folder:
                words = self._map(folder, nbytes)
        except OSError:  # this host has no such folder, or no room in it
            words = np.zeros(nbytes // 8, np.int64)
        self.log, self._profile = Log(words, capacity), stacks.profile()
        self.log.on_new_site = functools.partial(_save_sites, weakref.ref(self))

    def clear(self) -> None:
        self.log.clear()
        self._profile = stacks.profile()

    def save_sites(self) -> None:
        self._about["sites"] = stacks.texts()
        self.log.known_sites = len(self._about["sites"])
        self._save_about()

    def _note_lines(self) -> None:
        """The seconds of computing at each of the busiest."""
        lines = Counter(stacks.profile())
        lines.subtract(self._profile)
        self._about["lines"] = {site: round(s, 6) for site, s in (+lines).most_common(_MOST_LINES)}

    def _map(self, folder: Folder, nbytes: int) -> NDArray[np.int64]:
        stem = _vacate(folder, self._about["rank"])
        with contextlib.ExitStack() as undo:
            with folder.open(f"{stem}.json", "xb") as about:
                undo.callback(folder.remove, f"{stem}.json")
                about.write(json.dumps(self._about).encode())
                self._about_file = os.fstat(about.fileno())
            log = undo.enter_context(folder.open(f"{stem}.log", "x+b"))
            undo.callback(folder.remove, f"{stem}.log")
            words = _lock_and_map(log, nbytes)
            undo.pop_all()
        self._stem = stem
        # Closing the file gives up the lock, and exit handlers still record.
        weakref.finalize(self, log.close).atexit = False
        return words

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
        """In one write that covers the last, so that a reader never finds the file empty."""
        if not self._stem:
            return
        self._note_lines()
        with (
            contextlib.suppress(OSError),
            Folder(self.path) as folder,
            folder.open(f"{self._stem}.json", "r+b") as file,
        ):
            if os.path.samestat(found := os.fstat(file.fileno()), self._about_file):
                file.write(json.dumps(self._about).encode().ljust(found.st_size))

    def part(self) -> Part:
        self._note_lines()
        return Part(self._about, self.log.records(), self.log.dropped)

    def finish(self, parts: list[Part] | None) -> None:
        """Rank 0 has every rank's part. Until it has written the trace, the files are the copy."""
        if parts is not None:
            chrome.write(self.path, parts, complete=True)
            with contextlib.suppress(OSError), Folder(self.path) as folder:
                leftovers.clear(folder, self._about["job"])

    def salvage(self) -> None:
        """The job has failed, and its other ranks may not live to do this."""
        self._save_about()
        # The job's own error is the one to show, and the parts stay for `pycoll report`.
        with contextlib.suppress(OSError, ConfigError), self._leftovers() as found:
            if found and found.parts:
                chrome.write(self.path, found.parts, complete=False)
                leftovers.clear(found.folder, found.job)

    def leave(self, ranks: int) -> None:
        """End well in a job whose `ranks` never all met. The last one out makes the trace."""
        self._about["has_ended"] = True
        self._save_about()
        with self._leftovers() as found:
            if found and found.parts and not found.is_running:
                chrome.write(self.path, found.parts, found.is_complete)
                if len(found.parts) == ranks:  # or one has yet to begin, and will need them
                    leftovers.clear(found.folder, found.job)

    @contextlib.contextmanager
    def _leftovers(self) -> Iterator[leftovers.Leftovers | None]:
        """This job's parts. With no files, rank 0 writes its own as the trace."""
        if self._stem:
            with leftovers.opened(self.path, self._about["job"]) as found:
                yield found
            return
        if self._about["rank"] == 0:
            chrome.write(self.path, [self.part()], complete=False)
        yield None


def _save_sites(recording: weakref.ref[Recording]) -> None:
    if (alive := recording()) is not None:
        alive.save_sites()


def _vacate(folder: Folder, rank: int) -> str:
    """A free stem. A part of a job that has ended makes way; any other file keeps its name."""
    for attempt in itertools.count():
        stem = f"{rank}-{attempt}" if attempt else str(rank)
        if leftovers.job_of(folder, stem) is not None and not folder.is_held(stem):
            folder.remove_part(stem)
        if not folder.has(f"{stem}.json") and not folder.has(f"{stem}.log"):
            break
    return stem


def _lock_and_map(log: IO[bytes], nbytes: int) -> NDArray[np.int64]:
    with contextlib.suppress(OSError):  # some file systems have no locks
        fcntl.lockf(log, fcntl.LOCK_EX)
    if hasattr(os, "posix_fallocate"):  # or a full disk would be SIGBUS later
        os.posix_fallocate(log.fileno(), 0, nbytes)
    log.truncate(nbytes)
    return np.frombuffer(mmap.mmap(log.fileno(), nbytes), np.int64)
