"""What is timed: each collective's arrays, its expected result, and how each contender calls it."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from pycoll import ops
from pycoll._util.ndarrays import Array
from pycoll.collectives.registry import PER_RANK, REDUCTIONS
from pycoll.ops import DType

GRID = ("scatter", "reduce", "scan", "exscan", "allreduce")
GRID_SIZES = (8, 1 << 10, 64 << 10, 1 << 20, 16 << 20)
_PERIOD = 1021  # a prime, so that no slice or block of the data looks like another

# The arguments after `x`, for pycoll and for mpi4py. They are compiled into the timed loop, so
# that neither side pays for a wrapper.
_ARGUMENTS = {
    "scatter": (", root", ", root"),
    "gather": (", root", ", root"),
    "reduce": (", op, root", ", op, root"),
    "allgather": ("", ""),
    "alltoall": ("", ""),
    "bcast": (", root", ""),
} | dict.fromkeys(("allreduce", "scan", "exscan", "reduce_scatter"), (", op", ", op"))


class Workload(NamedTuple):
    collective: str
    length: int  # elements a rank: its whole array, or one part where there is a part for each rank
    dtype: DType
    op: str
    root: int
    size: int

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize

    @property
    def total_length(self) -> int:
        """The elements by which nccl-tests counts bandwidth."""
        return self.length * (self.size if self.collective in PER_RANK else 1)

    @property
    def bus_factor(self) -> float:
        share = (self.size - 1) / self.size
        if self.collective == "allreduce":
            return 2 * share
        return 1 if self.collective in ("bcast", "reduce", "scan", "exscan") else share

    def _pattern(self, rank: int) -> Array:
        """Small whole numbers, so that any order of folding gives exactly the same result."""
        rng = np.random.default_rng(rank)
        if self.op == "prod" and self.collective in REDUCTIONS:
            return np.asarray(1 + (rng.integers(0, max(self.size, 2), _PERIOD) == 0), self.dtype)
        return np.asarray(rng.integers(0, 8, _PERIOD), self.dtype)

    def _repeat(self, pattern: Array, part: int = 0, parts: int = 1) -> Array:
        rolled = np.roll(pattern, -part * self.length)
        return np.resize(rolled, self.length * parts)

    def input(self, rank: int) -> Array:
        whole = self.collective in ("reduce_scatter", "alltoall")
        whole |= self.collective == "scatter" and rank == self.root
        return self._repeat(self._pattern(rank), 0, self.size if whole else 1)

    def expected(self, rank: int) -> Array | None:
        name, everyone = self.collective, range(self.size)
        if name == "barrier" or (name in ("reduce", "gather") and rank != self.root):
            return None
        part = rank if name in ("scatter", "reduce_scatter", "alltoall") else 0
        if name in ("scatter", "bcast"):
            return self._repeat(self._pattern(self.root), part)
        if name not in REDUCTIONS:
            return np.concatenate([self._repeat(self._pattern(peer), part) for peer in everyone])
        reduction = ops.bind(ops.resolve(self.op), self.dtype, self.size)
        ranks = {"scan": range(rank + 1), "exscan": range(rank)}.get(name, everyone)
        _, _, accumulator = reduction.dtypes
        patterns = [self._pattern(peer).astype(accumulator) for peer in ranks]
        patterns = patterns or [np.full(_PERIOD, reduction.identity)]
        assert reduction.operation.function is not None
        folded = functools.reduce(reduction.operation.function, patterns)
        return self._repeat(folded.astype(self.dtype), part)

    def our_call(self, with_out: bool = True) -> str:
        if self.collective == "barrier":
            return "comm.barrier()"
        arguments = _ARGUMENTS[self.collective][0]
        if self.collective == "bcast" and with_out:  # in place, as MPI's is
            return "comm.bcast(out, root, out=out)"
        return f"comm.{self.collective}(x{arguments}{', out=out' * with_out})"

    def mpi_call(self) -> str:
        if self.collective == "barrier":
            return "comm.Barrier()"
        if self.collective == "bcast":
            return "comm.Bcast(out, root)"
        name = self.collective.capitalize().replace("_scatter", "_scatter_block")
        arguments = _ARGUMENTS[self.collective][1]
        if self.dtype.name in ("float16", "bfloat16") and self.collective in REDUCTIONS:
            # Few MPIs fold half precision, and none in float32, so do what their users must.
            return f"wide_x[:] = x; comm.{name}(wide_x, wide_out{arguments}); out[:] = wide_out"
        return f"comm.{name}(x, out{arguments})"

    def limit_calls(self, rank: int) -> list[str]:
        """Only the reads and writes that no algorithm can avoid, each rank on its own memory.

        The ways to do them are NumPy's, and the compiled core's through the cache and past it.
        """
        if self.collective in ("reduce", "gather") and rank != self.root:
            return ["x.max(initial=0)"] * 3
        if self.collective == "exscan" and rank == self.size - 1:
            return ["out.fill(0)", "core.copy(out, None, False)", "core.copy(out, None, True)"]
        return ["out[:] = spare", "core.copy(out, spare, False)", "core.copy(out, spare, True)"]
