"""mpi4py's collectives on objects, in any wording. Plain mpi4py gives the right result."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from pycoll.bench.everyday.arrays import Form
from pycoll.bench.everyday.calls.objects import OBJECTS
from pycoll.bench.everyday.calls.scalars import Scalar
from pycoll.bench.everyday.calls.wording import call
from pycoll.bench.everyday.cell import AS_PLAIN, Cell, Code, Scope, label
from pycoll.bench.everyday.ops import Op

ROOTED = ("bcast", "reduce", "gather", "scatter")


def barrier(scope: Scope, text: str) -> Cell:
    code = Code(f"r = comm.{text}")
    return Cell(text, code, {"plain": code}, AS_PLAIN)


@dataclass(frozen=True)
class Collective:
    """A recipe.

    payload: a scalar, an array, or the name of one of `OBJECTS`.
    op: the name of one of MPI's, "function" for a Python function, or "" in a move.
    """

    method: str
    payload: Scalar | Form | str
    style: str
    op: str = ""
    root: int = 0

    def __call__(self, scope: Scope) -> Cell:
        rank, size, method = scope.rank, scope.size, self.method
        if method in ("scatter", "alltoall"):
            x = [self._object(scope, rank * size + peer) for peer in range(size)]
        else:
            x = self._object(scope, rank)
        scope.variables["x"] = None if method in ("bcast", "scatter") and rank != self.root else x
        options: dict[str, object] = {"op": f"MPI.{self.op}"} if self.op else {}
        if self.op == "function":
            options["op"] = scope.name(operator.add, "add")
        if method in ROOTED:
            options["root"] = self.root
        text = call(method, self.style, {"obj" if method == "bcast" else "sendobj": "x"}, options)
        code = Code(f"r = comm.{text}", "r, x")
        payload = self.payload.name if isinstance(self.payload, Scalar) else self.payload
        return Cell(label(text, payload), code, {"plain": code}, AS_PLAIN)

    def _object(self, scope: Scope, number: int) -> Any:
        payload, op = self.payload, Op("prod" if self.op == "PROD" else "sum")
        if isinstance(payload, str):
            return OBJECTS[payload](number)
        if isinstance(payload, Form):
            return payload.holding(op.values(payload, scope, number))
        value = payload.of(payload.inputs(number + 1, op)[number])
        return (value, number) if self.op.endswith("LOC") else value
