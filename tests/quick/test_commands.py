"""A new user's first commands."""

import json
import os
import sys

from tests.support import run

PYCOLL = [sys.executable, "-m", "pycoll"]
STRICT = os.environ | {"PYTHONWARNINGS": "error"}


def test_the_benchmark_runs_on_shared_memory_with_no_warning(tmp_path):
    options = "-c all -s 8,1M --rounds 1 --seconds 0.001 --json bench.json"
    job = run([*PYCOLL, *f"run -n 3 -m pycoll.bench {options}".split()], STRICT, 180, tmp_path)
    assert (job.status, job.err) == (0, "")
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert len(rows) == 21
    assert all(not row["wrong"] and {"shm", "mpi"} <= row["seconds"].keys() for row in rows)


def test_a_plot_is_drawn(tmp_path):
    options = "scan -n 2,4 --timing ethernet-1g --plot plot.png"
    job = run([*PYCOLL, "simulate", *options.split()], cwd=tmp_path)
    assert job.status == 0, job.err
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_doctor_is_content():
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    job = run([*PYCOLL, "doctor"], STRICT | {"PATH": path, "SLURM_MPI_TYPE": "pmi2"})
    assert (job.status, job.err) == (0, ""), job.out
    assert "ok    shared memory" in job.out and "warning" not in job.out


def test_statistics_name_the_programs_line(tmp_path):
    """They read the interpreter's frames, which differ between Pythons."""
    text = "from mpi4py import MPI\ndef meet():\n    MPI.COMM_WORLD.Barrier()\nmeet()\n"
    (tmp_path / "job.py").write_text(text)
    options = "run -n 2 --check --stats --json stats.json job.py"
    job = run([*PYCOLL, *options.split()], STRICT, cwd=tmp_path)
    assert job.status == 0, job.err
    (call,) = json.loads((tmp_path / "stats.json").read_text())["calls"]
    assert (call["name"], call["site"], call["count"]) == ("Barrier", "job.py:3", 2)
