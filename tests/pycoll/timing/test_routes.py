"""Generated platforms, against a plain walk along the route of every pair of hosts."""

import itertools
import math
import random

import pytest

from pycoll import ConfigError, Timing
from pycoll._util.text import format_seconds
from pycoll.timing import paths
from pycoll.timing.timing import as_timing
from tests.pycoll.timing.test_platforms import LINKS, cluster, hosts, platform, route, zone

ONE_WAY = 'symmetrical="NO"'


def floyd(names, edges):
    cost = {pair: len(links) for pair, links in edges.items()}
    before = {pair: pair[0] for pair in edges}
    for c, a, b in itertools.product(names, repeat=3):
        if cost.get((a, c), math.inf) + cost.get((c, b), math.inf) < cost.get((a, b), math.inf):
            cost[a, b], before[a, b] = cost[a, c] + cost[c, b], before[c, b]
    return before


def dijkstra(names, edges):
    order, before = list(dict.fromkeys(itertools.chain(*edges))), {}
    for source in order:
        cost, left = dict.fromkeys(order, math.inf) | {source: 0}, list(order)
        while left:
            left.remove(a := min(left, key=cost.get))
            for b in left:
                if (a, b) in edges and cost[a] + len(edges[a, b]) < cost[b]:
                    cost[b], before[source, b] = cost[a] + len(edges[a, b]), a
    return before


def full(names, edges):
    return {pair: pair[0] for pair in edges}


class Graph:
    """A random zone. A link is its microseconds and its MB/s, and is named after them."""

    def __init__(self, rng, name, depth):
        self.name, self.search = name, rng.choice([floyd, floyd, dijkstra, dijkstra, full])
        self.names = [f"{name}.{n}" for n in range(rng.randint(2, 7 if depth else 14))]
        self.inner = {n: Graph(rng, n, depth - 1) for n in self.names if depth}
        self.points = [p for z in self.inner.values() for p in z.points] or self.names
        self.hosts = [h for z in self.inner.values() for h in z.hosts]
        if not depth:
            self.hosts = [n for n in self.names if rng.random() < 0.8]
        pairs = [(n, rng.choice(self.names[:at])) for at, n in enumerate(self.names) if at]
        pairs += [rng.sample(self.names, 2) for _ in range(rng.choice([0, 1, 4, 20]))]
        kinds = [(rng.randint(1, 30), rng.randint(1, 30)) for _ in range(rng.choice([1, 2, 30]))]
        lengths, kept = rng.choice([[1], [1], [1, 2, 3], [0, 1, 2]]), rng.choice([1, 1, 0.8])
        self.edges = {
            pair: rng.choices(kinds, k=rng.choice(lengths))
            for a, b in rng.sample(pairs, len(pairs))
            for pair in ((a, b), (b, a))
            if rng.random() < kept
        }
        count = rng.choice([1, 2])
        gates = {n: rng.sample(z.points, count) for n, z in self.inner.items()}
        self.gates = {p: [rng.choice(gates.get(n, [n])) for n in p] for p in self.edges}
        self.before = self.search(self.names, self.edges)

    def xml(self):
        body = [z.xml() for z in self.inner.values()] or [
            hosts([n], "host" if n in self.hosts else "router") for n in self.names
        ]
        for pair, links in self.edges.items():
            gates = ' gw_src="{}" gw_dst="{}"'.format(*self.gates[pair]) if self.inner else ""
            tag, names = "zoneRoute" if self.inner else "route", map(str, links)
            body.append(route(*pair, *names, tag=tag, more=ONE_WAY + gates))
        return zone(*body, name=self.name, routing=self.search.__name__)

    def links(self):
        own = set(itertools.chain(*self.edges.values()))
        return own.union(*(z.links() for z in self.inner.values()))

    def walk(self, source, target):
        """The links on the way. A `KeyError` means that there is no route."""
        if source == target:
            return []
        a, b = (".".join(n.split(".")[: self.name.count(".") + 2]) for n in (source, target))
        links = []
        while b != a:
            leg = self.before[a, b], b
            leaves, enters = self.gates[leg]
            links += self.edges[leg] + (self.inner[b].walk(enters, target) if self.inner else [])
            b, target = leg[0], leaves
        return links + (self.inner[a].walk(source, target) if self.inner else [])


def check(text, found):
    """`found` has each pair's microseconds and MB/s, or `None`."""
    if not (links := set(found) - {None}):
        with pytest.raises(ConfigError, match="no route"):
            as_timing(text)
        return
    model, (latencies, rates) = as_timing(text)._model, zip(*links, strict=True)
    remarks = model.caveat or ""
    assert model.latency == float(f"{max(latencies)}e-6")
    assert (model.bandwidth or math.inf) == min(rates) * 1e6
    assert ("no route" in remarks) == (None in found)
    assert ("routes differ" in remarks) == (len(links) > 1)
    if len(links) > 1:
        assert f"({format_seconds(float(f'{min(latencies)}e-6'))}" in remarks
        assert ("the slowest is" in remarks) == ((max(latencies), min(rates)) in links)
        assert max(rates) == math.inf or f"{max(rates)} MB/s)" in remarks


