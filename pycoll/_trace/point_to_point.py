"""The time that ranks spent on point to point, from the intervals of a trace.

A request may be open while its rank computes, is in a collective or has others open. So each moment
counts once, and only if the rank was doing nothing else.
"""

from __future__ import annotations

from array import array
from collections import defaultdict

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

    def add(self, rank: int, peer: int, posted: float, begin: float, end: float) -> None:
        """From `posted` to `begin`, the peer had not yet sent the message."""
        self._transfers[rank].extend((peer, posted, begin, end))

    def share_out(self) -> tuple[float, dict[int, float]]:
        """The time in which bytes were moving, and the waiting that each rank caused."""
        moving, caused = 0.0, defaultdict[int, float](float)
        for rank, words in self._transfers.items():
            peers, posted, begins, ends = np.array(words).reshape(-1, 4).T
            busy_from, busy_to = np.array(self._busy[rank]).reshape(-1, 2).T
            edges = np.unique(np.concatenate([posted, begins, ends, busy_from, busy_to]))
            free = np.diff(edges) * (_depth(edges, busy_from, busy_to) == 0) / 1e6
            moves = _depth(edges, begins, ends) > 0
            moving += float(free[moves].sum())
            # A moment of waiting is shared among the receives that are open in it.
            each = free * ~moves / np.maximum(_depth(edges, posted, begins), 1)
            so_far = np.concatenate([[0.0], np.cumsum(each)])
            waits = so_far[edges.searchsorted(begins)] - so_far[edges.searchsorted(posted)]
            senders, which = np.unique(peers, return_inverse=True)
            for peer, seconds in zip(senders, np.bincount(which, waits), strict=True):
                caused[int(peer)] += float(seconds)
        return moving, caused


def _depth(edges: Times, begins: Times, ends: Times) -> NDArray[np.intp]:
    """How many of the intervals cover each stretch between two edges."""
    starts = edges[:-1]
    return np.sort(begins).searchsorted(starts, "right") - np.sort(ends).searchsorted(
        starts, "right"
    )
