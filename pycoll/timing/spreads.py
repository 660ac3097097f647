"""The extremes of many routes, which can be joined and chained without listing the routes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycoll.timing.paths import Row
from pycoll.timing.zones import NO_LINK, Link

_NEARLY = 1 - 1e-13  # sums of floats that differ by less are equal


class Spread(NamedTuple):
    pairs: int  # that have a route. With none, the other fields mean nothing
    farthest: Decimal
    nearest: Decimal
    thinnest: float
    widest: float
    thinnest_of_farthest: float

    @classmethod
    def of(cls, link: Link, pairs: int = 1) -> Spread:
        latency, rate = link
        return cls(pairs, latency, latency, rate, rate, rate)

    def then(self, other: Spread) -> Spread:
        """Each of these routes, followed by each of the other's."""
        if self is HERE or not other.pairs:
            return other
        if other is HERE or not self.pairs:
            return self
        return Spread(
            self.pairs * other.pairs,
            self.farthest + other.farthest,
            self.nearest + other.nearest,
            min(self.thinnest, other.thinnest),
            min(self.widest, other.widest),
            min(self.thinnest_of_farthest, other.thinnest_of_farthest),
        )

    def __or__(self, other: Spread) -> Spread:
        if not (self.pairs and other.pairs):
            return self if self.pairs else other
        is_farther = self.farthest > other.farthest or (
            self.farthest == other.farthest
            and self.thinnest_of_farthest < other.thinnest_of_farthest
        )
        far = self if is_farther else other
        return Spread(
            self.pairs + other.pairs,
            far.farthest,
            min(self.nearest, other.nearest),
            min(self.thinnest, other.thinnest),
            max(self.widest, other.widest),
            far.thinnest_of_farthest,
        )


HERE = Spread.of(NO_LINK)
NOWHERE = Spread.of(NO_LINK, 0)


def join(spreads: Iterable[Spread]) -> Spread:
    total = NOWHERE
    for spread in spreads:
        total |= spread
    return total


def extremes(
    outs: Sequence[Spread], rows: Iterable[Row], ins: Sequence[Spread]
) -> tuple[set[tuple[int, int]], int]:
    """The few cells of a table that give its spread, and the number of routes through all.

    A route takes `outs[n]`, a cell of row n, and then the `ins` of that cell's column.
    """
    counts, far, near, thin, wide, far_thin = np.array(ins, float).T.copy()
    best: dict[str, tuple[float, int, int]] = {}
    pairs, farthest, is_target = 0, -math.inf, counts > 0

    def offer(name: str, value: float, row: int, column: np.intp) -> None:
        if name not in best or value < best[name][0]:
            best[name] = value, row, int(column)

    for row, (out, (latencies, rates)) in enumerate(zip(outs, rows, strict=True)):
        is_open = is_target & ~np.isnan(latencies)
        if not (count := int(counts.sum(where=is_open))):
            continue
        pairs += out.pairs * count
        shut = np.flatnonzero(~is_open)
        cells = latencies + near
        cells[shut] = math.inf
        offer("nearest", cells[at := cells.argmin()] + float(out.nearest), row, at)
        np.minimum(rates, thin, out=cells)[shut] = math.inf
        offer("thinnest", min(cells[at := cells.argmin()], out.thinnest), row, _open(at, is_open))
        np.minimum(rates, wide, out=cells)[shut] = -math.inf
        offer("widest", -min(cells[at := cells.argmax()], out.widest), row, at)
        np.add(latencies, far, out=cells)[shut] = -math.inf
        if (top := cells.max() + float(out.farthest)) * _NEARLY > farthest:
            best.pop("farthest", None)
        if top >= (farthest := max(farthest, top)) * _NEARLY:
            tied = np.flatnonzero(cells >= top * _NEARLY - float(out.farthest))
            if len(tied):
                cells = np.minimum(rates[tied], far_thin[tied])
                at = cells.argmin()
                offer("farthest", min(cells[at], out.thinnest_of_farthest), row, tied[at])
    return {(row, column) for _, row, column in best.values()}, pairs


def _open(at: np.intp, is_open: NDArray[np.bool_]) -> np.intp:
    """Where all rates are endless, the least may have fallen on a cell with no route."""
    return at if is_open[at] else is_open.argmax()
