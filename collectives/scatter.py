"""Rank r gets block r of the root's input."""

from pycoll.collectives.patterns import binomial_tree
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("scatter", direct=True)
def flat(s: Schedule) -> None:
    """The root writes each rank its block."""
    # Rounds: 1. Bytes: n.
    if s.rank == s.root:
        for peer in s.others:
            s.write(peer, s.input[peer])
        s.copy(s.input[s.rank], into=s.output[s.rank])
    else:
        s.read(s.root, into=s.output[s.rank])


@algorithm("scatter")
def binomial(s: Schedule) -> None:
    """Down a binomial tree, each subtree's blocks in one message."""
    # Rounds: log p. Bytes: n.
    parent, children = binomial_tree(s)
    held = s.input
    if parent:
        held = s.scratch() if children else s.output
        s.read(parent.peer, into=held[parent.below])
    for child in reversed(children):
        s.write(child.peer, held[child.below])
    s.copy(held[s.rank], into=s.output[s.rank])
