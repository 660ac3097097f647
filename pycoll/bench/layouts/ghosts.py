"""Ghost plans, beside `take` and `np.add.at` round persistent requests or an `Alltoallv`."""

from __future__ import annotations

import numpy as np

from pycoll._util.ndarrays import Array, DType
from pycoll.bench.layouts.cell import Cell, Scope, values

_OWNED_PER_GHOST = 8


def _indices(rank: int, size: int, rows: int) -> Array:
    """From the ranks on both sides, and by owner, so that the twins receive them in place."""
    random, n = np.random.default_rng([rank, rows]), _OWNED_PER_GHOST * rows
    owners = sorted({(rank - 1) % size, (rank + 1) % size})
    counts = [len(part) for part in np.array_split(np.arange(rows), len(owners))]
    parts = [
        o * n + random.choice(n, c, replace=False) for o, c in zip(owners, counts, strict=True)
    ]
    return np.concatenate(parts)


def exchange(scope: Scope, is_forward: bool, rows: int, row: tuple[int, ...], dtype: DType) -> Cell:
    rank, size, n = scope.rank, scope.size, _OWNED_PER_GHOST * rows
    wanted = [_indices(peer, size, rows) for peer in range(size)]
    served = [indices[indices // n == rank] - rank * n for indices in wanted]
    mine, theirs = np.bincount(wanted[rank] // n, minlength=size), list(map(len, served))
    owned, ghosts = values((n, *row), dtype, rank), values((rows, *row), dtype, size + rank)
    picked = np.empty((sum(theirs), *row), dtype)
    sides = [(picked, theirs), (ghosts, mine.tolist())][:: 1 if is_forward else -1]
    requests = [
        scope.keep(start(part, peer))
        for start, (array, counts) in zip(
            (scope.world.Recv_init, scope.world.Send_init), sides[::-1], strict=True
        )
        for peer, part in enumerate(np.split(array, np.cumsum(counts)[:-1]))
        if len(part)
    ]
    sendbuf, recvbuf = ([array, [c * picked[:1].size for c in counts]] for array, counts in sides)
    scope.let(plan=scope.native.ghosts(n, wanted[rank]), served=np.concatenate(served))
    scope.let(owned=owned, ghosts=ghosts, picked=picked, requests=requests)
    scope.let(sendbuf=sendbuf, recvbuf=recvbuf, original=owned.copy(), given=ghosts.copy())
    moves = {
        "persistent": "MPI.Prequest.Startall(requests); MPI.Request.Waitall(requests)",
        "Alltoallv": "comm.Alltoallv(sendbuf, recvbuf)",
    }
    if is_forward:
        whole = np.concatenate([values((n, *row), dtype, peer) for peer in range(size)])
        twins = {k: f"owned.take(served, 0, picked, 'clip'); {move}" for k, move in moves.items()}
        ours, refresh = "plan.forward(owned, out=ghosts)", "owned[...] = original"
        return Cell(ours, twins, refresh, "ghosts", whole[wanted[rank]], "ghosts[...] = 99")
    expected = owned.copy()
    for peer, indices in enumerate(wanted):
        sent = values((rows, *row), dtype, size + peer)
        np.add.at(expected, served[peer], sent[indices // n == rank])
    # NumPy's `at` is quick only on vectors.
    places = np.concatenate(served)[:, None] * picked[:1].size + np.arange(picked[:1].size)
    scope.let(flat=owned.reshape(-1), places=places.reshape(-1), flat_picked=picked.reshape(-1))
    twins = {k: f"{move}; np.add.at(flat, places, flat_picked)" for k, move in moves.items()}
    refresh = "owned[...] = original; ghosts[...] = given"
    return Cell("plan.reverse(ghosts, owned)", twins, refresh, "owned", expected)
