"""A modelled host's link, as a calendar that its ranks share."""

from __future__ import annotations

import bisect
import os
from typing import Any

import numpy as np

from pycoll._util.ndarrays import Bytes
from pycoll.transport.core import link

_LOCK, _COUNT, _EDGES_AT = 0, 1, 2
_MOST_EDGES = 1022
NBYTES = 8 * (_EDGES_AT + _MOST_EDGES)


class SharedUplink:
    """It holds the edges of the latest stretches in which the link is busy, in order.

    Ranks need not come in the order of their clocks, so a transfer takes whatever time is free.
    """

    def __init__(self, memory: Bytes) -> None:
        self._words = memory.view(np.uint64)
        self._edges: Any = memory.view(np.float64)[_EDGES_AT:].data  # quicker than an array

    def reserve(self, moment: float, seconds: float) -> float:
        """Returns when a transfer that ends as this one does would start, if it were not cut up."""
        if not seconds:
            return moment
        while link.exchange(self._words, _LOCK, 1):
            os.sched_yield()
        try:
            return self._book(moment, seconds)
        finally:
            link.exchange(self._words, _LOCK, 0)

    def _book(self, moment: float, seconds: float) -> float:
        edges, count = self._edges, int(self._words[_COUNT])
        first = bisect.bisect_left(edges, moment, 0, count) // 2 * 2
        last, begin, free, left = first, moment, moment, seconds
        while last < count and edges[last] < free + left:  # it runs into this stretch
            left -= max(edges[last] - free, 0.0)
            begin, free, last = min(begin, edges[last]), edges[last + 1], last + 2
        total = count + 2 - (last - first)
        if total > _MOST_EDGES:  # forget the oldest stretch
            if first:
                edges[: first - 2] = edges[2:first]
                edges[first - 2], edges[first - 1] = begin, free + left
        else:
            edges[first + 2 : total] = edges[last:count]
            edges[first], edges[first + 1], self._words[_COUNT] = begin, free + left, total
        return float(free - (seconds - left))
