"""Rank r gets the fold of the inputs of ranks 0 to r."""

from pycoll.collectives.patterns import doubling
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("scan", left_fold=True)
def flat(s: Schedule) -> None:
    """Everyone publishes its input, and folds those of the lower ranks for itself."""
    # Rounds: 1. Bytes: pn.
    s.write(range(s.rank + 1, s.size), s.input)
    s.fold([*range(s.rank), s.input], into=s.output)


@algorithm("scan", left_fold=True)
def chain(s: Schedule) -> None:
    """Pass the running result from each rank to the next; once sliced, all links are busy."""
    # Rounds: p - 1. Bytes: n.
    before = [s.rank - 1] if s.rank else []
    s.fold([*before, s.input], into=s.output, to=s.rank + 1)


@algorithm("scan", keeps_order=True)
def recursive_doubling(s: Schedule) -> None:
    """Pass the running result 1, 2, 4, ... ranks on (Hillis and Steele)."""
    # Rounds: log p. Bytes: n log p.
    mine = s.input
    for distance in doubling(s.size):
        s.write(s.rank + distance, mine)
        if s.rank >= distance:
            s.read_reduce(s.rank - distance, mine, into=s.output)
            mine = s.output
    s.copy(mine, into=s.output)
