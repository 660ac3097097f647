"""The memory behind a window: who can reach it directly, its locks, and its post counters."""

from __future__ import annotations

import itertools
import struct
from collections import Counter
from typing import Any

import numpy as np

from pycoll import ops
from pycoll._calls.arrays import integer, native
from pycoll._engine import Engine
from pycoll._ledger import sign
from pycoll._protocols import Call
from pycoll._served import Order, Server
from pycoll._warnings import warn_once
from pycoll.ops import DType, Reduction
from pycoll.transport.compiled import core
from pycoll.transport.executor import as_bytes
from pycoll.transport.segment import SegmentError, open_segment, whole_pages
from pycoll.transport.signals import Array, Work

POST_INDICES = 16
# In words, at the head of each rank's part: its lock, then for each rank of the host the counts of
# that rank's posts and, for injected timing, when the latest of each arrives.
_LOCK, _POSTS_AT, _POST_WORDS = 0, 16, 2 * POST_INDICES
_STAMP = struct.Struct("d")


def _shape_of(n: Any, dtype: Any) -> tuple[int, DType]:
    length, kind = integer(n, "n"), native(np.dtype(dtype))
    if length < 0:
        raise ValueError(f"a window cannot have {length} elements")
    if kind.hasobject or not kind.itemsize or kind.shape:
        raise TypeError(f"a window needs a fixed-size dtype, not {kind}")
    return length, kind


def window(engine: Engine, n: Any, dtype: Any) -> Call:
    length, kind = _shape_of(n, dtype)
    return Call(sign("window", kind, (length,)), engine.barrier(header=True))


def _end_of_window(engine: Engine, exposure: Exposure) -> Call:
    def work() -> Work[None]:
        yield from exposure.server.flush()
        yield from engine.barrier(header=True)

    return Call(sign("end of window", details=str(exposure.number)), work())


