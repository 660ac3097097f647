"""Workloads for mpi4py-fft, on 64³ points: its transposes alone, and whole transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

Run = Callable[[], list[Any]]
_SHAPE, _REPEATS = (64, 64, 64), 10


def _filled(array: Any) -> Any:
    array[...] = np.random.default_rng(MPI.COMM_WORLD.rank).standard_normal(array.shape)
    return array


def _planned() -> Any:
    """By estimate, since plans that are measured round differently from job to job."""
    return PFFT(MPI.COMM_WORLD, _SHAPE, dtype=float, planner_effort="FFTW_ESTIMATE")


def transposes() -> Run:
    transfers = _planned().transfer
    pairs = [
        (_filled(np.empty(each.subshapeA, each.dtype)), np.empty(each.subshapeB, each.dtype))
        for each in transfers
    ]

    def run() -> list[Any]:
        for _ in range(_REPEATS):
            for transfer, (before, after) in zip(transfers, pairs, strict=True):
                transfer.forward(before, after)
                transfer.backward(after, before)
        return [array for pair in pairs for array in pair]

    return run


def transforms() -> Run:
    fft = _planned()
    field = _filled(newDistArray(fft, False))

    def run() -> list[Any]:
        for _ in range(_REPEATS):
            spectrum = np.array(fft.forward(field))
            back = fft.backward(spectrum)
        return [spectrum, np.array(back)]

    return run
