"""`pycoll run --stats`: where a run's time went.

The layer counts MPI's calls, and this adds pycoll's. No message is stamped. A rank counts as
*waiting* for as much of its time in calls as some other rank is still computing, which is found at
the end, from each rank's time in calls over some thousands of equal parts of the run.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycoll._pmpi import layer
from pycoll._pmpi.silence import Silence
from pycoll._runtime.call import Call
from pycoll._util.files import replacing
from pycoll._util.own_work import own_work
from pycoll._util.text import format_seconds, round_nbytes
from pycoll.transport.mpi.library import MPI, mark_as_own

VERSION = 1
_MOST_ROWS = 20
_NO_SITE = "(no Python)"


class Row(NamedTuple):
    name: str
    site: str
    ran_by: str
    count: int  # type: ignore[assignment]
    bytes: int
    seconds: float


class Times(NamedTuple):
    """One rank's seconds."""

    whole: float
    in_calls: float
    waiting: float


class _Thread(threading.local):
    """What a thread is in, of pycoll's."""

    depth = nbytes = 0
    began = 0.0
    name: str | None = None


class Statistics(Silence):
    counts = True

    def __init__(self, path: str | None) -> None:
        self._path, self._thread = path, _Thread()
        self._stretches: list[tuple[float, float]] = []  # those that count
        self._since: float | None = None
        self._origin = time.monotonic()
        layer.restart_tally(self._origin)

    # What counts.

    def count(self, is_on: bool) -> None:
        now = time.monotonic()
        if self._since is not None:
            self._stretches.append((self._since, now))
        self._since = now if is_on else None
        layer.count(is_on)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_on = self._since is not None
        self.count(False)
        try:
            yield
        finally:
            self.count(was_on)

    def clear(self) -> None:
        self._stretches, self._since = [], None
        layer.restart_tally(self._origin)

    def meet(self, world: Any) -> None:
        """Collective. The ranks' times count from a barrier, since their clocks may differ."""
        self._comm = MPI.Intracomm(world).Split(0, world.rank)
        mark_as_own(self._comm, "statistics")
        self._comm.Barrier()
        self._origin = time.monotonic()
        layer.restart_tally(self._origin)

    # pycoll's own calls.

    def open_call(self) -> None:
        thread = self._thread
        thread.depth += 1
        if thread.depth == 1:
            thread.name, thread.nbytes, thread.began = "wait", 0, layer.enter_tally()

    def close_call(self, name: str | None) -> None:
        thread = self._thread
        thread.depth -= 1
        if not thread.depth:
            layer.leave_tally(name, thread.nbytes, thread.began)

    def enter(self) -> None:
        layer.silence(1)
        self.open_call()

    def leave(self) -> None:
        layer.silence(-1)
        self.close_call(self._thread.name)

    def note(self, call: Call, blocking: bool) -> None:
        thread, signature = self._thread, call.signature
        name = call.text().partition("(")[0] if signature is None else signature.name
        thread.name = name if blocking else f"i{name}"
        self.note_nbytes(call.own_nbytes())

    def note_nbytes(self, nbytes: int) -> None:
        self._thread.nbytes = max(self._thread.nbytes, nbytes)

    # The report.

    @own_work()
    def report(self) -> None:
        """Collective."""
        comm = self._comm
        calls, width, bins = layer.read_tally()
        everyone = comm.gather((calls, self._times(np.frombuffer(bins), width)))
        comm.Free()
        if everyone is None:
            return
        rows = _add_up([call for calls, _ in everyone for call in calls])
        times = [each for _, each in everyone]
        sys.stdout.flush()
        sys.stderr.write("".join(f"{line}\n" for line in _lines(rows, times)))
        sys.stderr.flush()
        if self._path:
            with replacing(Path(self._path)) as file:
                json.dump(_document(rows, times), file, indent=1)
                file.write("\n")

    def _times(self, in_calls: NDArray[np.float64], width: float) -> Times:
        edges = np.array(self._stretches).reshape(-1, 2) - self._origin
        while width * len(in_calls) < edges.max(initial=0.0):
            in_calls, width = _halved(in_calls), 2 * width
        widest = self._comm.allreduce(width, MPI.MAX)
        while width < widest:
            in_calls, width = _halved(in_calls), 2 * width
        # Outside what counts, a rank is taken to compute: a peer may well be waiting for that.
        left = edges.max(initial=0.0) - width * np.arange(len(in_calls))
        computing = np.maximum(np.clip(left, 0.0, width) - in_calls, 0.0)
        busiest = np.empty_like(computing)
        self._comm.Allreduce(computing, busiest, MPI.MAX)
        waiting = np.minimum(in_calls, busiest - computing).sum()
        return Times(float(np.diff(edges).sum()), float(in_calls.sum()), float(waiting))


