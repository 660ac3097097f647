"""How the ranks of an exchange learn who sends to them. The parts go straight to their receivers.

Few ranks allgather a word each, with a bit for every destination. Among more, a *notice* of each
part travels as a block does in Bruck's alltoall: it hops once for each bit of its distance. That
takes log p rounds, in which a rank with k neighbours passes on about k/2 notices. Unlike NBX
(Hoefler, Siebert and Lumsdaine, 2010), it needs no acknowledgements, and is deterministic.
"""

from typing import NamedTuple

from pycoll.collectives.patterns import doubling

FEW_RANKS = 63  # the bits of a word
AHEAD_NBYTES = 64 << 10  # parts up to this length set out before the notices, and the rest after
# A round's message is a count and room for some notices. Any more follow in a second message.
ROUND_WORDS = 16


class Round(NamedTuple):
    distance: int
    ahead: int  # the rank that is written to
    behind: int


def rounds(rank: int, size: int) -> list[Round]:
    return [Round(d, (rank + d) % size, (rank - d) % size) for d in doubling(size)]


def hops(rank: int, dest: int, size: int, distance: int) -> bool:
    """Whether a notice that `rank` holds goes on in the round of that distance."""
    return bool((dest - rank) % size & distance)
