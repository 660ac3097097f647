"""How the ranks of a job end together, and how one that has failed finds out what the others do.

A rank that is blocked in MPI runs no Python, so it cannot be asked. But a synchronous send
completes only once its receiver's MPI has matched it, and MPI does that only while it is called.
So each rank keeps a few receives posted. A *ping* that one of them takes at once shows a rank that
is inside MPI, and one that is left waiting shows a rank that computes or saves. A rank that
works may well call MPI often enough to take each ping at once. It then says that it is working.

Ranks of other hosts ask for each other's stacks here too. The thread that samples those answers, so
it polls MPI, and would take the pings. A rank that has failed therefore first tells it to stop.
"""

from __future__ import annotations

import contextlib
import ctypes
import platform
import sys
import time
import zlib
from collections.abc import Collection
from itertools import starmap
from typing import Any, Literal, NamedTuple

from pycoll._system import stacks, status
from pycoll.transport.mpi import neighbours
from pycoll.transport.mpi.library import MPI, mark_as_own

_PING, _NOTICE, _QUESTION, _ANSWER = range(4)  # tags
_RECEIVES = 10  # no more, since MPICH searches past them for each message of the program's
PAUSE_SECONDS = 2.5  # between rounds of pings
_PROMPT_SECONDS = 0.5
_ROUNDS = 3  # in a row, to show that ranks are stuck
_BACK_OFF = 4  # a rank that calls MPI now and then uses up a receive in each round


class Notice(NamedTuple):
    # failed: a rank has ended with `status`.  working: its program is getting on.
    # aborting: the job is about to be aborted.
    kind: Literal["failed", "working", "aborting"]
    status: int = 0
    printed: str | None = None  # the error that it has shown to the user
    watches: bool = False  # it pings the others
    missing: tuple[int, ...] = ()  # ranks that it has timed out on, or found dead


