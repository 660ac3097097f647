"""What the compiled executor and the plain one share: their programs, and their hooks.

Injected timing and profiling happen here, around each step. No algorithm knows of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pycoll._util import system
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.plan import Plan
from pycoll.transport.records import Log
from pycoll.transport.relay import Relay
from pycoll.transport.signals import Work
from pycoll.transport.stamping import Stamping
from pycoll.transport.steps import Remote
from pycoll.transport.tiling import NEVER, Tiling


class BaseProgram:
    """A plan with its tiling and op: everything about a call but its buffers and counts.

    is_header: it moves shapes or lengths, and so is free of injected time and leaves no records.
    by_lanes: a slice would not fit the outbox, so even within a host it goes through the relay.
    shares_work: its one reader may be left to fetch any slice from the input.
    """

    def __init__(
        self,
        plan: Plan,
        tiling: Tiling,
        reducer: Reducer | None,
        *,
        is_header: bool = False,
        by_lanes: bool = False,
        shares_work: bool = False,
    ) -> None:
        self.plan, self.tiling, self.reducer = plan, tiling, reducer
        self.is_header, self.by_lanes, self.shares_work = is_header, by_lanes, shares_work
        self.blocks, self.opening_writes = plan.blocks, plan.opening_writes
        self.transfers = plan.transfers
        # The peers that it reads from, in the order of its first reads.
        self.sources = list({each.peer: None for step in plan.steps for each in step.remotes()})
        self.is_self_contained = False  # within a host, running it calls nothing in Python
        self._staged: Any = None

    def staged(self) -> Any:
        """The same, with no block read where it lies. All ranks take it if any input is mapped."""
        if self._staged is None:
            tiling = self.tiling._replace(direct_from=NEVER)
            traits = {"by_lanes": self.by_lanes, "shares_work": self.shares_work}
            self._staged = type(self)(self.plan, tiling, self.reducer, **traits)
        return self._staged


class BaseExecutor:
    """It runs one plan at a time."""

    def __init__(self, open_relay: Callable[[], Relay]) -> None:
        self._open_relay: Any = open_relay
        self.relay: Relay | None = None
        self.number = self.signature = 0  # of the current call. Its messages carry the signature
        self.patient = False  # it may spin for a moment before it says that it is blocked
        self.running: BaseProgram | None = None
        self.clock: Stamping | None = None
        self.log: Log | None = None
        self.log_tag = self.step_began_ns = 0
        self.callback: Callable[..., None] | None = None  # is given each transfer
        self._delay: Work[None] | None = None
        self._admitted_step = -1
        self.stamps: list[float] = []  # for the writes of the step that was last admitted

    def use_relay(self) -> None:
        if self.relay is None:
            self.relay = self._open_relay()
        if self.relay.number != self.number:
            self.relay.number, self.relay.attended = self.number, self.patient

    def begin_hooks(self) -> None:
        self._admitted_step, self.step_began_ns = -1, self.now_ns()

    def now_ns(self) -> int:
        return system.now_ns() if self.clock is None else self.clock.now_ns()

    def admit(self, index: int, step: int, stamps: list[float], nbytes: int) -> bool:
        """Charge a step of slice `index`, whose messages have come with these stamps.

        Says whether it may go on. It is asked again whenever it is tried, and charged once.
        """
        assert self.clock is not None and self.running is not None
        clock, plan = self.clock, self.running.plan
        serial, peers = index * len(plan.steps) + step, plan.steps[step].to
        if serial != self._admitted_step:
            self._admitted_step, self._delay = serial, None
            for peer, stamp in zip(plan.senders[step], stamps, strict=True):
                clock.receive(peer, nbytes, stamp)
            if clock.await_turn is not None and clock.queues_for(peers, nbytes):
                self._delay = clock.await_turn(clock.time)
        elif self._delay is None:
            return True
        for _ in self._delay or ():
            return False
        self._delay = None
        self.stamps = [clock.send(peer, nbytes) for peer in peers]
        return True

    def observe(self, step: int, nbytes: int, first: int) -> None:
        """A step is done. Its first piece starts at element `first` of its buffer."""
        assert self.running is not None
        began, now = self.step_began_ns, self.now_ns()
        self.step_began_ns = now
        for kind, peer in self.running.transfers[step]:
            if self.log is not None:
                self.log.note(self.log_tag, kind, peer, nbytes, began, now, self.number)
            if self.callback is not None:
                self.callback(self.running, kind, peer, nbytes, began, now, first)

    def position(self) -> tuple[int, int]:
        """The step that the running plan is in, and how many of its sources have been read."""
        raise NotImplementedError

    def still_needs(self) -> set[int]:
        """The peers that the rest of the current slice reads from."""
        if self.running is None:
            return set()
        step, read = self.position()
        sources = [source for each in self.running.plan.steps[step:] for source in each.sources]
        return {source.peer for source in sources[read:] if isinstance(source, Remote)}

    def close(self) -> None:
        self._open_relay = self.relay = self.running = self.callback = self.log = None
        self.clock = self._delay = None
