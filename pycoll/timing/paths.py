"""The paths of a Floyd or Dijkstra zone: those of fewest links, with SimGrid's ties.

SimGrid's Dijkstra comes to a node from the neighbour nearest the source, and of those from the one
that the routes name first. Its Floyd takes the path whose last-declared inner node is declared
earliest, and so again on both sides of that node.
"""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll.timing.zones import Route, Zone

Floats = NDArray[np.float64]
Row = tuple[Floats, Floats]  # the latency and the bandwidth to each node; NaN latency for no route
_Wholes = NDArray[np.integer[Any]]
_Edges = list[list[tuple[int, Route]]]  # of each node: the other end, and the route
_TABLE_NBYTES = 1 << 26  # that are worked on at once
_CELLS_PER_STEP = 2000  # of sums and comparisons of whole rows
_JUMPS_PER_STEP = 200
_LEAST_SWEEPS = 3  # charged before the work, so that a refusal comes at once


class Paths:
    """Trees that hang from the rest are cut off: they offer no choice. What remains is the core."""

    def __init__(self, zone: Zone, spend: Callable[[int], None]) -> None:
        self._spend, self._is_floyd = spend, zone.routing == "floyd"
        neighbours: dict[str, set[str]] = {}
        for source, target in zone.routes:
            neighbours.setdefault(source, set()).add(target)
            neighbours.setdefault(target, set()).add(source)
        self.parents: dict[str, str] = {}  # of what is cut off, leaves first
        leaves = [name for name, others in neighbours.items() if len(others) == 1]
        for name in (
            () if zone.bypasses else leaves
        ):  # a bypass singles out a pair, so all must stay
            if len(neighbours[name]) == 1:
                parent = self.parents[name] = neighbours.pop(name).pop()
                neighbours[parent].remove(name)
                if len(neighbours[parent]) == 1:
                    leaves.append(parent)
        declared = [each.name for each in zone.members if self._is_floyd]
        self.core = [name for name in dict.fromkeys([*declared, *neighbours]) if name in neighbours]
        self.index = {name: at for at, name in enumerate(self.core)}
        self._onward: _Edges = [[] for _ in self.core]
        self._inward: _Edges = [[] for _ in self.core]
        self._kinds = set()
        for (source, target), route in zone.routes.items():
            if source in self.index and target in self.index:
                self._onward[self.index[source]].append((self.index[target], route))
                self._inward[self.index[target]].append((self.index[source], route))
                self._kinds.add((route.link, route.length))
        for edges in self._inward:
            edges.sort(key=lambda edge: (-edge[1].length, edge[0]))  # as Dijkstra prefers them
        self.edge_count = sum(map(len, self._inward))
        self._tree = functools.lru_cache(8)(self._search)

    def before(self, source: str) -> dict[str, str]:
        """The node before each on the way from `source`. Where it names none, `parents` does."""
        climb = {}
        while source in self.parents:
            climb[self.parents[source]] = source
            source = self.parents[source]
        self._spend(1 + len(climb) // 4 + len(self.core) // 30)
        return climb | self._tree(self.index[source]) if source in self.index else climb

    def _search(self, source: int) -> dict[str, str]:
        # Floyd's ties fall as if node n added 2**n to a path, on a scale below that of one link.
        shift = len(self.core) * self._is_floyd
        self._spend((len(self.core) + self.edge_count // 3) * (1 + shift // 4000))
        tree, costs, queue = {}, {source: 0}, [(0, source)]
        while queue:
            cost, node = heapq.heappop(queue)
            if cost == costs[node]:
                cost += self._is_floyd << node
                for other, route in self._onward[node]:
                    total = cost + (route.length << shift)
                    if other not in costs or total < costs[other]:
                        costs[other], tree[self.core[other]] = total, self.core[node]
                        heapq.heappush(queue, (total, other))
        return tree

    def rows(self, sources: Sequence[int]) -> Iterator[Row]:
        """From each of these nodes of the core to all of it."""
        per_link = {
            (link.latency / length, link.bandwidth) if length else None
            for link, length in self._kinds
        }
        if len(per_link) == 1 and (kind := per_link.pop()):  # so ties do not matter
            rates = np.full(len(self.core), kind[1])
            for table, never in self._tables(self._inward, sources):
                for lengths in _columns(table):
                    yield np.where(lengths < never, lengths * float(kind[0]), np.nan), rates
            return
        self._spend(len(sources) * (50 + len(self.core) * 12 // _JUMPS_PER_STEP))
        # After each node's edges comes one that stands for no route.
        edges = [
            edge
            for node, inward in enumerate(self._inward)
            for edge in (
                *((other, float(r.link.latency), r.link.bandwidth) for other, r in inward),
                (node, math.nan, math.inf),
            )
        ]
        others, latencies, rates = map(np.array, zip(*edges, strict=True))
        firsts = np.cumsum([0] + [len(inward) + 1 for inward in self._inward[:-1]])
        for source in sources:
            last = firsts + self._last_edges[:, source]
            back, latency, rate = others[last], latencies[last], rates[last]
            back[source], latency[source], rate[source] = source, 0, math.inf
            while not np.array_equal(further := back.take(back), back):  # doubling the stretch
                latency += latency.take(back)
                np.minimum(rate, rate.take(back), out=rate)
                back = further
            yield latency, rate

    @functools.cached_property
    def _last_edges(self) -> _Wholes:
        """By which of its inward edges each node is reached from each source."""
        size, degrees = len(self.core), [len(edges) for edges in self._inward]
        self._spend(size * size * 3 // _JUMPS_PER_STEP)
        found = np.empty((size, size), np.min_scalar_type(max(degrees)))
        found[:] = np.array(degrees)[:, None]
        if self._is_floyd:
            self._floyd(found)
        elif all(length for _, length in self._kinds):
            self._dijkstra(found)
        else:  # past a route of no links, the order of the search is not that of the distances
            for source in range(size):
                for name, previous in self._search(source).items():
                    ends = [other for other, _ in self._inward[self.index[name]]]
                    found[self.index[name], source] = ends.index(self.index[previous])
        return found

    def _dijkstra(self, found: _Wholes) -> None:
        start = 0
        for table, never in self._tables(self._inward, range(len(self.core))):
            part = found[:, start : (start := start + table.shape[1])]
            for node, edges in enumerate(self._inward):
                is_reached = table[node] < never
                for at, (other, route) in reversed(list(enumerate(edges))):
                    is_last = is_reached & (table[other] + route.length == table[node])
                    part[node] -= (part[node] - at) * is_last

    def _floyd(self, found: _Wholes) -> None:
        """Searching back from a target gives each path's greatest inner node, and so on."""
        nodes, bits = np.arange(len(self.core)), len(self.core).bit_length()
        targets, positions = iter(range(len(nodes))), np.zeros(len(nodes), found.dtype)
        for table, never in self._tables(self._onward, range(len(nodes)), bits):
            for keys, target in zip(_columns(table), targets, strict=False):
                is_reached = keys < never
                inner = (keys & ((1 << bits) - 1)).astype(np.intp)
                last = np.where(is_reached & (inner > 0), inner - 1, nodes)
                while not np.array_equal(further := last.take(last), last):
                    last = further
                ends = [other for other, _ in self._inward[target]]
                positions[ends] = range(len(ends))
                np.copyto(found[target], positions.take(last), where=is_reached)

    def _tables(
        self, edges: _Edges, roots: Sequence[int], bits: int = 0
    ) -> Iterator[tuple[_Wholes, int]]:
        """The fewest links between each node and some roots at a time, and the value for no path.

        Below the count, `bits` hold 1 + the least that a path's greatest inner node can be.
        This is Bellman and Ford's method, for a row of roots at once.
        """
        size, longest = len(self.core), max(length for _, length in self._kinds)
        never = (size * longest + 1) << bits
        dtype = np.min_scalar_type(never + ((longest + 1) << bits))
        width = max(1, _TABLE_NBYTES // (size * dtype.itemsize))
        parts = [roots[start : start + width] for start in range(0, len(roots), width)]
        cells = (self.edge_count + 2 * size) * len(roots) * dtype.itemsize // 2
        credit = _LEAST_SWEEPS * (10 * size * len(parts) + cells // _CELLS_PER_STEP)
        self._spend(credit)
        others = [np.array([other for other, _ in each], np.intp) for each in edges]
        lengths = [np.array([r.length << bits for _, r in each], dtype)[:, None] for each in edges]
        readers = self._onward if edges is self._inward else self._inward
        whole = ~dtype.type((1 << bits) - 1)

        def best(table: _Wholes, node: int) -> _Wholes:
            offers = table[others[node]]
            offers += lengths[node]
            least: _Wholes = offers.min(axis=0, initial=never)
            return least

        for part in parts:
            table = np.full((size, len(part)), never, dtype)
            table[part, range(len(part))] = 0
            is_stale, sweep = [True] * size, 0
            while any(is_stale):
                for node in self._orders[sweep % len(self._orders)]:
                    if not is_stale[node]:
                        continue
                    is_stale[node], row = False, best(table, node)
                    if bits:  # for those who read this row, its node is an inner one
                        np.maximum(row, row & whole | (node + 1), out=row)
                    if (row < table[node]).any():
                        np.minimum(table[node], row, out=table[node])
                        for reader, _ in readers[node]:
                            is_stale[reader] = True
                    cells = (len(edges[node]) + 2) * row.nbytes // 2
                    credit -= 10 + cells // _CELLS_PER_STEP
                self._spend(max(-credit, 0))
                credit, sweep = max(credit, 0), sweep + 1
            if bits:
                offered, table = table, np.empty_like(table)
                for node in range(size):
                    table[node] = best(offered, node)
                table[part, range(len(part))] = never
            yield table, never

    @functools.cached_property
    def _orders(self) -> list[Sequence[int]]:
        """Inwards and outwards, and down and up as declared. Few such sweeps cover most paths."""
        seen: dict[int, None] = {}
        for start in range(len(self.core)):
            queue = [start]
            for node in queue:
                if node not in seen:
                    seen[node] = None
                    queue += [other for other, _ in self._onward[node] if other not in seen]
        declared = range(len(self.core))
        return [list(seen)[::-1], list(seen), declared[::-1], declared]


def _columns(table: _Wholes) -> Iterator[_Wholes]:
    for start in range(0, table.shape[1], 64):  # by strips, which stay in the cache
        yield from table[:, start : start + 64].copy().T.copy()
