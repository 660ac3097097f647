"""Making a communicator, using it once and ending it."""

from __future__ import annotations

import numpy as np

from pycoll.bench.everyday.arrays import RESULT, Form
from pycoll.bench.everyday.cell import Cell, Code, Scope
from pycoll.bench.pages import placed


def split(scope: Scope, accelerated: bool) -> Cell:
    """Into halves, unless a half would be one rank, which needs no transport."""
    form, colors = Form(np.dtype(np.float64), (100,)), 2 if scope.size >= 4 else 1
    color = scope.rank % colors
    total = np.sum([form.values(scope, peer) for peer in range(color, scope.size, colors)], 0)
    scope.variables["x"] = form.holding(form.values(scope, scope.rank))
    scope.variables["out"] = placed(form.shape, form.dtype, RESULT)
    twin = Code(f"part = comm.Split({color})\npart.Allreduce(x, out)\npart.Free()", "out")
    if accelerated:
        return Cell("Split+Allreduce+Free", twin, {"plain": twin}, total)
    ours = Code(f"part = comm.split({color})\nr = part.allreduce(x)\npart.close()")
    return Cell("split+allreduce+close", ours, {"buffers": twin}, total)
