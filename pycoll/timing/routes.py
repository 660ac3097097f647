"""The routes between a platform's hosts, added up as SimGrid does, and the slowest of them."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from pycoll._util.text import format_seconds
from pycoll.errors import ConfigError
from pycoll.timing.paths import Paths, Row
from pycoll.timing.spreads import HERE, NOWHERE, Spread, extremes, join
from pycoll.timing.values import quote
from pycoll.timing.zones import NO_LINK, Link, Network, Point, Route, Zone

MAX_STEPS = 30_000_000  # a step is under a microsecond's work
_STEPS_PER_PAIR = 10  # that is added up alone
_CELLS_PER_STEP = 50  # of a table that is searched for its extremes
_FEW_PAIRS = 16  # are not worth a table
Group = Zone | Point  # a zone stands for all the hosts in it


class Slowest(NamedTuple):
    link: Link
    remark: str | None


class _Way(NamedTuple):
    """From the gateway of one member of a zone to that of another."""

    leaves: str
    spread: Spread
    enters: str


def slowest(network: Network) -> Slowest | None:
    """The greatest latency and the least bandwidth between two hosts; `None` with no route."""
    found = _Router(network).within(network.zones[0])
    if not found.pairs:
        return None
    hosts = sum(point.is_host for point in network.points.values())
    is_whole = found.pairs == hosts * (hosts - 1)
    found |= join(Spread.of(z.nearest) for z in network.zones if z.nearest and len(z.members) > 1)
    remarks = []
    if (found.nearest, found.widest) != (found.farthest, found.thinnest):
        rates = found.thinnest, found.widest
        spread = (
            _span([format_seconds(float(each)) for each in (found.nearest, found.farthest)]),
            _span([f"{rate / 1e6:g} MB/s" for rate in rates if rate < math.inf]),
        )
        is_one = found.thinnest_of_farthest == found.thinnest
        taken = "the slowest is" if is_one else "the greatest latency and least rate are"
        remarks.append(
            f"the platform's routes differ ({'; '.join(filter(None, spread))}), so {taken} taken"
        )
    if not is_whole:
        remarks.append("the platform has no route between some of its hosts, which are left out")
    return Slowest(Link(found.farthest, found.thinnest), "; ".join(remarks) or None)


def _span(texts: list[str]) -> str:
    return " to ".join(dict.fromkeys(texts[:1] + texts[-1:]))


class _Router:
    """`between` defines a route. Tables of floats only find the pairs that are worth adding up."""

    def __init__(self, network: Network) -> None:
        self._network, self._steps = network, 0
        self._hosted: dict[Zone, list[Group]] = {}  # the members that are hosts, or hold some
        for zone in reversed(network.zones):
            self._hosted[zone] = [
                each
                for each in zone.members
                if (each.is_host if isinstance(each, Point) else self._hosted[each])
            ]
        self._bypassed = {zone: _bypassed(zone) for zone in network.zones if zone.bypasses}
        self._paths: dict[Zone, Paths] = {}
        self._gateways: dict[Zone, dict[str, str] | None] = {}
        self._searches: dict[Zone, tuple[str, dict[str, str], dict[str, _Way]]] = {}
        self._known: dict[tuple[Group, Group], Spread] = {}

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise ConfigError(
                f"the platform's routes take more than the limit of {MAX_STEPS:,} steps to add up"
            )

    def within(self, zone: Zone) -> Spread:
        members = self._hosted[zone]
        inner = join(self.within(each) for each in members if isinstance(each, Zone))
        return inner | self._across(zone, members, members)

    def between(self, source: Group, target: Group) -> Spread:
        """If one of the two holds the other, that other is a gateway."""
        if source is target:
            return HERE
        outward, inward = _lineage(source), _lineage(target)
        shared = sum(a is b for a, b in zip(outward, inward, strict=False))
        zone = outward[shared - 1]
        assert isinstance(zone, Zone)
        if zone is not source and zone is not target:
            return self._apart(zone, source, target)
        own = (inward if zone is source else outward)[shared]
        rest = [each for each in self._hosted[zone] if each is not own]
        self.spend(_STEPS_PER_PAIR + len(rest))
        if zone is source:
            near = self._inside(own, target) if len(rest) < len(self._hosted[zone]) else NOWHERE
            return near | self._across(zone, rest, [target])
        near = self._inside(source, own) if len(rest) < len(self._hosted[zone]) else NOWHERE
        return near | self._across(zone, [source], rest)

    def _inside(self, source: Group, target: Group) -> Spread:
        if (found := self._known.get((source, target))) is None:
            self.spend(_STEPS_PER_PAIR)
            found = self._known[source, target] = self.between(source, target)
        return found

    def _gated(self, zone: Zone, source: Group, target: Group) -> Spread:
        """To or from a gateway of one of the zone's routes."""
        if source is target:
            return HERE
        # Each level of this recursion must go a zone deeper.
        if (member := _member(zone, source)) is None or member is not _member(zone, target):
            raise ConfigError(
                f"zone {quote(zone.name)} has a route whose gateway is outside its end: "
                f"{quote(source.name)} or {quote(target.name)}"
            )
        return self._inside(source, target)

    def _apart(self, zone: Zone, source: Group, target: Group) -> Spread:
        """In the innermost zone that holds both, and from and to its routes' gateways."""
        depth = len(zone.outer) + 1
        outward, inward = _lineage(source)[depth:], _lineage(target)[depth:]
        if (outward[0].name, inward[0].name) in self._bypassed.get(zone, ()):
            sources, targets = self._split(source), self._split(target)
            self.spend(_STEPS_PER_PAIR * len(sources) * len(targets))
            if (sources, targets) != ([source], [target]):
                return join(self._apart(zone, a, b) for a in sources for b in targets)
            ends = [[each.name for each in way] for way in (outward, inward)]
            if not (isinstance(outward[0], Point) and isinstance(inward[0], Point)):
                # Between zones, a bypass names zones and never the hosts in them.
                ends = [[z.name for z in way if isinstance(z, Zone)] for way in (outward, inward)]
            self.spend(len(outward) * len(inward))
            for pair in _innermost_first(*ends):
                if pair in zone.bypasses:
                    return self._along(zone, source, _way(zone.bypasses[pair]), target)
        if zone.routing in ("cluster", "vivaldi"):
            if not (isinstance(outward[0], Point) and isinstance(inward[0], Point)):
                raise ConfigError(
                    f"the {zone.routing} routing between the zones of {quote(zone.name)} "
                    "is not followed"
                )
            if zone.nearest and {source.name, target.name} & self._network.gateways:
                raise ConfigError(
                    f"cluster {quote(zone.name)} has a topology, and routes out of it "
                    "are not followed"
                )
            return Spread.of(_through_middle(outward[0], inward[0]))
        way = self._find_way(zone, outward[0].name, inward[0].name)
        return self._along(zone, source, way, target) if way else NOWHERE

    def _split(self, group: Group) -> list[Group]:
        """A bypass may name a zone within this one."""
        if isinstance(group, Zone) and any(isinstance(z, Zone) for z in self._hosted[group]):
            return self._hosted[group]
        return [group]

    def _along(self, zone: Zone, source: Group, way: _Way, target: Group) -> Spread:
        first = self._gated(zone, source, self._network.find(way.leaves))
        return first.then(way.spread).then(
            self._gated(zone, self._network.find(way.enters), target)
        )

    def _paths_of(self, zone: Zone) -> Paths:
        if zone not in self._paths:
            self._paths[zone] = Paths(zone, self.spend)
        return self._paths[zone]

    def _find_way(self, zone: Zone, source: str, target: str) -> _Way | None:
        if zone.routing in ("full", "none"):
            return _way(zone.routes[source, target]) if (source, target) in zone.routes else None
        paths, find = self._paths_of(zone), self._network.find
        if zone not in self._searches or self._searches[zone][0] != source:
            self._searches[zone] = source, paths.before(source), {}
        _, before, known = self._searches[zone]
        legs: list[tuple[str, Route]] = []
        while target != source and target not in known:
            previous = before.get(target, paths.parents.get(target))
            if previous is None or (previous, target) not in zone.routes:
                self.spend(len(legs))
                return None
            legs.append((target, zone.routes[previous, target]))
            target = previous
        self.spend(3 * len(legs))
        way = known.get(target)
        for name, route in reversed(legs):
            leg = _way(route)
            if way:
                transit = self._gated(zone, find(way.enters), find(leg.leaves))
                leg = _Way(way.leaves, way.spread.then(transit).then(leg.spread), leg.enters)
            way = known[name] = leg
        return way

    def _across(self, zone: Zone, sources: Sequence[Group], targets: Sequence[Group]) -> Spread:
        """The routes from each source to each target that is in another member of the zone."""
        if len(sources) * len(targets) > _FEW_PAIRS:
            self.spend(len(sources) + len(targets))
            starts, ends = (
                {member.name: each for each in side if (member := _member(zone, each))}
                for side in (sources, targets)
            )
            if len(starts) == len(sources) and len(ends) == len(targets):
                found: Spread | None
                if zone.routing in ("full", "none"):
                    found = self._as_listed(zone, starts, ends)
                elif zone.routing in ("cluster", "vivaldi"):
                    found = self._by_middle(zone, starts, ends)
                else:
                    found = self._by_paths(zone, starts, ends)
                if found is not None:
                    return found
        self.spend(_STEPS_PER_PAIR * len(sources) * len(targets))
        return join(self._apart(zone, a, b) for a in sources for b in targets if a is not b)

    def _by_bypasses(self, zone: Zone, starts: dict[str, Group], ends: dict[str, Group]) -> Spread:
        self.spend(len(pairs := self._bypassed.get(zone, ())))
        return join(
            self._apart(zone, starts[a], ends[b]) for a, b in pairs if a in starts and b in ends
        )

    def _as_listed(
        self, zone: Zone, starts: dict[str, Group], ends: dict[str, Group]
    ) -> Spread | None:
        if 1 in (len(starts), len(ends)):
            return None
        total, bypassed = self._by_bypasses(zone, starts, ends), self._bypassed.get(zone, ())
        points = {name for name, each in starts.items() if isinstance(each, Point)}
        links = []
        for pair, route in zone.routes.items():
            source, target = pair
            if pair in bypassed:
                continue
            if source in points and target in points and pair == route[2:]:
                links.append(route.link)
            elif source in starts and target in ends:
                self.spend(_STEPS_PER_PAIR // 2)
                total |= self._along(zone, starts[source], _way(route), ends[target])
        return total | join(itertools.starmap(Spread.of, Counter(links).items()))

    def _by_middle(
        self, zone: Zone, starts: dict[str, Group], ends: dict[str, Group]
    ) -> Spread | None:
        points = [each for each in self._hosted[zone] if isinstance(each, Point)]
        is_vivaldi = zone.routing == "vivaldi"
        if zone.nearest or 1 in (len(starts), len(ends)) or len(points) < len(starts):
            return None
        ups, downs = Counter(p.up_name for p in points), Counter(p.down_name for p in points)
        named = {name for pair in self._bypassed.get(zone, ()) for name in pair}
        kinds: dict[object, list[Point]] = {}
        for p in points:
            if is_vivaldi and p.coordinates is None:
                raise _no_coordinates(p)
            own = p.up_name == p.down_name
            shared = downs[p.up_name] > own and p.up_name, ups[p.down_name] > own and p.down_name
            kind = p.up, p.down, p.coordinates, shared, p.name in named and p.name
            kinds.setdefault(kind, []).append(p)
        points = [p for alike in kinds.values() for p in alike[:2]]  # a third adds no new route
        index = {point.name: at for at, point in enumerate(points)}
        rows = _rows_through_middle(zone, points)
        cells, _ = self._extremes(
            zone, dict.fromkeys(index, HERE), rows, index, [HERE] * len(index)
        )
        found = join(self._apart(zone, points[a], points[b]) for a, b in cells)
        found |= self._by_bypasses(zone, starts, ends)
        return found._replace(pairs=len(starts) * (len(starts) - 1))

    def _sole_gateways(self, zone: Zone) -> dict[str, str] | None:
        """Each member's gateway, unless one has several."""
        if zone not in self._gateways:
            used = {(name, route.leaves) for (name, _), route in zone.routes.items()}
            used |= {(name, route.enters) for (_, name), route in zone.routes.items()}
            for name in sorted({gateway for _, gateway in used}):
                self._network.find(name)
            self._gateways[zone] = sole if len(sole := dict(used)) == len(used) else None
        return self._gateways[zone]

    def _by_paths(
        self, zone: Zone, starts: dict[str, Group], ends: dict[str, Group]
    ) -> Spread | None:
        if (gateways := self._sole_gateways(zone)) is None:
            return None
        paths, find = self._paths_of(zone), self._network.find
        self.spend(_STEPS_PER_PAIR * len(gateways))
        outs, ins = dict.fromkeys(gateways, NOWHERE), dict.fromkeys(gateways, NOWHERE)
        for name, gateway in gateways.items():
            if name in starts:
                outs[name] = self._gated(zone, starts[name], find(gateway))
            if name in ends:
                ins[name] = self._gated(zone, find(gateway), ends[name])
        total = NOWHERE
        for name, parent in paths.parents.items():  # each tree folds into its root
            up, down = zone.routes.get((name, parent)), zone.routes.get((parent, name))
            rising = outs[name].then(Spread.of(up.link)) if up else NOWHERE
            falling = Spread.of(down.link).then(ins[name]) if down else NOWHERE
            total |= rising.then(ins[parent]) | outs[parent].then(falling)
            outs[parent] |= rising
            ins[parent] |= falling
        outs = {name: outs[name] for name in paths.core if outs[name].pairs}
        if outs and paths.edge_count:
            rows = paths.rows([paths.index[name] for name in outs])
            columns = [ins[name] for name in paths.core]
            cells, pairs = self._extremes(zone, outs, rows, paths.index, columns)
            names, found = list(outs), NOWHERE
            for row, column in sorted(cells):
                way = self._find_way(zone, names[row], paths.core[column])
                assert way is not None
                found |= outs[names[row]].then(way.spread).then(columns[column])
            total |= found._replace(pairs=pairs)
        return total | self._by_bypasses(zone, starts, ends)

    def _extremes(
        self,
        zone: Zone,
        outs: dict[str, Spread],
        rows: Iterator[Row],
        index: dict[str, int],
        ins: list[Spread],
    ) -> tuple[set[tuple[int, int]], int]:
        """Without a member's way to itself, and those that a bypass may replace."""
        self.spend(len(outs) * (40 + len(ins) // _CELLS_PER_STEP))
        shut = {name: [index[name]] for name in outs}
        for source, target in self._bypassed.get(zone, ()):
            if source in shut and target in index:
                shut[source].append(index[target])

        def opened() -> Iterator[Row]:
            for columns, (latencies, rates) in zip(shut.values(), rows, strict=True):
                latencies[columns] = math.nan
                yield latencies, rates

        with np.errstate(all="ignore"):
            return extremes(list(outs.values()), opened(), ins)


def _way(route: Route) -> _Way:
    return _Way(route.leaves, Spread.of(route.link), route.enters)


def _lineage(group: Group) -> tuple[Group, ...]:
    """From the platform inwards, to the group itself."""
    if isinstance(group, Zone):
        return (*group.outer, group)
    return (*group.zone.outer, group.zone, group)


def _member(zone: Zone, group: Group) -> Group | None:
    """The member of the zone that is the group, or holds it."""
    lineage, depth = _lineage(group), len(zone.outer)
    return lineage[depth + 1] if len(lineage) > depth + 1 and lineage[depth] is zone else None


def _bypassed(zone: Zone) -> set[tuple[str, str]]:
    """The pairs of members that hold the two ends of a bypass."""
    holders = {}
    for member in zone.members:
        queue = [member]
        for each in queue:
            holders[each.name] = member.name
            queue += [z for z in getattr(each, "members", ()) if isinstance(z, Zone)]
    pairs = ((holders[a], holders[b]) for a, b in zone.bypasses if a in holders and b in holders)
    return {(a, b) for a, b in pairs if a != b}


def _innermost_first(outward: list[str], inward: list[str]) -> Iterator[tuple[str, str]]:
    """The pairs of ends that a bypass may have, in the order in which SimGrid tries them."""
    for far in range(1, max(len(outward), len(inward)) + 1):
        for near in range(1, far + 1):
            for one, other in ((near, far), (far, near)):
                if one <= len(outward) and other <= len(inward):
                    yield outward[-one], inward[-other]


def _no_coordinates(point: Point) -> ConfigError:
    return ConfigError(f"{quote(point.name)} is in a Vivaldi zone, but lacks its three coordinates")


def _rows_through_middle(zone: Zone, points: list[Point]) -> Iterator[Row]:
    """As `_through_middle`, from each point to all."""
    downs, down_rates = np.array([point.down for point in points], float).T.copy()
    numbers = {point.down_name: at for at, point in enumerate(points) if point.down_name}
    down_names = np.array([numbers.get(point.down_name or "", -1) for point in points])
    is_bare = np.array([point.down == NO_LINK for point in points])
    x, y, heights = np.array([point.coordinates or (0, 0, 0) for point in points], float).T.copy()
    heights = abs(heights)
    for at, point in enumerate(points):
        latencies = downs + float(point.up.latency + zone.backbone.latency)
        rates = np.minimum(down_rates, min(point.up.bandwidth, zone.backbone.bandwidth))
        if point.up_name in numbers:
            latencies[down_names == numbers[point.up_name]] -= float(point.up.latency)
        if point.up == NO_LINK:
            latencies[is_bare], rates[is_bare] = 0, math.inf
        if zone.routing == "vivaldi":
            distances = np.sqrt((x - x[at]) ** 2 + (y - y[at]) ** 2)
            latencies += (distances + heights + heights[at]) / 1000
        yield latencies, rates


def _through_middle(source: Point, target: Point) -> Link:
    zone, link = source.zone, source.up
    if source.up_name is None or source.up_name != target.down_name:  # a link counts once
        link = link.then(target.down)
    if zone.nearest or source.up != NO_LINK or target.down != NO_LINK:
        link = link.then(zone.backbone)
    if zone.routing != "vivaldi":
        return link
    if source.coordinates is None or target.coordinates is None:
        raise _no_coordinates(target if source.coordinates else source)
    (*here, height), (*there, other_height) = source.coordinates, target.coordinates
    milliseconds = math.dist(here, there) + abs(height) + abs(other_height)
    return link.then(Link(Decimal(f"{milliseconds:.12g}") / 1000))
