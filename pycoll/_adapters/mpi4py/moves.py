"""The upper-case calls that only move data. Each returns false to leave the call to MPI."""

from __future__ import annotations

from typing import Any

from pycoll._adapters.mpi4py import specs
from pycoll._adapters.mpi4py.specs import Message
from pycoll._adapters.mpi4py.state import State


def bcast(state: State, buf: Any, root: Any) -> bool:
    rank = state.root_of(root)
    if rank < 0:
        return False
    message = specs.to_send(buf) if rank == state.rank else specs.to_receive(buf)
    if not state.takes():
        return False
    state.door.bcast_buffer(message, rank, None, True)
    return True


def scatter(state: State, sendbuf: Any, recvbuf: Any, root: Any, is_vector: bool) -> bool:
    rank = state.root_of(root)
    if rank < 0:
        return False
    sent = specs.to_send(sendbuf, state.size, is_vector) if rank == state.rank else None
    is_in_place = sent is not None and specs.is_in_place(recvbuf)
    received = None if is_in_place else specs.to_receive(recvbuf)
    if sent is not None and is_in_place and not sent.kind.dense:
        sent.leave_out(rank)  # or it would be copied for nobody
    if not state.takes():
        return False
    state.door.scatter_buffer(sent, received, rank, None, True)
    return True


def gather(state: State, sendbuf: Any, recvbuf: Any, root: Any, is_vector: bool) -> bool:
    rank = state.root_of(root)
    return rank >= 0 and _gather(state, "gather", sendbuf, recvbuf, rank, is_vector)


def allgather(state: State, sendbuf: Any, recvbuf: Any, is_vector: bool) -> bool:
    return _gather(state, "allgather", sendbuf, recvbuf, 0, is_vector)


def _gather(
    state: State, name: str, sendbuf: Any, recvbuf: Any, root: int, is_vector: bool
) -> bool:
    receives = state.rank == root or name == "allgather"
    received = specs.to_receive(recvbuf, state.size, is_vector) if receives else None
    if received is not None and specs.is_in_place(sendbuf):
        source: Any = received.read_block(state.rank)
        received.has_own_block = True
    else:
        source = specs.to_send(sendbuf)
    if not state.takes():
        return False
    state.door.gather_buffer(name, source, received, root, None, True)
    return True


def alltoall(state: State, sendbuf: Any, recvbuf: Any, is_vector: bool) -> bool:
    received = sent = specs.to_receive(recvbuf, state.size, is_vector)
    if not specs.is_in_place(sendbuf):
        sent = specs.to_send(sendbuf, state.size, is_vector)
    return _exchange(state, sent, received)


def alltoall_typed(state: State, sendbuf: Any, recvbuf: Any) -> bool:
    received = sent = specs.typed(recvbuf, state.size, True)
    if not specs.is_in_place(sendbuf):
        sent = specs.typed(sendbuf, state.size, False)
    return _exchange(state, sent, received)


def _exchange(state: State, sent: Message, received: Message) -> bool:
    if not state.takes():
        return False
    received.is_sent = sent is received
    state.door.alltoall_buffer(sent, received, None, True)
    return True
