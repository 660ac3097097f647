"""Every rank gets the root's input."""

from pycoll.collectives.patterns import binomial_tree
from pycoll.collectives.registry import algorithm, block_per_rank
from pycoll.collectives.schedule import Schedule


@algorithm("bcast", direct=True)
def flat(s: Schedule) -> None:
    """The root writes once, and everyone reads."""
    # Rounds: 1. Bytes: pn.
    if s.rank == s.root:
        s.write(s.others, s.input)
        s.copy(s.input, into=s.output)
    else:
        s.read(s.root, into=s.output)


@algorithm("bcast")
def binomial(s: Schedule) -> None:
    """Down a binomial tree, the largest subtree first."""
    # Rounds: log p. Bytes: n log p.
    parent, children = binomial_tree(s)
    operand = parent.peer if parent else s.input
    s.fold([operand], into=s.output, to=[child.peer for child in reversed(children)])


@algorithm("bcast")
def chain(s: Schedule) -> None:
    """From each rank to the next; once sliced, every link is busy at the same time."""
    # Rounds: p - 1. Bytes: n.
    operand = s.input if s.rank == s.root else s.ahead(-1)
    s.fold([operand], into=s.output, to=() if s.ahead(1) == s.root else s.ahead(1))


@algorithm("bcast", blocks=block_per_rank)
def partitioned(s: Schedule) -> None:
    """The root deals out one block each, and the ranks share them among themselves."""
    # Rounds: 2. Bytes: 2n.
    if s.rank == s.root:
        for peer in s.others:
            s.write(peer, s.input[peer])
        s.write(s.others, s.input[s.root])
        s.copy(s.input, into=s.output)
        return
    s.read(s.root, into=s.output[s.rank], to=[peer for peer in s.others if peer != s.root])
    for peer in s.others:
        s.read(peer, into=s.output[peer])
