"""The exact sum of float64s. `accumulator.pyx` takes this module's place in the compiled core."""

from __future__ import annotations

from pycoll._util import floats
from pycoll._util.ndarrays import Array


def sum_exactly(values: Array, level: int = -1) -> tuple[int, int]:
    """`floats.sum_exactly` of a packed vector. A `level` picks older vector instructions."""
    return floats.sum_exactly(values)
