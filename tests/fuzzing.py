"""Mutating good inputs. `python -m tests.fuzzing SECONDS` goes on for as long as it is told."""

import contextlib
import json
import random
import sys
import time
from pathlib import Path

from pycoll import ConfigError, Timing
from pycoll._tuning.table import Table
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Tuned
from pycoll.timing import text

SIMGRID = json.loads((Path(__file__).parent / "pycoll/timing/data/simgrid.json").read_text())
TABLE = Table(
    "a machine",
    "shm",
    Hosts.one(4),
    {("scan", n): Tuned("chain", 4096 << n % 2, 2) for n in range(4)},
)
OWN = "ethernet-1g --cfg=os:'0:1us:2ns;4e+05:0:0' jitter=1ms seed:3 straggler:1:5ms;0:1s # note"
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
    seeds = [OWN] * 5 + configs + [Timing.parse(config).to_xml() for config in (OWN, configs[2])]
    for _ in range(rounds):
        data = mutate(rng.choice(seeds).encode(rng.choice(["utf-8"] * 9 + ["utf-16"])), rng)
        try:
            timing = Timing.parse(text.decode(data))
        except ConfigError:
            continue
        assert Timing.parse(str(timing)) == timing == Timing.parse(timing.to_xml()), data
        assert timing.transfer_time(1000) >= 0 <= timing.send_overhead(1000), data


def fuzz_tunings(rng, rounds):
    good = TABLE.encode()
    for _ in range(rounds):
        with contextlib.suppress(ConfigError):
            assert Table.decode(data := mutate(good, rng)) == TABLE, data


if __name__ == "__main__":
    deadline, seed = time.monotonic() + float(sys.argv[1]), 0
    while time.monotonic() < deadline:
        fuzz_timings(random.Random(seed), 1000)
        fuzz_tunings(random.Random(seed), 1000)
        seed += 1
    print(f"{seed * 1000:,} timings and as many tuning files gave nothing but ConfigError")
