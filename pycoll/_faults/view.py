"""All that fault handling may know of a communicator's engine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from pycoll._faults.calllog import CallLog
from pycoll.transport.channel import Lane

if TYPE_CHECKING:
    from pycoll.transport.core.link import Link

Tell: TypeAlias = Callable[..., None]  # `Faults.tell`


class Awaited(Protocol):
    """A call that is not done."""

    number: int  # 0 unless it is a collective
    serial: int  # tells it from the calls that were watched before

    def text(self) -> str: ...

    def traits(self) -> int:
        """Those of its signature."""

    def awaited_peers(self) -> Collection[int]:
        """The peers of which one must act for it to go on, unless a running plan knows them."""

    def is_receive(self) -> bool:
        """Whether it needs that peer to send something, and not merely to take something in."""


class Member(Protocol):
    @property
    def host(self) -> int: ...

    @property
    def pid(self) -> int: ...

    @property
    def world_rank(self) -> int: ...


class View(Protocol):
    name: str
    rank: int
    size: int
    log: CallLog
    members: Sequence[Member]
    token: int

    @property
    def link(self) -> Link | None:
        """If any ranks share this one's memory."""

    @property
    def timeout(self) -> float: ...

    @property
    def current(self) -> int:
        """The first collective that this rank has not finished."""

    @property
    def has_failed(self) -> bool: ...

    def is_closing(self) -> bool:
        """Whether its last collective is the one that closes it."""

    def has_calls(self) -> bool:
        """Whether a collective is open."""

    def neighbours(self) -> dict[int, int]:
        """The other ranks that share this one's memory, with their process ids."""

    def lost(self) -> Collection[int]:
        """The ranks whose connections have closed."""

    def log_of(self, neighbour: int) -> CallLog: ...

    def lane(self, index: int) -> Lane: ...

    def counts_for(self, peer: int) -> tuple[int, ...]:
        """The frames sent to a peer, on each lane but the one for control."""

    def has_all_from(self, peer: int, counts: tuple[int, ...]) -> bool:
        """Whether as many have come as the peer counted, for point to point and windows."""

    def unheard(self) -> Collection[int]:
        """The peers whose messages the running plan still lacks."""

    def drop_calls(self, error: BaseException) -> None:
        """End every open call with this error, and take this rank's buffers back."""
