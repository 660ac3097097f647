"""Injected timing, as the calls that MPI runs meet it.

MPI moves the data as fast as it can. Beside each message goes a stamp, from which the model's times
follow. A rank waits for the stamps before it enters a blocking call, so that it can go on answering
its peers; then it makes the call, and takes on the model's time.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

from pycoll._pmpi import layer, schedules
from pycoll._pmpi.comms import Comm, Comms
from pycoll._pmpi.ends import EAGER_NBYTES, Ends, end_of
from pycoll._pmpi.flights import Flights
from pycoll._pmpi.layer import ANY, NONE, Invocation, Operation
from pycoll._pmpi.stamps import Mail, Part, Stamp
from pycoll._pmpi.tracing import COLLECTIVES, Tracer
from pycoll._pmpi.windows import Windows
from pycoll._rehearsal.timed_rank import Poll, TimedRank
from pycoll.transport.records import of_tag

_SHORT_PATIENCE, _LONG_PATIENCE = 1.0, 10.0  # seconds: once MPI has finished, and before
# After so long in MPI's own call a rank counts as blocked: if a peer may not have come, or has.
_BLOCKED_SECONDS, _SLOW_SECONDS = 0.005, 1.0
_MOVES = ("GATHER", "SCATTER", "ALLGATHER", "ALLTOALL")
_MEETINGS = ("BARRIER", "ALLGATHER", "ALLREDUCE", "REDUCE_SCATTER", "CREATE")


class Pacer(Tracer):
    def __init__(self, comms: Comms, rank: TimedRank, offset: float, mail: Mail) -> None:
        super().__init__(comms, rank.timeline)
        self._rank, self._lag = rank, rank.lag
        self._flights = flights = Flights(comms, rank, offset, mail)
        self._waiter, self._matcher, self._board = (
            flights.waiter,
            flights.matcher,
            flights.waiter.board,
        )
        self._windows = Windows(comms, rank, flights)
        self._parts: dict[int, list[Part]] = {}  # of each open operation
        rank.serve = self._serve_from_outside
        self._cpu_factor = rank.model.cpu_factor if rank.model.is_virtual else 0.0
        layer.time_packing(bool(self._cpu_factor))

    def close(self) -> None:
        self._rank.serve = None
        layer.time_packing(False)

    def _serve_from_outside(self) -> None:
        layer.silence(1)
        try:
            self._waiter.serve_if_free()
        finally:
            layer.silence(-1)

    def read_clock(self, real: float) -> float:
        reading = self._rank.wtime()
        return reading if self._waiter.is_virtual else real

    def _now(self) -> float:
        return self._timeline.time

    def _is_copy(self, call: Invocation) -> bool:
        """A collective of one rank only copies, and that is computing."""
        if not (call.is_blocking and call.pattern in _MOVES and (only := call.operations[0])):
            return False
        return (comm := self._comms.of(only)) is not None and len(comm.places) == 1

    # Before MPI's call.

    def before(self, call: Invocation) -> None:
        self._timeline.discount(layer.take_measuring_seconds())
        if self._is_copy(call):
            return
        self._timeline.enter()
        self._timeline.begin_call()
        with self._waiter.lock:
            self._waiter.serve()
            if call.pattern == "COMPLETE":
                seconds = self._await_requests(call)
            else:
                seconds = _BLOCKED_SECONDS
                for operation, comm in self._starting(call):
                    seconds = self._start(call, operation, comm)
            if self._board is not None and call.is_blocking:
                self._board.enter_mpi(seconds)

    def _start(self, call: Invocation, operation: Operation, comm: Comm) -> float:
        """Returns for how long MPI's call may take without being blocked."""
        pattern, is_blocking = operation.pattern, operation.is_blocking
        parts = self._parts.setdefault(operation.serial, [])
        if self._lag and (pattern == "MESSAGE" or pattern in COLLECTIVES):
            self._timeline.compute(self._lag)
        self._timeline.reach(self._now() + operation.packing_seconds * self._cpu_factor)
        if pattern == "MESSAGE":
            if operation.source == ANY:
                self._narrow(operation, comm)
            if operation.dest != NONE:
                parts.append(self._send(operation, comm))
            if operation.source != NONE:
                parts.append(self._post(operation, comm))
            if operation.dest != NONE:  # its peer may be waiting for the real message
                is_sure = operation.source == NONE and not operation.is_synchronous
                return (
                    _SLOW_SECONDS
                    if is_sure and operation.nbytes <= EAGER_NBYTES
                    else _BLOCKED_SECONDS
                )
        elif pattern == "PROBE":
            if operation.source != NONE:
                self._probe(call, operation, comm, parts)
        elif pattern in COLLECTIVES:
            return self._start_collective(operation, comm, parts)
        elif pattern != "MATCHED":
            parts += self._windows.start(operation, comm)
            if call.polls and not self._poll("test", lambda: end_of(parts)):
                call.skip()
            if is_blocking:
                self._await(parts, lambda: _LONG_PATIENCE)
            return _BLOCKED_SECONDS
        has_come = is_blocking and self._await(parts, lambda: _LONG_PATIENCE)
        return _SLOW_SECONDS if has_come else _BLOCKED_SECONDS

    def _await(self, parts: Sequence[Part], patience: Callable[[], float]) -> bool:
        return self._waiter.until(lambda: all(part.done for part in parts), patience)

    def _send(self, operation: Operation, comm: Comm) -> Part:
        part = Part(comm, "write", self._now(), serial=operation.serial, nbytes=operation.nbytes)
        part.peer, part.tag = operation.dest, operation.send_tag
        is_blocking = operation.is_blocking and operation.source == NONE
        self._flights.send(part, is_blocking, operation.is_synchronous, operation.is_buffered)
        return part

    def _narrow(self, operation: Operation, comm: Comm) -> None:
        """MPI would give a receive from any source whichever message really comes first."""
        waits = operation.is_blocking and operation.dest == NONE
        if not waits and self._board is not None:
            self._board.ask_for_order()  # for the messages that are yet to be sent
        if waits or (self._board is not None and not operation.is_persistent):
            self._choose(operation, comm, self._flights.arrival, waits)

    def _post(self, operation: Operation, comm: Comm) -> Part:
        part = Part(comm, "read", self._now(), peer=operation.source, tag=operation.receive_tag)
        part.serial = operation.serial
        self._flights.receive(part)
        return part

    def _best(
        self, operation: Operation, comm: Comm, when: Callable[[Stamp], float]
    ) -> Stamp | None:
        found = self._matcher.candidates(comm, operation.source, operation.receive_tag)
        return min(found, key=lambda stamp: (when(stamp), stamp.place), default=None)

    def _choose(
        self, operation: Operation, comm: Comm, when: Callable[[Stamp], float], waits: bool = True
    ) -> Stamp | None:
        """Take the message that is first by the model, once one has been sent if it `waits`."""

        def moment() -> float:
            best = self._best(operation, comm, when)
            return when(best) if best else 0.0

        def is_there() -> bool:
            best = self._best(operation, comm, when)
            return best is not None and operation.has_message(comm.places.index(best.place))

        while moment() or (
            waits and self._waiter.until(lambda: moment() > 0, lambda: _LONG_PATIENCE)
        ):
            if operation.source == ANY:
                self._waiter.take_turn(moment)
            # A receive that was posted earlier may have taken it.
            if not self._waiter.until(lambda: not moment() or is_there(), lambda: _SHORT_PATIENCE):
                self._matcher.drop(self._best(operation, comm, when) if waits else None)
                break
            if best := self._best(operation, comm, when):
                operation.narrow(comm.places.index(best.place))
                return best
        return None

    def _probe(self, call: Invocation, operation: Operation, comm: Comm, parts: list[Part]) -> None:
        heard_at = self._flights.heard_at

        def moment() -> float:
            best = self._best(operation, comm, heard_at)
            return heard_at(best) if best else math.inf

        if call.polls and not self._poll("iprobe", moment):
            # One that has no stamp was sent before the timing began.
            is_there = operation.has_message(operation.source)
            self._waiter.serve()
            if not is_there or moment() < math.inf:
                call.skip()
        elif stamp := self._choose(operation, comm, heard_at):
            if operation.takes_message:  # this is its receive, as far as the sender can tell
                parts.append(self._post(operation, comm))
            self._rank.skip(heard_at(stamp), self._flights.cost(0, stamp.place).latency)

    def _poll(self, kind: Poll, moment_of: Callable[[], float]) -> bool:
        """Pay for a poll. It fails only once nothing that it asks about can yet prove earlier."""
        if not self._waiter.is_virtual:
            self._timeline.read()  # a loop of polls is waiting, and has nothing to make up
        self._rank.skip(self._now() + self._rank.poll_seconds(kind), 0.0)
        if self._board is not None:
            self._waiter.take_turn(lambda: 0.0 if moment_of() <= self._now() else self._now())
        has_come = moment_of() <= self._now()
        self._rank.count_poll(kind, has_come)
        return has_come

    def _start_collective(self, operation: Operation, comm: Comm, parts: list[Part]) -> float:
        if comm.is_inter and operation.pattern == "REDUCE_SCATTER":
            self._comms.leave_out("Reduce_scatter on an intercommunicator")
        if operation.pattern == "FENCE":
            self._windows.flush(comm)
        key, flights = operation.key, self._flights
        number = self._comms.next_number(comm) if self._comms.is_recording else 0
        part = Part(comm, "call", self._now(), peer=COLLECTIVES[operation.pattern], tag=number)
        parts.append(part)
        messages = schedules.messages_of(operation, comm)
        # Those that are open together share the links. Persistent ones may start in any order.
        in_order = not (operation.is_blocking or operation.is_persistent)
        flights.start(part, key, messages, number, in_order)
        if not operation.is_blocking:
            return _BLOCKED_SECONDS
        self._waiter.until(
            lambda: part.done or (comm.key, *key) in flights.given_up, lambda: _LONG_PATIENCE
        )
        if not part.done:
            flights.give_up(comm, key)
        return _SLOW_SECONDS if part.done and operation.pattern in _MEETINGS else _BLOCKED_SECONDS

    def _await_requests(self, call: Invocation) -> float:
        """Let MPI complete only the requests that have ended by the model."""
        requests, operations = call.requests, call.operations
        ends = Ends(
            {
                index: (request, self._parts.get(each.serial, []) if each else [], each)
                for index, (request, each) in enumerate(zip(requests, operations, strict=True))
                if request
            }
        )
        if not ends.parts and not call.polls:
            return _BLOCKED_SECONDS
        if call.needs_all and not call.polls:
            has_come = self._await(
                ends.parts, lambda: _SHORT_PATIENCE if ends.have_finished() else _LONG_PATIENCE
            )
            is_sure = has_come and all(part.kind == "read" for part in ends.parts)
            return _SLOW_SECONDS if is_sure else _BLOCKED_SECONDS

        def first() -> float:
            return (max if call.needs_all else min)(ends.read().values(), default=0.0)

        if call.polls:
            for part in ends.overdue(_SHORT_PATIENCE):
                self._flights.abandon(part)
            if not self._poll("test", first):
                call.skip()
        elif self._waiter.until(lambda: first() < math.inf, lambda: _LONG_PATIENCE):
            self._waiter.take_turn(lambda: first() if math.inf in ends.read().values() else 0.0)
        if not call.needs_all:
            latest = first() if call.takes_one else max(first(), self._now())
            for index in ends.later_than(latest, call.polls):
                call.hold(index)
        return _BLOCKED_SECONDS

    # After MPI's call.

    def after(self, call: Invocation) -> None:
        if self._is_copy(call):
            return
        try:
            with self._waiter.lock:
                if self._board is not None:
                    self._board.leave_mpi()
                self._conclude(call)
        finally:
            self._timeline.leave()

    def _conclude(self, call: Invocation) -> None:
        ended: list[Part] = []
        for operation in filter(None, call.operations):
            if (parts := self._parts.get(operation.serial)) is None:
                continue
            if operation.is_done and not (operation.pattern == "PROBE" and operation.takes_message):
                del self._parts[operation.serial]
                ended += self._ended(call, operation, parts)
            elif call.pattern != "COMPLETE":
                self._leave_open(call, operation, parts)
        self._await(ended, lambda: _SHORT_PATIENCE)
        self._settle(ended)

    def _leave_open(self, call: Invocation, operation: Operation, parts: list[Part]) -> None:
        if call.has_failed or (call.polls and not operation.is_done):
            del self._parts[operation.serial]
        elif call.pattern == "CANCEL":
            self._waiter.serve()  # a stamp comes before its message
            if operation.dest != NONE:
                self._comms.leave_out("cancelled sends")
        else:
            for part in parts:
                part.request = 0 if operation.is_persistent else operation.request
            return
        for part in parts:
            if part.kind and not part.done:
                self._flights.abandon(part)
                part.at = part.began
            elif part.kind == "read" and call.pattern != "CANCEL":
                self._flights.abandon(part)

    def _ended(self, call: Invocation, operation: Operation, parts: list[Part]) -> list[Part]:
        """The parts whose time the rank is to take on."""
        source, tag, _ = operation.found
        for part in parts:
            part.request = 0
            if part.kind == "read" and part.peer == ANY and source >= 0:
                self._matcher.resolve(part, source, tag)
            elif part.kind == "read" and (source == NONE or part.peer == ANY):
                self._flights.abandon(part)
        if operation.pattern == "END_EXPOSURE":
            self._windows.end_exposure(operation)
        return [] if call.pattern == "RELEASE" else parts

    def _settle(self, parts: list[Part]) -> None:
        timeline = self._timeline
        for part in parts:
            if not part.done:
                self._flights.abandon(part)
        for part in sorted(parts, key=lambda part: part.at):
            self._rank.take_on(part.at, part.transferring, part.free_at, part.actions)
            timeline.reach(timeline.time + part.overhead)
            self._flights.forget(part)
        if not self._waiter.is_virtual:
            began, moment = time.monotonic(), timeline.time
            if began < moment:
                self._waiter.take_turn(lambda: moment)
                if parts:
                    span = round(began * 1e9), round(moment * 1e9)
                    self._comms.note(parts[0].comm, "injected", 0, 0, *span, 0)
            if parts:
                self._rank.count_call(time.monotonic() - moment)
            timeline.begin_call()
        for part in parts if self._comms.is_recording else ():
            self._record(part)

    def _record(self, part: Part) -> None:
        ended = part.at + part.overhead if self._waiter.is_virtual else time.monotonic()
        span = round(part.began * 1e9), round(max(ended, part.began) * 1e9)
        if part.kind:
            call = part.tag if part.kind == "call" else of_tag(part.tag)
            self._comms.note(part.comm, part.kind, part.peer, part.nbytes, *span, call, part.site)
