# cython: binding=True
"""mpi4py's blocking collectives, as methods. Each tries pycoll, and else is mpi4py's own."""

from __future__ import annotations

import functools
from typing import Any

from mpi4py import MPI

from pycoll._adapters.mpi4py import folds, moves, objects
from pycoll._adapters.mpi4py.state import State
from pycoll._util import exits

_EVEN, _VECTOR = False, True
_PLAIN = {name: getattr(MPI.Intracomm, name) for name in dir(MPI.Intracomm)}


@functools.cache
def keyval() -> int:
    """Made late, since the program may start MPI itself."""
    return MPI.Comm.Create_keyval(delete_fn=_release)


def _release(comm: MPI.Comm, key: int, state: State) -> None:
    """The handle may be freed through another object, by `Disconnect`, or from C."""
    if not exits.has_begun:
        state.release()


def _plain(comm: Any, name: str) -> Any:
    state = comm._state
    state.note(name)
    return _PLAIN[name]


class Collectives(MPI.Intracomm):
    """mpi4py makes its copies without calling `__init__`."""

    _make_session: Any = None  # for one from `Idup`, which may have no attribute until it is there

    @functools.cached_property
    def _state(self) -> State:
        state: Any = self.Get_attr(keyval())
        if state is None:
            state = State(self)
            state.make_session = self._make_session
            self.Set_attr(keyval(), state)
        return state  # type: ignore[no-any-return]

    def Barrier(self) -> None:
        if not _barrier(self._state):
            _plain(self, "Barrier")(self)

    def barrier(self) -> None:
        _on_objects(self, "barrier", None, 0, ())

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
        if not moves.alltoall_typed(self._state, sendbuf, recvbuf):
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
        return _on_objects(self, "bcast", None, root, (obj, root))

    def scatter(self, sendobj: Any, root: int = 0) -> Any:
        return _on_objects(self, "scatter", None, root, (sendobj, root))

    def gather(self, sendobj: Any, root: int = 0) -> Any:
        return _on_objects(self, "gather", None, root, (sendobj, root))

    def allgather(self, sendobj: Any) -> Any:
        return _on_objects(self, "allgather", None, 0, (sendobj,))

    def alltoall(self, sendobj: Any) -> Any:
        return _on_objects(self, "alltoall", None, 0, (sendobj,))

    def reduce(self, sendobj: Any, op: Any = MPI.SUM, root: int = 0) -> Any:
        return _on_objects(self, "reduce", op, root, (sendobj, op, root))

    def allreduce(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        return _on_objects(self, "allreduce", op, 0, (sendobj, op))

    def scan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        return _on_objects(self, "scan", op, 0, (sendobj, op))

    def exscan(self, sendobj: Any, op: Any = MPI.SUM) -> Any:
        return _on_objects(self, "exscan", op, 0, (sendobj, op))


def _on_objects(comm: Any, name: str, op: Any, root: Any, arguments: tuple[Any, ...]) -> Any:
    """`arguments` are mpi4py's, of which the first is the object."""
    result = objects.run(comm._state, name, arguments[0] if arguments else None, op, root)
    return _plain(comm, name)(comm, *arguments) if result is objects.DECLINED else result


def _barrier(state: State) -> bool:
    if not state.takes():
        return False
    state.door.barrier(True)
    return True
