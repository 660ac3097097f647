"""What a callback is told of a transfer."""

from __future__ import annotations

from dataclasses import dataclass

from pycoll.ops import DType

__all__ = ["Task"]


@dataclass(frozen=True, slots=True)
class Task:
    """One transfer or wait of this rank, as `comm.on_task` reports it.

    kind: "read", "write", "read_reduce", "write_reduce", "fetch_add", "batch", "post" or "wait".
    nbytes: for a batch, the sum of its `entries`.
    begin, end: seconds, on the clock of `comm.wtime`.
    src, dst: a rank and a byte offset. For a read, `src` is the peer's.
    link: "shm" or "mpi".
    op, dtype: those of a reduction.
    collective, call: its name and number, or `None` for a window.
    """

    __module__ = "pycoll"

    kind: str
    peer: int
    nbytes: int
    begin: float
    end: float
    src: tuple[int, int] | None
    dst: tuple[int, int] | None
    link: str
    op: str | None
    dtype: DType | None
    collective: str | None
    call: int | None
    task_id: int
    entries: tuple[Task, ...] = ()
