"""Each rank of a grid gets its neighbours' edges along one axis.

Block 0 is on the low side and block 1 on the high one. The input's blocks are this rank's edges,
and the output's are its ghost cells. It costs one round, with two messages from each rank.
"""

import math
from collections.abc import Sequence

from pycoll.collectives.schedule import Hosts, Schedule
from pycoll.transport.plan import Plan

LOW, HIGH = 0, 1


def exchange(s: Schedule, below: int | None, above: int | None) -> None:
    """The order of the reads makes this right where both neighbours are one rank."""
    if below == s.rank:
        s.copy(s.input[LOW], into=s.output[HIGH])
        s.copy(s.input[HIGH], into=s.output[LOW])
        return
    for side, peer in ((LOW, below), (HIGH, above)):
        if peer is not None:
            s.write(peer, s.input[side])
    for side, peer in ((HIGH, above), (LOW, below)):
        if peer is not None:
            s.read(peer, into=s.output[side])


def plan(rank: int, hosts: Hosts, dims: Sequence[int], axis: int, periodic: bool) -> Plan:
    """The ranks fill the grid in row-major order."""
    stride, length = math.prod(dims[axis + 1 :]), dims[axis]
    index = rank // stride % length
    below, above = (
        rank + (other % length - index) * stride if periodic or 0 <= other < length else None
        for other in (index - 1, index + 1)
    )
    schedule = Schedule(rank, hosts, 0, 2)
    exchange(schedule, below, above)
    return Plan(schedule.steps, 2)
