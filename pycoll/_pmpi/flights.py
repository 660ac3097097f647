"""The transfers that a rank has begun, in the model: when each ends, as stamps come to show it."""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Iterator, Sequence

from pycoll._pmpi.comms import Comm, Comms
from pycoll._pmpi.stamps import GIVEN_UP, MESSAGE, RECEIPT, STEP, Mail, Matcher, Part, Stamp
from pycoll._pmpi.waiting import Waiter
from pycoll._rehearsal.clock import Clock, Message
from pycoll._rehearsal.simulated import journal
from pycoll._rehearsal.timed_rank import TimedRank
from pycoll.timing.model import Cost

Key = tuple[int, int]  # of a collective, within its communicator


class Flights:
    """`offset` is from this rank's clock to rank 0's, in seconds."""

    def __init__(self, comms: Comms, rank: TimedRank, offset: float, mail: Mail) -> None:
        self._comms, self._rank, self._mail, self._offset = comms, rank, mail, offset
        self._model, self._timeline = rank.model, rank.timeline
        context = comms.context
        hosts = context.modelled_hosts(context.members) or ()
        near = frozenset(at for at, host in enumerate(hosts) if host == hosts[context.own_index])
        uplink = rank.board.uplink if rank.board and rank.shares_link else None
        self.clock = Clock(rank.model, rank.rank, near, uplink, offset)
        self.clock.free_at = rank.free_at
        # Taking turns at a link is slow, and pays only where nothing else differs between runs.
        self._takes_turns = (
            uplink is not None and rank.model.is_virtual and not rank.model.cpu_factor
        )
        self.waiter = Waiter(rank, self._serve, context.crowded_here)
        self.matcher = Matcher(self._deliver)
        self._world_ranks = [member.world_rank for member in context.members]
        self._receipts: dict[int, Part] = {}
        self._steps: dict[tuple[int, int, int, int], deque[Stamp]] = {}
        self._running: dict[Part, Iterator[None]] = {}
        self._last: dict[int, Part] = {}  # of the collectives that are open on each communicator
        self.given_up: set[tuple[int, int, int]] = set()

    def cost(self, nbytes: int, place: int) -> Cost:
        return self._model.cost(nbytes, place in self.clock.near)

    def _serve(self) -> bool:
        has_moved = False
        for stamp in self._mail.take():
            has_moved = True
            if stamp.kind == MESSAGE:
                self.matcher.arrive(stamp)
            elif stamp.kind == STEP:
                key = stamp.comm, stamp.tag, stamp.serial, stamp.place
                self._steps.setdefault(key, deque()).append(stamp)
            elif stamp.kind == GIVEN_UP:
                self.given_up.add((stamp.comm, stamp.tag, stamp.serial))
            elif (send := self._receipts.pop(stamp.serial, None)) is not None:
                send.at = stamp.time - self._offset
        has_moved |= self.matcher.ask_wildcards()
        for part in list(self._running) if has_moved or self._takes_turns else ():
            has_moved |= self._advance(part)
        return has_moved

    # Point to point.

    def send(self, part: Part, is_blocking: bool, must_meet: bool, is_buffered: bool) -> None:
        """`must_meet` is for a synchronous send."""
        clock, place, board = self.clock, part.comm.places[part.peer], self.waiter.board
        clock.time = self._timeline.time
        # A receive from any source that is left open takes whichever message really comes first.
        if (board and board.wants_order(place)) or (
            self._takes_turns and clock.queues_for((place,), part.nbytes)
        ):
            self.waiter.take_turn(lambda: self._timeline.time)
            clock.time = self._timeline.time
        stamp = clock.send(place, part.nbytes, "send" if is_blocking else "isend")
        cost = self.cost(part.nbytes, place)
        part.transferring = cost.latency + cost.wire
        if self._rank.journal is not None:
            verb, stream = "send" if is_blocking else "isend", (part.comm.key, part.tag)
            part.entry = journal.Post(verb, self._world_ranks[place], stream, part.nbytes)
            part.actions = journal.Wait(part.entry)
            self._rank.write_down(part.entry)
        self._timeline.reach(clock.time)
        waits = must_meet or not (cost.is_detached or is_buffered)
        if waits:
            self._receipts[part.serial] = part
            part.stamp = Stamp(place, MESSAGE, 0, 0, 0, part.nbytes, stamp)
            self._timeline.start(part)
        else:
            part.at = clock.time
        self._mail.send(
            place, MESSAGE, part.comm.key, part.tag, part.serial * waits, part.nbytes, stamp
        )

    def receive(self, part: Part) -> None:
        if self._rank.journal is not None:
            part.entry = journal.Post("irecv")
            self._rank.write_down(part.entry)
        self.matcher.post(part)
        if not part.done:
            self._timeline.start(part)

    def arrival(self, stamp: Stamp, posted: float = 0.0) -> float:
        return self.clock.arrival(stamp.place, stamp.nbytes, stamp.time, posted)

    def heard_at(self, stamp: Stamp) -> float:
        """When a probe can find its message."""
        return stamp.time - self._offset + self.cost(0, stamp.place).latency

    def _deliver(self, part: Part, stamp: Stamp) -> None:
        cost = self.cost(stamp.nbytes, stamp.place)
        part.at, part.tag, part.nbytes = self.arrival(stamp, part.began), stamp.tag, stamp.nbytes
        part.transferring, part.overhead = cost.latency + cost.wire, cost.receive
        if (entry := part.entry) is not None:
            entry.peer, entry.nbytes = self._world_ranks[stamp.place], stamp.nbytes
            entry.stream, part.actions = (stamp.comm, stamp.tag), journal.Wait(entry)
        if stamp.serial:
            self._mail.send(stamp.place, RECEIPT, 0, 0, stamp.serial, 0, part.at + self._offset)

    def abandon(self, part: Part) -> None:
        """Its end cannot be known. A collective still sends what it owes, as stamps come."""
        if part.kind == "write" and part.stamp is not None:
            self._receipts.pop(part.serial, None)
            part.at = self.arrival(part.stamp)
            return
        if part.kind == "read":
            self.matcher.withdraw(part)
        part.at, part.kind, part.actions, part.overhead = part.began, "", None, 0.0

    # Collectives.

    def start(
        self, part: Part, key: Key, messages: Sequence[Message], number: int, in_order: bool
    ) -> None:
        """If `in_order`, it begins once the last such has ended. `number` is for its records."""
        comm = part.comm
        if self._rank.journal is not None:
            ranks = [self._world_ranks[place] for place in comm.places]
            opening, part.actions = journal.of_schedule(messages, ranks, (comm.key, key))
            self._rank.write_down(opening)
        previous = self._last.get(comm.key) if in_order else None
        if in_order:
            self._last[comm.key] = part
        clock = copy.copy(self.clock)
        clock.time, clock.free_at = 0.0, list(clock.free_at)
        self._running[part] = self._run(part, key, messages, number, clock, previous)
        if not self._advance(part):
            self._timeline.start(part)

    def forget(self, part: Part) -> None:
        """The rank has taken on its time."""
        if self._last.get(part.comm.key) is part:
            del self._last[part.comm.key]

    def _advance(self, part: Part) -> bool:
        if next(self._running[part], True):
            del self._running[part]
        return part not in self._running

    def _run(
        self,
        part: Part,
        key: Key,
        messages: Sequence[Message],
        number: int,
        clock: Clock,
        previous: Part | None,
    ) -> Iterator[None]:
        comm, start = part.comm, part.began
        if previous is not None:
            while not previous.done:
                yield
            start = max(start, previous.at)
            clock.free_at = list(map(max, clock.free_at, previous.free_at or clock.free_at))
        clock.begin_call(start)
        for writes, peer, nbytes in messages:
            place, began = comm.places[peer], clock.time
            if writes:
                if self._takes_turns and clock.queues_for((place,), nbytes):
                    while not self.waiter.has_turn(part, clock.time):
                        yield
                self._mail.send(place, STEP, comm.key, *key, nbytes, clock.send(place, nbytes))
            else:
                while (queue := self._steps.get(where := (comm.key, *key, place))) is None:
                    yield
                stamp = queue.popleft()
                if not queue:
                    del self._steps[where]
                clock.receive(place, stamp.nbytes, stamp.time)
            if number:
                kind, span = "write" if writes else "read", (round(began * 1e9), clock.now_ns())
                self._comms.note(comm, kind, peer, nbytes, *span, number)
        clock.end_call()
        self._rank.overflow += clock.overflow
        if part.at == math.inf:
            part.at, part.transferring = clock.time, clock.time - start - clock.waited
            part.free_at, part.began = clock.free_at, start

    def give_up(self, comm: Comm, key: Key) -> None:
        """This rank goes into MPI's own call, where it answers nobody. So the others must too."""
        if (comm.key, *key) not in self.given_up:
            for place in comm.places:
                self._mail.send(place, GIVEN_UP, comm.key, *key, 0, 0.0)
