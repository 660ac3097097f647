"""Reading the parts that a job's ranks left. A rank that was killed may have left half of one."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycoll._faults.calllog import NAMES
from pycoll._trace.chrome import Part
from pycoll._trace.folder import Folder
from pycoll.errors import ConfigError
from pycoll.transport.records import KINDS, Log, log_nbytes, split

MAX_RECORDS = 8_000_000  # which make about the longest trace that can be reported on
_MAX_ABOUT_NBYTES = 64 << 20
_LARGEST_TIME = 1 << 61
_DAMAGE = (OSError, ValueError, LookupError, TypeError, RecursionError)


class Leftovers(NamedTuple):
    folder: Folder
    job: int | None
    parts: list[Part]
    damaged: list[str]  # the names of the files that could not be used
    is_running: bool
    modified_ns: int  # when a rank last described its part

    @property
    def is_complete(self) -> bool:
        return all(part.about.get("has_ended") for part in self.parts)


class _Entry(NamedTuple):
    modified_ns: int
    stem: str
    about: dict[str, Any]
    counted: int
    records: int


@contextlib.contextmanager
def opened(trace: Path, job: int | None = None) -> Iterator[Leftovers | None]:
    """The parts of `job`, by default the latest, if there are any to be read."""
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(Folder(trace))
            folder.lock()
            found = _read(folder, job)
        except OSError:  # there is no folder, or another process has just made the trace
            found = None
        yield found


def job_of(folder: Folder, stem: str) -> int | None:
    """`None` unless the part can be told for pycoll's."""
    with contextlib.suppress(*_DAMAGE), folder.open(f"{stem}.json") as file:
        return int(_about(file)["job"])
    return None


def clear(folder: Folder, job: int | None) -> None:
    """Remove the parts of `job`, whose trace is written, and of jobs that have ended."""
    for stem in reversed(folder.stems()):  # rank 0's shows to the last that the job is running
        owner = job_of(folder, stem)
        if owner is not None and (owner == job or not folder.is_held(stem)):
            folder.remove_part(stem)
    folder.remove_if_empty()


def _read(folder: Folder, job: int | None) -> Leftovers:
    entries, damaged = _survey(folder)
    wanted = entries[-1].about["job"] if entries and job is None else job
    of_rank = {each.about["rank"]: each for each in entries if each.about["job"] == wanted}
    # A failing rank saves what there is, however much.
    if job is None and sum(each.records for each in of_rank.values()) > MAX_RECORDS:
        raise ConfigError(
            f"{folder.path} has more than the limit of {MAX_RECORDS:,} records; "
            "move some ranks' parts out of it"
        )
    is_running = any(folder.is_held(each.stem) for each in of_rank.values())
    parts = []
    for each in of_rank.values():
        with folder.open(f"{each.stem}.log") as file:
            words = np.fromfile(file, np.int64, log_nbytes(each.records) // 8)
        words[0] = each.counted  # what a running rank has recorded since then was not dropped
        log = Log(words)
        records = log.records()
        is_sound = _is_sound(records, each.about["communicators"])
        parts.append(Part(each.about, records[is_sound], log.dropped + int((~is_sound).sum())))
    modified_ns = entries[-1].modified_ns if entries else 0
    return Leftovers(folder, wanted, parts, damaged, is_running, modified_ns)


def _survey(folder: Folder) -> tuple[list[_Entry], list[str]]:
    """The parts, the oldest first, and the names of the files that are damaged."""
    entries, damaged = [], []
    for stem in folder.stems():
        try:
            with folder.open(name := f"{stem}.json") as file:
                modified_ns, about = os.fstat(file.fileno()).st_mtime_ns, _about(file)
            with folder.open(name := f"{stem}.log") as file:
                entries.append(_Entry(modified_ns, stem, about, *_count(file)))
        except _DAMAGE:
            if not folder.has(f"{stem}.json"):
                raise FileNotFoundError(name) from None
            damaged.append(name)
    return sorted(entries), damaged


def _about(file: IO[bytes]) -> dict[str, Any]:
    about: dict[str, Any] = json.loads(file.read(_MAX_ABOUT_NBYTES))
    counts = [about["job"], about["rank"]]
    for name, token, ranks in about["communicators"]:
        if not isinstance(name, str) or not isinstance(ranks, list):
            raise TypeError("a communicator is a name, a token and ranks")
        counts += [*ranks, token % _LARGEST_TIME if type(token) is int else None]
    if not all(type(site) is str for site in [*about.get("sites", ()), *about.get("lines", ())]):
        raise TypeError("a source line is text")
    counts.append(abs(about["offset_ns"]))
    if not all(type(count) is int and 0 <= count < _LARGEST_TIME for count in counts):
        raise ValueError("a number is out of range")
    return about


def _count(file: IO[bytes]) -> tuple[int, int]:
    """How many records the log has counted, and how many whole ones it holds."""
    nbytes = os.fstat(file.fileno()).st_size
    counted = int(np.fromfile(file, np.int64, 1)[0])
    if counted < 0:
        raise ValueError("the count is negative")
    return counted, min(counted, (nbytes - log_nbytes(0)) // (log_nbytes(1) - log_nbytes(0)))


def _is_sound(records: NDArray[np.int64], communicators: list[Any]) -> NDArray[np.bool_]:
    code, peer, nbytes, begin, end, call = records.T
    site, tag, kind = split(code)
    sizes = np.array([len(ranks) for _, _, ranks in communicators] + [0])
    is_known = (site >= 0) & (tag < len(communicators)) & (kind < len(KINDS))
    is_call = kind == KINDS.index("call")
    peers = np.where(is_call, len(NAMES), sizes[np.where(is_known, tag, -1)])
    is_timed = (begin > 0) & (begin <= end) & (end < _LARGEST_TIME)
    is_counted = (peer >= 0) & (peer < peers) & (nbytes >= 0) & ((call >= 0) | ~is_call)
    is_sound: NDArray[np.bool_] = is_known & is_timed & is_counted
    return is_sound
