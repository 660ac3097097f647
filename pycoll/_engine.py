"""Runs one communicator's calls in order, and fails them all together when one cannot finish."""

from __future__ import annotations

import contextlib
import copy
import threading
import time
import traceback
from array import array
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from pycoll import _ledger, _progress
from pycoll._connect import Connection
from pycoll._ledger import Ledger
from pycoll._monitor import Monitor
from pycoll._notices import PERSISTENT, Bulletin, Failure, Notice
from pycoll._protocols import Call, Channel, LateError, Service
from pycoll._routing import Route, Router
from pycoll.errors import Error, MismatchError
from pycoll.profiling import Profiler
from pycoll.requests import Request
from pycoll.transport.compiled import core
from pycoll.transport.executor import Executor, check
from pycoll.transport.mailbox import NOTICE_TAG, Mailbox
from pycoll.transport.mpi import MpiLink, require_main_thread
from pycoll.transport.signals import Array, ForeignMessageError, UnreadablePeerError, Work
from pycoll.transport.tiling import Layout

T = TypeVar("T")

BUSY, DETOUR = 0, 1  # the gate's words; the compiled shortcuts run only while both are zero
_LOOK_SECONDS = 0.001  # between looks for trouble during a wait
_GLANCE_SECONDS = 0.05  # between looks when nothing waits
_TRACEBACK_LENGTH = 3000


