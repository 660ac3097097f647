"""The exceptions that pycoll raises, beyond `TypeError` and `ValueError` for bad arguments."""

from __future__ import annotations

from collections.abc import Iterable


class Error(Exception):
    """The base of pycoll's own errors.

    It is also raised itself for a misuse that no other fits, such as a call on a closed
    communicator.

    Examples:
        ```python
        other = comm.dup()
        other.close()
        try:
            other.barrier()
        except pycoll.Error as error:
            assert "closed" in str(error)
        ```
    """

    __module__ = "pycoll"


class MismatchError(Error):
    """Ranks disagree about a call or a setting. The message shows who called what, and where.

    The communicator has then failed, unless the call was inside a `guard`.

    Examples:
        ```python
        try:
            with comm.guard():
                comm.allreduce(np.ones(1 + comm.rank))
        except pycoll.MismatchError as error:
            assert "allreduce(float64[2], op=sum)" in str(error)
        ```
    """

    __module__ = "pycoll"


class PeerError(Error):
    """Another rank raised, refused a call, left or died while this one still needed it.

    Attributes:
        rank: That rank.

    Examples:
        ```python
        try:
            with comm.guard():
                comm.allreduce(1, "no such op" if comm.rank == 1 else "sum")
        except pycoll.PeerError as error:
            assert error.rank == 1
        except ValueError:
            assert comm.rank == 1
        ```
    """

    __module__ = "pycoll"

    def __init__(self, message: str, rank: int) -> None:
        super().__init__(message)
        self.rank = rank

    def __reduce__(self) -> tuple[type[PeerError], tuple[str, int]]:
        return type(self), (str(self), self.rank)


class CollectiveTimeoutError(Error, TimeoutError):
    """A call waited for `timeout` seconds with nothing moving. It is also a `TimeoutError`.

    Attributes:
        missing: The sorted ranks that never arrived.

    Examples:
        ```python
        import time

        try:
            with pycoll.Communicator(timeout=1) as hasty:
                time.sleep(2 if comm.rank == 2 else 0)
                hasty.barrier()
        except pycoll.CollectiveTimeoutError as error:
            assert error.missing == [2]
        except pycoll.PeerError:  # the others have given up
            assert comm.rank == 2
        ```
    """

    __module__ = "pycoll"

    def __init__(self, message: str, missing: Iterable[int]) -> None:
        super().__init__(message)
        self.missing = sorted(missing)

    def __reduce__(self) -> tuple[type[CollectiveTimeoutError], tuple[str, list[int]]]:
        return type(self), (str(self), self.missing)


class DeadlockError(CollectiveTimeoutError):
    """Ranks are certain to wait for each other for ever. The message shows the cycle.

    It is a `CollectiveTimeoutError`, but is raised within about 2 s even if no timeout is set.

    Attributes:
        missing: The sorted ranks of this communicator that were waited for.

    Examples:
        ```python
        try:
            with comm.guard():
                comm.recv(source=(comm.rank + 1) % 3)  # nobody sends
        except pycoll.DeadlockError as error:
            assert "each rank waits for the next" in str(error)
        ```
    """

    __module__ = "pycoll"


class ConfigError(Error, ValueError):
    """A setting, or a file that one names, cannot be used. It is also a `ValueError`.

    Examples:
        ```python
        try:
            pycoll.Communicator(transport="pigeon")
        except pycoll.ConfigError as error:
            assert "pigeon" in str(error)
        ```
    """

    __module__ = "pycoll"
