"""Which ranks can never get out of their waits, if all their states hold at one moment."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from pycoll._faults.reports import Operation, State, Traffic
from pycoll._util.text import at_site, who_said_what

_MOST_STEPS = 8  # of a cycle that is shown whole
_MOST_VALUES = 4  # that are listed for an argument in which ranks differ


class Place(NamedTuple):
    """What a rank waits in, for the message."""

    text: str
    site: str


def find(states: Mapping[int, State]) -> set[int]:
    stuck = {rank for rank, state in states.items() if state.is_stuck}
    return narrow(stuck, lambda rank, left: never_goes_on(rank, states, left))


def narrow(stuck: set[int], stays: Callable[[int, set[int]], bool]) -> set[int]:
    """Start from all that are blocked, and drop those that the others might set free."""
    count = None
    while count != len(stuck):
        count = len(stuck)
        for rank in sorted(stuck, reverse=count % 2 == 0):  # a chain may run either way
            if not stays(rank, stuck):
                stuck.remove(rank)
    return stuck


def never_goes_on(rank: int, states: Mapping[int, State], stuck: Collection[int]) -> bool:
    """If the `stuck` ranks do nothing more. One that has ended will start nothing anyway."""
    operations = (operation for wait in states[rank].waits for operation in wait.operations)
    return states[rank].has_ended or all(awaited(rank, each, states, stuck) for each in operations)


def awaited(
    rank: int, operation: Operation, states: Mapping[int, State], stuck: Collection[int]
) -> list[int]:
    """The ranks that it waits for in vain. There are none if it may yet complete."""
    judge = _Judge(rank, operation, states, stuck)
    if operation.is_collective:
        return judge.absent()
    if operation.kind == "guard":
        return [peer for peer in operation.peers if peer in stuck]
    if operation.kind == "other" or not all(peer in stuck for peer in operation.peers):
        return []
    return judge.silent() if operation.kind == "receive" else judge.deaf()


class _Judge(NamedTuple):
    rank: int
    operation: Operation
    states: Mapping[int, State]
    stuck: Collection[int]

    def _traffic(self, rank: int, peer: int) -> Traffic | None:
        """`None` if the rank lacks the communicator. One that is inside MPI has sent nothing."""
        if (comms := self.states[rank].comms) is None:
            return Traffic()
        comm = comms.get(self.operation.comm)
        return comm and comm.traffic.get(peer, Traffic())

    def _has_all_from(self, peer: int) -> bool:
        theirs, ours = self._traffic(peer, self.rank), self._traffic(self.rank, peer)
        if theirs is None or ours is None:
            return False
        if self.operation.kind == "collective":
            return theirs.steps_sent <= ours.steps_received
        return theirs.messages_sent <= ours.messages_received

    def _is_absent(self, peer: int) -> bool:
        if peer not in self.stuck:
            return False
        if (comms := self.states[peer].comms) is None:
            return True
        comm = comms.get(self.operation.comm)
        return comm is not None and comm.entered < self.operation.number

    def absent(self) -> list[int]:
        operation = self.operation
        if needed := [peer for peer in operation.peers if self._is_absent(peer)]:
            return needed
        # It may wait for a rank that has come, or for room. That ends unless all stand still.
        if operation.kind != "meeting" and not (
            operation.kind == "collective"
            and all(peer in self.stuck for peer in operation.members)
            and all(map(self._has_all_from, operation.peers))
        ):
            return []
        absent = [peer for peer in operation.members if self._is_absent(peer)]
        if operation.kind != "meeting":
            return absent
        return [
            peer for peer in absent if self.states[peer].comms is not None or self._is_missed(peer)
        ]

    def _is_missed(self, peer: int) -> bool:
        """By any rank of this collective. One that is inside MPI may also have come and gone."""
        call = self.operation.comm, self.operation.number
        return any(
            other.is_collective and (other.comm, other.number) == call and peer in other.peers
            for rank in self.stuck
            for wait in self.states[rank].waits
            for other in wait.operations
        )

    def _is_leaving(self, peer: int) -> bool:
        comm = (self.states[peer].comms or {}).get(self.operation.comm)
        return self.states[peer].has_ended or (comm is not None and comm.is_closing)

    def silent(self) -> list[int]:
        """Where all its senders are leaving, a `PeerError` is on its way."""
        if not all(map(self._has_all_from, {self.rank, *self.operation.peers})):
            return []
        return [peer for peer in self.operation.peers if not self._is_leaving(peer)]

    def deaf(self) -> list[int]:
        (peer,) = self.operation.peers
        theirs = self._traffic(peer, self.rank)
        is_left = theirs is not None and theirs.blocked >= self.operation.number
        return [peer] if is_left or self.states[peer].comms is None else []


def edges_of(rank: int, states: Mapping[int, State], stuck: Collection[int]) -> set[int]:
    operations = (operation for wait in states[rank].waits for operation in wait.operations)
    return {peer for each in operations for peer in awaited(rank, each, states, stuck)}


def place_of(state: State) -> Place:
    if state.has_ended or not state.waits:
        return Place("has ended", "")
    return Place("; ".join(wait.text for wait in state.waits), state.waits[0].site)


# The message.


def _cycle(edges: Mapping[int, Collection[int]]) -> list[int]:
    """The shortest through some rank that is on one, or else a chain to a rank that has ended."""
    chain, seen = [min(rank for rank in edges if edges[rank])], set()
    while chain[-1] not in seen and edges.get(chain[-1]):
        seen.add(chain[-1])
        chain.append(min(edges[chain[-1]]))
    if (first := chain[-1]) not in seen:
        return chain
    paths = deque([[first]])
    seen = set()
    while first not in edges.get((path := paths.popleft())[-1], ()):
        unseen = sorted(set(edges.get(path[-1], ())) - seen)
        seen.update(unseen)
        paths.extend([*path, rank] for rank in unseen)
    lowest = path.index(min(path))
    return [*path[lowest:], *path[: lowest + 1]]


def merged(places: Mapping[int, Place]) -> dict[int, Place]:
    """Ranks that are in the same kind of call at the same line get the same text."""
    groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for rank, (text, site) in sorted(places.items()):
        groups[text.partition("(")[0], site].append(rank)
    found: dict[int, Place] = {}
    for (name, site), ranks in groups.items():
        text = _in_common([places[rank].text for rank in ranks]) or f"{name}(...)"
        found |= dict.fromkeys(ranks, Place(text, site))
    return found


def _in_common(texts: list[str]) -> str | None:
    """Of texts that differ in few words, as "recv(source=1/2/0, tag=4)"."""
    words = [re.findall(r'"[^"]*"|[^(),= ]+|.', text) for text in texts]
    if len(set(map(len, words))) > 1:
        return None
    return "".join(
        each[0] if len(set(each)) == 1 else "/".join(each) if len(each) <= _MOST_VALUES else "..."
        for each in zip(*words, strict=True)
    )


def describe(edges: Mapping[int, Collection[int]], places: Mapping[int, Place]) -> str:
    """`edges` has the ranks that each waits for."""
    edges = {rank: set(peers) - {rank} or peers for rank, peers in edges.items()}
    steps = [*map(str, _cycle(edges))] if any(edges.values()) else []
    if len(steps) > _MOST_STEPS + 1:
        steps[_MOST_STEPS // 2 : -_MOST_STEPS // 2] = ["..."]
    cycle = (
        f"each rank waits for the next in {' -> '.join(steps)}" if steps else "no rank can go on"
    )
    rows = who_said_what({rank: at_site(*place) for rank, place in merged(places).items()})
    return f"deadlock: {cycle}\n{rows}"
