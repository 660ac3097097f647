"""A plan: one rank's steps, ready to run. It holds no address and no count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pycoll.transport.steps import INPUT, OUTPUT, SCRATCH, Region, Remote, Step

# What a plan may assume of any transport; the checker proves that it needs no more.
MESSAGES_PER_PAIR = 4  # written to one peer and not yet taken
SLICES_PER_OUTBOX = 2  # whole slices (all blocks) written to anyone and not yet taken


class Plan:
    """The steps that one rank repeats for each slice of a message cut into `blocks` blocks."""

    def __init__(self, steps: Sequence[Step], blocks: int) -> None:
        self.steps = tuple(steps)
        self.blocks = blocks

    @cached_property
    def scratch_buffers(self) -> int:
        buffers = (region.buffer for step in self.steps for region in step.regions())
        return max(0, max(buffers, default=0) + 1 - SCRATCH)

    def stable(self, in_place: bool) -> list[bool]:
        """For each step, whether what it offers stays put until the call ends.

        Only then may a peer read it where it lies. Scratch never does: the next slice reuses it.
        """

        def cells(region: Region) -> set[tuple[int, int]]:
            return {(OUTPUT if in_place else region.buffer, block) for block in region.blocks}

        overwritten: set[tuple[int, int]] = set()
        flags = []
        for step in reversed(self.steps):
            offered = step.offered
            flags.append(
                offered is not None
                and offered.buffer < SCRATCH
                and overwritten.isdisjoint(cells(offered))
            )
            if step.into is not None and step.into.buffer < SCRATCH:
                overwritten |= cells(step.into)
        return flags[::-1]

    def widened(self, converted: Sequence[int]) -> Plan:
        """The same transfers for an accumulator dtype that is not that of the `converted` buffers.

        Each slice is converted into scratch, folded and sent there, and converted back once.
        """
        first = SCRATCH + self.scratch_buffers
        used: tuple[set[int], set[int]] = (set(), set())

        def moved(region: Region) -> Region:
            if region.buffer not in converted:
                return region
            used[region.buffer].update(region.blocks)
            return Region(first + region.buffer, region.blocks)

        steps = [
            replace(
                step,
                sources=tuple(s if isinstance(s, Remote) else moved(s) for s in step.sources),
                into=step.into and moved(step.into),
            )
            for step in self.steps
        ]
        loaded, stored = (tuple(sorted(blocks)) for blocks in used)
        if loaded:
            steps.insert(0, Step((Region(INPUT, loaded),), Region(first, loaded), convert=True))
        if stored:
            steps.append(Step((Region(first + 1, stored),), Region(OUTPUT, stored), convert=True))
        return Plan(steps, self.blocks)

    def fused(self) -> Plan:
        """The same messages, with a write and the copy that follows it done in one pass."""
        steps: list[Step] = []
        for step in self.steps:
            last = steps[-1] if steps else Step()
            if (
                (last.operation, step.operation) == ("write", "copy")
                and last.sources == step.sources
                and not step.to
            ):
                step = replace(step, to=steps.pop().to)
            steps.append(step)
        return Plan(steps, self.blocks)

    @cached_property
    def opening_writes(self) -> int:
        """How many steps it takes to send everything, if those are its first; otherwise 0."""
        writes = sum(bool(step.to) for step in self.steps)
        return writes if all(step.operation == "write" for step in self.steps[:writes]) else 0

    @cached_property
    def last_uses(self) -> list[bool]:
        """For each step, whether it stores output that no later step touches."""
        touched: set[int] = set()
        flags = []
        for step in reversed(self.steps):
            into = step.into
            is_output = into is not None and into.buffer == OUTPUT
            flags.append(bool(into and is_output and touched.isdisjoint(into.blocks)))
            touched.update(b for r in step.regions() if r.buffer == OUTPUT for b in r.blocks)
        return flags[::-1]

    @cached_property
    def arrivals(self) -> list[list[int]]:
        """For each step, which of its sources are messages that no earlier step has peeked at."""
        positions, kept = [], False
        for step in self.steps:
            remote = [at for at, source in enumerate(step.sources) if isinstance(source, Remote)]
            positions.append(remote[kept:])
            kept = any(source.keep for source in step.remotes())
        return positions

    @cached_property
    def senders(self) -> list[list[int]]:
        """For each step, the peers that its `arrivals` come from."""
        remotes = [[remote.peer for remote in step.remotes()] for step in self.steps]
        return [r[len(r) - len(at) :] for r, at in zip(remotes, self.arrivals, strict=True)]

    @cached_property
    def transfers(self) -> list[list[tuple[str, int]]]:
        """For each step, its UB operations with their peers."""
        return [
            [(step.operation, source.peer) for source in step.remotes() if not source.keep]
            + [("write" if step.extent else "post", peer) for peer in step.to]
            for step in self.steps
        ]

    def without_identity(self) -> Plan:
        """The plan for an op with no identity: a rank that would get only that gets nothing."""
        return Plan([step for step in self.steps if step.operation != "fill"], self.blocks)

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))
