"""Reductions of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll.bench.everyday import arrays
from pycoll.bench.everyday.arrays import IN_PLACE, PACKED, RECEIVED, RESULT, Array, Form
from pycoll.bench.everyday.cell import Cell, Code, Scope, label, mpi_call, our_call
from pycoll.bench.everyday.ops import Op
from pycoll.bench.everyday.twin import Twin
from pycoll.bench.pages import placed
from pycoll.transport.mpi.library import MPI

_PAIRS = {"float64": "DOUBLE_INT", "float32": "FLOAT_INT", "int64": "LONG_INT", "int32": "TWOINT"}


def _receive(scope: Scope, twin: Twin, op: Op, target: Array, inner: np.dtype[Any]) -> Array:
    received = twin.unpack(target, inner)
    if op.name == "mean":
        total, mean = scope.name(received, "total"), scope.name(twin.view(target), "mean")
        twin.after = [f"np.divide({total}, {scope.size}, out={mean})"]
    return received


def fold(
    scope: Scope,
    collective: str,
    form: Form,
    op: Op,
    root: int = 0,
    out: str | None = None,
    initial: int | None = None,
    nonblocking: bool = False,
) -> Cell:
    """reduce, allreduce, scan and exscan."""
    rank, (inner, dtype) = scope.rank, op.dtypes(form.dtype)
    inputs = [op.values(form, scope, peer) for peer in range(scope.size)]
    expected = op.result(collective, inputs, rank, root, initial)
    x = form.holding(inputs[rank])
    target = x if out == IN_PLACE else form.target(form.shape, dtype, out)
    ours = our_call(
        collective,
        scope.name(x, "x"),
        nonblocking=nonblocking,
        op=op.ours(scope),
        root=root,
        initial=initial,
        out=out and scope.name(target, "x" if out == IN_PLACE else "out"),
    )

    def call(sent: str, received: str) -> str:
        arguments = [sent, received, op.theirs(scope, inner), *[root] * (collective == "reduce")]
        return mpi_call(collective.capitalize(), *arguments, nonblocking=nonblocking)

    def spelled(in_place: bool) -> Code:
        twin = Twin(scope, form.transposes(out))
        if collective == "reduce" and rank != root:
            return twin.code(call(twin.message(twin.pack(x, inner)), "None"), "None")
        if collective == "exscan" and rank == 0:  # what it gets never changes, so that is free
            sent = twin.pack(x, inner)
            if initial is not None:
                given, sent = sent, placed(sent.shape, inner, RECEIVED)
                operands = f"{initial}, {scope.name(given, 'given')}, {scope.name(sent, 'sent')}"
                twin.before.append(f"{scope.name(op.function, 'function')}({operands})")
            unused = twin.message(placed(sent.shape, inner, RESULT))
            return twin.code(call(twin.message(sent), unused), scope.name(expected, "first"))
        received = _receive(scope, twin, op, target, inner)
        if not in_place:
            message = twin.message(twin.pack(x, inner))
        else:
            message = scope.name(MPI.IN_PLACE, "IN_PLACE")
            if out != IN_PLACE or not np.shares_memory(received, x):
                twin.before.append(
                    twin.copy(received, x if form.layout == "list" else twin.view(x))
                )
        return twin.code(call(message, twin.message(received)), scope.name(target, "out"))

    twins = {"in place" if out == IN_PLACE else "buffers": spelled(out == IN_PLACE)}
    packs = form.layout in ("strided", "reversed", "swapped", "list") or inner != form.dtype
    if packs and out != IN_PLACE and collective in ("allreduce", "scan"):
        twins["in place"] = spelled(in_place=True)
    name = "i" * nonblocking + collective
    return Cell(
        label(name, form, op=op.label, root=root, initial=initial, out=out), ours, twins, expected
    )


def reduce_scatter(
    scope: Scope, form: Form, op: Op, ragged: bool, out: str | None, nonblocking: bool
) -> Cell:
    """`form` is that of one part."""
    rank, size, (inner, dtype) = scope.rank, scope.size, op.dtypes(form.dtype)
    counts = arrays.ragged_counts(form.shape[0], size) if ragged else [form.shape[0]] * size
    whole = form.along(0, sum(counts))
    inputs = [op.values(whole, scope, peer) for peer in range(size)]
    expected = arrays.parts_of(op.fold(inputs), counts, 0)[rank]
    x, target = whole.holding(inputs[rank]), form.target(expected.shape, dtype, out or "array")
    ours = our_call(
        "reduce_scatter",
        scope.name(x, "x"),
        nonblocking=nonblocking,
        op=op.ours(scope),
        counts=ragged and scope.name(counts, "counts"),
        out=out and scope.name(target, "out"),
    )
    twin = Twin(scope)
    arguments = [twin.pack(x, inner), _receive(scope, twin, op, target, inner)]
    lengths = [count * int(np.prod(form.shape[1:])) for count in counts]
    call = mpi_call(
        "Reduce_scatter" if ragged else "Reduce_scatter_block",
        *map(twin.message, arguments),
        *[scope.name(lengths, "lengths")] * ragged,
        op.theirs(scope, inner),
        nonblocking=nonblocking,
    )
    name = label("i" * nonblocking + "reduce_scatter", form, op=op.label, counts=ragged, out=out)
    return Cell(name, ours, {"buffers": twin.code(call, scope.name(target, "out"))}, expected)


def cumsum(scope: Scope, form: Form, axis: int) -> Cell:
    rank, counts = scope.rank, [form.shape[axis]] * scope.size
    inputs = [form.values(scope, peer, below=3) for peer in range(scope.size)]
    expected = arrays.parts_of(np.cumsum(np.concatenate(inputs, axis), axis), counts, axis)[rank]
    given = form.holding(inputs[rank])
    x = scope.name(given, "x")
    target = form.target(form.shape, expected.dtype, None)
    last = np.split(target, [-1], axis)[1]
    twin, out = Twin(scope), scope.name(target, "out")
    source = scope.name(twin.view(given), "x")
    twin.before.append(f"np.add.accumulate({source}, {axis}, None, {out})")
    carry = placed(last.shape, expected.dtype, RECEIVED)
    if rank:
        twin.after.append(f"np.add({out}, {scope.name(carry, 'carry')}, {out})")
    call = mpi_call("Exscan", twin.message(twin.pack(last)), twin.message(carry))
    twins = {"buffers": twin.code(call, out)}
    return Cell(label("cumsum", form, axis=axis), our_call("cumsum", x, axis=axis), twins, expected)


def arg_extreme(scope: Scope, method: str, form: Form) -> Cell:
    """argmin and argmax."""
    rank, shape, extreme = scope.rank, form.shape, method.removeprefix("arg")
    inputs = np.stack([form.values(scope, peer) for peer in range(scope.size)])
    expected = (getattr(inputs, extreme)(0), getattr(inputs, method)(0))
    x = form.holding(inputs[rank])

    paired = Twin(scope)
    pair = np.dtype([("value", form.dtype), ("rank", np.intc)], align=True)
    sent, received = placed(shape, pair, PACKED), placed(shape, pair, RECEIVED)
    sent["rank"] = rank
    paired.before.append(paired.copy(sent["value"], x if form.layout == "list" else paired.view(x)))
    datatype = getattr(MPI, _PAIRS[form.dtype.name])
    messages = [scope.name([a.view(np.uint8).data, datatype], "message") for a in (sent, received)]
    location = scope.name(getattr(MPI, f"{extreme.upper()}LOC"), "op")
    pairs = scope.name(received, "pairs")

    twice = Twin(scope)
    mine, best = twice.pack(x, form.dtype), placed(shape, form.dtype, RECEIVED)
    ranks = placed(shape, np.dtype(np.int64), RESULT)
    values, owners = scope.name(best, "best"), scope.name(ranks, "ranks")
    op, lowest = Op(extreme).theirs(scope, form.dtype), scope.name(MPI.MIN, "op")
    twice.after += [
        f"claims = np.where({scope.name(mine, 'mine')} == {values}, {rank}, {scope.size})",
        mpi_call("Allreduce", "claims", twice.message(ranks), lowest),
    ]
    twins = {
        "pairs": paired.code(
            mpi_call("Allreduce", *messages, location),
            f"{pairs}['value'], {pairs}['rank'].astype(np.int64)",
        ),
        "two calls": twice.code(
            mpi_call("Allreduce", twice.message(mine), twice.message(best), op),
            f"{values}, {owners}",
        ),
    }
    return Cell(label(method, form), our_call(method, scope.name(x, "x")), twins, expected)
