"""Mutating good inputs. `python -m tests.fuzzing SECONDS` goes on for as long as it is told."""

import contextlib
import io
import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from pycoll import ConfigError, Timing
from pycoll._cli import main
from pycoll._trace.folder import parts_folder
from pycoll._trace.recording import Recording
from pycoll._tuning.table import Table
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Tuned

SIMGRID = json.loads((Path(__file__).parent / "pycoll/timing/data/simgrid.json").read_text())
TABLE = Table(
    "a machine",
    "shm",
    Hosts.one(4),
    {("scan", n): Tuned("chain", 4096 << n % 2, 2) for n in range(4)},
)
OWN = "ethernet-1g --cfg=os:'0:1us:2ns;4e+05:0:0' jitter=1ms seed:3 straggler:1:5ms;0:1s # note"
PLATFORM = """<platform><zone id="all" routing="Floyd">
<cluster id="c" prefix="n" suffix="" radical="0-3,7" bw="1GBps" lat="1us" bb_bw="1MBps"/>
<cluster id="t" prefix="t" radical="0-3" bw="1GBps" lat="1us" topology="TORUS" topo_parameters="4"/>
<zone id="d" routing="Dijkstra"><host id="a"/><host id="b"/><router id="r"/>
<route src="a" dst="r"><link_ctn id="l"/></route><route src="b" dst="r"><link_ctn id="l"/></route>
<bypassRoute src="a" dst="b"><link_ctn id="l"/></bypassRoute></zone>
<zone id="v" routing="Vivaldi"><peer id="p" coordinates="1 2 3" bw_in="1" bw_out="2"/>
<host id="q" coordinates="4 6 0"/></zone><link id="l" bandwidth="1GBps" latency="5us"/>
<zoneRoute src="c" dst="d" gw_src="nc_router" gw_dst="r"><link_ctn id="l"/></zoneRoute>
<zoneRoute src="v" dst="d" gw_src="p" gw_dst="a"><link_ctn id="l"/></zoneRoute></zone></platform>"""
TRACE = (Path(__file__).parent / "compatibility/released/abf4d71/trace.json").read_bytes()
JSON_VALUES = [
    *(b"null", b"true", b"[]", b"{}", b"[[1]]", b'""', b'"\\ud800"', b'"write"', b'"collective"'),
    *(
        b"-1",
        b"0",
        b"7",
        b"0.5",
        b"1e308",
        b"NaN",
        b"-Infinity",
        b"9" * 18,
        b"9" * 400,
        b"9" * 5000,
    ),
    b"[" * 5000,
]
PIECES = [
    *":;=,#'\" \n\\<>&/.-+e",
    "\0",
    "\xff",
    "nan",
    "1e999",
    "1e-999",
    "--cfg=",
    "<!--",
    "&a;",
    "9" * 120,
    "us",
    "<prop/>",
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 2, 9])
        copied = data[rng.randrange(len(data) + 1) :][: rng.randrange(30)]
        data[at : at + length] = rng.choice(
            [b"", rng.randbytes(length), rng.choice(PIECES).encode("latin-1"), copied]
        )
    return bytes(data)


def fuzz_timings(rng, rounds):
    configs = [
        " ".join(f"{k}:{v}" for k, v in s["props"].items()) for s in SIMGRID["published"].values()
    ]
    seeds = [OWN] * 5 + [PLATFORM] * 5 + configs
    seeds += [Timing.parse(config).to_xml() for config in (OWN, configs[2])]
    for _ in range(rounds):
        data = mutate(rng.choice(seeds).encode(rng.choice(["utf-8"] * 9 + ["utf-16"])), rng)
        try:
            with contextlib.redirect_stderr(io.StringIO()), tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(data)
                timing = Timing.load(file.name)
        except ConfigError:
            continue
        assert Timing.parse(str(timing)) == timing == Timing.parse(timing.to_xml()), data
        assert timing.transfer_time(1000) >= 0 <= timing.send_overhead(1000), data


def fuzz_tunings(rng, rounds):
    good = TABLE.encode()
    for _ in range(rounds):
        with contextlib.suppress(ConfigError):
            assert Table.decode(data := mutate(good, rng)) == TABLE, data


def mutate_json(data, rng):
    """Mostly so that it is still JSON, and gets past the parser."""
    if rng.random() < 0.25:
        return mutate(data, rng)
    for _ in range(rng.randint(1, 3)):
        pattern = rng.choice([rb'"[^"]*"|[-\d.]+'] * 4 + [rb"{[^{}]*}|\[[^][]*]"])
        value = rng.choice([*re.finditer(pattern + rb"|\Z", data)])
        data = data[: value.start()] + rng.choice(JSON_VALUES) + data[value.end() :]
    return data


def leave_parts(path):
    """As two killed ranks would."""
    for rank in range(2):
        recording = Recording(path, 1, rank, 4)
        tag = recording.add_communicator("world", 5, range(2))
        recording.log.note(tag, "write", 1 - rank, 8, 1100, 1200, 1)
        recording.log.note(tag, "read", 1 - rank, 8, 1200, 1900, 1)
        recording.log.note(tag, "call", 1, 0, 1000, 2000, 1)
    return parts_folder(path)


def fuzz_traces(rng, rounds):
    """`pycoll report` gives a report and a page, or one line that names the file."""
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            file = path = Path(folder, "t.json")
            if rng.random() < 0.5:
                file = leave_parts(path) / rng.choice(["0.log", "1.log", "1.json"])
            data = TRACE if file == path else file.read_bytes()
            file.write_bytes(data := (mutate if file.suffix == ".log" else mutate_json)(data, rng))
            out, err = io.StringIO(), io.StringIO()
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                status = main.main(["report", str(path), "--html"])
            if status:
                assert re.fullmatch(f"pycoll report: error: {path}.{{,300}}\n", err.getvalue()), (
                    data
                )
            else:
                assert "Wrote" in out.getvalue() and " nan" not in out.getvalue(), data


if __name__ == "__main__":
    deadline, seed = time.monotonic() + float(sys.argv[1]), 0
    while time.monotonic() < deadline:
        fuzz_timings(random.Random(seed), 1000)
        fuzz_tunings(random.Random(seed), 1000)
        fuzz_traces(random.Random(seed), 100)
        seed += 1
    print(
        f"{seed * 1000:,} timings, as many tuning files and {seed * 100:,} traces "
        "gave nothing but answers and refusals"
    )