class Engine:
    def __init__(self, connection: Connection, name: str) -> None:
        self.name, self.comm = name, connection.comm
        self.settings, self.topology = connection.settings, connection.topology
        self.rank, self.size = self.comm.rank, self.comm.size
        self.crowded = self.topology.crowded
        self.router = Router(self.rank, self.topology, self.settings, connection.tuning)
        self.token = connection.token

        shared = connection.shared
        self.core = connection.executor
        ledgers = {peer: Ledger(annex) for peer, annex in shared.annexes.items()} if shared else {}
        self.ledger = ledgers.pop(self.rank) if shared else Ledger()
        self.bulletin = Bulletin(Mailbox(self.comm, NOTICE_TAG), self.rank, self._ring)
        self.link = MpiLink(self.comm, self.bulletin.gave_up)
        self.executor = Executor(self.link, self.core if ledgers else None, frozenset(ledgers))
        if self.core and not self.topology.one_memory:
            self.core.set_gateway(self.link)
        self.monitor = Monitor(self, ledgers, shared.pids if shared else [])
        self.services: list[Service] = []

        self.profiler = Profiler(self)
        self.clock = connection.clock
        if self.clock:
            self.clock.on_delay = self.profiler.note_delay

        self.gate = array("Q", [0, 0])
        self._detours: set[str] = set()
        self.detour("settings", self.settings.check == "strict" or self.clock is not None)
        self.queue: deque[Request[Any]] = deque()  # collectives; only the first runs
        self.errands: list[Request[Any]] = []  # everything else
        self.guards: list[int] = []
        self.failure: Failure | None = None
        self.cause: BaseException | None = None  # the failure as this rank raises it
        self.cause_reported = False
        self.shut: str | None = None  # why no call may be made any more
        self.wake_at: float | None = None
        self.running: Request[Any] | None = None
        self._awaited: list[Request[Any]] = []
        self._patient = self._on_futex = False
        self._moves = self._thread = 0
        self._looked_at = 0.0

    # Entering and leaving.

    def detour(self, reason: str, holds: bool) -> None:
        """While any reason holds, every call goes through Python."""
        if holds:
            self._detours.add(reason)
            self.gate[DETOUR] = 1
        else:
            self._detours.discard(reason)

    def enter(self) -> None:
        thread = threading.get_ident()
        if self.shut:
            raise Error(f'communicator "{self.name}" {self.shut}')
        if thread != self._thread:
            require_main_thread()
        gate = self.gate
        # Python switches threads only at calls and loops, so nothing comes between these lines.
        if gate[BUSY]:
            raise Error(
                f'communicator "{self.name}" is already in a call, in another thread or around '
                "this callback; give each thread its own with comm.dup()"
            )
        gate[BUSY] = 1
        self._thread = thread

    def leave(self) -> None:
        open_work = self.queue or self.errands or any(s.active for s in self.services)
        if open_work and not self.shut:
            _progress.this_thread.workers[self] = None
        else:
            _progress.this_thread.workers.pop(self, None)
        blocked = self.queue or self._detours or self.failure or self.shut or self.bulletin.troubled
        self.gate[DETOUR] = bool(blocked)
        self.gate[BUSY] = 0

    @contextlib.contextmanager
    def awaiting(self, requests: list[Request[Any]]) -> Iterator[None]:
        self.enter()
        self._awaited = requests
        try:
            yield
        except BaseException as error:  # Ctrl-C, which may have cut a step short
            self.abandon(error)
            raise
        finally:
            self._awaited = []
            self.leave()

    def dismantle(self) -> None:
        """Once every rank has left. Memory goes back now, not at some later garbage collection."""
        for errand in self.errands:
            errand._done = errand._done or self._drive(errand)
            if not errand._done:
                closed = Error(f'communicator "{self.name}" was closed during {errand._text}')
                errand._error, errand._done = closed, True
        self.comm.Free()
        del (
            self.executor,
            self.profiler,
            self.link,
            self.router,
            self.monitor,
            self.ledger,
            self.bulletin,
        )
        self.core, self.services, self.errands = None, [], []

    def require_health(self) -> None:
        if self.cause is None:
            return
        self.cause_reported = True
        if isinstance(self.cause, MismatchError) or type(self.cause).__module__ == "pycoll":
            raise copy.copy(self.cause)
        summary = "".join(traceback.format_exception_only(self.cause)).strip()
        raise Error(f'communicator "{self.name}" has failed: {summary}') from self.cause

    def reported(self, error: BaseException) -> None:
        self.cause_reported |= error is self.cause

    # Making calls.

    def call(self, prepare: Callable[..., Call], *arguments: Any) -> Any:
        """Make a blocking collective call. `prepare(engine, *arguments)` checks its arguments."""
        self.enter()
        try:
            request, refusal = self._submit(prepare, arguments)
            result = self.finish(request)
        finally:
            self.leave()
        if refusal:
            raise refusal
        return result

    def start(self, prepare: Callable[..., Call], *arguments: Any) -> Request[Any]:
        self.enter()
        try:
            request, refusal = self._submit(prepare, arguments)
            self.advance(True, False)
        finally:
            self.leave()
        if refusal:
            raise refusal
        return request

    def errand(
        self, blocking: bool, prepare: Callable[..., Request[T]], *arguments: Any
    ) -> Request[T]:
        """Start something that is not a collective, and if `blocking`, finish it."""
        self.enter()
        try:
            self._glance()
            self.require_health()
            request = prepare(*arguments)
            self.errands.append(request)
            if blocking:
                self.finish(request)
            else:
                self.advance(True, False)
            return request
        finally:
            self.leave()

    def finish(self, request: Request[T]) -> T:
        """Wait for a request, from inside the engine."""
        self._awaited = [request]
        try:
            _progress.wait((self,), lambda: request._done)
        except BaseException as error:
            self.abandon(error)
            raise
        finally:
            self._awaited = []
        return request._result()

    def adopt(self, work: Work[T]) -> T:
        """Finish a call that a compiled shortcut has numbered and begun."""
        entry = self.ledger.entry(self.ledger.count)
        assert entry
        self.gate[BUSY] = 0
        self.enter()
        try:
            self.queue.append(request := Request(self, work, entry.text, entry))
            return self.finish(request)
        finally:
            self.leave()
            self.gate[BUSY] = 1

    def _submit(
        self, prepare: Callable[..., Call], arguments: tuple[Any, ...]
    ) -> tuple[Request[Any], Exception | None]:
        if self.cause is not None:
            self.require_health()
        try:
            signature, work, refusal = prepare(self, *arguments)
        except Exception as error:
            # Even a refused call takes a number, or our next would pair with our peers' last.
            name = arguments[0] if arguments and isinstance(arguments[0], str) else prepare.__name__
            self.ledger.append(_ledger.refusal(name, error))
            self.bulletin.poll()
            self.tell("stalled")
            raise
        entry = self.ledger.append(signature)
        if self.settings.check == "strict":
            work = self._after_barrier(work)
        if self.clock:
            work = self.clock.around(work)
        if self.profiler.active:
            work = self.profiler.around(signature.name, entry, work)
        self.queue.append(request := Request(self, work, entry.text, entry))
        self._glance()
        return request, refusal

    def _after_barrier(self, work: Work[T]) -> Work[T]:
        yield from self.barrier(header=True)
        return (yield from work)

    # Running plans.

    def run(
        self, route: Route, layout: Layout, source: Array | None, result: Array | None
    ) -> Work[None]:
        profiler, clock = self.profiler, None if route.is_header else self.clock
        observed = profiler.active and not route.is_header
        if route.program is None or clock or (observed and profiler.needs_python):
            self._on_futex = self.topology.one_memory and route.job.local
            observer = profiler.from_schedule if observed else None
            return self.executor.run(route.job, layout, source, result, clock, observer)
        assert self.core and self.running and self.running._entry
        self.core.start(route.program, source, result, layout, self.running._entry.number)
        return self.resume()

    def resume(self) -> Work[None]:
        """Go on with the plan that the compiled executor has started."""
        assert self.core
        self._on_futex = self.topology.one_memory
        while (status := self.core.run(self._patient)) != core.DONE:
            check(status, self.core.culprit)
            yield None if status == core.BLOCKED else 0.0

    def barrier(self, header: bool = False) -> Work[None]:
        route = self.router.route("barrier", cargo="header" if header else "arrays")
        yield from self.run(route, Layout.of([0]), None, None)

    # Progress.

    def advance(self, held: bool, patient: bool) -> bool:
        if not held:
            if self.gate[BUSY]:
                return False
            if self._thread != threading.get_ident() or self.shut:
                _progress.this_thread.workers.pop(self, None)
                return False
            self.enter()
        try:
            self._step(patient)
        except BaseException as error:
            self.abandon(error)
            if not isinstance(error, Exception):
                raise
        finally:
            if not held:
                self.leave()
        before, self._moves = self._moves, self._plan_moves() + self._service_moves()
        return before != self._moves

    def doze(self, seconds: float) -> bool:
        if not (self.core and self.queue and self._on_futex and not self._serving()):
            return False
        self.core.doze(seconds)
        return True

    def _serving(self) -> bool:
        return bool(self.errands) or any(service.active for service in self.services)

    def _plan_moves(self) -> int:
        return self.link.moves + (self.core.moves if self.core else 0)

    def _service_moves(self) -> int:
        return sum([service.moves for service in self.services])

    def _step(self, patient: bool) -> None:
        if self.failure:
            return
        self.wake_at = None
        serving = self._serving()
        self._patient = patient and not serving
        if serving:
            for service in self.services:
                service.serve(stalled=False)
            self.errands = [errand for errand in self.errands if not self._drive(errand)]
        queue = self.queue
        while queue and not self.monitor.suspects:
            request = queue[0]
            if request is not self.running:
                assert request._entry
                self.running = request
                number, digest, text = request._entry
                self.link.begin(number, digest, text.encode())
                if self.core:
                    self.core.signature = digest
            if not self._drive(request):
                break
            self.running = None
            queue.popleft()
        if (queue or self.errands) and time.monotonic() > self._looked_at + _LOOK_SECONDS:
            self._look()

    def _drive(self, request: Request[Any]) -> bool:
        """Whether the request is now done."""
        try:
            wake_at = next(request._work)
        except StopIteration as stop:
            request._value, request._done = stop.value, True
        except LateError as late:
            request._error, request._done = late.args[0], True
        except ForeignMessageError as foreign:
            self._on_futex = False
            self.bulletin.note(foreign.peer, [foreign.entry] if foreign.entry else [])
            self.monitor.suspect()
        except UnreadablePeerError as lost:
            self._on_futex = False
            request._work = self._mourn(lost.peer)
        else:
            if wake_at is not None:
                self.wake_at = wake_at if self.wake_at is None else min(wake_at, self.wake_at)
        return request._done

    def _mourn(self, peer: int) -> Work[None]:
        """A peer that gave up says why in a moment. Failing that, it is dead or unreadable."""
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            yield None
        text = f"rank {self.rank} could not read the memory of rank {peer}"
        self.fail(Failure("peer", text, self.current, peer))
        yield None

    # Trouble.

    @property
    def current(self) -> int:
        """The first call that this rank has not finished."""
        head = self.queue[0]._entry if self.queue else None
        return head.number if head else self.ledger.count + 1

    def unheard(self) -> Collection[int]:
        """The peers whose messages the running plan still lacks."""
        needs = self.executor.still_needs() or (self.core.still_needs() if self.core else ())
        near = self.executor.neighbours
        return [peer for peer in needs if peer in near or not self.link.has_message(peer)]

    def has_all_from(self, peer: int, counts: tuple[int, ...]) -> bool:
        pairs = zip(self.services, counts[1:], strict=True)
        return all(service.received[peer] >= count for service, count in pairs)

    @property
    def channels(self) -> list[Channel]:
        return [self.link, *self.services]

    def tell(self, kind: Any, entries: int = 4, **details: Any) -> None:
        notice = Notice(
            kind, self.bulletin.epoch, self.current, self.ledger.recent(entries), **details
        )
        self.bulletin.tell(
            notice._replace(guards=tuple(self.guards)),
            lambda peer: tuple(channel.sent[peer] for channel in self.channels),
        )

    def _ring(self, peer: int) -> None:
        if self.core and peer in self.executor.neighbours:
            self.core.ring(peer)

    def _glance(self) -> None:
        """At the start of a call: take in notices, so that they neither pile up nor go unheeded."""
        now = time.monotonic()
        if (self.core and self.core.answer_doorbell()) or now > self._looked_at + _GLANCE_SECONDS:
            self._looked_at = now
            self.bulletin.poll(PERSISTENT)
        if self.queue and self.bulletin.troubled and (failure := self.monitor.verdict()):
            self.fail(failure)

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        self.bulletin.poll()  # this also drives the user's own MPI requests
        awaited = self._awaited
        while awaited and awaited[-1]._done:
            awaited.pop()
        errand = awaited[-1] if awaited and awaited[-1]._entry is None else None
        request = errand or (self.queue[0] if self.queue else None)
        if request is None:
            failure = self.monitor.verdict()
        else:
            moves = self._service_moves() if errand else self._plan_moves()
            if self.wake_at is not None:
                self.monitor.waited = 0.0  # delayed on purpose
            failure = self.monitor.watch(request, moves, awaited=bool(awaited))
            if self.monitor.waited > _progress.POLL_SECONDS:
                for service in self.services:
                    service.serve(stalled=True)
        if failure:
            self.fail(failure)

    def fail(self, failure: Failure, cause: BaseException | None = None) -> None:
        """Fail every open request, and tell the other ranks. The first cause stays."""
        if self.failure:
            return
        self.failure, self.cause = failure, cause or failure.error(self.rank)
        self.cause_reported = False
        if self.core:
            self.core.abandon()
        self.tell("failed", failure=failure)
        for request in (*self.queue, *self.errands):
            if not request._done:
                request._error, request._done = self.cause, True
        self.queue.clear()
        self.errands, self.running, self.wake_at = [], None, None
        self.gate[DETOUR] = 1

    def abandon(self, error: BaseException, since: int | None = None) -> None:
        """Fail because of an exception on this rank."""
        since = self.current if since is None else since
        if isinstance(error, MismatchError) and self.queue:
            self.fail(Failure("mismatch", str(error), since), error)
        elif not self.failure:
            story = "".join(traceback.format_exception(error)).rstrip()[-_TRACEBACK_LENGTH:]
            text = f'rank {self.rank} failed while using communicator "{self.name}":\n{story}'
            self.fail(Failure("peer", text, since, self.rank), error)
