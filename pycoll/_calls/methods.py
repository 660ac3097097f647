# mypy: no-warn-return-any
"""The communicator's methods that move data. Each turns its arguments into a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pycoll._calls import (
    collective,
    consensus,
    derived,
    forms,
    ghosts,
    messages,
    pickles,
    ragged,
    reductions,
    scalars,
    spread,
)
from pycoll._runtime import buffers
from pycoll._runtime.engine import Engine
from pycoll.handles import Request, Status

if TYPE_CHECKING:
    from pycoll.ops import Op

OpLike: TypeAlias = "str | Op | Callable[[Any, Any], Any]"
Counts: TypeAlias = Iterable[int] | None

_WAITS, _STARTS = True, False  # whether the caller blocks
_CUTS, _COPIES = True, False  # whether `spread` scatters or broadcasts


def _gather(
    engine: Engine, name: str, x: Any, root: Any, axis: Any, out: Any, counted: bool, blocking: bool
) -> Any:
    try:
        rank = buffers.rank_in(engine.size, root, "root")
        if buffers.is_number(x):
            call = scalars.gather(engine, name, x, rank, axis, out, counted, blocking)
        elif type(x) is str:  # as a scalar, it may be of any length
            call = scalars.gather(engine, name, np.str_(x), rank, axis, out, counted, blocking)
        else:
            is_empty = (type(x) is list or type(x) is tuple) and not x
            array = forms.NOTHING if is_empty else buffers.as_array(x, "x")
            call = ragged.gather(engine, name, array, rank, axis, out, counted)
            collective.heed_labels(call, x, 0)
    except BaseException as error:  # the call may have begun
        engine.refuse(name, error)
        raise
    return engine.make(call, blocking)


class Methods:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._engine.rank

    @property
    def size(self) -> int:
        """How many ranks there are."""
        return self._engine.size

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
        return spread.spread(self._engine, _CUTS, x, root, counts, axis, out, _WAITS)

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
        return _gather(self._engine, "gather", x, root, axis, out, return_counts, _WAITS)

    def allgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Any:
        """`np.concatenate` of every rank's `x`, of any lengths. Scalars give a vector."""
        return _gather(self._engine, "allgather", x, 0, axis, out, return_counts, _WAITS)

    def bcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Any:
        """The root's `x`."""
        return spread.spread(self._engine, _COPIES, x, root, None, 0, out, _WAITS)

    def reduce(self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None) -> Any:
        """On the root, the fold of every rank's `x`; elsewhere `None`, with `out` left alone."""
        return reductions.fold(self._engine, "reduce", x, op, root, out, _WAITS)

    def allreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """The fold of every rank's `x`, with the same bits on every rank."""
        return reductions.fold(self._engine, "allreduce", x, op, 0, out, _WAITS)

    def scan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """The fold of `x` over the ranks up to and including this one."""
        return reductions.fold(self._engine, "scan", x, op, 0, out, _WAITS)

    def exscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Any:
        """The fold of rank 0's `initial` and of `x` over the ranks before this one.

        Without `initial`, rank 0 gets the op's identity, or `None` if it has none.
        """
        return reductions.exscan(self._engine, x, op, initial, out, _WAITS)

    def reduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Any:
        """This rank's part of the fold of every rank's `x`."""
        return self._engine.call(reductions.reduce_scatter(self._engine, x, op, counts, out))

    def alltoall(
        self,
        x: ArrayLike,
        *,
        counts: Counts = None,
        axis: int = 0,
        join_axis: int | None = None,
        out: Any = None,
        return_counts: bool = False,
    ) -> Any:
        """This rank's part of every rank's `x`, concatenated. `counts` is what this rank sends.

        `x` is cut along `axis`, and the parts are joined along `join_axis`, by default the same.
        With two different axes, this transposes a distributed array.
        """
        return self._engine.call(
            ragged.alltoall(self._engine, x, counts, axis, join_axis, out, return_counts)
        )

    def barrier(self) -> None:
        """Return once every rank has come."""
        collective.barrier(self._engine, _WAITS)

    def offset(self, n: int) -> tuple[int, int]:
        """Where this rank's `n` items start among all ranks' items, and how many there are."""
        return scalars.offset(self._engine, n)

    def cumsum(self, x: ArrayLike, axis: int | None = 0) -> Any:
        """This rank's part of `np.cumsum` of the concatenation of every rank's `x`."""
        return self._engine.call(derived.cumsum(self._engine, x, axis))

    def argmin(self, x: ArrayLike) -> Any:
        """`(values, ranks)`: each element's least value, and the lowest rank that has it."""
        return self._engine.call(derived.arg_extreme(self._engine, "argmin", x))

    def argmax(self, x: ArrayLike) -> Any:
        """`(values, ranks)`: each element's greatest value, and the lowest rank that has it."""
        return self._engine.call(derived.arg_extreme(self._engine, "argmax", x))

    def halo(
        self,
        u: Any,
        dims: Sequence[int] | None = None,
        *,
        width: int | Sequence[int] = 1,
        periodic: bool | Sequence[bool] = False,
    ) -> Any:
        """Fill the ghost cells of `u` in place with the neighbours' edges, and return `u`.

        The ranks form a grid of shape `dims`, by default `(size,)`, in row-major order over the
        leading axes of `u`. The outer `width` layers on those axes are ghost cells; corners are
        filled too. At a boundary that is not `periodic` they are left alone. Both may be given
        for each axis.
        """
        return self._engine.call(ghosts.halo(self._engine, u, dims, width, periodic))

    def bcast_object(self, obj: Any = None, root: int = 0) -> Any:
        """A copy of the root's object."""
        return self._engine.call(pickles.spread(self._engine, "bcast_object", obj, root))

    def scatter_object(self, objs: Iterable[Any] | None = None, root: int = 0) -> Any:
        """This rank's item of the root's sequence, which has one for each rank."""
        return self._engine.call(pickles.spread(self._engine, "scatter_object", objs, root))

    def gather_object(self, obj: Any, root: int = 0) -> Any:
        """On the root, a list of every rank's object; elsewhere `None`."""
        return self._engine.call(pickles.gather(self._engine, "gather_object", obj, root, True))

    def allgather_object(self, obj: Any) -> list[Any]:
        """A list of every rank's object."""
        return self._engine.call(pickles.gather(self._engine, "allgather_object", obj, 0, False))

    def alltoall_object(self, objects: Iterable[Any]) -> list[Any]:
        """This rank's item of every rank's sequence, which has one for each rank."""
        return self._engine.call(pickles.alltoall(self._engine, objects))

    def reduce_object(self, obj: Any, op: OpLike = "sum", root: int = 0) -> Any:
        """On the root, the fold of every rank's object in rank order; elsewhere `None`.

        A named op means Python's operator: "sum" joins lists and adds `Counter`s.
        """
        return self._engine.call(pickles.fold(self._engine, "reduce_object", obj, op, root))

    def allreduce_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """The fold of every rank's object, in rank order."""
        folding = pickles.fold(self._engine, "allreduce_object", obj, op, 0)
        return self._engine.call(consensus.settled(folding))

    def scan_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """The fold of the objects of the ranks up to and including this one."""
        return self._engine.call(pickles.fold(self._engine, "scan_object", obj, op, 0))

    def exscan_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """The fold of the objects of the ranks before this one; on rank 0, `None`."""
        return self._engine.call(pickles.fold(self._engine, "exscan_object", obj, op, 0))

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
        return spread.spread(self._engine, _CUTS, x, root, counts, axis, out, _STARTS)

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
        return _gather(self._engine, "gather", x, root, axis, out, return_counts, _STARTS)

    def iallgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Request[Any]:
        """Start an `allgather`."""
        return _gather(self._engine, "allgather", x, 0, axis, out, return_counts, _STARTS)

    def ibcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Request[Any]:
        """Start a `bcast`."""
        return spread.spread(self._engine, _COPIES, x, root, None, 0, out, _STARTS)

    def ireduce(
        self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce`."""
        return reductions.fold(self._engine, "reduce", x, op, root, out, _STARTS)

    def iallreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start an `allreduce`."""
        return reductions.fold(self._engine, "allreduce", x, op, 0, out, _STARTS)

    def iscan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start a `scan`."""
        return reductions.fold(self._engine, "scan", x, op, 0, out, _STARTS)

    def iexscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Request[Any]:
        """Start an `exscan`."""
        return reductions.exscan(self._engine, x, op, initial, out, _STARTS)

    def ireduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce_scatter`."""
        return self._engine.start(reductions.reduce_scatter(self._engine, x, op, counts, out))

    def ialltoall(
        self,
        x: ArrayLike,
        *,
        counts: Counts = None,
        axis: int = 0,
        join_axis: int | None = None,
        out: Any = None,
        return_counts: bool = False,
    ) -> Request[Any]:
        """Start an `alltoall`."""
        return self._engine.start(
            ragged.alltoall(self._engine, x, counts, axis, join_axis, out, return_counts)
        )

    def ibarrier(self) -> Request[None]:
        """Start a `barrier`."""
        return collective.barrier(self._engine, _STARTS)

    def ihalo(
        self,
        u: Any,
        dims: Sequence[int] | None = None,
        *,
        width: int | Sequence[int] = 1,
        periodic: bool | Sequence[bool] = False,
    ) -> Request[Any]:
        """Start a `halo`. Until it is done, only read `u`, and only its interior."""
        return self._engine.start(ghosts.halo(self._engine, u, dims, width, periodic))

    # Point to point. It never matches the messages of your own mpi4py calls. To `MPI.PROC_NULL`
    # nothing is sent, and from it nothing comes: the result is `out`, untouched.

    def send(self, x: ArrayLike, dest: int, tag: int = 0) -> None:
        """Send an array or a scalar. Returns once `x` may be changed."""
        self._engine.make(messages.send(self._engine, x, dest, tag, _WAITS, _WAITS), _WAITS)

    def isend(self, x: ArrayLike, dest: int, tag: int = 0) -> Request[None]:
        """Start a `send`."""
        return self._engine.make(
            messages.send(self._engine, x, dest, tag, _STARTS, _STARTS), _STARTS
        )

    def recv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Any:
        """The next message that matches, where `None` matches any; or `(result, status)`."""
        return self._engine.call(
            messages.receive(self._engine, source, tag, out, return_status, _WAITS)
        )

    def irecv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Request[Any]:
        """Start a `recv`. Once it has completed, the request has a `status`."""
        return self._engine.start(
            messages.receive(self._engine, source, tag, out, return_status, _STARTS)
        )

    def sendrecv(
        self,
        x: ArrayLike,
        dest: int,
        source: int | None,
        *,
        sendtag: int = 0,
        recvtag: int | None = None,
        out: Any = None,
    ) -> Any:
        """Send and receive at once, so that it never deadlocks. Returns what came.

        `out` may be `x`.
        """
        return self._engine.call(
            messages.send_receive(self._engine, x, dest, source, sendtag, recvtag, out)
        )

    def send_object(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send any object that can be pickled."""
        self._engine.call(messages.send_object(self._engine, obj, dest, tag))

    def recv_object(self, source: int | None = None, tag: int | None = None) -> Any:
        """The next object that matches, where `None` matches any."""
        return self._engine.call(messages.receive(self._engine, source, tag, None, False, _WAITS))

    def probe(self, source: int | None = None, tag: int | None = None) -> Status:
        """Wait for a message that matches, and leave it to be received."""
        return messages.probe(self._engine, source, tag, True)

    def iprobe(self, source: int | None = None, tag: int | None = None) -> Status | None:
        """The status of a message that matches, or `None` if none has come."""
        return messages.probe(self._engine, source, tag, False)
