"""Runs one communicator's calls: collectives in one queue, in order, and the rest beside them."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from typing import Any

from pycoll._faults import calllog
from pycoll._faults.calllog import Signature
from pycoll._runtime import progress, router
from pycoll._runtime.background import Driver
from pycoll._runtime.endpoint import Endpoint
from pycoll._runtime.header import Header
from pycoll._runtime.matcher import Posted
from pycoll._runtime.pacing import Pacer
from pycoll._runtime.progress import Call, LateError
from pycoll._runtime.router import Route, Router
from pycoll._setup.connection import Connection
from pycoll._util import interrupts, system
from pycoll._util import ndarrays as nd
from pycoll.transport import channel
from pycoll.transport.layout import Layout
from pycoll.transport.signals import ForeignMessageError, UnreadablePeerError, Work

CHORES_MASK = 15  # a run of calls that never wait does its chores at every sixteenth
_CONTROL_POLL_SECONDS = 0.05  # between looks for control messages that cannot ring
_RELIEVE_SECONDS = 0.002
_RECALL_SECONDS = 0.01
_LOOK_SECONDS = 0.001
_SWEEP_FROM = 64  # kept sends and receives, above which the finished ones are dropped
_SPINS = 64


class Scripted(Call):
    """A call that is written as a generator, since it is too rare to need speed."""

    def __init__(
        self,
        signature: Signature | None,
        script: Work[Any],
        text: str = "",
        peers: Collection[int] = (),
        is_receive: bool = False,
    ) -> None:
        Call.__init__(self)
        self.signature = signature
        self.script, self.polls = script, signature is None
        self._text, self._peers, self._is_receive = text, peers, is_receive

    def text(self) -> str:
        return self._text or Call.text(self)

    def awaited_peers(self) -> Collection[int]:
        return self._peers

    def is_receive(self) -> bool:
        return self._is_receive


class Engine(Endpoint):
    def __init__(self, connection: Connection, name: str, routes: Router) -> None:
        Endpoint.__init__(self, connection, name)
        self.router = routes
        if self.settings.timing is not None:
            self.clock = Pacer(self, self.executor, connection)
        if self.settings.wait == "poll":
            self.poll = connection.group.poller()
        self._strict = self.settings.check == "strict"
        self.allows_inline = not self._strict and self.clock is None
        self.bound: list[Any] | None = None  # plans that may run inline
        self.headers_seen = 0  # grows whenever one of `headers` changes

        # For the call that is running.
        self.layout, self.header_layout, self.records = Layout(), Layout(), Layout()
        self.records.even(self.size, self.size, 24, False, True)  # three words from each rank
        self.sent, self.received = nd.zero_words(3 * self.size), nd.zero_words(3 * self.size)
        self.dims = nd.zero_words(64)  # NumPy's most dimensions
        self.headers: list[Header | None] = [None] * (self.size + 1)  # each root's last; a spare

        self._sweep_at = _SWEEP_FROM
        self._calls = self._moves = self._began_ns = self._watched = 0
        self._polled_at = 0.0
        self._in_background = False
        progress.register(self)

    def start_thread(self) -> None:
        """On the virtual clock requests overlap as it is, and the thread's time would count."""
        if self.settings.progress == "thread" and not (self.clock and self.clock.is_virtual):
            self._heed_faults()  # which makes now what two threads could otherwise both make
            self.driver = Driver(self, self.connection.link)
            progress.register(self)

    def seize(self) -> bool:
        """At exit: take it over, or return false while another thread is still inside."""
        self.allows_inline = False  # so that such a thread comes to its chores
        if self.driver is not None:
            if not self.driver.recall(_RECALL_SECONDS):
                return False
            progress.dismiss_thread(self)
            if self.has_work() and self.shut is None:
                progress.enlist(self)
        if self.busy and self.thread != system.thread():
            return False
        self.busy, self.thread = False, system.thread()
        return True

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
        return call if self.clock is None else self.clock.request(call)

    def make(self, call: Any, blocking: bool) -> Any:
        """`call` or `start`. What is no call is the result of one that has run inline."""
        if isinstance(call, Call):
            return self.call(call) if blocking else self.start(call)
        if blocking:
            return call
        request = system.new(Call)
        request.value, request.done = call, True
        return request

    def refuse(self, name: str, error: BaseException) -> None:
        """Even a refused collective takes a number, or our next would pair with our peers' last."""
        if self.begun or interrupts.is_interrupt(error):
            self.recall()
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

    def mark(self, signature: Signature) -> None:
        """Take a number, and do nothing. The queue must be empty."""
        self.admit()
        try:
            self.occupy()
            self.log.append(signature, None, 0)
            self.leave()
        except BaseException as error:
            self.quit(error)
            raise

    def _submit(self, call: Call, blocking: bool) -> None:
        self.admit()
        try:
            self.occupy()
            if self._failed:
                self.faults.require_health()
            if self.clock is not None:
                self.clock.begin(call)
            if not blocking and self.driver is not None:
                self.driver.defer()
            self._calls += 1
            chores = self._troubled or self.executor.is_rung() or not self._calls & CHORES_MASK
            if call.signature is None:
                if chores:
                    self._do_chores(call)
                if not self.drive(call):
                    self._keep(call)
            else:
                self._enqueue(call)
                if chores:
                    self._do_chores(call)
                self._run_queue(blocking and not self._kept)
            if not call.done or call.error is not None:
                call.worker = self
                if blocking and not call.done:
                    progress.await_any([self], [call], None, True)
                    self._drop_finished()
            if self.clock is not None:
                self.clock.end(call, blocking)
            self.leave()
        except BaseException as error:
            self.quit(error)
            raise
        if call.refusal is not None:
            if call.error is not None:  # a failure shows at the next call
                self.note_reported(call.error)
            raise call.refusal

    def _enqueue(self, call: Call) -> None:
        assert call.signature is not None
        if self.begun:
            self._started = self.executor.number = self.log.last()
        else:
            self.begun = True
            call.digest = self.log.append(call.signature, call.signed, call.omitted)
        call.number = self.log.last()
        if self._last is None:
            self._first = call
        else:
            self._last.next = call
        self._last, self.begun = call, False
        if self._strict:
            call.script = self._after_meeting(call.script or self.steps_of(call))
        if self.clock is not None:
            call.script = self.clock.around(call, call.script or self.steps_of(call))

    def _do_chores(self, call: Call) -> None:
        """Heed control messages, and advance the work that this call will not wait for."""
        progress.heed_eviction()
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
        if not self._calls & CHORES_MASK:
            self._advance_others()
            progress.advance_others(self.listed, False)

    def polled_in_vain(self) -> None:
        """The caller may be in a loop that is as good as a wait, so do what a wait would."""
        if not self._calls & CHORES_MASK:
            self.matcher().take_in()
            self._run_queue(False)

    def _keep(self, call: Call) -> None:
        self._others.append(call)
        self._kept += 1
        if self._kept > self._sweep_at:  # nobody may ever wait for these
            unfinished = [other for other in list(self._others) if not self.drive(other)]
            if not self._failed:
                self._others, self._kept = deque(unfinished), len(unfinished)
                self._sweep_at = 2 * self._kept + _SWEEP_FROM

    # Hooks.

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
        self.start_barrier(self.router.route("barrier", None, router.NO_OP, 0, "meeting"))
        while not self.executor.run():
            yield None

    def start_barrier(self, route: Route) -> None:
        self.header_layout.even(1, 0, 1, True, True)
        self.executor.start(route.program_at(0), self.header_layout, None, None, 0)

    # Progress.

    def advance(self, patient: bool) -> bool:
        self.wake_at = 0.0
        if self._failed:
            return False
        self._advance_others()
        if self._first is not None:
            self._run_queue(patient and not self.serving and not self._kept)
        before, self._moves = self._moves, self.executor.moves() + self._other_moves()
        return before != self._moves

    def _advance_others(self) -> None:
        try:
            if self._matcher is not None and not self._failed:
                self._matcher.advance()
            if self.serving and not self._failed:
                self.server.serve()
        except BaseException as error:
            self.abandon(error)
            raise
        if self.hooked:
            self._drive_hooked()
        self._drop_finished()

    def _drive_hooked(self) -> None:
        """Any other send or receive is finished only in its turn, or by a wait for it."""
        for call in list(self.hooked):
            if not call.number:
                self.drive(call)

    def _drop_finished(self) -> None:
        while self._kept and self.drive(self._others[0]) and not self._failed:
            self._others.popleft()
            self._kept -= 1

    def _other_moves(self) -> int:
        moves = 0 if self._matcher is None else self._matcher.lane.moves()
        return moves + self.server.lane.moves() if self.serving else moves

    def _run_queue(self, patient: bool) -> None:
        executor = self.executor
        executor.patient = patient
        while self._first is not None and not self._suspicious:
            call = self._first
            if call.number != self._started:
                self._started = executor.number = call.number
                executor.signature = call.digest
                self._began_ns = 0 if executor.log is None or self.clock else system.now_ns()
            if not self.drive(call) or self._failed:
                break
            if executor.log is not None and self._began_ns and call.signature is not None:
                index, tag, now = call.signature.name_index, executor.log_tag, system.now_ns()
                executor.log.note(tag, "call", index, 0, self._began_ns, now, call.number)
            if call.next is None:
                self._first = self._last = None
            else:
                self._first, call.next = call.next, None

    def drive(self, call: Call) -> bool:
        """Whether the call is now done."""
        if call.done:
            return True
        try:
            if not (call.advance() if call.script is None else self._resume(call)):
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
            call.release()
            if call.hooks is not None:
                call.call_hooks()
        return True

    def _resume(self, call: Call) -> bool:
        assert call.script is not None
        try:
            self.delay(next(call.script) or 0.0)
        except StopIteration as stop:
            call.value = stop.value
            return True
        return False

    def delay(self, until: float) -> None:
        if until and not 0 < self.wake_at < until:
            self.wake_at = until

    def doze(self, seconds: float) -> bool:
        if not self.one_memory or self.link is None:
            return False
        self.link.doze(seconds)
        return True

    def advance_in_background(self, looks: bool) -> bool:
        link = self.connection.link
        if link is not None and (self._kept or self.serving):  # which must not wait for a plan
            link.linger = min(link.linger, _LOOK_SECONDS)
        self._in_background = True
        try:
            moved = self.advance(False)
            if (looks or self.hooked) and system.now() > self.looked_at + _LOOK_SECONDS:
                self.look(list(self.hooked))
        finally:
            self._in_background = False
        return moved

    def is_woken_by_peers(self) -> bool:
        wakes = self.one_memory and self.link is not None and not self.wake_at
        return wakes and not (self._first is not None and self._first.polls)

    def spins(self) -> int:
        """How often a blocking call may look for a message before it joins the other work."""
        return _SPINS if self.allows_inline and not (self.crowded or self.has_work()) else 0

    def make_room(self) -> None:
        if self.link is not None and not self._failed and self.link.is_written_to(channel.MESSAGES):
            self.matcher().take_in()
            self.matcher().advance()  # answers may be waiting for room too

    def look(self, awaited: list[Call]) -> None:
        self.looked_at = system.now()
        if self._failed:
            self._fail(awaited)
            return
        if not self._in_background:
            self.connection.group.poller()()  # for the user's own requests
            self.connection.group.catch_up()
        self.matcher().take_in()
        mine = [call for call in awaited if call.worker is self and not call.done]
        ended = [call for call in mine if not call.number and self.drive(call)]  # by what just came
        if ended or self._failed:
            return
        watched = self._first
        if mine and not any(call.number for call in mine):
            # Of several, any one will do, so watch one that a peer can still complete.
            hopeful = [call for call in mine if not self.faults.monitor.is_hopeless(call)]
            watched = (hopeful or mine)[0]
        if watched is not None and not watched.serial:
            watched.serial = self._watched = self._watched + 1
        moves = self.executor.moves() if watched is self._first else self._other_moves()
        self.faults.look(watched, moves, bool(mine), self.wake_at > 0)
        self._heed_faults()
        if mine and not self._failed and self.faults.monitor.waited > _RELIEVE_SECONDS:
            self._relieve(watched)

    def _fail(self, calls: list[Call]) -> None:
        """In case an interrupt kept `drop_calls` from them."""
        for call in calls:
            if call.worker is self and not call.done:
                self.end_call(call, self.faults.cause)

    def _relieve(self, watched: Any) -> None:
        """A receive waits for one sender, and need not make room for the long messages of all."""
        source = channel.ANY
        if isinstance(watched, Posted) and not watched.is_send():
            receive = watched
            source = receive.source
        self.matcher().relieve(source, not watched.traits() & calllog.CLOSES)

    # Ending, and beginning again.

    def is_quiet(self) -> bool:
        """Whether this rank needs nothing more of its peers, nor they of it."""
        self._advance_others()
        return self.one_memory and not self.has_work() and self.are_lanes_idle()

    def restart(self, first_void_call: int, count: int) -> None:
        Endpoint.restart(self, first_void_call, count)
        self.headers = [None] * (self.size + 1)
        self.headers_seen += 1

    def dismantle(self) -> None:
        self.bound = None
        Endpoint.dismantle(self)
