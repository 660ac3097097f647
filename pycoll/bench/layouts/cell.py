"""A cell: one call on data that is not one run of bytes, and its spellings in mpi4py."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pycoll._util.ndarrays import Array, DType
from pycoll.bench.pages import placed


class Scope:
    """A cell's variables on one rank, and the MPI objects that it has made."""

    def __init__(self, native: Any) -> None:
        self.mpi: Any = importlib.import_module("mpi4py.MPI")  # our proxy would slow the twins
        self.world, self.native = self.mpi.COMM_WORLD, native
        self.rank, self.size = native.rank, native.size
        self.variables: dict[str, Any] = {"np": np, "MPI": self.mpi}
        self._made: list[Any] = []

    def let(self, **variables: Any) -> None:
        self.variables |= variables

    def keep(self, made: Any) -> Any:
        self._made.append(made)
        return made

    def free(self) -> None:
        for made in self._made:
            made.Free()

    def datatype(self, view: Array, base: Array) -> Any:
        """Where a view lies in a C-ordered array: a subarray if it is one, or else vectors."""
        item = self.mpi.Datatype.fromcode(view.dtype.char)
        offset = view.ctypes.data - base.ctypes.data
        if view.size and view.strides == base.strides:
            starts = np.unravel_index(offset // base.itemsize, base.shape)
            return self.keep(item.Create_subarray(base.shape, view.shape, starts).Commit())
        for length, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
            item = self.keep(item.Create_hvector(length, 1, stride))
        return self.keep(item.Create_hindexed([1], [offset]).Commit())


class Cell(NamedTuple):
    """Statements may use the scope's variables, and `comm`."""

    ours: str
    twins: Mapping[str, str]  # the quickest is the rival
    refresh: str  # it rewrites the input before each call
    result: str  # an expression, after a call
    expected: Any
    spoil: str = "pass"  # it makes the result wrong, before a call that is checked


class Case(NamedTuple):
    table: str
    name: str
    recipe: Callable[[Scope], Cell]


def values(shape: tuple[int, ...], dtype: DType, rank: int) -> Array:
    """Whole numbers, so that every order of folding gives the same result."""
    return np.random.default_rng(rank).integers(0, 16, shape, np.uint8).astype(dtype)


def holding(array: Array, offset: int) -> Array:
    """A copy that starts so far into a page."""
    copy = placed(array.shape, array.dtype, offset)
    copy[...] = array
    return copy
