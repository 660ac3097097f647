"""Each rank exchanges blocks with some others, and with no one else.

Block i of the input is for the i-th destination, and block i of the output is from the i-th source.
It costs one round.
"""

from typing import NamedTuple

from pycoll.collectives.schedule import Hosts, Schedule
from pycoll.transport.plan import Plan


class Neighbours(NamedTuple):
    """One rank's, in rank order. It may be among its own."""

    dests: tuple[int, ...]
    sources: tuple[int, ...]
    most_dests: int  # of any rank, since all must cut their blocks into like slices
    name: str = ""  # what the ranks must agree on


def exchange(s: Schedule, dests: tuple[int, ...], sources: tuple[int, ...]) -> None:
    for block, peer in enumerate(dests):
        if peer != s.rank:
            s.write(peer, s.input[block])
    if s.rank in dests:
        s.copy(s.input[dests.index(s.rank)], into=s.output[sources.index(s.rank)])
    for block, peer in enumerate(sources):
        if peer != s.rank:
            s.read(peer, into=s.output[block])


def plan(rank: int, hosts: Hosts, neighbours: Neighbours) -> Plan:
    blocks = max(len(neighbours.dests), len(neighbours.sources), 1)
    schedule = Schedule(rank, hosts, 0, blocks)
    exchange(schedule, neighbours.dests, neighbours.sources)
    return Plan(schedule.steps, blocks)
