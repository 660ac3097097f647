"""`pycoll.Pool`: ranks that run a caller's functions."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from pycoll._runtime.settings import Settings
from pycoll._session.config import read_settings
from pycoll._util.interrupts import is_interrupt
from pycoll._util.text import unknown
from pycoll.errors import ConfigError, Error, PeerError
from pycoll.launch import orders, pickling
from pycoll.launch.pool_job import PoolJob

if TYPE_CHECKING:
    from pycoll.communicator import Communicator

P = ParamSpec("P")
T = TypeVar("T")


class Pool:
    """Ranks that run functions for this process, which is no rank itself.

    The ranks start at once. They last until `close`, the end of a `with` block, or this process's
    end.

    Args:
        size: The number of ranks.
        hosts: Where they run, as "a:2,b:2" or the path of a host file. The default is the
            launcher's, which is this host or a batch job's hosts.
        **settings: The keywords of `Communicator`, such as `timeout` and `timing`.

    Raises:
        TypeError: `size` is not an integer, or a keyword is unknown.
        ValueError: `size` is not positive, or `hosts` is empty.
        ConfigError: A setting cannot be used.
        Error: The ranks cannot be started.

    Examples:
        ```python
        with pycoll.Pool(3, timeout=60) as pool:
            assert pool.run(lambda comm: comm.rank) == [0, 1, 2]
        ```
    """

    __module__ = "pycoll"

    def __init__(
        self, size: int, *, hosts: str | os.PathLike[str] | None = None, **settings: Any
    ) -> None:
        self._size, self._hosts = _checked_size(size), _checked_hosts(hosts)
        self._keywords = _checked_settings(settings)
        self._pid, self._is_closed = os.getpid(), False
        self._turn = threading.Lock()
        self._ranks: PoolJob | None = None
        self._ready_ranks()

    @property
    def size(self) -> int:
        """The number of ranks.

        Examples:
            ```python
            with pycoll.Pool(2) as pool:
                assert pool.size == 2
            ```
        """
        return self._size

    def run(
        self,
        function: Callable[Concatenate[Communicator, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[T]:
        """Call `function(comm, *args, **kwargs)` on every rank.

        After an exception, the next run has the same ranks. After a crash or Ctrl-C it gets fresh
        ones. If several threads call this, they take turns.

        Args:
            function: Any function that cloudpickle can send, lambdas and closures included.
            *args: Its further arguments. Each rank gets its own copy.
            **kwargs: Its keyword arguments, which are copied too.

        Returns:
            A list of the results, by rank.

        Raises:
            TypeError: `function` cannot be called, or it or an argument cannot be pickled.
            PeerError: A rank raised or crashed. The message has its traceback.
            Error: The pool is closed, or belongs to the parent of this forked process.

        Examples:
            ```python
            def total(comm, x):
                return comm.allreduce(comm.scatter(x).sum())

            with pycoll.Pool(2) as pool:
                assert pool.run(total, np.arange(5)) == [10, 10]
            ```
        """
        if os.getpid() != self._pid:
            raise Error("this pool belongs to the parent of this forked process")
        self._require_open()
        call, _kept = _dump_call(function, args, kwargs)
        order = orders.Run(call, _cwd(), list(sys.path))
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

    def _ready_ranks(self) -> PoolJob:
        if (ranks := self._ranks) is not None and ranks.are_alive():
            with contextlib.suppress(PeerError):  # as when a function has finalized MPI
                return ranks.opened(self._keywords)
            ranks.discard()
        self._ranks = ranks = PoolJob(self, self._size, self._hosts)
        try:
            self._require_open()
            return ranks.opened(self._keywords)
        except Error as error:
            ranks.discard()
            if isinstance(error.__cause__, ConfigError):
                raise error.__cause__ from None
            raise

    def close(self) -> None:
        """End the ranks, as a program ends. If another thread is in `run`, that raises `Error`.

        Examples:
            ```python
            pool = pycoll.Pool(2)
            pool.close()
            ```
        """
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


def _dump_call(function: object, args: object, kwargs: object) -> tuple[pickling.Pickled, object]:
    if not callable(function):
        raise TypeError(f"run takes a function, not {type(function).__name__}")
    try:
        return pickling.dump_call((function, args, kwargs))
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
