"""torch's calls as the engine's. Here they take arrays, and `blocking` as the native ones do.

In torch every rank knows what it is to get. So the dtype and shape go into the signature even where
the native call would leave them to the root, and ranks that differ are named.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pycoll._calls import collective, messages, pickles, reductions
from pycoll._calls.ragged import Exchange, Gather, Ragged
from pycoll._calls.spread import Spread
from pycoll._faults import calllog
from pycoll._faults.calllog import Signature
from pycoll._runtime import buffers, progress, router
from pycoll._runtime.call import Call, Scripted
from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array, DType
from pycoll._util.text import disagreement, name_call
from pycoll.errors import MismatchError
from pycoll.transport.signals import Work

_BYTE = np.dtype(np.uint8)


def _text_of(dtype: DType) -> str:
    return dtype.names[0] if dtype.names else str(dtype)


def _spell(name: str, dtype: DType, shapes: tuple[tuple[int, ...], ...], root: int) -> Signature:
    forms = [f"{_text_of(dtype)}{list(shape)}" for shape in shapes] or [_text_of(dtype)]
    return calllog.sign(name, None, ", ".join(forms + [f"root={root}"] * (root >= 0)))


_sign = functools.lru_cache(maxsize=1024)(_spell)


def fold(engine: Engine, name: str, x: Array, op: str, root: int, blocking: bool) -> Any:
    """In place."""
    return reductions.fold(engine, name, x, op, root, x, blocking)


def fold_objects(
    engine: Engine, value: Any, form: str, conclude: Callable[[list[Any]], None], blocking: bool
) -> Any:
    """An allreduce that `conclude` finishes, from every rank's value."""
    gathering = pickles.gather(engine, "allgather_object", value, 0, False)
    script = _then(engine.steps_of(gathering), conclude)
    return engine.make(Scripted(calllog.sign("allreduce", None, form), script), blocking)


def _then(script: Work[Any], conclude: Callable[[Any], None]) -> Work[None]:
    conclude((yield from script))


def reduce_scatter(
    engine: Engine, x: Array, op: str, counts: list[int] | None, out: Array, blocking: bool
) -> Any:
    return engine.make(reductions.reduce_scatter(engine, x, op, counts, out), blocking)


def barrier(engine: Engine, blocking: bool) -> Any:
    return collective.barrier(engine, blocking)


def bcast(engine: Engine, x: Array, root: int, blocking: bool) -> Any:
    is_root = engine.rank == root
    out = None if is_root and not nd.is_packed(x) else x
    call = _spread(engine, False, x if is_root else None, root, out)
    call.signature = _sign("bcast", nd.dtype(x), (x.shape,), root)
    return engine.make(call, blocking)


def scatter(engine: Engine, parts: list[Array], root: int, out: Array, blocking: bool) -> Any:
    source = None
    if engine.rank == root:
        source = _joined(parts).view(nd.dtype(out)).reshape(engine.size, *out.shape)
    call = _spread(engine, True, source, root, out[None])
    call.signature = _sign("scatter", nd.dtype(out), (out.shape,), root)
    return engine.make(call, blocking)


def _spread(engine: Engine, cuts: bool, source: Any, root: int, out: Any) -> Call:
    buffers.rank_in(engine.size, root, "the source rank")
    call = system.new(Spread)
    route = engine.router.route("scatter" if cuts else "bcast", None, router.NO_OP, root, None)
    call.bind(engine, route, root, source, out, cuts)
    if engine.rank == root:
        call.offer()
    return call


def _joined(parts: list[Array]) -> Array:
    """Their bytes, one after the other: a copy only if need be."""
    if len(parts) == 1 and nd.is_packed(parts[0]):
        return nd.span(parts[0], 0, nd.nbytes(parts[0]))
    nbytes = at = 0
    for part in parts:
        nbytes += nd.nbytes(part)
    joined = nd.vector(_BYTE, nbytes)
    for part in parts:
        nd.pack(part, -1, 0, 0, joined, at)
        at += nd.nbytes(part)
    return joined


