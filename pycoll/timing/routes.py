"""The routes between a platform's hosts, added up as SimGrid does, and the slowest of them."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from pycoll._util.text import format_seconds
from pycoll.errors import ConfigError
from pycoll.timing.values import quote
from pycoll.timing.zones import NO_LINK, Link, Network, Point, Route, Zone

MAX_STEPS = 1_000_000  # a leg of a route takes one, and a pair of hosts four more
_TABLE_CELLS_PER_STEP = 500
Before = Callable[[str, str], str | None]  # the member before the second, on the way from the first


class Slowest(NamedTuple):
    link: Link
    remark: str | None


def slowest(network: Network) -> Slowest | None:
    """The greatest latency and the least bandwidth between two hosts; `None` with no route."""
    router = _Router(network)
    hosts = [point for point in router.points if point.is_host]
    router.spend(len(hosts) ** 2)
    found = {router.between(*pair) for pair in itertools.permutations(hosts, 2)}
    links = {link for link in found if link is not None}
    if not links:
        return None
    links |= {zone.nearest for zone in network.zones if zone.nearest and len(zone.members) > 1}
    latencies, rates = (sorted(column) for column in zip(*links, strict=True))
    worst, remarks = Link(latencies[-1], rates[0]), []
    if len(links) > 1:
        spread = (
            _span([format_seconds(float(latencies[at])) for at in (0, -1)]),
            _span([f"{rate / 1e6:g} MB/s" for rate in rates if rate < math.inf]),
        )
        taken = "the slowest is" if worst in links else "the greatest latency and least rate are"
        remarks.append(
            f"the platform's routes differ ({'; '.join(filter(None, spread))}), so {taken} taken"
        )
    if None in found:
        remarks.append("the platform has no route between some of its hosts, which are left out")
    return Slowest(worst, "; ".join(remarks) or None)


def _span(texts: list[str]) -> str:
    return " to ".join(dict.fromkeys(texts[:1] + texts[-1:]))


def _unlike(network: Network) -> list[Point]:
    """The routers, and two of each kind of host: a third would add no new route."""
    edges: defaultdict[str, set[object]] = defaultdict(set)
    for zone in network.zones:
        for table in (zone.routes, zone.bypasses):
            for (source, target), route in table.items():
                cost = route.link, route.length
                edges[source].add((table is zone.routes, "to", target, cost))
                edges[target].add((table is zone.routes, "from", source, cost))
    seen: Counter[object] = Counter()
    kept = []
    for point in network.points.values():
        kind = (point.zone, point.up, point.down, point.coordinates, frozenset(edges[point.name]))
        if ordinary := point.is_host and point.name not in network.gateways:
            seen[kind] += 1
        if not ordinary or seen[kind] <= 2:
            kept.append(point)
    return kept


class _Router:
    def __init__(self, network: Network) -> None:
        self._network, self._steps = network, 0
        self.points = _unlike(network)
        self._left_out = set(network.points) - {point.name for point in self.points}
        self._before: dict[Zone, Before] = {}
        self._known: dict[tuple[Point, Point], Link | None] = {}

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ConfigError(
                f"the platform's routes take more than the limit of {MAX_STEPS:,} steps to add up"
            )

    def between(self, source: Point, target: Point) -> Link | None:
        if source is target:
            return NO_LINK
        if (source, target) not in self._known:
            self.spend(3 + len(source.zone.outer) // 2)
            self._known[source, target] = self._add_up(source, target)
        return self._known[source, target]

    def _add_up(self, source: Point, target: Point) -> Link | None:
        """In the innermost zone that holds both, and from and to its routes' gateways."""
        ways: list[list[Zone | Point]] = [[*p.zone.outer, p.zone, p] for p in (source, target)]
        depth = next(at for at, (a, b) in enumerate(zip(*ways, strict=False)) if a is not b)
        zone = (*source.zone.outer, source.zone)[depth - 1]
        outward, inward = ([each.name for each in way[depth:]] for way in ways)
        if zone.bypasses:
            # Between zones, a bypass names zones and never the hosts in them.
            ends = slice(None if source.zone is target.zone else -1)
            self.spend(len(outward) * len(inward))
            for pair in _innermost_first(outward[ends], inward[ends]):
                if pair in zone.bypasses:
                    return self._along(source, [zone.bypasses[pair]], target, zone)
        if zone.routing in ("cluster", "vivaldi"):
            if source.zone is not target.zone:
                raise ConfigError(
                    f"the {zone.routing} routing between the zones of {quote(zone.name)} "
                    "is not followed"
                )
            if zone.nearest and {source.name, target.name} & self._network.gateways:
                raise ConfigError(
                    f"cluster {quote(zone.name)} has a topology, and routes out of it "
                    "are not followed"
                )
            return _through_middle(source, target)
        legs = self._legs(zone, outward[0], inward[0])
        return self._along(source, legs, target, zone) if legs else None

    def _along(self, at: Point, legs: list[Route], target: Point, zone: Zone) -> Link | None:
        self.spend(len(legs))
        total = NO_LINK
        for leg in [*legs, Route(NO_LINK, 0, target.name, target.name)]:
            gateway = self._network.find(leg.leaves)
            if gateway is not at:
                # Each level of this recursion must go a zone deeper.
                if not _share_inner_zone(at, gateway, zone):
                    raise ConfigError(
                        f"zone {quote(zone.name)} has a route whose gateway is outside its end: "
                        f"{quote(at.name)} or {quote(gateway.name)}"
                    )
                if (inside := self.between(at, gateway)) is None:
                    return None
                total = total.then(inside)
            total, at = total.then(leg.link), self._network.find(leg.enters)
        return total

    def _legs(self, zone: Zone, source: str, target: str) -> list[Route]:
        if zone.routing in ("full", "none"):
            return [zone.routes[source, target]] if (source, target) in zone.routes else []
        if zone not in self._before:
            lengths = {
                pair: route.length
                for pair, route in zone.routes.items()
                if self._left_out.isdisjoint(pair)
            }
            self._before[zone] = (
                self._floyd(zone, lengths) if zone.routing == "floyd" else self._dijkstra(lengths)
            )
        legs = []
        while target != source:
            if (previous := self._before[zone](source, target)) is None:
                return []
            legs.append(zone.routes[previous, target])
            target = previous
        return legs[::-1]

    # Both find a path with the fewest links. Each breaks ties in its own way, as SimGrid's do.

    def _floyd(self, zone: Zone, lengths: dict[tuple[str, str], int]) -> Before:
        routed = dict.fromkeys(name for pair in lengths for name in pair)
        names = list(dict.fromkeys([*filter(routed.__contains__, zone.members), *routed]))
        self.spend(len(names) ** 3 // _TABLE_CELLS_PER_STEP)
        index = {name: at for at, name in enumerate(names)}
        cost = np.full((len(names),) * 2, np.inf, np.float32)
        before = np.full(cost.shape, -1, np.int32)
        for (source, target), length in lengths.items():
            cost[index[source], index[target]] = length
            before[index[source], index[target]] = index[source]
        for middle in range(len(names)):
            detour = cost[:, middle, None] + cost[middle]
            np.copyto(before, before[middle], where=detour < cost)
            np.minimum(cost, detour, out=cost)

        def look_up(source: str, target: str) -> str | None:
            at = before[index[source], index[target]] if {source, target} <= index.keys() else -1
            return None if at < 0 else names[at]

        return look_up

    def _dijkstra(self, lengths: dict[tuple[str, str], int]) -> Before:
        index: dict[str, int] = {}
        onward: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for (source, target), length in lengths.items():
            index.setdefault(source, len(index))
            index.setdefault(target, len(index))
            onward[source].append((target, length))
        trees: dict[str, dict[str, str]] = {}

        def look_up(source: str, target: str) -> str | None:
            if source not in trees:
                self.spend(len(lengths) // 4)
                tree, cost, queue = trees.setdefault(source, {}), {source: 0}, [(0, 0, source)]
                while queue:
                    so_far, _, name = heapq.heappop(queue)
                    for other, length in onward[name] if so_far == cost[name] else ():
                        if so_far + length < cost.get(other, math.inf):
                            cost[other], tree[other] = so_far + length, name
                            heapq.heappush(queue, (cost[other], index[other], other))
            return trees[source].get(target)

        return look_up


def _innermost_first(outward: list[str], inward: list[str]) -> Iterator[tuple[str, str]]:
    """The pairs of ends that a bypass may have, in the order in which SimGrid tries them."""
    for far in range(1, max(len(outward), len(inward)) + 1):
        for near in range(1, far + 1):
            for one, other in ((near, far), (far, near)):
                if one <= len(outward) and other <= len(inward):
                    yield outward[-one], inward[-other]


def _share_inner_zone(one: Point, other: Point, zone: Zone) -> bool:
    depth = len(zone.outer) + 1
    first, second = ((*point.zone.outer, point.zone)[depth : depth + 1] for point in (one, other))
    return bool(first) and first == second


def _through_middle(source: Point, target: Point) -> Link:
    zone, link = source.zone, source.up
    if source.up_name is None or source.up_name != target.down_name:  # a link counts once
        link = link.then(target.down)
    if zone.nearest or source.up != NO_LINK or target.down != NO_LINK:
        link = link.then(zone.backbone)
    if zone.routing != "vivaldi":
        return link
    if source.coordinates is None or target.coordinates is None:
        name = target.name if source.coordinates else source.name
        raise ConfigError(f"{quote(name)} is in a Vivaldi zone, but lacks its three coordinates")
    (*here, height), (*there, other_height) = source.coordinates, target.coordinates
    milliseconds = math.dist(here, there) + abs(height) + abs(other_height)
    return link.then(Link(Decimal(f"{milliseconds:.12g}") / 1000))
