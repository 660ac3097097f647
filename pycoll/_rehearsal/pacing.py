"""Injected timing, as one communicator's calls meet it.

A call runs as fast as it can, and works out on paper when it ends. The rank takes that time on only
when it waits for the call: on the virtual clock by skipping there, and on the real one by waiting.
So a request costs nothing while it is open, and pycoll's own work hides in the modelled time.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from pycoll._faults import calllog
from pycoll._rehearsal.clock import Clock
from pycoll._rehearsal.simulated import journal
from pycoll._rehearsal.timed_rank import Poll, TimedRank
from pycoll._runtime import progress
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._runtime.worker import Worker
from pycoll._system import stacks
from pycoll._trace.profiler import Began, Profiler
from pycoll._util import system
from pycoll.transport.records import of_tag
from pycoll.transport.signals import Work

# MPI's own calls follow these. A rank that went on to those early would seem to be computing, and
# would keep a peer that it waits for from its turn.
_SET_UP = ("split", "dup", "window", "trace")
_DEADLOCK_SECONDS = 1.0  # of real time, where ranks cannot see whether the others are blocked


class Ending:
    """When a call ends. So many seconds before that are transfer, and any earlier ones waiting."""

    def __init__(self, at: float, transferring: float, overhead: float, actions: Any) -> None:
        self.at, self.transferring = at, transferring
        self.overhead = overhead  # which the rank pays once it has waited
        self.actions = actions  # for the journal
        self.free_at: list[float] | None = None  # the rank's links, after a collective
        self.earlier: Ending | None = None  # that of another part of the same call


class Timed(Began):
    """A call's mark."""

    def __init__(self, began_ns: int) -> None:
        self.began_ns, self.site = began_ns, 0
        self.ending: Ending | None = None
        self.entry: journal.Post | None = None  # a receive's, in the journal


def _timed(call: Call) -> Timed:
    if not isinstance(mark := call.mark, Timed):
        call.mark = mark = Timed(0)
    return mark


class TimedRequest(Call):
    """What an i-form returns. It is done only once the rank's time has reached its call's end."""

    def __init__(self, call: Call) -> None:
        Call.__init__(self)
        self.call, self.worker = call, call.worker

    @property
    def status(self) -> Any:
        return self.call.status if self.done else None

    def text(self) -> str:
        return self.call.text()

    def inner(self) -> Call:
        return self.call

    def cancel(self) -> bool:
        """Whether a receive has been taken back before it matched."""
        return self.call.withdraw()


def _end_of(request: Call) -> float:
    """Infinite until it is known."""
    call = request.inner()
    if not call.done:
        return math.inf
    ending, at = _timed(call).ending, 0.0
    while ending is not None:
        at, ending = max(at, ending.at), ending.earlier
    return at


def _open_calls(requests: list[Call]) -> list[Call]:
    calls = []
    for request in requests:
        call = request.inner()
        if not (call.done or (not call.number and call.worker and call.worker.drive(call))):
            calls.append(call)
    return calls


