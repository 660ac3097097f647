"""A platform gives its route between hosts. The expected routes are SimGrid 3.32's."""

import sys

import pytest

from pycoll import ConfigError, Timing
from pycoll._cli.main import main
from pycoll._rehearsal.simulation import Rehearsal
from pycoll._util import warnings
from pycoll.timing.timing import as_timing
from tests.support import run, script

LINK = "latency:10us bandwidth:1GBps"


def zone(*body, name="z", routing="Full"):
    return f'<zone id="{name}" routing="{routing}">{"".join(body)}</zone>'


def platform(*body):
    return f'<platform version="4.1">{"".join(body)}</platform>'


def cluster(more="", name="c", hosts=8, props=""):
    return (
        f'<cluster id="{name}" prefix="{name}" suffix="" radical="0-{hosts - 1}" speed="1Gf" '
        f'bw="1GBps" lat="10us" {more}>{props}</cluster>'
    )


def hosts(names, tag="host"):
    return "".join(
        f'<{tag} id="{name}"' + ' speed="1Gf"' * (tag == "host") + "/>" for name in names
    )


def route(source, target, *links, tag="route", more=""):
    hops = "".join(f'<link_ctn id="{link}"/>' for link in links)
    return f'<{tag} src="{source}" dst="{target}" {more}>{hops}</{tag}>'


LINKS = (
    '<link id="10" bandwidth="1GBps" latency="10us"/>'
    '<link id="500" bandwidth="2GBps" latency="500us"/>'
    '<link id="thin" bandwidth="1MBps" latency="1us"/>'
)
GATES = 'gw_src="cc_router" gw_dst="dd_router"'
TWO_CLUSTERS = cluster() + cluster(name="d") + LINKS
DETOUR = hosts("ab") + hosts("rst", "router") + LINKS + route("a", "r", "500")
DETOUR += route("r", "b", "500") + route("a", "s", "10") + route("s", "t", "10")
DETOUR += route("t", "b", "10")
ROUTES = {
    "cluster": (cluster(), "20us 1GBps", ""),
    "a million hosts": (cluster(hosts=10**6), "20us 1GBps", ""),
    "backbone": (cluster('bb_bw="10MBps" bb_lat="500us"'), "520us 10MBps", ""),
    "limiter": (cluster('limiter_link="5MBps"'), "20us 5MBps", ""),
    "three links": (zone(hosts("ab"), LINKS, route("a", "b", "10", "10", "10")), "30us 1GBps", ""),
    "loopback": (
        zone(hosts("ab"), LINKS, route("a", "a", "500"), route("a", "b", "10")),
        "10us 1GBps",
        "",
    ),
    "one way each": (
        zone(
            hosts("ab"),
            LINKS,
            route("a", "b", "500", more='symmetrical="NO"'),
            route("b", "a", "thin", more='symmetrical="NO"'),
        ),
        "500us 1MBps",
        "(1 us to 500 us; 1 MB/s to 2000 MB/s), so the greatest latency and least rate are taken",
    ),
    "unrouted": (zone(hosts("abc"), LINKS, route("a", "b", "10")), "10us 1GBps", "no route"),
    "floyd": (zone(DETOUR, routing="Floyd"), "1ms 2GBps", ""),
    "dijkstra": (zone(DETOUR, routing="Dijkstra"), "1ms 2GBps", ""),
    "two clusters": (
        zone(TWO_CLUSTERS, route("c", "d", "500", tag="zoneRoute", more=GATES)),
        "520us 1GBps",
        "(20 us to 520 us; 1000 MB/s), so the slowest is taken",
    ),
    "a host as gateway": (
        zone(TWO_CLUSTERS, route("c", "d", "500", tag="zoneRoute", more='gw_src="c0" gw_dst="d5"')),
        "540us 1GBps",
        "20 us to 540 us",
    ),
    "bypass": (
        zone(
            TWO_CLUSTERS,
            route("c", "d", "10", tag="zoneRoute", more=GATES),
            route("c", "d", "500", tag="bypassZoneRoute", more=GATES),
        ),
        "520us 1GBps",
        "20 us to 520 us",
    ),
    "cabinets": (
        zone(
            '<cabinet id="x" prefix="x" suffix="" radical="1-9" speed="1" bw="1GBps" lat="10us"/>'
            '<cabinet id="y" prefix="y" suffix="" radical="1" speed="1" bw="5MBps" lat="90us"/>'
            '<backbone id="b" bandwidth="2GBps" latency="500us"/>',
            routing="Cluster",
        ),
        "600us 5MBps",
        "520 us to 600 us",
    ),
    "host links": (
        zone(
            hosts("ab"),
            LINKS,
            '<host_link id="a" up="10" down="10"/><host_link id="b" up="500" down="500"/>',
            routing="Cluster",
        ),
        "510us 1GBps",
        "",
    ),
    "peers": (
        zone(
            '<peer id="a" coordinates="0 0 1" speed="1" bw_in="1GBps" bw_out="3MBps"/>'
            '<peer id="b" coordinates="3 4 2" speed="1" bw_in="1GBps" bw_out="3MBps"/>',
            routing="Vivaldi",
        ),
        "8ms 3MBps",
        "",
    ),
    "torus": (
        zone(cluster('topology="TORUS" topo_parameters="5,4"', hosts=20)),
        "40us 1GBps",
        "10 us to 40 us",
    ),
    "fat tree": (
        zone(cluster('topology="FAT_TREE" topo_parameters="2;4,4;1,2;1,2"', hosts=16)),
        "40us 1GBps",
        "20 us to 40 us",
    ),
    "dragonfly": (
        zone(cluster('topology="DRAGONFLY" topo_parameters="2,1;2,1;3,1;2"', hosts=24)),
        "70us 1GBps",
        "20 us to 70 us",
    ),
}


