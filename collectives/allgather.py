"""Block r of every rank's output is rank r's input."""

from pycoll.collectives.patterns import doubling, pass_round_ring
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("allgather", direct=True, writes_one=True)
def flat(s: Schedule) -> None:
    """Each rank writes its block once, and everyone reads it."""
    # Rounds: 1. Bytes: n.
    s.write(s.others, s.input[s.rank])
    s.copy(s.input[s.rank], into=s.output[s.rank])
    for peer in s.others:
        s.read(peer, into=s.output[peer])


@algorithm("allgather")
def ring(s: Schedule) -> None:
    """Every block travels once round the ring."""
    # Rounds: p - 1. Bytes: n.
    s.copy(s.input[s.rank], into=s.output[s.rank], to=s.others[:1])
    pass_round_ring(s)


@algorithm("allgather")
def bruck(s: Schedule) -> None:
    """Each round doubles the run of blocks that a rank holds, for any number of ranks."""
    # Rounds: log p. Bytes: n. Source: Bruck et al., 1997.
    s.copy(s.input[s.rank], into=s.output[s.rank])
    for distance in doubling(s.size):
        run = range(min(distance, s.size - distance))
        s.write(s.ahead(-distance), s.output[[s.ahead(i) for i in run]])
        s.read(s.ahead(distance), into=s.output[[s.ahead(distance + i) for i in run]])