class Exposure:
    def __init__(self, engine: Engine, server: Server, n: Any, dtype: Any) -> None:
        """Collective."""
        engine.call(window, n, dtype)
        length, kind = _shape_of(n, dtype)
        self._engine, self.server = engine, server
        self.orphaned = False  # left by an exception, so freed only once all ranks have met again
        in_use = set().union(*engine.comm.allgather(set(server.on_restart)))
        self.number = next(number for number in itertools.count() if number not in in_use)
        self.parts: dict[int, Array] = {}  # those that this rank reaches directly
        self._words: dict[int, Array] = {}
        if engine.topology.shared:
            self._share(length, kind)
        if not self.parts:
            self.parts[engine.rank] = np.zeros(length, kind)
        self.array = self.parts[engine.rank]
        self._places = {rank: place for place, rank in enumerate(self._words)}
        self._posted: Counter[tuple[int, int]] = Counter()  # to neighbours, by peer and index
        self._arrived: Counter[tuple[int, int]] = Counter()  # from the others
        self._stamps: dict[tuple[int, int], float] = {}
        self._taken: Counter[tuple[int, int]] = Counter()
        self._landed: dict[int, float] = {}  # by peer, when injected timing has our writes there
        server.on_restart[self.number] = self._restart
        if len(self.parts) < engine.size:
            server.targets[self.number] = self._carry_out
        self._update_engine()

    def _share(self, length: int, dtype: DType) -> None:
        engine = self._engine
        members = sorted({engine.rank, *engine.executor.neighbours})
        head, nbytes = (
            whole_pages(8 * (_POSTS_AT + _POST_WORDS * len(members))),
            length * dtype.itemsize,
        )
        try:
            memory, starts = open_segment(
                engine.comm.allgather, engine.rank, members, [head + nbytes] * len(members)
            )
        except SegmentError as error:
            if engine.rank == 0:
                warn_once(f"a window is served over MPI, because {error}")
            return
        for rank, start in starts.items():
            self._words[rank] = memory[start : start + head].view(np.uint64)
            self.parts[rank] = memory[start + head : start + head + nbytes].view(dtype)
        if engine.core and self.number < core.WINDOWS:
            engine.core.set_window(self.number, memory)

    def _update_engine(self) -> None:
        self._engine.detour("served windows", self.server.active)  # a barrier must flush them
        self._engine.enter()
        self._engine.leave()

    def is_shared(self, peer: int) -> bool:
        return peer in self._words

    def close(self) -> None:
        self.orphaned = True
        if not self._engine.faults.failure:
            self._engine.call(_end_of_window, self)
            self._release()
            self._update_engine()

    def _release(self) -> None:
        del self.server.on_restart[self.number]
        self.server.targets.pop(self.number, None)
        if self._engine.core and self._words and self.number < core.WINDOWS:
            self._engine.core.set_window(self.number, None)

    def _restart(self) -> None:
        """After a guard's failure, posts that nobody took are void."""
        for key in itertools.product(range(self._engine.size), range(POST_INDICES)):
            if count := self._count(*key):
                self._taken[key] = count
        if self.orphaned:
            self._release()

    def fold_into(self, peer: int, remote: Array, values: Array, reduction: Reduction) -> bool:
        """False if another rank is folding into that peer's part just now."""
        words = self._words.get(peer)
        if words is not None and core.exchange(words, _LOCK, 1):
            return False
        try:
            reduction.combine(remote, values, into=remote)
        finally:
            if words is not None:
                core.exchange(words, _LOCK, 0)
        return True

    def _carry_out(self, origin: int, order: Order) -> bytes | None:
        if order.kind == "post":
            self._arrived[origin, order.at] += 1
            (self._stamps[origin, order.at],) = _STAMP.unpack(order.data)
            return b""
        target = self.array[order.at : order.at + order.length]
        if order.kind == "read":
            return as_bytes(target).tobytes()
        values = np.frombuffer(order.data, target.dtype)
        if order.kind == "write":
            target[:] = values
            return b""
        reduction = ops.bind(ops.resolve(order.op), target.dtype, 2)
        return b"" if self.fold_into(self._engine.rank, target, values, reduction) else None

    # Notifies.

    def _counter(self, poster: int, index: int) -> int:
        return _POSTS_AT + _POST_WORDS * self._places[poster] + index

    def _count(self, poster: int, index: int) -> int:
        if self.is_shared(poster):
            return core.load(self._words[self._engine.rank], self._counter(poster, index))
        return self._arrived[poster, index]

    def post(self, peer: int, index: int) -> Work[None]:
        rank = self._engine.rank
        yield from self.charge(peer, 0, None)
        stamp = self._landed.get(peer, 0.0)
        if self.is_shared(peer):
            words, at = self._words[peer], self._counter(rank, index)
            words.view(np.float64)[at + POST_INDICES] = stamp
            self._posted[peer, index] += 1
            core.exchange(words, at, self._posted[peer, index])
        elif peer == rank:
            self._arrived[rank, index] += 1
        else:
            yield from self.server.tell(
                peer, self.number, [Order("post", index, data=_STAMP.pack(stamp))]
            )

    def wait(self, peer: int, index: int) -> Work[None]:
        engine, key = self._engine, (peer, index)
        while (count := self._count(peer, index)) <= self._taken[key]:
            yield None
        self._taken[key] += 1
        # Only the latest post's stamp is kept. One that it has overtaken is not delayed.
        if engine.clock and peer != engine.rank and count == self._taken[key]:
            stamp = self._stamps.get(key, 0.0)
            if self.is_shared(peer):
                stamp = self._words[engine.rank].view(np.float64)[
                    self._counter(peer, index) + POST_INDICES
                ]
            engine.clock.catch_up()
            yield from engine.clock.deliver(0, stamp)
            yield from engine.clock.until()

    def charge(self, peer: int, sent_nbytes: int, answer_nbytes: int | None) -> Work[None]:
        """Injected time for one message to the peer, and for its answer if there is one."""
        clock = self._engine.clock
        if clock is None or peer == self._engine.rank:
            return
        clock.catch_up()
        stamp = clock.send(sent_nbytes, "access")
        landed = max(clock.arrival(sent_nbytes, stamp, stamp), self._landed.get(peer, 0.0))
        self._landed[peer] = landed
        self.server.landed = max(self.server.landed, landed)
        if answer_nbytes is not None:
            yield from clock.deliver(answer_nbytes, clock.arrival(answer_nbytes, landed, landed))
        yield from clock.until()
