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
    """A plan for exchanging rows of a distributed array. `comm.ghosts` makes it.

    One plan serves any dtype and any shape of row. Its calls are collectives, so every rank makes
    them in order, but only neighbours exchange messages or wait.

    Examples:
        ```python
        plan = comm.ghosts(1, [0])  # each rank owns one row, and needs rank 0's
        assert plan.forward([comm.rank + 0.5]).tolist() == [0.5]
        assert plan.forward([[comm.rank, 7]]).tolist() == [[0, 7]]
        ```
    """

    def __init__(self, door: Door, forest: Any) -> None:
        self._door, self._forest = door, forest

    def forward(self, owned: ArrayLike, *, out: Any = None) -> Any:
        """Fetch the rows that this rank needs from their owners.

        Args:
            owned: This rank's own `n` rows. All ranks give the same dtype and shape of row.
            out: An array that receives the result.

        Returns:
            The rows at the plan's `indices`, in that order.

        Raises:
            ValueError: `owned` does not have `n` rows, or `out` does not fit the result.

        Examples:
            ```python
            plan = comm.ghosts(2, [5, 0])  # the last and the first of 6 rows
            owned = 10 * (2 * comm.rank + np.arange(2))
            assert plan.forward(owned).tolist() == [50, 0]
            ```
        """
        return self._door.forward(self._forest, owned, out, _WAITS)

    def reverse(self, values: ArrayLike, into: Any, op: OpLike = "sum") -> Any:
        """Send a row for each of the plan's indices to its owner, which folds it into its own.

        The bits are those of `ufunc.at`, applied for each rank in turn.

        Args:
            values: A row for each of the plan's `indices`.
            into: This rank's own `n` rows, with the dtype of `values`. They are changed in place.
            op: An op whose result keeps the dtype, such as "sum" on numbers or "any" on bools.

        Returns:
            `into`.

        Raises:
            TypeError: `op` would change the dtype.
            ValueError: `values` or `into` has the wrong number of rows, or their dtypes differ.

        Examples:
            ```python
            plan = comm.ghosts(1, [0])  # every rank adds to row 0, which rank 0 owns
            totals = plan.reverse(np.ones(1), np.zeros(1))
            assert totals.tolist() == [[3], [0], [0]][comm.rank]
            ```
        """
        return self._door.reverse(self._forest, values, into, op, _WAITS)

    def iforward(self, owned: ArrayLike, *, out: Any = None) -> Request[Any]:
        """Start a `forward`, which has the same parameters and errors.

        Returns:
            A request, whose result is the rows.

        Examples:
            ```python
            request = comm.ghosts(1, [2]).iforward([10 * comm.rank])
            assert request.wait().tolist() == [20]
            ```
        """
        return self._door.forward(self._forest, owned, out, _STARTS)

    def ireverse(self, values: ArrayLike, into: Any, op: OpLike = "sum") -> Request[Any]:
        """Start a `reverse`, which has the same parameters and errors.

        Returns:
            A request, whose result is `into`.

        Examples:
            ```python
            request = comm.ghosts(1, [0]).ireverse(np.ones(1), np.zeros(1))
            assert request.wait().tolist() == [[3], [0], [0]][comm.rank]
            ```
        """
        return self._door.reverse(self._forest, values, into, op, _STARTS)


