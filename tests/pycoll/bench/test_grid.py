import csv
import json
import re

import pytest

from tests.support import launch, script

QUICK = ["--rounds", "1", "--seconds", "0.001"]


def test_the_benchmark_and_its_files(tmp_path):
    options = [
        "-c",
        "all",
        "-b",
        "8",
        "-e",
        "32K",
        "-f",
        "64",
        "-r",
        "1",
        "-d",
        "int16",
        "-o",
        "max",
    ]
    options += ["--also", "ordered,fresh,window,traced,accelerated,limit"]
    options += ["--json", "b.json", "--csv", "b.csv", "--plot", "b.png"]
    job = launch(3, "-m", "pycoll.bench", *options, *QUICK, cwd=tmp_path, limit=180)
    assert (job.status, job.err, job.out.count("geometric mean")) == (0, "", 1)
    results = json.loads((tmp_path / "b.json").read_text())
    assert (results["version"], len(results["rows"])) == (1, 31)
    for row, line in zip(results["rows"], csv.DictReader((tmp_path / "b.csv").open()), strict=True):
        assert (
            row["ratio"] == row["seconds"]["mpi4py"] / row["seconds"]["shm"] == float(line["ratio"])
        )
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


def test_the_default_run_fits_a_terminal_and_ends_with_a_verdict():
    job = launch(2, "-m", "pycoll.bench", *QUICK, limit=180)
    lines = job.out.splitlines()
    assert (job.status, job.err) == (0, "") and max(map(len, lines)) <= 80
    assert re.fullmatch(
        r"Verdict: [\d.]+x .* grid, and [\d.]+x on these everyday calls.", lines[-1]
    )
    assert len(job.out.partition("Some everyday calls")[2].split("\n\n")[0].splitlines()) == 8


@pytest.mark.parametrize(
    ("options", "status", "shown"),
    [
        ("-d float16 --isolated", 0, "isolated"),
        ("--burst 7", 0, "bursts of 7"),
        ("--scalar", 0, "float64"),
        ("--timing ethernet-1g", 0, "predicted"),
        ("-c scan -a ring", 2, "unknown scan algorithm"),
        ("--json no/folder.json", 2, "no folder"),
    ],
)
def test_benchmark_options(options, status, shown):
    job = launch(2, "-m", "pycoll.bench", "-s", "64", *options.split(), *QUICK)
    assert (job.status, (job.out + job.err).count(shown)) == (status, 1), job.err


def test_the_benchmark_fails_on_a_wrong_result(tmp_path):
    text = """
        from pycoll.bench import cli
        from pycoll.collectives import registry, scan
        register = registry.algorithm("scan", name="chain", left_fold=True)
        register(lambda s: s.copy(s.input, s.output))
        sys.exit(cli.main(["-c", "scan", "-s", "64"]))
    """
    job = launch(2, script(tmp_path, text))
    assert job.status == 1 and "WRONG RESULT from mpi, shm" in job.out
    assert job.out.endswith("Verdict: 1 of 1 results are WRONG.\n")
