"""Runs the packages' own tests plain and accelerated, and compares each rank's verdicts."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from tools.applications.launching import ACCELERATED, PLAIN, SIDES, launch
from tools.comparing import ROOT

Verdicts = dict[tuple[str, int], str]  # by test and rank
LOGS = ROOT / "build/applications"
_JOB, _SHOWN = "the job", 20
# parallel-statistics' tests run on a mock of MPI. Heat's archive has only a few of its tests: for
# the rest, give --tests the folder of a checkout.
_PACKAGES = ("heat", "pylops_mpi")
# pylops-mpi's conftest only renames tests, through a private field that pytest has dropped.
# Its FFTs need mpi4py-fft, which has to be built against FFTW.
_LEFT_OUT = ("/conftest.py", "/test_ffts.py")
_SOURCES = Path(sys.prefix, "sources")


def fetch() -> list[list[Path]]:
    """The tests of each installed release, from its source archive."""
    folders = []
    for package in _PACKAGES:
        release = f"{package}-{version(package)}"
        if not (_SOURCES / release).exists():
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            command += ["--no-binary", package, "-d", str(_SOURCES), release.replace("-", "==")]
            subprocess.run(command, check=True)
            with tarfile.open(_SOURCES / f"{release}.tar.gz") as archive:
                tests = [each for each in archive if each.name.startswith(f"{release}/tests/")]
                tests = [each for each in tests if not each.name.endswith(_LEFT_OUT)]
                archive.extractall(_SOURCES, tests, filter="data")
        folders.append([_SOURCES / release / "tests"])
    return folders


def _run(side: str, paths: Sequence[Path], ranks: int, limit: float, folder: Path) -> Verdicts:
    program = ["-m", "pytest", "-q", "-p", "tools.applications.verdicts", "-p", "no:cacheprovider"]
    program += ["-p", "no:pycoll", "--with-mpi"]  # the ranks are there already
    program += ["--continue-on-collection-errors", f"--rootdir={_root(paths)}", *map(str, paths)]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    fault = launch(side, ranks, program, folder, limit)
    verdicts: Verdicts = {}
    for rank in range(ranks):
        file = folder / f"verdicts-{rank}.jsonl"
        for test, verdict in map(
            json.loads, file.read_text().splitlines() if file.exists() else ()
        ):
            if verdicts.get((test, rank)) != "failed":  # a subtest's failure stands
                verdicts[test, rank] = verdict
    if fault:
        verdicts[_JOB, 0] = "unfinished"
        print(fault, file=sys.stderr)
    return verdicts


def _root(paths: Sequence[Path]) -> Path:
    common = Path(os.path.commonpath(paths))
    return common if common.is_dir() else common.parent


def compare(paths: Sequence[Path], ranks: int, limit: float) -> bool:
    """Whether both jobs ran to their end, passed some tests, and gave the same verdicts."""
    root, verdicts = _root(paths), {}
    logs = LOGS / f"{root.parent.name}-{root.name}"
    print(f"{root}, on {ranks} ranks; the logs are in {logs}", flush=True)
    for side in SIDES:
        began = time.perf_counter()
        verdicts[side] = _run(side, paths, ranks, limit, logs / side)
        counts = Counter(verdict for (_, rank), verdict in verdicts[side].items() if rank == 0)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        print(
            f"  {side}: {summary or 'no tests'} ({time.perf_counter() - began:.0f} s)", flush=True
        )
    plain, accelerated = verdicts[PLAIN], verdicts[ACCELERATED]
    differing = [key for key in plain | accelerated if plain.get(key) != accelerated.get(key)]
    for test, rank in differing[:_SHOWN]:
        before, after = (verdicts[side].get((test, rank), "not run") for side in SIDES)
        print(f"  rank {rank}, {test}: {before} plain, {after} accelerated")
    print(f"  Verdicts that differ: {len(differing)}", flush=True)
    return not differing and "passed" in plain.values() and "unfinished" not in plain.values()
