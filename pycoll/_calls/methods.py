# mypy: no-warn-return-any
"""The communicator's methods that move data. Each is one call through the door."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from pycoll._calls.door import Door
from pycoll.handles import Request, Status

if TYPE_CHECKING:
    from pycoll.ops import Op

OpLike: TypeAlias = "str | Op | Callable[[Any, Any], Any]"
Counts: TypeAlias = Iterable[int] | None

_WAITS, _STARTS = True, False  # whether the caller blocks


class GhostPlan:
    """Made by `comm.ghosts`. All ranks make its calls, in order with the other collectives."""

    def __init__(self, door: Door, forest: Any) -> None:
        self._door, self._forest = door, forest

    def forward(self, owned: ArrayLike, *, out: Any = None) -> Any:
        """The owners' rows at the plan's indices, in that order."""
        return self._door.forward(self._forest, owned, out, _WAITS)

    def reverse(self, values: ArrayLike, into: Any, op: OpLike = "sum") -> Any:
        """Fold each row of `values` into its owner's row of `into`, and return `into`.

        The bits are those of `ufunc.at`, applied for each rank in turn.
        """
        return self._door.reverse(self._forest, values, into, op, _WAITS)

    def iforward(self, owned: ArrayLike, *, out: Any = None) -> Request[Any]:
        """Start a `forward`."""
        return self._door.forward(self._forest, owned, out, _STARTS)

    def ireverse(self, values: ArrayLike, into: Any, op: OpLike = "sum") -> Request[Any]:
        """Start a `reverse`."""
        return self._door.reverse(self._forest, values, into, op, _STARTS)


class Methods:
    def __init__(self, door: Door) -> None:
        self._door = door

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._door.rank

    @property
    def size(self) -> int:
        """How many ranks there are."""
        return self._door.size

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
        return self._door.scatter(x, root, counts, axis, out, _WAITS)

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
        return self._door.gather("gather", x, root, axis, out, return_counts, _WAITS)

    def allgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Any:
        """`np.concatenate` of every rank's `x`, of any lengths. Scalars give a vector."""
        return self._door.gather("allgather", x, 0, axis, out, return_counts, _WAITS)

    def bcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Any:
        """The root's `x`."""
        return self._door.bcast(x, root, out, _WAITS)

    def reduce(self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None) -> Any:
        """On the root, the fold of every rank's `x`; elsewhere `None`, with `out` left alone."""
        return self._door.fold("reduce", x, op, root, out, _WAITS)

    def allreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """The fold of every rank's `x`, with the same bits on every rank."""
        return self._door.fold("allreduce", x, op, 0, out, _WAITS)

    def scan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """The fold of `x` over the ranks up to and including this one."""
        return self._door.fold("scan", x, op, 0, out, _WAITS)

    def exscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Any:
        """The fold of rank 0's `initial` and of `x` over the ranks before this one.

        Without `initial`, rank 0 gets the op's identity, or `None` if it has none.
        """
        return self._door.exscan(x, op, initial, out, _WAITS)

    def reduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Any:
        """This rank's part of the fold of every rank's `x`."""
        return self._door.reduce_scatter(x, op, counts, out, _WAITS)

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
        return self._door.alltoall(x, counts, axis, join_axis, out, return_counts, _WAITS)

    def barrier(self) -> None:
        """Return once every rank has come."""
        self._door.barrier(_WAITS)

    def offset(self, n: int) -> tuple[int, int]:
        """Where this rank's `n` items start among all ranks' items, and how many there are."""
        return self._door.offset(n)

    def sum(self, x: ArrayLike) -> Any:
        """The sum of all elements on all ranks, exact and rounded once.

        So it does not depend on how they are dealt out. For float64 it is that of `math.fsum`.
        Other floats and complex numbers keep their dtype, and integers give a Python `int`.
        """
        return self._door.exact_sum(x)

    def cumsum(self, x: ArrayLike, axis: int | None = 0) -> Any:
        """This rank's part of `np.cumsum` of the concatenation of every rank's `x`."""
        return self._door.cumsum(x, axis)

    def argmin(self, x: ArrayLike) -> Any:
        """`(values, ranks)`: each element's least value, and the lowest rank that has it."""
        return self._door.arg_extreme("argmin", x)

    def argmax(self, x: ArrayLike) -> Any:
        """`(values, ranks)`: each element's greatest value, and the lowest rank that has it."""
        return self._door.arg_extreme("argmax", x)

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
        return self._door.halo(u, dims, width, periodic, _WAITS)

    def ghosts(self, n: int, indices: ArrayLike) -> GhostPlan:
        """A plan for exchanging rows of an array of which each rank owns `n`, in rank order.

        `indices` are the rows that this rank needs, by their global numbers: in any order,
        repeated, or its own. The plan has `forward(owned, *, out)`, `reverse(values, into, op)` and
        their i-forms, for any dtype and any shape of row.
        """
        return GhostPlan(self._door, self._door.plan_ghosts(n, indices))

    def exchange(self, parts: Mapping[Any, ArrayLike]) -> dict[int, Any]:
        """Send `{dest: x, ...}`, and get `{source: x, ...}` in rank order.

        A rank need not know who sends to it. Each part keeps its own dtype and shape.
        """
        return self._door.exchange("exchange", parts)

    def exchange_object(self, parts: Mapping[Any, Any]) -> dict[int, Any]:
        """An `exchange` of any objects that can be pickled."""
        return self._door.exchange("exchange_object", parts)

    def share(self, x: ArrayLike | None, root: int = 0) -> Any:
        """A read-only copy of the root's `x`, stored once on each host.

        It is freed with its last view on that host. If it does not fit, every rank gets a
        `MemoryError`.
        """
        return self._door.share_table(x, root)

    def bcast_object(self, obj: Any = None, root: int = 0) -> Any:
        """A copy of the root's object."""
        return self._door.bcast_object(obj, root)

    def scatter_object(self, objs: Iterable[Any] | None = None, root: int = 0) -> Any:
        """This rank's item of the root's sequence, which has one for each rank."""
        return self._door.scatter_object(objs, root)

    def gather_object(self, obj: Any, root: int = 0) -> Any:
        """On the root, a list of every rank's object; elsewhere `None`."""
        return self._door.gather_objects("gather_object", obj, root)

    def allgather_object(self, obj: Any) -> list[Any]:
        """A list of every rank's object."""
        return self._door.gather_objects("allgather_object", obj, 0)

    def alltoall_object(self, objects: Iterable[Any]) -> list[Any]:
        """This rank's item of every rank's sequence, which has one for each rank."""
        return self._door.alltoall_objects(objects)

    def reduce_object(self, obj: Any, op: OpLike = "sum", root: int = 0) -> Any:
        """On the root, the fold of every rank's object in rank order; elsewhere `None`.

        A named op means Python's operator: "sum" joins lists and adds `Counter`s.
        """
        return self._door.fold_objects("reduce_object", obj, op, root)

    def allreduce_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """The fold of every rank's object, in rank order."""
        return self._door.fold_objects("allreduce_object", obj, op, 0)

    def scan_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """The fold of the objects of the ranks up to and including this one."""
        return self._door.fold_objects("scan_object", obj, op, 0)

    def exscan_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """The fold of the objects of the ranks before this one; on rank 0, `None`."""
        return self._door.fold_objects("exscan_object", obj, op, 0)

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
        return self._door.scatter(x, root, counts, axis, out, _STARTS)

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
        return self._door.gather("gather", x, root, axis, out, return_counts, _STARTS)

    def iallgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Request[Any]:
        """Start an `allgather`."""
        return self._door.gather("allgather", x, 0, axis, out, return_counts, _STARTS)

    def ibcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Request[Any]:
        """Start a `bcast`."""
        return self._door.bcast(x, root, out, _STARTS)

    def ireduce(
        self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce`."""
        return self._door.fold("reduce", x, op, root, out, _STARTS)

    def iallreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start an `allreduce`."""
        return self._door.fold("allreduce", x, op, 0, out, _STARTS)

    def iscan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start a `scan`."""
        return self._door.fold("scan", x, op, 0, out, _STARTS)

    def iexscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Request[Any]:
        """Start an `exscan`."""
        return self._door.exscan(x, op, initial, out, _STARTS)

    def ireduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce_scatter`."""
        return self._door.reduce_scatter(x, op, counts, out, _STARTS)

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
        return self._door.alltoall(x, counts, axis, join_axis, out, return_counts, _STARTS)

    def ibarrier(self) -> Request[None]:
        """Start a `barrier`."""
        return self._door.barrier(_STARTS)

    def ihalo(
        self,
        u: Any,
        dims: Sequence[int] | None = None,
        *,
        width: int | Sequence[int] = 1,
        periodic: bool | Sequence[bool] = False,
    ) -> Request[Any]:
        """Start a `halo`. Until it is done, only read `u`, and only its interior."""
        return self._door.halo(u, dims, width, periodic, _STARTS)

    # Point to point. It never matches the messages of your own mpi4py calls. To `MPI.PROC_NULL`
    # nothing is sent, and from it nothing comes: the result is `out`, untouched.

    def send(self, x: ArrayLike, dest: int, tag: int = 0) -> None:
        """Send an array or a scalar. Returns once `x` may be changed."""
        self._door.send(x, dest, tag, _WAITS)

    def isend(self, x: ArrayLike, dest: int, tag: int = 0) -> Request[None]:
        """Start a `send`."""
        return self._door.send(x, dest, tag, _STARTS)

    def recv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Any:
        """The next message that matches, where `None` matches any; or `(result, status)`."""
        return self._door.receive(source, tag, out, return_status, _WAITS)

    def irecv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Request[Any]:
        """Start a `recv`. Once it has completed, the request has a `status`."""
        return self._door.receive(source, tag, out, return_status, _STARTS)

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
        return self._door.send_receive(x, dest, source, sendtag, recvtag, out)

    def send_object(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send any object that can be pickled."""
        self._door.send_object(obj, dest, tag, _WAITS)

    def isend_object(self, obj: Any, dest: int, tag: int = 0) -> Request[None]:
        """Start a `send_object`. It takes a copy, so `obj` may be changed at once."""
        return self._door.send_object(obj, dest, tag, _STARTS)

    def recv_object(
        self, source: int | None = None, tag: int | None = None, *, return_status: bool = False
    ) -> Any:
        """The next object that matches, where `None` matches any; or `(object, status)`."""
        return self._door.receive(source, tag, None, return_status, _WAITS)

    def irecv_object(
        self, source: int | None = None, tag: int | None = None, *, return_status: bool = False
    ) -> Request[Any]:
        """Start a `recv_object`, for an object of any size. Once done, it has a `status`."""
        return self._door.receive(source, tag, None, return_status, _STARTS)

    def probe(self, source: int | None = None, tag: int | None = None) -> Status:
        """Wait for a message that matches, and leave it to be received."""
        return self._door.probe(source, tag, _WAITS)

    def iprobe(self, source: int | None = None, tag: int | None = None) -> Status | None:
        """The status of a message that matches, or `None` if none has come."""
        return self._door.probe(source, tag, _STARTS)
