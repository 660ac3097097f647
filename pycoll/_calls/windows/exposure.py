"""The memory behind a window: who can reach it directly, its locks, and its post counters."""

from __future__ import annotations

import itertools
import struct
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pycoll import ops
from pycoll._calls import memory
from pycoll._calls.arguments import integer, native
from pycoll._calls.windows.server import Instruction, Server
from pycoll._faults.calllog import sign
from pycoll._runtime.call import Scripted
from pycoll._runtime.engine import Engine
from pycoll._util.ndarrays import Array
from pycoll._util.warnings import warn_once
from pycoll.ops import DType
from pycoll.transport import channel
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.signals import Work

if TYPE_CHECKING or COMPILED:
    from pycoll.transport.core import link
    from pycoll.transport.shm.segment import SegmentError, open_segment, whole_pages

POST_INDICES = 16
# In words, at the head of each rank's part: its lock, then for each rank of the host the counts of
# that rank's posts and, for injected timing, when the latest few of each arrive.
_STAMPS = 7
_LOCK, _POSTS_AT, _POST_WORDS = 0, 16, (1 + _STAMPS) * POST_INDICES
_STAMP = struct.Struct("d")


def _shape_of(n: Any, dtype: Any) -> tuple[int, DType]:
    length, kind = integer(n, "n"), native(np.dtype(dtype))
    if length < 0:
        raise ValueError(f"a window cannot have {length} elements")
    if kind.hasobject or not kind.itemsize or kind.shape:
        raise TypeError(f"a window needs a fixed-size dtype, not {kind}")
    return length, kind


def agree_on_shape(engine: Engine, n: Any, dtype: Any) -> tuple[int, DType]:
    """Collective. Accesses to orphaned windows land first, so that those can then be freed."""
    try:
        length, kind = _shape_of(n, dtype)
    except Exception as error:
        engine.refuse("window", error)
        raise
    script = engine.meet()
    if isinstance(server := engine.lanes.server, Server) and server.orphans:
        script = server.after_flush(script)
    engine.call(Scripted(sign("window", None, f"{kind}[{length}]"), script))
    return length, kind


