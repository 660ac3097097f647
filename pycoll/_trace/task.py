"""What a callback is told of a transfer."""

from __future__ import annotations

from dataclasses import dataclass

from pycoll.ops import DType

__all__ = ["Task"]


@dataclass(frozen=True, slots=True)
class Task:
    """One transfer or wait of this rank, as `comm.on_task` reports it.

    Attributes:
        kind: "read", "write", "read_reduce", "write_reduce", "fetch_add", "batch", "post" or
            "wait".
        peer: The other rank.
        nbytes: The bytes moved. For a batch, that is the sum over its `entries`.
        begin: When it began, in seconds on the clock of `comm.wtime`.
        end: When it ended.
        src: Where the data came from, as `(rank, byte offset)` or `None`. A read's source is the
            peer's. In a collective, an offset counts within this rank's view of the message. In a
            window access, an array outside the window has offset 0.
        dst: Where the data went, in the same form.
        link: "shm" or "mpi".
        op: The name of a reduction's op, or `None`.
        dtype: A reduction's dtype, or `None`.
        collective: The name of the collective, or `None` for a window access.
        call: The number of that call, or `None`.
        task_id: A number that rises from task to task.
        entries: The tasks of a batch.

    Examples:
        ```python
        tasks = []
        with comm.window(4) as win:
            remove = comm.on_task(tasks.append)
            win.write(0, [1.0], at=comm.rank)
            remove()
        assert (tasks[0].kind, tasks[0].nbytes, tasks[0].dst) == ("write", 8, (0, 8 * comm.rank))
        ```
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
