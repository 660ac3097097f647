"""mpi4py's communicator classes, with their blocking collectives on pycoll.

All ranks must choose alike between pycoll and MPI. So a call goes to MPI only on grounds that MPI
requires to be equal on all ranks: the call itself, its root, and a reduction's op and datatype.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from pycoll._adapters.mpi4py.buffers import Message, integers, is_in_place
from pycoll._runtime.buffers import rank_in
from pycoll.communicator import Communicator
from pycoll.ops import DType

_LONGEST_FOLDED_PICKLE = 64 << 10  # past this, MPI's tree beats sending every object everywhere
# For each of MPI's ops, ours and the kinds of dtype for which they mean the same.
_OPS = {
    MPI.SUM.handle: ("sum", "iufc"),
    MPI.PROD.handle: ("prod", "iufc"),
    MPI.MIN.handle: ("min", "iuf"),
    MPI.MAX.handle: ("max", "iuf"),
    MPI.BAND.handle: ("and", "iu"),
    MPI.BOR.handle: ("or", "iu"),
    MPI.BXOR.handle: ("xor", "iu"),
    MPI.LAND.handle: ("all", "b"),
    MPI.LOR.handle: ("any", "b"),
}
_DTYPES = {code: np.dtype(code) for code in "?bBhHiIlLqQfdgFDG"}
_NATIVE = frozenset(_DTYPES.values())
_NAMES = {
    (handle, dtype): name
    for handle, (name, kinds) in _OPS.items()
    for dtype in _DTYPES.values()
    if dtype.kind in kinds
}


def _is_vector(x: Any) -> bool:
    return type(x) is np.ndarray and x.ndim == 1 and x.dtype in _NATIVE and x.flags.carray


def _bytes_of(x: Any) -> Any:
    """A vector of numbers as bytes; `None` for anything else."""
    return x.view(np.uint8) if _is_vector(x) else None


def _name_of(op: object, dtype: DType | None) -> str | None:
    return _NAMES.get((op.handle, dtype)) if isinstance(op, MPI.Op) and dtype is not None else None


def _dtype_of(datatype: MPI.Datatype) -> DType | None:
    if not datatype.is_predefined or datatype in (MPI.BYTE, MPI.PACKED, MPI.CHAR):
        return None
    dtype = _DTYPES.get(datatype.typechar)
    return dtype if dtype is not None and dtype.itemsize == datatype.size else None


class _OnFirstCall:
    """Makes a state's communicator when it is first needed, since many handles never need one.

    The instance's attribute then hides this one. `functools.cached_property` will not do: in
    Python 3.11 it holds one lock for all instances, and making a communicator waits for the peers.
    """

    def __get__(self, state: _State, owner: type) -> Communicator:
        vars(state)["comm"] = comm = Communicator(state.owner)
        return comm


class _State:
    """Kept as an attribute of the MPI handle, so that every Python object for it shares it."""

    comm = _OnFirstCall()

    def __init__(self, owner: MPI.Intracomm) -> None:
        self.owner = MPI.Intracomm(owner)
        self.rank, self.size = owner.rank, owner.size
        self.accelerated = 0
        self.delegated: Counter[str] = Counter()

    def fold(self, name: str, x: Any, out: Any, op: MPI.Op, *root: int) -> bool:
        """Whether the buffers were plain vectors, and so the reduction is done."""
        if not (_is_vector(x) and (ours := _name_of(op, x.dtype))):
            return False
        if root and self.rank != root[0]:
            out = None
        elif not (_is_vector(out) and out.dtype == x.dtype and len(out) == len(x)):
            return False
        leaves_alone = name == "exscan" and self.rank == 0
        getattr(self.comm, name)(x, ours, *root, out=None if leaves_alone else out)
        return True

    @functools.cached_property
    def alone(self) -> MPI.Intracomm:
        """For packing."""
        return MPI.COMM_SELF.Dup()

    def release(self) -> None:
        if "alone" in vars(self):
            vars(self).pop("alone").Free()
        if "comm" in vars(self):
            vars(self).pop("comm").close()


_KEYVAL = MPI.Comm.Create_keyval()


class Intracomm(MPI.Intracomm):
    """What `pycoll.accelerate` returns. mpi4py makes its copies without calling `__init__`."""

    @functools.cached_property
    def _state(self) -> _State:
        state: _State | None = self.Get_attr(_KEYVAL)  # type: ignore[assignment]
        if state is None:
            self.Set_attr(_KEYVAL, state := _State(self))
        return state

    def stats(self) -> dict[str, Any]:
        """How many of its blocking collectives ran on pycoll, and how many on MPI."""
        state = self._state
        by_call = dict(state.delegated)
        return {
            "accelerated": state.accelerated,
            "delegated": sum(by_call.values()),
            "delegated_by_call": by_call,
        }

    def _delegate(self, name: str, *arguments: Any) -> Any:
        self._state.delegated[name] += 1
        return getattr(MPI.Intracomm, name)(self, *arguments)

    def _begin(self) -> _State:
        state = self._state
        state.accelerated += 1
        return state

    def _lacks(self, root: Any) -> bool:
        try:
            rank_in(self._state.size, root, "root")
        except (TypeError, ValueError):
            return True  # MPI raises its own error
        return False

    def Free(self) -> None:
        if self != MPI.COMM_NULL and self not in (MPI.COMM_WORLD, MPI.COMM_SELF):
            self._state.release()
            del self._state
        super().Free()

    def free(self) -> None:
        if (
            self != MPI.COMM_NULL
            and self not in (MPI.COMM_WORLD, MPI.COMM_SELF)
            and not MPI.Is_finalized()
        ):
            self.Free()

    # Only Dup keeps the class by itself.

    def Split(self, color: int = 0, key: int = 0) -> MPI.Comm:
        return Intracomm(super().Split(color, key))

    def Split_type(self, *arguments: Any, **keywords: Any) -> MPI.Comm:
        return Intracomm(super().Split_type(*arguments, **keywords))

    def Create(self, group: MPI.Group) -> MPI.Comm:
        return Intracomm(super().Create(group))

    def Create_group(self, group: MPI.Group, tag: int = 0) -> MPI.Intracomm:
        return Intracomm(super().Create_group(group, tag))

    def Create_cart(self, *arguments: Any, **keywords: Any) -> MPI.Cartcomm:
        return Cartcomm(super().Create_cart(*arguments, **keywords))

    def Barrier(self) -> None:
        self._begin().comm.barrier()

    barrier = Barrier

    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        self._delegate("Alltoallw", sendbuf, recvbuf)

    # Moves travel as bytes, since ranks may describe the same data by different datatypes.

    def Bcast(self, buf: Any, root: int = 0) -> None:
        if self._lacks(root):
            return self._delegate("Bcast", buf, root)  # type: ignore[no-any-return]
        state = self._begin()
        if (data := _bytes_of(buf)) is not None:
            state.comm.bcast(data, root, out=data)
        elif state.rank == root:
            state.comm.bcast(Message(buf, writable=False).read(state.alone), root)
        else:
            with Message(buf, writable=True).writing(state.alone) as out:
                state.comm.bcast(None, root, out=out)
        return None

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        state = self._state
        if type(root) is int and 0 <= root < state.size and (out := _bytes_of(recvbuf)) is not None:
            data = _bytes_of(sendbuf) if state.rank == root else None
            if state.rank != root or (data is not None and len(data) == len(out) * state.size):
                state.accelerated += 1
                state.comm.scatter(data, root, out=out)
                return
        self._scatter("Scatter", sendbuf, recvbuf, root)

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._scatter("Scatterv", sendbuf, recvbuf, root)

    def _scatter(self, name: str, sendbuf: Any, recvbuf: Any, root: int) -> None:
        if self._lacks(root):
            self._delegate(name, sendbuf, recvbuf, root)
            return
        state, data, counts = self._begin(), None, None
        if state.rank == root:
            sent = Message(sendbuf, state.size, writable=False, vector=name == "Scatterv")
            data, counts = sent.read(state.alone), sent.lengths if name == "Scatterv" else None
            if is_in_place(recvbuf):
                state.comm.scatter(data, root, counts=counts)
                return
        with Message(recvbuf, writable=True).writing(state.alone) as out:
            state.comm.scatter(data, root, counts=counts, out=out)

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._gather("Gather", sendbuf, recvbuf, root)

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._gather("Gatherv", sendbuf, recvbuf, root)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        self._gather("Allgather", sendbuf, recvbuf)

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._gather("Allgatherv", sendbuf, recvbuf)

    def _gather(self, name: str, sendbuf: Any, recvbuf: Any, *root: int) -> None:
        if root and self._lacks(*root):
            self._delegate(name, sendbuf, recvbuf, *root)
            return
        state, vector = self._begin(), name.endswith("v")
        gather: Any = state.comm.gather if root else state.comm.allgather
        data = _bytes_of(sendbuf)
        if root and state.rank != root[0]:
            gather(
                Message(sendbuf, writable=False).read(state.alone) if data is None else data, *root
            )
        elif not vector and data is not None and (out := _bytes_of(recvbuf)) is not None:
            gather(data, *root, out=out)
        else:
            received = Message(recvbuf, state.size, writable=True, vector=vector)
            if is_in_place(sendbuf):
                data = received.read(state.alone, only=state.rank).copy()
            else:
                data = Message(sendbuf, writable=False).read(state.alone)
            with received.writing(state.alone) as out:
                _require_lengths(name, received, gather(data, *root, out=out, return_counts=True))

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        data, out = _bytes_of(sendbuf), _bytes_of(recvbuf)
        if data is not None and out is not None and not len(sendbuf) % self._state.size:
            self._begin().comm.alltoall(data, out=out)
        else:
            self._alltoall("Alltoall", sendbuf, recvbuf)

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        self._alltoall("Alltoallv", sendbuf, recvbuf)

    def _alltoall(self, name: str, sendbuf: Any, recvbuf: Any) -> None:
        state, vector = self._begin(), name.endswith("v")
        sent = received = Message(recvbuf, state.size, writable=True, vector=vector)
        if not is_in_place(sendbuf):
            sent = Message(sendbuf, state.size, writable=False, vector=vector)
        data = sent.read(state.alone)
        with received.writing(state.alone) as out:
            result = state.comm.alltoall(data, counts=sent.lengths, out=out, return_counts=True)
            _require_lengths(name, received, result)

    # Reductions.

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        state = self._state
        if state.fold("allreduce", sendbuf, recvbuf, op):
            state.accelerated += 1
        else:
            self._reduce("Allreduce", sendbuf, recvbuf, op)

    def Scan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        state = self._state
        if state.fold("scan", sendbuf, recvbuf, op):
            state.accelerated += 1
        else:
            self._reduce("Scan", sendbuf, recvbuf, op)

    def Exscan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        state = self._state
        if state.fold("exscan", sendbuf, recvbuf, op):
            state.accelerated += 1
        else:
            self._reduce("Exscan", sendbuf, recvbuf, op)

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0) -> None:
        state = self._state
        if self._lacks(root):
            self._delegate("Reduce", sendbuf, recvbuf, op, root)
        elif state.fold("reduce", sendbuf, recvbuf, op, root):
            state.accelerated += 1
        else:
            self._reduce("Reduce", sendbuf, recvbuf, op, root)

    def _reduce(self, call: str, sendbuf: Any, recvbuf: Any, op: MPI.Op, *root: int) -> None:
        state = self._state
        received = Message(recvbuf, writable=True) if not root or state.rank == root[0] else None
        sent = received if received and is_in_place(sendbuf) else Message(sendbuf, writable=False)
        dtype = _dtype_of(sent.datatype)
        name = _name_of(op, dtype)
        if name is None or dtype is None:
            self._delegate(call, sendbuf, recvbuf, op, *root)
            return
        if received and (sent.datatype != received.datatype or sent.counts != received.counts):
            raise ValueError(f"{call}: the send and receive buffers differ in count or datatype")
        fold, data = getattr(self._begin().comm, call.lower()), sent.read(state.alone).view(dtype)
        if received is None or (call == "Exscan" and state.rank == 0):
            fold(data, name, *root)
        else:
            with received.writing(state.alone) as out:
                fold(data, name, *root, out=out.view(dtype))

    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        self._reduce_scatter("Reduce_scatter_block", sendbuf, recvbuf, op)

    def Reduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: MPI.Op = MPI.SUM
    ) -> None:
        self._reduce_scatter("Reduce_scatter", sendbuf, recvbuf, recvcounts, op)

    def _reduce_scatter(self, call: str, sendbuf: Any, recvbuf: Any, *rest: Any) -> None:
        state, op, in_place = self._state, rest[-1], is_in_place(sendbuf)
        blocks = state.size if call.endswith("block") else 1
        sent = Message(recvbuf if in_place else sendbuf, blocks, writable=in_place)
        dtype = _dtype_of(sent.datatype)
        name = _name_of(op, dtype)
        if name is None or dtype is None:
            self._delegate(call, sendbuf, recvbuf, *rest)
            return
        received = sent if in_place else Message(recvbuf, writable=True)
        comm, counts = self._begin().comm, None
        if blocks == 1 and len(rest) > 1:
            if rest[0] is None and in_place:
                raise ValueError("recvcounts must be given with IN_PLACE")
            mine = received.counts[0]
            counts = comm.allgather(mine) if rest[0] is None else integers(rest[0], state.size)
        data = sent.read(state.alone)
        with received.writing(state.alone) as out:
            if in_place:  # the result goes to the start, and the rest stays
                result = comm.reduce_scatter(data.view(dtype), name, counts=counts)
                out[:] = data
                out.view(dtype)[: len(result)] = result
            else:
                comm.reduce_scatter(data.view(dtype), name, counts=counts, out=out.view(dtype))

    # Objects, pickled as mpi4py has been told to pickle them.

    def bcast(self, obj: Any, root: int = 0) -> Any:
        if self._lacks(root):
            return self._delegate("bcast", obj, root)
        state = self._begin()
        return MPI.pickle.loads(state.comm.bcast(_dump(obj) if state.rank == root else None, root))

    def scatter(self, sendobj: Any, root: int = 0) -> Any:
        if self._lacks(root):
            return self._delegate("scatter", sendobj, root)
        state = self._begin()
        data, counts = _dump_each(sendobj, state.size) if state.rank == root else (None, None)
        return MPI.pickle.loads(state.comm.scatter(data, root, counts=counts))

    def gather(self, sendobj: Any, root: int = 0) -> Any:
        if self._lacks(root):
            return self._delegate("gather", sendobj, root)
        data, counts = self._begin().comm.gather(_dump(sendobj), root, return_counts=True)
        return None if data is None else _load_each(data, counts)

    def allgather(self, sendobj: Any) -> Any:
        return _load_each(*self._begin().comm.allgather(_dump(sendobj), return_counts=True))

    def alltoall(self, sendobj: Any) -> Any:
        state = self._begin()
        data, counts = _dump_each(sendobj, state.size)
        return _load_each(*state.comm.alltoall(data, counts=counts, return_counts=True))

    def reduce(self, sendobj: Any, op: Any = MPI.SUM, root: int = 0) -> Any:
        if self._lacks(root):
            return self._delegate("reduce", sendobj, op, root)
        return self._fold(
            "reduce", self._state.size * (self._state.rank == root), sendobj, op, root
        )

    def allreduce(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        return self._fold("allreduce", self._state.size, sendobj, op)

    def scan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        return self._fold("scan", self._state.rank + 1, sendobj, op)

    def exscan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        return self._fold("exscan", self._state.rank, sendobj, op)

    def _fold(self, call: str, count: int, obj: Any, op: Any, *root: int) -> Any:
        """The fold of the first `count` ranks' objects. Every rank learns if any is too long."""
        state, mine = self._state, _dump(obj)
        too_long = len(mine) * state.size > _LONGEST_FOLDED_PICKLE
        data, counts = state.comm.allgather(mine[:0] if too_long else mine, return_counts=True)
        if not counts.all():
            return self._delegate(call, obj, op, *root)
        state.accelerated += 1
        return functools.reduce(op, _load_each(data, counts[:count])) if count else None


