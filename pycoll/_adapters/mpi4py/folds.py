"""The upper-case reductions. Each returns false to leave the call to MPI."""

from __future__ import annotations

from typing import Any

from pycoll._adapters.mpi4py import specs
from pycoll._adapters.mpi4py.datatypes import Folding
from pycoll._adapters.mpi4py.specs import Message
from pycoll._adapters.mpi4py.state import State
from pycoll._util import ufuncs

_UFUNCS = ufuncs.BY_NAME


def _op_for(state: State, folding: Folding | None) -> Any:
    """The native op, or `None` if MPI is to run the call."""
    if folding is None or not state.takes():
        return None
    if folding.ufunc_name is None:
        return folding.op
    if not state.door.has_shared_memory:
        state.accelerated -= 1
        return None
    return _UFUNCS[folding.ufunc_name]


def _require_alike(sent: Message, received: Message, count: int) -> None:
    if sent.kind is not received.kind and sent.kind.datatype != received.kind.datatype:
        raise ValueError("mismatch in send and receive MPI datatypes")
    if received.count != count:
        raise ValueError(f"mismatch in send count {count} and receive count {received.count}")


def fold(state: State, name: str, sendbuf: Any, recvbuf: Any, op: Any, root: int) -> bool:
    received = specs.to_receive(recvbuf) if name != "reduce" or root == state.rank else None
    if received is not None and specs.is_in_place(sendbuf):
        sent = received
    else:
        sent = specs.to_send(sendbuf)
        if received is not None:
            _require_alike(sent, received, sent.count)
    folding = sent.kind.folding(op)
    ours = _op_for(state, folding)
    if ours is None or folding is None:
        return False
    source = sent.read_values(folding.dtype)
    if received is None or (not state.rank and name == "exscan"):
        state.door.fold(name, source, ours, root, None, True)
        return True
    out = None  # padding is not the call's to write
    if received.kind.dense:
        out = source if sent is received and sent.reachable else received.values(folding.dtype)
    result = state.door.fold(name, source, ours, root, out, True)
    if out is None:
        received.write_values(result)
    return True


def reduce(state: State, sendbuf: Any, recvbuf: Any, op: Any, root: Any) -> bool:
    rank = state.root_of(root)
    return rank >= 0 and fold(state, "reduce", sendbuf, recvbuf, op, rank)


def reduce_scatter_block(state: State, sendbuf: Any, recvbuf: Any, op: Any) -> bool:
    if specs.is_in_place(sendbuf):
        sent = received = specs.to_receive(recvbuf, state.size)
    else:
        received, sent = specs.to_receive(recvbuf), specs.to_send(sendbuf, state.size)
        _require_alike(sent, received, sent.count)
    folding = sent.kind.folding(op)
    ours = _op_for(state, folding)
    if ours is not None and folding is not None:
        _fold_and_scatter(state, sent, received, folding, ours, None)
    return ours is not None


def reduce_scatter(state: State, sendbuf: Any, recvbuf: Any, recvcounts: Any, op: Any) -> bool:
    sent = received = specs.to_receive(recvbuf)
    if not specs.is_in_place(sendbuf):
        sent = specs.to_send(sendbuf)
    folding = sent.kind.folding(op)
    if recvcounts is None and sent is not received:
        ours = _op_for(state, folding)
        if ours is None:
            return False
        counts = state.door.share("allgather", received.count, None)
        _require_counts(state, sent, received, counts)
    else:
        counts = specs.integers(recvcounts, state.size)
        _require_counts(state, sent, received, counts)
        ours = None if min(counts) < 0 else _op_for(state, folding)
    if ours is not None and folding is not None:
        _fold_and_scatter(state, sent, received, folding, ours, counts)
    return ours is not None


def _require_counts(state: State, sent: Message, received: Message, counts: list[int]) -> None:
    if sum(counts) != sent.count:
        raise ValueError(f"mismatch in count {sent.count} and sum(counts) {sum(counts)}")
    if sent is not received:
        _require_alike(sent, received, counts[state.rank])


def _fold_and_scatter(
    state: State, sent: Message, received: Message, folding: Folding, op: Any, counts: Any
) -> None:
    """In place, the result goes to the start of the buffer, and the rest stays."""
    source, is_direct = sent.read_values(folding.dtype), sent is not received and sent.kind.dense
    out = received.values(folding.dtype) if is_direct else None
    result = state.door.reduce_scatter(source, op, counts, out, True)
    if out is None:
        received.write_values(result)
