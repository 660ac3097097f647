"""The upper-case calls that only move data. Each returns false to leave the call to MPI."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycoll._adapters.mpi4py import messages
from pycoll._adapters.mpi4py.messages import Message
from pycoll._adapters.mpi4py.state import State
from pycoll._calls.ragged import Exchange, Gather, Ragged
from pycoll._calls.spread import Spread
from pycoll._runtime import repeats, router
from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.ndarrays import Array

_BYTE = np.dtype(np.uint8)


class _Spreading(Spread):
    def deliver(self, output: Array) -> Any:
        return output  # in place of an `out` that it does not fit


def _spread(
    engine: Engine, cuts: bool, source: Any, root: int, counts: list[int] | None, out: Any
) -> Any:
    name = "scatter" if cuts else "bcast"
    if counts is None:
        result = repeats.run(engine, name, None, root, source, out, True)
        if result is not repeats.MISSED:
            return result
    call = system.new(_Spreading)
    route = engine.router.route(name, None, router.NO_OP, root, None)
    call.bind(engine, route, root, source, out, cuts)
    call.counts = counts
    if engine.rank == root:
        call.offer()
    return engine.call(call)


def _receive_part(engine: Engine, cuts: bool, root: int, received: Message) -> None:
    out = received.view()
    result = _spread(engine, cuts, None, root, None, out)
    if result is not out:
        received.write_block(0, result)


def bcast(state: State, buf: Any, root: Any) -> bool:
    rank = state.root_of(root)
    if rank < 0:
        return False
    message = messages.to_send(buf) if rank == state.rank else messages.to_receive(buf)
    if not state.takes(0):
        return False
    if rank == state.rank:
        source = message.read()
        _spread(state.engine, False, source, rank, None, source if nd.is_writable(source) else None)
    else:
        _receive_part(state.engine, False, rank, message)
    return True


def scatter(state: State, sendbuf: Any, recvbuf: Any, root: Any, is_vector: bool) -> bool:
    rank = state.root_of(root)
    if rank < 0:
        return False
    if rank != state.rank:
        received = messages.to_receive(recvbuf)
        if not state.takes(0):
            return False
        _receive_part(state.engine, True, rank, received)
        return True
    sent = messages.to_send(sendbuf, state.size, is_vector)
    kept = None if messages.is_in_place(recvbuf) else messages.to_receive(recvbuf)
    if not state.takes(0):
        return False
    out, counts = None if kept is None else kept.view(), sent.lengths() if is_vector else None
    result = _spread(state.engine, True, sent.read(), rank, counts, out)
    if kept is not None and result is not out:
        kept.write_block(0, result)
    return True


def _place(call: Ragged, received: Message, in_place: bool) -> None:
    """The parts go straight into the buffer if each is as long as its block."""
    nbytes, fits, view = 0, True, received.view()
    for peer in range(received.blocks):
        nbytes += call.rows_from(peer)
        fits &= call.rows_from(peer) == received.length_of(peer)
    if view is None or not fits or (nd.overlap(view, call.source) and not in_place):
        view = nd.vector(_BYTE, nbytes)
    else:
        call.target = view
    call.joined = call.output = view


def _parts_to_write(call: Ragged) -> list[Array] | None:
    if call.output is call.target:
        return None
    parts, at = [], 0
    for peer in range(call.engine.size):
        parts.append(nd.span(call.output, at, call.rows_from(peer)))
        at += call.rows_from(peer)
    return parts


class _Gathering(Gather):
    def expect(self, received: Message, in_place: bool) -> None:
        self.received, self.in_place = received, in_place

    def place(self) -> None:
        _place(self, self.received, self.in_place)

    def conclude(self) -> Any:
        return _parts_to_write(self)


class _Exchanging(Exchange):
    def expect(self, received: Message) -> None:
        self.received = received

    def place(self) -> None:
        _place(self, self.received, False)

    def conclude(self) -> Any:
        return _parts_to_write(self)


def _write(received: Message, parts: list[Array] | None) -> None:
    if parts is not None:
        for peer, part in enumerate(parts):
            received.write_block(peer, part)


def gather(state: State, sendbuf: Any, recvbuf: Any, root: Any, is_vector: bool) -> bool:
    rank = state.root_of(root)
    return rank >= 0 and _gather(state, "gather", sendbuf, recvbuf, rank, is_vector)


def allgather(state: State, sendbuf: Any, recvbuf: Any, is_vector: bool) -> bool:
    return _gather(state, "allgather", sendbuf, recvbuf, 0, is_vector)


def _gather(
    state: State, name: str, sendbuf: Any, recvbuf: Any, root: int, is_vector: bool
) -> bool:
    receives = state.rank == root or name == "allgather"
    received = messages.to_receive(recvbuf, state.size, is_vector) if receives else None
    sent = None if receives and messages.is_in_place(sendbuf) else messages.to_send(sendbuf)
    if not state.takes(0):
        return False
    engine, call = state.engine, system.new(_Gathering)
    if sent is not None:
        source = sent.read()
    elif received is not None:
        source = received.read_block(state.rank)
    call.bind(
        engine, engine.router.route(name, _BYTE, router.NO_OP, root, 0), source, 0, None, False
    )
    call.receives = receives
    if received is None:
        engine.call(call)
    else:
        call.expect(received, sent is None)
        _write(received, engine.call(call))
    return True


def alltoall(state: State, sendbuf: Any, recvbuf: Any, is_vector: bool) -> bool:
    received = sent = messages.to_receive(recvbuf, state.size, is_vector)
    if not messages.is_in_place(sendbuf):
        sent = messages.to_send(sendbuf, state.size, is_vector)
    if not state.takes(0):
        return False
    engine, call, source = state.engine, system.new(_Exchanging), sent.read()
    route = engine.router.route("alltoall", _BYTE, router.NO_OP, 0, 0)
    call.bind(engine, route, source, 0, None, False)
    call.cut(source, 0, sent.lengths() if is_vector else None)
    call.expect(received)
    _write(received, engine.call(call))
    return True
