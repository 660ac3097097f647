"""Each limit in docs/limits.md: an answer up to it, and one line past it."""

import json
import random
import re

import pytest

import pycoll
from pycoll import ConfigError, Timing
from pycoll._cli.main import main
from pycoll._rehearsal.simulation import Rehearsal
from pycoll._trace import leftovers, reading, stream
from tests.fuzzing import TRACE, fuzz_traces, leave_parts
from tests.pycoll.timing.test_platforms import LINKS, cluster, hosts, platform, route, zone
from tests.pycoll.timing.test_routes import of_pairs, ring


@pytest.fixture
def refusal(capsys):
    def of(*arguments):
        assert main(list(map(str, arguments))) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert len(line) < 500
        return line

    return of


@pytest.mark.parametrize("ranks", [131_073, 10**6, 10**9, 10**30])
def test_ranks(refusal, ranks):
    limit = "more ranks than the limit of 131,072"
    assert limit in refusal("simulate", "allreduce", "-n", f"4,{ranks}", "--timing", "ethernet-1g")
    assert limit in refusal("explain", "allreduce", "-n", ranks)
    with pytest.raises(ConfigError, match=limit):
        pycoll.simulate("barrier", ranks=ranks, timing="ethernet-1g")


def test_explain_shows_fewer_ranks_of_long_schedules(capsys):
    assert main(["explain", "barrier", "-n", "131072", "--transport", "mpi"]) == 0
    assert capsys.readouterr().out.count("for each slice") == 8
    assert main(["explain", "alltoall", "-n", "16384", "--algorithm", "flat"]) == 0
    out = capsys.readouterr().out
    assert out.count("for each slice") == 1 and "Use --rank" in out


def test_transfers(refusal, capsys, tmp_path):
    limit, link = "limit of 10,000,000 transfers", ["--timing", "ethernet-1g"]
    assert main(["simulate", "alltoall", "-n", "65536", *link]) == 0
    assert capsys.readouterr().out.count(" skipped") == 3
    assert limit in refusal("simulate", "alltoall", "-n", 65536, "--algorithm", "flat", *link)
    assert limit in refusal("simulate", "alltoall", "-n", 65536, "--simgrid", tmp_path / "x", *link)
    assert not (tmp_path / "x").exists()
    with pytest.raises(ConfigError, match=limit):
        pycoll.simulate("scan", ranks=2, nbytes=10**400, timing="ethernet-1g")
    assert pycoll.simulate("scan", ranks=1, nbytes=10**400, timing="ethernet-1g").transfers == 0
    timing = Timing.parse("ethernet-1g")
    estimated = Rehearsal("alltoall", 100, 8, timing, "flat")
    assert estimated.exceeds(9000) and not estimated.exceeds(12_000)  # it takes 9,900


def test_a_budget_raises_the_limit(refusal, monkeypatch):
    monkeypatch.setattr("pycoll._cli.commands.simulate.MAX_TRANSFERS", 50)
    call = ["simulate", "alltoall", "-n", "16", "--algorithm", "flat"]
    call += ["--timing", "ethernet-1g", "--budget"]
    assert "limit of 50 transfers" in refusal(*call, 1)
    assert main([*call, "300"]) == 0


