"""Dicts of arrays, beside mpi4py's lower-case calls and those of its `pkl5`."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from pycoll.bench.layouts.cell import Cell, Scope, values

PLAIN = "plain"  # the twin that the adapter runs too
CALLS = ("bcast", "allgather", "gather", "scatter", "alltoall", "send")


def _object(nbytes: int, count: int, seed: int) -> dict[str, Any]:
    shape, dtype = (max(nbytes // count // 32, 1), 4), np.dtype(float)
    return {"step": seed} | {f"w{n}": values(shape, dtype, seed + n) for n in range(count)}


def call(scope: Scope, name: str, nbytes: int, count: int) -> Cell:
    """A rank sends `nbytes` in all, and each object has `count` arrays."""
    rank, size, ranks = scope.rank, scope.size, range(scope.size)
    cuts, partner = name in ("scatter", "alltoall"), rank ^ 1

    def made(source: int, dest: int = 0) -> Any:
        return _object(nbytes // size if cuts else nbytes, count, source * size + dest)

    sends = not rank or name not in ("bcast", "scatter")
    objects, originals = ([made(rank, to) for to in ranks[: size if cuts else 1]] for _ in range(2))
    pairs = [
        (mine[key], theirs[key])
        for mine, theirs in zip(objects, originals, strict=True)
        for key in list(mine)[1:]
    ]
    pkl5 = importlib.import_module("mpi4py.util.pkl5").Intracomm(scope.world)
    scope.let(x=(objects if cuts else objects[0]) if sends else None, pairs=pairs, pkl5=pkl5)
    if name == "send":  # there and back
        send, receive = f"{{0}}.send{{1}}(x, {partner})", f"r = {{0}}.recv{{1}}(source={partner})"
        code = "; ".join((receive, send) if rank & 1 else (send, receive))
        code, expected = (code, made(partner)) if partner < size else ("r = None", None)
    else:
        code = f"r = {{0}}.{name}{{1}}(x)"
        if name in ("bcast", "scatter"):
            expected = made(0, rank * cuts)
        else:
            receives = name != "gather" or not rank
            expected = [made(source, rank * cuts) for source in ranks] if receives else None
    twins = {PLAIN: code.format("comm", ""), "pkl5": code.format("pkl5", "")}
    refresh = "for array, original in pairs: array[...] = original" if sends else "pass"
    return Cell(code.format("comm", "_object"), twins, refresh, "r", expected)
