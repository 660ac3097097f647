"""The one hook through which timing and tracing meet a communicator's calls.

An engine has no observer unless it is timed, traced or has a callback. This class is the interface,
and does what an unobserved call would. `_trace/` adds the records, and `_rehearsal/` the time.
Transfers within a collective reach them through the executor's own hooks.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from pycoll._runtime.call import Call
from pycoll._runtime.worker import Worker
from pycoll._util import system
from pycoll.ops import Reduction
from pycoll.transport.signals import Work


class Operation(NamedTuple):
    """One UB operation, as the executor or a window reports it."""

    kind: str
    peer: int
    nbytes: int
    begin_ns: int
    end_ns: int
    offsets: tuple[int, int] | None = None  # in bytes: on this rank, and on the peer
    reduction: Reduction | None = None


class Observer:
    def __init__(self) -> None:
        self.is_timed = False  # messages carry stamps, and calls end when a model says
        self.is_virtual = False  # on a clock that is not the real one
        self.limits_sleep = False
        self.sees_all = False  # so that no call may take the inline case

    def now_ns(self) -> int:
        """For records."""
        return system.now_ns()

    def wtime(self) -> float:
        """For the program."""
        return time.monotonic()

    def is_recording(self) -> bool:
        return False

    def close(self) -> None:
        """Let go of the program's callbacks."""

    # Around each call.

    def enter(self) -> None:
        """The rank stops computing."""

    def leave(self) -> None:
        """It goes on. This may come twice, or without `enter`."""

    def open_calls(self) -> None:
        """The calls until `close_calls` are one call of the program's, named as the last."""

    def close_calls(self, nbytes: int) -> None:
        """It has moved at least so many bytes."""

    def begin(self, call: Call) -> None:
        pass

    def join_queue(self, call: Call) -> None:
        """It may give the collective a script."""

    def reach_front(self, call: Call) -> None:
        pass

    def leave_queue(self, call: Call) -> None:
        pass

    def end(self, call: Call, blocking: bool) -> None:
        """The call returns to the program, done or as a request."""

    def request_for(self, call: Call) -> Call:
        return call

    # Waiting, for one that `is_timed`.

    def attend(self, held: list[Worker], requests: list[Call], blocking: bool) -> None:
        """Wait for the request that ends first, or test them all."""
        raise NotImplementedError

    def poll(self, probe: Call) -> None:
        """Look once for what a call that does not wait is asking about."""
        raise NotImplementedError

    def sleep_seconds(self, moved: bool) -> float:
        """How long a wait may sleep, if this `limits_sleep`."""
        raise NotImplementedError

    def serve(self) -> None:
        """Do what other ranks may need of it, during a wait that has lasted."""

    def may_relieve(self) -> bool:
        """Whether to take in a blocked sender's message unasked."""
        return True

    # Point to point. A *stamp* travels with each timed message.

    def start_send(self, call: Call, peer: int, tag: int, nbytes: int, blocking: bool) -> float:
        """Returns the stamp, which is negative if the receiver is to answer with a receipt."""
        return 0.0

    def end_send(self, call: Call, peer: int, tag: int, nbytes: int, receipt: float) -> None:
        pass

    def start_receive(self, call: Call) -> float:
        """Returns the rank's time."""
        return 0.0

    def arrival(self, peer: int, nbytes: int, stamp: float, posted_at: float) -> float:
        """When a transfer ends, on the stamps' clock, since that may go back as a receipt."""
        return 0.0

    def end_receive(self, call: Call, peer: int, tag: int, nbytes: int, arrival: float) -> None:
        pass

    def include(self, call: Call, part: Call) -> None:
        """A call does not end before this part of it."""

    def has_heard(self, call: Call, peer: int, stamp: float, blocking: bool) -> bool:
        """Whether a probe finds a message that has come."""
        return True

    # Windows.

    def access(self, peer: int, nbytes: int) -> Work[float]:
        """A message that needs no receive. Returns when it lands, on the stamps' clock."""
        yield from ()
        return 0.0

    def await_turn(self, peer: int) -> Work[None]:
        """For an access whose result depends on order: no rank can make an earlier one any more."""
        yield from ()

    def take_in(self, peer: int, nbytes: int, arrival: float, is_answer: bool) -> None:
        """A post, or the answer to an access."""

    def await_landing(self, landed: float, in_collective: bool) -> None:
        pass

    def accessed(self, whole: Operation, parts: list[Operation], is_near: bool) -> None:
        """`parts` are the accesses: a batch's entries, or the one that `whole` is."""
