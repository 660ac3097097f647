"""Proves plans right by running all ranks' steps on labels instead of numbers.

Plans do not branch, each read names its peer, and a step that can run stays able to. So the order
in which ranks take turns changes nothing, and one traversal covers every interleaving.

Ranks get only the buffering that every transport promises (`plan.MESSAGES_PER_PAIR` and
`plan.SLICES_PER_OUTBOX`). That buffering is pycoll's own: over MPI, sends are started and are
waited for only after the slice, so a plan that passes needs MPI to buffer nothing.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from pycoll.collectives.registry import PER_RANK, REDUCTIONS, Algorithm, Order
from pycoll.collectives.schedule import Hosts
from pycoll.transport.plan import MESSAGES_PER_PAIR, SLICES_PER_OUTBOX, Plan
from pycoll.transport.steps import INPUT, OUTPUT, SCRATCH, Region, Remote, Step

_FEW_RANKS = 9  # up to which every variant of a plan is worth its time


class ScheduleError(Exception):
    """A schedule is wrong. The message says where."""


class _Label(NamedTuple):
    """What a block holds: block `block` of the inputs of `ranks`, folded as `tree` says."""

    block: int
    ranks: tuple[int, ...]
    tree: int
    left_fold: bool


@dataclass
class _Message:
    labels: list[_Label]
    readers: int
    arrived: int  # a bit for each rank that the sender knew to have entered the call
    lies_in: Region | None  # set if the reader may take it from the sender's own buffer


def check(algorithm: Algorithm, hosts: Hosts, root: int = 0) -> None:
    """Raise `ScheduleError` unless the algorithm does what it claims on these ranks."""
    plans = [algorithm.plan(rank, hosts, root) for rank in range(hosts.size)]
    algorithm = replace(algorithm, order=algorithm.order_on(hosts))
    check_plans(algorithm, plans, root)
    if algorithm.collective in REDUCTIONS:
        partly = [(INPUT,), (OUTPUT,)] if hosts.size <= _FEW_RANKS else []
        for converted in [(INPUT, OUTPUT), *partly]:
            check_plans(algorithm, [plan.widened(converted) for plan in plans], root)
    elif algorithm.collective in ("bcast", "allgather"):
        check_plans(replace(algorithm, direct=False), [plan.fused() for plan in plans], root)


def check_plans(algorithm: Algorithm, plans: Sequence[Plan], root: int = 0) -> None:
    """Check the given plans, one for each rank, against the algorithm's claims."""
    _Traversal(algorithm, plans, root, in_place=False).run()
    if algorithm.collective not in (*PER_RANK, "barrier"):
        _Traversal(algorithm, plans, root, in_place=True).run()


