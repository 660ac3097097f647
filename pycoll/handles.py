"""What a call that does not wait returns, and what is known of a message."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

T_co = TypeVar("T_co", covariant=True)


class Status(NamedTuple):
    """A point-to-point message: who sent it, with which tag, and the size of its data."""

    source: int
    tag: int
    nbytes: int


@runtime_checkable
class Request(Protocol[T_co]):
    """A started call. It keeps its buffers alive; do not change them before it completes.

    It advances whenever this thread waits or tests anywhere in pycoll. At other times the progress
    thread advances it, unless `progress="calls"`.
    """

    @property
    def status(self) -> Status | None:
        """For a receive that has completed, its message's status; otherwise `None`."""

    def test(self) -> bool:
        """Whether the call has completed. If it has failed, this raises."""

    def wait(self) -> T_co:
        """The call's result, once it has completed. It may be asked for again."""


Status.__module__ = Request.__module__ = "pycoll"