class Exposure:
    def __init__(
        self, engine: Engine, share: Callable[[Any], list[Any]], length: int, kind: DType
    ) -> None:
        """Collective. `share` gives every rank's value to every rank."""
        self._engine, self._clock = engine, engine.observer if engine.is_timed() else None
        if not isinstance(server := engine.lanes.server, Server):
            server = engine.lanes.server = Server(engine.lanes.get(channel.WINDOWS), self._clock)
        self.server: Server = server
        hosts, nbytes = engine.topology.hosts, length * kind.itemsize
        lack = memory.shortage(engine, "a window", nbytes, hosts.of.count(hosts.of[engine.rank]))
        mine = set(server.on_restart), set(server.orphans), lack
        numbers, orphans, shortages = zip(*share(mine), strict=True)
        freed = set.intersection(*orphans)
        for number in freed:
            server.orphans[number]()
        if shortage := next(filter(None, shortages), None):
            raise MemoryError(shortage)
        in_use = set().union(*numbers) - freed
        self.number = next(number for number in itertools.count() if number not in in_use)
        self.parts: dict[int, Array] = {}  # those that this rank reaches directly
        self._words: dict[int, Array] = {}
        if engine.topology.shared:
            self._map(share, length, kind)
        if not self.parts:
            self.parts[engine.rank] = memory.allocate(share, "a window", (length,), kind)
        self.array = self.parts[engine.rank]
        self._places = {rank: place for place, rank in enumerate(self._words)}
        self._posted: Counter[tuple[int, int]] = Counter()  # to neighbours, by peer and index
        self._arrived: Counter[tuple[int, int]] = Counter()  # from the others
        self._stamps: dict[tuple[int, int, int], float] = {}
        self._taken: Counter[tuple[int, int]] = Counter()
        self._landed: dict[int, float] = {}  # by peer, when injected timing has our writes there
        server.on_restart[self.number] = self._restart
        if len(self.parts) < engine.size:
            server.targets[self.number] = self._carry_out
        self._update_engine()

    def _map(self, share: Callable[[Any], list[Any]], length: int, dtype: DType) -> None:
        engine = self._engine
        members = sorted({engine.rank, *engine.connection.neighbours})
        head, nbytes = (
            whole_pages(8 * (_POSTS_AT + _POST_WORDS * len(members))),
            length * dtype.itemsize,
        )
        try:
            segment, starts = open_segment(
                share, engine.rank, members, [head + nbytes] * len(members)
            )
        except SegmentError as error:
            if engine.rank == 0:
                warn_once(f"a window is served by messages, because {error}")
            return
        for rank, start in starts.items():
            self._words[rank] = segment[start : start + head].view(np.uint64)
            self.parts[rank] = segment[start + head : start + head + nbytes].view(dtype)
        if self.number < link.WINDOWS:
            engine.link.set_window(self.number, segment)

    def _update_engine(self) -> None:
        self._engine.recall()
        self._engine.lanes.serving = self.server.active
        self._engine.leave()  # which lists it as having work

    def is_shared(self, peer: int) -> bool:
        return peer in self._words

    def orphan(self) -> None:
        """The peers may still be using it, so it is freed only once all ranks have met again."""
        self.server.orphans[self.number] = self._release

    def close(self) -> None:
        self.orphan()
        engine, signature = self._engine, sign("end of window", details=str(self.number))
        if not engine.has_failed:
            engine.call(Scripted(signature, self.server.after_flush(engine.meet())))
            self._release()

    def _release(self) -> None:
        del self.server.orphans[self.number], self.server.on_restart[self.number]
        self.server.targets.pop(self.number, None)
        self._engine.lanes.serving = self.server.active
        if self._words and self.number < link.WINDOWS:
            self._engine.link.set_window(self.number, None)

    def _restart(self) -> None:
        """After a guard's failure, posts that nobody took are void."""
        for key in itertools.product(range(self._engine.size), range(POST_INDICES)):
            if count := self._count(*key):
                self._taken[key] = count
        if self.number in self.server.orphans:
            self._release()

    def fold_into(
        self, peer: int, remote: Array, values: Array, reducer: Reducer, before: Array | None
    ) -> bool:
        """False if another rank is folding into that peer's part just now."""
        words = self._words.get(peer)
        if words is not None and link.exchange(words, _LOCK, 1):
            return False
        try:
            if before is not None:
                before[:] = remote
            reducer.combine(remote, values, into=remote)
        finally:
            if words is not None:
                link.exchange(words, _LOCK, 0)
        return True

    def _carry_out(self, origin: int, instruction: Instruction) -> bytes | None:
        if instruction.kind == "post":
            self._arrived[origin, instruction.at] += 1
            slot = self._arrived[origin, instruction.at] % _STAMPS
            (self._stamps[origin, instruction.at, slot],) = _STAMP.unpack(instruction.data)
            return b""
        target = self.array[instruction.at : instruction.at + instruction.length]
        if instruction.kind == "read":
            return target.tobytes()
        values = np.frombuffer(instruction.data, target.dtype)
        if instruction.kind == "write":
            target[:] = values
            return b""
        reducer = Reducer(
            ops.bind(ops.resolve(instruction.op), target.dtype, 2), instruction.op, None
        )
        before = np.empty_like(target) if instruction.kind == "fetch_add" else None
        if not self.fold_into(self._engine.rank, target, values, reducer, before):
            return None
        return b"" if before is None else before.tobytes()

    # Notifies.

    def _counter(self, poster: int, index: int) -> int:
        return _POSTS_AT + _POST_WORDS * self._places[poster] + index

    def _count(self, poster: int, index: int) -> int:
        if self.is_shared(poster):
            return link.load(self._words[self._engine.rank], self._counter(poster, index))
        return self._arrived[poster, index]

    def post(self, peer: int, index: int) -> Work[None]:
        rank = self._engine.rank
        yield from self.charge(peer, 0, None)
        stamp = self._landed.get(peer, 0.0)
        if self.is_shared(peer):
            words, at = self._words[peer], self._counter(rank, index)
            self._posted[peer, index] += 1
            slot = self._posted[peer, index] % _STAMPS
            words.view(np.float64)[at + (1 + slot) * POST_INDICES] = stamp
            link.exchange(words, at, self._posted[peer, index])
        elif peer == rank:
            self._arrived[rank, index] += 1
        else:
            yield from self.server.tell(
                peer, self.number, [Instruction("post", index, data=_STAMP.pack(stamp))]
            )

    def wait(self, peer: int, index: int) -> Work[None]:
        engine, key = self._engine, (peer, index)
        while (count := self._count(peer, index)) <= self._taken[key]:
            yield None
        self._taken[key] += 1
        # A post that many have overtaken has lost its stamp, and is not delayed.
        if self._clock and peer != engine.rank and count - self._taken[key] < _STAMPS:
            slot = self._taken[key] % _STAMPS
            stamp = self._stamps.get((peer, index, slot), 0.0)
            if self.is_shared(peer):
                at = self._counter(peer, index) + (1 + slot) * POST_INDICES
                stamp = float(self._words[engine.rank].view(np.float64)[at])
            self._clock.take_in(peer, 0, stamp, is_answer=False)

    def await_turn(self, peer: int) -> Work[None]:
        if self._clock is not None:
            yield from self._clock.await_turn(peer)

    def charge(self, peer: int, sent_nbytes: int, answer_nbytes: int | None) -> Work[None]:
        """Injected time for one message to the peer, and for its answer if there is one."""
        clock = self._clock
        if clock is None or peer == self._engine.rank:
            return
        landed = max((yield from clock.access(peer, sent_nbytes)), self._landed.get(peer, 0.0))
        self._landed[peer] = landed
        self.server.landed = max(self.server.landed, landed)
        if answer_nbytes is not None:
            arrival = clock.arrival(peer, answer_nbytes, landed, 0.0)
            clock.take_in(peer, answer_nbytes, arrival, is_answer=True)
