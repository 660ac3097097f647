"""The halo exchange, beside `Sendrecv` and beside `Isend` and `Irecv`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycoll.bench.everyday.arrays import IN_PLACE, Array, Form
from pycoll.bench.everyday.cell import Cell, Code, Scope, label, mpi_call, our_call
from pycoll.bench.everyday.twin import Twin
from pycoll.transport.mpi.library import MPI

_WRONG = 101  # in ghost cells before the exchange; the field's values are below 100


def _before_and_after(
    scope: Scope, form: Form, dims: Sequence[int], width: int, periodic: bool
) -> tuple[Array, Array]:
    """This rank's piece of one whole field, with and without wrong values in its ghost cells."""
    coordinates, whole = np.unravel_index(scope.rank, dims), form
    for axis, ranks in enumerate(dims):
        whole = whole.along(axis, form.shape[axis] * ranks + 2 * width * (not periodic))
    field = whole.values(scope, 0)
    ghosts = [(width, width)] * len(dims) + [(0, 0)] * (field.ndim - len(dims))
    if periodic:
        field = np.pad(field, ghosts, "wrap")
    pieces = zip(coordinates, form.shape, strict=False)
    after = field[tuple(slice(at * n, (at + 1) * n + 2 * width) for at, n in pieces)]
    before = after.copy()
    for axis, (at, ranks) in enumerate(zip(coordinates, dims, strict=True)):
        if periodic or at > 0:
            before.swapaxes(0, axis)[:width] = _WRONG
        if periodic or at < ranks - 1:
            before.swapaxes(0, axis)[-width:] = _WRONG
    if not periodic:  # a corner beyond the boundary holds what the neighbour's does, filled or not
        for axis, (at, ranks) in enumerate(zip(coordinates, dims, strict=True)):
            for edge in [slice(width)] * int(at == 0) + [slice(-width, None)] * int(
                at == ranks - 1
            ):
                before.swapaxes(0, axis)[edge] = after.swapaxes(0, axis)[edge]
    return before, after


def _neighbour(rank: int, dims: Sequence[int], axis: int, step: int, periodic: bool) -> int:
    coordinates = [int(at) for at in np.unravel_index(rank, dims)]
    coordinates[axis] += step
    if not (periodic or 0 <= coordinates[axis] < dims[axis]):
        return MPI.PROC_NULL
    return int(np.ravel_multi_index(coordinates, dims, "wrap"))


def _exchange(
    scope: Scope, twin: Twin, u: Array, axis: int, width: int, peers: list[int], blocking: bool
) -> str:
    """The statements for one axis. `peers` are the neighbours below and above."""
    ghosts = [u[(slice(None),) * axis + (at,)] for at in (slice(width), slice(-width, None))]
    inner = (slice(width, 2 * width), slice(-2 * width, -width))
    edges = [u[(slice(None),) * axis + (at,)] for at in inner]
    if peers[0] == scope.rank:
        return f"{twin.copy(ghosts[0], edges[1])}\n{twin.copy(ghosts[1], edges[0])}"
    sides = [side for side in (0, 1) if peers[side] != MPI.PROC_NULL]
    sent = {side: (twin.message(twin.pack(edges[side])), peers[side], side) for side in sides}
    received = {
        side: (twin.message(twin.unpack(ghosts[side])), peers[side], 1 - side) for side in sides
    }
    if not blocking:
        starts = [mpi_call("Irecv", *received[side]) for side in sides]
        starts += [mpi_call("Isend", *sent[side]) for side in sides]
        calls = [f"MPI.Request.Waitall([{', '.join(starts)}])"] * bool(sides)
    elif len(sides) == 1:  # at an end, one call does both directions
        calls = [mpi_call("Sendrecv", *sent[sides[0]], *received[sides[0]])]
    else:
        calls = [mpi_call("Sendrecv", *sent[side], *received[1 - side]) for side in sides]
    return twin.code("\n".join(calls or ["pass"])).statement


def halo(
    scope: Scope, form: Form, axes: int, width: int, periodic: bool, nonblocking: bool
) -> Cell:
    """`form` is that of the interior, and the ranks form a grid over its first `axes` axes."""
    dims = tuple(MPI.Compute_dims(scope.size, axes))
    before, after = _before_and_after(scope, form, dims, width, periodic)
    array = form._replace(shape=before.shape).holding(before)
    u = scope.name(array, "u")

    def spelled(blocking: bool) -> Code:
        statements = []
        for axis in range(axes):
            peers = [_neighbour(scope.rank, dims, axis, step, periodic) for step in (-1, 1)]
            twin = Twin(scope, form.transposes(IN_PLACE))
            statements.append(_exchange(scope, twin, array, axis, width, peers, blocking))
        return Code("\n".join(statements), u)

    keywords = {"width": width > 1 and width, "periodic": periodic}
    return Cell(
        label(
            "i" * nonblocking + "halo", form, dims=axes > 1 and "x".join(map(str, dims)), **keywords
        ),
        our_call("halo", u, *[str(dims)] * (axes > 1), nonblocking=nonblocking, **keywords),
        {"Sendrecv": spelled(blocking=True), "Isend": spelled(blocking=False)},
        after,
    )
