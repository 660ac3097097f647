"""The results of the everyday benchmark, and the file that they are saved in."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pycoll._util.files import replacing
from pycoll.bench.measure import Contender, Timing

FORMAT, VERSION = "pycoll-bench-everyday", 1
OURS = "pycoll"


@dataclass
class Row:
    table: str  # native, native split, random; adapter, adapter split, adapter drawn; a layout's
    name: str
    statements: dict[str, str]  # by contender, as rank 0 runs them
    seconds: dict[str, float]  # by contender; empty if any gave a wrong result
    spread: dict[str, float]
    rival: str | None  # the quickest twin
    ratio: float | None  # its time over pycoll's
    wrong: list[str]


def row_of(
    table: str,
    name: str,
    contenders: Mapping[str, Contender],
    timings: Mapping[str, Timing],
    wrong: list[str],
) -> Row:
    """There are no timings if a result was wrong."""
    rival = min(timings.keys() - {OURS}, key=lambda twin: timings[twin].seconds, default=None)
    return Row(
        table=table,
        name=name,
        statements={name: contender.statement for name, contender in contenders.items()},
        seconds={name: timing.seconds for name, timing in timings.items()},
        spread={name: timing.spread for name, timing in timings.items()},
        rival=rival,
        ratio=timings[rival].seconds / timings[OURS].seconds if rival else None,
        wrong=wrong,
    )


@dataclass
class Results:
    pycoll: str
    mpi: str
    processor: str
    cores: int
    ranks: int
    rounds: int
    seed: int
    rows: list[Row] = field(default_factory=list)

    def save_json(self, path: Path) -> None:
        with replacing(path) as file:
            json.dump({"format": FORMAT, "version": VERSION} | asdict(self), file, indent=1)
            file.write("\n")
