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
from pycoll.timing import Timing
from pycoll.transport.mpi import children
from pycoll.window import Window

if TYPE_CHECKING:
    from mpi4py import MPI
    from torch.distributed import ProcessGroup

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
    """A group of ranks. All of them make it together, and make its collectives in the same order.

    A keyword left at `None` takes its environment variable (`PYCOLL_TRANSPORT`, ...), else its
    default. The ranks' settings must agree.

    mpi_comm: any mpi4py intracommunicator, or a torch process group. `None` means the world, which
        under torchrun is its ranks. pycoll takes only the ranks, and talks on a channel of its own.
    transport: "auto" (shared memory within a host, MPI between hosts), "shm" or "mpi".
    algorithms: force some, as "scan=chain,allreduce=ring" or a dict.
    ordered: reductions give the very bits of a serial left fold in rank order.
    check: "fast", or "strict", where ranks agree on each call before it runs.
    timeout: the seconds that a call may wait with nothing moving. There is none by default.
    timing: slow the ranks down to this network: a `Timing`, a config string or a path.
    tuning: the path of a file that `pycoll tune` wrote.
    wait: "sleep", or "poll", where a waiting rank keeps MPI moving, as it does in MPI's own calls.
    progress: who advances open requests while the program is elsewhere. With "auto", a thread does
        once they have been left for a while; with "thread", at once; with "calls", nobody.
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
        """An mpi4py communicator of the same ranks, for your own calls. It is freed by `close`."""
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
        """A communicator for each color, ordered by key and then by rank.

        A rank whose color is `None` or `MPI.UNDEFINED` gets `None`.
        """
        with own_work():
            session = splitting.split(self._session, color, key)
        return Methods.__new__(Communicator)._attach(session) if session else None

    def split_by_host(self) -> Communicator:
        """A communicator of this host's ranks, in their present order."""
        with own_work():
            session = splitting.split(self._session, self._door.host, 0)
        assert session is not None
        return Methods.__new__(Communicator)._attach(session)

    def dup(self) -> Communicator:
        """The same ranks and settings, with an order of calls of its own."""
        with own_work():
            return Methods.__new__(Communicator)._attach(splitting.dup(self._session))

    def close(self) -> None:
        """Finish open requests, check that all ranks made the same calls, and free everything.

        All ranks call it. It is done for you at exit.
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
        """A block that an exception on any rank ends on every rank, leaving this usable.

        The rank that raised gets its own exception, and the others a `PeerError`.
        """
        return guard.guard(self._session.open_engine)

    def wtime(self) -> float:
        """Seconds on a clock that never goes back. A host's ranks share it, if it is real."""
        observer = self._engine.observer
        return time.monotonic() if observer is None else observer.wtime()

    # Windows and profiling.

    def window(self, n: int, dtype: DTypeLike = float) -> Window:
        """`n` zeroed elements on each rank, which the others may access. All ranks call this."""
        with own_work():
            return Window(self._door, n, dtype)

    def on_task(self, callback: Callable[[Task], object]) -> Callable[[], None]:
        """Call `callback` for each transfer or wait of this rank. Returns its remover."""
        return profiler_of(self._session.open_engine()).add(callback)

    def trace(
        self, path: str | os.PathLike[str], max_records: int = DEFAULT_RECORDS
    ) -> contextlib.AbstractContextManager[None]:
        """A block whose calls go into one trace file, for Perfetto and `pycoll report`.

        All ranks enter it. Each keeps its first `max_records` records, and counts the rest.
        """
        return tracing.trace(self._session.open_engine, path, max_records)


_world: Communicator | None = None
_world_lock = threading.Lock()


def world() -> Communicator:
    """The one communicator over all ranks, made on first use. Without a launcher its size is 1."""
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
