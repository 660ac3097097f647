"""`pycoll.Pool`: ranks that run a caller's functions."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from pycoll._runtime.settings import Settings
from pycoll._session.config import read_settings
from pycoll._util.interrupts import is_interrupt, suppress
from pycoll._util.text import name_ranks, unknown
from pycoll._util.warnings import warn
from pycoll.errors import ConfigError, Error, PeerError
from pycoll.launch import entry, launcher, orders, pickling
from pycoll.launch.echo import Echo
from pycoll.launch.job import POLL_SECONDS, Job

if TYPE_CHECKING:
    from pycoll.communicator import Communicator

P = ParamSpec("P")
T = TypeVar("T")

# Once a rank has failed, those that have not noticed are interrupted, and later killed.
_INTERRUPT_SECONDS, _KILL_SECONDS = 3, 10
_LEAVE_SECONDS = 20  # for the ranks' exit handlers and traces


class Pool:
    """Ranks that run functions for this process, which is no rank itself.

    They start at once, and last until `close`, the end of a `with` block, or this process's end.

    size: the number of ranks.
    hosts: where they run, as "a:2,b:2" or the path of a host file. The default is the
        launcher's: this host, or a batch job's hosts.
    settings: the keywords of `Communicator`, such as `timeout` and `timing`.
    """

    __module__ = "pycoll"

    def __init__(
        self, size: int, *, hosts: str | os.PathLike[str] | None = None, **settings: Any
    ) -> None:
        self._size, self._hosts = _checked_size(size), _checked_hosts(hosts)
        self._keywords = _checked_settings(settings)
        self._pid, self._is_closed = os.getpid(), False
        self._turn = threading.Lock()
        self._ranks: _Ranks | None = None
        self._ready_ranks()

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._size

    def run(
        self,
        function: Callable[Concatenate[Communicator, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[T]:
        """Call `function(comm, *args, **kwargs)` on every rank, and return the results by rank.

        If a rank raises or crashes, this raises `PeerError`. After an exception the same ranks go
        on. After a crash or Ctrl-C, the next run gets fresh ones. Threads take turns.
        """
        if os.getpid() != self._pid:
            raise Error("this pool belongs to the parent of this forked process")
        self._require_open()
        order = orders.Run(_dump_call(function, args, kwargs), _cwd(), list(sys.path))
        with self._turn:
            try:
                self._require_open()
                results = self._ready_ranks().ask(order)
            except Error:
                self._require_open()
                raise
            finally:
                if self._is_closed and self._ranks is not None:
                    self._ranks.discard()
        return [_load_result(rank, result) for rank, result in enumerate(results)]

    def _require_open(self) -> None:
        if self._is_closed:
            raise Error("this pool is closed") from None

    def _ready_ranks(self) -> _Ranks:
        if (ranks := self._ranks) is not None and ranks.are_alive():
            with contextlib.suppress(PeerError):  # as when a function has finalized MPI
                return ranks.opened(self._keywords)
            ranks.discard()
        self._ranks = ranks = _Ranks(self, self._size, self._hosts)
        try:
            self._require_open()
            return ranks.opened(self._keywords)
        except Error as error:
            ranks.discard()
            if isinstance(error.__cause__, ConfigError):
                raise error.__cause__ from None
            raise

    def close(self) -> None:
        """End the ranks, as a program ends. If another thread is in `run`, that raises `Error`."""
        if os.getpid() != self._pid:
            return
        self._is_closed = True
        if not self._turn.acquire(blocking=False):
            if self._ranks is not None:
                self._ranks.kill()
            return
        try:
            if self._ranks is not None:
                self._ranks.leave()
        finally:
            self._turn.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<pycoll.Pool of size {self._size}{', closed' * self._is_closed}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Pool belongs to its process and cannot be pickled or copied")


class _Ranks:
    """One job of a pool's. It leaves when the pool is collected, or at exit."""

    def __init__(self, pool: Pool, size: int, hosts: str | None) -> None:
        options = ["-u", *(f"-W{option}" for option in sys.warnoptions)]
        program = launcher.python(*options, entry.__file__, "pycoll.launch.pool_rank")
        self._job = Job(size, program, hosts=hosts, noise=[os.path.dirname(__file__)])
        self._pid, self._has_communicator, self._is_busy = os.getpid(), False, False
        self._echo = Echo()
        self.leave = weakref.finalize(pool, self._leave)
        self._show_launcher_output()

    def are_alive(self) -> bool:
        if self.leave.alive:
            with self._talking():
                self._job.receive(0)
            if self._job.ended:
                warn(f"the pool starts fresh ranks, since between runs {self._crash()}")
                self.discard()
        return self.leave.alive

    def opened(self, keywords: dict[str, Any]) -> Self:
        if not self._has_communicator:
            self.ask(orders.Open(keywords))
        return self

    def ask(self, order: orders.Open | orders.Run) -> list[Any]:
        """Each rank's result, still pickled."""
        failures: dict[int, orders.Failed] = {}
        with self._talking():
            self._job.send(range(self._job.size), order)
            answers = self._collect(failures)
        self._has_communicator = all(done.has_communicator for done in answers.values())
        if failures:
            raise _error_of(failures)
        return [answers[rank].result for rank in sorted(answers)]

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        """After any exception, Ctrl-C included, a message may be half sent or half read."""
        try:
            self._is_busy = True
            yield
            self._is_busy = False
        except BaseException:
            self.discard()
            raise

    def _collect(self, failures: dict[int, orders.Failed]) -> dict[int, orders.Done]:
        job, answers = self._job, dict[int, orders.Done]()
        busy, has_interrupted = set(range(job.size)), False
        waited, heard_at = 0.0, time.monotonic()
        while busy:
            messages = job.receive(POLL_SECONDS)
            before, heard_at = heard_at, time.monotonic()
            if failures:  # the time that it takes to read a long result does not count
                waited += min(heard_at - before, 2 * POLL_SECONDS)
            for rank, message in messages:
                if isinstance(message, orders.Failed):
                    failures[rank] = message
                else:
                    answers[rank] = message
                    busy.remove(rank)
            if job.ended:
                raise self._crash(failures)
            self._echo.show(job.printed(), is_last=False)
            if busy and waited > _KILL_SECONDS:
                raise self._given_up(busy, failures)
            if waited > _INTERRUPT_SECONDS and not has_interrupted:
                has_interrupted = True
                job.signal(busy - failures.keys(), signal.SIGINT)
        job.flush()
        self._echo.show(job.printed())
        return answers

    def _crash(self, failures: dict[int, orders.Failed] | None = None) -> PeerError:
        rank, text = self._job.crash()
        self._echo.show(self._job.printed())
        if failures and not all(failure.is_secondhand for failure in failures.values()):
            text += f"\n\nBefore that, {_error_of(failures)}"
        return PeerError(text, rank)

    def _given_up(self, busy: set[int], failures: dict[int, orders.Failed]) -> PeerError:
        stacks = self._job.stacks(busy - failures.keys() or busy)
        self._echo.show(self._job.printed())
        return _error_of(
            failures,
            f"{name_ranks(stacks)} did not stop within {_KILL_SECONDS} s, "
            "so the next run gets fresh ranks",
            *(f"rank {rank}: {text}" for rank, text in stacks.items()),
        )

    def _show_launcher_output(self) -> None:
        if text := self._job.launcher_output():
            self._echo.show({("stderr", 0): f"{text}\n"})

    def kill(self) -> None:
        self._job.kill()

    def discard(self) -> None:
        self.leave.detach()
        self._job.close()
        self._echo.show(self._job.printed())

    def _leave(self) -> None:
        if os.getpid() != self._pid:
            return
        if self._is_busy:  # in a daemon thread, at exit
            self.kill()
            return
        try:
            self._job.send(range(self._job.size), orders.Leave())
            self._job.wait(_LEAVE_SECONDS)
            self._echo.show(self._job.printed())
            self._show_launcher_output()
        finally:
            self._job.close()


