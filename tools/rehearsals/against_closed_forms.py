"""`loop.py` must take the time of its closed form, within 5%. It needs two idle cores."""

import sys

from tools.rehearsals.running import HERE, compare, pycoll

CASES = [  # ranks, latency, further keys, turns
    (2, 5e-3, "clock:real", 40),
    (2, 100e-6, "clock:real", 2000),
    (16, 1e-3, "clock:virtual", 50),
    (16, 1e-6, "clock:virtual cpu-factor:0", 50),
]


def check(ranks: int, latency: float, keys: str, turns: int) -> bool:
    timing = f"latency:{latency} {keys}"
    options = ("--accelerate", "--timing", timing)
    said = pycoll("run", "-n", ranks, *options, HERE / "loop.py", latency, turns)
    measured, expected = map(float, said.split()[:2])
    return compare(f"{ranks} ranks, {timing}", measured, "closed form", expected, 0.05)


if __name__ == "__main__":
    verdicts = [check(*case) for case in CASES]
    sys.exit(not all(verdicts))
