"""Transposes and views. Each has a twin on derived datatypes, and one that packs by NumPy."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pycoll._util.ndarrays import Array, DType
from pycoll.bench.layouts.cell import Cell, Scope, holding, values
from pycoll.bench.pages import placed

DATATYPES = "datatypes"  # the twin that the adapter runs too
INPUT, PACKED, RECEIVED, RESULT = 16, 1040, 2064, 3088  # where in a page each array starts
VIEWS = ("interior", "every other", "face", "columns")
_REFRESH = "x[...] = original"


class Form(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{'x'.join(map(str, self.shape))}]"

    def along(self, axis: int, length: int) -> tuple[int, ...]:
        return (*self.shape[:axis], length, *self.shape[axis + 1 :])


def _view(form: Form, kind: str, offset: int) -> tuple[Array, Array]:
    """An array, and a view of it that has the form."""
    *outer, last = form.shape
    shape, index = {
        "interior": ([n + 2 for n in form.shape], (slice(1, -1),) * len(form.shape)),
        "every other": ([*outer, 2 * last], (..., slice(None, None, 2))),
        "face": ([*form.shape, 4], (..., 1)),
        "columns": ([*outer, 3 * last], (..., slice(last, 2 * last))),
    }[kind]
    base = placed(shape, form.dtype, offset)
    return base, base[index]


def _copies(scope: Scope, parts: list[Array], name: str, offset: int, packs: bool) -> list[str]:
    """Statements that copy parts of an array to `name` or from it, one after the other."""
    flat = placed([sum(part.size for part in parts)], parts[0].dtype, offset)
    scope.let(**{name: flat})
    statements, start = [], 0
    for number, part in enumerate(parts):
        there, here = f"{name}_part{number}", f"{name}{number}"
        scope.let(**{there: part, here: flat[start : start + part.size].reshape(part.shape)})
        statements.append(f"{here}[...] = {there}" if packs else f"{there}[...] = {here}")
        start += part.size
    return statements


def _packing(scope: Scope, array: Array, parts: list[Array], axis: int, packs: bool) -> list[str]:
    """Parts along the first axis need none."""
    name, offset = ("packed", PACKED) if packs else ("received", RECEIVED)
    scope.let(**{f"{name}_counts": [part.size for part in parts]})
    if axis:
        return _copies(scope, parts, name, offset, packs)
    scope.let(**{name: array})
    return []


def transpose(scope: Scope, form: Form, cut: int, join: int) -> Cell:
    """`form` is each rank's input."""
    rank, size = scope.rank, scope.size
    inputs = [values(form.shape, form.dtype, peer) for peer in range(size)]
    expected = np.concatenate([np.array_split(each, size, cut)[rank] for each in inputs], join)
    x, out = holding(inputs[rank], INPUT), placed(expected.shape, form.dtype, RESULT)
    sent, taken = np.array_split(x, size, cut), np.array_split(out, size, join)
    ones = ([1] * size, [0] * size)
    sendbuf = [x, ones, [scope.datatype(part, x) for part in sent]]
    recvbuf = [out, ones, [scope.datatype(part, out) for part in taken]]
    request = scope.keep(scope.world.Alltoallw_init(sendbuf, recvbuf))
    scope.let(
        x=x, original=inputs[rank], out=out, sendbuf=sendbuf, recvbuf=recvbuf, request=request
    )
    packs, unpacks = _packing(scope, x, sent, cut, True), _packing(scope, out, taken, join, False)
    call = "comm.Alltoallv([packed, packed_counts], [received, received_counts])"
    twins = {
        DATATYPES: "comm.Alltoallw(sendbuf, recvbuf)",
        "persistent": "request.Start(); request.Wait()",
        "NumPy": "; ".join([*packs, call, *unpacks]),
    }
    ours = f"comm.alltoall(x, axis={cut}, join_axis={join}, out=out)"
    return Cell(ours, twins, _REFRESH, "out", expected, "out[...] = 99")


def along_axis(scope: Scope, form: Form, collective: str, axis: int) -> Cell:
    """allgather, gather or scatter. `form` is each rank's part."""
    rank, size, scatters = scope.rank, scope.size, collective == "scatter"
    parts = [values(form.shape, form.dtype, peer) for peer in range(size)]
    joined = np.concatenate(parts, axis)
    original, expected = (joined, parts[rank]) if scatters else (parts[rank], joined)
    x, out = holding(original, INPUT), placed(expected.shape, form.dtype, RESULT)
    whole = x if scatters else out
    pieces = np.split(whole, size, axis)
    extent = math.prod(form.shape[axis:]) * form.dtype.itemsize
    block = scope.keep(scope.datatype(pieces[0], whole).Create_resized(0, extent).Commit())
    scope.let(x=x, original=original, out=out, blocks=[whole, 1, block])
    has_whole = collective == "allgather" or not rank
    copies = _packing(scope, whole, pieces, axis, scatters) if has_whole else []
    method, flat = f"comm.{collective.title()}", "packed" if scatters else "received"
    typed, flat = ("blocks", flat) if has_whole else ("None", "None")
    if scatters:
        twins = {DATATYPES: f"{method}({typed}, out)"}
        twins["NumPy"] = "; ".join([*copies, f"{method}({flat}, out)"])
        ours = f"comm.scatter({'x' if has_whole else 'None'}, axis={axis}, out=out)"
    else:
        twins = {DATATYPES: f"{method}(x, {typed})"}
        twins["NumPy"] = "; ".join([f"{method}(x, {flat})", *copies])
        ours = f"comm.{collective}(x, axis={axis}{', out=out' * has_whole})"
    has_result = scatters or has_whole
    refresh = _REFRESH if has_whole or not scatters else "pass"
    if not has_result:
        return Cell(ours, twins, refresh, "None", None)
    return Cell(ours, twins, refresh, "out", expected, "out[...] = 99")


