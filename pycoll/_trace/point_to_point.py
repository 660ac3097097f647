"""The time that ranks spent on point to point, from the intervals of a trace.

A request may be open while its rank computes, is in a collective or has others open. So each moment
counts once, and only if the rank was doing nothing else.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]


class Messages:
    """It takes microseconds, and gives seconds."""

    def __init__(self) -> None:
        self._busy: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))
        self._transfers: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))

    def exclude(self, rank: int, begin: float, end: float) -> None:
        self._busy[rank].extend((begin, end))

    def add(self, rank: int, peer: int, line: int, posted: float, begin: float, end: float) -> None:
        """From `posted` to `begin`, the peer had not yet sent the message. `line` is any number."""
        self._transfers[rank].extend((peer, line, posted, begin, end))

    def share_out(self) -> Iterator[tuple[int, int, int, float, float]]:
        """Each rank, line and peer, with the time spent waiting, and that spent moving bytes."""
        for rank, words in self._transfers.items():
            peers, lines, posted, begins, ends = np.array(words).reshape(-1, 5).T
            busy_from, busy_to = np.array(self._busy[rank]).reshape(-1, 2).T
            edges = np.unique(np.concatenate([posted, begins, ends, busy_from, busy_to]))
            free = np.diff(edges) * (_depth(edges, busy_from, busy_to) == 0) / 1e6
            moving = _shares(edges, free, begins, ends)
            waiting = _shares(edges, free * (_depth(edges, begins, ends) == 0), posted, begins)
            keys, which = np.unique(np.stack([lines, peers]), axis=1, return_inverse=True)
            sums = (np.bincount(which.ravel(), seconds).tolist() for seconds in (waiting, moving))
            for line, peer, waited, moved in zip(*keys.astype(int).tolist(), *sums, strict=True):
                yield rank, line, peer, waited, moved


def _shares(edges: Times, seconds: Times, begins: Times, ends: Times) -> Times:
    """Each stretch's seconds are shared among the intervals that cover it."""
    each = seconds / np.maximum(_depth(edges, begins, ends), 1)
    so_far: Times = np.concatenate([[0.0], np.cumsum(each)])
    return so_far[edges.searchsorted(ends)] - so_far[edges.searchsorted(begins)]


def _depth(edges: Times, begins: Times, ends: Times) -> NDArray[np.intp]:
    """How many of the intervals cover each stretch between two edges."""
    starts = edges[:-1]
    return np.sort(begins).searchsorted(starts, "right") - np.sort(ends).searchsorted(
        starts, "right"
    )
