"""Rank r gets the fold of the inputs of ranks 0 to r - 1; rank 0 gets the identity."""

from pycoll.collectives import scan
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("exscan", left_fold=True)
def flat(s: Schedule) -> None:
    """Everyone publishes its input, and folds those of the lower ranks for itself."""
    # Rounds: 1. Bytes: pn.
    s.write(range(s.rank + 1, s.size), s.input)
    s.fold(range(s.rank), into=s.output)


@algorithm("exscan", left_fold=True)
def chain(s: Schedule) -> None:
    """Keep what the rank before sends, and pass it on with this rank's input folded in."""
    # Rounds: p - 1. Bytes: n.
    if s.rank == 0:
        s.write(1, s.input)
        s.fold([], into=s.output)
    else:
        s.fold([s.peek(s.rank - 1), s.input], to=s.rank + 1)
        s.read(s.rank - 1, into=s.output)


@algorithm("exscan", keeps_order=True)
def recursive_doubling(s: Schedule) -> None:
    """Shift the inputs up by one rank, then scan them by recursive doubling."""
    # Rounds: log p + 1. Bytes: n log p.
    s.write(s.rank + 1, s.input)
    if s.rank == 0:
        s.fold([], into=s.output)
    else:
        s.read(s.rank - 1, into=s.output)
        scan.recursive_doubling(s.group(range(1, s.size), s.output, s.output))
