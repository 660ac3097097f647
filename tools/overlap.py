"""`make overlap`: how much of an `iallreduce` the progress thread hides, and what it costs idle.

pycoll run -n 2 tools/overlap.py --nbytes 32000000 --work 0.1
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

import pycoll
from pycoll._cli.console import positive

_ANGLES = np.linspace(0, 1, 50_000)
_SETTLE_SECONDS = 0.5  # for the thread's sleeps to reach their full length


def numpy_work() -> None:
    """It lets go of the GIL."""
    np.sin(_ANGLES)


def python_work() -> None:
    """It keeps the GIL until it is made to give it up."""
    sum(number * number for number in range(5000))


def sleep() -> None:
    time.sleep(0.001)


WORK = {"NumPy": numpy_work, "Python": python_work, "sleep": sleep}


def turns_in(seconds: float, work: Callable[[], None]) -> int:
    turns, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        work()
        turns += 1
    return turns


def medians(comm: pycoll.Communicator, rounds: list[list[float]]) -> list[float]:
    """In milliseconds, of the slowest rank in each round."""
    return [1e3 * statistics.median(column) for column in comm.allreduce(rounds, "max").T]


class Trial:
    def __init__(self, comm: pycoll.Communicator, nbytes: int, rounds: int) -> None:
        self._comm, self._rounds = comm, rounds
        self._x = np.full(nbytes // 4, comm.rank + 1, np.float32)
        self._out = np.empty_like(self._x)

    def _repeat(self, once: Callable[[], list[float]]) -> list[float]:
        comm, times = self._comm, []
        for _ in range(self._rounds + 1):
            self._out[:] = 0
            comm.barrier()
            times.append(np.diff(once()).tolist())
            if not (self._out == comm.size * (comm.size + 1) // 2).all():
                sys.exit("the sum is wrong")
        return medians(comm, times[1:])

    def blocking(self) -> float:
        def once() -> list[float]:
            began = time.perf_counter()
            self._comm.allreduce(self._x, out=self._out)
            return [began, time.perf_counter()]

        return self._repeat(once)[0]

    def around(self, work: Callable[[], None], turns: int) -> list[float]:
        """The times of the start, the work and the wait."""

        def once() -> list[float]:
            began = time.perf_counter()
            request = self._comm.iallreduce(self._x, out=self._out)
            started = time.perf_counter()
            for _ in range(turns):
                work()
            worked = time.perf_counter()
            request.wait()
            return [began, started, worked, time.perf_counter()]

        return self._repeat(once)


def share_of_core(comm: pycoll.Communicator, seconds: float) -> float:
    """Of the whole process, while its main thread sleeps."""
    time.sleep(_SETTLE_SECONDS)
    before = time.process_time()
    time.sleep(seconds)
    return float(comm.allreduce((time.process_time() - before) / seconds, "max"))


def main(nbytes: int, seconds: float, rounds: int, idle_seconds: float) -> None:
    plain, threaded = pycoll.Communicator(progress="calls"), pycoll.Communicator(progress="thread")
    trials = {"calls": Trial(plain, nbytes, rounds), "thread": Trial(threaded, nbytes, rounds)}
    whole = trials["calls"].blocking()
    lines = [
        f"allreduce of {nbytes:,} bytes on {plain.size} ranks: {whole:.2f} ms",
        f"{'work':8}{'progress':10}{'start ms':>10}{'work ms':>10}{'wait ms':>10}{'wait %':>9}",
    ]
    for name, work in WORK.items():
        turns = turns_in(seconds, work)
        for progress, trial in trials.items():
            start, worked, wait = trial.around(work, turns)
            share = 100 * wait / whole
            lines.append(
                f"{name:8}{progress:10}{start:10.3f}{worked:10.1f}{wait:10.3f}{share:9.1f}"
            )
    lines.append(f"idle: {share_of_core(plain, idle_seconds):.2%} of a core")
    request = threaded.irecv(threaded.rank - 1 if threaded.rank else threaded.size - 1)
    lines.append(f"with an open irecv: {share_of_core(plain, idle_seconds):.2%} of a core")
    threaded.send(0, (threaded.rank + 1) % threaded.size)
    request.wait()
    if plain.rank == 0:
        print("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nbytes", type=positive, default=32_000_000)
    parser.add_argument("--work", type=float, default=0.1, help="seconds of it in each round")
    parser.add_argument("--rounds", type=positive, default=11)
    parser.add_argument("--idle", type=float, default=3.0, help="seconds to stay idle for")
    options = parser.parse_args()
    main(options.nbytes, options.work, options.rounds, options.idle)
