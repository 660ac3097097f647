"""The communicator: a group of ranks, and the calls that they make together."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from pycoll import _session
from pycoll._calls import derived, objects, ragged, reductions, spread
from pycoll._calls.arrays import integer
from pycoll._engine import Engine
from pycoll._protocols import Call
from pycoll._trace import tracing
from pycoll._trace.recording import DEFAULT_RECORDS
from pycoll.ops import Op
from pycoll.profiling import Task
from pycoll.requests import Request, Status
from pycoll.timing import Timing
from pycoll.window import Window

if TYPE_CHECKING:
    from mpi4py import MPI

OpLike: TypeAlias = "str | Op | MPI.Op | Callable[[Any, Any], Any]"
Counts: TypeAlias = Iterable[int] | None

__all__ = ["Communicator", "world"]


class Communicator:
    """A group of ranks. All of them make it together, and make its collectives in the same order.

    A keyword left at `None` takes its environment variable (`PYCOLL_TRANSPORT`, ...), else its
    default. The ranks' settings must agree.

    mpi_comm: any mpi4py intracommunicator; `None` means the world. pycoll talks on a duplicate.
    transport: "auto" (shared memory within a host, MPI between hosts), "shm" or "mpi".
    algorithms: force some, as "scan=chain,allreduce=ring" or a dict.
    ordered: reductions give the very bits of a serial left fold in rank order.
    check: "fast", or "strict", where ranks agree on each call before it runs.
    timeout: the seconds that a call may wait with nothing moving. There is none by default.
    timing: slow the ranks down to this network: a `Timing`, a config string or a path.
    tuning: the path of a file that `pycoll tune` wrote.
    """

    __module__ = "pycoll"

    def __init__(
        self,
        mpi_comm: MPI.Intracomm | None = None,
        *,
        transport: str | None = None,
        algorithms: str | Mapping[str, str] | None = None,
        ordered: bool | None = None,
        check: str | None = None,
        timeout: float | None = None,
        timing: Timing | str | os.PathLike[str] | None = None,
        tuning: str | os.PathLike[str] | None = None,
    ) -> None:
        keywords = {
            "transport": transport,
            "algorithms": algorithms,
            "ordered": ordered,
            "check": check,
            "timeout": timeout,
            "timing": timing,
            "tuning": tuning,
        }
        self._attach(_session.begin(mpi_comm, keywords))

    def _attach(self, session: _session.Session) -> Self:
        self._session, self._engine = session, session.engine
        session.add_shortcuts(self, Communicator)
        return self

    @property
    def rank(self) -> int:
        return self._engine.rank

    @property
    def size(self) -> int:
        return self._engine.size

    def __repr__(self) -> str:
        return f'<pycoll.Communicator "{self._engine.name}", rank {self.rank} of {self.size}>'

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Communicator belongs to its process and cannot be pickled or copied")

    # Making and ending communicators.

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """A communicator for each color, ordered by key and then by rank; `None` for no color."""
        colors = self._engine.call(_split, color, key)
        session = self._session.split(colors)
        return object.__new__(Communicator)._attach(session) if session else None

    def dup(self) -> Communicator:
        """The same ranks and settings, with an order of calls of its own."""
        self._engine.call(objects.allgather_object, None, "dup")
        return object.__new__(Communicator)._attach(self._session.dup())

    def close(self) -> None:
        """Finish open requests, check that all ranks made the same calls, and free everything.

        All ranks call it. It is done for you at exit.
        """
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._session.close(error)

    def guard(self) -> contextlib.AbstractContextManager[None]:
        """A block that an exception on any rank ends on every rank, leaving this usable.

        The rank that raised gets its own exception, and the others a `PeerError`.
        """
        return self._session.guard()

    # Collectives. With `out=`, the result goes there and `out` is returned; `out=x` is in place.

    def scatter(
        self,
        x: ArrayLike | None,
        root: int = 0,
        *,
        counts: Counts = None,
        axis: int = 0,
        out: Any = None,
    ) -> Any:
        """This rank's part of the root's `x`, split as by `np.array_split`, or by `counts`."""
        return self._engine.call(spread.prepare, "scatter", x, root, out, counts, axis)

    def gather(
        self,
        x: ArrayLike,
        root: int = 0,
        *,
        axis: int = 0,
        out: Any = None,
        return_counts: bool = False,
    ) -> Any:
        """On the root, `np.concatenate` of every rank's `x`, of any lengths; elsewhere `None`."""
        return self._engine.call(ragged.gather, "gather", x, root, axis, out, return_counts)

    def allgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Any:
        """`np.concatenate` of every rank's `x`, of any lengths. Scalars give a vector."""
        return self._engine.call(ragged.gather, "allgather", x, None, axis, out, return_counts)

    def bcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Any:
        """The root's `x`."""
        return self._engine.call(spread.prepare, "bcast", x, root, out)

    def reduce(self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None) -> Any:
        """On the root, the fold of every rank's `x`; elsewhere `None`, with `out` left alone."""
        return self._engine.call(reductions.fold, "reduce", x, op, root, out)

    def allreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """The fold of every rank's `x`, with the same bits on every rank."""
        return self._engine.call(reductions.fold, "allreduce", x, op, 0, out)

    def scan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """The fold of `x` over the ranks up to and including this one."""
        return self._engine.call(reductions.fold, "scan", x, op, 0, out)

    def exscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Any:
        """The fold of rank 0's `initial` and of `x` over the ranks before this one.

        Without `initial`, rank 0 gets the op's identity, or `None` if it has none.
        """
        return self._engine.call(reductions.exscan, "exscan", x, op, out, initial)

    def reduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Any:
        """This rank's part of the fold of every rank's `x`."""
        return self._engine.call(reductions.reduce_scatter, x, op, counts, out)

    def alltoall(
        self, x: ArrayLike, *, counts: Counts = None, out: Any = None, return_counts: bool = False
    ) -> Any:
        """This rank's part of every rank's `x`, concatenated. `counts` is what this rank sends."""
        return self._engine.call(ragged.alltoall, x, counts, out, return_counts)

    def barrier(self) -> None:
        """Return once every rank has come."""
        self._engine.call(derived.barrier)

    def offset(self, n: int) -> tuple[int, int]:
        """Where this rank's `n` items start among all ranks' items, and how many there are."""
        result: tuple[int, int] = self._engine.call(derived.offset, n)
        return result

    def cumsum(self, x: ArrayLike, axis: int | None = 0) -> Any:
        """This rank's part of `np.cumsum` of the concatenation of every rank's `x`."""
        return self._engine.call(derived.cumsum, x, axis)

    def argmin(self, x: ArrayLike) -> Any:
        """`(values, ranks)`: each element's least value, and the lowest rank that has it."""
        return self._engine.call(derived.arg_extreme, "argmin", x)

    def argmax(self, x: ArrayLike) -> Any:
        """`(values, ranks)`: each element's greatest value, and the lowest rank that has it."""
        return self._engine.call(derived.arg_extreme, "argmax", x)

    def bcast_object(self, obj: Any = None, root: int = 0) -> Any:
        """A copy of the root's object."""
        return self._engine.call(objects.bcast_object, obj, root)

    def scatter_object(self, objs: Iterable[Any] | None = None, root: int = 0) -> Any:
        """This rank's item of the root's sequence, which has one for each rank."""
        return self._engine.call(objects.scatter_object, objs, root)

    def gather_object(self, obj: Any, root: int = 0) -> Any:
        """On the root, a list of every rank's object; elsewhere `None`."""
        return self._engine.call(objects.gather_object, obj, root)

    def allgather_object(self, obj: Any) -> list[Any]:
        """A list of every rank's object."""
        result: list[Any] = self._engine.call(objects.allgather_object, obj)
        return result

    # The same without waiting. Collectives run in the order they were called, blocking or not.

    def iscatter(
        self,
        x: ArrayLike | None,
        root: int = 0,
        *,
        counts: Counts = None,
        axis: int = 0,
        out: Any = None,
    ) -> Request[Any]:
        """Start a `scatter`."""
        return self._engine.start(spread.prepare, "scatter", x, root, out, counts, axis)

    def igather(
        self,
        x: ArrayLike,
        root: int = 0,
        *,
        axis: int = 0,
        out: Any = None,
        return_counts: bool = False,
    ) -> Request[Any]:
        """Start a `gather`."""
        return self._engine.start(ragged.gather, "gather", x, root, axis, out, return_counts)

    def iallgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Request[Any]:
        """Start an `allgather`."""
        return self._engine.start(ragged.gather, "allgather", x, None, axis, out, return_counts)

    def ibcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Request[Any]:
        """Start a `bcast`."""
        return self._engine.start(spread.prepare, "bcast", x, root, out)

    def ireduce(
        self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce`."""
        return self._engine.start(reductions.fold, "reduce", x, op, root, out)

    def iallreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start an `allreduce`."""
        return self._engine.start(reductions.fold, "allreduce", x, op, 0, out)

    def iscan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start a `scan`."""
        return self._engine.start(reductions.fold, "scan", x, op, 0, out)

    def iexscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Request[Any]:
        """Start an `exscan`."""
        return self._engine.start(reductions.exscan, "exscan", x, op, out, initial)

    def ireduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce_scatter`."""
        return self._engine.start(reductions.reduce_scatter, x, op, counts, out)

    def ialltoall(
        self, x: ArrayLike, *, counts: Counts = None, out: Any = None, return_counts: bool = False
    ) -> Request[Any]:
        """Start an `alltoall`."""
        return self._engine.start(ragged.alltoall, x, counts, out, return_counts)

    def ibarrier(self) -> Request[None]:
        """Start a `barrier`."""
        return self._engine.start(derived.barrier)

    # Point to point. It never matches the messages of your own mpi4py calls.

    def send(self, x: ArrayLike, dest: int, tag: int = 0) -> None:
        """Send an array or a scalar. Returns once `x` may be changed."""
        self._engine.errand(True, self._session.post.send, x, dest, tag, True)

    def isend(self, x: ArrayLike, dest: int, tag: int = 0) -> Request[None]:
        """Start a `send`."""
        return self._engine.errand(False, self._session.post.send, x, dest, tag, False)

    def recv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Any:
        """The next message that matches, where `None` matches any; or `(result, status)`."""
        request = self._engine.errand(
            True, self._session.post.receive, source, tag, out, return_status
        )
        return request._result()

    def irecv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Request[Any]:
        """Start a `recv`. Once it has completed, the request has a `status`."""
        return self._engine.errand(
            False, self._session.post.receive, source, tag, out, return_status
        )

    def probe(self, source: int | None = None, tag: int | None = None) -> Status:
        """Wait for a message that matches, and leave it to be received."""
        status = self._engine.errand(True, self._session.post.probe, source, tag, True)._result()
        assert status
        return status

    def iprobe(self, source: int | None = None, tag: int | None = None) -> Status | None:
        """The status of a message that matches, or `None` if none has come."""
        probe, clock = self._session.post.probe, self._engine.clock
        if clock:
            clock.before_poll("iprobe")
        status = self._engine.errand(True, probe, source, tag, False)._result()
        if clock:
            clock.after_poll("iprobe", status is not None)
        return status

    def wtime(self) -> float:
        """Seconds on a clock that never goes back. Ranks of one host share it."""
        clock = self._engine.clock
        return clock.wtime() if clock else time.monotonic()

    # Windows and profiling.

    def window(self, n: int, dtype: DTypeLike = float) -> Window:
        """`n` zeroed elements on each rank, which the others may access. All ranks call this."""
        return self._session.window(n, dtype)

    def on_task(self, callback: Callable[[Task], object]) -> Callable[[], None]:
        """Call `callback` for each UB operation of this rank. Returns its remover."""
        return self._engine.profiler.add(callback)

    def trace(
        self, path: str | os.PathLike[str], max_records: int = DEFAULT_RECORDS
    ) -> contextlib.AbstractContextManager[None]:
        """A block whose calls go into one trace file, for Perfetto and `pycoll report`.

        All ranks enter it. Each keeps its first `max_records` records, and counts the rest.
        """
        return tracing.trace(self._engine, path, max_records)


def _split(engine: Engine, color: Any, key: Any) -> Call:
    wish = (None if color is None else integer(color, "color"), integer(key, "key"))
    return objects.allgather_object(engine, wish, "split")


_world: Communicator | None = None
_world_lock = threading.Lock()


def world() -> Communicator:
    """The one communicator over all ranks, made on first use. Without a launcher its size is 1."""
    global _world
    with _world_lock:
        if _world is None or _world._session.closed:
            _world = Communicator()
        return _world