class _Traversal:
    def __init__(
        self, algorithm: Algorithm, plans: Sequence[Plan], root: int, in_place: bool
    ) -> None:
        self.algorithm, self.plans, self.root, self.in_place = algorithm, plans, root, in_place
        self.collective = algorithm.collective
        self.size, self.blocks = len(plans), plans[0].blocks
        self.stable = [plan.stable(in_place) for plan in plans]
        self.position = [0] * self.size
        self.arrived = [1 << rank for rank in range(self.size)]
        self.channels: defaultdict[tuple[int, int], deque[_Message]] = defaultdict(deque)
        self.outboxes: list[deque[_Message]] = [deque() for _ in plans]
        self.trees: dict[tuple[int, int], int] = {}
        self.memory = [
            {
                self.cell(INPUT, block): _Label(block, (rank,), rank, True)
                for block in self.input_blocks(rank)
            }
            for rank in range(self.size)
        ]

    def fail(self, rank: int, problem: str) -> NoReturn:
        steps = self.plans[rank].steps
        at = self.position[rank]
        where = f"step {at} ({' '.join(str(steps[at]).split())})" if at < len(steps) else "its end"
        raise ScheduleError(
            f"{self.collective}={self.algorithm.name} on {self.size} ranks, root {self.root}"
            f"{', in place' if self.in_place else ''}: rank {rank} at {where} {problem}"
        )

    def cell(self, buffer: int, block: int) -> tuple[int, int]:
        return (OUTPUT if self.in_place and buffer == INPUT else buffer), block

    def input_blocks(self, rank: int) -> Sequence[int]:
        if self.collective in ("gather", "allgather"):
            return [rank]
        ignored = self.collective in ("scatter", "bcast") and rank != self.root
        return [] if ignored else range(self.blocks)

    def output_blocks(self, rank: int) -> Sequence[int]:
        if self.collective in ("scatter", "reduce_scatter"):
            return [rank]
        ignored = self.collective in ("reduce", "gather") and rank != self.root
        return [] if ignored or self.collective == "barrier" else range(self.blocks)

    def expected(self, rank: int, block: int) -> tuple[int, Sequence[int]]:
        """Which input block, of which ranks, belongs in this block of the rank's output."""
        match self.collective:
            case "scatter" | "bcast":
                return block, [self.root]
            case "gather" | "allgather":
                return block, [block]
            case "alltoall":
                return rank, [block]
            case "scan":
                return block, range(rank + 1)
            case "exscan":
                return block, range(rank)
        return block, range(self.size)

    def run(self) -> None:
        moved = True
        while moved:
            moved = False
            for rank, plan in enumerate(self.plans):
                while self.position[rank] < len(plan.steps) and self.attempt(rank):
                    self.position[rank] += 1
                    moved = True
        for rank, plan in enumerate(self.plans):
            if self.position[rank] < len(plan.steps):
                self.fail(rank, "waits for ever")
        for (sender, reader), channel in self.channels.items():
            if channel:
                self.fail(reader, f"has not taken a message from rank {sender}")
        for rank in range(self.size):
            self.check_result(rank)

    def attempt(self, rank: int) -> bool:
        step = self.plans[rank].steps[self.position[rank]]
        extent = step.extent
        width = len(extent) if extent else 0
        remotes = list(step.remotes())
        if not all(self.channels[remote.peer, rank] for remote in remotes):
            return False
        if step.to and not self.has_room(rank, step, width):
            return False
        self.check_form(rank, step, width)
        operands = [self.operand(rank, source, width) for source in step.sources]
        if operands:
            fold = functools.partial(self.fold, rank)
            result = [functools.reduce(fold, column) for column in zip(*operands, strict=True)]
        else:
            result = [_Label(block, (), -1, True) for block in (extent.blocks if extent else ())]
        if step.into is not None:
            self.store(rank, step.into, result)
        if step.to:
            lies_in = step.offered if self.stable[rank][self.position[rank]] else None
            message = _Message(result, len(step.to), self.arrived[rank], lies_in)
            self.outboxes[rank].append(message)
            for peer in step.to:
                self.channels[rank, peer].append(message)
        return True

    def has_room(self, rank: int, step: Step, width: int) -> bool:
        outbox = self.outboxes[rank]
        while outbox and outbox[0].readers == 0:
            outbox.popleft()
        staged = sum(len(message.labels) for message in outbox)
        room = SLICES_PER_OUTBOX * (1 if self.algorithm.writes_one else self.blocks)
        return staged + width <= room and all(
            len(self.channels[rank, peer]) < MESSAGES_PER_PAIR for peer in step.to
        )

    def check_form(self, rank: int, step: Step, width: int) -> None:
        """Hold the step to what the executors take for granted."""
        for peers in (step.to, [remote.peer for remote in step.remotes()]):
            if rank in peers or len(set(peers)) < len(peers):
                self.fail(rank, "names itself, or one peer twice")
        if any(len(region) != width for region in step.regions()):
            self.fail(rank, "mixes regions of different numbers of blocks")
        if step.operation == "fill" and step.to:
            self.fail(rank, "sends the op's identity; fill first, and then write")
        for index, source in enumerate(step.sources):
            if isinstance(source, Remote) and source.keep:
                later = self.plans[rank].steps[self.position[rank] + 1 :]
                again = later[0].sources[0] if later and later[0].sources else None
                if index or not (isinstance(again, Remote) and again.peer == source.peer):
                    self.fail(rank, "peeks at what is not the first source of it and the next step")
                if source.peer in step.to:  # a lane may then post the inbox in which it lies
                    self.fail(rank, "writes to a peer whose message it keeps")
        if len(step.sources) > 1 and self.collective not in REDUCTIONS:
            self.fail(rank, "folds, in a collective that has no op")
        if self.algorithm.writes_one and step.to and width > 1:
            self.fail(rank, "writes several blocks, though it claims to write one")
        if self.algorithm.direct:
            plain = step.operation in ("write", "read", "copy") and not (step.into and step.to)
            if not plain or width != 1 or any(r.buffer >= SCRATCH for r in step.regions()):
                self.fail(rank, "is not a plain move of one block, though the algorithm is direct")
            if step.to and step.offered and step.offered.buffer != INPUT:
                self.fail(rank, "offers something other than its input, though direct")
        elif self.collective in ("gather", "alltoall") and not self.algorithm.relays:
            if any(region.buffer >= SCRATCH for region in step.regions()):
                self.fail(rank, "holds blocks of unknown length; register it with relays=True")

    def operand(self, rank: int, source: Region | Remote, width: int) -> list[_Label]:
        if isinstance(source, Region):
            return self.load(rank, source)
        channel = self.channels[source.peer, rank]
        message = channel[0]
        if len(message.labels) != width:
            self.fail(rank, f"takes {len(message.labels)} blocks from {source} as {width}")
        if not source.keep:
            channel.popleft()
            message.readers -= 1
        self.arrived[rank] |= message.arrived
        return message.labels

    def load(self, rank: int, region: Region) -> list[_Label]:
        try:
            return [self.memory[rank][self.cell(region.buffer, block)] for block in region.blocks]
        except KeyError:
            self.fail(rank, f"reads {region}, which nothing has written")

    def store(self, rank: int, region: Region, labels: list[_Label]) -> None:
        if region.buffer == INPUT:
            self.fail(rank, "changes its input")
        if region.buffer == OUTPUT and not set(region.blocks) <= set(self.output_blocks(rank)):
            self.fail(rank, f"writes {region}, which this rank does not have")
        cells = [self.cell(region.buffer, block) for block in region.blocks]
        for message in self.outboxes[rank]:
            offered = message.lies_in
            if offered and any(self.cell(offered.buffer, b) in cells for b in offered.blocks):
                self.fail(rank, f"overwrites {offered}, which a peer may be reading")
        # Blocks differ in length, so data stays at its own index; alltoall pads its scratch.
        for block, label in zip(region.blocks, labels, strict=True):
            if block != label.block and self.collective != "alltoall":
                self.fail(rank, f"stores block {label.block} as block {block}")
        self.memory[rank].update(zip(cells, labels, strict=True))

    def fold(self, rank: int, left: _Label, right: _Label) -> _Label:
        if left.block != right.block:
            self.fail(rank, f"folds block {left.block} with block {right.block}")
        tree = self.trees.setdefault((left.tree, right.tree), self.size + len(self.trees))
        left_fold = left.left_fold and len(right.ranks) == 1
        return _Label(left.block, left.ranks + right.ranks, tree, left_fold)

    def check_result(self, rank: int) -> None:
        if self.collective == "barrier" and self.arrived[rank] != (1 << self.size) - 1:
            self.fail(rank, "may leave before every rank has come")
        order = self.algorithm.order
        for block in self.output_blocks(rank):
            (label,) = self.load(rank, Region(OUTPUT, (block,)))
            origin, ranks = self.expected(rank, block)
            found = sorted(label.ranks) if order is Order.ANY else list(label.ranks)
            if (label.block, found) != (origin, list(ranks)):
                self.fail(
                    rank,
                    f"holds block {label.block} of ranks {list(label.ranks)} in output[{block}], "
                    f"not block {origin} of ranks {list(ranks)}",
                )
            if order is Order.LEFT and not label.left_fold:
                self.fail(rank, f"regroups output[{block}], though it claims a left fold")
            if self.collective == "allreduce" and label != self.memory[0][OUTPUT, block]:
                self.fail(rank, f"folds output[{block}] in another order than rank 0")
