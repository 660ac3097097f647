"""Random choices that every rank repeats."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

# A choice that is written twice is twice as likely. Every shape has 100 or 20,000 elements.
SHAPES = (
    [(100,), (100,), (100,), (10, 10), (25, 4), (5, 5, 4), (5, 2, 5, 2)],
    [(20_000,), (20_000,), (20_000,), (200, 100), (5000, 4), (20, 25, 40), (10, 10, 10, 20)],
)
_NUMPY = ("float64", "float32", "float16", "int64", "int32", "uint8", "bool", "complex128")
SCALARS: tuple[str, ...] = ("float", "float", "float", "int", "int", "bool", "complex")
SCALARS += tuple(f"np.{name}" for name in _NUMPY)


class Dice:
    def __init__(self, seed: int, number: int, size: int) -> None:
        self._random, self.size = random.Random(f"{seed} {number}"), size

    def pick(self, choices: Sequence[T]) -> T:
        # Only random() is promised to give the same numbers in every version of Python.
        return choices[int(self._random.random() * len(choices))]

    def chance(self, share: float) -> bool:
        return self._random.random() < share
