from tests.support import ROOT, launch


def test_mpi_progresses_while_a_rank_waits_in_an_accelerated_barrier():
    """Otherwise the tool hangs. It raises if a pattern's data is wrong."""
    job = launch(2, ROOT / "tools/starvation.py", "--rounds", 1)
    assert job.status == 0, job.err