class RollCall:
    """It talks on a duplicate of `world`. One thread may use it at a time."""

    def __init__(self, world: Any, card: bytes) -> None:
        self.rank, self._world = world.rank, world
        self.peers = [peer for peer in range(world.size) if peer != self.rank]
        self._opening: list[tuple[Any, Any]] = []
        self._card, self._cards = card, bytearray(len(card) * world.size)
        self._exchange: list[Any] = []
        self.neighbours: dict[int, int] = {}
        self._marks = memoryview(bytearray(_RECEIVES))  # a ping sets its receive's
        self._receives: list[Any] = []
        self._next = 0
        self._sends: list[Any] = []
        self._ended: Any = None  # barriers
        self._parted: Any = None
        self.failures: dict[int, Notice] = {}
        self.is_aborting = False
        self.worked_at = 0.0  # when a peer last said so
        self._far: set[int] = set()  # the ranks of other hosts
        self._samples: dict[int, bytes] = {}

    def try_to_open(self) -> bool:
        """Collective. A rank that a signal has interrupted can go on with it later."""
        if not self._opening:  # no handler can run within `extend`
            self._opening.extend(starmap(self._world.Idup, [()]))
        self._comm, request = self._opening[0]
        if not request.Test():
            return False
        if not self._exchange:
            mark_as_own(self._comm, "roll call")
            self._exchange.extend(starmap(self._comm.Iallgather, [(self._card, self._cards)]))
        if not self._exchange[0].Test():
            return False
        self.neighbours = neighbours.find(self._card, bytes(self._cards))
        while len(self._receives) < _RECEIVES:
            self._receives.append(self._post(len(self._receives)))
        self._far = neighbours.elsewhere(self._card, bytes(self._cards))
        status.begin(self.rank, len(self.peers) + 1, zlib.crc32(self._cards) + 1)
        if self._far and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            self._start_answers()
        return True

    def _start_answers(self) -> None:
        words = {"comm": self._comm.handle, "byte": MPI.BYTE.handle, "any_source": MPI.ANY_SOURCE}
        words |= {"question_tag": _QUESTION, "answer_tag": _ANSWER}
        (marked := MPI.Status()).source = 0x01010101
        fields = ctypes.string_at(MPI._addressof(marked), MPI._sizeof(marked))
        words["source_at"] = fields.index(b"\1" * 4)
        with contextlib.suppress(AttributeError):  # this MPI has no profiling interface
            library = ctypes.CDLL(sys.modules["mpi4py.MPI"].__file__)
            for name in ("Iprobe", "Recv", "Isend", "Test"):
                words[name.lower()] = ctypes.cast(library[f"PMPI_{name}"], ctypes.c_void_p).value
            if platform.machine() in ("x86_64", "aarch64"):
                stacks.start_answers({name: word % (1 << 64) for name, word in words.items()})

    def ask(self, peers: Collection[int]) -> None:
        """For their samples. Those of this host are read at once."""
        for peer in peers:
            self._samples.pop(peer, None)
            if peer in self._far:
                self._sends.append(self._comm.Issend(b"\1", peer, _QUESTION))
            elif peer in self.neighbours and (found := status.read(self.neighbours[peer])):
                self._samples[peer] = found.sample

    def hush(self) -> None:
        self._sends += [
            self._comm.Issend(b"\0", peer, _QUESTION) for peer in self.peers if self._far
        ]

    def samples(self) -> dict[int, bytes]:
        state = MPI.Status()
        while self._comm.Iprobe(MPI.ANY_SOURCE, _ANSWER, state):
            self._comm.Recv(text := bytearray(state.count), state.source, _ANSWER)
            self._samples[state.source] = bytes(text)
        return self._samples

    def _post(self, index: int) -> Any:
        self._marks[index] = 0
        return self._comm.Irecv(self._marks[index : index + 1], MPI.ANY_SOURCE, _PING)

    def is_pinged(self) -> bool:
        """Asking makes no call of MPI's."""
        return bool(self._marks[self._next])

    def answer(self, is_working: bool) -> None:
        """Replace the receives that pings have used."""
        state = MPI.Status()
        while self.is_pinged() and self._receives[self._next].Test(state):
            self._receives[self._next] = self._post(self._next)
            self._next = (self._next + 1) % _RECEIVES
            if is_working:
                self.tell(Notice("working"), [state.source])

    def ping(self, peers: Collection[int]) -> list[Any]:
        pings = [self._comm.Issend(b"\1", peer, _PING) for peer in peers]
        self._sends += pings
        return pings

    def tell(self, notice: Notice, peers: Collection[int] | None = None) -> None:
        self._sends = [send for send in self._sends if not send.Test()]
        for peer in self.peers if peers is None else peers:
            self._sends.append(self._comm.issend(notice, peer, _NOTICE))

    def listen(self) -> None:
        self.answer(False)
        state = MPI.Status()
        while self._comm.Iprobe(MPI.ANY_SOURCE, _NOTICE, state):
            notice = self._comm.recv(None, state.source, _NOTICE)
            if notice.kind == "failed":
                self.failures[state.source] = notice
            elif notice.kind == "working":
                self.worked_at = time.monotonic()
            else:
                self.is_aborting = True

    def have_all_ended(self) -> bool:
        """Say that this rank's program has ended, and ask whether all have."""
        if self._ended is None:
            self._ended = self._comm.Ibarrier()
        return bool(self._ended.Test())

    def try_to_close(self) -> bool:
        """Once all have ended, a second barrier shows that no message is on its way."""
        stacks.stop_answers()
        state = MPI.Status()
        while self._far and self._comm.Iprobe(MPI.ANY_SOURCE, _QUESTION, state):
            self._comm.Recv(bytearray(1), state.source, _QUESTION)
        self.samples()
        if self._parted is None and self.have_all_ended() and MPI.Request.Testall(self._sends):
            self._parted = self._comm.Ibarrier()
        if self._parted is None or not self._parted.Test():
            return False
        for receive in filter(None, self._receives):
            receive.Cancel()
            receive.Wait()
        self._comm.Free()
        return True


class Watch:
    """Finds out whether all the peers that have not ended are waiting inside MPI.

    A rank that has ended polls MPI too, so that means: all take their pings at once, round after
    round, none says that it is working, and yet not all have ended.
    """

    def __init__(self, roll: RollCall) -> None:
        self._roll = roll
        roll.hush()
        self._pings: list[Any] | None = None
        self._sent_at = self._since = time.monotonic()
        self._due = self._since + PAUSE_SECONDS / 2  # most jobs have ended by then
        self._rounds = self._slow_rounds = 0

    def are_peers_stuck(self, worked_at: float, missing: Collection[int]) -> bool:
        """`worked_at` is for this rank. `missing` ones are known not to come, and are not asked."""
        roll, now = self._roll, time.monotonic()
        if roll.have_all_ended():
            return False
        if self._pings is None and now > self._due:
            self._pings, self._sent_at = roll.ping(set(roll.peers) - set(missing)), now
        if self._pings is None or not MPI.Request.Testall(self._pings):
            return False
        is_slow, pause = now > self._sent_at + _PROMPT_SECONDS, PAUSE_SECONDS
        if is_slow and roll.worked_at < self._since:
            pause *= _BACK_OFF**self._slow_rounds
            self._slow_rounds += 1
        if is_slow or max(worked_at, roll.worked_at) > self._since or not self._rounds:
            self._rounds, self._since = 0, now
        if not is_slow:
            neighbours.nudge(pid for peer, pid in roll.neighbours.items() if peer not in missing)
        self._pings, self._due, self._rounds = None, now + pause, self._rounds + 1
        return self._rounds >= (1 if missing else _ROUNDS)
