"""Reading and writing SimGrid's platform files."""

from __future__ import annotations

import re
from xml.parsers import expat

from pycoll.errors import ConfigError
from pycoll.timing import values
from pycoll.timing.model import Model, canonical

_ENTITIES_REFUSED = "XML entities are not read; write their values out"
# What SimGrid charges where pycoll charges nothing.
_NEUTRAL = {"smpi/lat-factor": "0:1", "smpi/bw-factor": "0:1"}
_NEUTRAL |= dict.fromkeys(("smpi/test", "smpi/iprobe", "smpi/wtime"), "0")


def read(text: str, link_given: bool) -> list[tuple[str, str]]:
    """The file's entries. Its DOCTYPE is never fetched: expat does not do that unless asked."""
    entries: list[tuple[str, str]] = []
    links: dict[str, list[tuple[str, str]]] = {"cluster": [], "link": []}
    path: list[str] = []
    parser = expat.ParserCreate("utf-8")

    def start(tag: str, attributes: dict[str, str]) -> None:
        name = attributes.get("id", "")
        if not path and tag not in ("platform", "config"):
            raise ConfigError(f"this is <{tag}>, not a SimGrid <platform> or <config>")
        if tag == "prop" and (path[-1] == "config" or name.startswith("pycoll/")):
            entries.append((name, attributes.get("value", "").strip()))
        elif tag == "cluster":
            links[tag].append((attributes.get("lat", "0"), attributes.get("bw", "")))
        elif tag == "link" and "loopback" not in name.lower():
            links[tag].append((attributes.get("latency", "0"), attributes.get("bandwidth", "")))
        path.append(tag)

    def refuse_entity(*_: object) -> None:
        raise ConfigError(_ENTITIES_REFUSED)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: path.pop()
    parser.EntityDeclHandler = refuse_entity
    # With a DOCTYPE, expat drops an undeclared entity from an attribute without a word.
    first, *rest = text.split("<!--")
    uncommented = "".join([first, *(part.partition("-->")[2] for part in rest)])
    if re.search(r"&(?!#|(?:amp|lt|gt|quot|apos);)", uncommented):
        refuse_entity()
    try:
        parser.Parse(text.encode(errors="replace"), True)
    except expat.ExpatError as error:
        raise ConfigError(f"bad XML: {error}") from None
    named = {canonical(key) for key, value in entries if value}
    if link_given or {"latency", "bandwidth"} <= named:
        return entries
    return _link(links["cluster"] or links["link"]) + entries


def _link(found: list[tuple[str, str]]) -> list[tuple[str, str]]:
    try:
        kinds = {(values.seconds(lat.strip()), values.bandwidth(bw.strip())) for lat, bw in found}
    except ConfigError as error:
        raise ConfigError(f"a link: {error}") from None
    if len(kinds) > 1:
        raise ConfigError(
            f"the platform has {len(kinds)} kinds of link, so `latency` and `bandwidth` are "
            'needed: give them after the file, as in "platform.xml latency:10us bandwidth:1GBps"'
        )
    return [
        entry for lat, bw in kinds for entry in (("latency", repr(lat)), ("bandwidth", repr(bw)))
    ]


def write(model: Model, zone: list[str] | None = None) -> str:
    """A platform of two hosts and their link, unless `zone` gives other lines."""
    entries = dict(model.entries())
    has_link = model.bandwidth is not None and model.latency is not None
    link = {name: entries.pop(name) for name in ("bandwidth", "latency") if has_link}
    simgrids = _NEUTRAL | {name: text for name, text in entries.items() if "/" in name}
    if zone is None:
        zone = ['<zone id="pair" routing="Full">']
        # SimGrid refuses keys that it does not know, but lets a zone carry anything.
        zone += [
            f'  <prop id="pycoll/{k}" value="{v}"/>' for k, v in entries.items() if "/" not in k
        ]
        zone += [f'  <host id="node-{index}" speed="1Gf"/>' for index in range(2)]
        if link:
            zone += [
                '  <link id="wire" bandwidth="{bandwidth}" latency="{latency}"/>'.format(**link),
                '  <route src="node-0" dst="node-1"><link_ctn id="wire"/></route>',
            ]
        zone.append("</zone>")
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
