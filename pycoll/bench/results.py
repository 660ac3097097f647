"""A benchmark's results, and the files that they are saved in."""

from __future__ import annotations

import csv
import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pycoll._util.files import replacing

VERSION = 1
RIVAL = "mpi4py"
PREDICTED = "predicted"


@dataclass
class Row:
    collective: str
    nbytes: int
    algorithm: str
    seconds: dict[str, float]  # by contender; empty if any gave a wrong result
    spread: dict[str, float]
    algbw: float | None  # bytes a second, of the first contender
    busbw: float | None
    ratio: float | None  # the rival's time over the first contender's
    wrong: list[str]


@dataclass
class Results:
    pycoll: str
    mpi: str
    processor: str
    cores: int
    ranks: int
    hosts: int
    crowded: bool
    mode: str
    dtype: str
    op: str
    root: int
    rounds: int
    timing: str | None
    rows: list[Row] = field(default_factory=list)

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.seconds))

    def summary(self) -> tuple[float, Row] | None:
        """The geometric mean of the ratios, and the worst row."""
        timed = [row for row in self.rows if row.ratio and not self.timing]
        if not timed:
            return None
        mean = statistics.geometric_mean(row.ratio or 1 for row in timed)
        return mean, min(timed, key=lambda row: row.ratio or 1)

    def save_json(self, path: Path) -> None:
        with replacing(path) as file:
            json.dump({"format": "pycoll-bench", "version": VERSION} | asdict(self), file, indent=1)
            file.write("\n")

    def save_csv(self, path: Path) -> None:
        names = self.contenders
        with replacing(path) as file:
            writer = csv.writer(file)
            writer.writerow(
                [
                    *(
                        "version",
                        "collective",
                        "nbytes",
                        "ranks",
                        "dtype",
                        "op",
                        "mode",
                        "algorithm",
                    ),
                    *(f"{name}_seconds" for name in names),
                    *("algbw", "busbw", "ratio", "wrong"),
                ]
            )
            for row in self.rows:
                writer.writerow(
                    [
                        *(VERSION, row.collective, row.nbytes, self.ranks, self.dtype, self.op),
                        *(self.mode, row.algorithm, *map(row.seconds.get, names)),
                        *(row.algbw, row.busbw, row.ratio, " ".join(row.wrong)),
                    ]
                )
