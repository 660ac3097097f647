"""`make compare-plugins`: the wall time of many trivial tests on 2 ranks, under each plugin."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from pycoll.launch import launcher

RANKS = 2
PEERS = Path(sys.prefix, "peers")
SUITE = """
import pytest

@pytest.mark.{marker}
@pytest.mark.parametrize("n", range({count}))
def test_sum(n, {fixture}):
    {prelude}
    assert comm.allreduce(n) == {ranks} * n
"""
WORLD = "from mpi4py.MPI import COMM_WORLD as comm"


class Contender(NamedTuple):
    label: str
    plugins: tuple[str, ...]
    marker: str
    fixture: str = ""
    prelude: str = WORLD
    options: tuple[str, ...] = ()
    under_launcher: bool = False
    launches_each_test: bool = False


CONTENDERS = [
    Contender("pycoll, `comm`", ("pycoll",), f"ranks({RANKS})", "comm", ""),
    Contender("pycoll, `MPI.COMM_WORLD`", ("pycoll",), f"ranks({RANKS})"),
    Contender("pycoll, `--with-mpi`", ("pycoll", "pytest_mpi"), "mpi", options=("--with-mpi",)),
    Contender(
        "pytest-mpi, under `mpirun`",
        ("pytest_mpi",),
        "mpi",
        options=("--with-mpi",),
        under_launcher=True,
    ),
    # mpi-pytest reads pytest-xdist's options whenever that is installed.
    Contender(
        "mpi-pytest, under `mpirun`",
        ("mpi-pytest", "xdist"),
        f"parallel({RANKS})",
        under_launcher=True,
    ),
    Contender("mpi-pytest", ("mpi-pytest", "xdist"), f"parallel({RANKS})", launches_each_test=True),
    Contender(
        "pytest-isolate-mpi",
        ("pytest_isolate_mpi",),
        f"mpi(ranks={RANKS})",
        "mpi_ranks",
        launches_each_test=True,
    ),
]


def measure(contender: Contender, count: int) -> float:
    """The whole command's seconds, with only this contender's plugins loaded."""
    starter = launcher.find()
    peers = [str(PEERS / name.replace("_", "-")) for name in contender.plugins]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    variables = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": " ".join(f"-p {name}" for name in contender.plugins),
        "PYTHONPATH": os.pathsep.join(filter(os.path.isdir, [*peers, *inherited])),
    }
    command = [sys.executable, "-m", "pytest", *contender.options]
    with tempfile.TemporaryDirectory() as folder:
        text = SUITE.format(count=count, ranks=RANKS, **contender._asdict())
        Path(folder, "test_trivial.py").write_text(text)
        began = time.perf_counter()
        job = subprocess.run(
            starter.command(RANKS, command) if contender.under_launcher else command,
            env=starter.environment(RANKS, variables),
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=60 + 10 * count,
        )
        seconds = time.perf_counter() - began
        # pytest-isolate-mpi counts a test once for each rank.
        if job.returncode or not any(f"{n} passed" in job.stdout for n in (count, RANKS * count)):
            sys.exit(f"{contender.label} did not pass every test\n{job.stdout}{job.stderr}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5, help="the median is shown")
    parser.add_argument(
        "--quick", action="store_true", help="leave out the plugins that launch a job for each test"
    )
    given = parser.parse_args()
    print(f"| Plugin | {given.tests} tests on {RANKS} ranks |\n|---|---|")
    for contender in CONTENDERS:
        if contender.launches_each_test and given.quick:
            continue
        repeats = 1 if contender.launches_each_test else given.repeats
        seconds = statistics.median(measure(contender, given.tests) for _ in range(repeats))
        print(f"| {contender.label} | {seconds:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
