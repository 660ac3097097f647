"""Reading the parts that a job's ranks left. A rank that was killed may have left half of one."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll._faults.calllog import NAMES
from pycoll._trace.chrome import Part
from pycoll._trace.stream import MAX_VALUE_NBYTES
from pycoll.errors import ConfigError
from pycoll.transport.records import KINDS, Log, log_nbytes

MAX_RECORDS = 8_000_000  # which make about the longest trace that can be reported on
_LARGEST_TIME = 1 << 61


def read(folder: Path, job: int | None) -> tuple[list[Part], list[str]]:
    """The parts of `job`, by default the latest, and the names of the files that are damaged."""
    found, damaged = [], []
    for file in sorted(folder.glob("*.json"), key=lambda file: file.stat().st_mtime):
        try:
            about = _about(file)
            file = file.with_suffix(".log")
            found.append((about, file, _count(file)))
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            damaged.append(file.name)
    wanted = found[-1][0]["job"] if found and job is None else job
    found = [each for each in found if each[0]["job"] == wanted]
    # A failing rank saves what there is, however much.
    if job is None and sum(count for _, _, count in found) > MAX_RECORDS:
        raise ConfigError(
            f"{folder} has more than the limit of {MAX_RECORDS:,} records; "
            "move some ranks' parts out of it"
        )
    parts = []
    for about, file, count in found:
        log = Log(np.fromfile(file, np.int64, log_nbytes(count) // 8))
        records = log.records()
        is_sound = _is_sound(records, about["communicators"])
        parts.append(Part(about, records[is_sound], log.dropped + int((~is_sound).sum())))
    return parts, sorted(damaged)


def _about(file: Path) -> dict[str, Any]:
    with open(file, "rb") as opened:
        about: dict[str, Any] = json.loads(opened.read(16 * MAX_VALUE_NBYTES))
    counts = [about["job"], about["rank"]]
    for name, token, ranks in about["communicators"]:
        if not isinstance(name, str) or not isinstance(ranks, list):
            raise TypeError("a communicator is a name, a token and ranks")
        counts += [*ranks, token % _LARGEST_TIME if type(token) is int else None]
    counts.append(abs(about["offset_ns"]))
    if not all(type(count) is int and 0 <= count < _LARGEST_TIME for count in counts):
        raise ValueError("a number is out of range")
    return about


def _count(file: Path) -> int:
    """How many whole records the log holds."""
    nbytes = file.stat().st_size
    counted = int(np.fromfile(file, np.int64, 1)[0])
    if counted < 0:
        raise ValueError("the count is negative")
    return min(counted, (nbytes - log_nbytes(0)) // (log_nbytes(1) - log_nbytes(0)))


def _is_sound(records: NDArray[np.int64], communicators: list[Any]) -> NDArray[np.bool_]:
    code, peer, nbytes, begin, end, call = records.T
    kind, tag = code & 255, code >> 8
    sizes = np.array([len(ranks) for _, _, ranks in communicators] + [0])
    is_known = (tag >= 0) & (tag < len(communicators)) & (kind < len(KINDS))
    is_call = kind == KINDS.index("call")
    peers = np.where(is_call, len(NAMES), sizes[np.where(is_known, tag, -1)])
    is_timed = (begin > 0) & (begin <= end) & (end < _LARGEST_TIME)
    is_counted = (peer >= 0) & (peer < peers) & (nbytes >= 0) & ((call >= 0) | ~is_call)
    is_sound: NDArray[np.bool_] = is_known & is_timed & is_counted
    return is_sound
