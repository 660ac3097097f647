"""Block r of the root's output is rank r's input."""

from pycoll.collectives.patterns import binomial_tree
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("gather", direct=True, writes_one=True)
def flat(s: Schedule) -> None:
    """Each rank writes its block to the root."""
    # Rounds: 1. Bytes: n.
    if s.rank == s.root:
        s.copy(s.input[s.rank], into=s.output[s.rank])
        for peer in s.others:
            s.read(peer, into=s.output[peer])
    else:
        s.write(s.root, s.input[s.rank])


@algorithm("gather", relays=True)
def binomial(s: Schedule) -> None:
    """Up a binomial tree, each subtree's blocks in one message."""
    # Rounds: log p. Bytes: n.
    parent, children = binomial_tree(s)
    held = s.output if parent is None else s.scratch() if children else s.input
    s.copy(s.input[s.rank], into=held[s.rank])
    for child in children:
        s.read(child.peer, into=held[child.below])
    if parent:
        s.write(parent.peer, held[parent.below])
