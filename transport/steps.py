"""The UB (UnifiedBus) operations, as the steps of a schedule.

Every operation is one case of a single step: *fold the sources from left to right, store the
result, and offer it to some peers*. So a rank can take a block, add its own, keep the sum and pass
it on in one pass over memory.

| UB operation | sources                   | into     | to    |
|--------------|---------------------------|----------|-------|
| write        | one region                |          | peers |
| read         | one remote                | a region |       |
| read_reduce  | remotes and regions       | a region |       |
| post         |                           |          | peers |
| wait         | one remote                |          |       |

A write_reduce is a write that the peer takes with a read_reduce. A step on several blocks
sends them as one message. Messages between two ranks arrive in the order they were sent.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

INPUT = 0
OUTPUT = 1
SCRATCH = 2  # the first scratch buffer; further ones count up from here


@dataclass(frozen=True, slots=True)
class Region:
    """Some blocks of one of this rank's buffers."""

    buffer: int
    blocks: Sequence[int]

    def __getitem__(self, which: int | slice | Sequence[int]) -> Region:
        if isinstance(which, int):
            return Region(self.buffer, (self.blocks[which],))
        if isinstance(which, slice):
            return Region(self.buffer, self.blocks[which])
        return Region(self.buffer, tuple(self.blocks[index] for index in which))

    def __len__(self) -> int:
        return len(self.blocks)

    def __str__(self) -> str:
        name = ("input", "output")[self.buffer] if self.buffer < SCRATCH else None
        name = name or f"scratch{self.buffer - SCRATCH}"
        first, count = self.blocks[0], len(self.blocks)
        if count > 1 and list(self.blocks) == list(range(first, first + count)):
            return f"{name}[{first}:{first + count}]"
        return f"{name}[{','.join(map(str, self.blocks))}]"


@dataclass(frozen=True, slots=True)
class Remote:
    """The next message from `peer`. With `keep`, a later step takes the same message again."""

    peer: int
    keep: bool = False

    def __str__(self) -> str:
        return f"rank {self.peer}" + (" (kept)" if self.keep else "")


@dataclass(frozen=True, slots=True)
class Step:
    """Fold `sources`, store the result in `into`, and offer it to the peers in `to`.

    The fold of no sources is the op's identity. With `convert`, the step changes dtype instead:
    from the input's to the accumulator's, or from that to the output's.
    """

    sources: tuple[Region | Remote, ...] = ()
    into: Region | None = None
    to: Sequence[int] = ()
    convert: bool = False

    def regions(self) -> Iterator[Region]:
        """The local regions that the step touches, its destination first."""
        if self.into is not None:
            yield self.into
        yield from (source for source in self.sources if isinstance(source, Region))

    def remotes(self) -> Iterator[Remote]:
        return (source for source in self.sources if isinstance(source, Remote))

    @property
    def extent(self) -> Region | None:
        """The region whose blocks give the step its length; `None` for a post or a wait.

        Scratch blocks may be padded, so the caller's own buffers come first.
        """
        return min(self.regions(), key=lambda region: region.buffer >= SCRATCH, default=None)

    @property
    def offered(self) -> Region | None:
        """Where the message lies after the step, if it lies anywhere in this rank's buffers."""
        if len(self.sources) == 1 and isinstance(self.sources[0], Region):
            return self.sources[0]
        return self.into

    @property
    def operation(self) -> str:
        """The UB operation, or the local one, that names this step."""
        remote = any(self.remotes())
        if self.extent is None:
            return "wait" if remote else "post"
        if remote:
            return "read_reduce" if len(self.sources) > 1 else "read"
        if self.convert:
            return "convert"
        if len(self.sources) == 1:
            return "copy" if self.into else "write"
        return "fold" if self.sources else "fill"

    def __str__(self) -> str:
        targets = [str(self.into)] if self.into else []
        targets += [f"rank {peer}" for peer in self.to]
        text = " . ".join(map(str, self.sources)) or ("identity" if self.into else "")
        arrow = f" -> {', '.join(targets)}" if targets else ""
        return f"{self.operation:<11} {(text + arrow).strip()}"
