"""Runs a plan in Python, over MPI, shared memory, or both.

The compiled executor takes the calls that it has kernels for. This one takes the rest: the user's
own ops, profiling callbacks, injected timing, and everything where the core was not built.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pycoll.ops import Reduction
from pycoll.transport.clock import Clock
from pycoll.transport.compiled import core
from pycoll.transport.mpi import EAGER_NBYTES, MpiLink
from pycoll.transport.plan import Plan
from pycoll.transport.records import Transfer
from pycoll.transport.signals import Array, Bytes, ForeignMessageError, UnreadablePeerError, Work
from pycoll.transport.slicing import Move, Place, moves_of_slice, scratch_nbytes
from pycoll.transport.steps import OUTPUT, Remote
from pycoll.transport.tiling import Layout, Tiling

_NOTHING: Bytes = np.empty(0, np.uint8)


Observer = Callable[[Transfer, "Job"], None]


class Job(NamedTuple):
    """A plan with its tiling and op. Without `local`, it runs over MPI even within a host."""

    plan: Plan
    tiling: Tiling
    reduction: Reduction | None
    local: bool = True


def as_bytes(array: Array | None) -> Bytes:
    """A C-contiguous array's memory."""
    if array is None or not array.nbytes:
        return _NOTHING
    return array.reshape(-1).view(np.uint8)


class _Prepared(NamedTuple):
    itemsizes: list[int]
    slices: int
    first: list[Move]
    stable: tuple[list[bool], list[bool]]  # apart, and in place
    scratch_nbytes: int


@functools.lru_cache(maxsize=256)
def _prepare(plan: Plan, tiling: Tiling, layout: Layout, *itemsizes: int) -> _Prepared:
    return _Prepared(
        list(itemsizes),
        tiling.slices(layout),
        moves_of_slice(plan, layout, tiling, itemsizes, 0),
        (plan.stable(in_place=False), plan.stable(in_place=True)),
        scratch_nbytes(plan, layout, tiling, itemsizes[-1]),
    )


