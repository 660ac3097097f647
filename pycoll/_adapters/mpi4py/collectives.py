# cython: binding=True
"""mpi4py's blocking collectives, as methods. Each tries pycoll, and else is mpi4py's own."""

from __future__ import annotations

import functools
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py import encoding, folds, moves, objects
from pycoll._adapters.mpi4py.state import Heritage, State
from pycoll._calls import collective

_EVEN, _VECTOR = False, True
_PLAIN = {name: getattr(MPI.Intracomm, name) for name in dir(MPI.Intracomm)}


@functools.cache
def keyval() -> int:
    """Made late, since the program may start MPI itself."""
    return MPI.Comm.Create_keyval()


def replace_plain(name: str, function: Any) -> None:
    """Have this make the calls that pycoll declines, in place of mpi4py's method."""
    _PLAIN[name] = function


def _plain(comm: Any, name: str) -> Any:
    state = comm._state
    state.note(name)
    return _PLAIN[name]


def _unless(result: Any, comm: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    """The result of a lower-case call, or mpi4py's if pycoll has declined it.

    A declined call counts towards the end of a communicator's youth (see `state.py`), unless
    mpi4py refuses it on this rank alone.
    """
    if result is not objects.DECLINED:
        return result
    state, was_made = comm._state, True
    try:
        return _plain(comm, name)(comm, *arguments)
    except Exception:
        if name not in ("bcast", "scatter") or arguments[1] == state.rank:
            was_made = _can_be_sent(arguments[0], state.size * (name in ("scatter", "alltoall")))
        raise
    finally:
        if was_made:
            state.age(0)


def _can_be_sent(value: Any, count: int) -> bool:
    try:
        encoding.encode_each(value if count else [value], count or 1)
    except Exception:
        return False
    return True


class Collectives(MPI.Intracomm):
    """mpi4py makes its copies without calling `__init__`."""

    _heritage: Heritage | None = None

    @functools.cached_property
    def _state(self) -> State:
        state: Any = self.Get_attr(keyval())
        if state is None:
            state = State(self, self._heritage)
            self.Set_attr(keyval(), state)
        return state  # type: ignore[no-any-return]

    def Barrier(self) -> None:
        if not _barrier(self._state):
            _plain(self, "Barrier")(self)

    def barrier(self) -> None:
        if not _barrier(self._state):
            _plain(self, "barrier")(self)

    def Bcast(self, buf: Any, root: int = 0) -> None:
        if not moves.bcast(self._state, buf, root):
            _plain(self, "Bcast")(self, buf, root)

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        if not moves.scatter(self._state, sendbuf, recvbuf, root, _EVEN):
            _plain(self, "Scatter")(self, sendbuf, recvbuf, root)

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        if not moves.scatter(self._state, sendbuf, recvbuf, root, _VECTOR):
            _plain(self, "Scatterv")(self, sendbuf, recvbuf, root)

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        if not moves.gather(self._state, sendbuf, recvbuf, root, _EVEN):
            _plain(self, "Gather")(self, sendbuf, recvbuf, root)

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        if not moves.gather(self._state, sendbuf, recvbuf, root, _VECTOR):
            _plain(self, "Gatherv")(self, sendbuf, recvbuf, root)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        if not moves.allgather(self._state, sendbuf, recvbuf, _EVEN):
            _plain(self, "Allgather")(self, sendbuf, recvbuf)

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        if not moves.allgather(self._state, sendbuf, recvbuf, _VECTOR):
            _plain(self, "Allgatherv")(self, sendbuf, recvbuf)

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        if not moves.alltoall(self._state, sendbuf, recvbuf, _EVEN):
            _plain(self, "Alltoall")(self, sendbuf, recvbuf)

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        if not moves.alltoall(self._state, sendbuf, recvbuf, _VECTOR):
            _plain(self, "Alltoallv")(self, sendbuf, recvbuf)

    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        _plain(self, "Alltoallw")(self, sendbuf, recvbuf)

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0) -> None:
        if not folds.reduce(self._state, sendbuf, recvbuf, op, root):
            _plain(self, "Reduce")(self, sendbuf, recvbuf, op, root)

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        if not folds.fold(self._state, "allreduce", sendbuf, recvbuf, op, 0):
            _plain(self, "Allreduce")(self, sendbuf, recvbuf, op)

    def Scan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        if not folds.fold(self._state, "scan", sendbuf, recvbuf, op, 0):
            _plain(self, "Scan")(self, sendbuf, recvbuf, op)

    def Exscan(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        if not folds.fold(self._state, "exscan", sendbuf, recvbuf, op, 0):
            _plain(self, "Exscan")(self, sendbuf, recvbuf, op)

    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        if not folds.reduce_scatter_block(self._state, sendbuf, recvbuf, op):
            _plain(self, "Reduce_scatter_block")(self, sendbuf, recvbuf, op)

    def Reduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: MPI.Op = MPI.SUM
    ) -> None:
        if not folds.reduce_scatter(self._state, sendbuf, recvbuf, recvcounts, op):
            _plain(self, "Reduce_scatter")(self, sendbuf, recvbuf, recvcounts, op)

    def bcast(self, obj: Any, root: int = 0) -> Any:
        return _unless(objects.bcast(self._state, obj, root), self, "bcast", (obj, root))

    def scatter(self, sendobj: Any, root: int = 0) -> Any:
        result = objects.scatter(self._state, sendobj, root)
        return _unless(result, self, "scatter", (sendobj, root))

    def gather(self, sendobj: Any, root: int = 0) -> Any:
        result = objects.gather(self._state, "gather", sendobj, root)
        return _unless(result, self, "gather", (sendobj, root))

    def allgather(self, sendobj: Any) -> Any:
        result = objects.gather(self._state, "allgather", sendobj, 0)
        return _unless(result, self, "allgather", (sendobj,))

    def alltoall(self, sendobj: Any) -> Any:
        return _unless(objects.alltoall(self._state, sendobj), self, "alltoall", (sendobj,))

    def reduce(self, sendobj: Any, op: Any = MPI.SUM, root: int = 0) -> Any:
        result = objects.fold(self._state, "reduce", sendobj, op, root)
        return _unless(result, self, "reduce", (sendobj, op, root))

    def allreduce(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        result = objects.fold(self._state, "allreduce", sendobj, op, 0)
        return _unless(result, self, "allreduce", (sendobj, op))

    def scan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        result = objects.fold(self._state, "scan", sendobj, op, 0)
        return _unless(result, self, "scan", (sendobj, op))

    def exscan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        result = objects.fold(self._state, "exscan", sendobj, op, 0)
        return _unless(result, self, "exscan", (sendobj, op))


def _barrier(state: State) -> bool:
    if not state.takes(0):
        return False
    collective.barrier(state.engine, True)
    return True
