"""Runs one communicator's calls: collectives in one queue, in order, and the rest beside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pycoll._faults import calllog
from pycoll._faults.calllog import CallLog, Signature
from pycoll._faults.control import DisagreementError, Failure
from pycoll._faults.faults import Faults
from pycoll._faults.reports import Comm, Operation
from pycoll._runtime import background, progress
from pycoll._runtime import worker as workers
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.connection import Connection
from pycoll._runtime.inspection import Inspection
from pycoll._runtime.lanes import Lanes
from pycoll._runtime.matcher import Posted
from pycoll._runtime.observer import Observer
from pycoll._runtime.queue import Queue
from pycoll._runtime.router import Route, Router
from pycoll._runtime.scratch import Scratch
from pycoll._runtime.worker import Worker
from pycoll._util import interrupts, system
from pycoll.errors import Error
from pycoll.transport import channel
from pycoll.transport.signals import ForeignMessageError, UnreadablePeerError, Work

PROGRESS_MASK = 15  # in a run of calls that never wait, every sixteenth advances other work
_CONTROL_POLL_SECONDS = 0.05  # between looks for control messages that cannot ring
_RELIEVE_SECONDS, _URGE_SECONDS = 0.002, 0.1
_LINGER_SECONDS = 0.001  # in a plan, while sends or receives are open too
_TRIES = 4  # of sends and receives that turn out unfinished, in one turn
_SPINS = 64


class Engine(Worker):
    """What is needed only for point to point, windows or trouble is made on first use."""

    def __init__(self, connection: Connection, name: str, routes: Router) -> None:
        settings, group = connection.settings, connection.group
        Worker.__init__(self, name, connection.link, connection.crowded, settings.timeout)
        self.connection, self.router = connection, routes
        self.settings, self.topology = settings, connection.topology
        self.rank, self.size, self.no_rank = group.rank, group.size, group.no_rank
        self.one_memory = self.topology.one_memory
        self.log = CallLog(self.link.log_of(self.rank) if self.topology.shared else None)
        self.queue = Queue()
        self.lanes = Lanes(connection, self.log, self.queue.moving)
        self.executor = self.lanes.executor
        self.observer: Observer | None = None

        self._faults: Faults | None = None
        self._suspicious = self._troubled = False
        self._strict = settings.check == "strict"
        self.allows_inline = not self._strict
        self.bound: list[Any] = []  # plans that may run inline
        self.scratch = Scratch(self.size)

        self._calls = self._moves = self._watched = 0
        self._polled_at = 0.0
        if settings.wait == "poll":
            self.poll = group.poller()
        progress.register(self)

    def observe(self, observer: Observer) -> None:
        """One that keeps time must come before the first call."""
        self.observer, self.limits_sleep = observer, observer.limits_sleep
        self.allows_inline &= not (observer.is_timed or observer.sees_all)
        if observer.is_timed:
            self.lanes.timer = observer

    def is_timed(self) -> bool:
        return self.observer is not None and self.observer.is_timed

    def allow_thread(self, at_once: bool) -> None:
        self.background = workers.AT_ONCE if at_once else workers.WHEN_LEFT_OPEN
        if at_once:
            background.wake(self, False)

    # Entering and leaving.

    def admit_thread(self) -> None:
        self.connection.group.admit_thread()

    def occupy(self) -> None:
        self.busy = True
        if self.borrower:
            self._await_return()
        if self.observer is not None:
            self.observer.enter()

    def leave(self) -> None:
        if self.background == workers.AT_ONCE and self.link is not None:
            self.link.defers = False
        has_work = self.shut is None and not self.borrower and self.has_work()
        self.busy = self.is_claimed = False
        if has_work and (progress.note_work(self) or self.background == workers.AT_ONCE):
            self.wake_thread()
        if self.observer is not None:
            self.observer.leave()

    def wake_thread(self) -> None:
        if self.background != workers.NEVER:
            background.wake(self, self.background == workers.AT_ONCE or len(self.hooked) > 0)

    def is_free(self) -> bool:
        if self.busy or self.borrower or self.queue.begun or self.shut is not None:
            return False
        return not self.is_claimed or self.thread == system.thread()

    def seize(self) -> bool:
        """At exit: take it over, or return false while another thread is still inside."""
        self.allows_inline = False  # so that such a thread notices its eviction
        self.dismiss_thread()
        if self.borrower or (self.busy and self.thread != system.thread()):
            return False
        self.thread = system.thread()
        self.leave()
        return True

    def dismiss_thread(self) -> None:
        self.background = workers.NEVER
        background.dismiss(self)
        if self.link is not None:
            self.link.defers = False

    def retire(self, reason: str) -> None:
        """No more calls are made, and nobody advances it."""
        self.shut = reason
        self.dismiss_thread()
        progress.forget(self)

    # Making calls.

    def call(self, call: Call) -> Any:
        """Make a call, and wait for its result."""
        self._submit(call, True)
        return call.value if call.error is None else call.result()

    def start(self, call: Call) -> Any:
        """Make a call, and return it as a request."""
        self._submit(call, False)
        if call.done:
            call.release()
        call.worker = self
        return call if self.observer is None else self.observer.request_for(call)

    def start_aside(self, call: Call) -> Call:
        """`start`, for a call that no peer waits for, and that is not worth a thread."""
        usual, self.background = self.background, workers.NEVER
        try:
            self.start(call)
        finally:
            self.background = usual
        return call

    def make(self, call: Any, blocking: bool) -> Any:
        """`call` or `start`. What is no call is the result of one that has run inline."""
        if isinstance(call, Call):
            return self.call(call) if blocking else self.start(call)
        if blocking:
            return call
        request = system.new(Call)
        request.value, request.done = call, True
        return request

    def try_once(self, call: Call) -> Any:
        """The result of a call that only looks, or `None` if it would have to wait."""
        self.admit()
        try:
            self.occupy()
            self._begin(call)
            call.worker = self
            if self.observer is not None and self.observer.is_timed:
                self.observer.poll(call)
            elif not self.drive(call):
                progress.poll([self], [call])
            self.leave()
        except BaseException as error:
            self.quit(error)
            raise
        if self.has_failed:
            self.faults.require_health()
        return call.result()

    def refuse(self, name: str, error: BaseException) -> None:
        """Even a refused collective takes a number, or our next would pair with our peers' last."""
        if self.queue.begun or interrupts.is_interrupt(error):
            if not self.busy:
                self.quit(error)
            return
        self.admit()
        try:
            self.occupy()
            self.faults.require_health()
            self.log.append(calllog.refusal(name, error), None, 0)
            self.faults.poll_control()
            self.faults.tell("stalled")
            self._heed_faults()
            self.leave()
        except BaseException as other:
            self.quit(other)
            raise

    def mark(self, signature: Signature) -> int:
        """Take a number, and do nothing. Returns the digest."""
        self.admit()
        try:
            self.occupy()
            digest = self.log.append(signature, None, 0)
            self.leave()
        except BaseException as error:
            self.quit(error)
            raise
        return digest

    def _submit(self, call: Call, blocking: bool) -> None:
        self.admit()
        try:
            self.occupy()
            if not blocking and self.background == workers.AT_ONCE and self.link is not None:
                self.link.defers = not self.awaits_calls  # until the caller leaves
            self._begin(call)
            if call.signature is not None:
                self._run_queue(blocking and not self.queue.others)
            elif not self.drive(call):
                self.queue.keep(call, blocking)
            if not call.done or call.error is not None:
                call.worker = self
                if blocking and not call.done:
                    progress.await_any([self], [call], None, True)
                elif self.awaits_calls and not call.done:
                    progress.await_any([self], [call], self.is_wanted, True)
            if self.observer is not None:
                self.observer.end(call, blocking)
            self.leave()
        except BaseException as error:
            self.quit(error)
            raise
        if call.refusal is not None:
            if call.error is not None:  # a failure shows at the next call
                self.note_reported(call.error)
            raise call.refusal

    def _begin(self, call: Call) -> None:
        if self.has_failed:
            self.faults.require_health()
        if self.observer is not None:
            self.observer.begin(call)
        self._calls += 1
        if call.signature is not None:
            self._enqueue(call)
        if self._troubled or self.executor.is_rung() or not self._calls & PROGRESS_MASK:
            self._catch_up(call)

    def _enqueue(self, call: Call) -> None:
        assert call.signature is not None
        if self.queue.begun:
            self.queue.started = self.executor.number = self.log.last()
        else:
            self.queue.begun = True
            call.digest = self.log.append(call.signature, call.signed, call.omitted)
        call.number = self.log.last()
        self.queue.append(call)
        if self._strict:
            call.script = self._after_meeting(call.script or self.steps_of(call))
        if self.observer is not None:
            self.observer.join_queue(call)

    def _catch_up(self, call: Call) -> None:
        """Heed control messages, and advance the work that this call will not wait for."""
        workers.heed_eviction()
        due = self.executor.is_rung() or (self._troubled and call.signature is not None)
        if not (due or self.one_memory):
            due = system.now() > self._polled_at + _CONTROL_POLL_SECONDS
        if due:
            self._polled_at = system.now()
            self.connection.group.catch_up()
            self.faults.poll_control()
            self._heed_faults()
            if call.signature is None:
                self.faults.require_health()
        if not self._calls & PROGRESS_MASK:
            self._advance_others()
            progress.advance_beside(self)

    # Scripts.

    def _after_meeting(self, script: Work[Any]) -> Work[Any]:
        yield from self.meet()
        return (yield from script)

    def steps_of(self, call: Call) -> Work[Any]:
        """A call as part of a script."""
        while not call.advance():
            yield None
        return call.result()

    def meet(self) -> Work[None]:
        """For a script: a barrier that is free of injected time and leaves no record."""
        self.start_barrier(self.router.meeting("barrier"))
        while not self.executor.run():
            yield None

    def start_barrier(self, route: Route) -> None:
        self.scratch.header_layout.whole(1, 0, 1)
        self.executor.start(route.program_at(0), self.scratch.header_layout, None, None, 0)

    # Progress.

    def has_work(self) -> bool:
        if self.queue.first is not None or self.queue.others:
            return True
        return not self.has_failed and self.lanes.has_work()

    def enter_for(self, call: Any, blocking: bool) -> None:
        workers.heed_eviction()
        self.admit()
        try:
            self.occupy()
            self.attend([self], [call], blocking)
            self.leave()
        except BaseException as error:
            self.quit(error)
            raise

    def attend(self, held: list[Any], calls: list[Any], blocking: bool) -> None:
        if self.observer is not None and self.observer.is_timed:
            self.observer.attend(held, calls, blocking)
        elif blocking:
            progress.await_any(held, calls, None, True)
        else:
            progress.poll(held, calls)

    def advance(self, patient: bool) -> bool:
        self.wake_at = 0.0
        if self.has_failed:
            return False
        finished = self._advance_others()
        if self.queue.first is not None:
            has_others = self.lanes.serving or len(self.queue.others) > 0
            if has_others and self.borrower and self.link is not None:
                self.link.linger = min(self.link.linger, _LINGER_SECONDS)
            self._run_queue(patient and not has_others)
        before, self._moves = self._moves, self.executor.moves() + self.lanes.message_moves()
        return finished or before != self._moves

    def _advance_others(self) -> bool:
        """Point to point and windows. Says whether a call has finished."""
        if self.has_failed:
            return False
        try:
            self.lanes.advance()
        except BaseException as error:
            self.abandon(error)
            raise
        moving, tries, finished = self.queue.moving, _TRIES, False
        for call in list(self.hooked) if self.hooked else ():
            if not call.number:
                self.drive(call)
        for _ in range(len(moving)):
            if not moving:
                break
            call = moving.popleft()
            if self.drive(call):
                finished = True
            elif not self.has_failed:
                moving.append(call)
                tries -= 1
                if not tries:
                    break
        return finished

    def _run_queue(self, patient: bool) -> None:
        executor, queue = self.executor, self.queue
        executor.patient = patient
        while queue.first is not None and not self._suspicious:
            call = queue.first
            if call.number != queue.started:
                queue.started = executor.number = call.number
                executor.signature = call.digest
                if self.observer is not None:
                    self.observer.reach_front(call)
            if not self.drive(call) or self.has_failed:
                break
            if self.observer is not None:
                self.observer.leave_queue(call)
            queue.pop(call)

    def drive(self, given: Any) -> bool:
        call = given
        if call.done:
            return True
        try:
            if not (call.advance() if call.script is None else _resume(call)):
                return False
        except LateError as late:
            call.error = late.args[0]
            if interrupts.is_interrupt(late.args[0]):
                self.abandon(late.args[0])
                raise late.args[0] from None
        except ForeignMessageError as foreign:
            self.faults.suspect(foreign)
            self._heed_faults()
            return False
        except DisagreementError as found:
            self.faults.monitor.suspect(found.said)
            self._heed_faults()
            return False
        except UnreadablePeerError as lost:
            call.script, call.polls = self.faults.await_reason(lost.peer), True
            return False
        except BaseException as error:  # from the user's op, say. It is this call's to raise
            self.abandon(error)
            call.error = call.error or error
            if not isinstance(error, Exception) or interrupts.is_interrupt(error):
                raise
        call.done = True
        if call.worker is not None:  # otherwise nobody will keep it
            self._finish(call)
        return True

    def _finish(self, call: Call) -> None:
        if not call.number:
            self.queue.discard(call)
        call.release()
        if call.hooks is not None or call.finished is not None:
            call.tell_waiters()

    def spins(self) -> int:
        """How often a blocking call may look for a message before it joins the other work."""
        return _SPINS if self.allows_inline and not (self.crowded or self.has_work()) else 0

    def is_woken_by_peers(self) -> bool:
        first = self.queue.first
        if not self.one_memory or self.wake_at or self.link is None:
            return False
        return first is None or not first.polls

    def sleep_seconds(self, moved: bool) -> float:
        assert self.observer is not None
        return self.observer.sleep_seconds(moved)

    # Long waits.

    def serve_library(self) -> None:
        self.connection.group.poller()()
        if self.observer is not None:
            self.observer.serve()

    def make_room(self, world_rank: int) -> None:
        if self.has_failed or not self.lanes.may_have_messages():
            return
        messages = self.lanes.matcher()
        messages.take_in()
        if world_rank == workers.ANY_RANK:
            messages.relieve(channel.ANY, not self.queue.is_closing())
        elif world_rank != workers.NO_RANK and messages.has_blocked_senders():
            if (peer := self.connection.ranks.get(world_rank)) is not None:
                messages.relieve(peer, True)
        messages.advance()  # answers may be waiting for room too

    def look(self, awaited: Sequence[Any], is_poll: bool) -> None:
        now = self.looked_at = system.now()
        self.relieves = workers.NO_RANK
        mine = []
        self.connection.group.catch_up()
        self.make_room(workers.NO_RANK)
        for call in awaited:
            if call.worker is self and not call.done:
                if self.has_failed:  # an interrupt kept `drop_calls` from it
                    self.end_call(call, self.faults.cause)
                elif not call.number and self.drive(call):  # by what has just come
                    return
                mine.append(call)
        if self.has_failed:
            self.faults.control.poll()  # for who has come to the end of a guard
            return
        for call in mine:
            call.awaited_at = call.awaited_at or now
            if now > call.awaited_at + _URGE_SECONDS:
                call.urge()
        watched = self._watched_among(mine, is_poll)
        counts = len(mine) > 0 and (not is_poll or watched is self.queue.first)
        moves = self.executor.moves() if watched is self.queue.first else self.lanes.message_moves()
        self.faults.look(watched, moves, counts, self.wake_at > 0)
        self._heed_faults()
        if mine and not self.has_failed and self.faults.monitor.waited > _RELIEVE_SECONDS:
            self.relieves = self._depends_on(watched)
            self.make_room(self.relieves)

    def _watched_among(self, mine: list[Call], is_poll: bool) -> Call | None:
        """Of several, any one will do, so watch one that a peer can still complete.

        A loop of tests may go round all the open sends and receives.
        """
        watched = self.queue.first
        for call in mine:
            if call.number:
                break
        else:
            is_hopeless = self.faults.monitor.is_hopeless
            for call in [*mine, *self.queue.others] if is_poll and mine else mine:
                if not is_hopeless(call):
                    watched = call
                    break
            else:
                watched = mine[0] if mine and not (is_poll and watched) else watched
        if watched is not None and not watched.serial:
            watched.serial = self._watched = self._watched + 1
        return watched

    def _depends_on(self, watched: Any) -> int:
        """A receive waits for one sender, and need not make room for the long messages of all."""
        if isinstance(watched, Posted) and not watched.is_send():
            receive = watched
            if receive.source >= 0:
                return self.connection.members[receive.source].world_rank
        return workers.ANY_RANK

    # Trouble.

    @property
    def faults(self) -> Faults:
        if self._faults is None:
            self._faults = Faults(self.inspection())
        return self._faults

    def inspection(self) -> Inspection:
        return Inspection(self, self.connection, self.log, self.queue, self.lanes, self.executor)

    def state(self) -> tuple[int, Comm] | None:
        if self.shut is not None or not (view := self.inspection()).is_in_use():
            return None
        return view.token, view.state(0 if self._faults is None else self._faults.control.epoch)

    def describe(self, given: Any) -> Operation:
        call = given
        return self.inspection().describe(call, call.is_unmatched(), self.faults)

    def listen(self) -> Failure | None:
        if self.one_memory and not (self.executor.is_rung() or self._troubled or self.has_failed):
            return None
        if not (self.has_failed or self.inspection().is_in_use()):
            return None
        found = self.faults.listen()
        self._heed_faults()
        return found

    def deadlock(self) -> Failure | None:
        failure = self.faults.failure
        return failure if failure is not None and failure.kind == "deadlock" else None

    def fail_by(self, deadlock: Failure, is_reported: bool) -> None:
        if any([self.connection.token == token for token, _, _ in deadlock.comms]):  # noqa: C419
            self.faults.fail_by(deadlock, is_reported)

    def _heed_faults(self) -> None:
        self._suspicious = self.faults.monitor.suspects
        self._troubled = self.faults.control.troubled

    def abandon(self, error: BaseException) -> None:
        self.recall()
        if not self.has_failed and self.shut is None and error is not workers.EVICTION:
            self.faults.abandon(error)

    def fail_if_cut_short(self, error: BaseException) -> None:
        """A call of several rounds that stops between two leaves the peers in the next."""
        if interrupts.is_interrupt(error) or not isinstance(error, Error):
            self.abandon(error)
            self.note_reported(error)

    def note_reported(self, error: BaseException) -> None:
        if self._faults is not None:
            self._faults.reported(error)

    def text_of(self, number: int) -> str | None:
        entry = self.log.entry(number)
        return entry.text if entry else None

    def drop_calls(self, error: BaseException) -> None:
        self.has_failed, self.wake_at = True, 0.0
        if self.topology.shared and self.link is not None:
            self.link.abandon()
        self.lanes.abandon()
        for call in self.queue.take_all():
            if not call.done:
                self.end_call(call, error)

    def end_call(self, call: Call, error: BaseException | None) -> None:
        call.error, call.worker, call.done = error, self, True
        self._finish(call)

    # Beginning again, and ending.

    def restart(self, count: int, is_void: Callable[[int, int], bool]) -> None:
        """Begin afresh after call `count`, once all ranks have drained their lanes."""
        if self.topology.shared:
            self.link.reset()
        self.lanes.restart(is_void)
        self.log.restart(count)
        self.scratch.forget_headers()

    def recover(self) -> None:
        self.faults.recover()
        self.has_failed = False
        self._heed_faults()

    def is_reusable(self) -> bool:
        """Whether it could serve another communicator of the same ranks, as a new one would."""
        if not self.one_memory or self.has_failed or self.observer is not None or self.busy:
            return False
        if self.lanes.server is not None or self.executor.relay is not None or self.shut:
            return False
        if self._faults is not None:
            if self._faults.guards or self.lanes.get(channel.CONTROL).moves():
                return False
        return not self.has_work() and self.lanes.are_idle()

    def renew(self, name: str) -> None:
        """All its ranks have closed it and kept it, and now begin that other communicator."""
        self.recall()
        self.name, self.thread, self._faults, self.queue.started = name, system.thread(), None, 0
        self.is_claimed = False
        self.log.restart(0)
        self.link.set_mark(calllog.KEPT_AT, 0)
        if self.listed:  # so that its next open work is news
            progress.unlist(self)

    def is_quiet(self) -> bool:
        """Whether this rank needs nothing more of its peers, nor they of it."""
        self._advance_others()
        return self.one_memory and not self.has_work() and self.lanes.are_idle()

    def dismantle(self) -> None:
        """Memory goes back now, not at some later garbage collection."""
        for call in list(self.queue.others):
            if not self.drive(call):
                closed = Error(f'communicator "{self.name}" was closed during {call.text()}')
                self.end_call(call, closed)
        self.queue.take_all()
        self.lanes.close()
        if self._faults is not None:
            self._faults.close()
        if self.observer is not None:
            self.observer.close()
        self.link, self.bound = None, []
        self.log.close()
        self.connection.close()

    def let_go(self) -> None:
        """At exit. A traceback or a function holds the program's variables, its open files too."""
        if self.observer is not None:
            self.observer.close()
        if (self.queue.first is not None or self.queue.others) and not self.busy:
            self.drop_calls(Error(f'communicator "{self.name}" was closed during a call'))
        if self._faults is not None and self._faults.failure is not None:
            self._faults.cause = self._faults.failure.error(self.rank)


def _resume(call: Call) -> bool:
    assert call.script is not None
    try:
        next(call.script)
    except StopIteration as stop:
        call.value = stop.value
        return True
    return False
