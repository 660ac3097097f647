"""Collectives on Python objects, beside mpi4py's lower-case calls."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pycoll.bench.everyday.cell import Cell, Code, Scope, label, mpi_call, our_call
from pycoll.transport.mpi.library import MPI

# Each makes a different object from each number.
OBJECTS: dict[str, Callable[[int], Any]] = {
    "dict": lambda n: {"step": n, "loss": n / 8, "name": f"run {n}"},
    "tuple": lambda n: ((5 * n + 3) % 7, n / 8, "label"),
    "int": lambda n: 1000 + n,
    "str": lambda n: f"part-{n}.bin",
    "set": lambda n: {n, n + 1, 100},
    "list[100]": lambda n: [n + i / 8 for i in range(100)],
    "bytes[20000]": lambda n: bytes([n % 256]) * 20_000,
    "dict of float64[100]": lambda n: {"step": n, "x": np.arange(100.0) + n},
    "dict of float64[20000]": lambda n: {"step": n, "x": np.arange(20_000.0) + n},
}


def _merge(left: Any, right: Any) -> Any:
    return left | right


# An op's function, the name of MPI's op, and the objects that it is drawn with.
OPS: dict[str, tuple[Callable[[Any, Any], Any], str | None, tuple[str, ...]]] = {
    "sum": (operator.add, "SUM", ("int", "str", "tuple", "list[100]")),
    "max": (max, "MAX", ("int", "str", "tuple")),
    "min": (min, "MIN", ("int", "str", "tuple")),
    "or": (operator.or_, "BOR", ("set", "dict")),
    "function": (_merge, None, ("set", "dict", "dict of float64[100]")),
}


def move(scope: Scope, collective: str, kind: str, root: int = 0) -> Cell:
    """bcast, scatter, gather, allgather and alltoall."""
    rank, size, make = scope.rank, scope.size, OBJECTS[kind]
    each = [make(peer) for peer in range(size)]
    given, expected = {
        "bcast": (each[root] if rank == root else None, each[root]),
        "scatter": (each if rank == root else None, each[rank]),
        "gather": (each[rank], each if rank == root else None),
        "allgather": (each[rank], each),
        "alltoall": (
            [make(rank * size + peer) for peer in range(size)],
            [make(peer * size + rank) for peer in range(size)],
        ),
    }[collective]
    x, method = scope.name(given, "x"), f"{collective}_object"
    twin = Code(f"r = {mpi_call(collective, x, *[root] * bool(root))}")
    ours = our_call(method, x, root=root)
    return Cell(label(method, kind, root=root), ours, {"pickles": twin}, expected)


def fold(scope: Scope, collective: str, kind: str, op: str, root: int) -> Cell:
    """reduce, allreduce, scan and exscan."""
    rank, (function, mpi, _) = scope.rank, OPS[op]
    each = [OBJECTS[kind](peer) for peer in range(scope.size)]
    counts = {"scan": rank + 1, "exscan": rank, "reduce": scope.size * (rank == root)}
    operands = each[: counts.get(collective, scope.size)]
    x, method = scope.name(each[rank], "x"), f"{collective}_object"
    theirs = scope.name(getattr(MPI, mpi) if mpi else function, "op")
    return Cell(
        label(method, kind, op=op, root=root),
        our_call(method, x, op=repr(op) if mpi else theirs, root=root),
        {"pickles": Code(f"r = {mpi_call(collective, x, theirs, *[root] * bool(root))}")},
        functools.reduce(function, operands) if operands else None,
    )