def _error_of(failures: dict[int, orders.Failed], *notes: str) -> PeerError:
    """It tells of the lowest rank that has a cause of its own."""
    ranks = sorted(rank for rank in failures if not failures[rank].is_secondhand)
    ranks = ranks or [next(iter(failures))]
    failure, which = failures[ranks[0]], f"; this is rank {ranks[0]}" * (len(ranks) > 1)
    text = f"{name_ranks(ranks)} failed{which}:\n{failure.traceback}"
    error = PeerError("\n\n".join([text, *notes]), ranks[0])
    if failure.error is not None:
        with suppress(Exception):  # many exceptions can be pickled, and yet not loaded
            error.__cause__ = pickling.load(failure.error)
    return error


def _dump_call(function: object, args: object, kwargs: object) -> pickling.Pickled:
    if not callable(function):
        raise TypeError(f"run takes a function, not {type(function).__name__}")
    try:
        return pickling.dump((function, args, kwargs))
    except Exception as error:
        if is_interrupt(error):
            raise
        raise TypeError(
            f"the function, a variable that it uses, or an argument cannot be pickled: {error}"
        ) from error


def _load_result(rank: int, result: pickling.Pickled) -> Any:
    try:
        return pickling.load(result)
    except Exception as error:
        error.add_note(f"This came of unpickling the result of rank {rank}.")
        raise


def _cwd() -> str | None:
    with contextlib.suppress(FileNotFoundError):  # it has been removed
        return os.getcwd()
    return None


def _checked_size(size: Any) -> int:
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"size must be a whole number of ranks, not {size!r}")
    if size < 1:
        raise ValueError(f"size must be a positive number of ranks, not {size}")
    return operator.index(size)


def _checked_hosts(hosts: object) -> str | None:
    """A file is found again wherever the caller is when it needs fresh ranks."""
    if hosts is None:
        return None
    if not isinstance(hosts, str | os.PathLike):
        raise TypeError(f'hosts must be a string such as "a:2,b:2", or a path, not {hosts!r}')
    if not hosts:
        raise ValueError("hosts is empty; leave it out for this host")
    is_file = not isinstance(hosts, str) or os.path.isfile(hosts)
    return os.path.abspath(hosts) if is_file else os.fspath(hosts)


def _checked_settings(given: dict[str, Any]) -> dict[str, Any]:
    """One error here is better than one from every rank. Files are those that are meant now."""
    known = [field.name for field in dataclasses.fields(Settings)]
    for name in given:
        if name not in known:
            raise TypeError(unknown("keyword", name, ["hosts", *known]))
    settings = read_settings(given)
    keywords = {name: getattr(settings, name) for name in given if given[name] is not None}
    if "tuning" in keywords:
        keywords["tuning"] = os.path.abspath(keywords["tuning"])
    return keywords
