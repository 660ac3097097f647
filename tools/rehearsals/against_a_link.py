"""Calibrated on the link of `tests/rig.py`, a rehearsal must be within 20% of a real run over it.

It needs root, iproute2 and two idle cores. The programs time themselves, and the real runs are
plain mpi4py. Other work only adds time, so the best of a few runs counts on both sides.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.rig import hosts
from tools.rehearsals.running import HERE, JACOBI, compare, output_of, pycoll

RUNS = 3
PROGRAMS = {
    "halo exchange": (JACOBI, "--size", 256, "--sweeps", 1000),
    "sample sort": (HERE / "sample_sort.py", 1 << 18, 40),
}


def checks(link: Path) -> Iterator[bool]:
    with hosts() as rig:

        def across(*words: object) -> str:
            return output_of(rig.command("a:1,b:1", [sys.executable, *words]))

        across("-m", "pycoll", "calibrate", "--maxbytes", "2M", "--output", link)
        print(link.read_text())
        for name, program in PROGRAMS.items():
            real = [across(*program) for _ in range(RUNS)]
            ours = [pycoll("rehearse", "-n", 2, "--timing", link, *program) for _ in range(RUNS)]
            best = [min(float(said.split()[0]) for said in runs) for runs in (ours, real)]
            yield compare(name, best[0], "really", best[1], 0.2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not all(list(checks(Path(folder, "link.txt")))))
