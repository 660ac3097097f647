"""mpi4py's collectives on buffers, in any wording. Plain mpi4py gives the right result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pycoll.bench.everyday.arrays import INPUT, RESULT, Array, Form, ragged_counts
from pycoll.bench.everyday.calls.wording import Wording, call, hold
from pycoll.bench.everyday.cell import AS_PLAIN, Cell, Code, Scope, label
from pycoll.bench.everyday.ops import user_op

ROOTED = ("Bcast", "Reduce", "Gather", "Gatherv", "Scatter", "Scatterv")


class _Blocks(NamedTuple):
    """What a buffer holds."""

    rows: list[int]  # of each block, along the first axis
    ragged: bool = False


@dataclass(frozen=True)
class Collective:
    """A recipe. `form` is that of one rank's block.

    op: the name of one of MPI's, "user" for one from `MPI.Op.Create`, or "" in a move.
    placeholder: ranks pass `None` for a buffer that only the root needs.
    gap: a v-form leaves a row free after each block.
    """

    method: str
    form: Form
    sending: Wording
    receiving: Wording
    style: str
    op: str = ""
    root: int = 0
    in_place: bool = False
    placeholder: bool = True
    gap: bool = False
    nonblocking: bool = False

    def __call__(self, scope: Scope) -> Cell:
        # Building the root's call first gives every rank the same name.
        name = self._text(Scope(self.root, scope.size, scope.seed))
        code = Code(f"comm.{self._text(scope)}", self._defined(scope))
        ragged = "_counts" in name or self.method == "Reduce_scatter"
        counts = self.receiving.sequence if ragged else None
        name = label(
            name, self.form, self.receiving.holder, counts=counts, gaps=ragged and self.gap
        )
        return Cell(name, code, {"plain": code}, AS_PLAIN)

    def _blocks(self, scope: Scope) -> tuple[_Blocks, _Blocks]:
        """Of the send buffer and the receive buffer."""
        rank, size, rows = scope.rank, scope.size, (*self.form.shape, 1)[0]
        one, each, cut = _Blocks([rows]), _Blocks([rows] * size), ragged_counts(rows, size)
        mine, ragged = _Blocks([cut[rank]]), _Blocks(cut, ragged=True)
        # An exchange in place must send each rank as much as it receives from it.
        cuts = [ragged_counts(rows, size, peer * (2 - self.in_place)) for peer in range(size)]
        exchange = (
            _Blocks(cuts[rank], ragged=True),
            _Blocks([cut[rank] for cut in cuts], ragged=True),
        )
        sent, received = {
            "Gather": (one, each),
            "Allgather": (one, each),
            "Gatherv": (mine, ragged),
            "Allgatherv": (mine, ragged),
            "Scatter": (each, one),
            "Scatterv": (ragged, mine),
            "Alltoall": (each, each),
            "Alltoallv": exchange,
            "Alltoallw": exchange,
            "Reduce_scatter_block": (each, one),
            "Reduce_scatter": (_Blocks([sum(cut)]), mine),
        }.get(self.method, (one, one))
        return sent, sent if self.in_place and "Reduce_" in self.method else received

    def _values(self, scope: Scope, form: Form, rank: int) -> Array:
        """Small, since MPIs differ in what an overflow gives. Pairs and truth values need ties."""
        if self.op == "PROD":
            signs = form._replace(dtype=np.dtype(int)).values(scope, rank, 2)
            return np.asarray(2 * signs - 1, form.dtype)
        below = 3 if self.op.startswith("L") or self.op.endswith("LOC") else 100
        return form.values(scope, rank, 127 // scope.size + 1 if self.op == "SUM" else below)

    def _message(self, scope: Scope, name: str, blocks: _Blocks) -> str:
        sends, dtype = name == "x", self.form.dtype
        wording = self.sending if sends else self.receiving
        if wording.datatype == "vector" and (len(blocks.rows) > 1 or blocks.ragged):
            wording = wording._replace(datatype="name")
        row, gap = math.prod(self.form.shape[1:]), self.gap and blocks.ragged
        rows = (sum(blocks.rows) + gap * len(blocks.rows)) * (1 + (wording.datatype == "vector"))
        form = self.form.along(0, rows) if self.form.shape else self.form
        values = self._values(scope, form, scope.rank + scope.size * (not sends))
        held = hold(values, wording.holder, INPUT if sends else RESULT, writable=not sends)
        scope.variables[name], scope.variables[f"{name}_memory"] = held
        if not blocks.ragged:
            return wording.plain(scope, name, dtype, blocks.rows[0] * row)
        spell = wording.with_datatypes if self.method == "Alltoallw" else wording.ragged
        return spell(scope, name, dtype, [rows * row for rows in blocks.rows], gap * row)

    def _text(self, scope: Scope) -> str:
        method, (sent, received) = self.method, self._blocks(scope)
        given = {
            "sendbuf": self._message(scope, "x", sent),
            "recvbuf": self._message(scope, "out", received),
        }
        scatters = method.startswith("Scatter")
        if method == "Bcast":
            given = {"buf": given["recvbuf"]}
        elif method in ROOTED and scope.rank != self.root:
            if self.placeholder:
                given["sendbuf" if scatters else "recvbuf"] = "None"
        elif self.in_place:
            given["recvbuf" if scatters else "sendbuf"] = "MPI.IN_PLACE"
        if method == "Reduce_scatter":
            given["recvcounts"] = self.receiving.integers(scope, "counts", self._parts(scope))
        options: dict[str, object] = {"op": f"MPI.{self.op}"} if self.op else {}
        if self.op == "user":
            options["op"] = scope.name(user_op(np.maximum, self.form.dtype), "user_op")
        if method in ROOTED:
            options["root"] = self.root
        if self.nonblocking:
            return f"{call(f'I{method.lower()}', self.style, given, options)}.Wait()"
        return call(method, self.style, given, options)

    def _parts(self, scope: Scope) -> list[int]:
        """How many elements each rank gets from a reduction that scatters."""
        rows, row = self.form.shape[0], math.prod(self.form.shape[1:])
        if self.method == "Reduce_scatter":
            return [rows * row for rows in ragged_counts(rows, scope.size)]
        return [rows * row] * scope.size

    def _defined(self, scope: Scope) -> str:
        """An expression for all of both buffers, but for what MPI leaves undefined."""
        if self.method == "Exscan" and scope.rank == 0:
            return "x_memory"
        if "Reduce_" in self.method:
            return f"x_memory, out_memory[:{self._parts(scope)[scope.rank]}]"
        return "x_memory, out_memory"
