"""Reading and writing SimGrid's platform files."""

from __future__ import annotations

import contextlib
import gc
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pycoll.errors import ConfigError
from pycoll.timing import routes
from pycoll.timing.model import Entries, Model, Reading, canonical, limited
from pycoll.timing.values import quote
from pycoll.timing.zones import ROUTE_TAGS, Declared, Network

MAX_DEPTH = 32
MAX_ROUTES = 3_000_000
MAX_ELEMENTS = 1_000_000  # besides routes and what they list
FLOPS = 10**9  # the speed of the hosts that pycoll writes
_FREE_BANDWIDTH = 1e18  # SimGrid has no link that takes no time
_HOP_TAGS = frozenset({"link_ctn", "link:ctn"})
_HOST_TAGS = ("host", "cluster", "cabinet", "peer")
_HOST_KEYS = ("smpi/os", "smpi/ois", "smpi/or")  # SimGrid lets a host have its own
_ENTITIES_REFUSED = "XML entities are not read; write their values out"
# What SimGrid charges where pycoll charges nothing.
_NEUTRAL = {"smpi/lat-factor": "0:1", "smpi/bw-factor": "0:1"}
_NEUTRAL |= dict.fromkeys(("smpi/test", "smpi/iprobe", "smpi/wtime"), "0")


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """The collector would search millions of live routes over and over, and double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_collections()
def read(text: str, given: Set[str | None]) -> Reading:
    """The file's entries, led by the route between its hosts unless the `given` keys set a link."""
    root, declared = _parse(text)
    entries = [
        (name, prop.get("value", "").strip())
        for parent in root.iter()
        for prop in parent.findall("prop")
        if (name := prop.get("id", "")).startswith("pycoll/") or parent.tag == "config"
    ]
    named = {canonical(key) for key, value in limited(entries) if value}
    own, remarks = _of_hosts(root)
    has_cores = any(element.get("core", "1").strip() != "1" for element in root.iter())
    if has_cores and "ranks-per-host" not in named | given:
        remarks.append("each rank gets a host, whatever its `core`, unless `ranks-per-host` is set")
    if any({"latency", "bandwidth"} <= keys for keys in (given, named)) or root.tag == "config":
        return Reading(entries + own, remarks)
    try:
        link, of_link = _link(root, declared)
    except ConfigError as error:
        raise ConfigError(
            f"{error}. So `latency` and `bandwidth` are needed: "
            'give them after the file, as in "platform.xml latency:10us bandwidth:1GBps"'
        ) from None
    return Reading(link + entries + own, of_link + remarks)


def _of_hosts(root: Element) -> Reading:
    """The overheads that hosts carry themselves. They hold where all hosts agree."""
    hosts = [
        {prop.get("id"): prop.get("value", "").strip() for prop in element.findall("prop")}
        for element in root.iter()
        if element.tag in _HOST_TAGS
    ]
    reading = Reading([], [])
    for key in _HOST_KEYS:
        texts = {host.get(key, "") for host in hosts}
        if len(texts) > 1:
            reading.remarks.append(f"the hosts' own {key} differ, and are passed over")
        elif any(texts):
            reading.entries.append((key, texts.pop()))
    return reading


def _link(root: Element, declared: Mapping[Element, list[Declared]]) -> Reading:
    network = Network(root, declared)
    if found := routes.slowest(network):
        link, remarks = found.link, [found.remark] if found.remark else []
    elif not network.points and len(kinds := set(network.links.values())) == 1:
        link, remarks = kinds.pop(), []  # no whole platform, but a link written as one
    elif network.links or any(element.tag in _HOST_TAGS[1:] for element in root.iter()):
        raise ConfigError("the platform has no route between two hosts")
    else:
        return Reading([], [])
    if any(
        element.get("bandwidth_file")
        or element.get("latency_file")
        or (element.tag == "trace_connect" and element.get("kind") in ("BANDWIDTH", "LATENCY"))
        for element in root.iter()
    ):
        remarks.append("the platform's links change over time, but are taken as declared")
    entries: Entries = [("latency", str(float(link.latency)))]
    if link.bandwidth < math.inf:
        entries.append(("bandwidth", repr(link.bandwidth)))
    return Reading(entries, remarks)


