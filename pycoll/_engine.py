"""Runs one communicator's calls in order."""

from __future__ import annotations

import contextlib
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pycoll import _ledger, _progress
from pycoll._connect import Connection
from pycoll._faults import Faults
from pycoll._ledger import Ledger
from pycoll._monitor import Monitor
from pycoll._notices import Bulletin
from pycoll._protocols import Call, LateError, Service
from pycoll._routing import Route, Router
from pycoll.errors import Error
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
        self.faults = Faults(self)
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
        self.shut: str | None = None  # why no call may be made any more
        self.wake_at: float | None = None
        self.running: Request[Any] | None = None
        self._awaited: list[Request[Any]] = []
        self._patient = self.on_futex = False
        self._moves = self._thread = 0

    @property
    def current(self) -> int:
        """The first call that this rank has not finished."""
        head = self.queue[0]._entry if self.queue else None
        return head.number if head else self.ledger.count + 1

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
        blocked = self.queue or self._detours or self.faults.failure or self.shut
        self.gate[DETOUR] = bool(blocked or self.bulletin.troubled)
        self.gate[BUSY] = 0

    @contextlib.contextmanager
    def awaiting(self, requests: list[Request[Any]]) -> Iterator[None]:
        self.enter()
        self._awaited = requests
        try:
            yield
        except BaseException as error:  # Ctrl-C, which may have cut a step short
            self.faults.abandon(error)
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

    # Making calls.

    def call(self, prepare: Callable[..., Call], *arguments: Any) -> Any:
        """Make a blocking collective call. `prepare(engine, *arguments)` checks its arguments."""
        self.enter()
        try:
            request, refusal = self._submit(prepare, arguments)
            if refusal is None:
                return self.finish(request)
            with contextlib.suppress(Error):  # a failure shows at the next call
                self.finish(request)
        finally:
            self.leave()
        raise refusal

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
            self.faults.glance()
            self.faults.require_health()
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
            self.faults.abandon(error)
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
        if self.faults.cause is not None:
            self.faults.require_health()
        try:
            signature, work, refusal = prepare(self, *arguments)
        except Exception as error:
            # Even a refused call takes a number, or our next would pair with our peers' last.
            name = arguments[0] if arguments and isinstance(arguments[0], str) else prepare.__name__
            self.ledger.append(_ledger.refusal(name, error))
            self.bulletin.poll()
            self.faults.tell("stalled")
            raise
        entry = self.ledger.append(signature)
        if self.settings.check == "strict":
            work = self._after_barrier(work)
        if self.clock:
            work = self.clock.around(work)
        if self.profiler.active:
            work = self.profiler.around(signature.name, entry, work)
        self.queue.append(request := Request(self, work, entry.text, entry))
        self.faults.glance()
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
            self.on_futex = self.topology.one_memory and route.job.local
            observer = profiler.from_schedule if observed else None
            return self.executor.run(route.job, layout, source, result, clock, observer)
        assert self.core and self.running and self.running._entry
        self.core.start(route.program, source, result, layout, self.running._entry.number)
        return self.resume()

    def resume(self) -> Work[None]:
        """Go on with the plan that the compiled executor has started."""
        assert self.core
        self.on_futex = self.topology.one_memory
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
            self.faults.abandon(error)
            if not isinstance(error, Exception):
                raise
        finally:
            if not held:
                self.leave()
        before, self._moves = self._moves, self.plan_moves() + self.service_moves()
        return before != self._moves

    def doze(self, seconds: float) -> bool:
        if not (self.core and self.queue and self.on_futex and not self._serving()):
            return False
        self.core.doze(seconds)
        return True

    def _ring(self, peer: int) -> None:
        if self.core and peer in self.executor.neighbours:
            self.core.ring(peer)

    def _serving(self) -> bool:
        return bool(self.errands) or any(service.active for service in self.services)

    def plan_moves(self) -> int:
        return self.link.moves + (self.core.moves if self.core else 0)

    def service_moves(self) -> int:
        return sum([service.moves for service in self.services])

    def _step(self, patient: bool) -> None:
        if self.faults.failure:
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
        if (queue or self.errands) and time.monotonic() > self.faults.looked_at + _LOOK_SECONDS:
            self.faults.look(self._awaited)

    def _drive(self, request: Request[Any]) -> bool:
        """Whether the request is now done."""
        try:
            wake_at = next(request._work)
        except StopIteration as stop:
            request._value, request._done = stop.value, True
        except LateError as late:
            request._error, request._done = late.args[0], True
        except ForeignMessageError as foreign:
            self.on_futex = False
            self.bulletin.note(foreign.peer, [foreign.entry] if foreign.entry else [])
            self.monitor.suspect()
        except UnreadablePeerError as lost:
            self.on_futex = False
            request._work = self.faults.mourn(lost.peer)
        else:
            if wake_at is not None:
                self.wake_at = wake_at if self.wake_at is None else min(wake_at, self.wake_at)
        return request._done

    def drop_requests(self, error: BaseException) -> None:
        """End every open request with this error."""
        for request in (*self.queue, *self.errands):
            if not request._done:
                request._error, request._done = error, True
                request._work.close()  # or its clean-up would run whenever it is collected
        self.queue.clear()
        self.errands, self.running, self.wake_at = [], None, None
        self.gate[DETOUR] = 1
