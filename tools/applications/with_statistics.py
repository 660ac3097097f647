"""Workloads for parallel-statistics: a few values on each rank, collected after every chunk."""

from collections.abc import Callable
from typing import Any

import numpy as np
import parallel_statistics
from mpi4py import MPI

Run = Callable[[], list[Any]]
_CHUNKS, _BINS = 100, 8


def _chunks() -> Any:
    return np.random.default_rng(MPI.COMM_WORLD.rank).standard_normal((_CHUNKS, _BINS, 2))


def _collecting(make: Callable[[], Any], modes: tuple[str, ...]) -> Run:
    """The last mode must give every rank the result."""
    chunks = _chunks()

    def run() -> list[Any]:
        for chunk in chunks:
            for mode in modes:
                results = make().run(enumerate(chunk), MPI.COMM_WORLD, mode)
        return [np.array([result[index] for index in range(_BINS)]) for result in results]

    return run


def variance() -> Run:
    return _collecting(lambda: parallel_statistics.ParallelMeanVariance(1000), ("allgather",))


def sums() -> Run:
    return _collecting(lambda: parallel_statistics.ParallelSum(1000), ("gather", "allgather"))


def sparse() -> Run:
    modes = ("gather", "allgather")
    return _collecting(lambda: parallel_statistics.ParallelSum(10**6, sparse=True), modes)


def histogram() -> Run:
    chunks, edges = _chunks(), np.linspace(-3, 3, 201)

    def run() -> list[Any]:
        return [
            parallel_statistics.ParallelHistogram(edges).run([[chunk.ravel()]], MPI.COMM_WORLD)
            for chunk in chunks
        ]

    return run
