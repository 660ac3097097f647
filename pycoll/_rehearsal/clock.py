"""Where time is charged. The same sums slow real ranks down, rehearse them and drive the simulator.

A clock only does arithmetic: messages move as fast as they can, and carry their model times as
stamps. Whether anyone then waits for those times is up to the rank's timeline.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Iterable
from typing import Literal, Protocol

from pycoll.timing.model import Cost, Model
from pycoll.transport.signals import Work

SendKind = Literal["send", "isend", "write", "access"]  # the last two: in a schedule, to a window
Message = tuple[bool, int, int]  # whether it is a write, the peer, and the bytes

_NEGLIGIBLE = 0.05  # of the latency


class Uplink(Protocol):
    """A host's link, for which its ranks queue."""

    def reserve(self, moment: float, seconds: float) -> float:
        """Take it for so long, from `moment` on. Returns when the transfer counts as starting."""


class Clock:
    """One line of a rank's activity. `near` are the peers of its host.

    Its times are the rank's own. Adding `offset` gives those of stamps, which all ranks share.
    """

    def __init__(
        self,
        model: Model,
        rank: int,
        near: Collection[int] = (),
        uplink: Uplink | None = None,
        offset: float = 0.0,
    ) -> None:
        self.model, self.near, self.uplink, self.offset = model, near, uplink, offset
        self._random = random.Random(f"{model.seed} {rank}") if model.jitter else None
        self.time = self._entered = self._sends_end = self._taken_in = 0.0
        self.free_at = [0.0, 0.0]  # the rank's link to other hosts, and that within its own
        self.waited = 0.0  # in this call, for messages that had not yet set out
        self.messages: list[Message] | None = None  # if set, a schedule's are listed there
        self.await_turn: Callable[[float], Work[None]] | None = None  # at the uplink
        self.real_ns: Callable[[], int] | None = None  # unless the clock is virtual

    def now_ns(self) -> int:
        """For records. A real rank may be later than the model, and then that counts."""
        modelled = round(self.time * 1e9)
        return modelled if self.real_ns is None else max(modelled, self.real_ns())

    def begin_call(self, moment: float) -> None:
        """A schedule's receives all count as posted when its rank enters the call."""
        self._entered = self.time = max(self.time, moment)
        self.waited = 0.0

    def end_call(self) -> None:
        self.time = max(self.time, self._sends_end)

    @property
    def overflow(self) -> float:
        """How much later the call would end, if messages also had to share the receiver's link."""
        return max(self._taken_in - self.time, 0.0)

    def send(self, peer: int, nbytes: int, kind: SendKind = "write") -> float:
        """Pay for starting a send. Returns its stamp: when it has the link."""
        near = peer in self.near
        cost = self.model.cost(nbytes, near)
        self.time += cost.isend if kind == "isend" else cost.send if kind == "send" else cost.write
        start = max(self.time, self.free_at[near])
        if not (near or self.uplink is None or self._is_brief(cost)):
            start = self.uplink.reserve(start, cost.wire)
        self.free_at[near] = start + cost.wire
        if self._random:
            start += self._random.uniform(0, self.model.jitter)
        if kind == "write":
            if not cost.is_detached:
                self._sends_end = max(self._sends_end, start + cost.latency + cost.wire)
            if self.messages is not None:
                self.messages.append((True, peer, nbytes))
        return start + self.offset

    def arrival(self, peer: int, nbytes: int, stamp: float, posted: float) -> float:
        """When a transfer ends. Only a small message travels before its receive is posted."""
        cost, start = self.model.cost(nbytes, peer in self.near), stamp - self.offset
        if nbytes >= self.model.eager_below:
            start = max(start, posted)
        return start + cost.latency + cost.wire

    def receive(self, peer: int, nbytes: int, stamp: float) -> None:
        """Take in a message of a schedule."""
        near = peer in self.near
        cost = self.model.cost(nbytes, near)
        arrival = self.arrival(peer, nbytes, stamp, self._entered)
        self.waited += max(stamp - self.offset - self.time, 0.0)
        self.time = max(self.time, arrival) + cost.receive
        if not near:
            self._taken_in = max(self._taken_in + cost.wire, arrival)
        if self.messages is not None:
            self.messages.append((False, peer, nbytes))

    def _is_brief(self, cost: Cost) -> bool:
        """A lone short message does not queue for its host's link, which would hardly delay it."""
        is_short = cost.wire * len(self.near) <= _NEGLIGIBLE * cost.latency
        return is_short and self.free_at[False] <= self.time

    def queues_for(self, peers: Iterable[int], nbytes: int) -> bool:
        """Whether writing so much to each of these takes a link that other ranks use too."""
        far = sum(peer not in self.near for peer in peers) if self.uplink is not None else 0
        return far > 1 or (far == 1 and not self._is_brief(self.model.cost(nbytes)))
