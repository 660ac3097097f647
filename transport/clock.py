"""Where time is charged. The same clock slows real ranks down and drives the simulator.

A rank's clock holds *model* time. It starts each call from real time, and within the call advances
by the model alone; the real rank then merely waits for it. So the real cost of running a step, and
sleeps that overshoot, do not add up along a chain of messages.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import Literal

from pycoll.timing.model import Model
from pycoll.timing.values import overhead
from pycoll.transport.signals import T, Work

SendKind = Literal["send", "isend", "write", "access"]  # the last two: in a schedule, to a window

_MAX_POLL_GROWTH = 100
_failed_polls = {"test": 0, "iprobe": 0}  # SimGrid counts these for the whole process


def precise_sleep(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        if left > 2e-4:  # a sleep overshoots by about half this
            time.sleep(min(left - 2e-4, 1))


class Clock:
    """`offset` turns this rank's `now` into the time that all ranks share."""

    def __init__(
        self,
        model: Model,
        rank: int,
        offset: float = 0.0,
        now: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = precise_sleep,
    ) -> None:
        self.model, self._offset, self._now, self._sleep = model, offset, now, sleep
        self._lag = dict(model.stragglers).get(rank, 0.0)
        self._random = random.Random(f"{model.seed} {rank}") if model.jitter else None
        self.time = self._entered = self._link_free = self._sends_end = now() + offset
        self.on_delay: Callable[[int, int], None] | None = None  # for traces, in nanoseconds

    def catch_up(self) -> float:
        """Take up the real time that has passed outside the model."""
        self.time = max(self.time, self._now() + self._offset)
        return self.time

    def begin_call(self) -> None:
        """A schedule's receives all count as posted when its rank enters the call."""
        self._entered = self.time = self.catch_up() + self._lag

    def end_call(self) -> None:
        self.time = max(self.time, self._sends_end)

    def is_detached(self, nbytes: int) -> bool:
        return nbytes < self.model.detached_below

    def send(self, nbytes: int, kind: SendKind = "write") -> float:
        """Pay for starting a send. Returns its stamp: when it has the link."""
        model = self.model
        if kind != "send":
            self.time += overhead(
                model.isend if kind == "isend" else model.isend or model.send, nbytes
            )
        elif self.is_detached(nbytes):
            self.time += overhead(model.send, nbytes)
        start = max(self.time, self._link_free)
        self._link_free = start + model.wire_seconds(nbytes)
        stamp = start + (self._random.uniform(0, model.jitter) if self._random else 0.0)
        if kind == "write" and not self.is_detached(nbytes):
            self._sends_end = max(self._sends_end, self.arrival(nbytes, stamp, stamp))
        return stamp

    def arrival(self, nbytes: int, stamp: float, posted: float | None = None) -> float:
        """When a transfer ends. Only a small message travels before its receive is posted."""
        model = self.model
        if nbytes >= model.eager_below:
            stamp = max(stamp, self._entered if posted is None else posted)
        return stamp + model.latency_seconds(nbytes) + model.wire_seconds(nbytes)

    def receive(self, nbytes: int, arrival: float) -> None:
        cost = overhead(self.model.receive, nbytes) if self.is_detached(nbytes) else 0.0
        self.time = max(self.time, arrival) + cost

    # Making the real rank wait.

    def has_passed(self, moment: float) -> bool:
        return self._now() + self._offset >= moment

    def local(self, moment: float) -> float:
        """The same moment on this rank's own clock."""
        return moment - self._offset

    def until(self, moment: float | None = None) -> Work[None]:
        """Wait for `moment`, by default this clock's own time, while other work goes on."""
        moment = self.local(self.time if moment is None else moment)
        began = self._now()
        while self._now() < moment:
            yield moment
        if began < moment and self.on_delay:
            self.on_delay(int(began * 1e9), int(moment * 1e9))

    def around(self, call: Work[T]) -> Work[T]:
        self.begin_call()
        yield from self.until()
        result = yield from call
        self.end_call()
        yield from self.until()
        return result

    def deliver(self, nbytes: int, arrival: float) -> Work[None]:
        # Only then is the clock moved, or it would hold up this rank's other requests.
        yield from self.until(arrival)
        self.receive(nbytes, arrival)

    def take_in(self, nbytes: int, stamps: list[float]) -> Work[None]:
        """Before a step of a plan: wait for its messages, and for all that this rank owes."""
        for stamp in stamps:
            yield from self.deliver(nbytes, self.arrival(nbytes, stamp))
        yield from self.until()

    def pause(self, seconds: float = 0.0) -> None:
        """Keep the processor busy for so long, after what it already owes."""
        self.time = (self.catch_up() if seconds else self.time) + seconds
        for moment in self.until():
            self._sleep((moment or 0.0) - self._now())

    def before_poll(self, kind: Literal["test", "iprobe"]) -> None:
        growth = min(_failed_polls[kind] + 1, _MAX_POLL_GROWTH) if self.model.grows else 1
        if seconds := growth * getattr(self.model, kind):
            self.pause(seconds)

    def after_poll(self, kind: Literal["test", "iprobe"], success: bool) -> None:
        _failed_polls[kind] = 0 if success else _failed_polls[kind] + 1

    def wtime(self) -> float:
        reading = self._now()
        if self.model.wtime:
            self.pause(self.model.wtime)
        return reading
