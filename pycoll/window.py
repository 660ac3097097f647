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
    """Accesses to one peer. They run in order when the block ends, unless any was refused."""

    __module__ = "pycoll"

    def __init__(self, check: Callable[..., Access]) -> None:
        self._check = check
        self._accesses: list[Access] | None = []
        self._refusal: Exception | None = None

    def write(self, src: ArrayLike, at: int = 0) -> None:
        """As `Window.write`."""
        self._add("write", src, at, None)

    def write_reduce(self, src: ArrayLike, op: Any = "sum", at: int = 0) -> None:
        """As `Window.write_reduce`."""
        self._add("write_reduce", src, at, op)

    def read(self, dst: Any, at: int = 0) -> None:
        """As `Window.read`."""
        self._add("read", dst, at, None)

    def read_reduce(self, dst: Any, op: Any = "sum", at: int = 0) -> None:
        """As `Window.read_reduce`."""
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
    """Made by `comm.window`. `at` counts elements, and arrays are taken flat, in C order."""

    __module__ = "pycoll"

    def __init__(self, door: Door, n: int, dtype: DTypeLike) -> None:
        exposure = door.expose(n, dtype)
        self._door, self._array = door, exposure.array
        self._open: Exposure | None = exposure

    @property
    def array(self) -> Array:
        """This rank's part. It stays valid memory after the window is closed."""
        return self._array

    def write(self, peer: int, src: ArrayLike, at: int = 0) -> None:
        """remote <- src. `src` may be changed on return; the data has landed after a flush."""
        self._access(peer, self._check("write", src, at, None))

    def write_reduce(self, peer: int, src: ArrayLike, op: Any = "sum", at: int = 0) -> None:
        """remote <- op(remote, src). Updates from several ranks to one place are all kept."""
        self._access(peer, self._check("write_reduce", src, at, op))

    def read(self, peer: int, dst: Any, at: int = 0) -> None:
        """dst <- remote."""
        self._access(peer, self._check("read", dst, at, None))

    def read_reduce(self, peer: int, dst: Any, op: Any = "sum", at: int = 0) -> None:
        """dst <- op(dst, remote)."""
        self._access(peer, self._check("read_reduce", dst, at, op))

    def fetch_add(self, peer: int, value: ArrayLike, at: int = 0) -> Any:
        """remote <- remote + value, atomically. Returns what was there, in the shape of `value`."""
        access = self._check("fetch_add", value, at, "sum")
        self._access(peer, access)
        assert access.before is not None
        return access.before.reshape(access.local.shape)[()]

    @contextlib.contextmanager
    def batch(self, peer: int) -> Iterator[Batch]:
        """Several accesses to `peer`, all complete when the block ends."""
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
        """Notify `peer`. Once its `wait` returns, it sees all this rank's earlier writes to it."""
        self._door.notify(self._exposure, "post", peer, index)

    def wait(self, peer: int, index: int = 0) -> None:
        """Take one post from `peer` with this index, 0 to 15, waiting for it if need be."""
        self._door.notify(self._exposure, "wait", peer, index)

    def flush(self) -> None:
        """Wait until this rank's writes have landed. `comm.barrier()` does that too."""
        self._door.flush(self._exposure)

    def close(self) -> None:
        """All ranks call this. Earlier accesses complete first."""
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
