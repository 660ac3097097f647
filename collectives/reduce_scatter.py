"""Rank r gets block r of the fold of all inputs."""

from pycoll.collectives.patterns import fold_own_block, fold_round_ring
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("reduce_scatter", left_fold=True)
def flat(s: Schedule) -> None:
    """Each block goes straight to its owner, which folds all shares in one pass."""
    # Rounds: 1. Bytes: n.
    fold_own_block(s, s.output[s.rank], [])


@algorithm("reduce_scatter")
def ring(s: Schedule) -> None:
    """Each block's partial result travels round the ring and ends at its owner."""
    # Rounds: p - 1. Bytes: n.
    fold_round_ring(s, share=False)


@algorithm("reduce_scatter")
def halving_ring(s: Schedule) -> None:
    """Halve the run of unfinished blocks each round, rounding up, so any number of ranks fits."""
    # Rounds: log p. Bytes: n.
    order = [s.rank, *s.others]
    held = s.scratch()[order]
    s.copy(s.input[order], into=held)
    count = s.size
    while count > 1:
        kept = (count + 1) // 2
        s.write(s.ahead(kept), held[kept:count])
        s.fold([s.ahead(-kept), held[: count - kept]], into=held[: count - kept])
        count = kept
    s.copy(held[0], into=s.output[s.rank])
