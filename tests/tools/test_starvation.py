import re

from tests.support import ROOT, launch


def test_mpi_progresses_while_a_rank_waits_in_an_accelerated_barrier():
    """The tool checks each pattern's data."""
    job = launch(2, ROOT / "tools/starvation.py", "--rounds", 1)
    assert job.status == 0, job.err
    rows = re.findall(r"^(.+?) +[\d.]+ ms +[\d.]+ ms +[\d.]+$", job.out, re.MULTILINE)
    assert rows == ["500 Fetch_and_op", "500 Ssend", "strided Isend of 4 MiB"]