def _place(call: Ragged, outs: list[Array], own_at: int) -> None:
    """Straight into a lone packed output, if the input lies apart from it or at `own_at` in it."""
    nbytes, source = 0, call.source
    for out in outs:
        nbytes += nd.nbytes(out)
    if len(outs) == 1 and nd.is_packed(outs[0]):
        whole = nd.span(outs[0], 0, nbytes)
        in_place = own_at >= 0 and nd.coincide(nd.span(whole, own_at, nd.nbytes(source)), source)
        if in_place or not nd.overlap(whole, source):
            call.output = call.target = whole
    if call.target is None:
        call.output = nd.vector(_BYTE, nbytes)
    call.joined = call.output


def _conclude(call: Ragged, outs: list[Array]) -> None:
    at, call.joined = 0, None
    if call.target is None:
        for out in outs:
            nd.unpack(out, -1, 0, 0, call.output, at)
            at += nd.nbytes(out)
    outs.clear()


def _writable(outs: list[Array]) -> list[Array]:
    for out in outs:
        buffers.target_of(out, "an output tensor")
    return list(outs)


class _Gathering(Gather):
    outs: list[Array]

    def place(self) -> None:
        own_at = 0
        for peer in range(self.engine.rank):
            own_at += self.rows_from(peer)
        _place(self, self.outs, own_at)

    def conclude(self) -> Any:
        _conclude(self, self.outs)


def gather(
    engine: Engine,
    x: Array,
    shapes: tuple[tuple[int, ...], ...],
    root: int | None,
    outs: list[Array],
    blocking: bool,
) -> Any:
    """To `root`, or to all. `shapes` has the one that all ranks give, or one for each."""
    name, rank = "allgather", 0
    if root is not None:
        name, rank = "gather", buffers.rank_in(engine.size, root, "the destination rank")
    call = system.new(_Gathering)
    route = engine.router.route(name, _BYTE, router.NO_OP, rank, 0)
    call.bind(engine, route, _joined([x]), 0, None, False)
    call.receives, call.outs = root is None or engine.rank == rank, _writable(outs)
    call.signature = _sign(name, nd.dtype(x), shapes, -1 if root is None else rank)
    call.signed = None
    return engine.make(call, blocking)


class _Exchanging(Exchange):
    outs: list[Array]
    expected: list[int]
    kind: DType

    def place(self) -> None:
        for peer in range(self.engine.size):
            if self.rows_from(peer) != self.expected[peer]:
                raise self._mismatch(peer)
        _place(self, self.outs, -1)

    def _mismatch(self, peer: int) -> MismatchError:
        engine, itemsize, dtype = self.engine, nd.itemsize(self.kind), _text_of(self.kind)
        sent, expected = self.rows_from(peer) // itemsize, self.expected[peer] // itemsize
        said = {
            peer: f"alltoall sends {dtype}[{sent}] to rank {engine.rank}",
            engine.rank: f"alltoall expects {dtype}[{expected}] from rank {peer}",
        }
        return MismatchError(disagreement(name_call(engine.faults.current, engine.name), said))

    def conclude(self) -> Any:
        _conclude(self, self.outs)


def alltoall(
    engine: Engine,
    parts: list[Array],
    sent_nbytes: list[int],
    outs: list[Array],
    expected_nbytes: list[int],
    blocking: bool,
) -> Any:
    call, source = system.new(_Exchanging), _joined(parts)
    route = engine.router.route("alltoall", _BYTE, router.NO_OP, 0, 0)
    call.bind(engine, route, source, 0, None, False)
    call.cut(source, 0, sent_nbytes)
    call.outs, call.expected, call.kind = _writable(outs), expected_nbytes, nd.dtype(parts[0])
    call.signature, call.signed = _sign("alltoall", call.kind, (), -1), None
    return engine.make(call, blocking)


def send(engine: Engine, x: Array, dest: int, tag: int) -> Any:
    buffers.rank_in(engine.size, dest, "the destination rank")
    return engine.make(messages.send(engine, x, dest, tag, False, False), False)


def receive(engine: Engine, out: Array, source: int | None, tag: int) -> Any:
    if source is not None:
        buffers.rank_in(engine.size, source, "the source rank")
    return engine.start(messages.receive(engine, source, tag, out, False, False))


def wait(engine: Engine, call: Call, stop: Callable[[], bool]) -> None:
    """As the request's own `wait`, but only until `stop` holds. It does not raise its error."""
    if not call.done:
        progress.attend([call.inner()], True, stop)


def set_timeout(engine: Engine, seconds: float) -> None:
    engine.timeout = seconds
