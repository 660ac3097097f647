"""A cell: one call, its twins in mpi4py, and the result that all of them must give."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import pycoll

AS_PLAIN = object()  # as a cell's expected result: whatever its twin "plain" gives


class Code(NamedTuple):
    """A statement to time, and an expression for its result that only the check evaluates."""

    statement: str
    result: str = "r"


class Cell(NamedTuple):
    name: str  # the same on every rank; the rest may differ
    ours: Code
    twins: Mapping[str, Code]  # the quickest of them is the rival
    expected: Any


class Scope:
    """The variables of a cell's statements on one rank. In pycoll's, `comm` is under test."""

    def __init__(self, rank: int, size: int, seed: int) -> None:
        self.rank, self.size, self.seed = rank, size, seed
        mpi = importlib.import_module("mpi4py.MPI")  # not our proxy, which would slow the twins
        self.variables: dict[str, Any] = {"np": np, "pycoll": pycoll, "MPI": mpi}

    def name(self, value: object, hint: str) -> str:
        """How a statement refers to `value`. Nothing is then built inside the timed loop."""
        if value is None:
            return "None"
        name, number = hint, 1
        while self.variables.setdefault(name, value) is not value:
            number += 1
            name = f"{hint}{number}"
        return name

    def random(self, rank: int) -> np.random.Generator:
        """The source of a rank's data, which every rank can repeat."""
        return np.random.default_rng([self.seed, rank])


Recipe = Callable[[Scope], Cell]


def label(*words: object, **keywords: object) -> str:
    """A cell's name. What is `None`, false or zero is a default, and is left out."""
    given = [key if value is True else f"{key}={value}" for key, value in keywords.items() if value]
    return " ".join([*(str(word) for word in words if word), *given])


def our_call(method: str, *arguments: str, nonblocking: bool = False, **keywords: object) -> Code:
    """`comm.method(...)`, without the keywords that are `None`, false or zero."""
    given = [f"{key}={value}" for key, value in keywords.items() if value and value != "None"]
    call = f"{method}({', '.join([*arguments, *given])})"
    return Code(f"r = comm.i{call}.wait()" if nonblocking else f"r = comm.{call}")


def mpi_call(method: str, *arguments: object, nonblocking: bool = False) -> str:
    listed = ", ".join(map(str, arguments))
    if nonblocking:
        return f"comm.I{method.lower()}({listed}).Wait()"
    return f"comm.{method}({listed})"


def same(found: Any, expected: Any) -> bool:
    """The same types, shapes, dtypes and values. Memory order and byte order may differ."""
    if type(found) is not type(expected):
        return False
    if isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(same, found, expected))
    if isinstance(expected, dict):
        return same(list(found.items()), list(expected.items()))
    if not isinstance(expected, np.ndarray | np.generic):
        return bool(found == expected)
    if found.shape != expected.shape or not np.can_cast(found.dtype, expected.dtype, "equiv"):
        return False
    if expected.dtype.kind in "fc":  # sums of the data are exact, but a mean is rounded
        precision = float(np.finfo(expected.dtype.name).eps)
        return bool(np.allclose(found, expected, rtol=2 * precision, atol=0))
    return bool(np.array_equal(found, expected))
