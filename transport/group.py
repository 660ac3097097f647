"""The seam for whatever started the ranks. It sets communicators up and moves no user data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from pycoll.transport import plain
from pycoll.transport.channel import Lane

# Returns once a test holds, or raises: on a timeout, an interrupt or a peer's failure.
Wait: TypeAlias = Callable[[Callable[[], bool]], None]


class Address(NamedTuple):
    """Where a communicator's rank receives, in a group that carries the lanes of many."""

    rank: int
    slot: int


class Group(Protocol):
    """Some ranks. `barrier`, `allgather`, `split`, `dup` and `for_lanes` are collective."""

    rank: int
    size: int
    name: str
    no_rank: int  # as a peer, this number means nobody
    channel: str  # the name of what its lanes run on
    is_borrowed: bool  # it is the program's, who frees it
    ends_together: bool  # its library has a rank wait for all others at exit, and `free` too

    @property
    def world_rank(self) -> int: ...

    @property
    def world_size(self) -> int: ...

    def wait_by(self, wait: Wait, has_timeout: bool) -> None:
        """How its collectives wait from now on, and those of the groups that it then makes."""

    def wait(self, done: Callable[[], bool]) -> None:
        """Wait in that way for anything."""

    def barrier(self) -> None: ...

    def allgather(self, data: bytes) -> list[bytes]: ...

    def split(self, color: int | None, key: int) -> Group | None: ...

    def dup(self) -> Group: ...

    def for_lanes(self) -> Group:
        """A duplicate that can open lanes."""

    def free(self) -> None: ...

    def first_of_host(self) -> int:
        """The lowest rank that can share memory with this one. Collective."""

    def clock_offset(self, leaders: Sequence[int]) -> float:
        """On each leader, what to add to its monotonic clock to get rank 0's. Collective."""

    def handle(self) -> Any:
        """The same ranks, in the form that the group's own library gives to its users."""

    def lane(self, index: int, tally: Any, rank: int, addresses: Sequence[Address]) -> Lane:
        """A lane for that rank of a communicator, to any of them."""

    def lost(self) -> Collection[int]:
        """The ranks that its lanes know to have ended."""

    def poller(self) -> Callable[[], object]:
        """A function that lets the group's own library move its users' data."""

    def open_roll_call(self) -> None:
        """Collective. If it has all ranks of the job, prepare for them to end together."""

    def catch_up(self) -> None:
        """Now and then: do what peers that have failed, or are setting up, need of this rank."""

    def allows_threads(self) -> bool:
        """Whether a thread of pycoll's may communicate while the program's own do."""

    def admit_thread(self) -> None:
        """Raise unless the calling thread may communicate."""


def share(group: Group, value: Any) -> list[Any]:
    """Every rank's value, which must be plain data."""
    return [plain.loads(data) for data in group.allgather(plain.dumps(value))]
