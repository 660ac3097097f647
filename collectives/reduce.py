"""The root gets the fold of all inputs."""

from pycoll.collectives.patterns import Hypercube, binomial_tree, block_per_corner, fold_own_block
from pycoll.collectives.registry import algorithm, block_per_rank
from pycoll.collectives.schedule import Schedule


@algorithm("reduce", left_fold=True)
def flat(s: Schedule) -> None:
    """Everyone writes to the root, which folds all inputs in one pass."""
    # Rounds: 1. Bytes: pn.
    if s.rank == s.root:
        s.fold_ranks(range(s.size), s.input, into=s.output)
    else:
        s.write(s.root, s.input)


@algorithm("reduce", keeps_order=True)
def binomial(s: Schedule) -> None:
    """Up a binomial tree."""
    # Rounds: log p. Bytes: n log p.
    parent, children = binomial_tree(s)
    work = s.scratch() if parent else s.output
    mine = s.input
    for child in children:
        s.read_reduce(child.peer, mine, into=work)
        mine = work
    if parent:
        s.write(parent.peer, mine)
    else:
        s.copy(mine, into=s.output)


@algorithm("reduce", left_fold=True)
def chain(s: Schedule) -> None:
    """Pass the running result from each rank to the next, and from the last to the root."""
    # Rounds: p. Bytes: n.
    last = s.size - 1
    operands = range(max(s.rank - 1, 0), s.rank + 1)
    if s.rank == last == s.root:
        s.fold_ranks(operands, s.input, into=s.output)
        return
    s.fold_ranks(operands, s.input, to=s.root if s.rank == last else s.rank + 1)
    if s.rank == s.root:
        s.read(last, into=s.output)


@algorithm("reduce", blocks=block_per_rank, left_fold=True)
def partitioned(s: Schedule) -> None:
    """Each rank folds one block of all inputs, and writes it to the root."""
    # Rounds: 2. Bytes: 2n.
    if s.rank != s.root:
        fold_own_block(s, None, [s.root])
        return
    fold_own_block(s, s.output[s.rank], [])
    for peer in s.others:
        s.read(peer, into=s.output[peer])


@algorithm("reduce", blocks=block_per_corner, keeps_order=True)
def halving_doubling(s: Schedule) -> None:
    """Recursive halving, then the finished blocks retrace it towards the root (Rabenseifner)."""
    # Rounds: 2 log p. Bytes: 2n.
    cube = Hypercube(s)
    work = s.output if s.rank == s.root else s.scratch()
    mine = cube.enter(work)
    if cube.sits_out:
        return
    cube.halve(mine, work)
    for distance, kept, given in reversed(list(cube.halves())):
        if (cube.corner ^ cube.corner_of(s.root)) & distance:
            s.write(cube.across(distance), work[kept])
            return
        s.read(cube.across(distance), into=work[given])
