"""No rank leaves before all have come."""

from pycoll.collectives.patterns import doubling
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Schedule


@algorithm("barrier")
def flat(s: Schedule) -> None:
    """Every rank notifies every other."""
    # Rounds: 1.
    s.post(s.others)
    for peer in s.others:
        s.wait(peer)


@algorithm("barrier")
def dissemination(s: Schedule) -> None:
    """Notify the rank 1, 2, 4, ... ahead, and wait for the one as far behind."""
    # Rounds: log p. Source: Hensgen, Finkel and Manber, 1988.
    for distance in doubling(s.size):
        s.post(s.ahead(distance))
        s.wait(s.ahead(-distance))
