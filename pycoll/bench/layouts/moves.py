"""The cells of `--moves`: long contiguous arrays, by point to point and by collectives."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import pycoll
from pycoll._util.ndarrays import Array
from pycoll._util.text import round_nbytes
from pycoll.bench.everyday.dice import Dice
from pycoll.bench.layouts.cell import Case, Cell, Scope, holding, values
from pycoll.bench.pages import INPUT_OFFSET, OUTPUT_OFFSET, placed

TABLE = "moves"
TITLES = {TABLE: "Long moves"}
_NBYTES = (48_000, 160_000, 480_000, 2_400_000, 8_000_000, 24_000_000)
_DRAWN_NBYTES = [round(48_000 * 500 ** (step / 30)) for step in range(31)]
_CALLS = ("send+recv", "sendrecv", "isend+irecv", "alltoall", "allgather", "bcast")
_DTYPE = np.dtype(float)


def _cell(scope: Scope, call: str, nbytes: int) -> Cell:
    """`nbytes` is one rank's input. Point to point goes round a ring, or one way within pairs."""
    rank, size = scope.rank, scope.size
    length = nbytes // _DTYPE.itemsize // size * size
    after, before, partner = (rank + 1) % size, (rank - 1) % size, rank ^ 1

    def of(source: int) -> Array:
        return values((length,), _DTYPE, source)

    expected, result, sends = of(before), "out", True
    if call == "send+recv":
        sends, expected = not rank & 1, of(rank & ~1)
        ours, twin = f"comm.recv({partner}, out=out)", f"comm.Recv(out, {partner})"
        if sends:
            ours, twin, result = f"comm.send(x, {partner})", f"comm.Send(x, {partner})", "x"
            ours, twin = (ours, twin) if partner < size else ("pass", "pass")
    elif call == "sendrecv":
        ours = f"comm.sendrecv(x, {after}, {before}, out=out)"
        twin = f"comm.Sendrecv(x, {after}, 0, out, {before})"
    elif call == "isend+irecv":
        ours = f"waitall([comm.irecv({before}, out=out), comm.isend(x, {after})])"
        twin = f"Waitall([comm.Irecv(out, {before}), comm.Isend(x, {after})])"
    elif call == "bcast":
        expected, result, sends = of(0), "out" if rank else "x", not rank
        ours, twin = f"comm.bcast({result}, out={result})", f"comm.Bcast({result})"
    else:
        parts = [np.split(of(r), size)[rank] if call == "alltoall" else of(r) for r in range(size)]
        expected = np.concatenate(parts)
        ours, twin = f"comm.{call}(x, out=out)", f"comm.{call.capitalize()}(x, out)"
    scope.let(x=holding(of(rank), INPUT_OFFSET), original=of(rank))
    scope.let(out=placed(expected.shape, _DTYPE, OUTPUT_OFFSET))
    scope.let(waitall=pycoll.waitall, Waitall=scope.mpi.Request.Waitall)
    refresh = "x[...] = original" if sends else "pass"
    return Cell(ours, {"plain": twin}, refresh, result, expected, "out[...] = 99")


def _case(call: str, nbytes: int, prefix: str = "") -> Case:
    name = f"{prefix}{call} of {round_nbytes(nbytes)}"
    return Case(TABLE, name, partial(_cell, call=call, nbytes=nbytes))


def cases(seed: int, draws: int) -> Iterator[Case]:
    yield from (_case(call, nbytes) for call in _CALLS for nbytes in _NBYTES)
    for number in range(1, draws + 1):
        dice = Dice(seed, number, 0)
        yield _case(dice.pick(_CALLS), dice.pick(_DRAWN_NBYTES), f"#{number} ")
