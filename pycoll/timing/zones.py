"""A SimGrid platform's network: its zones, and the hosts, links and routes of each."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pycoll.errors import ConfigError
from pycoll.timing import values
from pycoll.timing.values import quote

MAX_CLUSTERS = 20_000  # with cabinets
MAX_GATEWAYS = 50_000
_ROUTINGS = ("full", "floyd", "dijkstra", "dijkstracache", "cluster", "vivaldi", "none")
_BYPASS_TAGS = ("bypassRoute", "bypassZoneRoute", "bypassASroute")
ROUTE_TAGS = frozenset({"route", "zoneRoute", "ASroute", *_BYPASS_TAGS})
_NOT_NETWORK = {"config", "prop", "trace", "trace_connect", "random", "actor", "process"}
_NOT_NETWORK |= {"storage", "storage_type"}


class Link(NamedTuple):
    """One link, or several in a row. Decimal, so that three of 10 us make exactly 30 us."""

    latency: Decimal = Decimal(0)
    bandwidth: float = math.inf

    def then(self, other: Link) -> Link:
        return Link(self.latency + other.latency, min(self.bandwidth, other.bandwidth))


NO_LINK = Link()
# A route's tag, its attributes and its links' names. There may be too many to keep as elements.
Declared = tuple[str, dict[str, str], list[str]]


class Route(NamedTuple):
    """As declared. Between zones, it leaves one and enters the other by their gateways."""

    link: Link
    length: int  # in links, which is what SimGrid's shortest paths count
    leaves: str
    enters: str


@dataclass(eq=False)
class Point:
    """A host or a router. `up` and `down` join it to the middle of a cluster or a Vivaldi zone."""

    name: str
    zone: Zone
    is_host: bool = True
    up: Link = NO_LINK
    down: Link = NO_LINK
    up_name: str | None = None
    down_name: str | None = None
    coordinates: tuple[float, ...] | None = None


@dataclass(eq=False)
class Zone:
    name: str
    routing: str
    outer: tuple[Zone, ...] = ()  # from the platform inwards
    members: list[Zone | Point] = field(default_factory=list)
    routes: dict[tuple[str, str], Route] = field(default_factory=dict)
    bypasses: dict[tuple[str, str], Route] = field(default_factory=dict)
    backbone: Link = NO_LINK
    nearest: Link | None = None  # of a torus, fat tree or dragonfly; `backbone` is the farthest


class Network:
    """Of the like hosts of a cluster or a cabinet, it holds the gateways and two others."""

    def __init__(self, platform: Element, routes: Mapping[Element, list[Declared]]) -> None:
        self.points: dict[str, Point] = {}
        self.zones: list[Zone] = []
        self.links: dict[str, Link] = {}
        self._routes = routes
        self._latencies: dict[str, Decimal] = {}  # the links again, for long routes
        self._rates: dict[str, float] = {}
        self._numbered: dict[tuple[str, str], list[tuple[int, str]]] = {}
        self.gateways = {
            attributes[key]
            for declared in routes.values()
            for _, attributes, _ in declared
            for key in ("gw_src", "gw_dst")
            if key in attributes
        }
        self._forwards = sorted(self.gateways)
        self._backwards = sorted(name[::-1] for name in self.gateways)
        clusters = sum(element.tag in ("cluster", "cabinet") for element in platform.iter())
        if clusters > MAX_CLUSTERS or len(self.gateways) > MAX_GATEWAYS:
            raise ConfigError(
                f"the platform has more than the limit of {MAX_CLUSTERS:,} clusters "
                f"or {MAX_GATEWAYS:,} gateways"
            )
        for element in platform.iter("link"):
            self._add_link(element)
        self._fill(Zone("", "full"), platform)

    def _add_link(self, element: Element) -> None:
        name, policy = element.get("id", ""), element.get("sharing_policy", "").upper()
        if policy == "WIFI":
            raise ConfigError(f"{_named(element)} is Wi-Fi, whose rate depends on its stations")
        link = _link(element, "latency", "bandwidth")
        for suffix in ("", "_UP", "_DOWN") if policy.endswith("DUPLEX") else ("",):
            self._name_link(name + suffix, link)

    def _name_link(self, name: str, link: Link) -> None:
        self.links[name] = link
        self._latencies[name], self._rates[name] = link

    def _find_link(self, name: str) -> Link:
        if name not in self.links:
            raise ConfigError(f"there is no link {quote(name)}")
        return self.links[name]

    def _fill(self, zone: Zone, parent: Element) -> None:
        self.zones.append(zone)
        for element in parent:
            name = element.get("id", "")
            match element.tag:
                case "zone" | "AS":
                    routing = element.get("routing", "Full")
                    if routing.lower() not in _ROUTINGS:
                        raise ConfigError(
                            f"the {quote(routing)} routing of {_named(element)} is not followed"
                        )
                    self._fill(_inner(zone, name, routing.lower()), element)
                case "cluster":
                    self._add_cluster(_inner(zone, name, "cluster"), element)
                case "cabinet":
                    self._add_like_hosts(zone, element, _link(element, "lat", "bw"))
                case "host" | "router" | "peer":
                    point = Point(name, zone, element.tag != "router")
                    if zone.routing == "vivaldi":
                        point.coordinates = _coordinates(element)
                    if element.tag == "peer":
                        point.up = _link(element, None, "bw_out")
                        point.down = _link(element, None, "bw_in")
                    self._add(point)
                case "backbone":
                    zone.backbone = _link(element, "latency", "bandwidth")
                    self._name_link(name, zone.backbone)
                case tag if tag not in ("link", "host_link", *_NOT_NETWORK):
                    raise ConfigError(f"<{tag[:60]}> is not read, and may change the routes")
        self._add_routes(zone, self._routes.get(parent, ()))
        for element in parent.findall("host_link"):
            host = self.find(element.get("id", ""))
            host.up_name, host.down_name = element.get("up", ""), element.get("down", "")
            host.up, host.down = self._find_link(host.up_name), self._find_link(host.down_name)

    def find(self, name: str) -> Point:
        if name not in self.points:
            raise ConfigError(f"there is no host or router {quote(name)}")
        return self.points[name]

    def _add(self, point: Point) -> None:
        if self.points.setdefault(point.name, point) is not point:
            raise ConfigError(f"two hosts or routers are named {quote(point.name)}")
        point.zone.members.append(point)

    def _add_routes(self, zone: Zone, declared: Iterable[Declared]) -> None:
        latency_of, rate_of = self._latencies.__getitem__, self._rates.__getitem__
        for tag, attributes, hops in declared:
            source, target = attributes.get("src", ""), attributes.get("dst", "")
            if source == target:  # a loopback
                continue
            try:
                latency = sum(map(latency_of, hops), NO_LINK.latency)
            except KeyError as error:
                raise ConfigError(f"there is no link {quote(error.args[0])}") from None
            link = Link(latency, min(map(rate_of, hops))) if hops else NO_LINK
            leaves, enters = attributes.get("gw_src", source), attributes.get("gw_dst", target)
            table = zone.bypasses if tag in _BYPASS_TAGS else zone.routes
            table[source, target] = Route(link, len(hops), leaves, enters)
            if table is zone.routes and attributes.get("symmetrical", "YES").upper() == "YES":
                table.setdefault((target, source), Route(link, len(hops), enters, leaves))

    def _add_cluster(self, zone: Zone, element: Element) -> None:
        self.zones.append(zone)
        link = _link(element, "lat", "bw")
        if element.get("limiter_link"):
            link = link.then(_link(element, None, "limiter_link"))
        if element.get("topology", "FLAT").upper() != "FLAT":
            zone.nearest, zone.backbone = (
                link._replace(latency=link.latency * hops) for hops in _hops(element)
            )
            self._add_like_hosts(zone, element, NO_LINK)
            return
        if element.get("bb_bw") or element.get("bb_lat"):
            zone.backbone = _link(element, "bb_lat", "bb_bw" if element.get("bb_bw") else None)
        self._add_like_hosts(zone, element, link)
        router = f"{element.get('prefix', '')}{zone.name}_router{element.get('suffix', '')}"
        self._add(Point(element.get("router_id") or router, zone, is_host=False))

    def _add_like_hosts(self, zone: Zone, element: Element, link: Link) -> None:
        prefix, suffix, runs = element.get("prefix", ""), element.get("suffix", ""), _runs(element)
        numbered = self._numbered_gateways(prefix, suffix)
        named = {
            name
            for run in runs
            for _, name in numbered[
                bisect.bisect(numbered, (run.start,)) : bisect.bisect(numbered, (run.stop,))
            ]
        }
        names = (f"{prefix}{number}{suffix}" for run in runs for number in run)
        others = (name for name in names if name not in self.gateways)
        for name in [*sorted(named), *(name for _, name in zip(range(2), others, strict=False))]:
            self._add(Point(name, zone, up=link, down=link))

    def _numbered_gateways(self, prefix: str, suffix: str) -> list[tuple[int, str]]:
        """Those named by a number between the two, in the order of the numbers."""
        if (prefix, suffix) not in self._numbered:
            heads = _starting(self._forwards, prefix)
            tails = _starting(self._backwards, suffix[::-1])
            names = (
                [self._forwards[at] for at in heads]
                if len(heads) <= len(tails)
                else [self._backwards[at][::-1] for at in tails]
            )
            self._numbered[prefix, suffix] = sorted(
                (int(number), name)
                for name in names
                if name.startswith(prefix)
                and name.endswith(suffix)
                and (number := name[len(prefix) :].removesuffix(suffix)).isdecimal()
                and len(number) < 20
            )
        return self._numbered[prefix, suffix]


def _starting(names: list[str], prefix: str) -> range:
    """Where the sorted names have this prefix."""
    ends = (bisect.bisect_left(names, prefix + rest) for rest in ("", "\U0010ffff"))
    return range(*ends)


def _inner(zone: Zone, name: str, routing: str) -> Zone:
    zone.members.append(inner := Zone(name, routing, (*zone.outer, zone)))
    return inner


def _named(element: Element) -> str:
    return f"{element.tag} {quote(element.get('id', ''))}"


def _link(element: Element, latency: str | None, bandwidth: str | None) -> Link:
    """The arguments name attributes."""
    try:
        return _parse_link(
            element.get(latency or "", ""), element.get(bandwidth, "") if bandwidth else None
        )
    except ConfigError as error:
        raise ConfigError(f"{_named(element)}: {error}") from None


@functools.lru_cache(256)
def _parse_link(latency: str, bandwidth: str | None) -> Link:
    seconds = values.seconds(latency.strip() or "0")
    rate = math.inf if bandwidth is None else values.bandwidth(bandwidth.strip())
    return Link(Decimal(repr(seconds)), rate)


def _wholes(element: Element, key: str, words: Iterable[str]) -> Iterator[int]:
    try:
        yield from (values.whole(word.strip()) for word in words)
    except ConfigError as error:
        raise ConfigError(f"{_named(element)}, {key}: {error}") from None


def _runs(element: Element) -> list[range]:
    """A radical such as "0-15,20", which may stand for more hosts than could be listed."""
    parts = filter(str.strip, element.get("radical", "0-1").split(","))
    ends = [list(_wholes(element, "radical", part.split("-", 1))) for part in parts]
    return [range(pair[0], pair[-1] + 1) for pair in sorted(ends)] or [range(0)]


def _coordinates(element: Element) -> tuple[float, ...] | None:
    """In milliseconds: a place in the plane, and a height."""
    try:
        numbers = tuple(map(values.number, element.get("coordinates", "").split()))
    except ConfigError as error:
        raise ConfigError(f"{_named(element)}, coordinates: {error}") from None
    return numbers if len(numbers) == 3 else None


def _hops(cluster: Element) -> tuple[int, int]:
    """The links between the nearest two hosts, and between the farthest."""
    topology, text = cluster.get("topology", "").upper(), cluster.get("topo_parameters", "")
    groups = [list(_wholes(cluster, "topo_parameters", g.split(","))) for g in text.split(";")]
    match topology, groups:
        case "TORUS", [sides]:
            return 1, sum(side // 2 for side in sides)
        case "FAT_TREE", [[levels], children, _, _] if levels == len(children):
            forks = [level for level, count in enumerate(children, 1) if count > 1] or [1]
            return 2 * forks[0], 2 * forks[-1]
        # A group's link to group g is on its blade g, so there must be that many blades.
        case "DRAGONFLY", [[count, _], [chassis, _], [blades, _], [nodes]] if count <= blades:
            within = (chassis > 1) + (blades > 1)
            return 2 + (nodes == 1), 2 + (2 * within + 1 if count > 1 else within)
    raise ConfigError(f"{_named(cluster)}: {quote(text)} describes no {quote(topology)} topology")
