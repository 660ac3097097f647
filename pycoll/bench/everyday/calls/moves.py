"""The collectives that only move arrays. A `form` is that of one rank's part."""

from __future__ import annotations

import numpy as np

from pycoll.bench.everyday.arrays import IN_PLACE, Form, even_counts, parts_of, ragged_counts
from pycoll.bench.everyday.cell import Cell, Code, Scope, label, mpi_call, our_call
from pycoll.bench.everyday.twin import Twin


def barrier(scope: Scope, nonblocking: bool) -> Cell:
    twins = {"buffers": Code(mpi_call("Barrier", nonblocking=nonblocking), "None")}
    ours = our_call("barrier", nonblocking=nonblocking)
    return Cell("i" * nonblocking + "barrier", ours, twins, None)


def bcast(
    scope: Scope, form: Form, root: int = 0, out: str | None = None, nonblocking: bool = False
) -> Cell:
    sends, expected = scope.rank == root, form.values(scope, root)
    x = form.holding(form.values(scope, scope.rank))
    target = x if out == IN_PLACE else form.target(form.shape, form.stored, out)
    ours = our_call(
        "bcast",
        scope.name(x if sends or out == IN_PLACE else None, "x"),
        nonblocking=nonblocking,
        root=root,
        out=out and scope.name(target, "x" if out == IN_PLACE else "out"),
    )
    twin = Twin(scope, form.transposes(out))
    buffer = twin.pack(x) if sends else twin.unpack(target)
    result = scope.name(target, "out")
    if sends and out in (None, IN_PLACE):  # the root has the result already
        result = f"np.asarray({scope.name(x, 'x')})"
    elif sends:
        twin.after.append(twin.copy(target, buffer))
    call = mpi_call("Bcast", twin.message(buffer), root, nonblocking=nonblocking)
    name = label("i" * nonblocking + "bcast", form, root=root, out=out)
    return Cell(name, ours, {"buffers": twin.code(call, result)}, expected)


def gather(
    scope: Scope,
    collective: str,
    form: Form,
    root: int = 0,
    axis: int = 0,
    ragged: bool = False,
    return_counts: bool = False,
    out: str | None = None,
    nonblocking: bool = False,
) -> Cell:
    """gather and allgather."""
    rank, size, length = scope.rank, scope.size, form.shape[axis]
    receives = collective == "allgather" or rank == root
    counts = ragged_counts(length, size) if ragged else [length] * size
    inputs = [form.along(axis, count).values(scope, peer) for peer, count in enumerate(counts)]
    whole = np.concatenate(inputs, axis)
    x = form.along(axis, counts[rank]).holding(inputs[rank])
    target = form.target(whole.shape, form.stored, out) if receives else None
    ours = our_call(
        collective,
        scope.name(x, "x"),
        nonblocking=nonblocking,
        root=root,
        axis=axis,
        out=out and scope.name(target, "out"),
        return_counts=return_counts,
    )
    twin = Twin(scope, form.transposes(out))
    call = mpi_call(
        collective.capitalize() + "v" * ragged,
        twin.message(twin.pack(x)),
        "None" if target is None else twin.unpack_parts(target, counts, axis, ragged),
        *[root] * (collective == "gather"),
        nonblocking=nonblocking,
    )
    expected: object = whole if receives else None
    result = scope.name(target, "out")
    if return_counts:
        known = np.array(counts) if receives else None
        expected, result = (expected, known), f"{result}, {scope.name(known, 'known')}"
    words = ["i" * nonblocking + collective, form, "ragged" * ragged]
    name = label(*words, root=root, axis=axis, out=out, return_counts=return_counts)
    return Cell(name, ours, {"buffers": twin.code(call, result)}, expected)


def scatter(
    scope: Scope,
    form: Form,
    root: int = 0,
    axis: int = 0,
    cut: str | None = None,
    out: str | None = None,
    nonblocking: bool = False,
) -> Cell:
    """cut: `None` for equal parts, "uneven" for a remainder, or "counts"."""
    size, length, sends = scope.size, form.shape[axis], scope.rank == root
    counts = even_counts(length * size + (cut == "uneven"), size)
    if cut == "counts":
        counts = ragged_counts(length, size)
    whole = form.along(axis, sum(counts))
    values = whole.values(scope, root)
    expected = parts_of(values, counts, axis)[scope.rank]
    x = whole.holding(values) if sends else None
    target = form.target(expected.shape, form.stored, out)
    ours = our_call(
        "scatter",
        scope.name(x, "x"),
        nonblocking=nonblocking,
        root=root,
        counts=cut == "counts" and scope.name(counts, "counts"),
        axis=axis,
        out=out and scope.name(target, "out"),
    )
    twin = Twin(scope, form.transposes(out))
    call = mpi_call(
        "Scatterv" if cut else "Scatter",
        twin.pack_parts(x, counts, axis, bool(cut)) if sends else "None",
        twin.message(twin.unpack(target)),
        root,
        nonblocking=nonblocking,
    )
    name = label("i" * nonblocking + "scatter", form, cut, root=root, axis=axis, out=out)
    return Cell(name, ours, {"buffers": twin.code(call, scope.name(target, "out"))}, expected)


def alltoall(
    scope: Scope,
    form: Form,
    cut: str | None = None,
    axis: int = 0,
    join_axis: int | None = None,
    return_counts: bool = False,
    out: str | None = None,
    nonblocking: bool = False,
) -> Cell:
    """cut: `None` for equal parts, "uneven" for a remainder, "counts", or "array of counts"."""
    rank, size, length = scope.rank, scope.size, form.shape[axis]
    join = axis if join_axis is None else join_axis
    counted = cut in ("counts", "array of counts")
    # The parts of a transpose lie side by side, so all ranks must cut alike.
    cuts = [
        ragged_counts(length, size, peer * (join == axis))
        if counted
        else even_counts(length * size + (cut == "uneven"), size)
        for peer in range(size)
    ]
    wholes = [form.along(axis, sum(counts)) for counts in cuts]
    inputs = [whole.values(scope, peer) for peer, whole in enumerate(wholes)]
    parts = [
        parts_of(values, counts, axis)[rank] for values, counts in zip(inputs, cuts, strict=True)
    ]
    joined, lengths = np.concatenate(parts, join), [part.shape[join] for part in parts]
    x, target = wholes[rank].holding(inputs[rank]), form.target(joined.shape, form.stored, out)
    counts = np.array(cuts[rank]) if cut == "array of counts" else cuts[rank]
    joining = None if join_axis is None else str(join_axis)
    ours = our_call(
        "alltoall",
        scope.name(x, "x"),
        nonblocking=nonblocking,
        counts=counted and scope.name(counts, "counts"),
        axis=axis,
        join_axis=joining,
        out=out and scope.name(target, "out"),
        return_counts=return_counts,
    )
    twin = Twin(scope, form.transposes(out))
    call = mpi_call(
        "Alltoallv" if cut else "Alltoall",
        twin.pack_parts(x, cuts[rank], axis, bool(cut)),
        twin.unpack_parts(target, lengths, join, bool(cut)),
        nonblocking=nonblocking,
    )
    expected: object = joined
    result = scope.name(target, "out")
    if return_counts:
        known = np.array(lengths)
        expected, result = (expected, known), f"{result}, {scope.name(known, 'known')}"
    words = ["i" * nonblocking + "alltoall", form, cut]
    name = label(*words, axis=axis, join_axis=joining, out=out, return_counts=return_counts)
    return Cell(name, ours, {"buffers": twin.code(call, result)}, expected)
