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
    is_multicast: bool = False  # all destinations get block 0


def exchange(s: Schedule, neighbours: Neighbours) -> None:
    dests, sources = neighbours.dests, neighbours.sources
    if neighbours.is_multicast:
        s.write([peer for peer in dests if peer != s.rank], s.input[0])
    for block, peer in enumerate(() if neighbours.is_multicast else dests):
        if peer != s.rank:
            s.write(peer, s.input[block])
    if s.rank in dests:
        own = 0 if neighbours.is_multicast else dests.index(s.rank)
        s.copy(s.input[own], into=s.output[sources.index(s.rank)])
    for block, peer in enumerate(sources):
        if peer != s.rank:
            s.read(peer, into=s.output[block])


def plan(rank: int, hosts: Hosts, neighbours: Neighbours) -> Plan:
    blocks = max(len(neighbours.dests), len(neighbours.sources), 1)
    schedule = Schedule(rank, hosts, 0, blocks)
    exchange(schedule, neighbours)
    return Plan(schedule.steps, blocks)
