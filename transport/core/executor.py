"""The executor in plain Python: for where the core was not built, and as the readable reference.

It reaches every peer through the relay, and owes no speed. `executor.pyx` has the same interface.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Bytes
from pycoll.transport import buffers, typemaps
from pycoll.transport.core.base import BaseExecutor, BaseProgram
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.layout import Layout
from pycoll.transport.relay import Relay
from pycoll.transport.signals import Work
from pycoll.transport.steps import OUTPUT, SCRATCH, Region, Remote, Step

COMPILED = False
VECTOR_INSTRUCTIONS = "NumPy's"
_NOTHING: Bytes = np.empty(0, np.uint8)


class Program(BaseProgram):
    pass


def fold_records(program: Program, records: Any, count: int) -> bool:
    """Fold the values of some three-word records into the first's, if there is a kernel."""
    return False


def copy(into: Array, source: Array | None, streams: bool) -> None:
    """The executor's own copy, for the benchmark to hold calls against. No source means zeros."""
    into[...] = 0 if source is None else source


class Executor(BaseExecutor):
    def __init__(self, open_relay: Callable[[], Relay], link: Any, stream_from: int) -> None:
        BaseExecutor.__init__(self, open_relay)
        self._work: Work[None] | None = None
        self._step = self._read = 0

    def start(
        self,
        program: Program,
        layout: Layout,
        source: Any,
        result: Any,
        step: int,
    ) -> None:
        """Get ready to apply a plan from `step` on. A buffer is any array, or mapped, or `None`."""
        self.running = self._program = program
        self._layout, self._reducer = layout, program.reducer
        self._buffers = [buffers.of(source), buffers.of(result)]
        self._work = self._run_slices()
        self.use_relay()
        self.begin_hooks()

    def use(self, reducer: Reducer) -> None:
        """Fold with this, and not with the program's own, until the plan ends."""
        self._reducer = reducer

    def run(self) -> bool:
        """Whether the plan is done. If not, call again."""
        assert self._work is not None
        for _ in self._work:
            return False
        self.stop()
        return True

    def run_until(self, end: int) -> int:
        """Run steps before `end` if that is quick. Returns the step from which to start again."""
        return 0

    def peek(self, peer: int) -> int:
        """The signature of the peer's next message, or -1 until that has come."""
        self.use_relay()
        assert self.relay is not None
        return self.relay.peek(peer)

    def stop(self) -> None:
        """Let go of the plan's buffers."""
        self.running = self._work = self._reducer = None
        self._buffers = []

    def position(self) -> tuple[int, int]:
        return self._step, self._read

    def is_rung(self) -> bool:
        """Whether a rank of this host has sent a control message."""
        return False

    def moves(self) -> int:
        return 0 if self.relay is None else self.relay.lane.moves()

    def _run_slices(self) -> Work[None]:
        program, layout, relay = self._program, self._layout, self.relay
        assert relay is not None
        self._itemsizes = program.reducer.reduction.itemsizes if program.reducer else (1, 1, 1)
        self._scratch: dict[tuple[int, int], Bytes] = {}
        self._kept: Bytes | None = None
        lengths = [layout.lengths[at] for at in range(3 * program.blocks)]
        for index in range(program.tiling.slices(lengths)):
            while index and not relay.next_slice(program.tiling.in_flight):
                yield None
            for self._step, step in enumerate(program.plan.steps):
                yield from self._run_step(relay, step, index)
        while not relay.settled():
            yield None

    def _run_step(self, relay: Relay, step: Step, index: int) -> Work[None]:
        program, extent = self._program, step.extent or Region(SCRATCH, ())
        row = min(extent.buffer, SCRATCH) * program.blocks
        pieces = [program.tiling.piece(self._layout.lengths[row + b], index) for b in extent.blocks]
        nbytes = sum(length for _, length in pieces) * self._itemsizes[SCRATCH]
        if index and not nbytes:
            return
        operands, stamps = [], []
        for self._read, source in enumerate(step.sources):
            if not isinstance(source, Remote):
                operands.append(self._load(source, pieces))
                continue
            message, self._kept = self._kept, None
            if message is None:
                while not relay.read(source.peer, self.signature, nbytes, 0, None):
                    relay.attend(None, self.signature)
                    yield None
                message = nd.span(relay.holder, relay.offset, nbytes).copy()
                stamps.append(relay.stamp)
            operands.append(message)
            self._kept = message if source.keep else None
        self._read = len(step.sources)
        clock = None if program.is_header else self.clock
        while clock and not self.admit(index, self._step, stamps, nbytes):
            yield None
        offsets = self._layout.offsets
        row = min(extent.buffer, OUTPUT) * program.blocks
        firsts = [offsets[row + b] + at for b, (at, _) in zip(extent.blocks, pieces, strict=True)]
        value = _NOTHING
        if nbytes and step.convert:
            self._convert(step, pieces, firsts)
        elif nbytes:
            value = self._fold(operands, nbytes)
            if step.into:
                self._store(step.into, pieces, value)
        for position, peer in enumerate(step.to):
            relay.write(peer, self.signature, value, self.stamps[position] if clock else 0.0)
        if not program.is_header:
            self.observe(self._step, nbytes, firsts[0] if firsts else 0)

    def _ranges(self, region: Region, pieces: list[tuple[int, int]]) -> Iterator[Any]:
        """For each of the region's blocks, the memory, start and length of this slice's bytes."""
        buffer = region.buffer
        itemsize = self._itemsizes[min(buffer, SCRATCH)]
        for block, (start, length) in zip(region.blocks, pieces, strict=True):
            if buffer < SCRATCH:
                offset = self._layout.offsets[buffer * self._program.blocks + block]
                yield self._buffers[buffer], (offset + start) * itemsize, length * itemsize
                continue
            if (buffer, block) not in self._scratch:
                room = min(self._layout.longest, self._program.tiling.piece_length) * itemsize
                self._scratch[buffer, block] = np.zeros(room, np.uint8)
            yield self._scratch[buffer, block], 0, length * itemsize

    def _load(self, region: Region, pieces: list[tuple[int, int]]) -> Bytes:
        ranges, at = list(self._ranges(region, pieces)), 0
        value = np.empty(sum(nbytes for *_, nbytes in ranges), np.uint8)
        for memory, start, nbytes in ranges:
            if nbytes:
                typemaps.pack(memory, start, value, at, nbytes)
            at += nbytes
        return value

    def _store(self, region: Region, pieces: list[tuple[int, int]], value: Bytes) -> None:
        at = 0
        for memory, start, nbytes in self._ranges(region, pieces):
            if nbytes:
                typemaps.unpack(memory, start, value, at, nbytes)
            at += nbytes

    def _fold(self, operands: list[Bytes], nbytes: int) -> Bytes:
        if len(operands) == 1:
            return operands[0]
        assert self._reducer is not None
        value = np.empty(nbytes, np.uint8)
        if not operands:
            self._reducer.fill(value)
        for position, operand in enumerate(operands[1:]):
            self._reducer.fold(value if position else operands[0], operand, value)
        return value

    def _convert(self, step: Step, pieces: list[tuple[int, int]], firsts: list[int]) -> None:
        (region,), reducer = step.sources, self._reducer
        assert reducer is not None and step.into is not None and isinstance(region, Region)
        itemsize = self._itemsizes[min(step.into.buffer, SCRATCH)]
        for index, (piece, first) in enumerate(zip(pieces, firsts, strict=True)):
            source = self._load(region[index], [piece])
            into = np.empty(piece[1] * itemsize, np.uint8)
            if len(into) and step.into.buffer == OUTPUT:
                reducer.store(source, into)
            elif len(into):
                reducer.load(source, into, first)
            self._store(step.into[index], [piece], into)