class Methods:
    def __init__(self, door: Door) -> None:
        self._door = door

    @property
    def rank(self) -> int:
        """This process's number in the communicator, from 0.

        Examples:
            ```python
            assert comm.allgather(comm.rank).tolist() == [0, 1, 2]
            ```
        """
        return self._door.rank

    @property
    def size(self) -> int:
        """The number of ranks.

        Examples:
            ```python
            assert comm.size == 3
            ```
        """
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
        """Split the root's array, and give each rank its part.

        Args:
            x: The array to split. Only the root's is read, so the others may give `None`.
            root: The rank that has `x`.
            counts: Each part's length along `axis`. By default `x` is split as by `np.array_split`.
                Only the root needs them.
            axis: The axis to split. Only the root needs it.
            out: An array that receives the result.

        Returns:
            This rank's part, in `out` if that is given.

        Raises:
            TypeError: The root's `x` is `None`, or has no fixed-size dtype.
            ValueError: `root` or `axis` is out of range, `counts` do not add up to the length of
                `x`, or `out` does not fit the part.

        Examples:
            ```python
            part = comm.scatter(np.arange(7) if comm.rank == 0 else None)
            assert part.tolist() == [[0, 1, 2], [3, 4], [5, 6]][comm.rank]
            ```
        """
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
        """Join the ranks' arrays on the root, as `np.concatenate` does.

        Args:
            x: This rank's part, of any length along `axis`. Scalars are joined into a vector.
            root: The rank that gets the result.
            axis: The axis along which the parts are joined.
            out: An array that receives the result on the root.
            return_counts: Whether to return each part's length too.

        Returns:
            The joined array on the root, and `None` elsewhere. With `return_counts` it is `(array,
            counts)` on the root, and `(None, None)` elsewhere.

        Raises:
            TypeError: `x` has no fixed-size dtype.
            ValueError: `root` or `axis` is out of range, or `out` does not fit the result.
            MismatchError: The ranks differ in dtype, or in shape along another axis.

        Examples:
            ```python
            whole = comm.gather(np.full(comm.rank, comm.rank))
            if comm.rank == 0:
                assert whole.tolist() == [1, 2, 2]
            ```
        """
        return self._door.gather("gather", x, root, axis, out, return_counts, _WAITS)

    def allgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Any:
        """Join the ranks' arrays on every rank, as `np.concatenate` does.

        Args:
            x: This rank's part, of any length along `axis`. Scalars are joined into a vector.
            axis: The axis along which the parts are joined.
            out: An array that receives the result.
            return_counts: Whether to return each part's length too.

        Returns:
            The joined array, or `(array, counts)` with `return_counts`.

        Raises:
            TypeError: `x` has no fixed-size dtype.
            ValueError: `axis` is out of range, or `out` does not fit the result.
            MismatchError: The ranks differ in dtype, or in shape along another axis.

        Examples:
            ```python
            whole, counts = comm.allgather(np.full(comm.rank, comm.rank), return_counts=True)
            assert whole.tolist() == [1, 2, 2] and list(counts) == [0, 1, 2]
            ```
        """
        return self._door.gather("allgather", x, 0, axis, out, return_counts, _WAITS)

    def bcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Any:
        """Give every rank the root's array or scalar.

        Args:
            x: What to send. Only the root's is read, so the others may give `None`.
            root: The rank that has `x`.
            out: An array that receives the result. `out=x` fills `x`, as mpi4py's `Bcast` does.

        Returns:
            The root's `x`, in `out` if that is given.

        Raises:
            TypeError: The root's `x` is `None`, or has no fixed-size dtype.
            ValueError: `root` is not a rank, or `out` does not fit what arrived.

        Examples:
            ```python
            x = comm.bcast(np.arange(3) if comm.rank == 0 else None)
            assert x.tolist() == [0, 1, 2]
            ```
        """
        return self._door.bcast(x, root, out, _WAITS)

    def reduce(self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None) -> Any:
        """Combine the ranks' arrays element by element, and give the result to the root.

        Args:
            x: An array, a list or a scalar. All ranks give the same dtype and shape.
            op: A name such as "sum" or "max", an op of MPI's, a ufunc, a function or a `pycoll.Op`.
            root: The rank that gets the result.
            out: An array that receives the result on the root. The other ranks' `out` is left
                alone, and must be `None`, empty, or shaped like the root's.

        Returns:
            The reduction on the root, and `None` elsewhere.

        Raises:
            TypeError: `x` has no fixed-size dtype, or `op` is not defined for that dtype.
            ValueError: `op` is an unknown name, `root` is not a rank, or `out` does not fit.
            MismatchError: The ranks differ in dtype, shape, op or root.

        Examples:
            ```python
            largest = comm.reduce([comm.rank, -comm.rank], "max")
            if comm.rank == 0:
                assert largest.tolist() == [2, 0]
            ```
        """
        return self._door.fold("reduce", x, op, root, out, _WAITS)

    def allreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """Combine the ranks' arrays element by element, and give the result to every rank.

        Args:
            x: An array, a list or a scalar. All ranks give the same dtype and shape.
            op: A name such as "sum" or "max", an op of MPI's, a ufunc, a function or a `pycoll.Op`.
            out: An array that receives the result. `out=x` works in place.

        Returns:
            The reduction, with the same bits on every rank. A scalar gives a scalar.

        Raises:
            TypeError: `x` has no fixed-size dtype, or `op` is not defined for that dtype.
            ValueError: `op` is an unknown name, or `out` does not fit the result.
            MismatchError: The ranks differ in dtype, shape or op.

        Examples:
            ```python
            assert comm.allreduce(comm.rank) == 0 + 1 + 2
            x = np.full(2, comm.rank)
            comm.allreduce(x, "max", out=x)
            assert x.tolist() == [2, 2]
            ```
        """
        return self._door.fold("allreduce", x, op, 0, out, _WAITS)

    def scan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Any:
        """Combine the arrays of the ranks up to and including this one, element by element.

        Args:
            x: An array, a list or a scalar. All ranks give the same dtype and shape.
            op: A name such as "sum" or "max", an op of MPI's, a ufunc, a function or a `pycoll.Op`.
            out: An array that receives the result. `out=x` works in place.

        Returns:
            The reduction over ranks 0 to `comm.rank`.

        Raises:
            TypeError: `x` has no fixed-size dtype, or `op` is not defined for that dtype.
            ValueError: `op` is "mean" or an unknown name, or `out` does not fit the result.
            MismatchError: The ranks differ in dtype, shape or op.

        Examples:
            ```python
            assert comm.scan(comm.rank + 1) == [1, 3, 6][comm.rank]
            ```
        """
        return self._door.fold("scan", x, op, 0, out, _WAITS)

    def exscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Any:
        """Combine the arrays of the ranks before this one, element by element.

        Args:
            x: An array, a list or a scalar. All ranks give the same dtype and shape.
            op: A name such as "sum" or "max", an op of MPI's, a ufunc, a function or a `pycoll.Op`.
            initial: A value that comes before rank 0's `x`. Only rank 0's counts.
            out: An array that receives the result. `out=x` works in place.

        Returns:
            The reduction over `initial` and ranks 0 to `comm.rank - 1`. Without `initial`, rank 0
            gets the op's identity, or `None` if the op has none. The identity of "min" and "max" is
            the dtype's extreme.

        Raises:
            TypeError: `x` has no fixed-size dtype, or `op` is not defined for that dtype.
            ValueError: `op` is "mean" or an unknown name, or `initial` or `out` does not fit.
            MismatchError: The ranks differ in dtype, shape or op.

        Examples:
            ```python
            assert comm.exscan(comm.rank + 1) == [0, 1, 3][comm.rank]
            assert comm.exscan(comm.rank + 1, initial=10) == [10, 11, 13][comm.rank]
            ```
        """
        return self._door.exscan(x, op, initial, out, _WAITS)

    def reduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Any:
        """Combine the ranks' arrays element by element, and give each rank a part of the result.

        Args:
            x: An array. All ranks give the same dtype and shape.
            op: A name such as "sum" or "max", an op of MPI's, a ufunc, a function or a `pycoll.Op`.
            counts: Each part's length along the first axis, the same on all ranks. By default the
                result is split as by `np.array_split`.
            out: An array that receives this rank's part.

        Returns:
            This rank's part of the reduction.

        Raises:
            TypeError: `x` has no fixed-size dtype, or `op` is not defined for that dtype.
            ValueError: `x` is a scalar, `counts` do not add up to its length, or `out` does not
                fit.
            MismatchError: The ranks differ in dtype, shape, op or counts.

        Examples:
            ```python
            part = comm.reduce_scatter(np.arange(4))
            assert part.tolist() == [[0, 3], [6], [9]][comm.rank]
            ```
        """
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
        """Split this rank's array into a part for each rank, and join the parts that arrive.

        With two different axes, this transposes a distributed array.

        Args:
            x: The array to split.
            counts: The length along `axis` of the part that this rank sends to each rank. By
                default `x` is split as by `np.array_split`.
            axis: The axis to split.
            join_axis: The axis along which the arriving parts are joined. By default it is `axis`.
            out: An array that receives the result.
            return_counts: Whether to return the length of each part that arrived too.

        Returns:
            The parts that were sent to this rank, joined in rank order. With `return_counts` it is
            `(array, counts)`.

        Raises:
            TypeError: `x` has no fixed-size dtype.
            ValueError: An axis is out of range, `counts` do not add up to the length of `x`, or
                `out` does not fit the result.
            MismatchError: The ranks differ in dtype or axes, or their parts cannot be joined.

        Examples:
            ```python
            x = 10 * comm.rank + np.arange(3)
            assert comm.alltoall(x).tolist() == [comm.rank, 10 + comm.rank, 20 + comm.rank]
            ```
        """
        return self._door.alltoall(x, counts, axis, join_axis, out, return_counts, _WAITS)

    def barrier(self) -> None:
        """Wait until every rank has called this. It also flushes this rank's writes to windows.

        Raises:
            MismatchError: Another rank makes a different collective call.

        Examples:
            ```python
            comm.barrier()
            start = comm.wtime()  # the ranks start their clocks together
            ```
        """
        self._door.barrier(_WAITS)

    def offset(self, n: int) -> tuple[int, int]:
        """Find where this rank's items start among the items of all ranks.

        Args:
            n: The number of this rank's items.

        Returns:
            `(start, total)`, the sums of `n` over the lower ranks and over all ranks.

        Raises:
            TypeError: `n` is not an integer.

        Examples:
            ```python
            start, total = comm.offset([5, 0, 2][comm.rank])
            assert (start, total) == ([0, 5, 5][comm.rank], 7)
            ```
        """
        return self._door.offset(n)

    def sum(self, x: ArrayLike) -> Any:
        """Add all elements on all ranks exactly, and round once.

        The result does not depend on the number of ranks, or on which rank has which element.

        Args:
            x: Numbers, in any shape. The ranks' dtypes must agree, but Python's own numbers and
                `[]` go with any dtype.

        Returns:
            A scalar. Floats and complex numbers keep their dtype, and float64 has the bits of
            `math.fsum`. Integers and bools give a Python `int`, which never wraps.

        Raises:
            TypeError: `x` does not hold numbers.
            MismatchError: The ranks differ in dtype.

        Examples:
            ```python
            assert comm.sum([1e100, 1.0, -1e100][comm.rank]) == 1.0
            ```
        """
        return self._door.exact_sum(x)

    def cumsum(self, x: ArrayLike, axis: int | None = 0) -> Any:
        """Take the cumulative sum of an array that is split over the ranks.

        Args:
            x: This rank's part, of any length along `axis`.
            axis: The axis along which the array is split and summed. `None` flattens each part
                first.

        Returns:
            This rank's part of `np.cumsum` of the whole array.

        Raises:
            TypeError: The dtype cannot be summed.
            ValueError: `axis` is out of range.
            MismatchError: The ranks differ in dtype, or in shape along another axis.

        Examples:
            ```python
            assert comm.cumsum([1, 1]).tolist() == [[1, 2], [3, 4], [5, 6]][comm.rank]
            ```
        """
        return self._door.cumsum(x, axis)

    def argmin(self, x: ArrayLike) -> Any:
        """Find each element's least value over the ranks, and the rank that has it.

        Args:
            x: An array, a list or a scalar. All ranks give the same dtype and shape.

        Returns:
            `(values, ranks)`, both in the shape of `x`. The lowest rank wins a tie, and a NaN beats
            any number.

        Raises:
            TypeError: The dtype has no order.
            MismatchError: The ranks differ in dtype or shape.

        Examples:
            ```python
            assert comm.argmin([7.0, 2.0, 2.0][comm.rank]) == (2.0, 1)
            ```
        """
        return self._door.arg_extreme("argmin", x)

    def argmax(self, x: ArrayLike) -> Any:
        """Find each element's greatest value over the ranks, and the rank that has it.

        Args:
            x: An array, a list or a scalar. All ranks give the same dtype and shape.

        Returns:
            `(values, ranks)`, both in the shape of `x`. The lowest rank wins a tie, and a NaN beats
            any number.

        Raises:
            TypeError: The dtype has no order.
            MismatchError: The ranks differ in dtype or shape.

        Examples:
            ```python
            values, ranks = comm.argmax([comm.rank, -comm.rank])
            assert values.tolist() == [2, 0] and ranks.tolist() == [2, 0]
            ```
        """
        return self._door.arg_extreme("argmax", x)

    def halo(
        self,
        u: Any,
        dims: Sequence[int] | None = None,
        *,
        width: int | Sequence[int] = 1,
        periodic: bool | Sequence[bool] = False,
    ) -> Any:
        """Fill the ghost cells of `u` with the neighbours' edges, corners included.

        Args:
            u: This rank's block of the grid, with its ghost cells. It is changed in place.
            dims: The shape of the grid of ranks, by default `(comm.size,)`. The ranks lie in it in
                row-major order, and its axes are the leading axes of `u`.
            width: The number of ghost layers on each side, for all those axes or for each.
            periodic: Whether the grid wraps round, for all those axes or for each. Ghost cells at a
                boundary that does not wrap are left alone.

        Returns:
            `u`.

        Raises:
            TypeError: `u` is not an array that can be written in place.
            ValueError: `dims` do not multiply to `comm.size`, or the interior of `u` is thinner
                than `width`.
            MismatchError: The ranks differ in dtype or grid, or two neighbours' faces differ.

        Examples:
            ```python
            u = np.full(4, comm.rank)  # 2 cells between 2 ghost cells
            comm.halo(u, periodic=True)
            assert u.tolist() == [[2, 0, 0, 1], [0, 1, 1, 2], [1, 2, 2, 0]][comm.rank]
            ```
        """
        return self._door.halo(u, dims, width, periodic, _WAITS)

    def ghosts(self, n: int, indices: ArrayLike) -> GhostPlan:
        """Make a plan for exchanging rows of a distributed array, as on an unstructured mesh.

        Args:
            n: The number of rows that this rank owns. Ranks own consecutive rows, in rank order.
            indices: The global numbers of the rows that this rank needs. They may be in any order,
                repeated, empty or its own.

        Returns:
            A `GhostPlan`.

        Raises:
            TypeError: `indices` is not a vector of integers.
            ValueError: `n` is negative, or an index is out of range. Every rank raises for such an
                index, and the message names the rank that gave it.

        Examples:
            ```python
            owned = np.array([1.0, 2.0]) + 2 * comm.rank
            plan = comm.ghosts(len(owned), [5, 0])
            assert plan.forward(owned).tolist() == [6.0, 1.0]
            ```
        """
        return GhostPlan(self._door, self._door.plan_ghosts(n, indices))

    def exchange(self, parts: Mapping[Any, ArrayLike]) -> dict[int, Any]:
        """Send arrays to some ranks, which need not know who sends to them.

        Args:
            parts: `{dest: x}`, or `{}` if this rank sends nothing. Each `x` is an array or a
                scalar, with a dtype and shape of its own. A rank may send to itself, and a part for
                `MPI.PROC_NULL` is dropped.

        Returns:
            `{source: x}` for the parts that were sent to this rank, in rank order.

        Raises:
            TypeError: `parts` is not a mapping, or a part has no fixed-size dtype.
            ValueError: A destination is not a rank.
            MemoryError: There is no room for a part that arrives.

        Examples:
            ```python
            arrived = comm.exchange({0: 10 * comm.rank} if comm.rank else {})
            assert arrived == ({1: 10, 2: 20} if comm.rank == 0 else {})
            ```
        """
        return self._door.exchange("exchange", parts)

    def exchange_object(self, parts: Mapping[Any, Any]) -> dict[int, Any]:
        """Send objects to some ranks, which need not know who sends to them.

        Args:
            parts: `{dest: obj}`, or `{}` if this rank sends nothing.

        Returns:
            `{source: obj}` for the objects that were sent to this rank, in rank order.

        Raises:
            TypeError: `parts` is not a mapping.
            ValueError: A destination is not a rank.
            Exception: Whatever pickle raises for an object that it cannot take.

        Examples:
            ```python
            arrived = comm.exchange_object({2: {"hello"}} if comm.rank == 0 else {})
            assert arrived == ({0: {"hello"}} if comm.rank == 2 else {})
            ```
        """
        return self._door.exchange("exchange_object", parts)

    def share(self, x: ArrayLike | None, root: int = 0) -> Any:
        """Give every rank a read-only copy of the root's array, stored once on each host.

        Args:
            x: The array. Only the root's is read, so the others may give `None`.
            root: The rank that has `x`.

        Returns:
            A read-only array in C order. It outlives the communicator, and a host frees it when the
            last view of it there has gone.

        Raises:
            TypeError: `x` has no fixed-size dtype.
            ValueError: `root` is not a rank.
            MemoryError: The table does not fit on some host. Every rank raises this.

        Examples:
            ```python
            table = comm.share(np.arange(1000) ** 2 if comm.rank == 0 else None)
            assert table[12] == 144 and not table.flags.writeable
            ```
        """
        return self._door.share_table(x, root)

    def bcast_object(self, obj: Any = None, root: int = 0) -> Any:
        """Give every rank a copy of the root's object.

        Args:
            obj: Anything that can be pickled. Only the root's is read.
            root: The rank that has `obj`.

        Returns:
            The copy.

        Raises:
            ValueError: `root` is not a rank.
            Exception: Whatever pickle raises for an object that it cannot take.

        Examples:
            ```python
            settings = comm.bcast_object({"steps": 10} if comm.rank == 0 else None)
            assert settings == {"steps": 10}
            ```
        """
        return self._door.bcast_object(obj, root)

    def scatter_object(self, objs: Iterable[Any] | None = None, root: int = 0) -> Any:
        """Give each rank one of the root's objects.

        Args:
            objs: A sequence with an object for each rank. Only the root's is read.
            root: The rank that has `objs`.

        Returns:
            A copy of `objs[comm.rank]`.

        Raises:
            TypeError: `objs` is a dict or a data frame, which would give only its keys.
            ValueError: `root` is not a rank, or there is not one object for each rank.
            Exception: Whatever pickle raises for an object that it cannot take.

        Examples:
            ```python
            name = comm.scatter_object(["a", "b", "c"] if comm.rank == 0 else None)
            assert name == "abc"[comm.rank]
            ```
        """
        return self._door.scatter_object(objs, root)

    def gather_object(self, obj: Any, root: int = 0) -> Any:
        """Collect an object from every rank on the root.

        Args:
            obj: Anything that can be pickled.
            root: The rank that gets the result.

        Returns:
            A list by rank on the root, and `None` elsewhere.

        Raises:
            ValueError: `root` is not a rank.
            Exception: Whatever pickle raises for an object that it cannot take.

        Examples:
            ```python
            words = comm.gather_object("x" * comm.rank)
            assert words == (["", "x", "xx"] if comm.rank == 0 else None)
            ```
        """
        return self._door.gather_objects("gather_object", obj, root)

    def allgather_object(self, obj: Any) -> list[Any]:
        """Collect an object from every rank, on every rank.

        Args:
            obj: Anything that can be pickled.

        Returns:
            A list by rank.

        Raises:
            Exception: Whatever pickle raises for an object that it cannot take.

        Examples:
            ```python
            assert comm.allgather_object({comm.rank}) == [{0}, {1}, {2}]
            ```
        """
        return self._door.gather_objects("allgather_object", obj, 0)

    def alltoall_object(self, objects: Iterable[Any]) -> list[Any]:
        """Send one object to each rank, and receive one from each.

        Args:
            objects: A sequence with an object for each rank.

        Returns:
            A list, by sender, of the objects that were sent to this rank.

        Raises:
            TypeError: `objects` is `None`, a dict or a data frame.
            ValueError: There is not one object for each rank.
            Exception: Whatever pickle raises for an object that it cannot take.

        Examples:
            ```python
            letters = comm.alltoall_object([(comm.rank, to) for to in range(3)])
            assert letters == [(0, comm.rank), (1, comm.rank), (2, comm.rank)]
            ```
        """
        return self._door.alltoall_objects(objects)

    def reduce_object(self, obj: Any, op: OpLike = "sum", root: int = 0) -> Any:
        """Combine the ranks' objects in rank order, and give the result to the root.

        Args:
            obj: Anything that can be pickled.
            op: A function of two objects, or a name such as "sum", which means Python's operator.
            root: The rank that gets the result.

        Returns:
            The reduction on the root, and `None` elsewhere.

        Raises:
            ValueError: `op` is an unknown name, or `root` is not a rank.
            Exception: Whatever pickle or `op` raises.

        Examples:
            ```python
            joined = comm.reduce_object([comm.rank])  # + joins lists
            assert joined == ([0, 1, 2] if comm.rank == 0 else None)
            ```
        """
        return self._door.fold_objects("reduce_object", obj, op, root)

    def allreduce_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """Combine the ranks' objects in rank order, and give the result to every rank.

        Args:
            obj: Anything that can be pickled.
            op: A function of two objects, or a name such as "sum", which means Python's operator.

        Returns:
            The reduction.

        Raises:
            ValueError: `op` is an unknown name.
            Exception: Whatever pickle or `op` raises.

        Examples:
            ```python
            assert comm.allreduce_object({comm.rank}, set.union) == {0, 1, 2}
            ```
        """
        return self._door.fold_objects("allreduce_object", obj, op, 0)

    def scan_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """Combine the objects of the ranks up to and including this one, in rank order.

        Args:
            obj: Anything that can be pickled.
            op: A function of two objects, or a name such as "sum", which means Python's operator.

        Returns:
            The reduction over ranks 0 to `comm.rank`.

        Raises:
            ValueError: `op` is "mean" or an unknown name.
            Exception: Whatever pickle or `op` raises.

        Examples:
            ```python
            assert comm.scan_object("abc"[comm.rank]) == ["a", "ab", "abc"][comm.rank]
            ```
        """
        return self._door.fold_objects("scan_object", obj, op, 0)

    def exscan_object(self, obj: Any, op: OpLike = "sum") -> Any:
        """Combine the objects of the ranks before this one, in rank order.

        Args:
            obj: Anything that can be pickled.
            op: A function of two objects, or a name such as "sum", which means Python's operator.

        Returns:
            The reduction over ranks 0 to `comm.rank - 1`, or `None` on rank 0.

        Raises:
            ValueError: `op` is "mean" or an unknown name.
            Exception: Whatever pickle or `op` raises.

        Examples:
            ```python
            assert comm.exscan_object("abc"[comm.rank]) == [None, "a", "ab"][comm.rank]
            ```
        """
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
        """Start a `scatter`, which has the same parameters and errors.

        Returns:
            A request, whose result is this rank's part.

        Examples:
            ```python
            request = comm.iscatter(np.arange(3) if comm.rank == 0 else None)
            assert request.wait().tolist() == [comm.rank]
            ```
        """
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
        """Start a `gather`, which has the same parameters and errors.

        Returns:
            A request, whose result is the joined array on the root and `None` elsewhere.

        Examples:
            ```python
            whole = comm.igather([comm.rank]).wait()
            if comm.rank == 0:
                assert whole.tolist() == [0, 1, 2]
            ```
        """
        return self._door.gather("gather", x, root, axis, out, return_counts, _STARTS)

    def iallgather(
        self, x: ArrayLike, *, axis: int = 0, out: Any = None, return_counts: bool = False
    ) -> Request[Any]:
        """Start an `allgather`, which has the same parameters and errors.

        Returns:
            A request, whose result is the joined array.

        Examples:
            ```python
            request = comm.iallgather([comm.rank])
            assert request.wait().tolist() == [0, 1, 2]
            ```
        """
        return self._door.gather("allgather", x, 0, axis, out, return_counts, _STARTS)

    def ibcast(self, x: ArrayLike | None, root: int = 0, *, out: Any = None) -> Request[Any]:
        """Start a `bcast`, which has the same parameters and errors.

        Returns:
            A request, whose result is the root's `x`.

        Examples:
            ```python
            request = comm.ibcast(2.5 if comm.rank == 0 else None)
            assert request.wait() == 2.5
            ```
        """
        return self._door.bcast(x, root, out, _STARTS)

    def ireduce(
        self, x: ArrayLike, op: OpLike = "sum", root: int = 0, *, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce`, which has the same parameters and errors.

        Returns:
            A request, whose result is the reduction on the root and `None` elsewhere.

        Examples:
            ```python
            request = comm.ireduce(comm.rank)
            assert request.wait() == (3 if comm.rank == 0 else None)
            ```
        """
        return self._door.fold("reduce", x, op, root, out, _STARTS)

    def iallreduce(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start an `allreduce`, which has the same parameters and errors.

        Returns:
            A request, whose result is the reduction.

        Examples:
            ```python
            request = comm.iallreduce(np.ones(2))
            assert request.wait().tolist() == [3, 3]
            ```
        """
        return self._door.fold("allreduce", x, op, 0, out, _STARTS)

    def iscan(self, x: ArrayLike, op: OpLike = "sum", *, out: Any = None) -> Request[Any]:
        """Start a `scan`, which has the same parameters and errors.

        Returns:
            A request, whose result is the reduction over ranks 0 to `comm.rank`.

        Examples:
            ```python
            assert comm.iscan(1).wait() == comm.rank + 1
            ```
        """
        return self._door.fold("scan", x, op, 0, out, _STARTS)

    def iexscan(
        self, x: ArrayLike, op: OpLike = "sum", *, initial: ArrayLike | None = None, out: Any = None
    ) -> Request[Any]:
        """Start an `exscan`, which has the same parameters and errors.

        Returns:
            A request, whose result is the reduction over the ranks before this one.

        Examples:
            ```python
            assert comm.iexscan(1).wait() == comm.rank
            ```
        """
        return self._door.exscan(x, op, initial, out, _STARTS)

    def ireduce_scatter(
        self, x: ArrayLike, op: OpLike = "sum", *, counts: Counts = None, out: Any = None
    ) -> Request[Any]:
        """Start a `reduce_scatter`, which has the same parameters and errors.

        Returns:
            A request, whose result is this rank's part of the reduction.

        Examples:
            ```python
            request = comm.ireduce_scatter(np.arange(3))
            assert request.wait().tolist() == [3 * comm.rank]
            ```
        """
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
        """Start an `alltoall`, which has the same parameters and errors.

        Returns:
            A request, whose result is the joined parts.

        Examples:
            ```python
            request = comm.ialltoall(np.full(3, comm.rank))
            assert request.wait().tolist() == [0, 1, 2]
            ```
        """
        return self._door.alltoall(x, counts, axis, join_axis, out, return_counts, _STARTS)

    def ibarrier(self) -> Request[None]:
        """Start a `barrier`, which has the same errors.

        Returns:
            A request, which completes once every rank has started its own.

        Examples:
            ```python
            request = comm.ibarrier()
            request.wait()
            ```
        """
        return self._door.barrier(_STARTS)

    def ihalo(
        self,
        u: Any,
        dims: Sequence[int] | None = None,
        *,
        width: int | Sequence[int] = 1,
        periodic: bool | Sequence[bool] = False,
    ) -> Request[Any]:
        """Start a `halo`, which has the same parameters and errors.

        Until the request is done, read only the interior of `u`, and change none of it.

        Returns:
            A request, whose result is `u`.

        Examples:
            ```python
            u = np.full(4, comm.rank)
            request = comm.ihalo(u, periodic=True)
            inside = u[1:-1].sum()  # meanwhile
            assert request.wait()[-1] == (comm.rank + 1) % 3
            ```
        """
        return self._door.halo(u, dims, width, periodic, _STARTS)

    # Point to point. It never matches the messages of your own mpi4py calls. To `MPI.PROC_NULL`
    # nothing is sent, and from it nothing comes: the result is `out`, untouched.

    def send(self, x: ArrayLike, dest: int, tag: int = 0) -> None:
        """Send an array or a scalar, and return once `x` may be changed.

        As in MPI, a send may wait for its receiver.

        Args:
            x: What to send. Its dtype and shape travel with it.
            dest: The receiving rank. Nothing is sent to `MPI.PROC_NULL`.
            tag: A number from 0 to 2**63 - 1, by which a receive can choose this message.

        Raises:
            TypeError: `x` has no fixed-size dtype.
            ValueError: `dest` or `tag` is out of range.

        Examples:
            ```python
            if comm.rank == 0:
                comm.send(np.arange(3), dest=1)
            elif comm.rank == 1:
                assert comm.recv(source=0).tolist() == [0, 1, 2]
            ```
        """
        self._door.send(x, dest, tag, _WAITS)

    def isend(self, x: ArrayLike, dest: int, tag: int = 0) -> Request[None]:
        """Start a `send`, which has the same parameters and errors.

        Returns:
            A request, which completes once `x` may be changed.

        Examples:
            ```python
            request = comm.isend(comm.rank, (comm.rank + 1) % 3)
            assert comm.recv() == (comm.rank - 1) % 3
            request.wait()
            ```
        """
        return self._door.send(x, dest, tag, _STARTS)

    def recv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Any:
        """Wait for the next message that matches, and receive it.

        Args:
            source: The sending rank, or `None` for any.
            tag: The message's tag, or `None` for any.
            out: An array that receives the message.
            return_status: Whether to return the message's `Status` too.

        Returns:
            What was sent, or `(result, status)` with `return_status`. From `MPI.PROC_NULL` nothing
            comes, so the result is `out`, untouched, or `None`.

        Raises:
            ValueError: `source` or `tag` is out of range, or `out` does not fit what arrived.
            MemoryError: There is no room for the message, which is dropped.
            PeerError: The sender has failed or exited without sending.

        Examples:
            ```python
            if comm.rank == 2:
                comm.send(1.5, dest=0, tag=7)
            elif comm.rank == 0:
                value, status = comm.recv(return_status=True)
                assert (value, status.source, status.tag) == (1.5, 2, 7)
            ```
        """
        return self._door.receive(source, tag, out, return_status, _WAITS)

    def irecv(
        self,
        source: int | None = None,
        tag: int | None = None,
        *,
        out: Any = None,
        return_status: bool = False,
    ) -> Request[Any]:
        """Start a `recv`, which has the same parameters and errors.

        Returns:
            A request, whose result is what was sent. Once it is done, it has a `status`.

        Examples:
            ```python
            request = comm.irecv()
            comm.send(comm.rank, (comm.rank + 1) % 3)
            assert request.wait() == request.status.source
            ```
        """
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
        """Send one message and receive another at once, so that neither waits for the other.

        Args:
            x: The array or scalar to send.
            dest: The receiving rank. Nothing is sent to `MPI.PROC_NULL`.
            source: The sending rank, or `None` for any. Nothing comes from `MPI.PROC_NULL`.
            sendtag: The tag of the message that is sent.
            recvtag: The tag of the message to receive, or `None` for any.
            out: An array that receives the message. It may be `x`.

        Returns:
            What was received.

        Raises:
            TypeError: `x` has no fixed-size dtype.
            ValueError: A rank or a tag is out of range, or `out` does not fit what arrived.
            PeerError: The sender has failed or exited without sending.

        Examples:
            ```python
            left, right = (comm.rank - 1) % 3, (comm.rank + 1) % 3
            assert comm.sendrecv(comm.rank, dest=right, source=left) == left
            ```
        """
        return self._door.send_receive(x, dest, source, sendtag, recvtag, out)

    def send_object(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send an object.

        Args:
            obj: Anything that can be pickled.
            dest: The receiving rank. Nothing is sent to `MPI.PROC_NULL`.
            tag: A number from 0 to 2**63 - 1, by which a receive can choose this message.

        Raises:
            ValueError: `dest` or `tag` is out of range.
            Exception: Whatever pickle raises for an object that it cannot take.

        Examples:
            ```python
            if comm.rank == 0:
                comm.send_object({"task": 4}, dest=1)
            elif comm.rank == 1:
                assert comm.recv_object(source=0) == {"task": 4}
            ```
        """
        self._door.send_object(obj, dest, tag, _WAITS)

    def isend_object(self, obj: Any, dest: int, tag: int = 0) -> Request[None]:
        """Start a `send_object`, which has the same parameters and errors.

        It takes a copy, so `obj` may be changed at once.

        Returns:
            A request, whose result is `None`.

        Examples:
            ```python
            request = comm.isend_object([comm.rank], (comm.rank + 1) % 3)
            assert comm.recv_object() == [(comm.rank - 1) % 3]
            request.wait()
            ```
        """
        return self._door.send_object(obj, dest, tag, _STARTS)

    def recv_object(
        self, source: int | None = None, tag: int | None = None, *, return_status: bool = False
    ) -> Any:
        """Wait for the next object that matches, and receive it. It may have any size.

        Args:
            source: The sending rank, or `None` for any.
            tag: The message's tag, or `None` for any.
            return_status: Whether to return the message's `Status` too.

        Returns:
            The object, or `(object, status)` with `return_status`.

        Raises:
            ValueError: `source` or `tag` is out of range.
            PeerError: The sender has failed or exited without sending.

        Examples:
            ```python
            if comm.rank == 1:
                comm.send_object("done", dest=0)
            elif comm.rank == 0:
                word, status = comm.recv_object(return_status=True)
                assert (word, status.source) == ("done", 1)
            ```
        """
        return self._door.receive(source, tag, None, return_status, _WAITS)

    def irecv_object(
        self, source: int | None = None, tag: int | None = None, *, return_status: bool = False
    ) -> Request[Any]:
        """Start a `recv_object`, which has the same parameters and errors.

        Returns:
            A request, whose result is the object. Once it is done, it has a `status`.

        Examples:
            ```python
            request = comm.irecv_object()
            comm.send_object({"from": comm.rank}, (comm.rank + 1) % 3)
            assert request.wait() == {"from": request.status.source}
            ```
        """
        return self._door.receive(source, tag, None, return_status, _STARTS)

    def probe(self, source: int | None = None, tag: int | None = None) -> Status:
        """Wait for a message that matches, and leave it to be received.

        Args:
            source: The sending rank, or `None` for any.
            tag: The message's tag, or `None` for any.

        Returns:
            The message's `Status`.

        Raises:
            ValueError: `source` or `tag` is out of range.
            PeerError: The sender has failed or exited without sending.

        Examples:
            ```python
            if comm.rank == 1:
                comm.send(np.ones(4), dest=0)
            elif comm.rank == 0:
                status = comm.probe()
                assert status.nbytes == 32
                comm.recv(status.source, status.tag)
            ```
        """
        return self._door.probe(source, tag, _WAITS)

    def iprobe(self, source: int | None = None, tag: int | None = None) -> Status | None:
        """Look for a message that matches, without waiting, and leave it to be received.

        Args:
            source: The sending rank, or `None` for any.
            tag: The message's tag, or `None` for any.

        Returns:
            The message's `Status`, or `None` if none has come.

        Raises:
            ValueError: `source` or `tag` is out of range.

        Examples:
            ```python
            assert comm.iprobe(tag=5) is None
            ```
        """
        return self._door.probe(source, tag, _STARTS)
