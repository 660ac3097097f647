"""mpi4py's calls as programs write them. The same text runs accelerated and plain."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pycoll.bench.everyday.arrays import RESULT, Form, parts_of, ragged_counts
from pycoll.bench.everyday.calls.objects import OBJECTS
from pycoll.bench.everyday.cell import Cell, Code, Scope, label
from pycoll.bench.pages import placed

_FLOAT64 = np.dtype(np.float64)


def _cell(scope: Scope, name: str, code: Code, expected: Any, **variables: Any) -> Cell:
    scope.variables |= variables
    return Cell(name, code, {"plain": code}, expected)


def on_objects(scope: Scope, name: str) -> Cell:
    rank, ranks = scope.rank, range(scope.size)
    numbers = [(5 * peer + 3) % 7 for peer in ranks]
    tuples, dicts = ([OBJECTS[kind](peer) for peer in ranks] for kind in ("tuple", "dict"))
    call, x, expected = {
        "allreduce float": ("allreduce(x)", numbers[rank] / 2, sum(numbers) / 2),
        "allreduce int MAX": ("allreduce(x, op=MPI.MAX)", numbers[rank], max(numbers)),
        "allreduce bool LOR": ("allreduce(x, op=MPI.LOR)", rank == ranks[-1], True),
        "exscan int": ("exscan(x)", numbers[rank], sum(numbers[:rank]) if rank else None),
        "allgather tuple": ("allgather(x)", tuples[rank], tuples),
        "gather dict": ("gather(x, root=0)", dicts[rank], None if rank else dicts),
        "scatter list": ("scatter(x, root=0)", None if rank else tuples, tuples[rank]),
        "bcast dict": ("bcast(x, root=0)", None if rank else dicts[0], dicts[0]),
    }[name]
    return _cell(scope, name, Code(f"r = comm.{call}"), expected, x=x)


def on_arrays(scope: Scope, name: str, length: int) -> Cell:
    rank, size = scope.rank, scope.size
    form = Form(_FLOAT64, (length // 10, 10) if name == "Allreduce 2-d" else (length,))
    inputs = [form.values(scope, peer) for peer in range(size)]
    total, left, right = np.sum(inputs, 0), (rank - 1) % size, (rank + 1) % size
    requests = f"[comm.Irecv(out, source={left}), comm.Isend(x, dest={right})]"
    statement, result, expected = {
        "allreduce array": ("r = comm.allreduce(x)", "r", total),
        "Allreduce typed": ("comm.Allreduce([x, MPI.DOUBLE], [out, MPI.DOUBLE])", "out", total),
        "Allreduce in place": ("comm.Allreduce(MPI.IN_PLACE, x)", "x", total),
        "Allreduce 2-d": ("comm.Allreduce(x, out)", "out", total),
        "Bcast typed": ("comm.Bcast([x, MPI.DOUBLE], root=0)", "x", inputs[0]),
        "Iallreduce+Wait": ("comm.Iallreduce(x, out).Wait()", "out", total),
        "Sendrecv": (f"comm.Sendrecv(x, {right}, 0, out, {left})", "out", inputs[left]),
        "Isend+Irecv+Waitall": (f"MPI.Request.Waitall({requests})", "out", inputs[left]),
    }[name]
    x, out = form.holding(inputs[rank]), placed(form.shape, _FLOAT64, RESULT)
    return _cell(scope, label(name, form), Code(statement, result), expected, x=x, out=out)


def on_ragged(scope: Scope, name: str, length: int) -> Cell:
    """Gatherv, Scatterv, Allgatherv and Alltoallv."""
    rank, size, form = scope.rank, scope.size, Form(_FLOAT64, (length,))
    cuts = [ragged_counts(length, size, peer * (name == "Alltoallv")) for peer in range(size)]
    gathers = name in ("Gatherv", "Allgatherv")
    forms = [form.along(0, cut[peer] if gathers else sum(cut)) for peer, cut in enumerate(cuts)]
    inputs = [each.values(scope, peer) for peer, each in enumerate(forms)]
    parts = inputs
    if not gathers:
        parts = [parts_of(x, cut, 0)[rank] for x, cut in zip(inputs, cuts, strict=True)]
    expected = parts[0] if name == "Scatterv" else np.concatenate(parts)

    def layout(counts: list[int]) -> tuple[list[int], list[int]]:
        return counts, [0, *itertools.accumulate(counts[:-1])]

    sent = "x" if gathers else "[x, sent, MPI.DOUBLE]"
    received = "out" if name == "Scatterv" else "[out, received, MPI.DOUBLE]"
    sent = "None" if name == "Scatterv" and rank else sent
    idle = name == "Gatherv" and rank > 0
    code = Code(f"comm.{name}({sent}, {None if idle else received})", "None" if idle else "out")
    return _cell(
        scope,
        label(name, form),
        code,
        None if idle else expected,
        x=forms[rank].holding(inputs[rank]),
        out=placed(expected.shape, _FLOAT64, RESULT),
        sent=layout(cuts[rank]),
        received=layout([len(part) for part in parts]),
    )