def _parse(text: str) -> tuple[Element, Mapping[Element, list[Declared]]]:
    """The tree without its routes, and the routes of each element.

    The DOCTYPE is never fetched: expat does not do that unless asked.
    """
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    declared: defaultdict[Element, list[Declared]] = defaultdict(list)
    parents: list[Element] = []
    hops: list[str] | None = None  # of the route that is open
    elements = route_count = 0
    too_many_routes = f"the XML has more than the limit of {MAX_ROUTES:,} routes"
    if text.count("<route ") > MAX_ROUTES:  # without the wait for the parser to count them
        raise ConfigError(too_many_routes)

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal hops, elements, route_count
        if hops is not None:
            if tag not in _HOP_TAGS:
                raise ConfigError(f"a route holds {quote(f'<{tag}>')}, but only <link_ctn> is read")
            hops.append(sys.intern(attributes.get("id", "")))
        elif not parents and tag not in ("platform", "config"):
            raise ConfigError(f"this is {quote(f'<{tag}>')}, not a SimGrid <platform> or <config>")
        elif tag in ROUTE_TAGS:
            if (route_count := route_count + 1) > MAX_ROUTES:
                raise ConfigError(too_many_routes)
            declared[parents[-1]].append((tag, attributes, hops := []))
        elif len(parents) == MAX_DEPTH:
            raise ConfigError(f"the XML is nested deeper than the limit of {MAX_DEPTH}")
        elif (elements := elements + 1) > MAX_ELEMENTS:
            raise ConfigError(
                f"the XML has more than the limit of {MAX_ELEMENTS:,} elements besides its routes"
            )
        else:
            parents.append(builder.start(tag, attributes))

    def end(tag: str) -> None:
        nonlocal hops
        if hops is None:
            parents.pop()
            builder.end(tag)
        elif tag in ROUTE_TAGS:
            hops = None

    def refuse_entity(*_: object) -> None:
        raise ConfigError(_ENTITIES_REFUSED)

    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.EntityDeclHandler = refuse_entity
    # With a DOCTYPE, expat drops an undeclared entity from an attribute without a word.
    if "&" in text:
        for match in re.finditer(r"<!--.*?(?:-->|\Z)|&(?!#|(?:amp|lt|gt|quot|apos);)", text, re.S):
            if match[0] == "&":
                refuse_entity()
    try:
        parser.Parse(text.encode(errors="replace"), True)
    except expat.ExpatError as error:
        raise ConfigError(f"bad XML: {error}") from None
    return builder.close(), declared


def write(model: Model) -> str:
    """A platform of two hosts and their link."""
    entries = dict(model.entries())
    has_link = model.bandwidth is not None and model.latency is not None
    link = {name: entries.pop(name) for name in ("bandwidth", "latency") if has_link}
    zone = ['<zone id="pair" routing="Full">', *_own_props(entries)]
    zone += [f'  <host id="node-{index}" speed="1Gf"/>' for index in range(2)]
    if link:
        zone += [
            '  <link id="wire" bandwidth="{bandwidth}" latency="{latency}"/>'.format(**link),
            '  <route src="node-0" dst="node-1"><link_ctn id="wire"/></route>',
        ]
    return _platform(entries, [*zone, "</zone>"])


def write_cluster(model: Model, hosts: int, cores: int = 1) -> str:
    """A plain cluster on which SimGrid charges a schedule's writes as the model does."""
    if model.bandwidth is None or model.latency is None:
        raise ConfigError("a SimGrid platform needs the timing to set `latency` and `bandwidth`")
    entries = {k: v for k, v in model.entries() if k not in ("latency", "bandwidth")}
    if model.send and not model.isend:  # SimGrid needs it set, and pycoll reads it back unset
        entries |= {"smpi/ois": entries["smpi/os"], "ois": ""}
    # A route crosses two of a cluster's links, its sender's and its receiver's.
    cluster = (
        f'<cluster id="cluster" prefix="node-" suffix="" radical="0-{max(hosts, 2) - 1}" '
        f'speed="1Gf" bw="{model.bandwidth!r}Bps" lat="{model.latency / 2!r}s" '
        'sharing_policy="SPLITDUPLEX"'
    )
    if cores > 1:
        cluster += (
            f' core="{cores}" loopback_bw="{model.local_bandwidth or _FREE_BANDWIDTH!r}Bps"'
            f' loopback_lat="{model.local_latency or 0.0!r}s"'
        )
    return _platform(entries, [f"{cluster}>", *_own_props(entries), "</cluster>"])


def _own_props(entries: dict[str, str]) -> list[str]:
    """SimGrid refuses keys that it does not know, but lets a zone carry anything."""
    return [f'  <prop id="pycoll/{k}" value="{v}"/>' for k, v in entries.items() if "/" not in k]


def _platform(entries: dict[str, str], zone: list[str]) -> str:
    simgrids = _NEUTRAL | {name: text for name, text in entries.items() if "/" in name}
    body = [
        "<config>",
        *(f'  <prop id="{name}" value="{text}"/>' for name, text in simgrids.items()),
        "</config>",
        *zone,
    ]
    return (
        '<?xml version="1.0"?>\n<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">\n'
        '<platform version="4.1">\n' + "".join(f"  {line}\n" for line in body) + "</platform>\n"
    )
