"""The listed calls: a fixed sample of what programs call."""

from __future__ import annotations

from functools import partial

import numpy as np

from pycoll.bench.everyday.arrays import RECORD, Form
from pycoll.bench.everyday.calls import adapter, messages, moves, objects, reductions, scalars
from pycoll.bench.everyday.calls.scalars import Scalar
from pycoll.bench.everyday.cell import Recipe
from pycoll.bench.everyday.ops import Op

LENGTHS = (100, 20_000)


def native(size: int) -> list[Recipe]:
    """None is given an `out`, so pycoll makes each result while its twin reuses a buffer."""
    recipes: list[Recipe] = [
        partial(scalars.fold, collective="allreduce", scalar=Scalar("float"), op=Op()),
        partial(scalars.fold, collective="allreduce", scalar=Scalar("bool"), op=Op("any")),
        partial(scalars.fold, collective="allreduce", scalar=Scalar("np.float32"), op=Op()),
        scalars.offset,
        partial(scalars.gather, collective="allgather", scalar=Scalar("int")),
        partial(objects.move, collective="bcast", kind="dict"),
        partial(objects.move, collective="allgather", kind="dict"),
    ]
    for length in LENGTHS:
        form = Form(np.dtype(np.float64), (length,))
        fold = partial(reductions.fold, op=Op())
        recipes += [
            partial(fold, collective="allreduce", form=form._replace(layout="strided")),
            partial(moves.bcast, form=form._replace(dtype=RECORD)),
            partial(moves.gather, collective="gather", form=form, ragged=True, return_counts=True),
            partial(moves.scatter, form=form, cut="counts"),
            partial(moves.alltoall, form=form, cut="counts"),
            partial(fold, collective="allreduce", form=form, nonblocking=True),
            partial(fold, collective="scan", form=form, nonblocking=True),
            *[partial(messages.ping_pong, form=form)] * (size > 1),
            partial(messages.ring, form=form),
        ]
    return recipes


def accelerated() -> list[Recipe]:
    on_objects = ["allreduce float", "allreduce int MAX", "allreduce bool LOR", "exscan int"]
    on_objects += ["allgather tuple", "gather dict", "scatter list", "bcast dict"]
    on_arrays = ["allreduce array", "Allreduce typed", "Allreduce in place", "Allreduce 2-d"]
    on_arrays += ["Bcast typed", "Iallreduce+Wait", "Sendrecv", "Isend+Irecv+Waitall"]
    on_ragged = ["Gatherv", "Scatterv", "Allgatherv", "Alltoallv"]
    recipes: list[Recipe] = [partial(adapter.on_objects, name=name) for name in on_objects]
    for length in LENGTHS:
        recipes += [partial(adapter.on_arrays, name=name, length=length) for name in on_arrays]
        recipes += [partial(adapter.on_ragged, name=name, length=length) for name in on_ragged]
    return recipes
