"""Windows: memory of each rank that the others may read, write and fold into."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pycoll import ops
from pycoll._calls.arguments import as_array, integer, labels_of, native, rank_in, target_of
from pycoll._runtime import router
from pycoll._runtime.call import Scripted
from pycoll._runtime.engine import Engine
from pycoll._runtime.observer import Operation
from pycoll._util import casts, labels
from pycoll._util.ndarrays import Array
from pycoll._windows.access import Access, carry_out
from pycoll._windows.exposure import POST_INDICES, Exposure
from pycoll.errors import Error
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.signals import Work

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

    def __init__(self, engine: Engine, exposure: Exposure) -> None:
        self._engine, self._array = engine, exposure.array
        self._open: Exposure | None = exposure

    @property
    def array(self) -> Array:
        """This rank's part. It stays valid memory after the window is closed."""
        return self._array

    def write(self, peer: int, src: ArrayLike, at: int = 0) -> None:
        """remote <- src. `src` may be changed on return; the data has landed after a flush."""
        self._access(peer, [self._check("write", src, at, None)])

    def write_reduce(self, peer: int, src: ArrayLike, op: Any = "sum", at: int = 0) -> None:
        """remote <- op(remote, src). Updates from several ranks to one place are all kept."""
        self._access(peer, [self._check("write_reduce", src, at, op)])

    def read(self, peer: int, dst: Any, at: int = 0) -> None:
        """dst <- remote."""
        self._access(peer, [self._check("read", dst, at, None)])

    def read_reduce(self, peer: int, dst: Any, op: Any = "sum", at: int = 0) -> None:
        """dst <- op(dst, remote)."""
        self._access(peer, [self._check("read_reduce", dst, at, op)])

    @contextlib.contextmanager
    def batch(self, peer: int) -> Iterator[Batch]:
        """Several accesses to `peer`, all complete when the block ends."""
        rank_in(self._engine.size, peer, "peer")
        batch = Batch(self._check)
        try:
            yield batch
        finally:
            accesses, batch._accesses = batch._accesses, None
        if batch._refusal:
            raise batch._refusal
        if accesses:
            self._access(peer, accesses, batched=True)

    def post(self, peer: int, index: int = 0) -> None:
        """Notify `peer`. Once its `wait` returns, it sees all this rank's earlier writes to it."""
        self._notify("post", peer, index)

    def wait(self, peer: int, index: int = 0) -> None:
        """Take one post from `peer` with this index, 0 to 15, waiting for it if need be."""
        self._notify("wait", peer, index)

    def flush(self) -> None:
        """Wait until this rank's writes have landed. `comm.barrier()` does that too."""
        server = self._exposure.server
        self._run("flush()", server.unflushed, server.flush())

    def close(self) -> None:
        """All ranks call this. Earlier accesses complete first."""
        exposure, self._open = self._open, None
        if exposure and not self._engine.shut:
            exposure.close()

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
            self._open.orphan()
            self._open = None

    @property
    def _exposure(self) -> Exposure:
        if self._open is None:
            raise Error("the window is closed")
        return self._open

    def _check(self, kind: str, local: Any, at: Any, op: Any) -> Access:
        dtype, length, at = self._array.dtype, len(self._array), integer(at, "at")
        name = "dst" if kind.startswith("read") else "src"
        array = target_of(local, name) if name == "dst" else as_array(local, name)
        if array is None:
            raise TypeError("dst must be an array to write into, not None")
        if array is not local:
            _require_bare(kind, name, labels_of(local) or {})
        if isinstance(local, list | tuple | int | float | complex) and not isinstance(
            local, np.generic
        ):
            array = _from_python(array, dtype)
        if native(array.dtype) != dtype:
            raise TypeError(f"{name} has dtype {array.dtype}, but the window has dtype {dtype}")
        if not 0 <= at <= length - array.size:
            raise ValueError(
                f"{array.size} elements at {at} are out of range: the window has {length}"
            )
        return Access(kind, array, at, self._reducer(kind, op) if kind.endswith("reduce") else None)

    def _reducer(self, kind: str, op: Any) -> Reducer:
        operation, dtype = router.operation_of(op), self._array.dtype
        if kind == "write_reduce" and operation.own:
            raise TypeError(
                f"write_reduce runs at the peer, so it takes named ops and ufuncs, not {op!r}"
            )
        reduction = ops.bind(operation, dtype, 2)
        if reduction.divisor or reduction.dtypes[1] != dtype:
            raise TypeError(f"op {operation.name} cannot fold into {dtype}, one value at a time")
        return Reducer(reduction, operation.function or router.function_of(op), None)

    def _run(
        self, text: str, peers: Collection[int], work: Work[None], waits: bool = False
    ) -> None:
        others = [peer for peer in peers if peer != self._engine.rank]
        self._engine.call(Scripted(None, work, f"window.{text}", others, waits))

    def _now_ns(self) -> int:
        return 0 if self._engine.observer is None else self._engine.observer.now_ns()

    def _notify(self, kind: str, peer: Any, index: Any) -> None:
        exposure, engine = self._exposure, self._engine
        peer, index = rank_in(engine.size, peer, "peer"), integer(index, "index")
        if not 0 <= index < POST_INDICES:
            raise ValueError(f"index {index} is out of range: it is 0 to {POST_INDICES - 1}")
        began = self._now_ns()
        work = exposure.post(peer, index) if kind == "post" else exposure.wait(peer, index)
        self._run(f"{kind}(peer={peer}, index={index})", [peer], work, kind == "wait")
        if engine.observer is not None:
            whole = Operation(kind, peer, 0, began, self._now_ns())
            engine.observer.accessed(whole, [], exposure.is_shared(peer))

    def _access(self, peer: Any, accesses: list[Access], batched: bool = False) -> None:
        exposure, engine = self._exposure, self._engine
        peer = rank_in(engine.size, peer, "peer")
        kind, began = "batch" if batched else accesses[0].kind, self._now_ns()
        self._run(f"{kind}(peer={peer})", [peer], carry_out(exposure, peer, accesses, batched))
        if engine.observer is not None:
            times, parts = (began, self._now_ns()), []
            for each, local, at, reducer in accesses:
                offsets = (self._offset(local), at * self._array.itemsize)
                reduction = None if reducer is None else reducer.reduction
                parts.append(Operation(each, peer, local.nbytes, *times, offsets, reduction))
            whole = Operation(kind, peer, sum(part.nbytes for part in parts), *times)
            engine.observer.accessed(whole, parts, exposure.is_shared(peer))

    def _offset(self, local: Array) -> int:
        inside = np.may_share_memory(local, self._array)
        return local.ctypes.data - self._array.ctypes.data if inside else 0


def _require_bare(kind: str, name: str, found: labels.Labels) -> None:
    """A window's values have no unit or labels. Only a plain write may drop those of its source."""
    if (found and kind.endswith("reduce")) or (kind == "read" and "unit" in found):
        raise ValueError(
            f"{name} of {kind} has {labels.text_of(found)}, but a window holds bare values; pass a "
            "plain array, in the unit and order that all ranks use"
        )


def _from_python(array: Array, dtype: ops.DType) -> Array:
    """Python numbers have no dtype of their own, so they take the window's if they fit it."""
    if array.dtype == dtype or dtype.kind not in "biufc":
        return array
    whole = array.dtype.kind in "iu" and dtype.kind in "iu"
    if whole or not array.size or np.can_cast(array.dtype, dtype, "same_kind"):
        return casts.store(array, dtype, "the window")
    return array
