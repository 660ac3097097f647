"""Every rank gets the fold of all inputs, with the same bits."""

from pycoll.collectives import bcast, reduce
from pycoll.collectives.patterns import (
    Hypercube,
    block_per_corner,
    doubling,
    fold_own_block,
    fold_round_ring,
    pass_round_ring,
)
from pycoll.collectives.registry import algorithm, block_per_rank
from pycoll.collectives.schedule import Schedule


@algorithm("allreduce", left_fold=True)
def flat(s: Schedule) -> None:
    """Everyone publishes its input and folds all of them for itself."""
    # Rounds: 1. Bytes: pn.
    s.write(s.others, s.input)
    s.fold_ranks(range(s.size), s.input, into=s.output)


@algorithm("allreduce", left_fold=True, folds_once=True)
def star(s: Schedule) -> None:
    """Rank 0 folds all inputs and publishes the result."""
    # Rounds: 2. Bytes: pn.
    if s.rank == 0:
        s.fold_ranks(range(s.size), s.input, into=s.output, to=s.others)
    else:
        s.write(0, s.input)
        s.read(0, into=s.output)


@algorithm("allreduce", keeps_order=True, folds_once=True)
def binomial(s: Schedule) -> None:
    """Up a binomial tree and down again."""
    # Rounds: 2 log p. Bytes: n log p.
    reduce.binomial(s)
    bcast.binomial(s.group(range(s.size), s.output, s.output))


@algorithm("allreduce", keeps_order=True)
def recursive_doubling(s: Schedule) -> None:
    """Swap and fold whole partial results with the rank 1, 2, 4, ... away."""
    # Rounds: log p. Bytes: n log p.
    cube = Hypercube(s)
    mine = cube.enter(s.output)
    if not cube.sits_out:
        for distance in doubling(cube.size):
            s.write(cube.across(distance), mine)
            s.read_reduce(cube.across(distance), mine, into=s.output)
            mine = s.output
        s.copy(mine, into=s.output)
    cube.leave()


@algorithm("allreduce", blocks=block_per_rank, left_fold=True, folds_once=True)
def partitioned(s: Schedule) -> None:
    """Each rank folds one block of all inputs, and publishes it once for all readers."""
    # Rounds: 2. Bytes: 2n.
    fold_own_block(s, s.output[s.rank], s.others)
    for peer in s.others:
        s.read(peer, into=s.output[peer])


@algorithm("allreduce", blocks=block_per_rank, folds_once=True)
def ring(s: Schedule) -> None:
    """Partial results go once round the ring, then the finished blocks do."""
    # Rounds: 2(p - 1). Bytes: 2n.
    fold_round_ring(s, share=True)
    pass_round_ring(s)


@algorithm("allreduce", blocks=block_per_corner, keeps_order=True, folds_once=True)
def halving_doubling(s: Schedule) -> None:
    """Recursive halving, then recursive doubling of the finished blocks (Rabenseifner)."""
    # Rounds: 2 log p. Bytes: 2n.
    cube = Hypercube(s)
    mine = cube.enter(s.output)
    if not cube.sits_out:
        cube.halve(mine, s.output)
        for distance, kept, given in reversed(list(cube.halves())):
            s.write(cube.across(distance), s.output[kept])
            s.read(cube.across(distance), into=s.output[given])
    cube.leave()