def test_a_timing_may_be_long(tmp_path):
    (path := tmp_path / "t.txt").write_text(
        "".join(f"straggler:{n}:{n % 9}us\n" for n in range(45_000))
    )
    found = pycoll.simulate("bcast", ranks=3, timing=path)
    assert found.rank_seconds == pytest.approx((0, 1e-6, 2e-6))
    assert Timing.parse("simgrid ethernet-1g ethernet-10g " * 20_000 + "ethernet-1g") == (
        Timing.parse("simgrid ethernet-1g")
    )


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: " " * (2**20 + 1), "at most 1 MiB"),
        (lambda: "".join(f"cpu/key{n}:1 " for n in range(1001)), "limit of 1,000 different keys"),
        (lambda: platform("<zone>" * 32 + "</zone>" * 32), "deeper than the limit of 32"),
        (lambda: platform(cluster() * 20_001), "limit of 20,000 clusters"),
        (
            lambda: platform(*(route(0, 1, more=f'gw_src="{n}"') for n in range(50_001))),
            "50,000 gateways",
        ),
        (lambda: of_pairs(ring(40_000), "Floyd"), "limit of 30,000,000 steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_timings(refusal, tmp_path, make, limit):
    (path := tmp_path / "t").write_text(make())
    assert limit in refusal("simulate", "scan", "-n", 2, "--timing", path)


def test_a_long_platform(refusal, tmp_path):
    with open(path := tmp_path / "p.xml", "wb") as file:
        file.write(b"<platform>")
        file.truncate(3 << 30)
    assert "256 MiB if it is XML" in refusal("simulate", "scan", "-n", 2, "--timing", path)


@pytest.mark.parametrize(("name", "count"), [("routes", 5), ("elements", 11)])
def test_the_parts_of_a_platform(refusal, monkeypatch, name, count):
    call = ["simulate", "scan", "-n", "2", "--timing", text := of_pairs(ring(5), "Floyd")]
    monkeypatch.setattr(f"pycoll.timing.platform_xml.MAX_{name.upper()}", count - 2)
    assert f"limit of {count - 2} {name}" in refusal(*call)
    monkeypatch.setattr(f"pycoll.timing.platform_xml.MAX_{name.upper()}", count)
    assert Timing.parse(text) == Timing.parse("latency:20us bandwidth:1GBps")


def test_a_star_takes_few_steps():
    routes = "".join(route(n, "hub", "10") for n in range(2000))
    body = zone(hosts(range(2000)), '<router id="hub"/>', LINKS, routes, routing="Floyd")
    assert Timing.parse(platform(body)) == Timing.parse("latency:20us bandwidth:1GBps")


def changed(old, new):
    assert old in TRACE
    return TRACE.replace(old, new, 1)


def with_events(events):
    return json.dumps(json.loads(TRACE) | {"traceEvents": events}).encode()


CALL = {"ph": "X", "pid": 0, "ts": 0, "dur": 1, "cat": "collective"}
CALL |= {"args": {"call": 1, "communicator": "world"}}


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"[" * 10**5, "not a JSON object"),
        (b'{"traceEvents": ' + b"[" * 10**5, "nested too deeply"),
        (changed(b'{"0": 0, "1": 0, "2": 0}', b"{}"), "lists no ranks"),
        (changed(b', "2": 0', b""), "events of rank 2, which it does not list"),
        (changed(b'"nbytes":800', b'"nbytes":-9'), "an nbytes is -9"),
        (changed(b'"nbytes":800', b'"nbytes":' + b"9" * 5000), "bad JSON before byte"),
        (changed(b'"ts":483.632', b'"ts":1e300'), "which is no time"),
        (changed(b'"ts":483.632', b'"ts":NaN'), "bad JSON before byte"),
        (changed(b'"name":"allreduce"', b'"name":5'), "name is 5"),
        (changed(b'"version": 1', b'"version": 2'), "later version"),
        (TRACE[:-200], "not a whole pycoll trace"),
        (TRACE * 2, "bad JSON before byte"),
        (changed(b"allreduce", b"a" * (13 << 20)), "longer than the limit of 4 MiB"),
        (with_events([CALL | {"name": f"n{n}"} for n in range(1001)]), "limit of 1,000 kinds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_traces(refusal, tmp_path, data, complaint):
    (path := tmp_path / "t.json").write_bytes(data)
    assert re.search(rf"t\.json.*{complaint}", refusal("report", path, "--html"))


def test_a_long_trace(refusal, tmp_path):
    with open(path := tmp_path / "t.json", "wb") as file:
        file.truncate(3 << 30)
    assert "longer than the limit of 2 GiB" in refusal("report", path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_trace_reads_alike_in_any_encoding_and_layout(tmp_path, monkeypatch, encoding):
    (path := tmp_path / "t.json").write_bytes(TRACE)
    expected = reading.load(path)
    reordered = json.dumps(dict(reversed(json.loads(TRACE).items())), indent=200)
    path.write_text(reordered, encoding, newline="\r\n")
    monkeypatch.setattr(stream, "MAX_VALUE_NBYTES", path.stat().st_size // 2)  # not of the whole
    assert reading.load(path) == expected


@pytest.mark.parametrize("name", ["1.log", "1.json"])
def test_an_empty_part_is_named(refusal, capsys, tmp_path, name):
    (leave_parts(path := tmp_path / "t.json") / name).write_bytes(b"")
    assert main(["report", str(path)]) == 0
    assert re.search(rf"Passed over empty or damaged parts in \S+: {name}", capsys.readouterr().out)
    assert reading.load(path).traffic == {(0, 1): 8}
    for file in leave_parts(path := tmp_path / "u.json").iterdir():
        file.write_bytes(b"")
    assert "only parts that are empty or damaged: 0.json, 1.json" in refusal("report", path)


def test_the_records_of_parts(refusal, tmp_path):
    log = leave_parts(path := tmp_path / "t.json") / "1.log"
    with open(log, "r+b") as file:
        file.write(leftovers.MAX_RECORDS.to_bytes(8, "little"))
        file.truncate(3 << 30)
    assert "limit of 8,000,000 records" in refusal("report", path)
    log.unlink()
    assert main(["report", str(path)]) == 0


def test_fuzzed_traces_give_a_report_or_one_line():
    fuzz_traces(random.Random(0), 150)
