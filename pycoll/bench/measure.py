"""Timing contenders in turn, in one job."""

from __future__ import annotations

import functools
import math
import os
import statistics
import time
import timeit
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pycoll.transport.mpi.library import MPI


class Contender(NamedTuple):
    """A statement, and the variables that it uses."""

    statement: str
    variables: Mapping[str, Any]

    def timer(self, before: str = "", barrier: Callable[[], None] | None = None) -> timeit.Timer:
        bind = "; ".join(f"{name} = _variables[{name!r}]" for name in self.variables)
        scope = {"_variables": self.variables, "_barrier": barrier or MPI.COMM_WORLD.Barrier}
        return timeit.Timer(self.statement, f"{bind}\n{before}\n_barrier()", globals=scope)

    def once(self) -> Any:
        """The value of its last expression."""
        *before, last = self.statement.split("; ")
        scope = dict(self.variables)
        exec("; ".join(before), scope)
        return exec(last, scope) if "] = " in last else eval(last, scope)


class Timing(NamedTuple):
    seconds: float  # the median of the rounds
    spread: float  # their interquartile range over that


def _slowest(seconds: list[float]) -> list[float]:
    times = np.array(seconds)
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, times, MPI.MAX)
    listed: list[float] = times.tolist()
    return listed


def _streamed(timer: timeit.Timer, calls: int) -> float:
    """Calls back to back; the slowest rank's mean."""
    return _slowest([timer.timeit(calls)])[0] / calls


def _yielding_barrier() -> None:
    """Some MPIs' own would spin, and keep the ranks that are being timed off the cores."""
    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        os.sched_yield()


def _in_bursts(burst: int, timer: timeit.Timer, calls: int) -> float:
    """On one host's clock, each from the first rank's start to the last rank's end."""
    marks, length = [], min(burst, calls)
    for _ in range(calls // length):
        seconds, end = timer.timeit(length), time.perf_counter()
        marks += [end, seconds - end]  # the start is negated, so that the maximum is the earliest
    _yielding_barrier()
    return sum(_slowest(marks)) / (calls // length * length)


def _isolated(timer: timeit.Timer, calls: int) -> float:
    """One call at a time, on fresh input and after a barrier; the median of the slowest rank's."""
    return statistics.median(_slowest([timer.timeit(1) for _ in range(calls)]))


def race(
    contenders: Mapping[str, Contender],
    isolated: bool,
    rounds: int,
    round_seconds: float,
    burst: int | None = None,
    refresh: str = "x[...] = original",
) -> dict[str, Timing]:
    run = functools.partial(_in_bursts, burst) if burst else _isolated if isolated else _streamed
    timers = {
        name: contender.timer(refresh if isolated else "", _yielding_barrier if burst else None)
        for name, contender in contenders.items()
    }
    calls = {}
    for name, timer in timers.items():  # this also warms each up
        count, limit = 1, 300 if isolated else math.inf
        while (seconds := run(timer, count)) * count < round_seconds / 8 and count < limit:
            count *= 4
        seconds = min(seconds, run(timer, count))  # or one hiccup would make every round short
        calls[name] = int(min(math.ceil(round_seconds / seconds), limit))
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(run(timer, calls[name]))
    timings = {}
    for name, samples in times.items():
        low, median, high = np.percentile(samples, [25, 50, 75]).tolist()
        timings[name] = Timing(median, (high - low) / median)
    return timings
