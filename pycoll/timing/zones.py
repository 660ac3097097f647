"""A SimGrid platform's network: its zones, and the hosts, links and routes of each."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pycoll.errors import ConfigError
from pycoll.timing import values
from pycoll.timing.values import quote

MAX_CLUSTERS = 500  # with cabinets
MAX_GATEWAYS = 2000  # each is looked for in each cluster
_ROUTINGS = ("full", "floyd", "dijkstra", "dijkstracache", "cluster", "vivaldi", "none")
_ROUTE_TAGS = ("route", "zoneRoute", "ASroute")
_BYPASS_TAGS = ("bypassRoute", "bypassZoneRoute", "bypassASroute")
_NOT_NETWORK = {"config", "prop", "trace", "trace_connect", "random", "actor", "process"}
_NOT_NETWORK |= {"storage", "storage_type"}


class Link(NamedTuple):
    """One link, or several in a row. Decimal, so that three of 10 us make exactly 30 us."""

    latency: Decimal = Decimal(0)
    bandwidth: float = math.inf

    def then(self, other: Link) -> Link:
        return Link(self.latency + other.latency, min(self.bandwidth, other.bandwidth))


NO_LINK = Link()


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
    members: list[str] = field(default_factory=list)
    routes: dict[tuple[str, str], Route] = field(default_factory=dict)
    bypasses: dict[tuple[str, str], Route] = field(default_factory=dict)
    backbone: Link = NO_LINK
    nearest: Link | None = None  # of a torus, fat tree or dragonfly; `backbone` is the farthest


class Network:
    """Of the like hosts of a cluster or a cabinet, it holds the gateways and two others."""

    def __init__(self, platform: Element) -> None:
        self.points: dict[str, Point] = {}
        self.zones: list[Zone] = []
        self.links: dict[str, Link] = {}
        self.gateways = {
            element.get(key, "")
            for element in platform.iter()
            for key in ("gw_src", "gw_dst")
            if key in element.attrib
        }
        clusters = sum(element.tag in ("cluster", "cabinet") for element in platform.iter())
        if clusters > MAX_CLUSTERS or len(self.gateways) > MAX_GATEWAYS:
            raise ConfigError(
                f"the platform has more than the limit of {MAX_CLUSTERS} clusters "
                f"or {MAX_GATEWAYS:,} gateways"
            )
        for element in platform.iter("link"):
            self._add_link(element)
        self._fill(Zone("", "full"), platform)

    def _add_link(self, element: Element) -> None:
        name, policy = element.get("id", ""), element.get("sharing_policy", "").upper()
        if policy == "WIFI":
            raise ConfigError(f"{_named(element)} is Wi-Fi, whose rate depends on its stations")
        link = self.links[name] = _link(element, "latency", "bandwidth")
        if policy.endswith("DUPLEX"):
            self.links[f"{name}_UP"] = self.links[f"{name}_DOWN"] = link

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
                    zone.backbone = self.links[name] = _link(element, "latency", "bandwidth")
                case tag if tag in _ROUTE_TAGS or tag in _BYPASS_TAGS:
                    self._add_route(zone, element)
                case tag if tag not in ("link", "host_link", *_NOT_NETWORK):
                    raise ConfigError(f"<{tag[:60]}> is not read, and may change the routes")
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
        point.zone.members.append(point.name)

    def _add_route(self, zone: Zone, element: Element) -> None:
        source, target = element.get("src", ""), element.get("dst", "")
        if source == target:  # a loopback
            return
        link = NO_LINK
        for hop in element:
            link = link.then(self._find_link(hop.get("id", "")))
        leaves, enters = element.get("gw_src", source), element.get("gw_dst", target)
        table = zone.bypasses if element.tag in _BYPASS_TAGS else zone.routes
        table[source, target] = Route(link, len(element), leaves, enters)
        if table is zone.routes and element.get("symmetrical", "YES").upper() == "YES":
            table.setdefault((target, source), Route(link, len(element), enters, leaves))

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
        starts = [run.start for run in runs]
        named = [
            name
            for name in self.gateways
            if name.startswith(prefix)
            and name.endswith(suffix)
            and (number := name[len(prefix) :].removesuffix(suffix)).isdecimal()
            and len(number) < 20
            and int(number) in runs[bisect.bisect(starts, int(number)) - 1]
        ]
        names = (f"{prefix}{number}{suffix}" for run in runs for number in run)
        others = (name for name in names if name not in self.gateways)
        for name in [*sorted(named), *(name for _, name in zip(range(2), others, strict=False))]:
            self._add(Point(name, zone, up=link, down=link))


def _inner(zone: Zone, name: str, routing: str) -> Zone:
    zone.members.append(name)
    return Zone(name, routing, (*zone.outer, zone))


def _named(element: Element) -> str:
    return f"{element.tag} {quote(element.get('id', ''))}"


def _link(element: Element, latency: str | None, bandwidth: str | None) -> Link:
    """The arguments name attributes."""
    try:
        seconds = values.seconds(element.get(latency or "", "").strip() or "0")
        rate = values.bandwidth(element.get(bandwidth, "").strip()) if bandwidth else math.inf
    except ConfigError as error:
        raise ConfigError(f"{_named(element)}: {error}") from None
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
