"""The suite `features`: what each option of a call costs, as a multiple of the default's time."""

import json
import statistics

from tools.comparing import KEPT, launch, python_with, write_section

COLUMNS = {
    "fresh": "no `out=`",
    "ordered": "`ordered=True`",
    "window": "arrays in a window",
    "traced": "inside `comm.trace()`",
}
SIZES = {"8 B": 8, "64 KiB": 64 << 10, "16 MiB": 16 << 20}


def compare() -> None:
    path, python = KEPT / "features.json", python_with("mpich")
    options = ["-t", "shm", "-s", ",".join(map(str, SIZES.values())), "--also", ",".join(COLUMNS)]
    launch(python, 2, "-m", "pycoll.bench", *options, "--json", path)
    rows = json.loads(path.read_text())["rows"]

    def cost(column: str, nbytes: int) -> str:
        times = [row["seconds"] for row in rows if row["nbytes"] == nbytes]
        return f"{statistics.geometric_mean(t[column] / t['shm'] for t in times):.2f}"

    lines = [f"| | {' | '.join(SIZES)} |", "|---" * (len(SIZES) + 1) + "|"]
    for column, title in COLUMNS.items():
        lines.append(f"| {title} | {' | '.join(cost(column, n) for n in SIZES.values())} |")
    write_section("make compare features", lines)
