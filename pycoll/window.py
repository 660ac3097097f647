"""Windows: memory of each rank that the others may read, write and fold into."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from pycoll._calls.door import Access, Door, Exposure
from pycoll._util.ndarrays import Array
from pycoll.errors import Error

__all__ = ["Batch", "Window"]


class Batch:
    """Several accesses to one peer's part of a window. `Window.batch` makes it.

    They run in order when its block ends. If any was refused, none runs. Adding one after the block
    has ended raises `Error`.

    Examples:
        ```python
        with comm.window(2, int) as win, win.batch(comm.rank) as batch:
            batch.write([1, 2])
            batch.write_reduce([10], at=1)
        assert win.array.tolist() == [1, 12]
        ```
    """

    __module__ = "pycoll"

    def __init__(self, check: Callable[..., Access]) -> None:
        self._check = check
        self._accesses: list[Access] | None = []
        self._refusal: Exception | None = None

    def write(self, src: ArrayLike, at: int = 0) -> None:
        """Add a `Window.write`, which has the same parameters and errors, and a `peer`.

        Examples:
            ```python
            with comm.window(1) as win, win.batch((comm.rank + 1) % 3) as batch:
                batch.write([2.5])
            assert win.array[0] == 2.5
            ```
        """
        self._add("write", src, at, None)

    def write_reduce(self, src: ArrayLike, op: Any = "sum", at: int = 0) -> None:
        """Add a `Window.write_reduce`, which has the same parameters and errors, and a `peer`.

        Examples:
            ```python
            with comm.window(1) as win, win.batch(0) as batch:
                batch.write_reduce([1.0])
            assert win.array[0] == [3, 0, 0][comm.rank]
            ```
        """
        self._add("write_reduce", src, at, op)

    def read(self, dst: Any, at: int = 0) -> None:
        """Add a `Window.read`, which has the same parameters and errors, and a `peer`.

        Examples:
            ```python
            seen = np.ones(1)
            with comm.window(1) as win, win.batch(0) as batch:
                batch.read(seen)
            assert seen[0] == 0  # only once the block has ended
            ```
        """
        self._add("read", dst, at, None)

    def read_reduce(self, dst: Any, op: Any = "sum", at: int = 0) -> None:
        """Add a `Window.read_reduce`, which has the same parameters and errors, and a `peer`.

        Examples:
            ```python
            least = np.ones(1)
            with comm.window(1) as win, win.batch(0) as batch:
                batch.read_reduce(least, "min")
            assert least[0] == 0
            ```
        """
        self._add("read_reduce", dst, at, op)

    def _add(self, *arguments: Any) -> None:
        if self._accesses is None:
            raise Error("this batch has ended; add to a batch inside its `with` block")
        try:
            self._accesses.append(self._check(*arguments))
        except (TypeError, ValueError) as error:
            self._refusal = self._refusal or error
            raise


class Window:
    """Memory on each rank that the others access without its help. `comm.window` makes it.

    Each rank's part is a vector. Arrays that are read or written are taken flat, in C order.
    Leaving a `with` block closes the window.

    Examples:
        ```python
        with comm.window(3, int) as win:
            win.write(0, [comm.rank], at=comm.rank)
            comm.barrier()
            if comm.rank == 0:
                assert win.array.tolist() == [0, 1, 2]
        ```
    """

    __module__ = "pycoll"

    def __init__(self, door: Door, n: int, dtype: DTypeLike) -> None:
        exposure = door.expose(n, dtype)
        self._door, self._array = door, exposure.array
        self._open: Exposure | None = exposure

    @property
    def array(self) -> Array:
        """This rank's part, as a NumPy vector. It stays valid after the window is closed.

        Examples:
            ```python
            with comm.window(2) as win:
                win.array[:] = comm.rank
            assert win.array.tolist() == [comm.rank, comm.rank]
            ```
        """
        return self._array

    def write(self, peer: int, src: ArrayLike, at: int = 0) -> None:
        """Copy `src` into a peer's part.

        `src` may be changed on return. The data has landed after a `flush` or a `comm.barrier()`.

        Args:
            peer: The rank whose part is accessed. It may be this rank.
            src: An array of the window's dtype, or Python numbers that fit it.
            at: The index in that part of the first element.

        Raises:
            TypeError: `src` has another dtype.
            ValueError: `peer` or the elements are out of range.
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1, int) as win:
                win.write((comm.rank + 1) % 3, [comm.rank])
                comm.barrier()
                assert win.array[0] == (comm.rank - 1) % 3
            ```
        """
        self._access(peer, self._check("write", src, at, None))

    def write_reduce(self, peer: int, src: ArrayLike, op: Any = "sum", at: int = 0) -> None:
        """Set elements of a peer's part to `op(remote, src)`.

        If several ranks update one element at once, all updates are kept, in order of arrival.

        Args:
            peer: The rank whose part is accessed. It may be this rank.
            src: An array of the window's dtype, or Python numbers that fit it.
            op: A named op or a ufunc. It may run at the peer, so it cannot be your own function.
            at: The index in that part of the first element.

        Raises:
            TypeError: `src` has another dtype, or `op` is your own function or changes the dtype.
            ValueError: `peer` or the elements are out of range, or `src` has a unit or labels.
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1, int) as win:
                win.write_reduce(0, [comm.rank + 1])
                comm.barrier()
                assert win.array[0] == [6, 0, 0][comm.rank]
            ```
        """
        self._access(peer, self._check("write_reduce", src, at, op))

    def read(self, peer: int, dst: Any, at: int = 0) -> None:
        """Copy elements of a peer's part into `dst`. They are there on return.

        Args:
            peer: The rank whose part is accessed. It may be this rank.
            dst: A writable array of the window's dtype. Its size says how many are read.
            at: The index in that part of the first element.

        Raises:
            TypeError: `dst` is not an array of the window's dtype.
            ValueError: `peer` or the elements are out of range, or `dst` has a unit.
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1) as win:
                win.array[0] = comm.rank
                comm.barrier()
                seen = np.empty(1)
                win.read(2, seen)
                assert seen[0] == 2
            ```
        """
        self._access(peer, self._check("read", dst, at, None))

    def read_reduce(self, peer: int, dst: Any, op: Any = "sum", at: int = 0) -> None:
        """Set `dst` to `op(dst, remote)`, where `remote` is elements of a peer's part.

        Args:
            peer: The rank whose part is accessed. It may be this rank.
            dst: A writable array of the window's dtype. Its size says how many are read.
            op: Any op whose result keeps the dtype.
            at: The index in that part of the first element.

        Raises:
            TypeError: `dst` is not an array of the window's dtype, or `op` changes the dtype.
            ValueError: `peer` or the elements are out of range, or `dst` has a unit or labels.
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1) as win:
                win.array[0] = comm.rank
                comm.barrier()
                total = np.array([10.0])
                win.read_reduce(2, total)
                assert total[0] == 12
            ```
        """
        self._access(peer, self._check("read_reduce", dst, at, op))

    def fetch_add(self, peer: int, value: ArrayLike, at: int = 0) -> Any:
        """Add `value` to elements of a peer's part, atomically.

        Args:
            peer: The rank whose part is accessed. It may be this rank.
            value: A scalar or an array of the window's dtype, or Python numbers that fit it.
            at: The index in that part of the first element.

        Returns:
            What was there before, in the shape of `value`.

        Raises:
            TypeError: `value` has another dtype.
            ValueError: `peer` or the elements are out of range, or `value` has a unit or labels.
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1, int) as counter:
                ticket = counter.fetch_add(0, 1)
            assert sorted(comm.allgather(ticket)) == [0, 1, 2]
            ```
        """
        access = self._check("fetch_add", value, at, "sum")
        self._access(peer, access)
        assert access.before is not None
        return access.before.reshape(access.local.shape)[()]

    @contextlib.contextmanager
    def batch(self, peer: int) -> Iterator[Batch]:
        """Collect several accesses to one peer. All are complete when the block ends.

        Args:
            peer: The rank whose part is accessed. It may be this rank.

        Returns:
            A context manager that gives a `Batch`.

        Raises:
            ValueError: `peer` is not a rank.
            Error: The window is closed.

        Examples:
            ```python
            seen = np.empty(1)
            with comm.window(3) as win, win.batch(0) as batch:
                batch.write([7.0], at=comm.rank)
                batch.read(seen, at=comm.rank)
            assert seen[0] == 7
            ```
        """
        self._door.check_peer(peer)
        batch = Batch(self._check)
        try:
            yield batch
        finally:
            accesses, batch._accesses = batch._accesses, None
        if batch._refusal:
            raise batch._refusal
        if accesses:
            self._door.access(self._exposure, peer, accesses, True)

    def post(self, peer: int, index: int = 0) -> None:
        """Notify a peer. Once its `wait` returns, it sees all of this rank's earlier writes to it.

        Args:
            peer: The rank to notify.
            index: Which of 16 counters to raise, from 0 to 15.

        Raises:
            ValueError: `peer` or `index` is out of range.
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1) as win:
                if comm.rank == 0:
                    win.write(1, [2.5])
                    win.post(1)
                elif comm.rank == 1:
                    win.wait(0)
                    assert win.array[0] == 2.5
            ```
        """
        self._door.notify(self._exposure, "post", peer, index)

    def wait(self, peer: int, index: int = 0) -> None:
        """Take one `post` from a peer, and wait for it if it has not come.

        Args:
            peer: The rank that posts.
            index: The index that it posts with, from 0 to 15.

        Raises:
            ValueError: `peer` or `index` is out of range.
            PeerError: The peer has failed or exited without posting.
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1) as win:
                win.post((comm.rank + 1) % 3, index=4)
                win.wait((comm.rank - 1) % 3, index=4)
            ```
        """
        self._door.notify(self._exposure, "wait", peer, index)

    def flush(self) -> None:
        """Wait until this rank's writes have landed. `comm.barrier()` does that too.

        Raises:
            Error: The window is closed.

        Examples:
            ```python
            with comm.window(1) as win:
                if comm.rank == 0:
                    win.write(1, [2.5])
                    win.flush()
                    comm.send_object("written", 1)
                elif comm.rank == 1:
                    comm.recv_object(0)
                    assert win.array[0] == 2.5
            ```
        """
        self._door.flush(self._exposure)

    def close(self) -> None:
        """Complete all earlier accesses, and end the window. All ranks call this.

        Raises:
            MismatchError: Another rank makes a different collective call.

        Examples:
            ```python
            win = comm.window(1)
            win.write_reduce(0, [1.0])
            win.close()
            assert win.array[0] == [3, 0, 0][comm.rank]
            ```
        """
        exposure, self._open = self._open, None
        if exposure:
            self._door.close_window(exposure, True)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        elif self._open:  # the peers may never come to close it
            self._door.close_window(self._open, False)
            self._open = None

    @property
    def _exposure(self) -> Exposure:
        if self._open is None:
            raise Error("the window is closed")
        return self._open

    def _check(self, kind: str, local: Any, at: Any, op: Any) -> Access:
        return self._door.check_access(self._array, kind, local, at, op)

    def _access(self, peer: Any, access: Access) -> None:
        self._door.access(self._exposure, peer, [access], False)