class Executor:
    """One rank's links to its peers. It runs one plan at a time."""

    def __init__(self, mpi: MpiLink, shm: core.Executor | None, neighbours: frozenset[int]) -> None:
        self.mpi, self.shm = mpi, shm
        self.neighbours = neighbours  # the peers that `shm` reaches
        self._observer: Observer | None = None
        self.still_needs: Callable[[], set[int]] = set  # whom the running plan has yet to read
        self._buffers: list[Bytes] = []
        self._kept: Bytes | None = None
        self._clock: Clock | None = None

    def run(
        self,
        job: Job,
        layout: Layout,
        source: Array | None,
        result: Array | None,
        clock: Clock | None,
        observer: Observer | None,
    ) -> Work[None]:
        """Apply the plan to two C-contiguous arrays, which are apart or the very same."""
        plan, tiling, reduction, _ = job
        mpi = self.mpi
        itemsizes = reduction.itemsizes if reduction else (1, 1, 1)
        prepared = _prepare(plan, tiling, layout, *itemsizes)
        stable = prepared.stable[source is result]
        self._kept, self._clock, self._observer = None, clock, observer
        self._buffers = [as_bytes(source), as_bytes(result)]
        for index in range(plan.scratch_buffers):
            self._buffers.append(self.mpi.spare(("scratch", index), prepared.scratch_nbytes))
        moves, move = prepared.first, None
        self.still_needs = lambda: {
            remote.peer
            for step in plan.steps[move.position if move else 0 :]
            for remote in step.remotes()
        }
        try:
            for index in range(prepared.slices):
                if index:
                    moves = moves_of_slice(plan, layout, tiling, itemsizes, index)
                    while not mpi.next_slice(tiling.window):
                        yield None
                for move in moves:
                    yield from self._step(job, move, stable[move.position])
            while not (mpi.settled() and (self.shm is None or self.shm.settled())):
                yield None
        finally:
            self._buffers = []
            self.still_needs = set

    def _step(self, job: Job, move: Move, stable: bool) -> Work[None]:
        step, _, sources, into, _, nbytes, direct = move
        reduction, clock, observer = job.reduction, self._clock, self._observer
        shm = self.shm if job.local else None
        began = time.monotonic_ns() if observer else 0
        if step.convert:
            assert reduction and into and isinstance(sources[0], Place)
            self._convert(reduction, move, sources[0], into)
            return
        target = (
            self._buffers[into.buffer][into.spans[0]] if into and len(into.spans) == 1 else None
        )
        value = _NOTHING
        for position, source in enumerate(sources):
            if isinstance(source, Place):
                operand = self._load(source, position > 0, nbytes)
            elif self._kept is not None:
                operand, self._kept = self._kept, None
            else:
                peer = source.peer
                if target is not None and len(sources) == 1:
                    operand = target
                else:
                    operand = self.mpi.spare(("operand", position > 0), nbytes)
                if shm is not None and peer in self.neighbours:
                    while (outcome := shm.read(peer, operand))[0] == core.BLOCKED:
                        yield None
                    check(outcome[0], peer)
                    operand, stamp = outcome[1], shm.stamp
                else:
                    while not self.mpi.read(peer, operand):
                        yield None
                    stamp = self.mpi.stamp
                if clock:
                    yield from clock.deliver(nbytes, clock.arrival(nbytes, stamp))
                if source.keep:
                    self._kept = operand
            if position == 0:
                value = operand
                continue
            # The target may be a later source, so only the last fold may write there.
            if position + 1 < len(sources):
                folded = self.mpi.spare("partial", nbytes)
            elif target is not None:
                folded = target
            else:
                folded, stable = self.mpi.outgoing(nbytes), nbytes > EAGER_NBYTES
            assert reduction
            reduction.fold(value, operand, folded)
            value = folded
        if into:
            value = self._store(reduction, value if sources else None, into, target, nbytes)
        remotes = [source for source in sources if isinstance(source, Remote)]
        for remote in remotes:
            if shm is not None and remote.peer in self.neighbours:
                if not shm.take(remote.peer, remote.keep):
                    raise UnreadablePeerError(remote.peer)
        if remotes and clock:
            yield from clock.until()
        if observer:
            kind = "wait" if not move.pieces else "read_reduce" if len(sources) > 1 else "read"
            peers = [remote.peer for remote in remotes if not remote.keep]
            began = self._report(job, move, kind, peers, began)
        if not step.to:
            return
        offered = sources[0] if len(sources) == 1 and isinstance(sources[0], Place) else into
        if offered and len(offered.spans) == 1:
            value = self._buffers[offered.buffer][offered.spans[0]]
        elif offered:
            value, stable = self._load(offered, False, nbytes), False
        stamps = {peer: clock.send(nbytes) for peer in step.to} if clock else {}
        near = [peer for peer in step.to if peer in self.neighbours] if shm else []
        if len(near) < len(step.to):
            if nbytes > EAGER_NBYTES and not (stable or direct):
                copy = self.mpi.outgoing(nbytes)
                copy[:] = value
                value, stable = copy, True
            far = [peer for peer in step.to if not (shm and peer in self.neighbours)]
            for peers in [[peer] for peer in far] if stamps else [far]:
                self.mpi.write(peers, value, stamps.get(peers[0], 0.0))
        near_stamps = [stamps[peer] for peer in near if stamps]
        while shm and near and not shm.write(near, value, stable, direct, near_stamps):
            yield None
        if clock:
            yield from clock.until()
        if observer:
            self._report(job, move, "write" if move.pieces else "post", step.to, began)

    def _load(self, place: Place, later: bool, nbytes: int) -> Bytes:
        buffer = self._buffers[place.buffer]
        if len(place.spans) == 1:
            return buffer[place.spans[0]]
        packed = self.mpi.spare(("operand", later), nbytes)
        return np.concatenate([buffer[span] for span in place.spans], out=packed)

    def _store(
        self,
        reduction: Reduction | None,
        value: Bytes | None,
        into: Place,
        target: Bytes | None,
        nbytes: int,
    ) -> Bytes:
        if value is None:
            assert reduction
            value = self.mpi.spare("partial", nbytes) if target is None else target
            reduction.fill(value)
        if value is not target:
            buffer, at = self._buffers[into.buffer], 0
            for span in into.spans:
                length = span.stop - span.start
                buffer[span] = value[at : at + length]
                at += length
        return value

    def _convert(self, reduction: Reduction, move: Move, source: Place, into: Place) -> None:
        length = sum(length for _, length in move.pieces)
        before, after = (2, 1) if into.buffer == OUTPUT else (0, 2)
        value = self._load(source, False, length * reduction.itemsizes[before])
        if len(into.spans) == 1:
            target = converted = self._buffers[into.buffer][into.spans[0]]
        else:
            target, converted = None, self.mpi.spare("partial", length * reduction.itemsizes[after])
        if into.buffer == OUTPUT:
            reduction.store(value, converted)
        else:
            reduction.load(value, converted, move.pieces[0][0])
        self._store(reduction, converted, into, target, len(converted))

    def _report(self, job: Job, move: Move, kind: str, peers: Sequence[int], began: int) -> int:
        """Both ends of a schedule's transfer are given its offset within the whole message."""
        assert self._observer
        itemsize = job.reduction.itemsizes[-1] if job.reduction else 1
        offsets = (move.pieces[0][0] * itemsize,) * 2 if move.pieces else None
        now = time.monotonic_ns()
        for peer in peers:
            self._observer(Transfer(kind, peer, move.nbytes, began, now, offsets), job)
        return now if peers else began


def check(status: int, peer: int) -> None:
    """Turn the compiled core's bad news into an exception."""
    if status == core.MISMATCH:
        raise ForeignMessageError(peer)
    if status == core.LOST:
        raise UnreadablePeerError(peer)
