"""Timing algorithms, slice sizes and windows, to find choices that beat the built-in ones."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence

import numpy as np

from pycoll import ops
from pycoll._faults.calllog import sign
from pycoll._runtime.call import Scripted
from pycoll._runtime.planner import Planner
from pycoll.collectives.registry import PER_RANK, REDUCTIONS
from pycoll.collectives.selection import Case, Choice, Tuned, choose, suitable, tile
from pycoll.communicator import Communicator
from pycoll.transport.core.executor import Program
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.layout import Layout
from pycoll.transport.signals import Work

# Each measured class also stands for the next smaller and the next larger one.
CLASSES = range(3, 25, 3)
_CLEAR_WIN = 0.87  # a challenger must take at most this share of the built-in choice's time
_ROUNDS = 5


def cases(collectives: Sequence[str]) -> list[Case]:
    """A gather's choice cannot depend on its size, and one size cannot speak for all of them."""
    sized = [name for name in collectives if name not in ("gather", "barrier")]
    rest = [Case(name) for name in collectives if name not in sized]
    return rest + [Case(name, size_class) for size_class in CLASSES for name in sized]


class Search:
    """Every rank makes each call, and all see the same times."""

    def __init__(self, comm: Communicator) -> None:
        self._comm, self._engine = comm, comm._engine
        self._planner = Planner(comm.rank, comm._engine.topology, comm._engine.settings, {})

    def best(self, case: Case, seconds: float) -> tuple[Tuned, float]:
        """The choice to keep, and how many times as fast as the built-in one it was."""
        topology = self._engine.topology
        built_in = choose(case, topology, {})
        sizes = [64, 64 << 10, 1 << 20] if case.collective == "gather" else [case.nbytes]
        by_host = len(topology.layout.members) not in (1, topology.size)
        rivals = [
            tile(a, case, topology, "")
            for a in suitable(case, topology)
            if by_host or not a.by_host
        ]
        winner = self._quickest(case, sizes[-1], rivals, seconds / 3)
        winner = self._quickest(case, sizes[-1], self._retilings(winner, sizes[-1]), seconds / 3)
        gain = 1.0
        if winner[:3] != built_in[:3]:  # the algorithm, the slice size and the window
            # Measure afresh: the quickest of many is also the luckiest.
            shares = []
            for nbytes in sizes:
                old, new = self._race(
                    case, nbytes, [built_in, winner], seconds / 3 / len(sizes), _ROUNDS
                )
                shares.append(sorted(n / o for o, n in zip(old, new, strict=True)))
            gain = 1 / statistics.geometric_mean(map(statistics.median, shares))
            # It must win clearly, and at each size in all rounds but the worst.
            if gain < 1 / _CLEAR_WIN or any(rounds[-2] >= 1 for rounds in shares):
                winner, gain = built_in, 1.0
        return Tuned(winner.algorithm.name, winner.slice_nbytes, winner.window), gain

    def _retilings(self, choice: Choice, nbytes: int) -> list[Choice]:
        topology = self._engine.topology
        largest = topology.longest_slice(choice.algorithm) if topology.shared else 8 << 20
        slices = [n for n in (largest >> shift for shift in range(6)) if n != choice.slice_nbytes]
        others = [
            choice._replace(slice_nbytes=n) for n in slices if min(n, choice.slice_nbytes) < nbytes
        ]
        if not topology.one_memory and choice.slice_nbytes < nbytes:
            others += [choice._replace(window=window) for window in (1, 4)]
        return [choice, *others]

    def _quickest(self, case: Case, nbytes: int, choices: list[Choice], seconds: float) -> Choice:
        if len(choices) == 1:
            return choices[0]
        times = [min(rounds) for rounds in self._race(case, nbytes, choices, seconds, 2)]
        return choices[times.index(min(times))]

    def _race(
        self, case: Case, nbytes: int, choices: list[Choice], seconds: float, rounds: int
    ) -> list[list[float]]:
        name, size = case.collective, self._comm.size
        dtype = np.dtype(np.float32 if name in REDUCTIONS else np.uint8)
        reducer = None
        if name in REDUCTIONS:
            reducer = Reducer(ops.bind(ops.resolve("sum"), dtype, size), np.add, 0)
        length = (
            0 if name == "barrier" else nbytes // dtype.itemsize * (size if name == "gather" else 1)
        )
        source, result = np.ones(length, dtype), np.ones(length, dtype)
        if name in PER_RANK:  # equal parts, as an alltoall's layout here must have
            length -= length % size

        def time_of(program: Program, calls: int) -> float:
            layout, executor = Layout(), self._engine.executor
            layout.whole(program.blocks, length, 1)

            def work() -> Work[float]:
                yield from self._engine.meet()
                began = time.perf_counter()
                for _ in range(calls):
                    executor.start(program, layout, source, result, 0)
                    while not executor.run():
                        yield None
                return (time.perf_counter() - began) / calls

            mine = self._engine.call(Scripted(sign(name, details="tuning"), work()))
            return float(self._comm.allreduce(mine, "max"))

        programs = [self._planner.follow(choice, case, 0, reducer) for choice in choices]
        share = seconds / len(programs) / (rounds + 1)
        calls = [
            min(math.ceil(share / time_of(program, 1 if nbytes > 1 << 18 else 8)), 5000)
            for program in programs
        ]
        table = [
            [time_of(program, n) for program, n in zip(programs, calls, strict=True)]
            for _ in range(rounds)
        ]
        return [list(column) for column in zip(*table, strict=True)]