@pytest.mark.parametrize("name", ROUTES)
def test_the_route(name):
    body, link, remark = ROUTES[name]
    timing = as_timing(platform(body))
    assert timing == Timing.parse("latency:{} bandwidth:{}".format(*link.split()))
    assert remark in timing._model.caveat if remark else timing._model.caveat is None


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (zone(hosts("ab"), LINKS), "no route between two hosts"),
        (cluster(hosts=1), "no route between two hosts"),
        (zone(hosts("ab"), route("a", "b", "l")), "there is no link 'l'"),
        (zone(hosts("aa")), "two hosts or routers are named 'a'"),
        (zone('<link id="w" bandwidth="54Mbps,1Mbps" sharing_policy="WIFI"/>'), "'w' is Wi-Fi"),
        (zone(routing="RuleBased"), "'RuleBased' routing of zone 'z' is not followed"),
        (zone(hosts("ab"), routing="Vivaldi"), "lacks its three coordinates"),
        (zone(TWO_CLUSTERS, routing="Vivaldi"), "vivaldi routing between the zones"),
        (cluster('topology="TORUS" topo_parameters="2;2"'), "'2;2' describes no 'TORUS'"),
        ('<include file="more.xml"/>', "<include> is not read"),
        (
            zone(TWO_CLUSTERS, route("c", "d", "10", more='gw_src="d0" gw_dst="c0"')),
            "gateway is outside",
        ),
    ],
)
def test_a_refusal_says_why_and_its_advice_works(tmp_path, body, complaint):
    (path := tmp_path / "p.xml").write_text(platform(body))
    with pytest.raises(ConfigError, match=rf"p\.xml: .*{complaint}.*give them after the file"):
        Timing.load(path)
    assert as_timing(f"{path} {LINK}") == Timing.parse(LINK)


def test_files_with_no_route(tmp_path):
    assert Timing.parse(platform(zone(LINKS.partition("/>")[0] + "/>"))) == Timing.parse(LINK)
    (path := tmp_path / "p.xml").write_text(platform(zone(hosts("ab"))))
    with pytest.raises(ConfigError, match="sets nothing"):
        as_timing(path)
    with pytest.raises(ConfigError, match=r"missing\.xml: No such file"):
        as_timing("missing.xml")


def test_what_changes_a_charge_is_taken_or_named():
    def remarks(text):
        return as_timing(text)._model.caveat or ""

    own = cluster(props='<prop id="smpi/os" value="0:1:2"/>')
    config = '<config><prop id="smpi/os" value="9"/><prop id="network/model" value="{}"/></config>'
    assert as_timing(platform(config.format("SMPI"), own)).send_overhead(3) == 7
    assert not remarks(platform(config.format("SMPI"), own))
    assert "network/model is 'Constant'" in remarks(platform(config.format("Constant"), own))
    assert "own smpi/os differ" in remarks(platform(own, cluster(name="d")))
    assert "network/crosstraffic is '1'" in remarks("--cfg=network/crosstraffic:1")
    varying = LINKS.replace('id="10"', 'id="10" latency_file="f"')
    assert "change over time" in remarks(
        platform(zone(hosts("ab"), varying, route("a", "b", "10")))
    )


def test_a_hosts_cores_are_not_dropped_in_silence(tmp_path):
    (path := tmp_path / "p.xml").write_text(platform(cluster('core="4"')))
    assert "unless `ranks-per-host` is set" in as_timing(str(path))._model.caveat
    assert not as_timing(f"{path} ranks-per-host:4 local-latency:1us")._model.remarks
    assert not as_timing(platform(cluster('core="1"')))._model.remarks


def test_a_remark_is_made_once(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(warnings, "_said", set())
    (path := tmp_path / "p.xml").write_text(platform(ROUTES["torus"][0]))
    assert Timing.load(path) == Timing.load(path)
    assert capsys.readouterr().err.count("routes differ") == 1
    for command in ("simulate", "explain"):
        main([command, "scan", "-n", "3", "--timing", str(path)])
        assert "".join(capsys.readouterr()).count("routes differ") == 1
    program = script(tmp_path, "pycoll.world().dup().barrier()")
    job = run([sys.executable, "-m", "pycoll", "run", "-n", "3", "--timing", path, program])
    assert (job.status, job.err.count("routes differ")) == (0, 1)


@pytest.mark.parametrize("ranks", [1, 5])
@pytest.mark.parametrize(
    "text", [LINK, "simgrid latency:3.3333us bandwidth:7Gbps os:1us jitter:1us straggler:0:1ms"]
)
def test_an_export_loads_as_it_was(tmp_path, ranks, text):
    timing = Timing.parse(text)
    Rehearsal("scan", ranks, 8, timing, None).export(tmp_path)
    assert Timing.load(tmp_path / "platform.xml") == timing
