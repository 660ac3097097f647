"""The communicator: a group of ranks, and the calls that they make together."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import DTypeLike

from pycoll._calls.methods import Methods
from pycoll._runtime.engine import Engine
from pycoll._session import guard, splitting, tracing
from pycoll._session.session import Session, begin
from pycoll._system import platform
from pycoll._trace.profiler import profiler_of
from pycoll._trace.recording import DEFAULT_RECORDS
from pycoll._trace.task import Task
from pycoll._util import exits
from pycoll._util.own_work import own_work
from pycoll._util.warnings import warn_once
from pycoll.transport.mpi import children
from pycoll.window import Window

if TYPE_CHECKING:
    from mpi4py import MPI
    from torch.distributed import ProcessGroup

    from pycoll.timing import Timing

__all__ = ["Communicator", "world"]


def _begin(given: Any, keywords: Mapping[str, Any]) -> Session:
    dist = sys.modules.get("torch.distributed")
    is_group = dist is not None and dist.is_available() and isinstance(given, dist.ProcessGroup)
    is_of_torchrun = given is None and platform.is_under_torchrun()
    if not (is_group or (is_of_torchrun and not children.bystander())):
        return begin(given, keywords)
    from pycoll._session import joining
    from pycoll.transport.torch import ranks

    return joining.join(ranks.of_group(given) if is_group else ranks.of_torchrun(), keywords)


class Communicator(Methods):
    """A group of ranks. All of them make it together, and call its collectives in the same order.

    A keyword that is left at `None` takes its environment variable, such as `PYCOLL_TRANSPORT`, or
    else its default. Leaving a `with` block closes the communicator.

    Args:
        mpi_comm: The ranks, as an mpi4py intracommunicator or a torch process group. `None` means
            all ranks of the job, also under torchrun. pycoll's messages never match your own on
            `mpi_comm`.
        transport: "auto", the default, uses shared memory within a host and MPI between hosts.
            "shm" and "mpi" use only the one.
        algorithms: The algorithms to force, as "scan=chain,allreduce=ring" or a dict.
        ordered: Whether reductions give the very bits of a serial fold from the left, in rank
            order. The default is `False`.
        check: "fast", the default, or "strict". With "strict" the ranks agree on each call before
            it runs, so all of them raise in the same call.
        timeout: The seconds that a call may wait with nothing moving. By default there is no limit.
        timing: A network to imitate, as a `Timing`, a config string or a path.
        tuning: The path of a file that `pycoll tune` wrote.
        wait: With "sleep", the default, a long wait sleeps. With "poll" it keeps polling MPI, which
            takes a core but never holds up your own mpi4py traffic.
        progress: When a thread advances open requests. With "auto", the default, it does once they
            have been left for a few milliseconds; with "thread", at once; with "calls", never.

    Raises:
        ConfigError: A setting, or a file that one names, cannot be used.
        MismatchError: The ranks differ in a setting other than `wait` or `progress`.

    Examples:
        ```python
        with pycoll.Communicator(ordered=True, timeout=60) as ordered:
            assert ordered.allreduce([0.1, 0.2, 0.3][ordered.rank]) == 0.1 + 0.2 + 0.3
        ```
    """

    __module__ = "pycoll"

    def __init__(
        self,
        mpi_comm: MPI.Intracomm | ProcessGroup | None = None,
        *,
        transport: str | None = None,
        algorithms: str | Mapping[str, str] | None = None,
        ordered: bool | None = None,
        check: str | None = None,
        timeout: float | None = None,
        timing: Timing | str | os.PathLike[str] | None = None,
        tuning: str | os.PathLike[str] | None = None,
        wait: str | None = None,
        progress: str | None = None,
    ) -> None:
        keywords = {
            "transport": transport,
            "algorithms": algorithms,
            "ordered": ordered,
            "check": check,
            "timeout": timeout,
            "timing": timing,
            "tuning": tuning,
            "wait": wait,
            "progress": progress,
        }
        with own_work():
            self._attach(_begin(mpi_comm, keywords))

    def _attach(self, session: Session) -> Self:
        self._session = session
        Methods.__init__(self, session.door)
        return self

    @property
    def _engine(self) -> Engine:
        return self._session.engine

    @property
    def mpi(self) -> MPI.Intracomm:
        """An mpi4py intracommunicator of the same ranks, for your own calls and other libraries.

        `close` frees it.

        Raises:
            Error: The communicator is closed, or its ranks are torch's and do not talk over MPI.

        Examples:
            ```python
            ring = comm.mpi.Create_cart([3], periods=[True])
            assert ring.Shift(0, 1) == ((comm.rank - 1) % 3, (comm.rank + 1) % 3)
            ring.Free()
            ```
        """
        handle: MPI.Intracomm = self._session.handle()
        observer = self._engine.observer
        if (
            observer is not None
            and (observer.is_timed or observer.is_recording())
            and not self.rank
        ):
            warn_once("calls on comm.mpi are MPI's own, and are neither timed nor traced")
        return handle

    def __repr__(self) -> str:
        return f'<pycoll.Communicator "{self._door.name}", rank {self.rank} of {self.size}>'

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Communicator belongs to its process and cannot be pickled or copied")

    # Making and ending communicators.

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Divide the ranks into new communicators, which inherit the settings. All ranks call this.

        Args:
            color: Ranks that give the same integer get the same communicator. A rank that gives
                `None` or `MPI.UNDEFINED` joins none.
            key: The new ranks are ordered by this integer, and then by their old rank.

        Returns:
            This rank's new communicator, or `None` if it has joined none.

        Raises:
            TypeError: `color` or `key` is not an integer.

        Examples:
            ```python
            with comm.split(comm.rank % 2) as half:
                assert half.size == [2, 1, 2][comm.rank]
            ```
        """
        with own_work():
            session = splitting.split(self._session, color, key)
        return Methods.__new__(Communicator)._attach(session) if session else None

    def split_by_host(self) -> Communicator:
        """Divide the ranks into a communicator for each host. All ranks call this.

        Under a timing that has `ranks-per-host`, the hosts are the modelled ones.

        Returns:
            The communicator of this host's ranks, in their present order.

        Examples:
            ```python
            with comm.split_by_host() as host:
                hosts = comm.allreduce(host.rank == 0)  # one rank of each host counts
            assert 1 <= hosts <= 3
            ```
        """
        with own_work():
            session = splitting.split(self._session, self._door.host, 0)
        assert session is not None
        return Methods.__new__(Communicator)._attach(session)

    def dup(self) -> Communicator:
        """Make another communicator of the same ranks and settings. All ranks call this.

        Its calls and messages never meet this one's, so it suits a library or a second thread.

        Returns:
            The new communicator.

        Examples:
            ```python
            with comm.dup() as other:
                assert (other.rank, other.size) == (comm.rank, comm.size)
            ```
        """
        with own_work():
            return Methods.__new__(Communicator)._attach(splitting.dup(self._session))

    def close(self) -> None:
        """Finish open requests, check that all ranks made the same calls, and free everything.

        All ranks call this. A communicator that is still open at exit is closed then.

        Raises:
            MismatchError: The ranks made different calls, and this rank has not heard of it yet.

        Examples:
            ```python
            other = comm.dup()
            other.close()
            ```
        """
        with own_work():
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        with own_work():
            self._session.close(error)

    def guard(self) -> contextlib.AbstractContextManager[None]:
        """Make a block that ends on every rank if any rank raises in it. All ranks enter it.

        The communicator is usable afterwards.

        Returns:
            A context manager.

        Raises:
            PeerError: Another rank raised in the block. That rank gets its own exception.

        Examples:
            ```python
            try:
                with comm.guard():
                    share = 1 / comm.rank
            except ZeroDivisionError:
                assert comm.rank == 0
            except pycoll.PeerError as error:
                assert error.rank == 0
            assert comm.allreduce(1) == 3
            ```
        """
        return guard.guard(self._session.open_engine)

    def wtime(self) -> float:
        """Read a clock that never goes back.

        The ranks of a host share it. In a rehearsal it is this rank's virtual clock.

        Returns:
            The time in seconds.

        Examples:
            ```python
            start = comm.wtime()
            comm.barrier()
            assert comm.wtime() >= start
            ```
        """
        observer = self._engine.observer
        return time.monotonic() if observer is None else observer.wtime()

    # Windows and profiling.

    def window(self, n: int, dtype: DTypeLike = float) -> Window:
        """Allocate memory on each rank that the others may access. All ranks call this.

        Args:
            n: The number of elements on each rank. They start as zeros.
            dtype: Their type.

        Returns:
            A `Window`.

        Raises:
            TypeError: `dtype` has no fixed size.
            ValueError: `n` is negative.
            MismatchError: The ranks differ in `n` or `dtype`.
            MemoryError: The window does not fit on some host. Every rank raises this.

        Examples:
            ```python
            with comm.window(2, np.int32) as win:
                assert win.array.tolist() == [0, 0]
            ```
        """
        with own_work():
            return Window(self._door, n, dtype)

    def on_task(self, callback: Callable[[Task], object]) -> Callable[[], None]:
        """Have a function called for each transfer or wait of this rank.

        Args:
            callback: A function of one `Task`. Its first exception is printed, and the call goes
                on.

        Returns:
            A function that removes the callback.

        Raises:
            TypeError: `callback` cannot be called.

        Examples:
            ```python
            tasks = []
            remove = comm.on_task(tasks.append)
            comm.allreduce([1.0, 2.0])
            remove()
            assert {task.collective for task in tasks} == {"allreduce"}
            ```
        """
        return profiler_of(self._session.open_engine()).add(callback)

    def trace(
        self, path: str | os.PathLike[str], max_records: int = DEFAULT_RECORDS
    ) -> contextlib.AbstractContextManager[None]:
        """Record a block's calls in a file, for `pycoll report` and Perfetto. All ranks enter it.

        Args:
            path: The file to write when the block ends. Only rank 0's counts.
            max_records: How many records each rank keeps, by default 100,000. It counts the rest as
                dropped.

        Returns:
            A context manager.

        Raises:
            ValueError: `max_records` is not positive.
            ConfigError: The file cannot be written.

        Examples:
            ```python
            with comm.trace("run.json"):
                comm.allreduce(np.ones(1000))
            ```
        """
        return tracing.trace(self._session.open_engine, path, max_records)


_world: Communicator | None = None
_world_lock = threading.Lock()


def world() -> Communicator:
    """Get the communicator of all ranks of the job.

    The first call makes it, so all ranks make that call together. Its settings come from the
    `PYCOLL_` variables.

    Returns:
        The same `Communicator` each time, until that is closed. Without a launcher it has one rank.

    Raises:
        ConfigError: A variable's value cannot be used.
        Error: The launcher has started several processes, but not as one MPI world.

    Examples:
        ```python
        assert pycoll.world() is pycoll.world()
        assert pycoll.world().size == 3
        ```
    """
    global _world
    with _world_lock:
        if _world is None or _world._session.closed:
            _world = Communicator()
        return _world


@exits.final_actions.append
def _forget_world() -> None:
    """If it has failed, it holds the program's variables by the error's traceback."""
    global _world
    _world = None
