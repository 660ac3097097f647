# mypy: no-warn-return-any
"""exchange and exchange_object: messages whose receivers do not know their senders.

A collective tells each rank who sends to it (`collectives/exchange.py`). The parts are ordinary
messages, with a tag that no other receive matches.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from pycoll._calls import collective, inline, messages, scalars
from pycoll._calls.collective import Collective
from pycoll._calls.messages import Receive, Send
from pycoll._runtime import matcher, router
from pycoll._runtime.call import Call, LateError
from pycoll._runtime.engine import Engine
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll._util.interrupts import is_interrupt
from pycoll._util.ndarrays import Array
from pycoll.collectives import exchange as algorithm
from pycoll.collectives.neighbours import Neighbours
from pycoll.transport import pickled, typemaps

_AHEAD_NBYTES = algorithm.AHEAD_NBYTES
_SOURCE_AT, _DEST_MASK = 32, (1 << 31) - 1  # in a notice


class Parts(Call):
    """A rank's sends and receives. They all start at once, and are then awaited in turn."""

    def __init__(self) -> None:
        super().__init__()
        self.sent = self.received = self.nbytes = 0  # how many are done, and the bytes given
        self.started = False
        self.late: Any = None  # the first error of a receive

    def bind(self, engine: Engine, name: str) -> None:
        self.engine, self.name, self.tag = engine, name, matcher.PRIVATE - engine.log.last()
        self.dests: list[int] = []
        self.items: list[Any] = []  # for each, a packed array of numbers or else its `Send`
        self.sends: list[Send] = []
        self.receives: list[Receive] = []

    def add(self, dest: int, x: Any) -> None:
        self.dests.append(dest)
        self.items.append(x if nd.is_simple(x) else self.send_of(dest, x))

    def send_of(self, dest: int, x: Any) -> Send:
        return messages.send(self.engine, x, dest, self.tag, True, False)

    def send_ahead(self) -> None:
        """The short parts, so that they take no round of their own."""
        ahead = None
        for index in range(len(self.dests)):
            dest, item = self.dests[index], self.items[index]
            if nd.is_array(item) and inline.send(self.engine, item, dest, self.tag) is None:
                continue
            send = self.send_of(dest, item) if nd.is_array(item) else item
            self.sends.append(send)
            nbytes = 0 if send.payload is None else typemaps.nbytes(send.payload)
            self.nbytes += nbytes
            if nbytes <= _AHEAD_NBYTES:
                ahead = ahead or _start_for(self)
                ahead.sends.append(send)
        if ahead is not None:
            self.engine.call(ahead)

    def expect(self, source: int) -> None:
        receive = system.new(Receive)
        receive.engine, receive.is_blocking, receive.with_status = self.engine, True, False
        receive.want(source, self.tag)
        receive.posted_at = -1.0  # for injected timing: a part does not wait for its receive
        self.receives.append(receive)

    def advance(self) -> bool:
        if not self.started:
            self.started, self.value = True, {}
            for send in self.sends:
                if not send.started:
                    send.start()
            for receive in self.receives:
                receive.start()
        while self.received < len(self.receives) and self._take(self.receives[self.received]):
            self.received += 1
        while self.sent < len(self.sends) and self._is_sent(self.sends[self.sent]):
            self.sent += 1
        if self.received < len(self.receives) or self.sent < len(self.sends):
            return False
        if self.engine.observer is not None:
            for part in (*self.sends, *self.receives):
                self.engine.observer.include(self, part)
        if self.late is not None:
            raise LateError(self.late)
        return True

    def _is_sent(self, send: Send) -> bool:
        return send.advance()

    def _take(self, receive: Receive) -> bool:
        try:
            if not receive.advance():
                return False
            self.value[receive.source] = receive.value
        except LateError as late:  # the other parts must still move, or their ranks would wait
            if is_interrupt(late.args[0]):
                raise
            self.late = self.late or late.args[0]
        return True

    def release(self) -> None:
        self.items, self.sends, self.receives, self.script = [], [], [], None

    def text(self) -> str:
        return f"{self.name}()"

    def own_nbytes(self) -> int:
        return self.nbytes

    def outgoing(self) -> tuple[int, int] | None:
        return _longest_to_another_host(self.sends)

    def _awaited(self) -> Call | None:
        if self.received < len(self.receives):
            return self.receives[self.received]
        return self.sends[self.sent] if self.sent < len(self.sends) else None

    def awaited_peers(self) -> Collection[int]:
        part = self._awaited()
        return () if part is None else part.awaited_peers()

    def is_receive(self) -> bool:
        return self.received < len(self.receives)


class _Start(Call):
    """It starts some sends, and waits for none."""

    name: str
    sends: list[Send]

    def advance(self) -> bool:
        for send in self.sends:
            send.start()
        return True

    def text(self) -> str:
        return f"{self.name}()"

    def outgoing(self) -> tuple[int, int] | None:
        return _longest_to_another_host(self.sends)


