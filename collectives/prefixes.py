"""An allgather in which rank r gets only blocks 0 to r, and so waits for no higher rank.

A scan of scalars uses it, since each rank folds the values itself.
"""

from pycoll.collectives.patterns import doubling
from pycoll.collectives.registry import Algorithm, Order, block_per_rank
from pycoll.collectives.schedule import Schedule


def flat(s: Schedule) -> None:
    """Each rank writes its block once, and all higher ranks read it."""
    # Rounds: 1. Bytes: n.
    s.write(range(s.rank + 1, s.size), s.input[s.rank])
    s.copy(s.input[s.rank], into=s.output[s.rank])
    for peer in range(s.rank):
        s.read(peer, into=s.output[peer])


def recursive_doubling(s: Schedule) -> None:
    """Each round doubles the run of blocks that a rank holds, back from its own."""
    # Rounds: log p. Bytes: n.
    s.copy(s.input[s.rank], into=s.output[s.rank])
    for distance in doubling(s.size):
        s.write(s.rank + distance, s.output[max(s.rank - distance + 1, 0) : s.rank + 1])
        if (peer := s.rank - distance) >= 0:
            s.read(peer, into=s.output[max(peer - distance + 1, 0) : peer + 1])


FLAT = Algorithm("allgather", "flat", flat, block_per_rank, Order.ANY, writes_one=True)
DOUBLING = Algorithm("allgather", "doubling", recursive_doubling, block_per_rank, Order.ANY)
