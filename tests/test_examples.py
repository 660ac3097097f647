import re

import numpy as np
import pytest

from examples import cumulative_sum
from tests.support import ROOT, launch

EXAMPLES = ROOT / "examples"


def output_of(name, ranks, *arguments):
    job = launch(ranks, EXAMPLES / name, *arguments)
    assert (job.status, job.err) == (0, "")
    return job.out


@pytest.mark.parametrize(
    ("ranks", "encoding", "ending", "length"),
    [
        (3, "utf-8", "\n", None),
        (5, "utf-8-sig", "\r\n", 300),
        (2, "utf-16", "\r", 5),
        (3, "utf-8", "\n", 0),
    ],
)
def test_line_index_equals_a_serial_count(tmp_path, ranks, encoding, ending, length):
    text = ("import café\n\n" + (ROOT / "pycoll/communicator.py").read_text())[:length]
    (tmp_path / "text").write_bytes(text.replace("\n", ending).encode(encoding))
    lines = text.splitlines()
    longest = max((len(line.encode()) for line in lines), default=0)
    expected = [f"{number}: {line}" for number, line in enumerate(lines, 1) if "imp" in line]
    expected.append(f"{len(lines)} lines, {len(text.split())} words, longest line {longest} bytes")
    assert (
        output_of("line_index.py", ranks, tmp_path / "text", "--find", "imp").splitlines()
        == expected
    )


def test_line_index_names_a_missing_file():
    job = launch(3, EXAMPLES / "line_index.py", "no-such-file")
    assert job.status != 0
    assert "cannot read no-such-file: No such file or directory" in job.err
    assert "Traceback" not in job.err


def test_sample_sort():
    assert output_of("sample_sort.py", 5).endswith("equal to np.sort: True\n")


def test_jacobi_keeps_its_sum():
    assert re.fullmatch(r"\d+\.\d+ s\n", output_of("jacobi_mpi4py.py", 3, "--size", 30))


def test_kmeans():
    assert output_of("kmeans.py", 3) == "centres: [[0.0, 0.0], [8.0, 1.0], [3.0, 9.0]]\n"


def test_cumulative_sum():
    balance = np.cumsum(np.concatenate([cumulative_sum.entries_of(rank) for rank in range(3)]))
    expected = f"the lowest balance is {balance.min()}, at entry {balance.argmin()} of 6000\n"
    assert output_of("cumulative_sum.py", 3) == expected


def test_halo_exchange():
    assert output_of("halo_exchange.py", 3).endswith("equal to the serial result: True\n")


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "size"), [("poisson_cg", 20), ("particle_migration", 50), ("mesh_diffusion", 90)]
)
def test_a_program_agrees_with_its_twin(name, size, ranks):
    """Sums may round differently, and so may take a solver one more iteration."""
    results = []
    for program in (f"{name}.py", f"{name}_mpi4py.py"):
        result, seconds = output_of(program, ranks, "--size", size, "--repeats", 1).splitlines()
        assert re.fullmatch(r"\d+\.\d+ s", seconds)
        results.append(re.sub(r", \d+ iterations", "", result))
    assert results[0] == results[1] and results[0].startswith(f"{size} ")


@pytest.mark.parametrize(
    ("name", "right", "wrong", "shown"),
    [
        ("poisson_cg", "p, 4.0,", "p, 4.1,", "the solution is wrong"),
        ("particle_migration", "range(STEPS)", "range(STEPS - 1)", "the particles are not where"),
        ("mesh_diffusion", "u[:n] +=", "u[:n] -=", "differs from the serial"),
    ],
)
@pytest.mark.parametrize("suffix", [".py", "_mpi4py.py"])
def test_a_program_checks_its_result(tmp_path, name, suffix, right, wrong, shown):
    (path := tmp_path / "wrong.py").write_text(
        (EXAMPLES / (name + suffix)).read_text().replace(right, wrong)
    )
    job = launch(1, path, "--size", 20, "--repeats", 1)
    assert job.status != 0 and shown in job.err
