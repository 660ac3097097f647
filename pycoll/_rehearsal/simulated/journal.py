"""What one rank of a rehearsed program did, in order and without times, for SimGrid to replay."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from pycoll._rehearsal.clock import Message


@dataclass(eq=False, slots=True)
class Post:
    """One end of a message. Between two ranks, the nth send of a `stream` is its nth receive."""

    verb: str  # "send", "isend" or "irecv"
    peer: int = -1  # in the world. A receive learns it once it has matched
    stream: Hashable = None
    nbytes: int = 0


@dataclass(slots=True)
class Wait:
    transfer: Post


@dataclass(slots=True)
class Pause:
    verb: str  # "compute", or "sleep" for what a replay cannot do: polls and windows
    seconds: float


Action = Post | Wait | Pause


class Journal:
    def __init__(self) -> None:
        self._actions: list[Action | list[Action]] = []  # a list may be filled in later
        self._computed = self.slept = self._slept_before = 0.0

    def add(self, computed: float, action: Action | list[Action]) -> None:
        """`computed` is all that the rank has so far."""
        if computed > self._computed:
            self._actions.append(Pause("compute", computed - self._computed))
        if self.slept > self._slept_before:
            self._actions.append(Pause("sleep", self.slept - self._slept_before))
        self._computed, self._slept_before = computed, self.slept
        self._actions.append(action)

    def __iter__(self) -> Iterator[Action]:
        for item in self._actions:
            yield from item if isinstance(item, list) else [item]


def of_schedule(
    messages: Sequence[Message], ranks: Sequence[int], stream: Hashable
) -> tuple[list[Action], list[Action]]:
    """What a collective does on entry, and the rest. `ranks` are its ranks' numbers in the world.

    Receives are posted on entry and sends are waited for at the end, as the model has it.
    """
    posts: list[Action] = []
    opening: list[Action] = []
    body: list[Action] = []
    ends: list[Action] = []
    for writes, peer, nbytes in messages:
        transfer = Post("isend" if writes else "irecv", ranks[peer], stream, nbytes)
        if writes:
            (body if body else opening).append(transfer)
            ends.append(Wait(transfer))
        else:
            posts.append(transfer)
            body.append(Wait(transfer))
    return posts + opening, body + ends