class Cartcomm(Intracomm, MPI.Cartcomm):
    """An accelerated Cartesian communicator."""

    def Sub(self, remain_dims: Sequence[bool]) -> MPI.Cartcomm:
        return Cartcomm(super().Sub(remain_dims))


def wrap(comm: MPI.Intracomm) -> Intracomm:
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"accelerate takes a live mpi4py intracommunicator, not {comm!r}")
    if isinstance(comm, Intracomm):
        return comm
    return Cartcomm(comm) if isinstance(comm, MPI.Cartcomm) else Intracomm(comm)


def _require_lengths(call: str, received: Message, result: tuple[Any, Any]) -> None:
    if (lengths := result[1].tolist()) != received.lengths:
        raise ValueError(
            f"{call}: the ranks sent {lengths} bytes, but {received.lengths} were expected"
        )


def _dump(obj: Any) -> Any:
    return np.frombuffer(MPI.pickle.dumps(obj), np.uint8)


def _dump_each(objects: Any, size: int) -> tuple[Any, list[int]]:
    parts = [_dump(obj) for obj in ([None] * size if objects is None else objects)]
    if len(parts) != size:
        raise ValueError(f"expecting {size} items, got {len(parts)}")
    return np.concatenate(parts), [len(part) for part in parts]


def _load_each(data: Any, counts: Any) -> list[Any]:
    ends = counts.cumsum().tolist()
    return [
        MPI.pickle.loads(data[end - n : end]) for n, end in zip(counts.tolist(), ends, strict=True)
    ]