class Pacer(Profiler):
    """`offset` is from this rank's clock to rank 0's, in seconds."""

    def __init__(self, engine: Engine, timed_rank: TimedRank, offset: float) -> None:
        Profiler.__init__(self, engine)
        connection, self.timed_rank, self.timeline = (
            engine.connection,
            timed_rank,
            timed_rank.timeline,
        )
        self.model, self.is_timed, self.is_virtual = (
            timed_rank.model,
            True,
            timed_rank.model.is_virtual,
        )
        self._board: Any = timed_rank.board if self.is_virtual else None
        self._journal, self._lag = timed_rank.journal, timed_rank.lag
        self._token, self._ranks = connection.token, [m.world_rank for m in connection.members]
        rank, hosts = connection.group.rank, connection.topology.modelled
        self._offset = offset
        near = frozenset(hosts.members[hosts.of[rank]] if hosts else ())
        uplink = timed_rank.board.uplink if timed_rank.board and timed_rank.shares_link else None
        # Collectives run behind the rank's back, so they keep their own time until it waits.
        self.queue = Clock(self.model, timed_rank.rank, near, uplink, offset)
        # Taking turns at a link is slow, and pays only where nothing else differs between runs.
        self._takes_turns = uplink is not None and self.is_virtual and not self.model.cpu_factor
        self.queue.await_turn = self._await_turn if self._takes_turns else None
        self._direct = Clock(self.model, timed_rank.rank, near, uplink, offset)
        self._direct.free_at = timed_rank.free_at
        if not self.is_virtual:
            self.queue.real_ns = self._direct.real_ns = time.monotonic_ns
        self._began_at = 0.0
        self._executor.clock, self.limits_sleep = self.queue, self._board is not None
        if not timed_rank.has_begun:
            timed_rank.has_begun = True
            timed_rank.pause(self.model.init)

    def wtime(self) -> float:
        return self.timed_rank.wtime()

    def sleep_seconds(self, moved: bool) -> float:
        self.serve()
        return float(self._board.watch(moved))

    # Around each call. The engine has been entered.

    def begin(self, call: Call) -> None:
        Profiler.begin(self, call)
        self.timeline.begin_call()
        self._began_at = system.now()
        if call.signature is not None:
            if self._lag and not call.signature.traits & calllog.CLOSES:
                self._pace([self._engine], self.timeline.time + self._lag)
                self.timeline.compute(self._lag)
        elif self._takes_turns and (message := call.outgoing()):
            self._direct.time = self.timeline.time
            if self._direct.queues_for(message[:1], message[1]):
                self._take_turn([self._engine], self._now)

    def _now(self) -> float:
        return float(self.timeline.time)

    def join_queue(self, call: Call) -> None:
        opening: list[Any] = []
        self.timed_rank.write_down(opening)
        script, free_at = call.script or self._engine.steps_of(call), list(self.timed_rank.free_at)
        call.script = self._run(call, script, self.timeline.time, free_at, opening)

    def reach_front(self, call: Call) -> None:
        """Its script makes the record."""

    def leave_queue(self, call: Call) -> None:
        pass

    def _run(
        self, call: Call, script: Work[Any], start: float, free_at: list[float], opening: list[Any]
    ) -> Work[Any]:
        queue = self.queue
        queue.begin_call(start)
        queue.free_at = list(map(max, queue.free_at, free_at))
        queue.messages = None if self._journal is None else []
        start, began_ns = queue.time, 0 if self._executor.log is None else queue.now_ns()
        try:
            result = yield from script
            if self.is_virtual and call.signature is not None and call.signature.name in _SET_UP:
                yield from self._engine.meet()
        except LateError:
            self._end_collective(call, start, began_ns, opening)
            raise
        finally:
            if self._board is not None:
                self._board.withdraw(queue)
        self._end_collective(call, start, began_ns, opening)
        return result

    def _end_collective(self, call: Call, start: float, began_ns: int, opening: list[Any]) -> None:
        queue, rest = self.queue, None
        queue.end_call()
        self.timed_rank.overflow += queue.overflow
        if queue.messages:
            opening[:], rest = journal.of_schedule(queue.messages, self._ranks, self._token)
        ending = Ending(queue.time, queue.time - start - queue.waited, 0.0, rest)
        _timed(call).ending = ending
        ending.free_at = list(queue.free_at)
        if began_ns:
            self.note_call(call, began_ns, queue.now_ns())

    def end(self, call: Call, blocking: bool) -> None:
        Profiler.end(self, call, blocking)
        if blocking:
            self._settle([self._engine], call)
        else:
            self._pace([self._engine], self.timeline.time)
            if self.is_virtual and not call.done:
                self.timeline.start(call)

    def request_for(self, call: Call) -> Call:
        """Nobody waits for the last call of all, so that is no request."""
        return call if call.traits() & calllog.CLOSES else TimedRequest(call)

    def _settle(self, held: list[Worker], call: Call) -> None:
        ending, timeline = _timed(call).ending, self.timeline
        overhead = 0.0 if ending is None else ending.overhead
        if call.error is None and not self.is_virtual:
            moment = max(timeline.time, _end_of(call)) + overhead
            self._pace(held, moment)
            self.timed_rank.count_call(system.now() - moment)
        while ending is not None:
            self.timed_rank.take_on(ending.at, ending.transferring, ending.free_at, ending.actions)
            ending = ending.earlier
        if overhead:
            timeline.reach(timeline.time + overhead)
        if not self.is_virtual:
            timeline.begin_call()

    # Waiting.

    def _pace(self, held: list[Worker], moment: float) -> None:
        """On the real clock, wait for `moment` while other work goes on."""
        began = system.now()
        if not self.is_virtual and began < moment:
            self._take_turn(held, lambda: moment)
            self.note("injected", 0, 0, round(began * 1e9), round(moment * 1e9), 0, 0)

    def _take_turn(self, held: list[Worker], moment_of: Callable[[], float]) -> None:
        """Wait until nothing can happen any more before a moment. Zero ends the wait."""

        def has_come() -> bool:
            moment = moment_of()
            if not moment or self._has_turn(self, moment) or self._engine.has_failed:
                return True
            if not self.is_virtual and not 0 < self._engine.wake_at < moment:
                self._engine.wake_at = moment
            return False

        try:
            if not has_come():
                progress.await_any(held, [], has_come, True)
        finally:
            self._engine.wake_at = 0.0
            if self._board is not None:
                self._board.withdraw(self)

    def _has_turn(self, asker: object, moment: float) -> bool:
        if not self.is_virtual:
            return system.now() >= moment
        return self._board is None or self._board.has_turn(
            asker, moment, self.timeline.has_requests()
        )

    def _await_turn(self, moment: float) -> Work[None]:
        while not self._has_turn(self.queue, moment):
            yield None

    def attend(self, held: list[Worker], requests: list[Call], blocking: bool) -> None:
        """Wait for the request that ends first, or test them all."""
        self.timeline.begin_call()
        self._began_at = system.now()
        if not blocking:
            self._test(held, requests)
            return
        calls = _open_calls(requests)
        if len(calls) == len(requests):
            progress.await_any(held, calls, None, True)
        if len(requests) > 1:
            self._take_turn(held, lambda: self._first_end(requests) if _open_calls(requests) else 0)
            progress.poll(held, _open_calls(requests))
        self._finish(held, min(requests, key=_end_of))

    def _first_end(self, requests: list[Call]) -> float:
        return min(map(_end_of, requests))

    def _test(self, held: list[Worker], requests: list[Call]) -> None:
        self._before_poll(held, "test")
        progress.poll(held, _open_calls(requests))
        if self._board is not None and _open_calls(requests):
            self._take_turn(held, lambda: self.timeline.time if _open_calls(requests) else 0)
            progress.poll(held, _open_calls(requests))
        success = False
        for request in sorted(requests, key=_end_of):
            if _end_of(request) <= self.timeline.time:
                self._finish(held, request)
                success = True
        self.timed_rank.count_poll("test", success)

    def _finish(self, held: list[Worker], request: Call) -> None:
        call = request.inner()
        if call is not request and not request.done and isinstance(call.worker, Engine):
            pacer = call.worker.observer
            assert isinstance(pacer, Pacer)
            pacer._settle(held, call)
            request.value, request.error, request.done = call.value, call.error, True

    def _before_poll(self, held: list[Worker], kind: Poll) -> None:
        if not self.is_virtual:
            self.timeline.read()  # a loop of polls is waiting, and has nothing to make up
        self._idle(held, self.timed_rank.poll_seconds(kind))

    def _idle(self, held: list[Worker], seconds: float) -> None:
        if seconds:
            self._pace(held, self.timeline.time + seconds)
            self.timed_rank.skip(self.timeline.time + seconds, 0.0)

    # Point to point.

    def start_send(self, call: Call, peer: int, tag: int, nbytes: int, blocking: bool) -> float:
        call.mark = mark = Timed(self.now_ns() if self.is_recording() else 0)
        mark.site = stacks.index_here() if mark.began_ns else 0
        clock, timeline, actions = self._direct, self.timeline, None
        if self._lag:
            timeline.compute(self._lag)
        clock.time = timeline.time
        stamp: float = clock.send(peer, nbytes, "send" if blocking else "isend")
        if self._journal is not None:
            verb = "send" if blocking else "isend"
            transfer = journal.Post(verb, self._ranks[peer], (self._token, tag), nbytes)
            self.timed_rank.write_down(transfer)
            actions = journal.Wait(transfer)
        timeline.reach(clock.time)
        cost = self.model.cost(nbytes, peer in clock.near)
        mark.ending = Ending(clock.time, cost.latency + cost.wire, 0.0, actions)
        return stamp if cost.is_detached else -stamp

    def end_send(self, call: Call, peer: int, tag: int, nbytes: int, receipt: float) -> None:
        mark = _timed(call)
        if receipt and mark.ending is not None:
            mark.ending.at = receipt - self._offset
        self._note_transfer(mark, "write", peer, tag, nbytes)

    def start_receive(self, call: Call) -> float:
        mark = _timed(call)
        mark.began_ns = self.now_ns() if self.is_recording() else 0
        mark.site = stacks.index_here() if mark.began_ns else 0
        if self._lag:
            self.timeline.compute(self._lag)
        if self._journal is not None:
            mark.entry = journal.Post("irecv")
            self.timed_rank.write_down(mark.entry)
        moment: float = self.timeline.time
        return moment

    def arrival(self, peer: int, nbytes: int, stamp: float, posted_at: float) -> float:
        return self._direct.arrival(peer, nbytes, abs(stamp), posted_at) + self._offset

    def end_receive(self, call: Call, peer: int, tag: int, nbytes: int, arrival: float) -> None:
        mark, cost, actions = _timed(call), self.model.cost(nbytes, peer in self._direct.near), None
        if (transfer := mark.entry) is not None:
            transfer.peer, transfer.nbytes = self._ranks[peer], nbytes
            transfer.stream, actions = (self._token, tag), journal.Wait(transfer)
        ending = Ending(arrival - self._offset, cost.latency + cost.wire, cost.receive, actions)
        ending.earlier, mark.ending = mark.ending, ending
        self._note_transfer(mark, "read", peer, tag, nbytes)

    def include(self, call: Call, part: Call) -> None:
        mark, ending = _timed(call), _timed(part).ending
        if ending is not None:
            ending.overhead += 0.0 if mark.ending is None else mark.ending.overhead
            ending.earlier, mark.ending = mark.ending, ending

    def _note_transfer(self, mark: Timed, kind: str, peer: int, tag: int, nbytes: int) -> None:
        if mark.began_ns and mark.ending is not None:
            ended_ns = round((mark.ending.at + mark.ending.overhead) * 1e9)
            ended_ns = max(ended_ns, mark.began_ns if self.is_virtual else system.now_ns())
            self.note(kind, peer, nbytes, mark.began_ns, ended_ns, of_tag(tag), mark.site)

    def has_heard(self, call: Call, peer: int, stamp: float, blocking: bool) -> bool:
        """Whether a probe finds this message: its head must have had time to come."""
        latency = self.model.cost(0, peer in self._direct.near).latency
        known_at = abs(stamp) - self._offset + latency
        if blocking and self._journal is not None:
            self._journal.slept += max(known_at - self.timeline.time, 0.0)
        if blocking:
            _timed(call).ending = Ending(known_at, latency, 0.0, None)
        return blocking or known_at <= self.timeline.time

    def poll(self, probe: Call) -> None:
        """On the virtual clock, finding nothing counts only once nothing earlier can come."""
        held: list[Worker] = [self._engine]
        self._before_poll(held, "iprobe")
        progress.poll(held, [probe])
        if not probe.done and self._board is not None:
            self._take_turn(held, self._now)
            progress.poll(held, [probe])
        self.timed_rank.count_poll("iprobe", probe.done)

    def serve(self) -> None:
        if self.timed_rank.serve is not None:
            self.timed_rank.serve()

    def may_relieve(self) -> bool:
        """That ends a deadlock. On the virtual clock, a long real wait alone is no sign of one."""
        if self._board is not None:
            return bool(self._board.is_deadlocked())
        return not self.is_virtual or system.now() > self._began_at + _DEADLOCK_SECONDS

    # Windows. Their calls all block, so they move the rank's time as they go.

    def access(self, peer: int, nbytes: int) -> Work[float]:
        clock = self._direct
        clock.time = self.timeline.time
        if self._takes_turns and clock.queues_for((peer,), nbytes):
            yield from self._wait_to_access(False)
        stamp = clock.send(peer, nbytes, "access")
        self.timed_rank.skip(clock.time, math.inf)
        return self.arrival(peer, nbytes, stamp, 0.0)

    def await_turn(self, peer: int) -> Work[None]:
        if self._board is not None and peer == self._engine.rank:  # or a spin would stop the clock
            self.timed_rank.skip(self.timeline.time + self.timed_rank.poll_seconds("test"), 0.0)
        yield from self._wait_to_access(True)

    def _wait_to_access(self, at_once: bool) -> Work[None]:
        board, timeline = self._board, self.timeline
        if board is not None:
            try:
                while not board.has_turn(
                    self._direct, timeline.time, timeline.has_requests(), at_once
                ):
                    yield None
            finally:
                board.withdraw(self._direct)

    def take_in(self, peer: int, nbytes: int, arrival: float, is_answer: bool) -> None:
        cost = self.model.cost(nbytes, peer in self._direct.near)
        self.timed_rank.skip(
            arrival - self._offset, math.inf if is_answer else cost.latency + cost.wire
        )
        self.timed_rank.skip(self.timeline.time + cost.receive, math.inf)

    def await_landing(self, landed: float, in_collective: bool) -> None:
        if in_collective:
            self.queue.time = max(self.queue.time, landed - self._offset)
        else:
            self.timed_rank.skip(landed - self._offset, math.inf)

    # Records.

    def now_ns(self) -> int:
        if self.is_virtual:
            return round(float(self.timeline.read()) * 1e9)
        return max(round(float(self.timeline.time) * 1e9), system.now_ns())