def added_up(links):
    return sum(us for us, _ in links), min((rate for _, rate in links), default=math.inf)


def declare(links):
    return "".join(
        f'<link id="{link}" latency="{link[0]}us" bandwidth="{link[1]}MBps"/>' for link in links
    )


@pytest.mark.parametrize(("depth", "rounds"), [(0, 300), (1, 50), (2, 3)])
def test_random_zones(monkeypatch, depth, rounds):
    for seed in range(rounds):
        monkeypatch.setattr(paths, "_TABLE_NBYTES", 60 if seed % 2 else 10**6)
        graph, found = Graph(random.Random(seed), "z", depth), []
        for pair in itertools.permutations(graph.hosts, 2):
            try:
                found.append(added_up(graph.walk(*pair)))
            except KeyError:
                found.append(None)
        if graph.edges:
            check(platform(declare(graph.links()), graph.xml()), found)


@pytest.mark.parametrize("routing", ["Floyd", "Dijkstra", "Full"])
def test_a_bypass_replaces_only_its_own_pair(routing):
    edges = [route(n, n + 1, "10") for n in range(9)] + [route(0, 9, *["10"] * 50)]
    edges += [route(*pair, "thin", tag="bypassRoute") for pair in ((0, 9), (9, 0))]
    timing = as_timing(platform(zone(hosts(range(10)), LINKS, *edges, routing=routing)))
    assert timing == Timing.parse(f"latency:{10 if routing == 'Full' else 80}us bandwidth:1MBps")


def test_random_host_links():
    for seed in range(40):
        rng = random.Random(seed)
        links = list({(rng.randint(1, 99), rng.randint(1, 99)) for _ in range(1 + seed)})
        own = [rng.choices(links, k=2) for _ in range(12)]
        body = [
            f'<host_link id="{n}" up="{up}" down="{down}"/>' for n, (up, down) in enumerate(own)
        ]
        found = [added_up({a[0], b[1]}) for a, b in itertools.permutations(own, 2)]
        check(platform(zone(hosts(range(12)), declare(links), *body, routing="Cluster")), found)


def test_many_peers():
    rng = random.Random(0)
    peers = [[rng.randint(1, 500) for _ in range(3)] for _ in range(400)]
    peer = '<peer id="{}" coordinates="{} {} {}" bw_in="1GBps" bw_out="3MBps"/>'
    body = (peer.format(n, *each) for n, each in enumerate(peers))
    farthest = max(
        math.dist(a[:2], b[:2]) + a[2] + b[2] for a, b in itertools.combinations(peers, 2)
    )
    model = as_timing(platform(zone(*body, routing="Vivaldi")))._model
    assert (model.latency, model.bandwidth) == (pytest.approx(farthest / 1000, 1e-11), 3e6)


def ring(count):
    return [(n, (n + 1) % count) for n in range(count)]


def mesh(side):
    rows = [(n, n + 1) for n in range(side * side) if (n + 1) % side]
    return rows + [(n, n + side) for n in range(side * side - side)]


def of_pairs(pairs, routing):
    names = hosts(sorted(set(itertools.chain(*pairs))))
    return platform(zone(names, LINKS, *(route(*pair, "10") for pair in pairs), routing=routing))


@pytest.mark.parametrize("routing", ["Floyd", "Dijkstra"])
@pytest.mark.parametrize(
    ("pairs", "hops"),
    [
        (ring(1025), 512),
        (mesh(32), 62),
        ([(n, n | 1 << bit) for n in range(512) for bit in range(9) if not n >> bit & 1], 9),
        ([(n, n // 2) for n in range(2, 8192)], 24),
    ],
    ids=["ring", "mesh", "hypercube", "tree"],
)
def test_large_shapes(routing, pairs, hops):
    assert as_timing(of_pairs(pairs, routing)) == as_timing(f"latency:{hops}0us bandwidth:1GBps")


@pytest.mark.parametrize("routing", ["Floyd", "Dijkstra"])
def test_a_ring_of_clusters_with_one_slow_link(routing):
    body = [cluster(name=f"c{n}-") for n in range(601)]
    for a, b in ring(601):
        gates = f'gw_src="c{a}-0" gw_dst="c{b}-0"'
        body.append(route(f"c{a}-", f"c{b}-", "10" if a else "500", tag="zoneRoute", more=gates))
    expected = as_timing(f"latency:{20 + 299 * 10 + 500 + 20}us bandwidth:1GBps")
    assert as_timing(platform(zone(LINKS, *body, routing=routing))) == expected


def test_a_file_of_some_megabytes(tmp_path):
    pairs = itertools.combinations(range(100), 2)
    routes = (route(a, b, *["10"] * min(b - a, 100 + a - b)) for a, b in pairs)
    (path := tmp_path / "p.xml").write_text(
        text := platform(zone(hosts(range(100)), LINKS, *routes))
    )
    assert len(text) > 2 << 20
    assert as_timing(path) == as_timing(text) == as_timing("latency:500us bandwidth:1GBps")
