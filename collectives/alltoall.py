"""Block q of rank r's output is block r of rank q's input."""

from pycoll.collectives.patterns import doubling
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("alltoall", direct=True)
def flat(s: Schedule) -> None:
    """Write every block, then read every block."""
    # Rounds: 1. Bytes: n.
    for peer in s.others:
        s.write(peer, s.input[peer])
    s.copy(s.input[s.rank], into=s.output[s.rank])
    for peer in reversed(s.others):
        s.read(peer, into=s.output[peer])


@algorithm("alltoall", direct=True)
def pairwise(s: Schedule) -> None:
    """In round d, write to the rank d ahead and read from the rank d behind."""
    # Rounds: p - 1. Bytes: n.
    s.copy(s.input[s.rank], into=s.output[s.rank])
    for distance in range(1, s.size):
        s.write(s.ahead(distance), s.input[s.ahead(distance)])
        s.read(s.ahead(-distance), into=s.output[s.ahead(-distance)])


@algorithm("alltoall", relays=True)
def bruck(s: Schedule) -> None:
    """A block bound d ranks ahead hops once for each bit of d. Blocks are padded to the longest."""
    # Rounds: log p. Bytes: (n/2) log p. Source: Bruck et al., 1997.
    held = s.scratch()
    s.copy(s.input[[s.rank, *s.others]], into=held)
    for distance in doubling(s.size):
        hopping = held[[d for d in range(s.size) if d & distance]]
        s.write(s.ahead(distance), hopping)
        s.read(s.ahead(-distance), into=hopping)
    s.copy(held, into=s.output[[s.ahead(-d) for d in range(s.size)]])