def _on_views(scope: Scope, form: Form, kind: str) -> None:
    """Gives the variables `x` and `out`, both views, and the rest of what their twins need."""
    (source, x), (target, out) = _view(form, kind, INPUT), _view(form, kind, RESULT)
    x[...] = original = values(form.shape, form.dtype, scope.rank)
    scope.let(x=x, original=original, out=out)
    scope.let(sendbuf=[source, 1, scope.datatype(x, source)])
    scope.let(recvbuf=[target, 1, scope.datatype(out, target)])
    scope.let(packed=placed(form.shape, form.dtype, PACKED))
    scope.let(received=placed(form.shape, form.dtype, RECEIVED))


def bcast(scope: Scope, form: Form, kind: str) -> Cell:
    _on_views(scope, form, kind)
    expected = values(form.shape, form.dtype, 0)
    if scope.rank:
        twins = {DATATYPES: "comm.Bcast(recvbuf)", "NumPy": "comm.Bcast(packed); out[...] = packed"}
        return Cell("comm.bcast(None, out=out)", twins, "pass", "out", expected, "out[...] = 99")
    twins = {DATATYPES: "comm.Bcast(sendbuf)", "NumPy": "packed[...] = x; comm.Bcast(packed)"}
    return Cell("comm.bcast(x, out=x)", twins, _REFRESH, "x", expected)


def allreduce(scope: Scope, form: Form, kind: str) -> Cell:
    """MPI's ops take no derived datatype."""
    _on_views(scope, form, kind)
    expected = np.sum([values(form.shape, form.dtype, r) for r in range(scope.size)], 0, form.dtype)
    twins = {
        "NumPy": "packed[...] = x; comm.Allreduce(packed, received); out[...] = received",
        "in place": "packed[...] = x; comm.Allreduce(MPI.IN_PLACE, packed); out[...] = packed",
    }
    return Cell("comm.allreduce(x, out=out)", twins, _REFRESH, "out", expected, "out[...] = 99")


def ring(scope: Scope, form: Form, kind: str) -> Cell:
    _on_views(scope, form, kind)
    after, before = (scope.rank + 1) % scope.size, (scope.rank - 1) % scope.size
    receive = scope.world.Recv_init(scope.variables["recvbuf"], before)
    send = scope.world.Send_init(scope.variables["sendbuf"], after)
    scope.let(requests=[scope.keep(receive), scope.keep(send)])
    twins = {
        DATATYPES: f"comm.Sendrecv(sendbuf, {after}, 0, recvbuf, {before})",
        "persistent": "MPI.Prequest.Startall(requests); MPI.Request.Waitall(requests)",
        "NumPy": f"packed[...] = x; comm.Sendrecv(packed, {after}, 0, received, {before}); "
        "out[...] = received",
    }
    ours, expected = (
        f"comm.sendrecv(x, {after}, {before}, out=out)",
        (form.shape, form.dtype, before),
    )
    return Cell(ours, twins, _REFRESH, "out", values(*expected), "out[...] = 99")


def halo(scope: Scope, form: Form, axis: int) -> Cell:
    """A ring of ranks along one axis. `form` is a face, which is 1 long on that axis."""
    after, before = (scope.rank + 1) % scope.size, (scope.rank - 1) % scope.size
    shape = form.along(axis, 6)
    x = holding(values(shape, form.dtype, scope.rank), INPUT)
    expected, faces = x.copy(), np.split(x, 6, axis)
    np.split(expected, 6, axis)[0][...] = values(shape, form.dtype, before).take([4], axis)
    np.split(expected, 6, axis)[5][...] = values(shape, form.dtype, after).take([1], axis)
    typed = [[x, 1, scope.datatype(face, x)] for face in faces]
    scope.let(x=x, original=x.copy(), typed=typed, faces=faces)
    scope.let(packed=holding(faces[0], PACKED), received=holding(faces[0], RECEIVED))
    shifts = ((4, after, 0, before), (1, before, 5, after))
    requests = [scope.world.Recv_init(typed[into], peer, into) for _, _, into, peer in shifts]
    requests += [scope.world.Send_init(typed[face], peer, into) for face, peer, into, _ in shifts]
    scope.let(requests=list(map(scope.keep, requests)))
    by_numpy = "packed[...] = faces[{0}]; comm.Sendrecv(packed, {1}, 0, received, {3}); "
    by_numpy += "faces[{2}][...] = received"
    by_type = "comm.Sendrecv(typed[{0}], {1}, 0, typed[{2}], {3})"
    twins = {
        DATATYPES: "; ".join(by_type.format(*shift) for shift in shifts),
        "persistent": "MPI.Prequest.Startall(requests); MPI.Request.Waitall(requests)",
        "NumPy": "; ".join(by_numpy.format(*shift) for shift in shifts),
    }
    dims, widths = (*[1] * axis, scope.size), (*[0] * axis, 1)
    ours = f"comm.halo(x, {dims}, width={widths}, periodic=True)"
    return Cell(ours, twins, _REFRESH, "x", expected)
