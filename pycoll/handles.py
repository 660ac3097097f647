"""What a call that does not wait returns, and what is known of a message."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

T_co = TypeVar("T_co", covariant=True)


class Status(NamedTuple):
    """What is known of a point-to-point message. It is a named tuple.

    Attributes:
        source: The rank that sent it.
        tag: Its tag.
        nbytes: The size of its data.

    Examples:
        ```python
        request = comm.isend(np.ones(2), comm.rank, tag=7)
        _, status = comm.recv(return_status=True)
        assert status == pycoll.Status(source=comm.rank, tag=7, nbytes=16)
        request.wait()
        ```
    """

    source: int
    tag: int
    nbytes: int


@runtime_checkable
class Request(Protocol[T_co]):
    """A call that has been started, as by `iallreduce` or `isend`.

    It keeps its arrays alive. Until it is done, leave its input unchanged and its `out` alone. It
    advances whenever this thread waits or tests anywhere in pycoll. At other times the progress
    thread advances it, unless the communicator has `progress="calls"`.

    Examples:
        ```python
        request = comm.iallreduce(comm.rank)
        assert isinstance(request, pycoll.Request) and request.wait() == 3
        ```
    """

    @property
    def status(self) -> Status | None:
        """The message's `Status` once a receive has completed, and otherwise `None`.

        Examples:
            ```python
            request = comm.irecv()
            comm.send(1.0, comm.rank, tag=7)
            request.wait()
            assert request.status.tag == 7
            ```
        """

    def test(self) -> bool:
        """Advance the call without waiting.

        Returns:
            Whether it has completed.

        Raises:
            Exception: The call's own error, if it has failed.

        Examples:
            ```python
            request = comm.ibarrier()
            while not request.test():
                pass  # other work
            ```
        """

    def wait(self) -> T_co:
        """Wait until the call has completed.

        Returns:
            What the blocking call would return. You may ask for it again.

        Raises:
            Exception: The call's own error, if it has failed.

        Examples:
            ```python
            request = comm.iallreduce(1)
            assert request.wait() == request.wait() == 3
            ```
        """


Status.__module__ = Request.__module__ = "pycoll"