def _halved(bins: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.concatenate([bins[::2] + bins[1::2], np.zeros(len(bins) // 2)])


def _add_up(calls: list[tuple[str, str, int, bool, int, int, float]]) -> list[Row]:
    """A file goes by its name alone, unless two have that."""
    paths: defaultdict[str, set[str]] = defaultdict(set)
    for _, path, *_ in calls:
        paths[os.path.basename(path)].add(path)
    sums: defaultdict[tuple[str, str, str], list[Any]] = defaultdict(lambda: [0, 0, 0.0])
    for name, path, line, is_pycolls, *amounts in calls:
        file = path if len(paths[os.path.basename(path)]) > 1 else os.path.basename(path)
        key = name, f"{file}:{line}" if path else _NO_SITE, "pycoll" if is_pycolls else "MPI"
        sums[key] = [a + b for a, b in zip(sums[key], amounts, strict=True)]
    return sorted((Row(*key, *amounts) for key, amounts in sums.items()), key=lambda r: -r.seconds)


def _figures(times: list[Times]) -> dict[str, float]:
    whole, in_calls, waiting = map(sum, zip(*times, strict=True))
    return {
        "seconds": max(each.whole for each in times),
        "communication": in_calls / whole if whole else 0.0,
        "waiting": waiting / whole if whole else 0.0,
        "least_seconds": max(each.whole - each.in_calls for each in times),
    }


def _document(rows: list[Row], times: list[Times]) -> dict[str, Any]:
    about = {"format": "pycoll-stats", "version": VERSION, "ranks": len(times)}
    return about | _figures(times) | {"calls": [row._asdict() for row in rows]}


def _lines(rows: list[Row], times: list[Times]) -> Iterator[str]:
    ranks, shown = len(times), rows[:_MOST_ROWS]
    width = max([4, *(len(row.name) for row in shown)]) + 2
    line = f"{{:<{width}}}{{:<8}}{{:>12}}{{:>12}}{{:>15}}  {{}}".format
    yield line("Call", "Run by", "Count", "Bytes", "Time per rank", "Line")
    for name, site, ran_by, count, nbytes, seconds in shown:
        each = format_seconds(seconds / ranks)
        yield line(name, ran_by, f"{count:,}", round_nbytes(nbytes), each, site)
    if rest := rows[_MOST_ROWS:]:
        each = format_seconds(sum(row.seconds for row in rest) / ranks)
        yield f"and {len(rest)} more, which take {each}; --json has them all"
    seconds, share, waiting, least = _figures(times).values()
    yield ""
    yield f"The run took {format_seconds(seconds)}. Counts and bytes are sums over {ranks} ranks."
    yield (
        f"Communication is {share:.0%} of the ranks' time, and "
        f"{waiting / share if share else 0:.0%} of that is waiting for a rank that still computes."
    )
    if least > 0:
        yield (
            f"Faster communication could make it at most {seconds / least:.2f} times as fast: "
            f"one rank computes for {format_seconds(least)}."
        )