def _longest_to_another_host(sends: list[Send]) -> tuple[int, int] | None:
    """Of those that have yet to start."""
    longest = None
    for send in sends:
        topology, message = send.engine.topology, send.outgoing()
        if topology.places[send.dest] != topology.places[send.engine.rank] and not send.started:
            if message is not None and (longest is None or message[1] > longest[1]):
                longest = message
    return longest


def _start_for(parts: Parts) -> _Start:
    call = system.new(_Start)
    call.name, call.sends = parts.name, []
    return call


class Notices(Collective):
    """Among many ranks. Its value is the ranks that send to this one."""

    def bind(self, engine: Engine, name: str, dests: list[int]) -> None:
        self.open(engine, engine.router.untyped(name, 0), None)
        self.held = [engine.rank << _SOURCE_AT | dest for dest in dests]
        self.rounds = algorithm.rounds(engine.rank, engine.size)[::-1]
        self.room = algorithm.ROUND_WORDS

    def advance(self) -> bool:
        while self.rounds:
            if self.phase == collective.START:
                self._start_round()
                self.phase = collective.HEADER
            if not self.engine.executor.run():
                return False
            if self.phase == collective.HEADER and self._start_rest():
                self.phase = collective.DATA
                continue
            self.held += self.output[1 : 1 + nd.words(self.output, 0)[0]].tolist()
            self.rounds.pop()
            self.phase = collective.START
        self.value = sorted([notice >> _SOURCE_AT for notice in self.held])
        return True

    def _start_round(self) -> None:
        rank, size, distance = self.engine.rank, self.engine.size, self.rounds[-1].distance
        staying: list[int] = []
        going: list[int] = []
        for notice in self.held:
            hops = algorithm.hops(rank, notice & _DEST_MASK, size, distance)
            (going if hops else staying).append(notice)
        self.held, self.source = staying, nd.zero_words(max(1 + len(going), self.room))
        for index, word in enumerate((len(going), *going)):
            nd.words(self.source, 0)[index] = word
        self.output = nd.zero_words(self.room)
        self._pass(self.source[: self.room], self.output)

    def _start_rest(self) -> bool:
        """False if all notices have fitted the first messages."""
        first, words = self.output, 1 + nd.words(self.output, 0)[0]
        if words > self.room:
            self.output = nd.zero_words(words)
            self.output[: self.room] = first
        elif len(self.source) == self.room:
            return False
        self._pass(self.source[self.room :], self.output[self.room :])
        return True

    def _pass(self, sent: Array, received: Array) -> None:
        engine, (_, ahead, behind) = self.engine, self.rounds[-1]
        peers = Neighbours((ahead,) if len(sent) else (), (behind,) if len(received) else (), 1)
        program = engine.router.among_neighbours("exchange", None, router.NO_OP, peers).program(0)
        engine.scratch.layout.among(1, [len(sent)], [len(received)], 8)
        engine.executor.start(program, engine.scratch.layout, sent, received, 0)


def prepare(engine: Engine, name: str, given: Any) -> Parts:
    """It checks every part, and sends none."""
    if type(given) is not dict and not isinstance(given, Mapping):
        raise TypeError(
            f"{name} takes a dict of parts by their destinations, which may be empty; "
            f"this is of type {type(given).__name__}"
        )
    call, are_ints = system.new(Parts), True
    call.bind(engine, name)
    for key, x in (given if name == "exchange" else _pickles_of(given)).items():
        are_ints &= type(key) is int
        dest = messages.peer_of(engine, key, "dest")
        if dest >= 0:  # as against MPI.PROC_NULL
            call.add(dest, x)
    if not (are_ints or len(set(call.dests)) == len(call.dests)):
        raise ValueError(f"{name} has several parts for one rank among {sorted(call.dests)}")
    return call


def _pickles_of(objects: Any) -> dict[Any, Any]:
    made = {key: pickled.dump(value, messages.MOST_BUFFERS) for key, value in objects.items()}
    if pickled.reuse_memory(list(made.values())):
        return {key: pickled.dump(value, 0) for key, value in objects.items()}
    return made


def run(engine: Engine, parts: Parts) -> dict[int, Any]:
    try:
        parts.send_ahead()
        if engine.size <= algorithm.FEW_RANKS:
            _expect_by_bits(engine, parts)
        else:
            notices = system.new(Notices)
            notices.bind(engine, parts.name, parts.dests)
            for source in engine.call(notices):
                parts.expect(source)
    except BaseException as error:
        engine.fail_if_cut_short(error)
        raise
    return engine.call(parts)


def _expect_by_bits(engine: Engine, parts: Parts) -> None:
    route, one, bits, everyone = engine.router.untyped(parts.name, 0), 1, 0, None
    for dest in parts.dests:
        bits |= one << dest
    if inline.exchange(engine, route, bits, True) is inline.MISSED:
        everyone = engine.call(scalars.share(engine, route, bits))
    for peer in range(engine.size):
        records = nd.words(engine.scratch.received, 0)
        bits = records[3 * peer + 1] if everyone is None else everyone[peer]
        if bits >> engine.rank & 1:
            parts.expect(peer)
